"""The loops of a scatter."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator

from xdsl.ir import Operation, SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import Array, array_of
from opc.dialects.builder import Value, with_size
from opc.dialects.elementwise import ElementwiseOp, broadcast_index
from opc.dialects.expr import Condition, Expr, Index, at_least
from opc.dialects.facts import Facts
from opc.dialects.indexed import ScatterOp
from opc.dialects.kernel import IfOp, ParallelOp
from opc.dialects.reductions import COMBINERS
from opc.dialects.sources import FullOp, IotaOp, SizeOp
from opc.dialects.views import BroadcastOp, ReshapeOp, TransposeOp
from opc.passes.loops.buffers import parts_of
from opc.passes.loops.fold_views.elements import Element
from opc.passes.loops.fold_views.flat import flat_nests
from opc.passes.loops.fold_views.loop_builder import LoopBuilder, Scope
from opc.passes.loops.fold_views.lowering import Lowering, Store, in_parts


def scatter_kernels(
    lowering: Lowering, op: ScatterOp, target: SSAValue
) -> Iterator[list[Operation]]:
    """A copy of the array, and then the scatter. Even into an empty one, it checks its indices."""
    if not (lowering.whole.domain.is_empty or lowering.in_place):
        lowering.stores = in_parts([Store(op.operands[0], target)])
        yield flat_nests(lowering)
    yield [(_grouped if op.grouped else _in_order)(lowering, op, target)]


def _in_order(lowering: Lowering, op: ScatterOp, target: SSAValue) -> ParallelOp:
    """Only axes along which no two values can go to the same place are parallel."""
    whole, rows = lowering.covering(op.walked), sum(n != 1 for n in op.walked[: op.independent])
    nest, builder, scope = lowering.start(whole.domain.outer(rows))
    builder.elements.add_loops(whole.domain)
    found, index = builder.elements.looked_up(op, whole.index)
    indices, facts = dict(zip(op.axes.data, found, strict=True)), whole.domain.facts
    # An axis that only walks a slice needs no check, and its neighbours can be a vector.
    for axis, element in list(indices.items()):
        at = _as_size(element.value, element.index, facts) if len(indices) > 1 else None
        if at is not None and all(map(facts.nonnegative, (at, op.array.shape[axis] - 1 - at))):
            index = with_size(index, axis, at)
            del indices[axis]
    sources = [Element(op.operands[1], whole.index, part=part) for part in parts_of(target)]
    roots = [*indices.values(), *sources]
    builder.compute(scope, roots)
    for depth in range(rows + 1, len(whole.domain.axes) + 1):
        scope = builder.loop(scope, whole.domain.outer(depth))
        builder.compute(scope, roots)
    in_range = tuple(at_least(op.array.shape[axis] - 1, index[axis]) for axis in indices)
    scope.builder.insert(check := IfOp.make(body=(), that=in_range))
    scope = builder.inside(scope, scope.domain, check.block)
    scope.builder.location = op.location
    for source in sources:
        value = Value(scope.builder, scope.values[source].ssa)
        if combiner := COMBINERS.get(op.kind.data):
            value = builder.load(scope, target, index, part=source.part).apply(combiner, value)
        builder.store(scope, target, index, value, source.part)
    return nest


def _as_size(value: SSAValue, index: Index, facts: Facts, depth: int = 6) -> Expr | None:
    """An element of integers that are only a range, as those of a slice are."""
    match op := value.owner if depth else None:
        case IotaOp():
            return index[op.axis.data]
        case SizeOp():
            return op.value.data
        case FullOp():
            return Expr.of(int(op.value.value))
        case ReshapeOp() | BroadcastOp() | TransposeOp():
            return _as_size(op.source, op.source_index(index, facts), facts, depth - 1)
        case ElementwiseOp() if op.row.name in ("add", "multiply"):
            a, b = (
                _as_size(x, broadcast_index(index, array_of(x).shape), facts, depth - 1)
                for x in op.operands
            )
            if a is not None and b is not None:
                return a + b if op.row.name == "add" else a * b
    return None


def _grouped(lowering: Lowering, op: ScatterOp, target: SSAValue) -> ParallelOp:
    """The first value of each place combines them all."""
    whole = lowering.covering(op.walked)
    nest, builder, scope = lowering.start(whole.domain)
    _write_groups(op, target, builder, scope, whole.index)
    return nest


def _write_groups(
    op: ScatterOp, target: SSAValue, builder: LoopBuilder, scope: Scope, index: Index
) -> None:
    """Fills a nest that has an iteration for each value, at `index` in their sorted order."""
    assert op.grouped is not None
    (values, order, counts), axis = op.operands[1:4], op.grouped.data
    length, elements, combiner = op.walked[axis], builder.elements, COMBINERS.get(op.kind.data)
    scopes = [scope]

    def compute(*roots: Element) -> list[Value]:
        for each in scopes:
            builder.compute(each, roots)
        scopes[-1].builder.location = op.location
        return scopes[-1].builder.wrap(scopes[-1].values[root].ssa for root in roots)

    def read(source: SSAValue, step: Expr, name: str, most: Expr) -> Index:
        """Names a number from 0 to `most`. Gives the index of the value that it would stand for."""
        at = broadcast_index(with_size(index, axis, index[axis] + step), array_of(source).shape)
        (number,), outer, name = compute(Element(source, at)), scopes[-1], elements.fresh(name)
        outer.builder.insert(kernel.IndexOp.make([number.ssa], named=name, bound=most, clamps=True))
        elements.add_loops(domain := outer.domain.around(name, most + 1), shared=False)
        scopes.append(Scope(domain, outer.builder, ChainMap({}, outer.values), outer))
        return with_size(index, axis, Expr.of(name))

    def only_if(*conditions: Condition) -> None:
        scopes[-1].builder.insert(test := kernel.IfOp.make(body=(), that=conditions))
        scopes[-1].builder.before = test  # What is hoisted later must still come first.
        scopes[-1] = builder.inside(scopes[-1], scopes[-1].domain, test.block)

    count = read(counts, Expr.of(0), "group", length - index[axis])[axis]
    only_if(at_least(count, 1))
    last = read(order, count - 1, "last", length - 1)
    indices, place = elements.looked_up(op, last)
    compute(*indices)
    only_if(*(at_least(op.array.shape[k] - 1, place[k]) for k in op.axes.data))
    parts, outer = parts_of(target), scopes[-1]
    if combiner is None:
        for part in parts:
            (value,) = compute(Element(values, last, part=part))
            builder.store(outer, target, place, value, part)
        return

    # A custom dtype cannot be a variable, and is combined where it is.
    totals = [(target, place, part) for part in parts]
    for part in () if op.array.dtype.is_custom else parts:
        outer.builder.insert(total := kernel.ScratchOp.make(results=[Array(op.array.dtype.real)]))
        total.buffer.name_hint = "total"
        builder.store(outer, total.buffer, (), builder.load(outer, target, place, part=part))
        totals[part] = total.buffer, (), 0
    elements.add_loops(loop := outer.domain.around(elements.fresh("k"), count), shared=False)
    scopes.append(builder.loop(outer, loop))
    outer.builder.before = outer.builder.last
    source = read(order, Expr.of(loop.axes[-1][0]), "source", length - 1)
    for part, (buffer, at, within) in zip(parts, totals, strict=True):
        (value,), body = compute(Element(values, source, part=part)), scopes[-1]
        combined = builder.load(body, buffer, at, part=within).apply(combiner, value)
        builder.store(body, buffer, at, combined, within)
    outer.builder.before = None
    for part, (buffer, at, _) in zip(parts, totals, strict=True):
        if buffer is not target:
            builder.store(outer, target, place, builder.load(outer, buffer, at), part)
