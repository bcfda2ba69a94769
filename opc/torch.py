"""PyTorch: `torch.compile(model, backend="opc")`, its reports, and differentiable functions."""

from importlib.util import find_spec as _find_spec

from opc.runtime.errors import MissingExtraError as _MissingExtraError
from opc.runtime.system import forks as _forks

if _find_spec("torch") is None:
    raise _MissingExtraError("opc.torch needs PyTorch: pip install 'opc[torch]'")

with _forks.importing(__name__):
    from opc.compiler.api.torch.backend import backend
    from opc.compiler.api.torch.function import function
    from opc.compiler.api.torch.report import reports

__all__ = ["backend", "function", "reports"]
