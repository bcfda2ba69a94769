"""What the schedules share: which values vary along a loop, and what a step of it costs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from xdsl.ir import Operation, OpResult, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp, Op
from opc.dialects.elementwise import operation, working_dtype
from opc.dialects.expr import ZERO, Condition, Expr
from opc.dialects.facts import Facts
from opc.dialects.kernel import (
    AccessOp,
    ForOp,
    IfOp,
    IndexOp,
    LoadOp,
    LoopOp,
    ParallelOp,
    ReduceOp,
    ScratchOp,
    StoreOp,
    is_scratch,
    loops_around,
    nonempty,
)
from opc.passes.analysis import costs
from opc.runtime.targets import Feature, Target
from opc.runtime.types.dtypes import DType

CHUNK = 2000
"""Vector instructions in the least work worth handing to a thread: about half a microsecond."""

_MOST_CHUNKS = 1024

AHEAD = 768
"""How many bytes ahead to prefetch. The hardware's own prefetcher stops at L2 and at each page."""

LOOP_OVERHEAD = 6

TRANSPOSED = 6
"""The cost of loading a vector by way of a transposed tile."""

_WIDEST = 32
"""A wider element fills most of a register or a cache line, and gains nothing by lanes or tiles."""

_BY_RECIPROCAL = 12
"""The cost of dividing integers by a number that all lanes share."""

_BATCHED = 64

LONG_BODY = 60
"""Above this cost, masking every step costs less than compiling the body twice."""

COMPUTE_BOUND = 200
"""Above this cost, stores do not limit the loop, and streaming them gains nothing."""


def chunks(whole: Expr, facts: Facts) -> Expr:
    """For a launch whose work is that many times `CHUNK`."""
    return facts.minimum(facts.maximum(whole, 0) + 1, _MOST_CHUNKS)


def inside(loop: Operation) -> list[Op]:
    return [op for op in loop.walk() if isinstance(op, Op) and op is not loop]


def likely_value(expr: Expr, likely: dict[str, int]) -> int:
    """In the first iteration of the loops around it."""
    return expr.evaluate({name: likely.get(name, 0) for name in expr.names})


def likely_steps(loop: ForOp | ReduceOp, likely: dict[str, int]) -> int:
    """How often a launch runs the body of a scheduled loop."""
    extents = (*loops_around(loop).values(), *loop.extents.values())
    count = math.prod(likely_value(extent, likely) for extent in extents)
    return count // (loop.lanes.data if loop.lanes else 1)


def _dtypes(op: Operation) -> Iterator[DType]:
    if isinstance(op, StoreOp) and (narrow := _narrow_index(op.value)):
        yield narrow
    elif isinstance(op, LoadOp) and op.half is not None:
        yield op.element.dtype
    elif isinstance(op, ReduceOp):
        yield from (_narrow_index(x) or working_dtype(array_of(x).dtype) for x in op.results)
    else:
        yield from (working_dtype(array_of(x).dtype.real) for x in (*op.operands, *op.results))


def _narrow_index(value: SSAValue) -> DType | None:
    """What a search's result is held in until it is stored, if that is not `i64`."""
    if isinstance(value, OpResult) and isinstance(value.op, ReduceOp):
        accumulator = value.op.accumulators[value.index]
        return accumulator.index_dtype if accumulator.stays_narrow else None
    return None


