"""Child processes, their environment, and their progress."""
