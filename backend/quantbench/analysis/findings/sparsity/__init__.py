"""Findings about 2:4 sparsity."""
