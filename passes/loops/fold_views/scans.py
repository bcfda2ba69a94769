"""The loops of a scan: in order along its axis, and parallel along its runs and other axes."""

from __future__ import annotations

from xdsl.ir import SSAValue

from opc.dialects.attributes import Array
from opc.dialects.builder import with_size
from opc.dialects.expr import ONE, ZERO, Expr, ceil_div
from opc.dialects.kernel import ParallelOp
from opc.dialects.reductions import ScanOp
from opc.passes.loops.fold_views.elements import Element
from opc.passes.loops.fold_views.lowering import Lowering


def scan_nest(lowering: Lowering, op: ScanOp, target: SSAValue) -> ParallelOp:
    axis, shape = op.axis.data, op.array.shape
    runs = ceil_div(shape[axis], op.every.data) if op.every else ONE
    others = lowering.covering(with_size(shape, axis, runs))
    start, length = ZERO, shape[axis]
    if op.every:
        start = others.index[axis] * op.every.data
        length = others.domain.facts.minimum(length - start, op.every.data)
    nest, builder, scope = lowering.start(others.domain)
    loop = builder.elements.loop(others.domain, length)
    index = with_size(others.index, axis, start + Expr.of(loop.axes[-1][0]))
    builder.compute(scope, [source := Element(op.source, index)])
    scope.builder.location = op.location
    _, body, running = builder.reduce(scope, loop, op.kind.data, source, Array(op.array.dtype))
    builder.store(body, target, index, running)
    return nest
