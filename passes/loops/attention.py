"""Finds the loops of a fusion whose rows sweep over attention's scores."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from xdsl.utils.exceptions import PassFailedException

from opc.dialects.function import FusionOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import ReduceOp
from opc.passes.analysis.domain import Point, matmul_order
from opc.passes.analysis.scores import following
from opc.passes.loops.elements import Element, Elements, Refine


def matmul_of_rows(fusion: FusionOp) -> MatmulOp | None:
    """The one that no sweep holds."""
    for op in fusion.block.ops:
        if isinstance(op, MatmulOp):
            if not any(isinstance(later, MatmulOp | ReduceOp) for later in following([op]) - {op}):
                return op
    return None


def in_sink_order(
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
