"""Shortens a block's rows to the columns that a mask of indices leaves visible.

The stages are read as one formula for one score. Where that gives each reduction and each matmul
nothing to add, no stage need visit the column.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp, Op
from opc.dialects.expr import Expr, ceil_div
from opc.dialects.facts import Facts
from opc.dialects.kernel import AccessOp, AccumulateOp, Axes, LoadOp, LoopOp, ReduceOp, StoreOp
from opc.dialects.reductions import COMBINERS, identity
from opc.passes.analysis.loop_costs import inside
from opc.passes.analysis.masks import visible_keys
from opc.passes.base import substitute
from opc.passes.cpu.matmul.chain.stages import Chain, Stage

ROW, _KEY = "<row>", "<key>"

_UNIT = 64
"""Columns are left out in whole panels."""


@dataclass(frozen=True)
class Visible:
    """The columns that matter, from the first and the last of some rows."""

    start: Expr
    end: Expr
    keys: Expr
    loops: dict[LoopOp, str]
    """Each loop over the columns, with its variable."""

    FIRST, LAST = "<first>", "<last>"

    def shorten(self, first: Expr, last: Expr, facts: Facts) -> None:
        """A block keeps some columns even if it sees none, since its rows may then be NaN."""
        ends = {self.FIRST: first, self.LAST: last}
        start = facts.minimum(self.start.substitute(ends), self.keys - 1)
        start = facts.maximum(start, 0) // _UNIT * _UNIT
        end = facts.simplify(self.end.substitute(ends))
        count = facts.maximum(ceil_div(end - start, _UNIT), 1) * _UNIT
        count = facts.minimum(count, self.keys - start)
        for loop, name in self.loops.items():
            loop.over = Axes(tuple((n, count if n == name else size) for n, size in loop.over.data))
            moved = (op for op in inside(loop) if not _is_in_block(op))
            substitute(moved, {name: start + Expr.of(name)})


def _is_in_block(op: Operation) -> bool:
    if not isinstance(op, AccessOp):
        return False
    return kernel.is_private(op.buffer) or kernel.is_scratch(op.buffer)


def visible(chain: Chain, sizes: set[str], facts: Facts) -> Visible | None:
    """None if all are, or if some stage does not go through its rows column by column."""
    keys, rows = chain.stages[0].nests[0].over.data[-1][1], chain.stages[0].axes[-1][1]
    formula = _Formula(chain, keys)
    try:
        if not all(stage.axes[-1][1] == rows and formula.add(stage) for stage in chain.stages):
            return None
        ends = ROW, Expr.of(Visible.FIRST), Expr.of(Visible.LAST)
        start, end = visible_keys(formula.ops, formula.identities, (_KEY, keys), ends, facts)
    finally:
        for op in formula.ops:
            op.drop_all_references()
    is_known = start.names | end.names <= sizes | {Visible.FIRST, Visible.LAST}
    return Visible(start, end, keys, formula.loops) if is_known and end - start != keys else None


class _Formula:
    def __init__(self, chain: Chain, keys: Expr) -> None:
        self.private, self.keys = chain.private, keys
        self.ops: list[Op] = []
        """Copies, in which equal operations are one, and a load is the value that was stored."""
        self.identities: dict[SSAValue, float] = {}
        self.loops: dict[LoopOp, str] = {}
        self._values: dict[SSAValue, SSAValue] = {}
        self._copies: dict[Hashable, SSAValue] = {}

    def add(self, stage: Stage) -> bool:
        ops = [op for nest in stage.nests for op in inside(nest)]
        blocked = [op for op in ops if isinstance(op, AccessOp) and self._is_kept(op.buffer)]
        if not all(self._find_loop(op, stage) for op in blocked):
            return False
        for op in ops:
            around = {name for loop, name in self.loops.items() if loop.is_ancestor(op)}
            if isinstance(op, ArrayOp):
                self._copy(op, dict.fromkeys(around, _KEY) | {stage.axes[-1][0]: ROW})
            elif isinstance(op, LoadOp) and op in blocked:
                self._values[op.result] = self._values[op.buffer]
            elif isinstance(op, StoreOp) and op in blocked:
                self._values[op.buffer] = self._values.get(op.value, op.value)
            elif around and op not in self.loops and not self._may_skip(op, stage):
                return False
        return True

    def _is_kept(self, buffer: SSAValue) -> bool:
        return buffer in self.private or kernel.is_scratch(buffer)

    def _find_loop(self, access: AccessOp, stage: Stage) -> bool:
        within = access.offset.data - stage.row * self.private.get(access.buffer, Expr.of(0))
        size, loop = array_of(access.buffer).dtype.size, access.parent_op()
        while isinstance(loop, LoopOp):
            for name, extent in loop.over.data:
                if extent == self.keys and within == Expr.of(name) * size:
                    is_masked = isinstance(access, LoadOp) and access.mask
                    return self.loops.setdefault(loop, name) == name and not is_masked
            loop = loop.parent_op()
        return False

    def _copy(self, op: ArrayOp, names: dict[str, str]) -> None:
        copy = op.clone({x: self._values[x] for x in op.operands if x in self._values})
        substitute([copy], {old: Expr.of(new) for old, new in names.items()})
        key = copy.name, tuple(copy.operands), tuple(copy.properties.items()), copy.array
        self._values[op.result] = self._copies.setdefault(key, copy.result)
        if self._values[op.result] is copy.result:
            self.ops.append(copy)
        else:
            copy.drop_all_references()

    def _may_skip(self, op: Op, stage: Stage) -> bool:
        """Notes what must be true of a term that is left out."""
        if not isinstance(op, AccumulateOp):
            is_sum = isinstance(op, StoreOp) and stage.is_total
            return (
                is_sum or isinstance(op, LoadOp) or (isinstance(op, ReduceOp) and bool(op.matmul))
            )
        if op.loop.matmul and op.loop not in self.loops and not stage.is_total:
            return True
        if op.is_scan or op.kind.data not in COMBINERS or op.dtype.kind != "f":
            return False
        term, least = self._values.get(op.value, op.value), identity(op.kind.data, op.dtype)
        return bool(self.identities.setdefault(term, least) == least)
