"""The loops of a scan: in order along its axis, and parallel along the others."""

from __future__ import annotations

from xdsl.ir import SSAValue

from opc.dialects.attributes import Array
from opc.dialects.builder import with_size
from opc.dialects.expr import Expr
from opc.dialects.kernel import ParallelOp
from opc.dialects.reductions import ScanOp
from opc.passes.loops.fold_views.elements import Element
from opc.passes.loops.fold_views.lowering import Lowering


def scan_nest(lowering: Lowering, op: ScanOp, target: SSAValue) -> ParallelOp:
    axis, shape = op.axis.data, op.array.shape
    others = lowering.covering(with_size(shape, axis, Expr.of(1)))
    nest, builder, scope = lowering.start(others.domain)
    loop = builder.elements.loop(others.domain, shape[axis])
    index = with_size(others.index, axis, Expr.of(loop.axes[-1][0]))
    builder.compute(scope, [source := Element(op.source, index)])
    scope.builder.location = op.location
    _, body, running = builder.reduce(scope, loop, op.kind.data, source, Array(op.array.dtype))
    builder.store(body, target, index, running)
    return nest
