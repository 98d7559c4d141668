"""Language models, and weights that are stored in blocks."""
