"""Decides which values are stored, and which kernel stores each.

One walk goes from the results back to the arguments, and tracks the points at which each kernel
needs each value. A value is computed inside the kernels that need it, unless the work that this
repeats outweighs storing it. Kernels that need the same points of a value are merged, unless one
must run before the other. Every refusal leaves a note on the kernel that it causes.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import networkx as nx
from xdsl.ir import Operation, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp, source_line
from opc.dialects.builder import Builder, Value
from opc.dialects.elementwise import PointwiseOp, broadcast_index
from opc.dialects.expr import Expr, Shape
from opc.dialects.function import FuncOp, FusionOp, YieldOp
from opc.dialects.nn import NamedOp
from opc.dialects.sources import ConstantOp
from opc.dialects.views import BroadcastOp, ConcatOp, ViewOp
from opc.passes import costs
from opc.passes.base import FunctionPass, erase_unused
from opc.passes.domain import Point, cut, factor, locate
from opc.runtime.errors import TraceError

_POINTS = 32
"""The most points at which one kernel computes one value."""

_INDEX_LENGTH = 400
"""The longest text of an index. It doubles with each reshape that no loop can absorb."""


@dataclass(frozen=True)
class Fuse(FunctionPass):
    """Groups operations into kernels, through views and concats and with several results."""

    name = "fuse"

    def run(self, func: FuncOp) -> None:
        for op in func.block.ops:
            if isinstance(op, NamedOp) or (isinstance(op, ArrayOp) and _computes_in_16_bits(op)):
                raise TraceError(f"fuse cannot take {op.name} yet; run decompose and widen first")
        erase_unused(func)
        _give_results_their_own_values(func)
        _outline(func, _Planner(func).plan())


def _computes_in_16_bits(op: ArrayOp) -> bool:
    return isinstance(op, PointwiseOp) and op.array.dtype.is_half and not op.keeps_16_bits


def _producer(value: SSAValue) -> ArrayOp | None:
    """The operation that computes a value, unless the value is in memory from the start."""
    op = value.owner
    return op if isinstance(op, ArrayOp) and not isinstance(op, ConstantOp) else None


def _give_results_their_own_values(func: FuncOp) -> None:
    """A result never shares memory with an argument, a constant or another result."""
    builder = Builder.replacing(func.returns)
    results: dict[SSAValue, None] = {}
    for value in func.returns.operands:
        if value in results or _producer(value) is None:
            value = builder.make(BroadcastOp, [Value(builder, value)], array_of(value)).ssa
        results[value] = None
    func.returns.operands = list(results)


@dataclass(eq=False)
class _Kernel:
    shape: Shape
    whole: Point
    stores: list[SSAValue] = field(default_factory=list)
    ops: set[Operation] = field(default_factory=set)
    size: int = 0
    notes: list[str] = field(default_factory=list)
    merged_into: _Kernel | None = None

    def current(self) -> _Kernel:
        kernel = self
        while kernel.merged_into is not None:
            kernel = kernel.merged_into
        return kernel


_Needs = dict[_Kernel, dict[Point, None]]
"""For one value: the kernels that need it, and where. Dictionaries keep the order repeatable."""


class _Planner:
    def __init__(self, func: FuncOp) -> None:
        self.func = func
        self.facts = func.facts()
        self.likely = func.likely_values()
        self.results = set(func.returns.operands)
        self.needs: dict[SSAValue, list[tuple[_Kernel, Point]]] = defaultdict(list)
        self.order: nx.DiGraph[_Kernel] = nx.DiGraph()
        """An edge runs from a kernel to one that reads what it stores."""
        self.work = self._work_per_element()

    def plan(self) -> list[_Kernel]:
        """The kernels, in an order in which they can run."""
        for value in self._users_first():
            needs = self._merge_sharers(value)
            op = _producer(value)
            if op is None:
                continue
            if value in self.results:
                needs = self._store(op, needs, None)
            elif reason := self._reason_to_store(op, needs):
                needs = self._store(op, needs, reason)
            for kernel, points in needs.items():
                self._compute(op, kernel, points)
        position = {op: k for k, op in enumerate(self.func.block.ops)}
        return list(
            nx.lexicographical_topological_sort(
                self.order, key=lambda kernel: max(position[op] for op in kernel.ops)
            )
        )

    def _count(self, size: Expr) -> int:
        return max(size.evaluate(self.likely), 0)

    def _work_per_element(self) -> dict[SSAValue, float]:
        """The cost of computing an element of each value from what is in memory anyway."""
        work: dict[SSAValue, float] = defaultdict(lambda: costs.ACCESS)
        for op in self.func.block.ops:
            if isinstance(op, ArrayOp) and _producer(op.result) and op.result not in self.results:
                size = max(self._count(op.array.size), 1)
                # A smaller operand is hoisted or stored, so it counts in proportion.
                shares = {x: min(self._count(array_of(x).size) / size, 1) for x in op.operands}
                total = op.cost + sum(work[x] * share for x, share in shares.items())
                work[op.result] = min(total, costs.LAUNCH)
        return work

    def _users_first(self) -> Iterator[SSAValue]:
        """Each value after its users, and short branches first, so that few values are pending."""
        waiting = Counter(
            x for op in self.func.block.ops if isinstance(op, ArrayOp) for x in op.operands
        )
        depth: dict[SSAValue, int] = defaultdict(int)
        for op in self.func.block.ops:
            for result in op.results:
                depth[result] = 1 + max((depth[x] for x in op.operands), default=0)
        ready = [value for value in self.func.returns.operands if not waiting[value]]
        while ready:
            yield (value := ready.pop())
            if op := _producer(value):
                for operand in sorted(op.operands, key=depth.__getitem__, reverse=True):
                    waiting[operand] -= 1
                    if not waiting[operand]:
                        ready.append(operand)

    def _merge_sharers(self, value: SSAValue) -> _Needs:
        """Merges the kernels that read the same elements of a value in the same iteration."""
        pending = self.needs.pop(value, [])
        op = _producer(value)
        if op is None or (op.operands and not isinstance(op, ViewOp)) or value in self.results:
            first: dict[tuple[Shape, Point], _Kernel] = {}
            for kernel, point in pending:
                used = {name for i in point.index for name in i.names}
                if (
                    used >= point.domain.extents.keys()
                ):  # Sharing a broadcast saves next to nothing.
                    key = kernel.shape, point
                    first[key] = self._merge(first.get(key, kernel).current(), kernel.current())
        needs: _Needs = defaultdict(dict)
        for kernel, point in pending:
            needs[kernel.current()][point] = None
        return needs

    def _merge(self, a: _Kernel, b: _Kernel) -> _Kernel:
        """The kernel that does the work of `b`, and of `a` too if they can be one."""
        if a is b:
            return b
        if a.size + b.size > costs.KERNEL_SIZE or len(a.stores + b.stores) > costs.KERNEL_STORES:
            b.notes.append("it shares data with another kernel, but one of both would be too large")
            return b
        if nx.has_path(self.order, a, b) or nx.has_path(self.order, b, a):
            b.notes.append("it shares data with another kernel, but one needs the other's result")
            return b
        nx.contracted_nodes(self.order, a, b, copy=False)
        a.stores += b.stores
        a.ops |= b.ops
        a.size += b.size
        a.notes += b.notes
        b.merged_into = a
        return a

    def _reason_to_store(self, op: ArrayOp, needs: _Needs) -> str | None:
        if not op.operands or isinstance(op, BroadcastOp):
            return None
        points = [point for wanted in needs.values() for point in wanted]
        if (most := max(map(len, needs.values()), default=0)) > _POINTS:
            return f"one kernel would compute it at {most} indices"
        if isinstance(op, ViewOp):
            tangled = any(len(str(i)) > _INDEX_LENGTH for point in points for i in point.index)
            return "its index has passed through too many reshapes" if tangled else None
        if any(kernel.size + len(wanted) > costs.KERNEL_SIZE for kernel, wanted in needs.items()):
            return f"its reader has reached the limit of {costs.KERNEL_SIZE} operations"

        size = self._count(op.array.size)
        evaluations = sum(self._count(p.domain.evaluations(p.index)) for p in points)
        storing = costs.LAUNCH + size * op.array.dtype.size * costs.BYTE
        if (evaluations - size) * (self.work[op.result] - costs.ACCESS) > storing:
            return (
                f"fusing would compute each element {round(evaluations / max(size, 1), 1):g} times"
            )
        if isinstance(op, ConcatOp) and evaluations * len(op.pieces) * costs.SCATTERED > storing:
            if any(len(found) > 1 for _, found in self._pieces(op, points)):
                return "its reader's loops cannot be split where the pieces meet"
        return None

    def _store(self, op: ArrayOp, needs: _Needs, reason: str | None) -> _Needs:
        """Picks the kernel that stores a value. The others that need it then read it."""
        shape = op.array.shape
        for home, points in needs.items():
            fits = home.size < costs.KERNEL_SIZE and len(home.stores) < costs.KERNEL_STORES
            if fits and home.shape == shape and list(points) == [home.whole]:
                if not any(nx.has_path(self.order, k, home) for k in needs if k is not home):
                    break
        else:
            home = _Kernel(shape, Point.covering(shape, self.facts, self.likely))
            self.order.add_node(home)
        home.stores.append(op.result)
        readers = [kernel for kernel in needs if kernel is not home]
        self.order.add_edges_from((home, reader) for reader in readers)
        if readers:
            where = f" at {line}" if (line := source_line(op)) else ""
            why = reason or "it is a result, and another kernel reads it at other indices"
            home.notes.append(f"{op.name}{where} is stored: {why}")
        return {home: {home.whole: None}}

    def _compute(self, op: ArrayOp, kernel: _Kernel, points: Iterable[Point]) -> None:
        kernel.ops.add(op)
        for operand, point in self._operand_points(op, points):
            self.needs[operand].append((kernel, point))
        if not isinstance(op, ViewOp):
            kernel.size += sum(1 for _ in points)

    def _operand_points(
        self, op: ArrayOp, points: Iterable[Point]
    ) -> Iterator[tuple[SSAValue, Point]]:
        if isinstance(op, ConcatOp):
            bounds, axis = op.bounds(), op.axis.data
            for point, found in self._pieces(op, points):
                for k in found:
                    index = list(point.index)
                    index[axis] = point.domain.facts.simplify(index[axis] - bounds[k])
                    yield op.operands[k], Point(point.domain, tuple(index))
            return
        for point in points:
            if isinstance(op, ViewOp):
                point = Point(point.domain, op.source_index(point.index, point.domain.facts))
                while part := factor(point.domain, point.index, self.likely):
                    point = point.within(part)
                yield op.source, point
            else:
                for x in op.operands:
                    yield x, Point(point.domain, broadcast_index(point.index, array_of(x).shape))

    def _pieces(self, op: ConcatOp, points: Iterable[Point]) -> Iterator[tuple[Point, range]]:
        """The points, cut as far as possible, each with the pieces of the concat that it reads."""
        bounds = op.bounds()
        for whole in points:
            pending, cuts = [whole], 0
            while pending:
                point = pending.pop()
                position = point.index[op.axis.data]
                found = locate(point.domain, position, bounds)
                may_cut = len(found) > 1 and cuts < len(bounds)
                if may_cut and (parts := cut(point.domain, position, bounds, found)) is not None:
                    pending += [point.within(part) for part in parts]
                    cuts += 1
                else:
                    yield point, found


def _outline(func: FuncOp, kernels: list[_Kernel]) -> None:
    """Replaces the function's computation with one `graph.fusion` for each kernel."""
    position = {op: k for k, op in enumerate(func.block.ops)}
    stored: dict[SSAValue, SSAValue] = {}
    for kernel in kernels:
        values = dict(stored)
        body = [op.clone(values) for op in sorted(kernel.ops, key=position.__getitem__)]
        stores = sorted(kernel.stores, key=lambda value: position[value.owner])  # type: ignore[index]
        fusion = FusionOp.make(
            results=map(array_of, stores),
            body=[*body, YieldOp.make([values[value] for value in stores])],
            notes=tuple(dict.fromkeys(kernel.notes)) or None,
        )
        func.block.insert_op_before(fusion, func.returns)
        stored.update(zip(stores, fusion.results, strict=True))
    func.returns.operands = [stored[value] for value in func.returns.operands]
    erase_unused(func)
