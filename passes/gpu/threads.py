"""The plan in which threads work alone: each takes one vector of the nest's iterations.

Neighbouring threads take neighbouring elements, so a warp's accesses coalesce. Where a vector
cannot be aligned, its lanes are a warp apart, which keeps as many bytes in flight.
"""

from __future__ import annotations

from opc.dialects.attributes import Int
from opc.dialects.expr import Expr, ceil_div
from opc.dialects.facts import Facts
from opc.dialects.kernel import Axes, ForOp, ParallelOp, ReduceOp, StoreOp, is_variable
from opc.passes.analysis.loop_costs import LONG_BODY, inside
from opc.passes.base import substitute
from opc.passes.gpu.plan import UNROLL, Plan, Variant, arithmetic, is_innermost
from opc.runtime.targets import Target


class ThreadPlan(Plan):
    def __init__(
        self, nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int]
    ) -> None:
        super().__init__(nest, target, facts, likely)
        # Without loops inside, `coalesce` has put the axes in order already.
        axes = reversed(self.extents)
        self.axis = max(
            axes, key=lambda a: self.traffic(a, self.ops * bool(self.loops)), default=""
        )
        self.is_vector = bool(self.axis) and self.is_free(self.axis, self.ops)

    def build(self, block: int, *, fast: bool) -> Variant:
        nest, copies = self.copy()
        for loop in filter(is_innermost, self.loops):
            is_reduction = isinstance(loop, ReduceOp) and not loop.is_ordered
            # Nothing keeps a load from passing the store to a variable.
            stores = [op for op in inside(loop) if isinstance(op, StoreOp)]
            is_reduction |= bool(stores) and all(is_variable(op.buffer) for op in stores)
            if is_reduction and arithmetic(inside(loop)) < LONG_BODY:
                copies[loop].properties["unroll"] = Int(UNROLL)
        others = tuple(axis for axis in self.extents.items() if axis[0] != self.axis)
        if not self.is_vector:
            nest.over = Axes((*others, *(a for a in self.extents.items() if a not in others)))
            return Variant(nest)

        axis, extent, warp = self.axis, self.extents[self.axis], self.target.warp
        runs = dict.fromkeys(self.along(axis, self.ops), axis)
        lanes = self.vector_lanes(runs, self.varying(axis)) if fast else 1
        if 1 < lanes <= self.length(extent):
            vector = self.fresh(f"{axis}_vector")
            nest.over = Axes((*others, (vector, ceil_div(extent, lanes))))
            self._in_lanes(nest, Expr.of(vector) * lanes, 1, lanes)
            return Variant(nest, self.align(runs, lanes, copies))

        lanes = min(UNROLL, 2 * self.lanes(self.varying(axis)))
        if self.loops or arithmetic(self.ops) > LONG_BODY or self.length(extent) < 2 * lanes * warp:
            nest.over = Axes((*others, (axis, extent)))
            return Variant(nest)
        tile, slot = self.fresh(f"{axis}_tile"), self.fresh("slot")
        nest.over = Axes((*others, (tile, ceil_div(extent, lanes * warp)), (slot, Expr.of(warp))))
        self._in_lanes(nest, Expr.of(tile) * lanes * warp + Expr.of(slot), warp, lanes)
        return Variant(nest)

    def _in_lanes(self, nest: ParallelOp, start: Expr, spacing: int, lanes: int) -> None:
        """Makes the body that of a loop over one vector, whose lanes are `spacing` apart."""
        substitute(inside(nest), {self.axis: start + Expr.of(self.axis) * spacing})
        left = ceil_div(self.extents[self.axis] - start, spacing)
        count = self.outside.inside(nest.extents).minimum(left, lanes)
        body = [nest.block.detach_op(op) for op in list(nest.block.ops)]
        nest.block.add_op(ForOp.make(body=body, over=((self.axis, count),), lanes=lanes))
