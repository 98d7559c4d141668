"""Rewrites that leave what a graph computes unchanged, one to a file. Each works in place."""
