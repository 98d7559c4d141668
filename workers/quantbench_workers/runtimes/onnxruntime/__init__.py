"""onnxruntime, on a processor and through its GPU providers."""
