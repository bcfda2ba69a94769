"""The plan for a nest whose operands disagree on the contiguous axis.

A block takes a square tile. It copies the transposed operands into shared memory along their own
axis, and then computes along the result's, so that both coalesce.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import Operation, SSAValue

from opc.dialects.attributes import Array, Size
from opc.dialects.base import Op
from opc.dialects.expr import Expr, at_least, ceil_div
from opc.dialects.facts import Facts
from opc.dialects.kernel import (
    AccessOp,
    Axes,
    BarrierOp,
    ForOp,
    IfOp,
    LoadOp,
    ParallelOp,
    ScratchOp,
    StoreOp,
    is_scratch,
)
from opc.passes.base import substitute
from opc.passes.gpu.plan import BLOCK, Plan, Variant
from opc.runtime.targets import Target

_MOST_LANES = 8
_SHORTEST = 16


def _side(lanes: int) -> int:
    return max(32, 8 * lanes)


def _tile(load: LoadOp, lanes: int) -> Array:
    """A row is an odd number of words, so that a column falls in different banks."""
    dtype, side = load.element.dtype, _side(lanes)
    return Array(dtype, (Expr.of(side), Expr.of(side + max(4 // dtype.size, 1))))


class SharedTilePlan(Plan):
    width = BLOCK

    def __init__(
        self, nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int], budget: int
    ) -> None:
        """`budget` is the shared memory that is left, in bytes."""
        super().__init__(nest, target, facts, likely)
        self.axis = next(reversed(self.extents), "")
        self.rows, loads = self.transposed_loads(self.axis) if self.axis else ("", [])
        self.transposed: list[LoadOp] = []
        self.shared_bytes = 0
        lengths = (self.length(self.extents[name]) for name in (self.rows, self.axis))
        if not loads or min(lengths) < _SHORTEST or not self.is_free(self.axis, self.ops):
            return
        # An index that is data is found only while computing, after the tile has been filled.
        loads = [load for load in loads if not self.data_indices.keys() & load.offset.data.names]
        direct: dict[AccessOp, str] = dict.fromkeys(self.along(self.axis, self.ops), self.axis)
        self.vector = min(self.vector_lanes(direct, self.ops), _MOST_LANES)
        for load in loads:
            both_variants = sum(_tile(load, lanes).bytes.offset for lanes in (self.vector, 1))
            if self.shared_bytes + both_variants <= budget:
                self.shared_bytes += both_variants
                self.transposed.append(load)
        self.runs = direct | dict.fromkeys(self.transposed, self.rows)

    def build(self, block: int, *, fast: bool) -> Variant:
        assert block == BLOCK, "only a kernel with rows has another size of block"
        nest, copies = self.copy()
        lanes = self.vector if fast else 1
        aligned = self.align(self.runs, lanes, copies)
        side = _side(lanes)
        slots = side // lanes
        lines = BLOCK // slots

        tiles = {name: self.fresh(f"{name}_tile") for name in (self.rows, self.axis)}
        line, slot, step = map(self.fresh, ("line", "slot", "trip"))
        nest.over = Axes(
            (
                *(axis for axis in self.extents.items() if axis[0] not in tiles),
                *((tile, ceil_div(self.extents[name], side)) for name, tile in tiles.items()),
                (line, Expr.of(lines)),
                (slot, Expr.of(slots)),
            )
        )
        steps = {step: Expr.of(side // lines)} if side > lines else {}
        facts = self.outside.inside(nest.extents | steps)

        def over_tile(
            along: str, across: str, body: Callable[[dict[str, Expr]], Sequence[Op]]
        ) -> Op:
            """The tile, in vectors along one axis. `body` is given the place within the tile."""
            local = {
                along: Expr.of(slot) * lanes + Expr.of(along),
                across: Expr.of(step) * lines * len(steps) + Expr.of(line),
            }
            place = {name: Expr.of(tiles[name]) * side + local[name] for name in local}
            ops = body(local)
            substitute((op for op in ops if not _is_shared(op)), place)
            count = facts.minimum(self.extents[along] - place[along] + Expr.of(along), lanes)
            loop: Op = ForOp.make(body=ops, over=((along, count),), lanes=lanes)
            if not facts.decide(in_range := at_least(self.extents[across] - 1, place[across])):
                loop = IfOp.make(body=[loop], that=(in_range,))
            over = tuple(steps.items())
            return ForOp.make(body=[loop], over=over, unroll=side // lines) if steps else loop

        shared = {
            copies[load]: ScratchOp.make(results=[_tile(load, lanes)], shared=True)
            for load in self.transposed
        }

        def offset(tile: ScratchOp, local: dict[str, Expr]) -> Expr:
            array = tile.buffer.type.data
            return (local[self.rows] * array.shape[1] + local[self.axis]) * array.dtype.size

        def fill(local: dict[str, Expr]) -> list[Op]:
            ops: list[Op] = []
            for load, tile in shared.items():
                fetch = load.clone()
                assert isinstance(fetch, LoadOp)
                ops += fetch, StoreOp.make([tile.buffer, fetch.result], offset=offset(tile, local))
            return ops

        def compute(local: dict[str, Expr]) -> list[Op]:
            for load, tile in shared.items():
                _redirect(load, tile.buffer, offset(tile, local))
            return [nest.block.detach_op(op) for op in list(nest.block.ops)]  # type: ignore[misc]

        phases = over_tile(self.rows, self.axis, fill), over_tile(self.axis, self.rows, compute)
        nest.block.add_ops(shared.values())
        nest.block.add_ops(op for phase in phases for op in (phase, BarrierOp.make(width=BLOCK)))
        return Variant(nest, aligned)


def _is_shared(op: Op) -> bool:
    return isinstance(op, AccessOp) and is_scratch(op.buffer)


def _redirect(load: Operation, buffer: SSAValue, offset: Expr) -> None:
    assert isinstance(load, LoadOp)
    load.operands, load.offset, load.aligned = [buffer], Size(offset), None
