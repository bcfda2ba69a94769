"""The errors that opc raises."""

import builtins

import numpy as np


class Error(Exception):
    """Base of every error that opc raises."""


class ShapeError(Error, ValueError):
    """Shapes, axes or layouts do not fit an operation or a compiled program."""


class DTypeError(Error, TypeError):
    """A dtype, or a kind of argument, is not supported where it is used."""


class TraceError(Error):
    """A function, spec or IR text cannot be turned into a graph."""


class ToolchainError(Error):
    """A compiler is missing, or it failed."""


class DeviceError(Error):
    """A target is unknown, or this machine cannot run it."""


class LimitError(Error):
    """Something is larger than opc can represent."""


class InternalError(Error):
    """A fault in opc itself, and not in what it was given. `__cause__` has the details."""


class NumericsError(Error, FloatingPointError):
    """Under `check_numerics`, a kernel made a NaN or an infinity."""

    def __init__(self, message: str, kernel: str = "", operation: str = "", line: str = "") -> None:
        super().__init__(message)
        self.kernel, self.operation, self.line = kernel, operation, line


# Those below let code that catches NumPy's exception keep working under `jit`.


class BoundsError(ShapeError, IndexError):
    """An index or an axis is out of range."""


class IndexTypeError(DTypeError, IndexError):
    """An index is no integer."""


class RangeError(DTypeError, OverflowError):
    """A Python integer does not fit the dtype beside it."""


class DivisionError(Error, ZeroDivisionError):
    """The weights of an average sum to zero."""


class FixedShapeError(ShapeError, AttributeError):
    """An array cannot take the shape that is assigned to its `.shape`."""


class LinAlgError(Error, np.linalg.LinAlgError):
    """A matrix is singular or is not positive definite, or an iteration did not converge."""


class MatrixShapeError(ShapeError, LinAlgError):
    """A shape does not suit a function of linear algebra."""


class MissingExtraError(Error, ImportError):
    """An optional package is not installed."""


class OutOfMemoryError(LimitError, MemoryError):
    """There is too little memory for a result or a workspace."""


def by_name(name: str, message: str) -> Exception:
    """What `graph.raise` raises: one of the above, or else one of Python's own."""
    kind: type[Exception] = globals().get(name) or getattr(builtins, name)
    return kind(message) if message else kind()
