"""Charts of speed alone."""
