"""Integer kernels for dot-product instructions, which TVM lacks."""
