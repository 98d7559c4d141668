"""Findings about the machine and the runtime."""
