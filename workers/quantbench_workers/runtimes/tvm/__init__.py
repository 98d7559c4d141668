"""Apache TVM. Only `relax` needs it installed."""
