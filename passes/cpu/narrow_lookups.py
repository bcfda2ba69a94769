"""An index is an `i64`, so a loop that looks in a table gets half the lanes that it could fill.

Often the index has a small range: a byte's value, or the place that a binary search has come to.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import Array, array_of, array_type
from opc.dialects.elementwise import CastOp, ElementwiseOp, WhereOp
from opc.dialects.function import FuncOp
from opc.dialects.kernel import IndexOp, ParallelOp, accesses, launches
from opc.dialects.sources import NEAR, FullOp, SizeOp
from opc.passes.base import FunctionPass
from opc.runtime.types.dtypes import BOOL, I32, I64

_Range = tuple[int, int]

_EXTREME_AT_THE_ENDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "minimum": min,
    "maximum": max,
}


@dataclass(frozen=True)
class NarrowLookups(FunctionPass):
    """Computes indices in 32 bits, where that leaves a loop with nothing wider."""

    name = "narrow-lookups"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        for launch in (launch for launch in launches(func) if not launch.inlined):
            for nest in [op for op in launch.walk() if isinstance(op, ParallelOp) and _gains(op)]:
                ranges: dict[SSAValue, _Range] = {}
                for op in nest.block.ops:
                    if found := _range(op, ranges):
                        ranges[op.results[0]] = found
                users = (use.operation for value in ranges for use in value.uses)
                if all(_takes_narrow(op, ranges) for op in users):
                    for value in ranges:
                        Rewriter.replace_value_with_new_type(value, array_type(Array(I32)))


def _gains(nest: ParallelOp) -> bool:
    ops = list(nest.block.ops)
    if any(op.regions for op in ops) or not any(isinstance(op, IndexOp) for op in ops):
        return False
    return all(op.element.dtype.size <= I32.size for op in accesses(nest))


def _range(op: Operation, ranges: dict[SSAValue, _Range]) -> _Range | None:
    """That of an `i64` result, if 32 bits hold it."""
    if len(op.results) != 1 or array_of(op.results[0]).dtype is not I64:
        return None
    known = [ranges[x] for x in op.operands if x in ranges]
    match op:
        case FullOp():
            ends = [op.scalar().item()]
        case SizeOp() if op.value.data.is_constant and abs(op.value.data.offset) < NEAR:
            ends = [op.value.data.offset]
        case CastOp() if (given := op.inputs[0].dtype).kind in "biu":
            ends = [0, 1] if given is BOOL else list(given.limits)
        case WhereOp() if len(known) == 2:
            ends = [*known[0], *known[1]]
        case ElementwiseOp() if len(known) == 2 and op.row.name in _EXTREME_AT_THE_ENDS:
            ends = [_EXTREME_AT_THE_ENDS[op.row.name](*pair) for pair in product(*known)]
        case _:
            return None
    low, high = I32.limits
    return (min(ends), max(ends)) if low <= min(ends) and max(ends) <= high else None


def _takes_narrow(op: Operation, ranges: dict[SSAValue, _Range]) -> bool:
    if isinstance(op, IndexOp):
        return op.bound.data.is_constant and op.bound.data.offset < NEAR
    if isinstance(op, ElementwiseOp) and op.row.predicate:
        return all(x in ranges for x in op.operands)
    is_cast = isinstance(op, CastOp) and not op.array.dtype.is_custom
    return is_cast or any(x in ranges for x in op.results)
