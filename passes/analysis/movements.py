"""The operations that only move elements, between where those are computed and where they are read.

A conversion can go at either end of them.
"""

from __future__ import annotations

from collections.abc import Mapping

import networkx as nx
from xdsl.ir import SSAValue

from opc.dialects.attributes import Array
from opc.dialects.builder import Builder, Value
from opc.dialects.indexed import GatherOp
from opc.dialects.views import ConcatOp, ViewOp

_Movement = ViewOp | ConcatOp | GatherOp


class Movements:
    """All those that lead to one value."""

    def __init__(self, value: SSAValue) -> None:
        self.value = value
        flow: nx.DiGraph[SSAValue] = nx.DiGraph()
        flow.add_node(value)
        pending = [value]
        while pending:
            if isinstance(op := pending.pop().owner, _Movement):
                moved = op.operands[:1] if isinstance(op, GatherOp) else op.operands
                pending += (x for x in moved if x not in flow)
                flow.add_edges_from((x, op.result) for x in moved)
        order = list(nx.topological_sort(flow))
        self.ops = [x.owner for x in order if isinstance(x.owner, _Movement)]
        self.sources = [x for x in order if not isinstance(x.owner, _Movement)]

    def repeated(self, sources: Mapping[SSAValue, SSAValue]) -> SSAValue:
        """The value as it comes from other sources. Each copy stands beside its original."""
        values = dict(sources)
        for op in self.ops:
            builder = Builder.replacing(op)
            operands = [Value(builder, values.get(x, x)) for x in op.operands]
            array = Array(operands[0].dtype, op.array.shape)
            values[op.result] = builder.remake(op, operands, array).ssa
        return values[self.value]
