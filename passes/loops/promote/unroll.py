"""Writes out the tiny loops of a kernel, so that every index into a tiny array is a number."""

from __future__ import annotations

import math
from itertools import product

from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects import kernel
from opc.dialects.base import Op
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import Expr
from opc.dialects.kernel import AccumulateOp, ForOp, IndexOp, LoopOp, ParallelOp, ReduceOp
from opc.dialects.reductions import COMBINERS, identity
from opc.dialects.signature import claim_name
from opc.passes.analysis import costs
from opc.passes.analysis.iterations import work
from opc.passes.base import substitute
from opc.passes.loops.nests import rename_indices, serialize

_FEW = 4
_MOST_WORK = 400
"""More than a few iterations are written out only if they hold no more than this."""


def unroll_tiny_loops(root: ParallelOp, taken: set[str]) -> None:
    """A nest with no axes goes too, unless it has sweeps for the schedule to plan."""
    for loop in [op for op in root.block.walk(region_first=True) if isinstance(op, LoopOp)]:
        if isinstance(loop, ParallelOp) and not loop.extents:
            if not any(isinstance(op, ForOp | ReduceOp) for op in loop.block.ops):
                serialize(loop)
        elif _is_tiny(loop):
            _unroll(loop, taken)


def _is_tiny(loop: LoopOp) -> bool:
    if not costs.is_tiny(size := math.prod(loop.extents.values(), start=Expr.of(1))):
        return False
    if any(op.regions or isinstance(op, kernel.Statement) for op in loop.block.ops):
        return False
    if isinstance(loop, ReduceOp):
        if any(op.is_search or op.is_scan or op.dtype.is_custom for op in loop.accumulators):
            return False
    return size.offset <= _FEW or work([loop], {}) <= _MOST_WORK


def _unroll(loop: LoopOp, taken: set[str]) -> None:
    builder = Builder.replacing(loop)
    accumulators = loop.accumulators if isinstance(loop, ReduceOp) else []
    totals = {op: builder.full(identity(op.kind.data, op.dtype), op.dtype) for op in accumulators}
    for numbers in product(*(range(extent.offset) for extent in loop.extents.values())):
        values: dict[SSAValue, SSAValue] = {}
        copies: list[Op] = []
        for op in loop.block.ops:
            if isinstance(op, AccumulateOp):
                term = Value(builder, values.get(op.value, op.value))
                totals[op] = totals[op].apply(COMBINERS[op.kind.data], term)
            else:
                builder.insert(copy := op.clone(values))
                copies += (inner for inner in copy.walk() if isinstance(inner, Op))
        substitute(copies, dict(zip(loop.extents, map(Expr.of, numbers), strict=True)))
        for name in {op.named.data for op in copies if isinstance(op, IndexOp)}:
            rename_indices(copies, {name: claim_name("at", taken)})
    Rewriter.replace_op(loop, (), [total.ssa for total in totals.values()])
