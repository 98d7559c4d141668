"""Store and compute in a 16-bit float format."""
