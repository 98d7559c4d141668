"""A run as a graph of jobs, and what keeps that graph moving."""
