"""The plan for a scatter that adds integers, as a histogram does.

Their sum is the same in any order, so each value gets a thread, and the additions are atomic.
"""

from __future__ import annotations

from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import Flag
from opc.dialects.elementwise import ElementwiseOp
from opc.dialects.kernel import Axes, ForOp, LoadOp, StoreOp
from opc.passes.gpu.plan import Plan, Variant
from opc.runtime.types.dtypes import DType


def is_atomic(kind: str, dtype: DType) -> bool:
    """Whether a scatter takes this plan."""
    return kind == "sum" and dtype.is_integer and dtype.size >= 4


class CountPlan(Plan):
    def addition(self) -> tuple[LoadOp, ElementwiseOp, StoreOp] | None:
        """The nest's one effect, if that is to add integers into a table, one after another."""
        stores = [op for op in self.ops if isinstance(op, StoreOp)]
        if len(stores) != 1 or stores[0].offset.data.names.isdisjoint(self.data_indices):
            return None
        (store,), add = stores, stores[0].value.owner
        loads = [op for op in self.ops if isinstance(op, LoadOp) and op.buffer is store.buffer]
        is_nested = all(isinstance(x, ForOp) and x.is_ancestor(store) for x in self.loops)
        is_word = is_atomic("sum", store.element.dtype)
        if is_nested and is_word and isinstance(add, ElementwiseOp) and add.row.name == "add":
            if loads == [add.operands[0].owner] and loads[0].offset == store.offset:
                return loads[0], add, store
        return None

    def build(self, block: int, *, fast: bool) -> Variant:
        nest, copies = self.copy()
        load, add, store = (copies[op] for op in self.addition() or ())
        store.operands = [store.operands[0], add.operands[1]]
        store.properties["adds"] = Flag(True)
        Rewriter.erase_op(add)
        Rewriter.erase_op(load)
        for loop in (copies[loop] for loop in self.loops):
            Rewriter.inline_block(loop.regions[0].block, InsertPoint.before(loop))
            Rewriter.erase_op(loop)
        loops = self.nest, *self.loops[::-1]
        nest.over = Axes(tuple(axis for loop in loops for axis in loop.over.data))
        return Variant(nest)
