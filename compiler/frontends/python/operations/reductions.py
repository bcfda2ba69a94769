"""Reductions and running totals, with NumPy 2's result dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.memory import Stored, keeps_c_order
from opc.compiler.frontends.python.operands import array, as_dtype, operand, trace
from opc.compiler.frontends.python.operations import arithmetic, manipulation, masks
from opc.dialects import scaled_products
from opc.dialects.attributes import Array
from opc.dialects.builder import Value, with_size
from opc.dialects.custom import number_dtype
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, ZERO, Expr, at_least, product, reduced_shape
from opc.dialects.reductions import BITWISE, COMBINERS, identity, is_ordered
from opc.runtime.errors import DTypeError, ShapeError
from opc.runtime.types import dtypes, plugins, registry
from opc.runtime.types.dtypes import BOOL, F64, I64, U8, U64, DType
from opc.runtime.types.registry import Key

_ON_TRUTHS = {"sum": "max", "prod": "min", "max": "max", "min": "min"}
_ON_TRUTHS |= {kind: kind for kind in BITWISE}
"""The dialect reduces only numbers, so bools are reduced as the bytes 0 and 1."""

_WIDE_ROW = 4


def axes_of(axis: Any, value: Value, operation: str) -> list[int]:
    # NumPy lets an array with no axes be reduced along axis 0 or -1.
    if not value.rank and isinstance(axis, int) and axis in (0, -1):
        return []
    return sorted(operands.axes(axis, value.rank, operation))


def _without(value: Value, axes: Sequence[int], keepdims: Any) -> Value:
    """A reduction's result, less the reduced axes unless they are to be kept."""
    kept = tuple(size for k, size in enumerate(value.shape) if k not in axes)
    return value if keepdims else value.reshape(kept)


def _accumulator_dtype(kind: str, given: DType, dtype: Any) -> DType:
    if kind in BITWISE:
        if (found := given if dtype is None else dtypes.from_numpy(dtype)).kind not in "biu":
            raise DTypeError(f"{kind} is not defined for {found}; convert with astype first")
        return found
    if dtype is not None:
        return dtypes.from_numpy(dtype)
    if kind in ("max", "min") or given.kind in "fcV":
        return given
    return U64 if given.kind == "u" else I64


def mask_of(where: Any, value: Value, operation: str) -> Value | None:
    if where is True:
        return None
    mask = array(where)
    if mask.dtype is not BOOL:
        raise DTypeError(f"{operation}: where= must be bool, not {mask.dtype}; compare it with 0")
    return manipulation.spread(mask, value.shape, operation)


def _reduce(kind: str, value: Value, axes: Sequence[int], mask: Value | None = None) -> Value:
    if value.dtype is BOOL:
        return _reduce(_ON_TRUTHS[kind], value.cast(U8), axes, mask).cast(BOOL)
    if mask is None and (result := _under_its_mask(kind, value, axes)):
        return result
    return _masked(kind, value, mask).reduce(kind, axes)


def _under_its_mask(kind: str, value: Value, axes: Sequence[int]) -> Value | None:
    """That of `x[mask]` with no gather. Wide rows are gathered, so that the others go unread."""
    for axis in axes:
        is_wide = trace().likely(product(value.shape[axis + 1 :])) >= _WIDE_ROW
        if not is_wide and (found := masks.unselected(value, axis)):
            others = (k + (found.mask.rank - 1) * (k > axis) for k in axes if k != axis)
            whole = _masked(kind, found.whole, found.placed)
            result = whole.reduce(kind, sorted([*others, *found.axes]))
            return result.reshape(reduced_shape(value.shape, axes))
    return None


def _masked(kind: str, value: Value, mask: Value | None) -> Value:
    return value if mask is None else mask.where(value, _identity(kind, value.dtype))


def _identity(kind: str, dtype: DType) -> Any:
    if not dtype.is_custom:
        return identity(kind, dtype)
    found = plugins.look_up(lambda: registry.implementations.get(Key(COMBINERS[kind], dtype)))
    if found is None or found.identity is None:
        raise DTypeError(
            f"{kind} needs {COMBINERS[kind]} for {dtype} with an identity, on any device; "
            "give opc.register_op an identity="
        )
    return trace().builder.bits(found.identity, Array(dtype))


def _require_elements(value: Value, axes: Sequence[int], operation: str, way_out: str) -> None:
    for k in axes:
        problem = f"axis {k} of shape {trace().show(value.shape)} is empty; {way_out}"
        trace().require(at_least(value.shape[k], 1), operation, problem)


