"""Weights in blocks of a few bits, for kernels that take float activations."""
