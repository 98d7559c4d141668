"""Pure functions from evidence to a result: statistics, findings and the recommendation."""
