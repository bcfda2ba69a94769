"""The exceptions that end a run. The extension calls these functions by name."""

from __future__ import annotations

from typing import Any, NoReturn

from opc.runtime import errors
from opc.runtime.compiled.interface import About

_RAISED = 2
"""`OPC_RAISED` in `native/abi.h`."""

BAD_INDEX = (
    "an array of indices holds one that is out of range; along an axis of length n, each must "
    "be from -n to n - 1. Check the indices or labels passed, or limit them with np.clip"
)


def raise_bad_index() -> NoReturn:
    raise errors.BoundsError(BAD_INDEX)


def raise_fault(about: About, fault: int) -> NoReturn:
    if fault < _RAISED:
        raise_bad_index()
    failure = about.interface.failures[fault - _RAISED]
    error = errors.by_name(failure.error, failure.message)
    if failure.line and isinstance(error, errors.Error):
        error.args = (f"{failure.message}\n  at {failure.line}",)
    elif failure.line:  # Code that catches the user's own exception may read its message.
        error.add_note(f"  at {failure.line}")
    raise error


def raise_device_error(message: str) -> NoReturn:
    raise errors.DeviceError(message)


def raise_too_large(name: str) -> NoReturn:
    raise errors.LimitError(
        f"{name} would have a size that does not fit in 64 bits; check the data that gives it"
    )


def raise_wrong_out(out: Any, result: Any) -> NoReturn:
    """For a result whose shape only the run could tell."""
    raise errors.ShapeError(
        f"out= has shape {out.shape}, but the result has {result.shape}; they must match"
    )
