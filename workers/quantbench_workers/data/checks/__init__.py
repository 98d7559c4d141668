"""Check a user's samples, and summarise them."""
