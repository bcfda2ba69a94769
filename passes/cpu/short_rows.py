"""Accesses that a vector loop would take lane by lane, though together they cover a run of memory.

That is so where each lane has a row of its own, and the body goes through the whole row. The rows
can then move as whole vectors, and be transposed in registers.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from opc.dialects.attributes import array_of
from opc.dialects.base import Op
from opc.dialects.expr import Condition, Expr, at_least
from opc.dialects.kernel import (
    AccessOp,
    BranchOp,
    IfOp,
    LoadOp,
    LoopOp,
    Statement,
    StoreOp,
    accesses,
    is_scratch,
    is_write,
)

_SHUFFLED = (2, 3, 4, 5, 7, 8)
"""Packed rows of these lengths are transposed by a few shuffles, and others in square blocks."""

_BY_SHUFFLES, _BY_SQUARES = 3, 8
"""The cost of transposing one vector."""

_LONGEST = 1024


@dataclass(frozen=True)
class ShortRows:
    """All loads or all stores. In each step along an axis, they touch all of one row."""

    accesses: list[AccessOp]
    start: Expr
    """The offset of a row's first element."""
    length: int
    stride: Expr
    provided: tuple[Condition, ...]
    """They do so only if the loops around them run at all."""

    @property
    def size(self) -> int:
        return self.accesses[0].element.dtype.size

    @property
    def is_packed(self) -> bool:
        """Whether they lie end to end, and have a length that shuffles suit."""
        return self.length in _SHUFFLED and self.stride == self.length * self.size

    def cost(self, lanes: int) -> int:
        """Of transposing as many rows as a vector has lanes."""
        if self.is_packed:
            return self.length * _BY_SHUFFLES
        return math.ceil(self.length / lanes) * lanes * _BY_SQUARES


class _Reach(NamedTuple):
    base: Expr
    """The part of an offset that is not a number, and that the inner loops do not change."""
    provided: tuple[Condition, ...]


def short_rows(root: LoopOp, axis: str, spanned: Mapping[str, Expr]) -> Iterator[ShortRows]:
    """A row may span the loops inside `root`, and those of its own axes that are given."""
    ops = [op for op in root.walk() if isinstance(op, Op)]
    if any(isinstance(op, BranchOp) and op.that for op in ops):
        return  # Rows would be read before the check that they are inside their array.
    data = {name for op in ops for name in op.defines()}
    groups: dict[tuple[object, int, _Reach], dict[AccessOp, set[int]]] = defaultdict(dict)
    for op in accesses(root):
        stride = op.stride(axis)
        if stride is None or not _is_unmasked_access(op) or op.offset.data.names & data:
            continue
        if stride.is_constant and abs(stride.offset) <= array_of(op.buffer).dtype.size:
            continue
        if found := _places(op, root, axis, spanned, data):
            reach, own = found
            row = min(own) // abs(stride.offset) if stride.is_constant else 0
            groups[op.buffer, row, reach][op] = own

    touches = Counter(op.buffer for op in accesses(root))
    written = {op.buffer for op in accesses(root) if is_write(op)}
    for (_, _, (base, provided)), group in groups.items():
        first, places = next(iter(group)), sorted(set().union(*group.values()))
        stride = first.stride(axis)
        assert stride is not None
        rows = ShortRows(list(group), base + places[0], len(places), stride, provided)
        # Rows are read first and written last, so nothing may pass through them meanwhile.
        is_apart = first.buffer not in written or (
            all(map(is_write, group)) and len(group) == touches[first.buffer]
        )
        has_no_gap = places == list(range(places[0], places[-1] + 1, rows.size))
        if is_apart and has_no_gap and (rows.is_packed or rows.length > 4):
            yield rows


def _is_unmasked_access(op: AccessOp) -> bool:
    is_sure = isinstance(op, StoreOp) or (isinstance(op, LoadOp) and not (op.mask or op.narrow))
    return is_sure and op.element.dtype.fits_lane and not is_scratch(op.buffer)


def _places(
    op: AccessOp, root: LoopOp, axis: str, spanned: Mapping[str, Expr], data: set[str]
) -> tuple[_Reach, set[int]] | None:
    """The numbers are what the inner loops add to the base."""
    loops, parent = dict(spanned), op.parent_op()
    while parent is not root:
        if parent is None or isinstance(parent, IfOp | Statement):
            return None
        loops |= parent.extents if isinstance(parent, LoopOp) else {}
        parent = parent.parent_op()
    loops.pop(axis, None)
    base = op.offset.data.substitute(dict.fromkeys(loops, 0))
    places, provided = {base.offset}, []
    for name, extent in loops.items():
        is_fixed = extent.is_constant and extent.offset > 0
        if name not in op.offset.data.names:
            if not extent.names.isdisjoint({axis, *loops, *data}):
                return None
            provided += [] if is_fixed else [at_least(extent, 1)]
            continue
        step = op.stride(name)
        if not (is_fixed and step and step.is_constant) or len(places) * extent.offset > _LONGEST:
            return None
        places = {place + k * step.offset for place in places for k in range(extent.offset)}
    return _Reach(base - base.offset, tuple(provided)), places
