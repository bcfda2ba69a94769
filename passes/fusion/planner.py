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
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import networkx as nx
from xdsl.ir import Block, Operation, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp, OpaqueOp, source_line
from opc.dialects.elementwise import CastOp, PointwiseOp
from opc.dialects.expr import ZERO, Expr, Shape
from opc.dialects.function import DEFAULT_HINT, FuncOp
from opc.dialects.indexed import ScatterOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import ReduceOp, ScanOp
from opc.dialects.reverse.barrier import BarrierOp
from opc.dialects.sources import ConstantOp
from opc.dialects.views import (
    BroadcastOp,
    ConcatOp,
    ReshapeOp,
    StridedView,
    TransposeOp,
    UpdateSliceOp,
    ViewOp,
)
from opc.passes.analysis import costs
from opc.passes.analysis.domain import Domain, Point, matmul_order, sections, spread
from opc.passes.analysis.layouts import is_argument_in_rows
from opc.passes.analysis.scores import attentions, in_blocks
from opc.passes.analysis.windows import Pools
from opc.passes.fusion.attention import Blocks, Sweeps, columns_last, is_once_for_each, swept
from opc.passes.fusion.implicit import Implicit
from opc.passes.fusion.points import ALONG, DATA, ROW, is_operand, operand_points, pieces_read
from opc.passes.fusion.segments import Segments
from opc.passes.graph.split_reductions import accumulates
from opc.runtime.targets import Target

_POINTS = 32
"""The most points at which one kernel computes one value."""

_INDEX_LENGTH = 400
"""The longest text of an index. It doubles with each reshape that no loop can absorb."""

_WORTH_A_VARIABLE = 6
"""In a loop, a tiny array is stored for next to nothing."""

_Ordered = ScanOp | ScatterOp | OpaqueOp


def producer(value: SSAValue, block: Block) -> ArrayOp | None:
    """The operation that computes a value, unless the block finds the value in memory."""
    op = value.owner
    is_computed = isinstance(op, ArrayOp) and op.parent is block and not isinstance(op, ConstantOp)
    return op if is_computed else None  # type: ignore[return-value]


def _scalar_steps(op: ArrayOp) -> Expr | None:
    """Those of a scan of one row, or of a scatter whose innermost loop moves through an index."""
    if isinstance(op, ScanOp) and op.array.size == op.array.shape[op.axis.data]:
        return op.array.size
    if isinstance(op, ScatterOp):
        last = max((k for k, size in enumerate(op.walked) if size != 1), default=0)
        if any(array_of(index).shape[last] != 1 for index in op.indices):
            return op.inputs[1].size
    return None


def _widens(op: ArrayOp) -> bool:
    """Then its operand is the cheaper to store."""
    return isinstance(op, CastOp) and op.inputs[0].dtype.size < op.array.dtype.size


@dataclass(eq=False, repr=False)  # networkx spells out both ends whenever it finds no path.
class FusionGroup:
    shape: Shape
    whole: Point
    segment: int
    update: Operation | None
    """What ends the segment, if this kernel does that."""
    stores: list[SSAValue] = field(default_factory=list)
    ops: set[Operation] = field(default_factory=set)
    size: int = 0
    pieces: int = 0
    reductions: int = 0
    has_sweeps: bool = False
    """Whether any of its reductions is not over a window's taps."""
    reduced_sizes: set[Expr] = field(default_factory=set)
    """How many elements each of its reductions reads, all rows together."""
    rows: int | None = None
    """How many of its loops are parallel, if it has work for each row as well as each element."""
    accumulated: tuple[int, int] | None = None
    """How many loops lie outside the rows that it accumulates, that one included; and the run."""
    matmuls: list[Hashable] = field(default_factory=list)
    """The `matmul_order` and the dtype of each matmul in it. They are all the same."""
    is_ordered: bool = False
    """A scan, a scatter or an external kernel, whose loops are its own."""
    opaque: OpaqueOp | None = None
    """Such as an external kernel, which computes nothing but itself."""
    scalar_steps: Expr | None = None
    """How many steps it takes, if its loop cannot take lanes."""
    sections: int = 1
    """The most sections in which it stores a value. With several, it stays elementwise."""
    sink: Operation | None = None
    """The matmul, or else the last reduction, for which it computes attention's scores."""
    sink_rows: Domain | None = None
    """Its loops around that one's sweep."""
    is_chained: bool = False
    """Whether it holds one of several matmuls that a CPU gives the same blocks of scores."""
    notes: list[str] = field(default_factory=list)
    merged_into: FusionGroup | None = None

    @property
    def is_elementwise(self) -> bool:
        return self.rows is None and not (self.matmuls or self.is_ordered or self.update)

    def current(self) -> FusionGroup:
        kernel = self
        while kernel.merged_into is not None:
            kernel = kernel.merged_into
        return kernel

    def shared_loops(self, point: Point) -> int:
        """How many of the point's outer loops are the kernel's own, unrefined."""
        return self.whole.domain.shared_loops(point.domain)

    def can_join_pieces(self, op: ArrayOp) -> bool:
        return not isinstance(op, ConcatOp) or self.pieces + len(op.pieces) <= costs.KERNEL_PIECES

    def work_at(self, depth: int) -> None:
        self.rows = depth if self.rows is None else min(self.rows, depth)


