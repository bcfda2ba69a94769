"""Sees a loop's body as stencils: nests that touch what the loop writes only near their own row.

A row is an index on a buffer's first axis. A nest either moves down the rows, or stays at one, as a
boundary condition does.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from opc.dialects.base import ArrayOp
from opc.dialects.expr import Expr
from opc.dialects.facts import Facts
from opc.dialects.kernel import AccessOp, LoadOp, ParallelOp, StoreOp, accesses, is_write

_FURTHEST = 8
"""Rows between a stencil's own and another that it touches."""


@dataclass(frozen=True)
class Touch:
    buffer: SSAValue
    shift: int
    """From the stencil's own row."""
    writes: bool


@dataclass(frozen=True)
class Stencil:
    nest: ParallelOp
    ops: Sequence[Operation]
    """All of the nest's body, or what one boundary needs of it."""
    axis: str | None
    """The variable that moves down the rows, if any."""
    row: Expr
    """Its own, where that variable is 0."""
    touches: frozenset[Touch]


def stencils_of(
    nest: ParallelOp, pitches: Mapping[SSAValue, Expr], facts: Facts
) -> list[Stencil] | None:
    """`pitches` has the bytes in a row of each buffer that the loop writes."""
    ops = list(nest.block.ops)
    if nest.slots or not all(isinstance(op, ArrayOp | LoadOp | StoreOp) for op in ops):
        return None
    facts = facts.inside({name: facts.simplify(n) for name, n in nest.extents.items()})
    rows = {
        op: facts.floordiv(facts.simplify(op.offset.data), pitches[op.buffer])
        for op in accesses(nest)
        if op.buffer in pitches
    }
    if whole := _stencil(nest, ops, rows):
        return [whole]
    # Opposite boundaries often share a nest. They can part if it reads nothing that it writes.
    stores = [op for op in ops if isinstance(op, StoreOp)]
    written = {op.buffer for op in stores}
    if any(isinstance(op, LoadOp) and op.buffer in written for op in ops):
        return None
    parts = [_stencil(nest, _needed_by(store, ops), rows) for store in stores]
    return [part for part in parts if part] if all(parts) else None


def _needed_by(store: StoreOp, ops: list[Operation]) -> list[Operation]:
    needed: set[object] = {store}
    for op in reversed(ops):
        if op in needed:
            needed.update(x.owner for x in op.operands)
    return [op for op in ops if op in needed]


def _stencil(
    nest: ParallelOp, ops: Sequence[Operation], rows: Mapping[AccessOp, Expr]
) -> Stencil | None:
    own = [op for op in ops if isinstance(op, AccessOp) and op in rows]
    row = next((rows[op] for op in own if is_write(op)), None)
    if row is None:
        return None
    shifts = [rows[op] - row for op in own]
    if not all(shift.is_constant and abs(shift.offset) <= _FURTHEST for shift in shifts):
        return None
    axis = next((name for name in nest.extents if name in row.names), None)
    start = row - Expr.of(axis) if axis else row
    if not start.names.isdisjoint(nest.extents):
        return None
    pairs = zip(own, shifts, strict=True)
    touches = frozenset(Touch(op.buffer, shift.offset, is_write(op)) for op, shift in pairs)
    return Stencil(nest, ops, axis, start, touches)


def distance(first: Iterable[Touch], second: Iterable[Touch]) -> int | None:
    """The most rows between iterations that must keep their order; None if none must."""
    return max(
        (
            abs(a.shift - b.shift)
            for a in first
            for b in second
            if a.buffer is b.buffer and (a.writes or b.writes)
        ),
        default=None,
    )
