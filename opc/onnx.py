"""Runs ONNX models. It needs the extra `opc[onnx]`."""

from opc.compiler.api.onnx.backend import Backend
from opc.compiler.api.onnx.model import Model, load

__all__ = ["Backend", "Model", "load"]
