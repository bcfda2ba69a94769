"""Lowers a sort to a parallel loop over its rows, with a `kernel.sort` for each."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation

from opc.dialects import kernel
from opc.dialects.attributes import Array
from opc.dialects.builder import with_size
from opc.dialects.expr import ONE, dot
from opc.dialects.facts import Facts
from opc.dialects.kernel import IfOp, ParallelOp, ViewOp
from opc.dialects.order import OrderOp
from opc.passes.analysis.domain import Point


def sort_nest(op: OrderOp, views: Sequence[ViewOp], facts: Facts, taken: set[str]) -> Operation:
    """`views` are those of its operands and its result, whole."""
    axis, (source, *ranks, target) = op.axis.data, views
    rows = Point.covering(with_size(op.array.shape, axis, ONE), facts, taken)

    def row(whole: ViewOp) -> ViewOp:
        made = ViewOp.make(
            [whole.buffer],
            [Array(whole.element.dtype, (whole.shape[axis],))],
            offset=whole.offset.data + dot(rows.index, whole.strides.data),
            strides=(whole.strides.data[axis],),
        )
        whole.erase()
        return made

    views = [row(source), *ranks, row(target)]
    sort = kernel.SortOp.make(
        [view.result for view in views],
        at=op.location,
        start=op.first,
        indices=op.GIVES_INDICES or None,
    )
    nest = ParallelOp.make(body=[*views, sort], over=rows.domain.axes)
    conditions = kernel.nonempty(op.array.shape, facts)
    return IfOp.make(body=[nest], that=conditions) if conditions else nest
