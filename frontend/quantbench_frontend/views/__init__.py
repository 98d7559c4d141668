"""A result arranged for reading, on a page and in the terminal alike."""
