"""Metrics that keep a few counts for each sample, and resample those for their interval."""
