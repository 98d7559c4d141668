"""Facts about vendors' hardware, and readers of their reports."""
