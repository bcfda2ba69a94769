"""Whole models and their layers, beside ONNX Runtime, PyTorch and `transformers`."""
