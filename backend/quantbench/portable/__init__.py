"""Preprocessing, inference and postprocessing that need nothing but their own libraries.

A run scores with these functions, and a bundle gets a copy of those that its predict.py uses.
"""
