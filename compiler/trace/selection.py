"""Functions that pick, repeat or count elements by position."""

from __future__ import annotations

from typing import Any

from opc.compiler.trace import manipulation, operands
from opc.compiler.trace.operands import array, trace
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE
from opc.runtime.dtypes import I64
from opc.runtime.errors import DTypeError, ShapeError


def _positions(indices: Any, operation: str) -> Value:
    found = array(indices)
    if not found.dtype.is_integer:
        raise DTypeError(f"{operation}: indices must be integers, not {found.dtype}; use astype")
    return found.promote(I64)


def take_along_axis(x: Any, indices: Any, axis: Any = -1) -> Value:
    name, t = "take_along_axis", trace()
    table, at = array(x), _positions(indices, name)
    if axis is None:
        table, axis = manipulation.reshape(table, -1), 0
    k = operands.axis(axis, table.rank, name)
    shapes = f"the array has shape {t.show(table.shape)} and the indices {t.show(at.shape)}"
    if at.rank != table.rank:
        raise ShapeError(f"{name}: {shapes}; give them as many axes, as with [:, None]")
    common = tuple(
        next((size for size in sizes if t.example(size) != 1), ONE)
        for sizes in zip(table.shape, at.shape, strict=True)
    )
    ready, positions = (
        operands.conform(value, with_size(common, k, value.shape[k]), name) for value in (table, at)
    )
    if ready is None or positions is None:
        raise ShapeError(f"{name}: {shapes}; on each axis but {k}, sizes must be equal or 1")
    return ready.gather({k: positions})
