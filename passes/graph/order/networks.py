"""Sorts short rows by a fixed sequence of comparisons, each of which is elementwise."""

from __future__ import annotations

from collections.abc import Iterator

from opc.dialects.builder import Value
from opc.dialects.expr import ONE, Expr
from opc.dialects.order import SHORT_ROW, OrderOp

_FEW, _MOST = 32, 150
"""Comparators that are always worth their time to compile, and those that many rows repay."""

_MANY_ROWS = 256


def sort(op: OrderOp, x: Value, likely: dict[str, int]) -> Value | None:
    """The operation's result, if a network is the best way to it."""
    axis, length = op.axis.data, op.length
    if op.GIVES_INDICES or not (length.is_constant and 0 < length.offset <= SHORT_ROW):
        return None
    count = op.array.shape[axis]
    is_known = op.first.is_constant and count.is_constant
    ranks = range(op.first.offset, (op.first + count).offset) if is_known else range(length.offset)
    network = _pruned(list(_merge_exchange(length.offset)), set(ranks))
    is_many = op.inputs[0].size.evaluate(likely) >= _MANY_ROWS * length.offset
    if not ranks or len(network) > (_MOST if is_many else _FEW):
        return None
    wires = [x.narrow(axis, Expr.of(k), ONE) for k in range(length.offset)]
    for low, high in network:
        wires[low], wires[high] = _in_order(wires[low], wires[high])
    found = x.builder.concat([wires[k] for k in ranks], axis) if ranks[1:] else wires[ranks[0]]
    return found if is_known else found.narrow(axis, op.first, count)


def _merge_exchange(length: int) -> Iterator[tuple[int, int]]:
    """The comparators of Batcher's sort, in Knuth's form for any length."""
    powers = [1 << k for k in reversed(range((length - 1).bit_length()))]
    for bit in powers:
        rounds = [(bit, 0), *((power - bit, bit) for power in powers if power > bit)]
        for distance, side in rounds:
            yield from ((k, k + distance) for k in range(length - distance) if k & bit == side)


def _pruned(network: list[tuple[int, int]], wires: set[int]) -> list[tuple[int, int]]:
    """The comparators on which these outputs depend."""
    kept = []
    for pair in reversed(network):
        if not wires.isdisjoint(pair):
            wires = wires.union(pair)
            kept.append(pair)
    return kept[::-1]


def _in_order(a: Value, b: Value) -> tuple[Value, Value]:
    if a.dtype.kind != "f":
        return a.apply("minimum", b), a.apply("maximum", b)
    swaps = b.apply("less", a) | a.apply("isnan")
    return swaps.where(b, a), swaps.where(a, b)
