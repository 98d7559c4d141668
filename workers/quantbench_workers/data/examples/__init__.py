"""A sample as each decoded task reads it: its calls, its labels, and what its outputs predict."""
