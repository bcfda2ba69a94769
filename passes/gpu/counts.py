"""The plan for a scatter that adds integers, as a histogram does.

Their sum is the same in any order, so each value gets a thread, and the additions are atomic.
Threads would queue for the places of a small table, so each block first adds a long run of the
values into its own copy, in shared memory.
"""

from __future__ import annotations

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import Flag, Size, array_of
from opc.dialects.base import enclosing
from opc.dialects.builder import Builder, Value
from opc.dialects.elementwise import ElementwiseOp
from opc.dialects.expr import (
    ONE,
    Condition,
    Expr,
    at_least,
    ceil_div,
    dense_strides,
    product,
    unravel,
)
from opc.dialects.function import FuncOp
from opc.dialects.kernel import Axes, BarrierOp, ForOp, LoadOp, ParallelOp, StoreOp
from opc.dialects.sources import FullOp
from opc.passes.analysis.costs import is_atomic
from opc.passes.analysis.loop_costs import inside
from opc.passes.base import substitute
from opc.passes.gpu import batches
from opc.passes.gpu.plan import BLOCK, BUSY, Plan, Variant, feared, power_of_two_above
from opc.passes.gpu.scratch import fill, load, scratch
from opc.passes.loops.buffers import layouts
from opc.runtime.types.dtypes import U32, DType

_TABLE_BYTES = 16 << 10
"""With more, fewer blocks would run at once."""

_BATCH, _MOST_BATCHES = 4, 16
"""The values that a thread loads together, and how often it does."""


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
        nest, store = self._for_each_value()
        if not (fast and self._may_copy(nest, store)):
            return Variant(nest)
        fits = _fits(store)
        self._in_runs(nest)
        self._into_copy(nest, store)
        if self.outside.decide(fits):
            return Variant(nest)
        # A larger table has the same few threads, so each must still have loads in flight.
        self._in_runs(direct := self._for_each_value()[0])
        return Variant(nest, that=(fits,), otherwise=Variant(direct))

    def _for_each_value(self) -> tuple[ParallelOp, StoreOp]:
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
        assert isinstance(store, StoreOp)
        return nest, store

    def _may_copy(self, nest: ParallelOp, store: StoreOp) -> bool:
        """Whether the values are many, and the table is dense and may be small."""
        table, extents = array_of(store.buffer), nest.extents.values()
        func = next(op for op in enclosing(self.nest) if isinstance(op, FuncOp))
        dense = dense_strides(table.shape, table.dtype.size)
        return (
            layouts(func).get(store.buffer, dense) == dense
            and table.size != 0
            and self.outside.decide(_fits(store)) is not False
            and product(extents).evaluate(feared(self.likely)) >= BUSY
            and not any(extent.names & self.variables for extent in extents)
        )

    def _in_runs(self, nest: ParallelOp) -> None:
        """Gives each block a run of the values."""
        run, thread, batch, step, lane = map(self.fresh, ("run", "thread", "batch", "step", "lane"))
        count = product(nest.extents.values())
        repeats = power_of_two_above(count.evaluate(feared(self.likely)) / (4 * BUSY * _BATCH))
        repeats = min(repeats, _MOST_BATCHES)
        steps = (Expr.of(run) * repeats + Expr.of(batch)) * _BATCH + Expr.of(step)
        number = steps * BLOCK + Expr.of(thread)
        index = unravel(number, tuple(nest.extents.values()))
        substitute(inside(nest), dict(zip(nest.extents, index, strict=True)))
        body = [nest.block.detach_op(op) for op in list(nest.block.ops)]
        over = (step, Expr.of(_BATCH)), (lane, self.outside.minimum(count - number, ONE))
        adding = ForOp.make(body=body, over=over, lanes=1, unroll=_BATCH)
        nest.block.add_op(ForOp.make(body=[adding], over=((batch, Expr.of(repeats)),), unroll=1))
        if early := batches.early_loads(adding):
            batches.load_ahead(adding, early, 1)
        runs = ceil_div(count, repeats * _BATCH * BLOCK)
        nest.over = Axes(((run, runs), (thread, Expr.of(BLOCK))))

    def _into_copy(self, nest: ParallelOp, store: StoreOp) -> None:
        """Has each block add its run into shared memory, and that into the table."""
        table, dtype = array_of(store.buffer), _copied_dtype(store)
        room = table.size.offset if table.size.is_constant else _TABLE_BYTES // dtype.size
        own = scratch("counts", dtype, room, shared=True)
        step, thread = self.fresh("step"), Expr.of(nest.over.data[-1][0])
        place, places = Expr.of(step) * BLOCK + thread, ceil_div(table.size - thread, BLOCK)
        clearing = ForOp.make(body=fill(own.buffer, place), over=((step, places),))
        flushing = ForOp.make(body=(), over=((step, places),))
        _flush(Builder(flushing.block), own.buffer, place, store)
        one = Builder.replacing(store).full(1, dtype).ssa if _counts(store) else None
        store.operands = [own.buffer, one or store.value]
        store.offset = Size(store.offset.data // table.dtype.size * dtype.size)
        cleared, counted = (BarrierOp.make(width=BLOCK) for _ in range(2))
        Rewriter.insert_op([own, clearing, cleared], InsertPoint.at_start(nest.block))
        nest.block.add_ops([counted, flushing])


def _counts(store: StoreOp) -> FullOp | None:
    """The constant that it adds. A block need only count how often, which fits in 32 bits."""
    return op if isinstance(op := store.value.owner, FullOp) else None


def _copied_dtype(store: StoreOp) -> DType:
    return U32 if _counts(store) else store.element.dtype


def _fits(store: StoreOp) -> Condition:
    return at_least(_TABLE_BYTES // _copied_dtype(store).size, array_of(store.buffer).size)


def _flush(builder: Builder, own: SSAValue, place: Expr, store: StoreOp) -> None:
    """Adds an element of a block's copy to the table."""
    builder.insert(total := load(own, place))
    added, dtype = Value(builder, total.result), store.element.dtype
    if constant := _counts(store):
        added = added.cast(dtype) * builder.remake(constant, (), constant.array)
    operands, offset = [store.buffer, added.ssa], place * dtype.size
    builder.insert(StoreOp.make(operands, at=store.location, offset=offset, adds=True))
