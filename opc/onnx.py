"""Runs ONNX models. It needs the extra `opc[onnx]`."""

from importlib.util import find_spec as _find_spec

from opc.runtime.errors import MissingExtraError as _MissingExtraError
from opc.runtime.system import forks as _forks

if _find_spec("onnx") is None:
    raise _MissingExtraError("ONNX models need the package onnx; run: pip install 'opc[onnx]'")

with _forks.importing(__name__):
    from opc.compiler.api.onnx.backend import Backend
    from opc.compiler.api.onnx.model import Model, load

__all__ = ["Backend", "Model", "load"]
