"""The schedule of a nest that has no loops inside it.

It becomes parallel tiles. Inside a tile come the copies that transpose operands into scratch, then
any short axes, and innermost the vector loop. Each operation sits in the outermost of these that it
can.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations

from xdsl.ir import Block, Operation, SSAValue

from opc.dialects.attributes import Array, Flag, Size
from opc.dialects.expr import ZERO, Condition, Expr, product
from opc.dialects.facts import Facts
from opc.dialects.kernel import (
    AccessOp,
    ForOp,
    IfOp,
    LoadOp,
    ParallelOp,
    ScratchOp,
    StoreOp,
    TransposeOp,
)
from opc.dialects.signature import fresh_name
from opc.passes.analysis import costs
from opc.passes.analysis.loop_costs import (
    AHEAD,
    CHUNK,
    COMPUTE_BOUND,
    LONG_BODY,
    LOOP_OVERHEAD,
    TRANSPOSED,
    NestAnalysis,
)
from opc.runtime.targets import Target

_IN_FLIGHT = 4096
"""The bytes that a core must have asked for, over all its arrays, to hide the wait for memory."""

_LONGER = 8
"""How many times as long a tile is where its stores are streamed."""

_MOST_TAPS = 32

_Tile = dict[str, int | None]
"""The axes inside a tile, outermost first, with its length on each: None for all of it."""


def _power_of_two_below(number: float) -> int:
    return 1 << max(int(number).bit_length() - 1, 0)


class TilePlan(NestAnalysis):
    """The choices for a nest that has no loops inside it."""

    def __init__(
        self, nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int]
    ) -> None:
        super().__init__(nest, target, facts, likely)
        axes = (axis for axis in reversed(self.extents) if not self.is_batch(axis))
        self.axis = min(axes, key=self._cost_per_element, default="")
        """The one that is vectorised. A nest with no axes has none."""
        self.width = self._lanes(self.axis)
        self.step_cost = self._cost_per_vector(self.axis)
        self.rows, self.transposed = self.transposed_loads(self.axis)

    def _length(self, axis: str) -> int:
        return self.length(self.extents[axis])

    def _lanes(self, axis: str) -> int:
        return self.lanes(self.varying(axis))

    def _cost_per_vector(self, axis: str) -> float:
        transposed = self.transposed_loads(axis)[1]
        active = min(self._lanes(axis), self._length(axis)) if axis else 1
        varying = self.varying(axis)
        return 1 + sum(
            TRANSPOSED if op in transposed else self.cost(op, axis, active) for op in varying
        )

    def _cost_per_element(self, axis: str) -> float:
        length = self._length(axis)
        steps = math.ceil(length / self._lanes(axis))
        return (steps * self._cost_per_vector(axis) + LOOP_OVERHEAD) / length

    def work(self) -> Expr:
        """In 64ths of a vector instruction."""
        each = self._cost_per_element(self.axis) if self.axis else 1
        return product(self.nest.extents.values()) * math.ceil(64 * each)

    def add_prefetches(self) -> None:
        """Loads that are close, and that the vector loop takes over the same lines, share one."""
        streams: dict[tuple[SSAValue, Expr, int], LoadOp] = {}
        for load in self.varying(self.axis):
            if isinstance(load, LoadOp) and self.is_contiguous(load, self.axis):
                offset = load.offset.data
                close = min(AHEAD, self._length(self.axis) * load.element.dtype.size)
                stream = load.buffer, offset - offset.offset, round(offset.offset / close)
                # What every row reads again, such as a bias, is in the cache already.
                if self.uses[load] == self.extents.keys() and len(streams) < costs.KERNEL_STORES:
                    streams.setdefault(stream, load)
        arrays = len({load.buffer for load in streams.values()})
        for load in streams.values():
            ahead = max(_IN_FLIGHT // arrays // 64 * 64, AHEAD)
            backwards = (load.stride(self.axis) or ZERO).evaluate(self.likely) < 0
            # In a transposed tile, what lies further along a row is not needed until much later.
            below = self.stride(load, self.rows) if self.transposed else None
            load.prefetch = Size(below or Expr.of(-ahead if backwards else ahead))

    def _prefetches_from_cache(self) -> bool:
        """That pays only if it asks for each line once, and the loop does much with each."""
        accesses = sum(isinstance(op, AccessOp) for op in self.varying(self.axis))
        is_busy = self.step_cost > 4 * costs.ACCESS * accesses or self._is_large_stencil()
        return self.target.vector_bytes >= 64 and is_busy

    def _is_large_stencil(self) -> bool:
        """Whether it loads the same lines several times, and more of them than L2 holds."""
        accesses = [op for op in self.varying(self.axis) if isinstance(op, AccessOp)]
        loads = (op for op in accesses if isinstance(op, LoadOp) and op.is_contiguous(self.axis))
        places = [(op.buffer, op.offset.data) for op in loads]
        has_neighbours = any(
            x is y and (a - b).is_constant and 0 < abs((a - b).offset) < 64
            for (x, a), (y, b) in combinations(places[:_MOST_TAPS], 2)
        )
        size = sum({op.buffer: op.element.dtype.size for op in accesses}.values())
        is_large = size * math.prod(map(self._length, self.extents)) > self.target.l2_bytes
        return has_neighbours and is_large

    def may_stream(self) -> bool:
        if not self.axis or self.step_cost >= COMPUTE_BOUND:
            return False
        stores = [op for op in self.ops if isinstance(op, StoreOp)]
        read = {op.buffer for op in self.ops if isinstance(op, LoadOp)}
        if any(op.buffer in read for op in stores):  # Its lines are in the cache already.
            return False
        return self.can_stream(stores, self.axis, self.extents[self.axis], self.width)

    def _tile(self, is_streamed: bool) -> _Tile:
        if not self.axis:
            return {}
        order = list(self.extents)
        if self.transposed:
            # Square tiles read and write runs of several cache lines, and all fit in L1 together.
            size = sum(load.element.dtype.size for load in self.transposed)
            side = max(_power_of_two_below(math.sqrt(self.target.l1_bytes / size)), 16)
            # Streamed stores need longer runs than that, so there a tile takes a part of L2.
            longer = _power_of_two_below(_LONGER * self.target.l1_bytes / (size * side))
            return {self.rows: side, self.axis: max(longer if is_streamed else side, self.width)}
        capacity = self.width * _power_of_two_below(max(CHUNK / self.step_cost, 16))
        if is_streamed:  # A line that two tiles share is not streamed, and must first be read.
            capacity *= _LONGER
        # Axes that are nearer in memory than the vectorised one must be walked while it is cached.
        nearer = order[order.index(self.axis) + 1 :]
        if nearer:
            spanned = math.prod(map(self._length, nearer))
            strip = max(_power_of_two_below(capacity / spanned), self.width)
            return {**dict.fromkeys(nearer), self.axis: strip}
        tile: _Tile = {}
        for name in reversed(order):
            if not self.extents[name].is_constant or self._length(name) > 2 * capacity:
                return tile or {name: capacity}
            tile = {name: None, **tile}
            capacity //= self._length(name)
        return tile

    def _loops(self, tile: _Tile) -> tuple[dict[str, Expr], dict[str, Expr], dict[str, Expr]]:
        """The loops over tiles, those inside one, and each old variable in terms of both."""
        outer: dict[str, Expr] = {}
        inner = {name: self.extents[name] for name in tile}
        old: dict[str, Expr] = {}
        for name, extent in self.extents.items():
            if name not in tile:
                outer[name] = extent
            elif (length := tile[name]) and not self.facts.nonnegative(length - extent):
                block = fresh_name(f"{name}_tile", self.likely)
                outer[block] = (extent + length - 1) // length
                start = Expr.of(block) * length
                inner[name] = self.facts.inside({block: outer[block]}).minimum(
                    extent - start, length
                )
                old[name] = start + Expr.of(name)
        return outer, inner, old

    def build(self, is_large: bool, conditions: list[Condition]) -> list[Operation]:
        stream = is_large and self.may_stream()
        prefetches = is_large or self._prefetches_from_cache()
        outer, inner, old = self._loops(tile := self._tile(is_streamed=stream))
        tiles = ParallelOp.make(body=(), over=tuple(outer.items()))
        top = Block([tiles])
        levels: list[tuple[set[str], Block, Operation | None]] = [(set(), top, tiles)]
        """Outermost first: the variables defined so far, a block, and the loop that ends it."""
        block, defined = tiles.block, self.extents.keys() - inner.keys()
        for loop in self._inner_loops(inner, stream):
            block.add_op(loop)
            levels.append((defined, block, loop))
            block, defined = loop.block, defined | loop.extents.keys()
        levels.append((defined, block, None))

        values: dict[SSAValue, SSAValue] = {}
        for original in self.ops:
            op = original.clone(values)
            op.map_properties(lambda expr: expr.substitute(old))
            if original in self.transposed:
                assert isinstance(op, LoadOp)
                op = self._through_scratch(op, tile, inner, *levels[1][1:], is_large)
                values[original.results[0]] = op.result
            if isinstance(op, StoreOp):
                op.stream = Flag(True) if stream else None
            elif isinstance(op, LoadOp) and not prefetches:
                op.prefetch = None
            # A store stays in the innermost loop, even if it has no variable to depend on.
            needs = defined if isinstance(op, StoreOp) else self.uses[original]
            _, home, end = (
                levels[-1]
                if isinstance(op, StoreOp)
                else next(level for level in levels if needs <= level[0])
            )
            home.add_op(op) if end is None else home.insert_op_before(op, end)

        ops = [top.detach_op(op) for op in list(top.ops)]
        # Hoisted loads are safe only if the loops run at all.
        conditions = [*self.nonempty(), *conditions]
        return [IfOp.make(body=ops, that=tuple(conditions))] if conditions else ops

    def _inner_loops(self, inner: dict[str, Expr], is_streamed: bool) -> Iterator[ForOp]:
        if rest := tuple(axis for axis in inner.items() if axis[0] != self.axis):
            yield ForOp.make(body=(), over=rest)
        if self.axis:
            over = ((self.axis, inner[self.axis]),)
            has_ends = is_streamed or inner[self.axis] % self.width != 0
            predicated = has_ends and self.step_cost > LONG_BODY
            yield ForOp.make(body=(), over=over, lanes=self.width, predicated=predicated or None)

    def _through_scratch(
        self,
        load: LoadOp,
        tile: _Tile,
        inner: dict[str, Expr],
        block: Block,
        before: Operation | None,
        is_large: bool,
    ) -> LoadOp:
        """Copies the tile that `load` reads into scratch, and gives the load from there."""
        assert before is not None
        size = load.element.dtype.size
        height, width = tile[self.rows] or 0, tile[self.axis] or 0
        pitch = width + 64 // size  # An odd number of cache lines, so that columns do not collide.
        scratch = ScratchOp.make(
            results=[Array(load.element.dtype, (Expr.of(height), Expr.of(pitch)))]
        )
        copy = TransposeOp.make(
            [load.buffer, scratch.buffer],
            offset=load.offset.data,
            over=tuple((name, inner[name]) for name in (self.rows, self.axis)),
            lanes=min(self.target.vector_bytes // load.element.dtype.lane_size, 16),
            ahead=is_large or None,
        )
        block.insert_ops_before([scratch, copy], before)
        load.erase()
        offset = (Expr.of(self.rows) * pitch + Expr.of(self.axis)) * size
        return LoadOp.make([scratch.buffer], [load.element], offset=offset)
