"""Immutable files, named by their hash: in a folder, or in a bucket."""
