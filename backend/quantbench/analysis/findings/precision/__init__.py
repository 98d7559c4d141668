"""Findings about int8 and 16-bit floats."""
