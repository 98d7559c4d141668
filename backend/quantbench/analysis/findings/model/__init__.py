"""Findings about the model itself."""
