"""Integer weights and activations: `step` makes the plan, and `write` puts it into a graph."""
