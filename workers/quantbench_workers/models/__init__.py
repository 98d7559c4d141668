"""Read and check a model."""
