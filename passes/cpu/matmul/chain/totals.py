"""A matmul whose terms are a chain's rows, as in the gradient of attention's keys.

Each task adds its blocks' shares to sums of its own, in order. If a matrix has several tasks, or
more follows than a store, a second kernel finishes. So no bit depends on the threads.
"""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import Array
from opc.dialects.base import Op
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import ZERO, Expr, dense_strides, dot
from opc.dialects.kernel import AccumulateOp, Axes, LaunchOp, LoadOp, ParallelOp, ReduceOp, StoreOp
from opc.passes.analysis.domain import Axis
from opc.passes.analysis.matmul_nests import MatmulNest, copies
from opc.passes.cpu.matmul.chain.stages import Chain, Stage
from opc.passes.loops.buffers import allocate


def add_by_blocks(stage: Stage, chain: Chain, share: str, shares: Expr) -> ParallelOp:
    """Has its nest add to the sums of the task `share`, and gives a nest that clears those."""
    (nest,), last = stage.nests, chain.stages[-1].launch
    parts = MatmulNest(nest)
    (matmul,), axes = parts.matmuls, nest.over.data
    if any(op.buffer in chain.private for op in matmul.right.ops if isinstance(op, LoadOp)):
        axes = *axes[:-2], axes[-1], axes[-2]
    element, (store, *others) = Array(matmul.dtype), parts.epilogue
    is_alone = not others and shares == 1
    if is_alone and isinstance(store, StoreOp) and store.stride(axes[-1][0]) == matmul.dtype.size:
        sums, offset = store.buffer, store.offset.data
    else:
        shape = shares, *(extent for _, extent in axes)
        index = ZERO if shares == 1 else share, *dict(axes)
        sums = allocate(Array(matmul.dtype, shape), last)
        offset = dot(map(Expr.of, index), dense_strides(shape, matmul.dtype.size))
        total = _sum_of_shares(sums, offset, element, (share, shares))
        epilogue = copies(parts.epilogue, {matmul.result: total[-1].results[0]}, {})
        finish = ParallelOp.make(body=[*total, *epilogue], over=nest.over.data)
        Rewriter.insert_op(LaunchOp.make(body=[finish], title=""), InsertPoint.after(last))

    needed = {*matmul.left.ops, *matmul.right.ops}
    for op in reversed(parts.epilogue):
        if op not in needed:
            Rewriter.erase_op(op)
    builder = Builder(nest.block, location=matmul.location)
    builder.insert(load := LoadOp.make([sums], [element], offset=offset))
    more = Value(builder, load.result) + Value(builder, matmul.result)
    builder.insert(StoreOp.make([sums, more.ssa], offset=offset))
    nest.over = Axes(axes)

    clear = ParallelOp.make(body=(), over=axes[-2:])
    zero = Builder(clear.block).full(0, matmul.dtype)
    clear.block.add_op(StoreOp.make([sums, zero.ssa], offset=offset))
    return clear


def _sum_of_shares(sums: SSAValue, offset: Expr, element: Array, axis: Axis) -> list[Operation]:
    load = LoadOp.make([sums], [element], offset=offset)
    if axis[1] == 1:
        return [load]
    body: list[Op] = [load, AccumulateOp.make([load.result], [element], kind="sum")]
    return [ReduceOp.make(results=[element], body=body, over=(axis,))]
