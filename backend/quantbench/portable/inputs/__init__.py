"""From what a user has to what the model takes."""
