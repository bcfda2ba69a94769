"""Packs the tables of a search that has many values, so that more of each fits in the cache."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.ir import SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.builder import Builder
from opc.dialects.elementwise import PointwiseOp
from opc.dialects.expr import ONE, ZERO
from opc.dialects.indexed import GatherOp
from opc.dialects.order import SearchsortedOp
from opc.dialects.reverse.barrier import BarrierOp
from opc.dialects.views import SliceOp

_LEAST_REUSE = 4
"""With this many values for each element of a table, a copy of it costs next to nothing."""


def pack(search: SearchsortedOp, likely: Mapping[str, int]) -> None:
    """The vector that is searched, and any like it that is then read once for each value."""
    table, size = search.inputs[0], search.array.size
    if table.rank != 1 or size.evaluate(likely) < _LEAST_REUSE * table.size.evaluate(likely):
        return
    readers, op = list[SearchsortedOp | GatherOp]([search]), search.next_op
    while op is not None and not isinstance(op, SearchsortedOp):
        if isinstance(op, GatherOp) and op.array.size == size:
            readers.append(op)
        op = op.next_op
    packed: dict[SSAValue, SSAValue] = {}
    for reader in readers:
        source = reader.operands[0]
        if array_of(source).shape != table.shape or not _is_spread(source):
            continue
        if source not in packed:
            (x,) = Builder.replacing(reader).wrap([source])
            # A barrier stores only what is no view, hence the padding.
            packed[source] = BarrierOp.of(x.pad(0, ZERO, ONE, 0)).narrow(0, ZERO, table.size).ssa
        reader.operands[0] = packed[source]


def _is_spread(value: SSAValue) -> bool:
    """Whether it is a slice that skips elements, or a function of one."""
    if array_of(value).dtype.is_custom:
        return False
    sources = value.owner.operands if isinstance(value.owner, PointwiseOp) else [value]
    return any(isinstance(x.owner, SliceOp) and abs(x.owner.step.data[0]) > 1 for x in sources)
