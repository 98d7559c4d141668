"""Rewrites that bring a weight out of another operator, into a MatMul, Gemm, Conv or Gather.

The node that then holds the weight takes the name of the one that did.
"""
