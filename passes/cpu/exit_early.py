"""`any`, `all` and a search among truth values are settled by one element, and need read no more.

A sweep ends at that element. Where threads share the sweeps of one long reduction, it also cancels
those that come after it. Their partial results stay unwritten, and the next kernel never gets to
them, since it too ends at the first that settles it.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import Array, array_of, array_type
from opc.dialects.builder import Builder, Value
from opc.dialects.elementwise import CastOp
from opc.dialects.expr import Expr, dense_strides, dot
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    SETTLED_BY,
    AccumulateOp,
    AllocOp,
    CallOp,
    CancelOp,
    IndexOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    ReduceOp,
    Statement,
    StoreOp,
    accesses,
    is_write,
    launches,
)
from opc.passes.base import FunctionPass
from opc.runtime.types.dtypes import BOOL, U8

_FEWEST_STEPS = 2
"""A shorter sweep has nothing to gain for a branch that is hard to predict."""


@dataclass(frozen=True)
class ExitEarly(FunctionPass):
    """Ends a reduction of truth values at the first element that settles it."""

    name = "exit-early"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        kernels = launches(func)
        for launch in kernels:
            if (store := _store_to_cancel_after(launch)) is not None:
                _cancel_after(store)
        for loop in [op for launch in kernels for op in launch.walk() if isinstance(op, ReduceOp)]:
            if _reduces_truths(loop) and _is_long(loop):
                for accumulator in loop.accumulators:
                    _accumulate_truths(accumulator)
                for load in (op for op in loop.block.ops if isinstance(op, LoadOp)):
                    load.prefetch = None  # It would fetch what may never be read.


def _truth(op: AccumulateOp) -> SSAValue | None:
    cast = op.value.owner
    if op.kind.data not in SETTLED_BY or op.is_scan or op.dtype is not U8:
        return None
    return cast.args[0] if isinstance(cast, CastOp) and cast.inputs[0].dtype is BOOL else None


def _may_raise(root: Operation) -> bool:
    return any(
        isinstance(op, Statement | CallOp) or (isinstance(op, IndexOp) and not op.clamps)
        for op in root.walk()
    )


def _reduces_truths(loop: ReduceOp) -> bool:
    """Whether it does only that."""
    has_effects = _may_raise(loop) or any(map(is_write, accesses(loop)))
    return not has_effects and all(_truth(op) is not None for op in loop.accumulators)


def _is_long(loop: ReduceOp) -> bool:
    """Whether it is a vector loop of its own, and may take several steps."""
    extent = loop.over.data[0][1]
    is_short = extent.is_constant and extent.offset < _FEWEST_STEPS * loop.stride
    return loop.lanes is not None and not is_short


def _accumulate_truths(op: AccumulateOp) -> None:
    cast, loop, truth = op.value.owner, op.loop, _truth(op)
    assert truth is not None and isinstance(cast, CastOp)
    op.operands = [truth]
    Rewriter.replace_value_with_new_type(op.running, array_type(Array(BOOL)))
    if cast.is_unused:
        Rewriter.erase_op(cast)
    if not op.is_search:
        found = Rewriter.replace_value_with_new_type(op.final, array_type(Array(BOOL)))
        byte = CastOp.make([found], [Array(U8)], at=loop.location)
        found.replace_uses_with_if(byte.result, lambda use: use.operation is not byte)
        Rewriter.insert_op(byte, InsertPoint.after(loop))


def _cancel_after(store: StoreOp) -> None:
    loop = store.value.owner
    assert isinstance(loop, ReduceOp) and store.parent is not None
    builder = Builder(store.parent, location=loop.location)
    settles = SETTLED_BY[loop.accumulators[0].kind.data]
    builder.insert(CancelOp.make([Value(builder, store.value).apply("equal", int(settles)).ssa]))


def _store_to_cancel_after(launch: LaunchOp) -> StoreOp | None:
    """Its only write, if that is of a partial result that only the next stage reads."""
    writes = list(filter(is_write, accesses(launch)))
    if len(writes) != 1 or not isinstance(store := writes[0], StoreOp) or _may_raise(launch):
        return None
    nest, loop = store.parent_op(), store.value.owner
    if not (isinstance(nest, ParallelOp) and isinstance(loop, ReduceOp)) or nest.slots:
        return None
    if loop.parent_op() is not nest or len(loop.results) > 1 or not _reduces_truths(loop):
        return None
    index, shape = tuple(map(Expr.of, nest.extents)), tuple(nest.extents.values())
    if not index or store.offset.data != dot(index, dense_strides(shape, 1)):
        return None
    readers = [use.operation for use in store.buffer.uses if use.operation is not store]
    settles = SETTLED_BY[loop.accumulators[0].kind.data]
    is_partial = isinstance(store.buffer.owner, AllocOp) and not loop.accumulators[0].is_search
    return store if is_partial and all(_ends_at(settles, op) for op in readers) else None


def _ends_at(settles: bool, load: Operation) -> bool:
    """Whether it reads a whole array of truths in order, for a result that one of them settles."""
    loop = load.parent_op()
    if not (isinstance(load, LoadOp) and isinstance(loop, ReduceOp)) or load.mask:
        return False
    ((name, extent),), (first, *others) = loop.over.data, loop.accumulators
    if others or (truth := _truth(first)) is None or not _reduces_truths(loop):
        return False
    return (
        SETTLED_BY[first.kind.data] == settles
        and isinstance(truth.owner, CastOp)
        and truth.owner.args[0] is load.result
        and (load.offset.data, extent) == (Expr.of(name), array_of(load.buffer).size)
    )
