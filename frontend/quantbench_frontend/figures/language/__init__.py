"""A language model's charts."""
