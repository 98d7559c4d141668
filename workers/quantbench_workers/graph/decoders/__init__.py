"""Passes and counts that only a language model's graph needs."""
