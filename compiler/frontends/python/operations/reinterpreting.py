"""Another dtype or another shape for the same memory: `x.view(dtype)` and `x.shape = ...`."""

from __future__ import annotations

from typing import Any

import numpy as np

from opc.compiler.frontends.python import strides
from opc.compiler.frontends.python.memory import Place, Stored
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.operations import manipulation
from opc.dialects.attributes import Array
from opc.dialects.builder import Value
from opc.dialects.expr import Shape, at_least, equal, product
from opc.dialects.reinterpret import ReinterpretOp
from opc.runtime.errors import FixedShapeError, ShapeError, TraceError
from opc.runtime.types import byte_order, dtypes
from opc.runtime.types.dtypes import DType


def view(x: Stored, dtype: Any = None, type: Any = None) -> Value:
    place = x.place
    kind, dtype = (dtype, None) if _is_array_class(dtype) else (type, dtype)
    if kind not in (None, np.ndarray):
        raise TraceError("view does not trace with a subclass of ndarray; take that view outside")
    if dtype is None or np.dtype(dtype) == x.dtype:
        return x.value
    old, new = x.value.dtype, dtypes.from_numpy(dtype)
    if old.is_custom or new.is_custom or place.is_swapped or byte_order.is_swapped_dtype(dtype):
        raise TraceError(
            "view traces only between built-in dtypes in this machine's byte order; take this "
            "one outside the jitted function"
        )
    if any(isinstance(s, ReinterpretOp) and s.hides_bits for s in place.path()[1]):
        raise TraceError(
            f"a view as {old} does not keep every bit, so it cannot be viewed as another dtype; "
            "take both views of the array itself"
        )
    place.round()
    shape = x.value.shape if old.size == new.size else _resized(place, new)
    return ReinterpretOp.of(x.value, Array(new, shape))


def _is_array_class(given: Any) -> bool:
    return isinstance(given, type) and issubclass(given, np.ndarray)


def _resized(place: Place, new: DType) -> Shape:
    t, shape, size = trace(), place.latest.shape, place.latest.dtype.size
    if not shape:
        raise ShapeError("view: an array with no axes takes only a dtype of its own size")
    if (layout := place.known_strides()) is None:
        raise TraceError(
            "view with another item size needs a contiguous last axis, and only NumPy knows the "
            "layout of this array; call np.ascontiguousarray first"
        )
    is_scattered = (
        not strides.holds(equal(layout[-1], size))
        and strides.holds(at_least(shape[-1], 2))
        and strides.holds(at_least(product(shape), 1))
    )
    if is_scattered:
        raise ShapeError("view: for a dtype of another size, the last axis must be contiguous")
    if new.size < size:
        return (*shape[:-1], shape[-1] * (size // new.size))
    count = new.size // size
    problem = f"the last axis of shape {t.show(shape)} must be a multiple of {count} for {new}"
    t.require(equal(t.facts.mod(shape[-1], count), 0), "view", problem)
    return (*shape[:-1], t.facts.floordiv(shape[-1], count))


def with_shape(place: Place, shape: Any) -> Place:
    """What an array is after an assignment to its `.shape`, which never copies."""
    if place.is_scalar:
        raise FixedShapeError("the shape of a NumPy scalar cannot be assigned; use reshape")
    reshaped = place.view(manipulation.reshape(place.read(), shape))
    assert reshaped is not None
    try:
        reshaped.refuse_copy()
    except ShapeError:
        raise FixedShapeError("no view of this array has that shape; use reshape") from None
    return reshaped