class NestAnalysis:
    def __init__(
        self, nest: ParallelOp, target: Target, facts: Facts, likely: dict[str, int]
    ) -> None:
        self.nest, self.target, self.outside = nest, target, facts
        self.facts = facts.inside(nest.extents)
        self.extents = {name: self.facts.simplify(size) for name, size in nest.extents.items()}
        self.ops = [op for op in nest.block.walk(region_first=True) if isinstance(op, Op)]
        """Those of a loop's body come before the loop."""
        self.loops = [op for op in self.ops if isinstance(op, LoopOp)]
        self.variables = variables = {name for op in (nest, *self.ops) for name in op.variables()}
        self.data_indices: dict[str, frozenset[str]] = {}
        """For each index that is read from an array, the loop variables that it depends on."""
        self.uses: dict[object, frozenset[str]] = {}
        """The same for each operation."""
        for op in self.ops:
            own = {name for expr in op.expressions() for name in expr.names}
            own.update(*(self.data_indices.get(name, ()) for name in tuple(own)))
            own.update(*(self.uses.get(x.owner, ()) for x in op.operands))
            own.update(*(self.uses[inner] for region in op.regions for inner in region.ops))
            own.update(nest.extents if isinstance(op, ScratchOp) else ())
            self.uses[op] = frozenset(own & variables).difference(op.variables())
            if isinstance(op, IndexOp):
                self.data_indices[op.named.data] = self.uses[op]
        self.around = loops_around(nest).keys()
        self.likely = dict.fromkeys((*self.around, *variables, *self.data_indices), 0) | likely

    def length(self, extent: Expr) -> int:
        """A length that changes from call to call is not taken to be short, whatever its hint."""
        return max(
            extent.evaluate(self.likely), 1 if extent.names <= self.variables | self.around else 64
        )

    def is_batch(self, axis: str) -> bool:
        """Whether it has a length that may be 1, and much lies within each of its steps.

        Vectors along such an axis gain little if it is long, and lose all if it is not.
        """
        within = list(self.extents.values())[list(self.extents).index(axis) + 1 :]
        free = (x for x in self.loops if isinstance(x, ReduceOp) and not x.is_ordered)
        swept = max((self.length(loop.over.data[0][1]) for loop in free), default=0)
        is_large = math.prod(map(self.length, within)) >= _BATCHED or swept >= 4 * _BATCHED
        if self.extents[axis].is_constant or not is_large:
            return False
        return not any(self.is_contiguous(op, axis) for op in self.ops if isinstance(op, AccessOp))

    def nonempty(self) -> list[Condition]:
        """What must be tested, to know that the nest runs at all."""
        return list(nonempty(self.nest.extents.values(), self.outside))

    def owns(self, buffer: SSAValue) -> bool:
        """Whether it is scratch that each iteration has to itself."""
        return is_scratch(buffer) and buffer.owner in self.uses

    def varying(self, axis: str) -> list[Op]:
        return [op for op in self.ops if axis in self.uses[op]]

    def lanes(self, ops: Iterable[Operation], *others: DType) -> int:
        """As many as fill a register with the widest type that these work on."""
        kinds = (*others, *(kind for op in ops for kind in _dtypes(op)))
        whole = self.target.vector_bytes
        return whole // max(
            (k.lane_size if k.size <= _WIDEST else whole for k in kinds), default=whole
        )

    def stride(self, access: AccessOp, axis: str) -> Expr | None:
        """None where the lanes of a vector along the axis must be taken one by one."""
        mask = access.mask.expressions() if isinstance(access, LoadOp) and access.mask else []
        if any(axis in expr.names for expr in mask):
            return None
        names = {name for expr in (access.offset.data, *mask) for name in expr.names}
        return (
            None
            if any(axis in self.data_indices.get(n, ()) for n in names)
            else access.stride(axis)
        )

    def is_contiguous(self, access: AccessOp, axis: str) -> bool:
        stride, size = self.stride(access, axis), array_of(access.buffer).dtype.size
        return stride is not None and abs(stride.evaluate(self.likely)) == size

    def is_free(self, axis: str, ops: list[Op]) -> bool:
        """Whether steps along the axis take the same path, and never write the same place."""
        for op in ops:
            if isinstance(op, IfOp | LoopOp):
                names = {name for expr in op.expressions() for name in expr.names}
                if axis in names.union(*(self.data_indices.get(name, ()) for name in names)):
                    return False
            elif isinstance(op, StoreOp) and not (self.owns(op.buffer) and axis in self.extents):
                if self.stride(op, axis) in (None, ZERO):
                    return False
        return True

    def transposed_loads(self, axis: str) -> tuple[str, list[LoadOp]]:
        """The axis along which most of the loads that stride across `axis` run, and those loads."""
        found = [
            (rows, load)
            for load in self.varying(axis)
            if isinstance(load, LoadOp) and not (load.mask or load.narrow)
            if not self.is_contiguous(load, axis)
            for rows in self.extents
            if self.stride(load, rows) == load.element.dtype.size <= _WIDEST
            and self.stride(load, axis) is not None
            if min(self.length(self.extents[rows]), self.length(self.extents[axis])) >= 8
        ]
        rows = max(counts := Counter(rows for rows, _ in found), key=counts.__getitem__, default="")
        return rows, [load for other, load in found if other == rows][: costs.KERNEL_STORES]

    def cost(self, op: Op, axis: str, active: int) -> float:
        """Of one vector along the axis, of which `active` lanes are in use."""
        if isinstance(op, ArrayOp):
            is_division = isinstance(op, operation("floor_divide") | operation("remainder"))
            if is_division and op.array.dtype.is_integer and not self.target.is_gpu:
                if axis not in self.uses.get(op.operands[1].owner, ()):
                    return _BY_RECIPROCAL
            return op.cost
        if not isinstance(op, AccessOp):
            return 0 if isinstance(op, LoopOp) else active if isinstance(op, IndexOp) else 1
        if axis not in self.uses[op] or self.is_contiguous(op, axis):
            return 2 * costs.ACCESS
        if isinstance(op, StoreOp):
            return 3 * active
        stride, size = self.stride(op, axis), op.element.dtype.size
        if isinstance(op, LoadOp) and op.half is not None and stride == 2 * size:
            return 3 * costs.ACCESS
        is_shuffled = stride is not None and stride in (2 * size, 3 * size, 4 * size)
        return active * (1.5 if is_shuffled else 2)

    def can_stream(self, stores: Iterable[StoreOp], axis: str, extent: Expr, lanes: int) -> bool:
        """Streaming pays only for whole cache lines, so a row must be aligned or hold many."""

        def suits(store: StoreOp) -> bool:
            size = store.element.dtype.size
            row, start = extent * size, store.offset.data.substitute({axis: 0})
            aligned = all(c % 64 == 0 for expr in (row, start) for _, c in expr.terms)
            fills_lines = aligned or row.evaluate(self.likely) >= 1024
            is_vector = store.element.dtype.fits_lane and lanes * size >= 16
            return store.stride(axis) == size and is_vector and fills_lines

        return self.target.has(Feature.SSE2) and all(map(suits, stores))
