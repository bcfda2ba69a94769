"""`graph.for` and `graph.while`."""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    var_operand_def,
    var_result_def,
)
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from opc.dialects.attributes import (
    Array,
    ArrayType,
    Flag,
    Size,
    Text,
    array_of,
    array_type,
    parse_expr,
    parse_name,
)
from opc.dialects.base import Range, parse_operand
from opc.dialects.control.base import ControlOp, listed, parse_types, print_types, yielded
from opc.dialects.expr import ZERO, Expr, apply
from opc.dialects.facts import Facts
from opc.runtime.types.dtypes import BOOL

if TYPE_CHECKING:
    from xdsl.parser import Parser

UNBOUNDED = 1 << 60
"""An extent that says nothing."""


class LoopOp(ControlOp, ABC):
    """Its body takes the carried values, and yields their next ones and then any to collect.

    The results are the last carried values, and then a stack of each collected value with one row
    for each iteration. `counted` names the number of iterations, for the operations after it.
    """

    initial = var_operand_def(ArrayType)
    final = var_result_def(ArrayType)
    index = prop_def(Text)
    counted = opt_prop_def(Text)
    body = region_def("single_block")

    @property
    def limit(self) -> Expr | None:
        """The most iterations that it may take. Below 0 it takes none."""
        return None

    @property
    def is_conditional(self) -> bool:
        """Whether it goes on only while its first carried value, a `bool[]`, holds."""
        return True

    @property
    def carried(self) -> Sequence[SSAValue]:
        return self.block.args

    @property
    def following(self) -> Sequence[SSAValue]:
        """The carried values of the next iteration."""
        return yielded(self.block)[: len(self.initial)]

    @property
    def collected(self) -> Sequence[SSAValue]:
        return yielded(self.block)[len(self.initial) :]

    @property
    def iterations(self) -> Expr | None:
        """How many it took, where a size can say."""
        counted = self.counted.data if self.counted else None
        return _iterations(self.limit, self.is_conditional, counted)

    def variables(self) -> Iterable[str]:
        return (self.index.data,)

    def defines(self) -> Iterable[str]:
        return (self.counted.data,) if self.counted else ()

    def ranges(self) -> Iterator[Range]:
        yield Range(self.index.data, self.limit)
        if self.counted:
            yield Range(self.counted.data, self.limit and apply("max", self.limit, ZERO) + 1)

    def facts_in(self, body: Block, outside: Facts) -> Facts:
        return outside if self.limit is None else outside.inside({self.index.data: self.limit})

    def verify_(self) -> None:
        arrays, count = list(map(array_of, self.initial)), len(self.initial)
        finals = list(map(array_of, self.final))
        if list(map(array_of, self.carried)) != arrays or finals[:count] != arrays:
            raise VerifyException(
                f"{self.name} carries ({listed(arrays)}), and must give those first"
            )
        if self.is_conditional and arrays[:1] != [Array(BOOL)]:
            raise VerifyException(f"the first value that {self.name} carries must be a bool[]")
        if any(x.shape[:1] != (self.iterations,) for x in finals[count:]):
            rows = "a name after `counted`" if self.iterations is None else self.iterations
            raise VerifyException(f"what {self.name} collects must have {rows} as its first size")
        self._expect_yield(
            self.block, [*arrays, *(Array(x.dtype, x.shape[1:]) for x in finals[count:])]
        )
        own = {*self.variables(), *self.defines()}
        if self.limit and self.limit.names & own:
            raise VerifyException(f"the count of {self.name} cannot use the names that it defines")
        for value in yielded(self.block):
            if any(size.names & own for size in array_of(value).shape):
                raise VerifyException(f"{self.name} must yield one shape in every iteration")

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.index.data}")
        if self.limit is not None:
            printer.print_string(f" < {self.limit}{' while' * self.is_conditional}")
        if self.initial:
            printer.print_string(" carries ")
            for position, (argument, value) in enumerate(
                zip(self.carried, self.initial, strict=True)
            ):
                printer.print_string(", " if position else "")
                printer.print_ssa_value(argument)
                printer.print_string(" = ")
                printer.print_ssa_value(value)
        if self.counted:
            printer.print_string(f" counted {self.counted.data}")
        print_types(printer, self)
        printer.print_region(self.body, print_entry_block_args=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, object] = {"index": parse_name(parser)}
        if cls is ForOp:
            parser.parse_punctuation("<", " and the number of iterations")
            properties["count"] = parse_expr(parser)
            properties["conditional"] = bool(parser.parse_optional_keyword("while")) or None

        def parse_carried() -> tuple[Parser.Argument, SSAValue]:
            argument = parser.parse_argument(expect_type=False)
            parser.parse_punctuation("=")
            value = parse_operand(parser)
            return argument.resolve(value.type), value

        carried = []
        if parser.parse_optional_keyword("carries"):
            carried = parser.parse_comma_separated_list(parser.Delimiter.NONE, parse_carried)
        if parser.parse_optional_keyword("counted"):
            properties["counted"] = parse_name(parser)
        initial = [value for _, value in carried]
        op = cls.make(initial, parse_types(parser), at=None, body=None, **properties)
        op.add_region(parser.parse_region([argument for argument, _ in carried]))
        return op


def _iterations(limit: Expr | None, is_conditional: bool, counted: str | None) -> Expr | None:
    if counted:
        return Expr.of(counted)
    return None if is_conditional or limit is None else limit


@irdl_op_definition
class ForOp(LoopOp):
    """`graph.for i < n carries %x = %start : f32[] {...}`; or `i < n while` if conditional."""

    name = "graph.for"

    count = prop_def(Size)
    conditional = opt_prop_def(Flag)

    @property
    def limit(self) -> Expr:
        return self.count.data

    @property
    def is_conditional(self) -> bool:
        return self.conditional is not None


@irdl_op_definition
class WhileOp(LoopOp):
    """`graph.while i carries %go = %first, %x = %start : bool[], f32[] {...}`"""

    name = "graph.while"
    MAY_NOT_RETURN: ClassVar[bool] = True


def make_loop(
    index: str,
    limit: Expr | None,
    initial: Sequence[SSAValue],
    body: Block,
    *,
    is_conditional: bool = False,
    counted: str | None = None,
    at: LocationAttr | None = None,
) -> LoopOp:
    """Around a finished body. With no limit it is a `graph.while`, which is always conditional."""
    arrays, rows = list(map(array_of, yielded(body))), _iterations(limit, is_conditional, counted)
    for position in range(len(initial), len(arrays)):
        assert rows is not None, "a conditional loop that collects needs `counted`"
        arrays[position] = Array(arrays[position].dtype, (rows, *arrays[position].shape))
    op: LoopOp
    if limit is None:
        op = WhileOp.make(initial, arrays, at=at, index=index, counted=counted)
    else:
        conditional = is_conditional or None
        op = ForOp.make(
            initial,
            arrays,
            at=at,
            index=index,
            counted=counted,
            count=limit,
            conditional=conditional,
        )
    op.add_region(Region(body))
    return op


def new_body(carried: Iterable[Array] = ()) -> Block:
    return Block(arg_types=list(map(array_type, carried)))
