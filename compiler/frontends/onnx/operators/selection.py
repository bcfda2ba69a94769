"""Operators that choose elements by their values."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.operators.common import axis_of, require, scalar
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python import computed
from opc.compiler.frontends.python.library import filtering, order, sets
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.operations import manipulation, masks
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO
from opc.runtime.types.dtypes import BOOL, I64


@operator("TopK")
def _top_k(
    x: Value, k: Value, *, axis: int, largest: Literal[0, 1], sorted: Literal[0, 1]
) -> tuple[Value, Value]:
    count = computed.size(trace(), *known.sizes(scalar(k)))
    return order.top_k(x, count, axis_of(x, axis), "largest" if largest else "smallest")


@operator("NonZero")
def _non_zero(x: Value) -> Value:
    if (found := known.peek(x)) is not None and found.dtype != object:
        return known.constant(np.ascontiguousarray(np.argwhere(found).T))
    if not (mask := x.promote(BOOL)).rank:
        return x.builder.full(0, I64, (ZERO, *masks.true_indices(mask).shape))
    return manipulation.stack(masks.true_coordinates(mask))


@operator("Compress")
def _compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    """As in ONNX Runtime, whichever of the axis and the condition is longer is cut short."""
    require(condition.rank == 1, "its condition must be a vector")
    x, k = (filtering.flat(x), 0) if axis is None else (x, axis_of(x, axis))
    length = trace().facts.minimum(x.shape[k], condition.shape[0])
    return filtering.along(x.narrow(k, ZERO, length), k, condition.narrow(0, ZERO, length))


@operator("Unique")
def _unique(x: Value, *, sorted: Literal[0, 1], axis: int | None = None) -> list[Value]:
    x, k = (filtering.flat(x), 0) if axis is None else (x, axis_of(x, axis))
    values, firsts, inverse, counts = sets.unique(x, True, True, True, k)
    if sorted:
        return [values, firsts, inverse, counts]
    places = firsts.argsort(0)
    ranks = places.zeros().scatter("set", places.coordinates(0), {0: places})
    values = values.gather({k: places.reshape(with_size((ONE,) * x.rank, k, places.shape[0]))})
    return [
        values,
        firsts.gather({0: places}),
        ranks.gather({0: inverse}),
        counts.gather({0: places}),
    ]
