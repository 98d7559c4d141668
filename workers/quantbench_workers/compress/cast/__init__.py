"""Narrow floats: `step` chooses the nodes, and `write` puts the plan into a graph."""
