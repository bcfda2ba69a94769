"""Turns each fusion into loops in which no view is left, only byte offsets.

A value is evaluated at an index, and memoised on the pair. A view changes the index. A concat
splits the loop, and parts of the same extents then share one loop, and so share their values.
Where a loop cannot be split, all of the concat's pieces are evaluated and one is selected; their
loads are masked, since their indices may be out of range.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from xdsl.ir import Block, SSAValue

from opc.dialects.attributes import Array, array_of
from opc.dialects.base import ArrayOp
from opc.dialects.builder import Builder, Value, with_size
from opc.dialects.elementwise import broadcast_index
from opc.dialects.expr import Expr, Index, at_least, dense_strides, dot
from opc.dialects.function import FuncOp, FusionOp
from opc.dialects.kernel import AllocOp, LaunchOp, LoadOp, ParallelOp, StoreOp
from opc.dialects.sources import IotaOp
from opc.dialects.views import ConcatOp, ViewOp
from opc.passes import costs
from opc.passes.base import FunctionPass
from opc.passes.domain import Domain, Part, Point, cut, factor, locate

Strides = Mapping[SSAValue, tuple[Expr, ...]]


@dataclass(frozen=True)
class FoldViews(FunctionPass):
    """Lowers fusions to loops over buffers, with views and concats folded into strides."""

    name = "fold-views"
    stage = "fused"

    def run(self, func: FuncOp) -> None:
        fusions = [op for op in func.block.ops if isinstance(op, FusionOp)]
        allocations = {}
        for fusion in fusions:
            for result in fusion.results:
                alloc = AllocOp.make(results=[array_of(result)])
                func.block.insert_op_before(alloc, fusion)
                result.replace_all_uses_with(alloc.buffer)
                allocations[result] = alloc.buffer

        described = (*func.parameters.data, *func.outputs())
        values = (*func.block.args, *func.returns.operands)
        strides = {value: d.strides for value, d in zip(values, described, strict=True)}
        for value, output in zip(func.returns.operands, func.outputs(), strict=True):
            value.name_hint = output.name

        facts, names = func.facts(), func.names()
        for number, fusion in enumerate(fusions):
            whole = Point.covering(array_of(fusion.results[0]).shape, facts, names)
            targets = [allocations[result] for result in fusion.results]
            if nests := list(_Lowering(fusion, targets, strides, set(names)).nests(whole)):
                title = func.title.data + (f"_{number}" if len(fusions) > 1 else "")
                notes = fusion.notes.data if fusion.notes else None
                launch = LaunchOp.make(body=nests, title=title, notes=notes)
                func.block.insert_op_before(launch, fusion)
            func.block.erase_op(fusion)


class _Node(NamedTuple):
    value: SSAValue
    index: Index  # type: ignore[assignment]
    speculative: bool = False
    """Whether the index may be out of range, in which case the element will not be selected."""


class _Refine(Exception):
    """The walk met an index that these parts of the domain would make plain."""

    def __init__(self, parts: list[Part]) -> None:
        self.parts = parts


class _Lowering:
    def __init__(
        self, fusion: FusionOp, targets: Sequence[SSAValue], strides: Strides, names: set[str]
    ) -> None:
        self.fusion = fusion
        self.targets = targets
        self.strides = strides
        self.names = names
        self.bounds = cache(ConcatOp.bounds)

    def nests(self, whole: Point) -> Iterator[ParallelOp]:
        alike: dict[Domain, list[Point]] = defaultdict(list)
        for point in self._split(whole):
            alike[point.domain].append(point)
        step = max(costs.KERNEL_STORES // len(self.targets), 1)
        for points in alike.values():
            for start in range(0, len(points), step):
                yield self._nest(points[start : start + step])

    def _split(self, whole: Point) -> Iterator[Point]:
        """Refines the domain until its indices are plain, or the kernel would grow too large."""
        concats = [op for op in self.fusion.block.ops if isinstance(op, ConcatOp)]
        # Pieces need their own code anyway. The budget bounds the parts that their bounds cross to.
        budget = 2 * sum(len(op.pieces) for op in concats)
        budget += 4 * costs.KERNEL_SIZE // len(self.fusion.block.ops)
        pending = [] if whole.domain.is_empty else [whole]
        while pending:
            point = pending.pop()
            try:
                self._walk([point], point.domain, may_refine=budget > 0)
            except _Refine as refinement:
                budget -= 1
                pending += [point.within(part) for part in reversed(refinement.parts)]
            else:
                yield point

    def _producer(self, value: SSAValue) -> ArrayOp | None:
        op = value.owner
        return op if isinstance(op, ArrayOp) and op.parent is self.fusion.block else None

    def _walk(
        self, points: Sequence[Point], domain: Domain, *, may_refine: bool = False
    ) -> dict[_Node, list[_Node]]:
        """Everything that the stores at these points need, with its operands, which come first."""
        done: dict[_Node, list[_Node]] = {}
        roots = [_Node(value, point.index) for point in points for value in self.fusion.yielded]
        stack: list[tuple[_Node, list[_Node] | None]] = [(node, None) for node in reversed(roots)]
        while stack:
            node, operands = stack.pop()
            if operands is not None:
                done[node] = operands
            elif node not in done:
                operands = self._operands(node, domain, may_refine)
                stack.append((node, operands))
                stack += [(operand, None) for operand in reversed(operands)]
        return done

    def _operands(self, node: _Node, domain: Domain, may_refine: bool) -> list[_Node]:
        value, index, speculative = node
        op = self._producer(value)
        if isinstance(op, ViewOp):
            index = op.source_index(index, domain.facts)
            if may_refine and (part := factor(domain, index, self.names)):
                raise _Refine([part])
            return [_Node(op.source, index, speculative)]
        if isinstance(op, ConcatOp):
            axis, bounds = op.axis.data, self.bounds(op)
            found = locate(domain, index[axis], bounds)
            if len(found) > 1 and may_refine:
                if (parts := cut(domain, index[axis], bounds, found)) is not None:
                    raise _Refine(parts)
            starts = {k: domain.facts.simplify(index[axis] - bounds[k]) for k in found}
            return [
                _Node(op.operands[k], with_size(index, axis, start), speculative or len(found) > 1)
                for k, start in starts.items()
            ]
        operands = op.operands if op else ()
        return [_Node(x, broadcast_index(index, array_of(x).shape), speculative) for x in operands]

    def _nest(self, points: Sequence[Point]) -> ParallelOp:
        known = tuple(fact for point in points for fact in point.domain.known)
        domain = replace(points[0].domain, known=known)
        nest = ParallelOp.make(body=(), over=domain.axes)
        scalars = _Scalars(nest.block, domain, self.strides)
        values: dict[_Node, Value] = {}
        for node, operands in self._walk(points, domain).items():
            op = self._producer(node.value)
            if op is None:
                values[node] = scalars.load(node)
            else:
                values[node] = scalars.compute(op, node, operands, [values[x] for x in operands])
        # Stores come last, which is what lets a result take the place of an argument.
        for point in points:
            for value, target in zip(self.fusion.yielded, self.targets, strict=True):
                scalars.store(values[_Node(value, point.index)], target, point.index)
        return nest


class _Scalars:
    """Builds the body of one loop nest."""

    def __init__(self, block: Block, domain: Domain, strides: Strides) -> None:
        self.builder = Builder(block)
        self.facts = domain.facts
        self.strides = strides

    def _offset(self, buffer: SSAValue, index: Index) -> Expr:
        array = array_of(buffer)
        strides = self.strides.get(buffer) or dense_strides(array.shape, array.dtype.size)
        return self.facts.simplify(dot(index, strides))

    def load(self, node: _Node) -> Value:
        array, mask = array_of(node.value), []
        if node.speculative:
            for i, size in zip(node.index, array.shape, strict=True):
                mask += [
                    c for c in (at_least(i, 0), at_least(size - 1, i)) if not self.facts.decide(c)
                ]
        offset = self._offset(node.value, node.index)
        load = LoadOp.make(
            [node.value], [Array(array.dtype)], offset=offset, mask=tuple(mask) or None
        )
        self.builder.insert(load)
        return Value(self.builder, load.result)

    def store(self, value: Value, buffer: SSAValue, index: Index) -> None:
        self.builder.insert(StoreOp.make([buffer, value.ssa], offset=self._offset(buffer, index)))

    def compute(self, op: ArrayOp, node: _Node, sources: list[_Node], values: list[Value]) -> Value:
        self.builder.location = op.location
        if isinstance(op, IotaOp):
            return self.builder.size(node.index[op.axis.data])
        if not isinstance(op, ViewOp | ConcatOp):
            return self.builder.remake(op, values, Array(op.array.dtype))
        chosen = values[0]
        for source, value in zip(sources[1:], values[1:], strict=True):
            assert isinstance(op, ConcatOp)
            has_begun = self.builder.size(source.index[op.axis.data]).apply("greater_equal", 0)
            chosen = has_begun.where(value, chosen)
        return chosen
