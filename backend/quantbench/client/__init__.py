"""What runs in a user's own process."""
