"""Says why a value is to be stored rather than fused, and which kernel can store it."""

from __future__ import annotations

from collections import defaultdict

import networkx as nx
from xdsl.ir import SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp, OpaqueOp
from opc.dialects.elementwise import CastOp, PointwiseOp
from opc.dialects.expr import ZERO, Expr
from opc.dialects.function import DEFAULT_HINT, FuncOp
from opc.dialects.indexed import ScatterOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import ReduceOp, ScanOp
from opc.dialects.sources import ConstantOp
from opc.dialects.views import (
    BroadcastOp,
    ConcatOp,
    ReshapeOp,
    StridedView,
    TransposeOp,
    ViewOp,
)
from opc.passes.analysis import costs
from opc.passes.analysis.domain import Point, matmul_order, spread
from opc.passes.analysis.layouts import is_argument_in_rows
from opc.passes.analysis.scores import attentions, in_blocks
from opc.passes.analysis.windows import Pools
from opc.passes.fusion.attention import Blocks, Sweeps, columns_last, is_once_for_each
from opc.passes.fusion.groups import FusionGroup, Groups, Needs, Ordered
from opc.passes.fusion.implicit import Implicit
from opc.passes.fusion.points import ALONG, DATA, ROW, is_operand, pieces_read
from opc.passes.fusion.segments import Segments
from opc.passes.graph.split_reductions import is_partial, is_wide
from opc.runtime.targets import Target

_POINTS = 32
"""The most points at which one kernel computes one value."""

_INDEX_LENGTH = 400
"""The longest text of an index. It doubles with each reshape that no loop can absorb."""

_WORTH_A_VARIABLE = 6
"""In a loop, a tiny array is stored for next to nothing."""


def _widens(op: ArrayOp) -> bool:
    """Then its operand is the cheaper to store."""
    return isinstance(op, CastOp) and op.inputs[0].dtype.size < op.array.dtype.size


def _is_of_same_runs(op: ArrayOp, other: object) -> bool:
    """Whether both are partial results that sweeps take from runs of the same shape."""
    if not (isinstance(op, ReduceOp) and isinstance(other, ReduceOp)):
        return False
    is_alike = (op.inputs[0].shape, op.axes, op.run) == (
        other.inputs[0].shape,
        other.axes,
        other.run,
    )
    return is_alike and bool(op.partial and other.partial)


class Storing:
    def __init__(self, segments: Segments, groups: Groups, target: Target) -> None:
        self.segments, self.block = segments, segments.block
        self.prices = costs.prices(target)
        self.facts, self.likely = segments.facts, segments.likely
        self.at_most = {
            name: 2 * costs.ONE_THREAD if value == DEFAULT_HINT else value
            for name, value in self.likely.items()
        }
        """The same, but fearing the worst of a size that has no hint."""
        self.results = segments.in_memory
        self.order, self.checkpointed = groups.order, groups.checkpointed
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
        self.awaited: dict[SSAValue, int] = defaultdict(int)
        """The elements in the largest reduction that each value waits for."""
        for op in self.block.ops:
            own = self.count(op.inputs[0].size) if isinstance(op, ReduceOp) else 0
            awaited = max((own, *(self.awaited[x] for x in op.operands)))
            self.awaited |= dict.fromkeys(op.results, awaited)
            if isinstance(op, ReduceOp) or not self.after_reduction.isdisjoint(op.operands):
                self.after_reduction.update(op.results)
            follows = isinstance(op, PointwiseOp | ReshapeOp | BroadcastOp)
            if isinstance(op, ReduceOp | MatmulOp) or (follows and self.epilogues & {*op.operands}):
                self.epilogues.update(op.results)

    def count(self, size: Expr) -> int:
        return max(size.evaluate(self.likely), 0)

    def _work_per_element(self) -> dict[SSAValue, float]:
        """The cost of computing an element of each value from what is in memory anyway."""
        work: dict[SSAValue, float] = defaultdict(lambda: costs.ACCESS)
        for op in self.block.ops:
            # These are never computed twice, so their readers count only a load.
            if isinstance(op, ReduceOp | MatmulOp | Ordered | ConstantOp):
                continue
            if isinstance(op, ArrayOp) and op.result not in self.results:
                size = max(self.count(op.array.size), 1)
                # A smaller operand is hoisted or stored, so it counts in proportion.
                shares = {x: min(self.count(array_of(x).size) / size, 1) for x in op.operands}
                total = op.cost + sum(work[x] * share for x, share in shares.items())
                work[op.result] = min(total, self.prices.launch)
        return work

    def reason_to_store(self, op: ArrayOp, needs: Needs) -> str | None:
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
        if is_partial(op):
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
        size = self.count(op.array.size)
        evaluations = sum(self.count(point.domain.size) for point in points)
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
        if self.count(point.domain.size) > self.count(op.array.size):
            return "its reader would compute each element several times"
        if (
            kernel.accumulated
            and depth > kernel.accumulated[0]
            and is_wide(op.array, op.axes.data[0])
        ):
            return "its reader would take the columns one at a time"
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
        rows = self.count(parallel.size)
        sizes = kernel.whole.domain.size, work, *kernel.reduced_sizes
        if rows < costs.ENOUGH_ROWS:
            is_long = max(size.evaluate(self.at_most) for size in sizes) > costs.ONE_THREAD
        else:
            is_long = max(map(self.count, sizes)) > costs.ONE_THREAD * rows
        if is_long and rows < self.prices.enough_rows:
            return "inside its reader it would leave too few rows to share among threads"
        return None

    def can_store(self, home: FusionGroup, op: ArrayOp, needs: Needs) -> bool:
        """Whether the kernel, which needs the value anyway, computes all of it exactly once."""
        if home.segment != self.segments.number[op]:
            return False
        if not self._stores_for_each_row(home, op, needs) and not self._fits(home, op, needs):
            return False
        if op in self.sweeps.heads and self._reason_against_sweep(op, home, *needs[home]):
            return False
        if is_partial(op) and not all(_is_of_same_runs(op, x.owner) for x in home.stores):
            return False
        readers = [kernel for kernel in needs if kernel is not home]
        if self._would_hold_back(home, op, readers):
            return False
        return not any(nx.has_path(self.order, reader, home) for reader in readers)

    def _would_hold_back(self, home: FusionGroup, op: ArrayOp, readers: list[FusionGroup]) -> bool:
        """Whether it waits for a pass over an array, which a reader might otherwise make itself.

        A mean of losses is like that, beside the count of its terms that their gradient needs.
        """
        awaited = max(self.awaited[value] for value in home.stores)
        own = max(self.awaited[op.result], self.count(home.whole.domain.size), self.prices.launch)
        return own < awaited and any(self.count(k.whole.domain.size) >= awaited for k in readers)

    def _stores_for_each_row(self, home: FusionGroup, op: ArrayOp, needs: Needs) -> bool:
        """Beside a matmul of scores, whose loops may be in any order."""
        if not isinstance(home.sink, MatmulOp) or home.sink_rows is None:
            return False
        is_plain = op in self.sweeps.sinks or isinstance(op, PointwiseOp)
        return is_plain and is_once_for_each(home.sink_rows, op, needs[home])

    def _fits(self, home: FusionGroup, op: ArrayOp, needs: Needs) -> bool:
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
