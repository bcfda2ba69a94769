"""Decides which values are stored, and which kernel stores each.

One walk goes from the results back to the arguments, and tracks the points at which each kernel
needs each value. A value is computed inside the kernels that need it, unless the work that this
repeats outweighs storing it. Kernels that need the same points of a value are merged, unless one
must run before the other. Every refusal leaves a note on the kernel that it causes. The prices are
the target's. Where they allow it, a concat of equal sections joins a kernel of one section's shape.

One form of kernel covers reductions: parallel rows, and inside each a sequence of sweeps. So no
pass knows softmax or layer norm. A reduction stays inside its reader when it is needed once for
each of that kernel's rows. A matmul stays inside a reader that needs each of its elements once, and
computes its own operands if they are cheap. Neither is ever repeated, since two copies might round
differently. A scan and a scatter each have a kernel to themselves, and where its loop takes no
lanes, costly operands are stored first. On a GPU, attention's scores are the exception: they are
never stored, and `attention.py` has the rules of the kernels that compute them again.

Each body of a loop or a branch is planned by itself. `segments.py` says which of a body's kernels
must stay on their own side of a statement.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import networkx as nx
from xdsl.ir import Block, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp, OpaqueOp, source_line
from opc.dialects.expr import Expr, Shape
from opc.dialects.indexed import ScatterOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import ReduceOp, ScanOp
from opc.dialects.sources import ConstantOp
from opc.dialects.views import (
    ConcatOp,
    UpdateSliceOp,
    ViewOp,
)
from opc.passes.analysis import costs
from opc.passes.analysis.domain import Point, matmul_order, sections
from opc.passes.fusion.attention import columns_last, swept
from opc.passes.fusion.groups import FusionGroup, Groups, Needs, Ordered
from opc.passes.fusion.points import is_operand, operand_points
from opc.passes.fusion.segments import Segments
from opc.passes.fusion.storing import Storing
from opc.passes.graph.split_reductions import accumulates
from opc.runtime.targets import Target


def producer(value: SSAValue, block: Block) -> ArrayOp | None:
    """The operation that computes a value, unless the block finds the value in memory."""
    op = value.owner
    is_computed = isinstance(op, ArrayOp) and op.parent is block and not isinstance(op, ConstantOp)
    return op if is_computed else None  # type: ignore[return-value]


def _scalar_steps(op: ArrayOp, is_gpu: bool) -> Expr | None:
    """Those of a scan of one row, or of a scatter whose innermost loop moves through an index."""
    if isinstance(op, ScanOp) and not is_gpu and op.array.size == op.array.shape[op.axis.data]:
        return op.array.size
    if isinstance(op, ScatterOp) and not (is_gpu and costs.is_atomic(op.kind.data, op.array.dtype)):
        last = max((k for k, size in enumerate(op.walked) if size != 1), default=0)
        if any(array_of(index).shape[last] != 1 for index in op.indices):
            return op.inputs[1].size
    return None


def _crossing(readers: list[tuple[FusionGroup, Point]]) -> list[tuple[FusionGroup, FusionGroup]]:
    """Those that read the same rows in the same order, one to accumulate and one to sweep them."""

    def path(point: Point) -> tuple[Shape, Shape]:
        names = {name: Expr.of(f"<loop {k}>") for k, name in enumerate(point.domain.extents)}
        return tuple(point.domain.extents.values()), tuple(i.substitute(names) for i in point.index)

    kernels = [(kernel.current(), point) for kernel, point in readers]
    downs = {
        path(point): kernel
        for kernel, point in kernels
        if kernel.accumulated and point.domain == kernel.whole.domain
        if {name for i in point.index for name in i.names} >= point.domain.extents.keys()
    }
    sweeping = (need for need in kernels if downs and need[0].has_sweeps)
    return [(down, kernel) for kernel, point in sweeping if (down := downs.get(path(point)))]


class Planner:
    def __init__(self, segments: Segments, target: Target) -> None:
        self.segments, self.block, self.results = segments, segments.block, segments.in_memory
        self.facts, self.likely = segments.facts, segments.likely
        self.groups, self.is_gpu = Groups(self.block), target.is_gpu
        self.storing = Storing(segments, self.groups, target)
        self.sweeps, self.blocks = self.storing.sweeps, self.storing.blocks
        self.needs: dict[SSAValue, list[tuple[FusionGroup, Point]]] = defaultdict(list)
        self.crossing: list[tuple[FusionGroup, FusionGroup]] = []
        """A kernel that accumulates the rows of an array, and one that reduces each of them."""

    def plan(self) -> list[FusionGroup]:
        """The kernels, in an order in which they can run."""
        for value in self._users_first():
            needs = self._merge_sharers(value)
            op = producer(value, self.block)
            if op is None:
                continue
            reason = self.storing.reason_to_store(op, needs) if needs else None
            if reason or value in self.results:
                needs = self._store(op, needs, reason)
            for kernel, points in needs.items():
                self._compute(op, kernel, points)
        if not self.is_gpu:  # There a run of rows would take the blocks from the rows' own sweeps.
            self._merge_rows_and_columns()
        self._merge_small_kernels()
        position = {op: k for k, op in enumerate(self.block.ops)}
        return list(
            nx.lexicographical_topological_sort(
                self.groups.order,
                key=lambda kernel: (kernel.segment, max(position[op] for op in kernel.ops)),
            )
        )

    def _users_first(self) -> Iterator[SSAValue]:
        """Each value after its users, and short branches first, so that few values are pending."""
        ops = [op for op in self.block.ops if isinstance(op, ArrayOp)]
        waiting = Counter(x for op in ops for x in op.operands)
        depth: dict[SSAValue, int] = defaultdict(int)
        for op in ops:
            depth[op.result] = 1 + max((depth[x] for x in op.operands), default=0)
        ready = [value for value in self.results if not waiting[value]]
        while ready:
            yield (value := ready.pop())
            if source := producer(value, self.block):
                for operand in sorted(source.operands, key=depth.__getitem__, reverse=True):
                    waiting[operand] -= 1
                    if not waiting[operand]:
                        ready.append(operand)

    # Merging

    def _merge_sharers(self, value: SSAValue) -> Needs:
        """Merges the kernels that read the same elements of a value in the same iteration."""
        pending = self.needs.pop(value, [])
        op = producer(value, self.block)
        if op is None or (op.operands and not isinstance(op, ViewOp)) or value in self.results:
            first: dict[tuple[Shape, Point, int], FusionGroup] = {}
            for kernel, point in (need for need in pending if not is_operand(need[1])):
                used = {name for i in point.index for name in i.names} & point.domain.extents.keys()
                # Sharing a broadcast saves next to nothing.
                if len(used) >= len(kernel.whole.domain.axes) or isinstance(op, ReduceOp):
                    key = kernel.shape, point, kernel.segment
                    a, b = first.get(key, kernel).current(), kernel.current()
                    if a is not b and (obstacle := self.groups.obstacle(a, b)):
                        b.notes.append(f"it shares data with another kernel, but {obstacle}")
                        a = b
                    first[key] = self.groups.merge(a, b)
            self._merge_sections(pending)
            self.crossing += _crossing(pending)
        needs: Needs = defaultdict(dict)
        for kernel, point in pending:
            needs[kernel.current()][point] = None
        return needs

    def _merge_sections(self, readers: list[tuple[FusionGroup, Point]]) -> None:
        """A kernel joins a smaller one if one of its sections reads what that one reads."""
        homes = {(p, k.segment): k for k, p in readers if p.domain == k.current().whole.domain}
        for reader, point in readers:
            if (home := homes.get((point, reader.segment))) is None:
                continue
            home, reader = home.current(), reader.current()
            count = len(sections(reader.shape, home.shape))
            stores = len(home.stores) * home.sections + len(reader.stores) * count
            if (
                1 < count <= self.storing.prices.sections
                and reader.sections == 1
                and home.is_elementwise
                and reader.is_elementwise
                and stores <= costs.KERNEL_STORES
                and not self.groups.obstacle(home, reader)
            ):
                reader.sections = count
                self.groups.merge(home, reader)

    def _merge_rows_and_columns(self) -> None:
        """So `w @ a` and `a @ v` read `a` once. It comes last, since their points differ."""
        for pair in self.crossing:
            down, along = (kernel.current() for kernel in pair)
            assert down.accumulated is not None
            rows, own = (
                list(domain.extents.values())
                for domain in (down.whole.domain.outer(down.accumulated[0]), along.whole.domain)
            )
            is_alike = rows == own and along.rows == len(own) and down.segment == along.segment
            if is_alike and not self.groups.obstacle(down, along):
                self.groups.merge(down, along)

    def _merge_small_kernels(self) -> None:
        """They need share no data, since the launch is most of their cost."""
        last: dict[tuple[Shape, int], FusionGroup] = {}
        for kernel in list(self.groups.order):
            if (
                self.storing.count(kernel.whole.domain.size) <= costs.ONE_THREAD
                and not kernel.matmuls
            ):
                other = last.get(key := (kernel.shape, kernel.segment), kernel)
                alike = other is not kernel and other.rows == kernel.rows
                last[key] = (
                    self.groups.merge(other, kernel)
                    if alike and not self.groups.obstacle(other, kernel)
                    else kernel
                )

    # Storing

    def _store(self, op: ArrayOp, needs: Needs, reason: str | None) -> Needs:
        """Picks the kernel that stores a value. The others that need it then read it."""
        shares = not isinstance(op, Ordered | UpdateSliceOp)
        shares &= op.result not in self.groups.checkpointed
        # Row statistics cost the least beside the scores, and in the first kernel to sweep those.
        homes = sorted(needs, key=lambda kernel: self.sweeps.order.get(kernel.sink, 0))
        if op in self.blocks.sinks:
            homes.sort(key=lambda kernel: kernel.shape != op.inputs[0].shape)
        if home := next(
            (k for k in homes if shares and self.storing.can_store(k, op, needs)), None
        ):
            (point,) = needs[home]
            if point.domain != home.whole.domain and not home.sink:
                home.work_at(len(point.domain.axes))
        else:
            home = self._new_kernel(op)
            point = home.whole
        home.stores.append(op.result)
        readers = [kernel for kernel in needs if kernel is not home]
        self.groups.order.add_edges_from((home, reader) for reader in readers)
        if readers and not isinstance(op, UpdateSliceOp):
            where = f" at {line}" if (line := source_line(op)) else ""
            why = reason or "it is a result, and another kernel reads it at other indices"
            home.notes.append(f"{op.name}{where} is stored: {why}")
        return {home: {point: None}}

    def _new_kernel(self, op: ArrayOp) -> FusionGroup:
        shape = op.inputs[0].shape if accumulates(op) else op.array.shape
        shape = op.inputs[1].shape if isinstance(op, UpdateSliceOp) else shape
        whole = Point.covering(shape, self.facts, self.likely)
        update = op if op in self.segments.updates else None
        kernel = FusionGroup(shape, whole, self.segments.number[op], update)
        kernel.is_ordered = isinstance(op, Ordered)
        kernel.opaque = op if isinstance(op, OpaqueOp) else None
        kernel.scalar_steps = _scalar_steps(op, self.is_gpu)
        if isinstance(op, ReduceOp) and op.run and accumulates(op):
            depth = sum(size != 1 for size in shape[: op.axes.data[0] + 1])
            kernel.accumulated, kernel.rows = (depth, op.run), depth
        self.groups.order.add_node(kernel)
        return kernel

    # Computing

    def _compute(self, op: ArrayOp, kernel: FusionGroup, points: Iterable[Point]) -> None:
        kernel.ops.add(op)
        if isinstance(op, ConcatOp):
            kernel.size += costs.CONCAT_SIZE
            kernel.pieces += len(op.pieces)
        for point in points:
            if op in self.sweeps.heads and not kernel.sink:
                point = self._start_sweeps(op, kernel, point)
            operands = list(operand_points(op, point, kernel.whole.domain, self.likely))
            if op is kernel.sink and isinstance(op, MatmulOp):
                operands[0] = op.left, swept(op, point)
            for operand, at in operands:
                if op is not kernel.update or operand is not op.operands[0]:
                    self.needs[operand].append((kernel, at.hoisted()))
            kernel.size += not isinstance(op, ViewOp)
            kernel.has_sweeps |= (
                isinstance(op, ReduceOp) and op not in self.storing.pools.reductions
            )
            if kernel.sink:
                continue
            if isinstance(op, ReduceOp) and not accumulates(op):
                kernel.reductions += 1
                kernel.reduced_sizes.add(op.inputs[0].size)
                kernel.work_at(kernel.shared_loops(point))
            if isinstance(op, MatmulOp) and (order := matmul_order(point, op.array.shape)):
                kernel.matmuls.append((order, op.array.dtype))
                kernel.is_chained |= op in self.blocks.later

    def _start_sweeps(self, op: ArrayOp, kernel: FusionGroup, point: Point) -> Point:
        """Gives the same point, in loops that no view will refine any further."""
        kernel.sink, depth = self.sweeps.heads[op], len(point.domain.axes)
        if isinstance(op, ReduceOp):
            point = Point(
                replace(point.domain, pinned=frozenset(point.domain.extents)), point.index
            )
            kernel.sink_rows, kernel.rows = point.domain, depth
            return point
        found = columns_last(point, op.array.shape)
        assert found is not None
        kernel.sink_rows, kernel.rows = found.domain.outer(depth - 1), depth - 1
        return found
