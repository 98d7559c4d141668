"""A run in the forms that users take away."""
