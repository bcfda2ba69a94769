"""Binary search. Each element does its own, branch-free."""

from __future__ import annotations

from opc.dialects.builder import Builder, Value
from opc.dialects.expr import ONE, ZERO, Expr
from opc.dialects.loops import bound, repeat
from opc.dialects.order import precedes
from opc.dialects.reverse.barrier import BarrierOp
from opc.dialects.signature import claim_name
from opc.runtime.types.dtypes import I64

_COUNTED = 16
"""In a table this short, comparing with every element is faster than gathering a few."""

_SAMPLED = 8
"""So many steps reach few enough elements that a CPU can look them up in registers."""

_BITS = 63


def search(table: Value, values: Value, side: str, taken: set[str], *, samples: bool) -> Value:
    """`graph.searchsorted`. Only a table of unknown length needs a loop, and so does not fuse.

    With `samples`, the first steps look in a copy of the few elements that they can reach.
    """
    found = _bisected(table, values, side, taken, samples)
    if side == "left" or values.dtype.kind != "f":
        return found
    # A NaN goes after everything. That is cheaper to see to once than in each step.
    return values.apply("isnan").where(table.builder.size(table.shape[-1]), found)


def _bisected(table: Value, values: Value, side: str, taken: set[str], samples: bool) -> Value:
    axis, builder, length = table.rank - 1, table.builder, table.shape[-1]
    found = builder.full(0, I64, values.shape)

    def advanced(at: Value, probe: Value, step: Value | int) -> Value:
        if side == "left":
            return precedes(probe, values).where(at + step, at)
        return values.apply("greater_equal", probe).where(at + step, at)

    def halve(step: Expr, at: Value) -> list[Value]:
        remaining = builder.size(left).apply("bitwise_right_shift", builder.size(step))
        half = (remaining + 1).apply("bitwise_right_shift", 1)
        return [advanced(at, table.gather({axis: at + (half - 1)}), half)]

    if length.is_constant and length.offset <= _COUNTED:
        for k in range(length.offset):
            found = advanced(found, table.narrow(axis, Expr.of(k), ONE), 1)
        return found
    left = length
    if samples:
        depth = min(length.offset.bit_length(), _SAMPLED) if length.is_constant else _SAMPLED
        left = length // (1 << depth)
        for k, level in enumerate(_levels(table, depth, left + 1)):
            found = advanced(found + found, level.gather({axis: found}) if k else level, 1)
        found = (found * builder.size(left + 1)).apply("minimum", builder.size(length - left))
    if not left.is_constant:
        return repeat(claim_name("step", taken), _bit_length(builder, left, taken), halve, found)[0]
    for step in range(left.offset.bit_length()):
        half, is_first = ((left.offset >> step) + 1) // 2, not (step or samples)
        rest = table.narrow(axis, Expr.of(half - 1), ONE if is_first else length - half + 1)
        found = advanced(found, rest if is_first else rest.gather({axis: found}), half)
    return found


def _levels(table: Value, depth: int, stride: Expr) -> list[Value]:
    """Those of a complete binary tree over every `stride`th element. The last one fills it up."""
    axis, builder, length = table.rank - 1, table.builder, table.shape[-1]
    nodes = builder.iota(Expr.of(1 << depth))
    width = nodes.like(1)
    for k in range(1, depth):
        width = nodes.apply("greater_equal", 1 << k).where(nodes.like(1 << k), width)
    rank = (((nodes - width) * 2 + 1) * (1 << depth - 1)).apply("floor_divide", width)
    at = (rank * builder.size(stride)).apply("minimum", builder.size(length)) - 1
    if not length.is_constant:  # It may be empty.
        table = table.pad(axis, ZERO, ONE, 0)
    at = at.apply("maximum", 0).reshape((*(ONE,) * axis, *at.shape))
    tree = BarrierOp.of(table.gather({axis: at}))
    return [tree.narrow(axis, Expr.of(1 << k), Expr.of(1 << k)) for k in range(depth)]


def _bit_length(builder: Builder, size: Expr, taken: set[str]) -> Expr:
    shifted = builder.size(size).apply("bitwise_right_shift", builder.iota(Expr.of(_BITS)))
    count = shifted.apply("greater", 0).cast(I64).reduce("sum", [0]).reshape(())
    return bound(count, claim_name("bits", taken), Expr.of(_BITS))
