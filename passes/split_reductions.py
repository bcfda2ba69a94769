"""Brings reductions to the forms that kernels have.

A reduction that is too long for one thread, or that would walk down columns, first reduces each run
of a fixed length by itself. The runs depend on the sizes alone, so the result has the same bits on
any number of threads. They also add a level to the tree, which keeps long sums accurate.
"""

from dataclasses import dataclass

from xdsl.ir import BlockArgument, SSAValue

from opc.dialects.attributes import Array, array_of
from opc.dialects.base import ArrayOp
from opc.dialects.builder import Value, with_size
from opc.dialects.elementwise import PointwiseOp
from opc.dialects.expr import product
from opc.dialects.function import FuncOp
from opc.dialects.reductions import SEARCHES, ReduceOp
from opc.dialects.views import TransposeOp
from opc.passes import costs
from opc.passes.base import FunctionPass, rewrite

_ROWS = 32
"""Rows that are accumulated into one row of partial results."""

_RUN = 8192
"""Elements in one thread's turn at a long reduction."""

_WIDE = 16


def accumulates(op: object) -> bool:
    """Whether this adds whole rows into memory, in order, instead of sweeping along its axis."""
    return isinstance(op, ReduceOp) and op.run is not None and _is_wide(op.array, op.axes.data[0])


def _is_wide(array: Array, axis: int) -> bool:
    row = product(array.shape[axis + 1 :])
    return not row.is_constant or row.offset >= _WIDE


@dataclass(frozen=True)
class SplitReductions(FunctionPass):
    """Reduces one axis at a time, and a long or outer axis in two stages."""

    name = "split-reductions"

    def run(self, func: FuncOp) -> None:
        likely = func.likely_values()

        def split(op: ArrayOp, operands: list[Value]) -> Value | None:
            if not isinstance(op, ReduceOp) or op.run or op.kind.data in SEARCHES:
                return None
            value = operands[0]
            for axis in sorted((k for k in op.axes.data if value.shape[k] != 1), reverse=True):
                # In a transposed array, a column is the run of memory and needs no help.
                if not (
                    _is_wide(array_of(value.ssa), axis)
                    and _is_along_memory(func, value.ssa, axis, likely)
                ):
                    value = _first_stage(value, op.kind.data, axis, likely)
                value = value.reduce(op.kind.data, [axis])
            return value.reshape(op.array.shape)

        rewrite(func, split)


def _is_along_memory(func: FuncOp, value: SSAValue, axis: int, likely: dict[str, int]) -> bool:
    """Whether the argument that a value mostly comes from is contiguous on this axis."""
    while isinstance(op := value.owner, PointwiseOp | TransposeOp):
        axis = op.axes.data[axis] if isinstance(op, TransposeOp) else axis
        value = max(op.operands, key=lambda x: array_of(x).size.evaluate(likely))
        if array_of(value).rank != op.array.rank:
            return False
    if not isinstance(value, BlockArgument):
        return False
    parameter = func.parameters.data[value.index]
    size = parameter.array.dtype.size
    return parameter.array.shape[axis] != 1 and parameter.strides[axis].evaluate(likely) == size


def _first_stage(x: Value, kind: str, axis: int, likely: dict[str, int]) -> Value:
    length, rows = x.shape[axis], product(with_size(x.shape, axis, product(())))
    if _is_wide(array_of(x.ssa), axis):
        run, shortest = _ROWS, _ROWS
    elif rows.evaluate(likely) < costs.ENOUGH_ROWS:
        run, shortest = _RUN, costs.ONE_THREAD
    else:
        return x
    if length.is_constant and length.offset <= shortest:
        return x
    partial = Array(x.dtype, with_size(x.shape, axis, (length + run - 1) // run))
    return x.builder.make(ReduceOp, [x], partial, kind=kind, axes=(axis,), every=run)
