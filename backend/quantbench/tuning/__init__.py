"""Tuning a compiler's kernels: what is recorded of it, and how its work is dealt out."""
