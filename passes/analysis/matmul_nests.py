"""A loop nest that holds matmuls, taken apart for the passes that tile it.

Every target gets the same nest, whose last two axes are rows and columns. Each matmul is a
reduction that sums a left factor, which does not depend on the column, times a right one, which
does not depend on the row. The rest is the epilogue.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import PassFailedException

from opc.dialects.attributes import Size, array_of
from opc.dialects.base import Op
from opc.dialects.elementwise import ElementwiseOp
from opc.dialects.expr import ZERO, Expr, product
from opc.dialects.facts import Facts
from opc.dialects.kernel import LoadOp, ParallelOp, ReduceOp, StoreOp
from opc.passes.analysis.loop_costs import CHUNK, chunks
from opc.passes.base import simplified_copy, substitute
from opc.runtime.types.dtypes import DType


@dataclass(frozen=True)
class Factor:
    ops: tuple[Op, ...]
    """All that it takes to compute, in order."""
    value: SSAValue

    @property
    def dtype(self) -> DType:
        return array_of(self.value).dtype

    @property
    def expressions(self) -> list[Expr]:
        return [expr for op in self.ops for expr in op.expressions()]

    @property
    def names(self) -> set[str]:
        return {name for expr in self.expressions for name in expr.names}

    @property
    def load(self) -> LoadOp | None:
        """Its only operation, if it is in memory as it is."""
        first = self.ops[0]
        return (
            first if len(self.ops) == 1 and isinstance(first, LoadOp) and not first.mask else None
        )

    def at(self, variables: Mapping[str, Expr], facts: Facts) -> Factor:
        values: dict[SSAValue, SSAValue] = {}
        ops = tuple(simplified_copy(op, values, variables, facts) for op in self.ops)
        return Factor(ops, values[self.value])


@dataclass(frozen=True)
class Matmul:
    result: SSAValue
    variable: str
    depth: Expr
    left: Factor
    right: Factor
    location: LocationAttr

    @property
    def dtype(self) -> DType:
        return array_of(self.result).dtype


def has_matmuls(nest: ParallelOp) -> bool:
    return any(isinstance(op, ReduceOp) and op.matmul for op in nest.block.ops)


def has_scores(nest: ParallelOp) -> bool:
    """Whether it is attention: its rows' sweeps compute scores, each of which is a matmul's."""
    inner = (op for loop in nest.block.ops for region in loop.regions for op in region.walk())
    return any(isinstance(op, ReduceOp) and op.matmul for op in inner)


class MatmulNest:
    def __init__(self, nest: ParallelOp) -> None:
        self.nest = nest
        *self.batch, self.rows, self.columns = nest.extents
        self._ops = [op for op in nest.block.walk(region_first=True) if isinstance(op, Op)]
        self.matmuls = [self._matmul(op) for op in self._ops if isinstance(op, ReduceOp)]
        self.epilogue = self._needed_by(op for op in self._ops if isinstance(op, StoreOp))
        """It ends in the stores, and takes each matmul's result as given."""

    def _matmul(self, loop: ReduceOp) -> Matmul:
        term = loop.accumulators[0].value.owner
        if loop.matmul and isinstance(term, ElementwiseOp) and term.row.name == "multiply":
            factors = [Factor(self._needed_by([x.owner]), x) for x in term.operands]
            for left, right in (factors, factors[::-1]):
                if self.columns not in left.names and self.rows not in right.names:
                    return Matmul(loop.results[0], *loop.over.data[0], left, right, loop.location)
        raise PassFailedException(
            "each reduction beside a matmul must sum a row's factor times a column's"
        )

    def _needed_by(self, roots: Iterable[object]) -> tuple[Op, ...]:
        """Matmuls that share a gather each define its index, so a name means the nearest above."""
        needed, names = set(roots), set[str]()
        for op in reversed(self._ops):
            if not names.isdisjoint(op.defines()):
                needed.add(op)
                names.difference_update(op.defines())
            if op in needed and not isinstance(op, ReduceOp):
                needed.update(x.owner for x in op.operands)
                names.update(name for expr in op.expressions() for name in expr.names)
        return tuple(op for op in self._ops if op in needed and not isinstance(op, ReduceOp))


def chunks_for(nests: Iterable[ParallelOp], facts: Facts) -> Size:
    """The shares of a launch that holds these. A few rows wait for memory, and count as more."""
    work = ZERO
    for nest in nests:
        *batch, rows, columns = nest.extents.values()
        depth = sum((each.depth for each in MatmulNest(nest).matmuls), ZERO)
        work += product(batch) * (rows + 4) * columns * (depth + 16)
    return Size(chunks(work // (16 * CHUNK), facts))


def copies(
    ops: Iterable[Op], values: dict[SSAValue, SSAValue], variables: Mapping[str, Expr]
) -> list[Operation]:
    """Of operations without regions, with these in place of the variables. `values` grows."""
    made = [op.clone(values) for op in ops]
    substitute(made, variables)
    return list(made)