_Needs = dict[FusionGroup, dict[Point, None]]
"""For one value: the kernels that need it, and where. Dictionaries keep the order repeatable."""


class Planner:
    def __init__(self, segments: Segments, target: Target) -> None:
        self.segments, self.block = segments, segments.block
        self.prices = costs.prices(target)
        self.facts, self.likely = segments.facts, segments.likely
        self.at_most = {
            name: 2 * costs.ONE_THREAD if value == DEFAULT_HINT else value
            for name, value in self.likely.items()
        }
        """The same, but fearing the worst of a size that has no hint."""
        self.results = segments.in_memory
        self.checkpointed = {op.stored for op in self.block.ops if isinstance(op, BarrierOp)}
        self.needs: dict[SSAValue, list[tuple[FusionGroup, Point]]] = defaultdict(list)
        self.order: nx.DiGraph[FusionGroup] = nx.DiGraph()
        """An edge runs from a kernel to one that reads what it stores."""
        self.implicit = Implicit(self.block, self.likely, packs_constants=not target.is_gpu)
        self.pools = Pools(self.block)
        is_gpu = target.is_gpu
        self.sweeps = Sweeps(self.block, attentions(self.block, self.likely) if is_gpu else ())
        self.blocks = Blocks(self.block, () if is_gpu else in_blocks(self.block, self.likely))
        self.work = self._work_per_element()
        self.after_reduction: set[SSAValue] = set()
        """The reductions, and all that depends on one."""
        self.epilogues: set[SSAValue] = set()
        """What the kernel of a reduction or a matmul can compute on its way out."""
        for op in self.block.ops:
            if isinstance(op, ReduceOp) or not self.after_reduction.isdisjoint(op.operands):
                self.after_reduction.update(op.results)
            follows = isinstance(op, PointwiseOp | ReshapeOp | BroadcastOp)
            if isinstance(op, ReduceOp | MatmulOp) or (follows and self.epilogues & {*op.operands}):
                self.epilogues.update(op.results)

    def plan(self) -> list[FusionGroup]:
        """The kernels, in an order in which they can run."""
        for value in self._users_first():
            needs = self._merge_sharers(value)
            op = producer(value, self.block)
            if op is None:
                continue
            reason = self._reason_to_store(op, needs) if needs else None
            if reason or value in self.results:
                needs = self._store(op, needs, reason)
            for kernel, points in needs.items():
                self._compute(op, kernel, points)
        self._merge_small_kernels()
        position = {op: k for k, op in enumerate(self.block.ops)}
        return list(
            nx.lexicographical_topological_sort(
                self.order,
                key=lambda kernel: (kernel.segment, max(position[op] for op in kernel.ops)),
            )
        )

    def _count(self, size: Expr) -> int:
        return max(size.evaluate(self.likely), 0)

    def _work_per_element(self) -> dict[SSAValue, float]:
        """The cost of computing an element of each value from what is in memory anyway."""
        work: dict[SSAValue, float] = defaultdict(lambda: costs.ACCESS)
        for op in self.block.ops:
            # These are never computed twice, so their readers count only a load.
            if isinstance(op, ReduceOp | MatmulOp | _Ordered | ConstantOp):
                continue
            if isinstance(op, ArrayOp) and op.result not in self.results:
                size = max(self._count(op.array.size), 1)
                # A smaller operand is hoisted or stored, so it counts in proportion.
                shares = {x: min(self._count(array_of(x).size) / size, 1) for x in op.operands}
                total = op.cost + sum(work[x] * share for x, share in shares.items())
                work[op.result] = min(total, self.prices.launch)
        return work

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

    def _merge_sharers(self, value: SSAValue) -> _Needs:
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
                    if a is not b and (obstacle := self._obstacle(a, b)):
                        b.notes.append(f"it shares data with another kernel, but {obstacle}")
                        a = b
                    first[key] = self._merge(a, b)
            self._merge_sections(pending)
        needs: _Needs = defaultdict(dict)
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
                1 < count <= self.prices.sections
                and reader.sections == 1
                and home.is_elementwise
                and reader.is_elementwise
                and stores <= costs.KERNEL_STORES
                and not self._obstacle(home, reader)
            ):
                reader.sections = count
                self._merge(home, reader)

    def _merge_small_kernels(self) -> None:
        """They need share no data, since the launch is most of their cost."""
        last: dict[tuple[Shape, int], FusionGroup] = {}
        for kernel in list(self.order):
            if self._count(kernel.whole.domain.size) <= costs.ONE_THREAD and not kernel.matmuls:
                other = last.get(key := (kernel.shape, kernel.segment), kernel)
                alike = other is not kernel and other.rows == kernel.rows
                last[key] = (
                    self._merge(other, kernel)
                    if alike and not self._obstacle(other, kernel)
                    else kernel
                )

    def _obstacle(self, a: FusionGroup, b: FusionGroup) -> str | None:
        if (
            a.size + b.size > costs.KERNEL_SIZE
            or a.pieces + b.pieces > costs.KERNEL_PIECES
            or len(a.stores) * a.sections + len(b.stores) * b.sections > costs.KERNEL_STORES
            or a.reductions + b.reductions > costs.KERNEL_REDUCTIONS
            or len(a.matmuls + b.matmuls) > costs.KERNEL_MATMULS
        ):
            return "one of both would be too large"
        if not self.checkpointed.isdisjoint(a.stores + b.stores):
            return "a checkpoint lies between them"
        if a.update or b.update:
            return "one updates an array in place"
        if a.sink or b.sink or a.is_chained or b.is_chained:
            return "one sweeps over attention's scores"
        runs = {kernel.accumulated for kernel in (a, b) if kernel.accumulated}
        rows = [kernel.rows for kernel in (a, b) if kernel.rows is not None]
        if (
            a.is_ordered
            or b.is_ordered
            or len(runs) > 1
            or len({*a.matmuls, *b.matmuls}) + bool(rows) + (a.sections * b.sections > 1) > 1
            or any(depth > min(rows) for depth, _ in runs)
        ):
            return "their loops must run in different orders"
        if nx.has_path(self.order, a, b) or nx.has_path(self.order, b, a):
            return "one needs the other's result"
        return None

    def _merge(self, a: FusionGroup, b: FusionGroup) -> FusionGroup:
        if a is not b:
            nx.contracted_nodes(self.order, a, b, copy=False)
            a.stores += b.stores
            a.ops |= b.ops
            a.size += b.size
            a.pieces += b.pieces
            a.reductions += b.reductions
            a.has_sweeps |= b.has_sweeps
            a.reduced_sizes |= b.reduced_sizes
            a.matmuls += b.matmuls
            a.notes += b.notes
            a.sections = max(a.sections, b.sections)
            a.accumulated = a.accumulated or b.accumulated
            if b.rows is not None:
                a.work_at(b.rows)
            b.merged_into = a
        return a

    # Storing

    def _reason_to_store(self, op: ArrayOp, needs: _Needs) -> str | None:
        if isinstance(op, OpaqueOp):
            return f"{op.TITLE} writes it"
        readers = (kernel.opaque for kernel in needs if kernel.opaque)
        if not isinstance(op, StridedView) and (reader := next(readers, None)):
            return f"{reader.TITLE} reads it"
        if not op.operands or isinstance(op, BroadcastOp):
            return None
        for kernel in needs:
            if self.segments.is_overwritten(op, kernel.segment, kernel.update):
                return "an update would first overwrite what it is computed from"
        if op.result in self.checkpointed:
            return "it enters or leaves a checkpoint"
        if isinstance(op, ScanOp | ScatterOp):
            return "its elements are not independent of each other"
        if accumulates(op):
            return "it holds partial results for each run of rows"
        points = [point for wanted in needs.values() for point in wanted]
        if (most := max(map(len, needs.values()))) > _POINTS:
            return f"one kernel would compute it at {most} indices"
        if op in self.sweeps.heads:
            if len(points) > 1:
                return f"it is needed in {len(points)} places, and a sweep is never repeated"
            return self._reason_against_sweep(op, next(iter(needs)), points[0])
        if op in self.sweeps.sinks:
            return None
        if op.result in self.blocks.masks and not any(map(is_operand, points)):
            return None
        if op.result in self.sweeps.recomputed:
            if all(kernel.sink for kernel in needs) and not any(map(is_operand, points)):
                return None
        if op.result in self.implicit.operands:
            points = [point for point in points if not is_operand(point)]
        if op.result in self.implicit.values or not points:
            return None
        if reason := self._reason_to_store_operand(op, list(filter(is_operand, points))):
            return reason
        if isinstance(op, ViewOp):
            tangled = any(len(str(i)) > _INDEX_LENGTH for point in points for i in point.index)
            return "its index has passed through too many reshapes" if tangled else None
        if op.result in self.pools.results and any(kernel.has_sweeps for kernel in needs):
            return "windows have a schedule of their own, and its reader has rows"
        if any(kernel.size + len(wanted) > costs.KERNEL_SIZE for kernel, wanted in needs.items()):
            return f"its reader has reached the limit of {costs.KERNEL_SIZE} operations"
        if not all(kernel.can_join_pieces(op) for kernel in needs):
            return f"its reader has reached the limit of {costs.KERNEL_PIECES} joined pieces"
        if isinstance(op, MatmulOp):
            if len(points) > 1:
                return f"it is needed in {len(points)} places, and a matmul is never repeated"
            return self._reason_against_matmul(op, next(iter(needs)), points[0])
        if isinstance(op, ReduceOp):
            if len(points) > 1:
                return f"it is needed in {len(points)} places, and a reduction is never repeated"
            return self._reason_to_store_reduction(op, next(iter(needs)), points[0])

        is_repeated = not isinstance(self.block.parent_op(), FuncOp) and len(needs) > 1
        if (
            is_repeated
            and costs.is_tiny(op.array.size)
            and self.work[op.result] > _WORTH_A_VARIABLE
        ):
            return "several statements need it"
        size = self._count(op.array.size)
        evaluations = sum(self._count(point.domain.size) for point in points)
        if (
            evaluations > size
            and op.result in self.implicit.under_windows
            and op.result in self.epilogues
        ):
            return "windows read it several times"
        storing = self.prices.launch + size * op.array.dtype.size * self.prices.byte
        if (evaluations - size) * (self.work[op.result] - costs.ACCESS) > storing:
            times = round(evaluations / max(size, 1), 1)
            return f"fusing would compute each element {times:g} times"
        is_scalar = any(p.domain.size == k.scalar_steps for k in needs for p in needs[k])
        if is_scalar and not _widens(op):
            if size * (self.work[op.result] - costs.ACCESS) * self.prices.scalar > storing:
                return "its reader would compute it one element at a time"
        if isinstance(op, ConcatOp) and evaluations * len(op.pieces) * costs.SCATTERED > storing:
            has_loops = any(k.reductions or k.matmuls or k.is_ordered for k in needs)
            if any(len(found) > 1 for _, found in pieces_read(op, points, may_cut=not has_loops)):
                return "its reader's loops cannot be split where the pieces meet"
        return None

    def _reason_to_store_operand(self, op: ArrayOp, points: list[Point]) -> str | None:
        """Why a matmul, which reads the value at these points, is not to compute it as well."""
        if points and op.result in self.epilogues and not isinstance(op, ViewOp):
            return "a matmul reads it many times"
        if not points or is_argument_in_rows(op.result, self.likely):
            return None
        divided = {n for p in points for i in p.index for c in i.calls() for n in c.args[0].names}
        if (ALONG in divided and not isinstance(op, ReshapeOp)) or (
            ROW in divided and isinstance(op, TransposeOp)
        ):
            return "a matmul reads it through a reshape that strides cannot express"
        return None

    def _reason_against_sweep(self, op: ArrayOp, kernel: FusionGroup, point: Point) -> str | None:
        """Why the kernel is not to hold the sweep over scores that this operation ends."""
        if isinstance(op, ReduceOp):
            is_own = kernel.sink and self.sweeps.sinks[kernel.sink] is self.sweeps.sinks[op]
            if is_own and kernel.sink_rows and is_once_for_each(kernel.sink_rows, op, [point]):
                return None
            return "its reader does not sweep over the same rows of scores"
        is_whole = point.domain.size == kernel.whole.domain.size and not is_operand(point)
        if not kernel.is_elementwise or kernel.sections > 1:
            return "its reader's loops must run in another order"
        if not (is_whole and columns_last(point, op.array.shape)):
            return "its reader does not take each element once, by rows or by columns"
        return None

    def _reason_against_matmul(self, op: MatmulOp, kernel: FusionGroup, point: Point) -> str | None:
        if kernel.is_ordered or kernel.rows is not None:
            return "its reader goes through whole rows, not tiles"
        order = matmul_order(point, op.array.shape)
        if kernel.sections > 1 or point.domain != kernel.whole.domain or order is None:
            return "its reader does not take each element once, by rows or by columns"
        if op in self.blocks.sinks and order[-1] != (point.domain.axes[-1][0],):
            return "its reader does not take it by rows, as it does the scores"
        if kernel.is_chained or (op in self.blocks.later and kernel.matmuls):
            return "its reader has no room for another matmul"
        if not kernel.ops.isdisjoint(self.blocks.later.get(op, ())):
            return "its reader needs another matmul of the same scores"
        is_unlike = any(other != (order, op.array.dtype) for other in kernel.matmuls)
        if is_unlike or len(kernel.matmuls) >= costs.KERNEL_MATMULS:
            return "its reader has no room for another matmul"
        return None

    def _reason_to_store_reduction(
        self, op: ReduceOp, kernel: FusionGroup, point: Point
    ) -> str | None:
        depth, used = kernel.shared_loops(point), {name for i in point.index for name in i.names}
        sweeps = [name for name, _ in point.domain.axes[depth:]]
        if (
            DATA in used
            or not used >= point.domain.extents.keys()
            or not point.domain.pinned.issuperset(sweeps)
        ):
            return "its reader does not go through it row by row"
        if self._count(point.domain.size) > self._count(op.array.size):
            return "its reader would compute each element several times"
        if kernel.reductions >= costs.KERNEL_REDUCTIONS or len(sweeps) > 2:
            return "its reader holds too many reductions already"
        return self._reason_against_rows(
            kernel, depth, op.inputs[0].size if depth or sweeps else ZERO
        )

    def _reason_against_rows(
        self, kernel: FusionGroup, depth: int, work: Expr = ZERO
    ) -> str | None:
        """Why the kernel cannot have work for each iteration of its first `depth` loops."""
        is_inside_run = kernel.accumulated and depth < kernel.accumulated[0]
        is_tiled = kernel.matmuls or kernel.sink
        if kernel.is_ordered or is_tiled or kernel.sections > 1 or is_inside_run:
            return "its reader's loops must run in another order"
        parallel = kernel.whole.domain.outer(
            depth if kernel.rows is None else min(depth, kernel.rows)
        )
        rows = self._count(parallel.size)
        sizes = kernel.whole.domain.size, work, *kernel.reduced_sizes
        if rows < costs.ENOUGH_ROWS:
            is_long = max(size.evaluate(self.at_most) for size in sizes) > costs.ONE_THREAD
        else:
            is_long = max(map(self._count, sizes)) > costs.ONE_THREAD * rows
        if is_long and rows < self.prices.enough_rows:
            return "inside its reader it would leave too few rows to share among threads"
        return None

    def _can_store(self, home: FusionGroup, op: ArrayOp, needs: _Needs) -> bool:
        """Whether the kernel, which needs the value anyway, computes all of it exactly once."""
        if home.segment != self.segments.number[op]:
            return False
        if not self._stores_for_each_row(home, op, needs) and not self._fits(home, op, needs):
            return False
        if op in self.sweeps.heads and self._reason_against_sweep(op, home, *needs[home]):
            return False
        return not any(nx.has_path(self.order, k, home) for k in needs if k is not home)

    def _stores_for_each_row(self, home: FusionGroup, op: ArrayOp, needs: _Needs) -> bool:
        """Beside a matmul of scores, whose loops may be in any order."""
        if not isinstance(home.sink, MatmulOp) or home.sink_rows is None:
            return False
        is_plain = op in self.sweeps.sinks or isinstance(op, PointwiseOp)
        return is_plain and is_once_for_each(home.sink_rows, op, needs[home])

    def _fits(self, home: FusionGroup, op: ArrayOp, needs: _Needs) -> bool:
        """Whether its axes are the kernel's first loops, and the kernel has room for it."""
        if home.has_sweeps and op.result in self.pools.results:
            return False
        if home.update and (
            self.segments.is_overwritten(
                op, home.segment + (op.result in self.results), home.update
            )
            or any(k.segment == home.segment for k in needs if k is not home)
            or op.result is home.update.operands[0]
        ):
            return False
        depth = sum(size != 1 for size in op.array.shape)
        loops = home.whole.domain.outer(depth)
        if [size for size in op.array.shape if size != 1] != list(loops.extents.values()):
            return False
        if list(needs[home]) != [Point(loops, spread(map(Expr.of, loops.extents), op.array.shape))]:
            return False
        full = home.size >= costs.KERNEL_SIZE or len(home.stores) >= costs.KERNEL_STORES
        full |= not home.can_join_pieces(op)
        if full or home.is_ordered or home.reductions >= costs.KERNEL_REDUCTIONS:
            return False
        if op in self.sweeps.heads:
            return loops is home.whole.domain
        if isinstance(op, MatmulOp) and self._reason_against_matmul(op, home, *needs[home]):
            return False
        if loops is not home.whole.domain or isinstance(op, ReduceOp):
            work = op.inputs[0].size if isinstance(op, ReduceOp) and depth else ZERO
            is_refused = self._reason_against_rows(home, depth, work)
            return op.result in self.after_reduction and not is_refused
        return True

    def _store(self, op: ArrayOp, needs: _Needs, reason: str | None) -> _Needs:
        """Picks the kernel that stores a value. The others that need it then read it."""
        shares = not (isinstance(op, _Ordered | UpdateSliceOp) or accumulates(op))
        shares &= op.result not in self.checkpointed
        # Row statistics cost the least beside the scores, and in the first kernel to sweep those.
        homes = sorted(needs, key=lambda kernel: self.sweeps.order.get(kernel.sink, 0))
        if op in self.blocks.sinks:
            homes.sort(key=lambda kernel: kernel.shape != op.inputs[0].shape)
        if home := next((k for k in homes if shares and self._can_store(k, op, needs)), None):
            (point,) = needs[home]
            if point.domain != home.whole.domain and not home.sink:
                home.work_at(len(point.domain.axes))
        else:
            home = self._new_kernel(op)
            point = home.whole
        home.stores.append(op.result)
        readers = [kernel for kernel in needs if kernel is not home]
        self.order.add_edges_from((home, reader) for reader in readers)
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
        kernel.is_ordered = isinstance(op, _Ordered)
        kernel.opaque = op if isinstance(op, OpaqueOp) else None
        kernel.scalar_steps = _scalar_steps(op)
        if isinstance(op, ReduceOp) and op.run and accumulates(op):
            depth = sum(size != 1 for size in shape[: op.axes.data[0] + 1])
            kernel.accumulated, kernel.rows = (depth, op.run), depth
        self.order.add_node(kernel)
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
            kernel.has_sweeps |= isinstance(op, ReduceOp) and op not in self.pools.reductions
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
