"""Runs ONNX models. It needs the extra `opc[onnx]`."""

from opc.compiler.onnx.backend import Backend
from opc.compiler.onnx.model import Model, load

__all__ = ["Backend", "Model", "load"]
