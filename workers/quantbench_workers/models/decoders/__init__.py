"""Language models: exported from transformers, or brought as ONNX or GGUF."""
