"""Tasks, which read outputs as a user would, and the scorer that holds them all together."""
