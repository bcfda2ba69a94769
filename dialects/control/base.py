"""What loops and branches share."""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar

from xdsl.ir import Block, Operation, SSAValue
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from opc.dialects.attributes import Array, ArrayType, array_of
from opc.dialects.base import Op, Stage
from opc.dialects.facts import Facts
from opc.dialects.function import YieldOp

if TYPE_CHECKING:
    from xdsl.parser import Parser


class Statement(Op, ABC):
    """Unlike a pure operation, it has a fixed place among the others of its kind."""

    STAGES: ClassVar[tuple[Stage, ...]] = ("graph", "fused")
    MAY_NOT_RETURN: ClassVar[bool] = False

    @property
    def since(self) -> int:
        return 4


class ControlOp(Statement, ABC):
    """Each of its bodies ends with a `graph.yield`."""

    HAS_BODIES: ClassVar[bool] = True

    @property
    def bodies(self) -> list[Block]:
        return [region.block for region in self.regions]

    def captured(self) -> list[SSAValue]:
        """The values from around it that its bodies use."""
        ops = [op for body in self.bodies for op in body.walk()]
        inside = {*self.bodies, *ops, *(r.block for op in ops for r in op.regions)}
        used = dict.fromkeys(x for op in ops for x in op.operands)
        return [x for x in used if x.owner not in inside]

    @property
    def has_effects(self) -> bool:
        """Whether it may raise or never end, and so must run even if its results are unused."""
        return any(isinstance(op, Statement) and op.MAY_NOT_RETURN for op in self.walk())

    def facts_in(self, body: Block, outside: Facts) -> Facts:
        raise NotImplementedError

    def _expect_yield(self, body: Block, arrays: Sequence[Array]) -> None:
        if not isinstance(body.last_op, YieldOp):
            raise VerifyException(f"each body of {self.name} must end with graph.yield")
        if (found := list(map(array_of, yielded(body)))) != list(arrays):
            raise VerifyException(
                f"{self.name} must yield ({listed(arrays)}), not ({listed(found)})"
            )


def yielded(body: Block) -> Sequence[SSAValue]:
    assert body.last_op is not None
    return body.last_op.operands


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def print_types(printer: Printer, op: Operation) -> None:
    types = f" : {listed(map(array_of, op.results))}" if op.results else ""
    printer.print_string(f"{types} ")


def parse_types(parser: Parser) -> list[Array]:
    if not parser.parse_optional_punctuation(":"):
        return []
    return parser.parse_comma_separated_list(
        parser.Delimiter.NONE, lambda: ArrayType.parse_bare(parser)
    )
