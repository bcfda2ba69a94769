"""Imports ONNX models: each node is traced into `graph` primitives, like a line of Python."""
