"""Runs over time: their series, the shifts in those, and the causes."""
