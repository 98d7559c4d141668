"""One folder for each runtime, and one line for it in `registry`."""
