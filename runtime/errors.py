"""The errors that opc raises."""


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


# The two below let code that catches NumPy's exception keep working under `jit`.


class BoundsError(ShapeError, IndexError):
    """An index or an axis is out of range."""


class RangeError(DTypeError, OverflowError):
    """A Python integer does not fit the dtype beside it."""
