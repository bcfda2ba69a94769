"""Functions that answer questions about dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.scalars import is_number
from opc.runtime import foreign
from opc.runtime.errors import DTypeError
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
