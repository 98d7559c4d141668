"""Read, check and batch samples."""
