"""`graph.if`, and the errors that a branch may raise."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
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

from opc.dialects.attributes import Array, ArrayType, Conditions, Ints, Text, array_of
from opc.dialects.base import parse_operand
from opc.dialects.control.base import ControlOp, Statement, parse_types, print_types, yielded
from opc.dialects.expr import Condition
from opc.dialects.facts import Facts
from opc.dialects.function import YieldOp, function_of, verify_updates
from opc.runtime import errors
from opc.runtime.types.dtypes import BOOL

if TYPE_CHECKING:
    from xdsl.parser import Parser


@irdl_op_definition
class IfOp(ControlOp):
    """`graph.if %flag : f32[] {...} else {...}` runs one body, and gives what that yields.

    In place of a `bool[]` it may test sizes, as in `graph.if that [i >= 1]`. Its bodies then know
    the outcome, and so does what follows it if one of them raises.
    """

    name = "graph.if"

    flag = var_operand_def(ArrayType)
    chosen = var_result_def(ArrayType)
    that = opt_prop_def(Conditions)
    yes = region_def("single_block")
    no = region_def("single_block")

    def facts_in(self, body: Block, outside: Facts) -> Facts:
        conditions = self.that.data if self.that else ()
        if body is self.yes.block:
            return outside.given(*conditions)
        return outside.given(conditions[0].negated()) if len(conditions) == 1 else outside

    def facts_after(self, before: Facts) -> Facts:
        going_on = [body for body in self.bodies if not _always_raises(body)]
        return self.facts_in(going_on[0], before) if len(going_on) == 1 else before

    def verify_(self) -> None:
        if list(map(array_of, self.flag)) != ([] if self.that else [Array(BOOL)]):
            raise VerifyException(
                "graph.if tests either one bool[], or the conditions after `that`"
            )
        for body in self.bodies:
            if body.args:
                raise VerifyException("the bodies of graph.if take no arguments")
            self._expect_yield(body, list(map(array_of, self.chosen)))

    def print(self, printer: Printer) -> None:
        printer.print_string(f" that {self.that.bare()}" if self.that else " ")
        printer.print_list(self.flag, printer.print_ssa_value)
        print_types(printer, self)
        printer.print_region(self.yes)
        if self.chosen or len(self.no.block.ops) > 1:
            printer.print_string(" else ")
            printer.print_region(self.no)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        that = Conditions.parse_bare(parser) if parser.parse_optional_keyword("that") else None
        op = cls.make(
            [parse_operand(parser)] if that is None else [], parse_types(parser), that=that
        )
        op.add_region(parser.parse_region(()))
        has_else = parser.parse_optional_keyword("else")
        op.add_region(parser.parse_region(()) if has_else else Region(Block([YieldOp.make()])))
        return op


def make_if(
    test: SSAValue | Sequence[Condition], yes: Block, no: Block, *, at: LocationAttr | None = None
) -> IfOp:
    """Around two finished bodies."""
    flag, that = ([test], None) if isinstance(test, SSAValue) else ([], tuple(test))
    op = IfOp.make(flag, map(array_of, yielded(yes)), at=at, that=that)
    op.add_region(Region(yes))
    op.add_region(Region(no))
    return op


def _always_raises(body: Block) -> bool:
    return any(isinstance(op, RaiseOp) for op in body.ops)


@irdl_op_definition
class RaiseOp(Statement):
    """Ends the call with an exception: one of Python's own or of opc's, by name.

    The arguments that `updates` lists are left with these values, and the others as they were.
    """

    name = "graph.raise"
    MAY_NOT_RETURN: ClassVar[bool] = True

    values = var_operand_def(ArrayType)
    updates = opt_prop_def(Ints)
    error = prop_def(Text)
    message = opt_prop_def(Text)

    @property
    def updated(self) -> dict[int, SSAValue]:
        return dict(zip(self.updates.data if self.updates else (), self.values, strict=True))

    def verify_(self) -> None:
        kind = getattr(errors, self.error.data, None) or getattr(builtins, self.error.data, None)
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            raise VerifyException(f"{self.error.bare()} is not an exception of Python's or opc's")
        positions, func = self.updates.data if self.updates else (), function_of(self)
        if len(positions) != len(self.values) or not func.returns.updated.keys() >= set(positions):
            raise VerifyException(
                "graph.raise needs a value for each update, which graph.return must list too"
            )
        verify_updates(func, positions, self.values)


def make_check(
    test: SSAValue | Sequence[Condition],
    error: str,
    message: str,
    updated: dict[int, SSAValue] | None = None,
    *,
    at: LocationAttr | None = None,
) -> IfOp:
    """A branch that raises unless the test holds."""
    values, updates = list((updated or {}).values()), tuple(updated or ()) or None
    failure = RaiseOp.make(values, at=at, updates=updates, error=error, message=message)
    return make_if(test, Block([YieldOp.make()]), Block([failure, YieldOp.make()]), at=at)


def is_check(op: IfOp) -> bool:
    """Whether it does nothing if its test holds, and otherwise raises."""
    return not op.chosen and len(op.yes.block.ops) == 1 and _always_raises(op.no.block)
