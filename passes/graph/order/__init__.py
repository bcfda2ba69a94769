"""Chooses how each sort and search is done.

| What | Becomes |
| --- | --- |
| A sort of which only a slice is used | A selection of that slice: `slices.py` |
| Short rows | Elementwise comparisons, which fuse and take a row for each lane: `networks.py` |
| Other rows | A `kernel.sort`, later on, for each row |
| `searchsorted` | Comparisons and gathers: `bisection.py`, in the dense tables of `tables.py` |
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.rewriter import Rewriter

from opc.dialects.attributes import Array
from opc.dialects.base import ArrayOp, statements
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import product
from opc.dialects.function import FuncOp
from opc.dialects.order import OrderOp, SearchsortedOp
from opc.passes.base import FunctionPass, erase_unused
from opc.passes.graph.order import bisection, networks, slices, tables
from opc.runtime.types.dtypes import BOOL, I32, U8

_WORTH_SAMPLES = 2048
"""The values that are searched for in one row of a table."""


@dataclass(frozen=True)
class LowerSorts(FunctionPass):
    """Turns sorts into selections or networks, and searches into gathers."""

    name = "lower-sorts"

    is_gpu: bool = False

    def run(self, func: FuncOp) -> None:
        ops = [op for op in statements(func.block) if isinstance(op, OrderOp | SearchsortedOp)]
        if not ops:
            return
        facts, likely = func.facts(), func.likely_values()
        taken = set(likely)
        for op in ops:
            if isinstance(op, SearchsortedOp):
                each = op.array.size.evaluate(likely) // max(
                    product(op.inputs[0].shape[:-1]).evaluate(likely), 1
                )
                samples = each >= _WORTH_SAMPLES and not self.is_gpu
                if samples:
                    tables.pack(op, likely)
                table, values = map(_as_numbers, Builder.replacing(op).wrap(op.operands))
                _replace(op, bisection.search(table, values, op.side.data, taken, samples=samples))
            else:
                op = slices.narrowed(op, facts, likely)
                _replace(op, self._sort(op, likely))
        erase_unused(func)

    def _sort(self, op: OrderOp, likely: dict[str, int]) -> Value:
        x, *ranks = Builder.replacing(op).wrap(op.operands)
        if found := networks.sort(op, _as_numbers(x), likely):
            return found
        x = x.cast(I32) if x.dtype.size < I32.size else x  # The narrowest of `kernel.sort`'s keys.
        dtype = op.array.dtype if op.GIVES_INDICES else x.dtype
        return x.builder.remake(op, [x, *ranks], Array(dtype, op.array.shape))


def _as_numbers(x: Value) -> Value:
    return x.cast(U8) if x.dtype is BOOL else x


def _replace(op: ArrayOp, value: Value) -> None:
    Rewriter.replace_op(op, (), [value.promote(op.array.dtype).broadcast(op.array.shape).ssa])