def reduce(
    kind: str,
    x: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
    *,
    operation: str | None = None,
) -> Value:
    """The sum, prod, max or min, or one of `BITWISE`."""
    value, operation = array(x), operation or kind
    axes, mask = axes_of(axis, value, operation), mask_of(where, value, operation)
    value = value.promote(_accumulator_dtype(kind, value.dtype, dtype))
    if kind in ("max", "min") and initial is None:
        if mask is not None:
            raise ShapeError(f"{operation}: where= may select nothing, so pass initial= as well")
        _require_elements(value, axes, operation, f"give np.{kind} an initial=")
    start = None if initial is None else as_dtype(operand(initial), value.dtype)
    if start and start.rank:
        shape = trace().show(start.shape)
        raise ShapeError(f"{operation}: initial= must be one number, not of shape {shape}")
    if axes and is_ordered(kind, value.dtype):
        order = _numpys_order([x] if mask is None else [x, where], value, axes)
        result = _product(_masked(kind, value, mask), axes, order, start)
    else:
        result = _reduce(kind, value, axes, mask)
        result = arithmetic.apply(COMBINERS[kind], start, result) if start else result
    return _without(result, axes, keepdims)


def _numpys_order(given: Sequence[Any], value: Value, axes: Sequence[int]) -> list[int] | None:
    """The axes from the slowest in memory to the fastest, as NumPy would lay those arrays out."""
    long = [k for k in axes if value.shape[k] != 1]
    if len(long) < 2 or all(map(keeps_c_order, given)):
        return long or [axes[0]]
    is_alone = len(given) == 1 and isinstance(given[0], Stored)
    if not (layout := given[0].place.known_strides() if is_alone else None):
        return None
    t = trace()
    steps = {k: layout[k] if t.likely(layout[k]) > 0 else -layout[k] for k in long}
    order = sorted(long, key=lambda k: -t.likely(steps[k]))
    facts = t.facts.given(*(at_least(n, 1) for n in value.shape))
    for slower, faster in pairwise([*(steps[k] for k in order), ONE]):
        # A Program cannot compile again for other strides, so it assumes nothing of them.
        if not facts.decide(condition := at_least(slower, faster)):
            if t.is_snapshot or not t.decide(condition, "for the order of a product"):
                return None
    return order


def _product(x: Value, axes: Sequence[int], order: list[int] | None, start: Value | None) -> Value:
    """With no `order`, no part of it may overflow, since NumPy's parts are not known."""
    if order is None and not x.dtype.is_custom:
        return scaled_products.in_any_order(x, axes, start)
    order = order or list(axes)
    row, axis = (x, order[0]) if len(order) == 1 else (x.merged(order), x.rank - len(order))
    row = row.pad(axis, ONE, ZERO, start) if start else row
    return row.reduce("prod", [axis]).reshape(reduced_shape(x.shape, axes))


def any_(x: Any, axis: Any = None, keepdims: Any = False, where: Any = True) -> Value:
    return reduce("sum", x, axis, bool, keepdims, where=where, operation="any")


def all_(x: Any, axis: Any = None, keepdims: Any = False, where: Any = True) -> Value:
    return reduce("prod", x, axis, bool, keepdims, where=where, operation="all")


def count_nonzero(x: Any, axis: Any = None, keepdims: Any = False) -> Value:
    return reduce("sum", array(x).promote(BOOL), axis, None, keepdims, operation="count_nonzero")


def search(kind: str, x: Any, axis: Any = None, keepdims: Any = False) -> Value:
    """The argmax or argmin."""
    value = operands.built_in(x, kind)
    axes = axes_of(axis if axis is None else operands.integer(axis, f"{kind}'s axis"), value, kind)
    _require_elements(value, axes, kind, "it has no index to give, so check the length first")
    numbers = value.cast(U8) if value.dtype is BOOL else value
    if len(axes) == 1:
        return _without(numbers.reduce(kind, axes), axes, keepdims)
    flat = numbers.reshape((product(value.shape),))
    return flat.reduce(kind, [0]).reshape((ONE,) * value.rank if keepdims else ())


def _count(value: Value, axes: Sequence[int], mask: Value | None) -> Expr | Value:
    """How many elements go into each result."""
    if mask is None:
        return product(value.shape[k] for k in axes)
    return mask.cast(I64).reduce("sum", axes)


