"""Runs of nodes that torch has one kernel for."""
