"""The loops of a `grouped` scatter, in which the first value of each place combines them all."""

from __future__ import annotations

from collections import ChainMap

from xdsl.ir import SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import Array, array_of
from opc.dialects.builder import Value, with_size
from opc.dialects.elementwise import broadcast_index
from opc.dialects.expr import Condition, Expr, Index, at_least
from opc.dialects.indexed import ScatterOp
from opc.dialects.reductions import COMBINERS
from opc.passes.loops.buffers import parts_of
from opc.passes.loops.elements import Element
from opc.passes.loops.loop_builder import LoopBuilder, Scope


def write_groups(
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