def _as_value(count: Expr | Value, dtype: DType) -> Value:
    if isinstance(count, Value):
        return count.promote(dtype)
    builder = trace().builder
    return (
        builder.full(count.offset, dtype)
        if count.is_constant
        else builder.size(count).promote(dtype)
    )


def _divided(total: Value, count: Expr | Value) -> Value:
    """The quotient, in the dtype of `total`. The count is never rounded to 16 bits."""
    dtype = total.dtype
    if dtype.is_custom:
        source = number_dtype(dtype, is_whole=True) or F64
        return total / _as_value(count, source).cast(dtype)
    if dtype.is_complex:
        return total / _as_value(count, dtype)
    if dtype.kind != "f":
        return (total.cast(F64) / _as_value(count, F64)).cast(dtype)
    return total / _as_value(count, working_dtype(dtype)).demote(dtype)


def _less(count: Expr | Value, correction: Any, operation: str) -> Expr | Value:
    """The degrees of freedom, which are never negative."""
    amount = operand(correction)
    if isinstance(amount, Value) and amount.rank:
        raise DTypeError(f"{operation}: the correction (ddof) must be one number, not an array")
    if type(amount) in (int, float) and amount == 0:
        return count
    if isinstance(count, Expr) and isinstance(amount, int):
        return trace().facts.maximum(count - operands.expr(amount, "ddof"), 0)
    return (_as_value(count, F64) - as_dtype(amount, F64)).apply("maximum", 0)


def _averaged_dtype(given: DType, dtype: Any) -> DType:
    return dtypes.from_numpy(dtype) if dtype is not None else given if given.kind in "fcV" else F64


def mean(
    x: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False, where: Any = True
) -> Value:
    value = array(x)
    axes, mask = sorted(operands.axes(axis, value.rank, "mean")), mask_of(where, value, "mean")
    total = _reduce("sum", value.promote(_averaged_dtype(value.dtype, dtype)), axes, mask)
    return _without(_divided(total, _count(value, axes, mask)), axes, keepdims)


def dispersion(
    kind: str,
    x: Any,
    axis: Any = None,
    dtype: Any = None,
    correction: Any = 0,
    keepdims: Any = False,
    where: Any = True,
    centre: Any = None,
) -> Value:
    """The var or std. The mean is subtracted before squaring, so that nothing cancels."""
    value = operands.built_in(x, kind)
    axes, mask = sorted(operands.axes(axis, value.rank, kind)), mask_of(where, value, kind)
    result, count = _averaged_dtype(value.dtype, dtype), _count(value, axes, mask)
    if kind == "std" and not result.is_inexact:
        raise DTypeError(f"std: a square root cannot be {result}; ask for a float dtype")
    if centre is None:
        centre = _divided(_reduce("sum", value.promote(result), axes, mask), count)
    deviation = arithmetic.apply("subtract", value, centre)
    operands.require_shape(kind, deviation, value.shape, "mean= must broadcast to the array")
    result = result.real if dtype is None else result
    squares = _reduce("sum", arithmetic.squared_length(deviation).promote(result), axes, mask)
    variance = _divided(squares, _less(count, correction, kind))
    return _without(variance.root() if kind == "std" else variance, axes, keepdims)


def scan(kind: str, x: Any, axis: Any, dtype: Any, operation: str) -> Value:
    """The running sum, prod, max or min. With no axis, that of the flattened array."""
    value, k = manipulation.with_axis(x, axis, operation)
    value = value.promote(_accumulator_dtype(kind, value.dtype, dtype))
    if value.dtype is BOOL:
        return value.cast(U8).scan(_ON_TRUTHS[kind], k).cast(BOOL)
    return value.scan(kind, k)


def cumulative(kind: str, x: Any, axis: Any, dtype: Any, include_initial: Any) -> Value:
    """The array API standard's running sum or product."""
    value, operation = array(x), f"cumulative_{kind}"
    if axis is None and value.rank > 1:
        raise ShapeError(f"{operation}: an array of {value.rank} axes needs axis=")
    result = scan(kind, value, axis, dtype, operation)
    if not include_initial:
        return result
    k, builder = operands.axis(axis or 0, result.rank, operation), trace().builder
    start, shape = _identity(kind, result.dtype), with_size(result.shape, k, ONE)
    first = (
        start.broadcast(shape)
        if isinstance(start, Value)
        else builder.full(start, result.dtype, shape)
    )
    return builder.concat([first, result], k)
