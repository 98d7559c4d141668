"""A whole installation as one tar file, which any later release restores onto either stack."""
