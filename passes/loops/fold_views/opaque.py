"""The kernels of operations that take whole arrays: external kernels, FFTs and sorts."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import Array, array_of
from opc.dialects.base import OpaqueOp
from opc.dialects.builder import with_size
from opc.dialects.custom import CallOp
from opc.dialects.elementwise import broadcast_index
from opc.dialects.expr import ONE, Expr, dense_strides, dot
from opc.dialects.fourier import FftOp
from opc.dialects.kernel import IfOp, ParallelOp
from opc.dialects.order import OrderOp
from opc.dialects.views import ViewOp
from opc.passes.loops.fold_views.lowering import Lowering


def external_call(lowering: Lowering, op: CallOp, target: SSAValue) -> list[Operation]:
    views = _views(lowering, op, target)
    operands = [view.result for view in views]
    return [*views, kernel.CallOp.make(operands, at=op.location, named=op.named.data)]


def fft_call(lowering: Lowering, op: FftOp, target: SSAValue) -> list[Operation]:
    views = _views(lowering, op, target)
    call = kernel.FftOp.make([view.result for view in views], at=op.location)
    call.properties.update(op.properties)
    return [*views, call]


def sort_nest(lowering: Lowering, op: OrderOp, target: SSAValue) -> Operation:
    """A parallel loop over the rows, with a `kernel.sort` for each."""
    axis, (source, *ranks, result) = op.axis.data, _views(lowering, op, target)
    rows = lowering.covering(with_size(op.array.shape, axis, ONE))

    def row(whole: kernel.ViewOp) -> kernel.ViewOp:
        made = kernel.ViewOp.make(
            [whole.buffer],
            [Array(whole.element.dtype, (whole.shape[axis],))],
            offset=whole.offset.data + dot(rows.index, whole.strides.data),
            strides=(whole.strides.data[axis],),
        )
        whole.erase()
        return made

    views = [row(source), *ranks, row(result)]
    sort = kernel.SortOp.make(
        [view.result for view in views],
        at=op.location,
        start=op.first,
        indices=op.GIVES_INDICES or None,
    )
    nest = ParallelOp.make(body=[*views, sort], over=rows.domain.axes)
    conditions = kernel.nonempty(op.array.shape, lowering.facts)
    return IfOp.make(body=[nest], that=conditions) if conditions else nest


def _views(lowering: Lowering, op: OpaqueOp, target: SSAValue) -> list[kernel.ViewOp]:
    """The fusion holds nothing else but views, which become offsets and strides."""
    views, facts = [], lowering.facts
    for value in (*op.operands, target):
        shape = op.array.shape if isinstance(op, CallOp) else array_of(value).shape
        axes = [f"<axis {k}>" for k in range(len(shape))]
        index = broadcast_index(tuple(map(Expr.of, axes)), array_of(value).shape)
        while isinstance(view := value.owner, ViewOp):
            value, index = view.source, view.source_index(index, facts)
        array = array_of(value)
        own = lowering.strides.get(value) or dense_strides(array.shape, array.dtype.size)
        origin = dict.fromkeys(axes, 0)
        start = (offset := dot(index, own)).substitute(origin)
        strides = tuple(offset.substitute(origin | {axis: 1}) - start for axis in axes)
        views.append(
            kernel.ViewOp.make([value], [Array(array.dtype, shape)], offset=start, strides=strides)
        )
    return views
