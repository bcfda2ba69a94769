"""Fits each loop nest to a CPU.

A nest becomes parallel tiles. Inside a tile come the copies that turn transposed operands around,
then any short axes, and innermost the vector loop. Each operation sits in the outermost of these
that it can.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from opc.dialects.attributes import Array, Flag, Int, Size, array_of
from opc.dialects.base import ArrayOp, Op
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ZERO, Condition, Expr, apply, at_least, product
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AccessOp,
    ForOp,
    IfOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    ScratchOp,
    StoreOp,
    TransposeOp,
    buffers,
    launches,
)
from opc.dialects.signature import fresh_name
from opc.passes import costs
from opc.passes.base import FunctionPass
from opc.runtime import targets
from opc.runtime.targets import Target

_CHUNK = 2000
"""Vector instructions in the least work worth handing to a thread: about half a microsecond."""

_MOST_CHUNKS = 1024
_AHEAD = 768
_LOOP_OVERHEAD = 6
_TRANSPOSED = 6
"""The cost of loading a vector by way of a transposed tile."""

_LONG_BODY = 60
"""Above this cost, masking every step costs less than compiling the body twice."""

_COMPUTE_BOUND = 200
"""Above this cost, stores do not limit the loop, and streaming them gains nothing."""


@dataclass(frozen=True)
class Schedule(FunctionPass):
    """Tiles, vectorises and parallelises each loop nest for a target."""

    name = "schedule"
    stage = "kernel"

    target: str = "cpu"

    def run(self, func: FuncOp) -> None:
        target, facts, likely = targets.resolve(self.target), func.facts(), func.likely_values()
        for launch in launches(func):
            if launch.chunks is None:
                _schedule(launch, target, facts, likely)


def _schedule(launch: LaunchOp, target: Target, facts: Facts, likely: dict[str, int]) -> None:
    # What is written would leave the cache before anything could read it.
    footprint = sum((array_of(buffer).bytes for buffer in buffers(launch)), ZERO)
    is_large = at_least(footprint, target.l3_bytes // 2)
    fits_in_l1 = bool(facts.decide(at_least(target.l1_bytes, footprint)))
    work = ZERO
    for nest in [op for op in launch.block.ops if isinstance(op, ParallelOp)]:
        plan = _Plan(nest, target, facts, likely)
        work += product(nest.extents.values()) * plan.cost_of_64_elements()
        if not fits_in_l1:
            plan.add_prefetches()
        streams = facts.decide(is_large) if plan.can_stream() else False
        variants = [(True, [is_large]), (False, [is_large.negated()])]
        for stream, conditions in variants if streams is None else [(streams, [])]:
            launch.block.insert_ops_before(plan.build(stream, conditions), nest)
        launch.block.erase_op(nest)
    launch.chunks = Size(apply("min", work // (64 * _CHUNK) + 1, Expr.of(_MOST_CHUNKS)))


def _power_of_two_below(number: float) -> int:
    return 1 << max(int(number).bit_length() - 1, 0)


class _Plan:
    """The choices for one nest."""

    def __init__(
        self, nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int]
    ) -> None:
        self.nest, self.target, self.outside = nest, target, facts
        self.facts = facts.inside(nest.extents)
        self.extents = {name: self.facts.simplify(size) for name, size in nest.extents.items()}
        self.likely = likely | dict.fromkeys(self.extents, 0)
        self.body = [op for op in nest.block.ops if isinstance(op, Op)]
        self.uses: dict[Operation, frozenset[str]] = {}
        """The loop variables that each operation depends on."""
        for op in self.body:
            own = {name for expr in op.expressions() for name in expr.names}
            inherited = (self.uses.get(x.owner, ()) for x in op.operands)  # type: ignore[arg-type]
            self.uses[op] = frozenset(own.union(*inherited) & self.extents.keys())

        self.axis = min(reversed(self.extents), key=self._cost_per_element, default="")
        """The one that is vectorised. A nest with no axes has none."""
        self.lanes = self._lanes(self.axis)
        self.cost = self._cost_per_vector(self.axis)
        self.rows, self.transposed = self._transposed(self.axis)

    def _length(self, axis: str) -> int:
        """A length that changes from call to call is not taken to be short, whatever its hint."""
        extent = self.extents[axis]
        return max(extent.evaluate(self.likely), 1 if extent.is_constant else 64)

    def _varying(self, axis: str) -> list[Op]:
        return [op for op in self.body if axis in self.uses[op]]

    def _lanes(self, axis: str) -> int:
        """As many as fill a register with the widest type that is worked on."""
        values = (x for op in self._varying(axis) for x in (*op.operands, *op.results))
        sizes = (working_dtype(array_of(x).dtype).size for x in values)
        return self.target.vector_bytes // max(sizes, default=self.target.vector_bytes)

    def _is_contiguous(self, access: AccessOp, axis: str) -> bool:
        stride = access.stride(axis)
        if stride is None or (isinstance(access, LoadOp) and access.mask):
            return False
        return abs(stride.evaluate(self.likely)) == access.element.dtype.size

    def _transposed(self, axis: str) -> tuple[str, list[LoadOp]]:
        """The axis along which most of the loads that stride across `axis` run, and those loads."""
        found = [
            (rows, load)
            for load in self._varying(axis)
            if isinstance(load, LoadOp) and not load.mask and not self._is_contiguous(load, axis)
            for rows in self.extents
            if load.stride(rows) == load.element.dtype.size and load.stride(axis) is not None
            if min(self._length(rows), self._length(axis)) >= 8
        ]
        rows = max(counts := Counter(rows for rows, _ in found), key=counts.__getitem__, default="")
        return rows, [load for other, load in found if other == rows][: costs.KERNEL_STORES]

    def _cost_per_vector(self, axis: str) -> float:
        transposed = self._transposed(axis)[1]
        active = min(self._lanes(axis), self._length(axis)) if axis else 1
        cost = 1.0
        for op in self._varying(axis):
            if isinstance(op, ArrayOp):
                cost += op.cost
            elif op in transposed:
                cost += _TRANSPOSED
            elif isinstance(op, AccessOp) and self._is_contiguous(op, axis):
                cost += 2 * costs.ACCESS
            else:
                cost += active * (3 if isinstance(op, StoreOp) else 2)
        return cost

    def _cost_per_element(self, axis: str) -> float:
        length = self._length(axis)
        steps = math.ceil(length / self._lanes(axis))
        return (steps * self._cost_per_vector(axis) + _LOOP_OVERHEAD) / length

    def cost_of_64_elements(self) -> int:
        return math.ceil(64 * (self._cost_per_element(self.axis) if self.axis else 1))

    def add_prefetches(self) -> None:
        """The hardware's own stop at L2 and at each page, which costs a tenth of the speed."""
        streams: set[tuple[SSAValue, Expr, int]] = set()
        for load in self._varying(self.axis):
            if isinstance(load, LoadOp) and self._is_contiguous(load, self.axis):
                offset = load.offset.data
                stream = load.buffer, offset - offset.offset, round(offset.offset / _AHEAD)
                # What every row reads again, such as a bias, is in the cache already.
                is_new = self.uses[load] == self.extents.keys()
                if is_new and stream not in streams and len(streams) < costs.KERNEL_STORES:
                    streams.add(stream)
                    backwards = (load.stride(self.axis) or ZERO).evaluate(self.likely) < 0
                    load.prefetch = Int(-_AHEAD if backwards else _AHEAD)

    def can_stream(self) -> bool:
        """Streaming pays only for whole cache lines, so each row must hold several."""
        stores = [op for op in self.body if isinstance(op, StoreOp)]
        return (
            "SSE2" in self.target.features
            and bool(self.axis)
            and self.cost < _COMPUTE_BOUND
            and all(op.stride(self.axis) == op.element.dtype.size for op in stores)
            and all(self.lanes * op.element.dtype.size >= 16 for op in stores)
            and all(self._fills_lines(op) for op in stores)
        )

    def _fills_lines(self, store: StoreOp) -> bool:
        row = self.extents[self.axis] * store.element.dtype.size
        aligned = all(
            c % 64 == 0
            for e in (row, store.offset.data.substitute({self.axis: 0}))
            for _, c in e.terms
        )
        return aligned or row.evaluate(self.likely) >= 1024

    def _tile(self) -> dict[str, int | None]:
        """The axes inside a tile, outermost first, with its length on each: None for all of it."""
        if not self.axis:
            return {}
        order = list(self.extents)
        if self.transposed:
            # Square tiles read and write runs of several cache lines, and all fit in L1 together.
            size = sum(load.element.dtype.size for load in self.transposed)
            side = max(_power_of_two_below(math.sqrt(self.target.l1_bytes / size)), 16)
            return {self.rows: side, self.axis: max(side, self.lanes)}
        room = self.lanes * _power_of_two_below(max(_CHUNK / self.cost, 16))
        # Axes that are nearer in memory than the vectorised one must be walked while it is cached.
        nearer = order[order.index(self.axis) + 1 :]
        if nearer:
            spanned = math.prod(map(self._length, nearer))
            strip = max(_power_of_two_below(room / spanned), self.lanes)
            return {**dict.fromkeys(nearer), self.axis: strip}
        tile: dict[str, int | None] = {}
        for name in reversed(order):
            if not self.extents[name].is_constant or self._length(name) > 2 * room:
                return tile or {name: room}
            tile = {name: None, **tile}
            room //= self._length(name)
        return tile

    def _loops(self) -> tuple[dict[str, Expr], dict[str, Expr], dict[str, Expr]]:
        """The loops over tiles, those inside one, and each old variable in terms of both."""
        tile = self._tile()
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

    def build(self, stream: bool, conditions: list[Condition]) -> list[Operation]:
        outer, inner, old = self._loops()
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
        for original in self.body:
            op = original.clone(values)
            op.map_properties(lambda expr: expr.substitute(old))
            if original in self.transposed:
                assert isinstance(op, LoadOp)
                op = self._through_scratch(op, inner, levels[1][1], levels[1][2])
                values[original.results[0]] = op.result
            if isinstance(op, StoreOp):
                op.stream = Flag(True) if stream else None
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
        nonempty = (at_least(extent, 1) for extent in self.nest.extents.values())
        conditions = [*(c for c in nonempty if not self.outside.decide(c)), *conditions]
        return [IfOp.make(body=ops, that=tuple(conditions))] if conditions else ops

    def _inner_loops(self, inner: dict[str, Expr], stream: bool) -> Iterator[ForOp]:
        if rest := tuple(axis for axis in inner.items() if axis[0] != self.axis):
            yield ForOp.make(body=(), over=rest)
        if self.axis:
            over = ((self.axis, inner[self.axis]),)
            predicated = stream or self.cost > _LONG_BODY
            yield ForOp.make(body=(), over=over, lanes=self.lanes, predicated=predicated or None)

    def _through_scratch(
        self, load: LoadOp, inner: dict[str, Expr], block: Block, before: Operation | None
    ) -> LoadOp:
        """Copies the tile that `load` reads into scratch, and gives the load from there."""
        assert before is not None
        tile, size = self._tile(), load.element.dtype.size
        height, width = tile[self.rows] or 0, tile[self.axis] or 0
        pitch = width + 64 // size  # An odd number of cache lines, so that columns do not collide.
        scratch = ScratchOp.make(
            results=[Array(load.element.dtype, (Expr.of(height), Expr.of(pitch)))]
        )
        copy = TransposeOp.make(
            [load.buffer, scratch.buffer],
            offset=load.offset.data,
            over=tuple((name, inner[name]) for name in (self.rows, self.axis)),
            lanes=min(self.target.vector_bytes // size, 16),
        )
        block.insert_ops_before([scratch, copy], before)
        load.erase()
        offset = (Expr.of(self.rows) * pitch + Expr.of(self.axis)) * size
        return LoadOp.make([scratch.buffer], [load.element], offset=offset)
