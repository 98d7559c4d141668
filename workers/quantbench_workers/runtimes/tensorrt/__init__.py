"""TensorRT 10 and 11, through its own bindings."""
