"""Which decoded task a model and a data set make, and how to read both for it."""
