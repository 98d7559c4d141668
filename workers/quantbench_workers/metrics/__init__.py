"""One file for each metric, and one line for it in `registry`."""
