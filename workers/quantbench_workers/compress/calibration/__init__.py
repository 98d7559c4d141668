"""What steps learn from the calibration samples, and how they go through them."""
