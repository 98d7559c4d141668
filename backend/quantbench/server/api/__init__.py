"""The REST API: one file for each resource, and `app` to put them together."""
