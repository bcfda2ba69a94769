"""The loops of a fusion without rows, all of which are parallel.

A concat splits a loop, and parts of the same extents then share one loop, and so share their
values: the two halves of GLU's gradient compute each sigmoid once.
"""

from __future__ import annotations

from xdsl.ir import Operation
from xdsl.utils.exceptions import PassFailedException

from opc.dialects.attributes import array_of
from opc.dialects.expr import apply, at_least
from opc.dialects.kernel import IfOp
from opc.dialects.matmul import MatmulOp
from opc.passes.analysis.domain import Point, in_matmul_order, matmul_order
from opc.passes.loops.fold_views import refinement
from opc.passes.loops.fold_views.elements import Element, Elements
from opc.passes.loops.fold_views.lowering import Lowering

_FEW_PARTS = 12
"""Up to this many, it is worth looking for cuts that hold at every size."""


def flat_nests(lowering: Lowering) -> list[Operation]:
    """Cuts near both ends of an axis, as in a stencil, are in a known order only if it is long.

    If so, the clean loops are for long axes, and short ones get a single loop with masks.
    """
    if (are_long := refinement.long_enough(lowering.fusion, lowering.facts)) is None:
        return _nests(lowering, lowering.parts(lowering.whole, lowering.stores))
    facts = lowering.facts.given(*are_long)
    clean = lowering.parts(Point.covering(lowering.walked, facts, lowering.names), lowering.stores)
    count = sum(map(len, clean))
    if count <= _FEW_PARTS:
        general = lowering.parts(lowering.whole, lowering.stores, budget=2 * count)
        if sum(map(len, general)) <= count:
            return _nests(lowering, general)
    is_short = at_least(apply("min", *(each.slack for each in are_long)), 0).negated()
    masked = lowering.parts(lowering.whole, lowering.stores, budget=0)
    return [
        IfOp.make(body=_nests(lowering, clean), that=are_long),
        IfOp.make(body=_nests(lowering, masked), that=(is_short,)),
    ]


def matmul_nests(lowering: Lowering) -> list[Operation]:
    return _nests(lowering, [[_in_matmul_order(lowering)]])


def _nests(lowering: Lowering, groups: list[list[Point]]) -> list[Operation]:
    nests: list[Operation] = []
    for points in groups:
        nest, builder, scope = lowering.start(points[0].domain)
        lowering.write(builder, scope, points, lowering.stores)
        nests.append(nest)
    return nests


def _in_matmul_order(lowering: Lowering) -> Point:
    """The whole domain, as the batch, the rows and the columns of the fusion's matmuls."""
    elements = Elements(lowering.fusion, lowering.whole.domain, lowering.names)

    def is_matmul(element: Element) -> bool:
        return isinstance(elements.producer(element), MatmulOp)

    roots = (store.element(lowering.whole, lowering.walked) for store in lowering.stores)
    orders = {
        matmul_order(Point(lowering.whole.domain, x.index), array_of(x.value).shape)
        for x in filter(is_matmul, elements.walk(roots, is_matmul))
    }
    if len(orders) != 1 or (order := orders.pop()) is None:
        raise PassFailedException("a fusion must use each element of its matmuls once, and in step")
    return in_matmul_order(lowering.whole, order, elements.fresh("row"))
