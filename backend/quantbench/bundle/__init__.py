"""A folder that runs a measured variant where quantbench is not installed."""
