"""Which values and names differ between the members of a batch, and which operations diverge.

An operation **diverges** if its sizes or its path differ. It then runs in a loop over the batch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from xdsl.ir import Operation, Region, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import Op, PureOp
from opc.dialects.control import ControlOp, IfOp, LoopOp, is_check
from opc.dialects.function import YieldOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.nn.products import AttentionOp, LinearOp
from opc.dialects.reverse.activity import forwarded, reachable
from opc.dialects.reverse.notes import CustomRule
from opc.dialects.reverse.updates import Write

Node = SSAValue | str | Operation | Region
"""A value or a name that varies, an operation that diverges, or a region that holds one."""


def names_in(op: Op) -> set[str]:
    sizes = (size for x in op.operands for size in array_of(x).shape)
    return {name for size in (*op.expressions(), *sizes) for name in size.names}


def checks_flag(op: Operation) -> bool:
    """Whether all that it does is raise unless a flag holds. That can be tested for all at once."""
    return isinstance(op, IfOp) and bool(op.flag) and is_check(op) and len(op.no.block.ops) == 2


class Variation:
    def __init__(
        self,
        ops: Sequence[Operation],
        mapped: Iterable[Node],
        rules: Mapping[SSAValue, CustomRule],
    ) -> None:
        self._implies: dict[Node, list[Node]] = defaultdict(list)
        for op in (inner for outer in ops for inner in outer.walk()):
            assert isinstance(op, Op)
            self._add(op)
            # A rule takes all of its cotangents at once, each of them for one member.
            for result in op.results:
                if rule := rules.get(result):
                    for x in (*rule.inputs, *rule.saved, *rule.outputs):
                        self._implies[x].append(result)
        self._varying: set[Node] = reachable(mapped, self._implies.__getitem__)

    def _add(self, op: Op) -> None:
        implies, deciding = self._implies, list[Node](names_in(op))
        implies[op] += (*op.results, *op.defines())
        if isinstance(op, PureOp) and not any(op.defines()):
            for x in op.operands:
                implies[x] += op.results
        elif isinstance(op, LoopOp):
            deciding += op.carried[: op.is_conditional]
        elif not (isinstance(op, YieldOp) or checks_flag(op)):
            deciding += op.operands
        for node in deciding:
            implies[node].append(op)
        if isinstance(op, ControlOp):
            self._add_bodies(op)

    def _add_bodies(self, op: ControlOp) -> None:
        """One that holds a divergent operation diverges too, unless its matmuls would gain more.

        Each loop over the batch copies the arrays that it updates, so those must be outermost.
        """
        implies, own = self._implies, op.regions[0]
        for value, sources in forwarded(op):
            implies[own].append(value)
            for source in sources:
                implies[source].append(value)
        has_matmul = any(isinstance(x, MatmulOp | LinearOp | AttentionOp) for x in op.walk())
        for inner in (x for body in op.bodies for x in body.ops):
            stays = has_matmul and not any(isinstance(x, Write) for x in inner.walk())
            implies[inner].append(own if stays else op)
            for region in inner.regions[:1]:
                implies[region].append(own)

    def __contains__(self, node: object) -> bool:
        return node in self._varying

    def touches(self, op: Operation) -> bool:
        """Whether anything in it varies."""
        return any(x in self for y in op.walk() for x in (y, *y.operands, *y.results))

    def is_ragged(self, value: SSAValue) -> bool:
        return any(name in self for size in array_of(value).shape for name in size.names)

    def diverge(self, op: Operation) -> None:
        """For one that has to run in a loop over the batch for the sake of others."""

        def following(node: Node) -> list[Node]:
            return [x for x in self._implies[node] if x not in self._varying]

        self._varying |= reachable([op], following)
