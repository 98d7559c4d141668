"""The settings that a spec is made of."""
