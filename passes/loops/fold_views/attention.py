"""The loops of a fusion whose rows sweep over attention's scores."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from xdsl.utils.exceptions import PassFailedException

from opc.dialects.attributes import array_of
from opc.dialects.expr import product
from opc.dialects.function import FusionOp
from opc.dialects.kernel import ParallelOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import ReduceOp
from opc.passes.analysis.domain import Point, matmul_order
from opc.passes.analysis.scores import following
from opc.passes.loops.fold_views.elements import Element, Elements, Refine
from opc.passes.loops.fold_views.lowering import Lowering


def matmul_of_rows(fusion: FusionOp) -> MatmulOp | None:
    """The one that no sweep holds."""
    for op in fusion.block.ops:
        if isinstance(op, MatmulOp):
            if not any(isinstance(later, MatmulOp | ReduceOp) for later in following([op]) - {op}):
                return op
    return None


def attention_nest(lowering: Lowering, sink: MatmulOp) -> ParallelOp:
    """Parallel rows, each with its reductions, and then a loop over the sink's columns."""
    size = product(lowering.walked)
    stores = [store for store in lowering.stores if array_of(store.value).size == size]

    def roots(point: Point) -> list[Element]:
        return [store.element(point, lowering.walked) for store in stores]

    whole = _in_sink_order(lowering.fusion, sink, lowering.whole, roots, lowering.names)
    nest, builder, top = lowering.start(whole.domain.outer(len(whole.domain.axes) - 1))
    builder.elements.add_loops(whole.domain, shared=False)
    builder.compute(top, roots(whole))
    lowering.write(builder, builder.loop(top, whole.domain), [whole], stores)
    of_row = {element.value: element for element in top.values if element.bound is None}
    for store in (store for store in lowering.stores if store not in stores):
        element = of_row[store.value]
        builder.store(top, store.target, element.index, top.values[element])
    return nest


def _in_sink_order(
    fusion: FusionOp,
    sink: MatmulOp,
    whole: Point,
    roots: Callable[[Point], list[Element]],
    taken: set[str],
) -> Point:
    """The whole domain, as the batch, the rows and the columns of the matmul."""
    epilogue = following([sink]) - {sink}
    while True:
        elements = Elements(fusion, whole.domain, taken)
        elements.may_refine = whole.domain
        try:
            found = elements.walk(roots(whole), lambda x: x.value.owner not in epilogue)
            break
        except Refine as refinement:
            whole = whole.within(refinement.parts[0])
    indices = (element.index for element in found if element.value is sink.result)
    orders = {matmul_order(Point(whole.domain, index), sink.array.shape) for index in indices}
    if len(orders) != 1 or (order := orders.pop()) is None:
        raise PassFailedException("a fusion must use each element of its last matmul once")
    axes = tuple((name, whole.domain.extents[name]) for group in order for name in group)
    return Point(replace(whole.domain, axes=axes), whole.index)
