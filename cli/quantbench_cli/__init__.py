"""The command line: the one place that wires the parts together. Its modules are private."""
