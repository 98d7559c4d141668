"""Run an ONNX graph as a differentiable torch module. Importing anything here needs torch."""
