"""`opc.onnx`: loaded models, and ONNX's own interface to a runtime."""
