"""The processor and the accelerators: finding, locking and monitoring them."""
