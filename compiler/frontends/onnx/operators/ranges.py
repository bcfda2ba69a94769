"""`Range`. Its length stays an expression of sizes wherever that is exact."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.operators.common import require, scalar
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python import computed
from opc.compiler.frontends.python.operands import LONGEST, trace
from opc.dialects.builder import Value
from opc.dialects.elementwise import CastOp, working_dtype
from opc.dialects.expr import Expr, at_least
from opc.runtime.errors import ShapeError
from opc.runtime.types.dtypes import F32, F64, I64

_EXACT = {F32: 2**23, F64: 2**52}
"""Up to these, the difference of two whole numbers is exact."""


@operator("Range")
def _range(start: Value, limit: Value, delta: Value, *, stash_type: Literal[1] = 1) -> Value:
    given, dtype = (start, limit, delta), start.dtype
    are_sizes = all(_as_size(x) is not None for x in given)
    if not are_sizes and any(map(known.is_data, given)):
        return _of_data(*(scalar(x).promote(working_dtype(dtype)) for x in given)).promote(dtype)
    require((step := known.number(delta)) != 0, "its delta cannot be 0")
    if not (are_sizes or dtype.is_integer):
        return _of_floats(start, limit, step).promote(dtype)
    first, last = (_as_size(x) or known.sizes(scalar(x).promote(I64))[0] for x in (start, limit))
    t, distance, stride = trace(), last - first if step > 0 else first - last, abs(int(step))
    length = t.facts.maximum(t.facts.floordiv(distance + stride - 1, stride), 0)
    return (t.builder.iota(length) * int(step) + t.builder.size(first)).promote(dtype)


def _as_size(x: Value) -> Expr | None:
    """If it is a whole number that needs no data. Exporters cast sizes to floats for a `Range`."""
    is_float, op = x.dtype.kind == "f", x.ssa.owner
    if is_float and isinstance(op, CastOp) and op.inputs[0].dtype.is_integer:
        found = known.peek(Value(x.builder, op.operands[0]))
    else:
        found = known.peek(x)
    if found is None or found.size != 1 or (is_float and x.dtype not in _EXACT):
        return None
    if isinstance(number := found.item(), float) and not number.is_integer():
        return None
    size = Expr.of(int(number) if isinstance(number, float) else number)
    if is_float:
        t, most = trace(), _EXACT[x.dtype]
        problem = f"a Range in {x.dtype} must stay within {most}, if its end depends on data"
        for bound in at_least(most, size), at_least(size, -most):
            if not t.can_assume(bound, "for Range", problem=problem):
                return None
    return size


def _of_floats(start: Value, limit: Value, step: float) -> Value:
    working = working_dtype(start.dtype)
    ends = np.array([known.number(start), known.number(limit)], working.numpy)
    with np.errstate(all="ignore"):
        steps = float((ends[1] - ends[0]) / step)
    require(math.isfinite(steps), "it has no end")
    indices = start.builder.iota(Expr.of(max(math.ceil(steps), 0))).cast(working)
    return indices * float(step) + float(ends[0])


def _of_data(start: Value, limit: Value, delta: Value) -> Value:
    computed.require(delta.apply("not_equal", 0), ShapeError, "the delta of a Range cannot be 0")
    if start.dtype.is_integer:
        count = -(start.promote(I64) - limit.promote(I64)).apply("floor_divide", delta.promote(I64))
    else:
        count = ((limit - start) / delta).apply("ceil")
        has_end = count.apply("abs").apply("less", LONGEST)
        computed.require(has_end, ShapeError, "a Range has no end")
    length = trace().length_from(count.promote(I64), None)
    return start.builder.iota(length).promote(start.dtype) * delta + start
