"""Functions that answer questions about dtypes, shapes and opc itself."""

from __future__ import annotations

from typing import Any

import numpy as np

from opc.compiler.frontends.python import context, operands
from opc.compiler.frontends.python.operations import manipulation
from opc.compiler.frontends.python.scalars import is_number
from opc.runtime import foreign, limits
from opc.runtime.errors import DeviceError, DTypeError, ShapeError
from opc.runtime.system import forks
from opc.runtime.types import dtypes

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def _dtype_of(x: Any) -> dtypes.DType:
    x = foreign.examples(x) if foreign.is_foreign(x) else x
    return dtypes.from_numpy(x if isinstance(x, type) else getattr(x, "dtype", x))


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype that these promote to. Python numbers are weak."""
    kinds = (
        dtypes.BOOL if type(x) is bool else x if is_number(x) else _dtype_of(x)
        for x in arrays_and_dtypes
    )
    return operands.result_type(kinds).numpy


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion may take a dtype, or an array's, to another."""
    source, target = _dtype_of(from_), dtypes.from_numpy(to)
    if source.is_custom or target.is_custom:
        return source is target
    return operands.result_type([source, target]) is target


def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that arrays of these shapes broadcast to."""
    if context.current() is not None:
        return manipulation.broadcast_shapes(*shapes)
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError as error:
        raise ShapeError(f"broadcast_shapes: {error}") from None


def finfo(type: Any, /) -> Any:
    """The `eps`, `max`, `min`, `smallest_normal` and `bits` of a float dtype, or of an array's."""
    if not (dtype := _dtype_of(type)).is_inexact:
        raise DTypeError(f"finfo describes floats, not {dtype}; iinfo describes integers")
    if dtype is not dtypes.BF16:
        return np.finfo(dtype.numpy)
    return forks.import_module("ml_dtypes").finfo(dtype.numpy)


def iinfo(type: Any, /) -> Any:
    """The `max`, `min` and `bits` of an integer dtype, or of an array's."""
    if not (dtype := _dtype_of(type)).is_integer:
        raise DTypeError(f"iinfo describes integers, not {dtype}; finfo describes floats")
    return np.iinfo(dtype.numpy)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether it is that dtype, of a kind such as "real floating", or either for one of a tuple."""
    found, kinds = dtypes.from_numpy(dtype), kind if isinstance(kind, tuple) else (kind,)
    if unknown := [k for k in kinds if isinstance(k, str) and k not in _KINDS]:
        known = ", ".join(map(repr, _KINDS))
        raise DTypeError(
            f"isdtype: there is no kind {unknown[0]!r}; pass a dtype or one of {known}"
        )
    return any(
        found.kind in _KINDS[k] if isinstance(k, str) else found is dtypes.from_numpy(k)
        for k in kinds
    )


class NamespaceInfo:
    """What the array API standard lets a library ask of a namespace."""

    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": limits.RANK,
        }

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> list[str]:
        """Those that `device=` takes. An array gets to a GPU by `to_device`."""
        return [self.default_device()]

    def default_dtypes(self, *, device: str | None = None) -> dict[str, np.dtype[Any]]:
        known = self.dtypes(device=device)
        names = {"real floating": "float64", "complex floating": "complex128"}
        names |= {"integral": "int64", "indexing": "int64"}
        return {kind: known[name] for kind, name in names.items()}

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, np.dtype[Any]]:
        """The standard's own, which leave out the 16-bit floats."""
        if device not in (None, *self.devices()):
            raise DeviceError(f"the only device is 'cpu', not {device!r}")
        standard = (dtype.numpy for dtype in dtypes.ALL if not dtype.is_half)
        return {x.name: x for x in standard if kind is None or isdtype(x, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """Answers `capabilities()`, `dtypes()` and the standard's other questions."""
    return NamespaceInfo()
