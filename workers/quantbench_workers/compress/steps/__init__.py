"""One file or folder for each step of a recipe."""
