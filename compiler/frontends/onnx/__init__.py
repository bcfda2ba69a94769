"""Imports ONNX models: each node is traced into `graph` primitives, like a line of Python."""

from importlib.util import find_spec

from opc.runtime.errors import MissingExtraError

if find_spec("onnx") is None:
    raise MissingExtraError("ONNX models need the package onnx; run: pip install 'opc[onnx]'")
