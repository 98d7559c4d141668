"""Recipes: steps that turn one Draft into another, and the export of a Draft as a file."""
