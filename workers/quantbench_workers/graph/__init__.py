"""Read, inspect and edit ONNX graphs."""
