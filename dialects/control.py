"""Loops and branches, the names that they and data give to sizes, and errors at run time.

A body may use any value and any name from around it. Nothing that it defines is seen after it.
"""

from __future__ import annotations

import builtins
from abc import ABC
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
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
    Conditions,
    Flag,
    Ints,
    Size,
    Text,
    array_of,
    array_type,
    parse_expr,
    parse_name,
)
from opc.dialects.base import Op, Range, Stage, parse_operand
from opc.dialects.expr import ZERO, Condition, Expr, apply, at_least
from opc.dialects.facts import Facts
from opc.dialects.function import YieldOp, function_of, verify_updates
from opc.runtime import errors
from opc.runtime.types.dtypes import BOOL, I64

if TYPE_CHECKING:
    from xdsl.parser import Parser

UNBOUNDED = 1 << 60
"""An extent that says nothing."""


class _Statement(Op, ABC):
    """Unlike a pure operation, it has a fixed place among the others of its kind."""

    STAGES: ClassVar[tuple[Stage, ...]] = ("graph", "fused")

    @property
    def since(self) -> int:
        return 4


class ControlOp(_Statement, ABC):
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
        return any(isinstance(op, RaiseOp | WhileOp) for op in self.walk())

    def facts_in(self, body: Block, outside: Facts) -> Facts:
        raise NotImplementedError

    def _expect_yield(self, body: Block, arrays: Sequence[Array]) -> None:
        if not isinstance(body.last_op, YieldOp):
            raise VerifyException(f"each body of {self.name} must end with graph.yield")
        if (found := list(map(array_of, yielded(body)))) != list(arrays):
            raise VerifyException(
                f"{self.name} must yield ({_listed(arrays)}), not ({_listed(found)})"
            )


def yielded(body: Block) -> Sequence[SSAValue]:
    assert body.last_op is not None
    return body.last_op.operands


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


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
                f"{self.name} carries ({_listed(arrays)}), and must give those first"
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
        _print_types(printer, self)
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
        op = cls.make(initial, _parse_types(parser), at=None, body=None, **properties)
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
        _print_types(printer, self)
        printer.print_region(self.yes)
        if self.chosen or len(self.no.block.ops) > 1:
            printer.print_string(" else ")
            printer.print_region(self.no)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        that = Conditions.parse_bare(parser) if parser.parse_optional_keyword("that") else None
        op = cls.make(
            [parse_operand(parser)] if that is None else [], _parse_types(parser), that=that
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


def _print_types(printer: Printer, op: Operation) -> None:
    types = f" : {_listed(map(array_of, op.results))}" if op.results else ""
    printer.print_string(f"{types} ")


def _parse_types(parser: Parser) -> list[Array]:
    if not parser.parse_optional_punctuation(":"):
        return []
    return parser.parse_comma_separated_list(
        parser.Delimiter.NONE, lambda: ArrayType.parse_bare(parser)
    )


class Binding(Op, ABC):
    """Lets the sizes after it use an `i64[]` by name.

    With `clamp`, the name is the nearest number from 0 to that size, which is not negative.
    """

    value = operand_def(ArrayType)
    named = prop_def(Text)
    clamp = opt_prop_def(Size)

    def defines(self) -> Iterable[str]:
        return (self.named.data,)

    def ranges(self) -> Iterator[Range]:
        extent = self.clamp.data + 1 if self.clamp else None
        yield Range(self.named.data, extent, is_signed=extent is None)

    def facts_after(self, before: Facts) -> Facts:
        if self.clamp:
            return before.inside({self.named.data: self.clamp.data + 1})
        return Facts(before.signed | {self.named.data}, before.known, before.extents)

    def requirements(self) -> Iterable[Condition]:
        return [at_least(self.clamp.data, 0)] if self.clamp else []

    def verify_(self) -> None:
        if array_of(self.value) != Array(I64):
            raise VerifyException(f"{self.name} takes an i64[]")
        if not (self.named.data.isascii() and self.named.data.isidentifier()):
            raise VerifyException(f"{self.name} needs a name such as k, not {self.named.bare()}")
        if self.clamp and self.named.data in self.clamp.data.names:
            raise VerifyException(f"the clamp of {self.name} cannot use the name that it defines")


@irdl_op_definition
class BindOp(Binding, _Statement):
    name = "graph.bind"


@irdl_op_definition
class RaiseOp(_Statement):
    """Ends the call with an exception: one of Python's own or of opc's, by name.

    The arguments that `updates` lists are left with these values, and the others as they were.
    """

    name = "graph.raise"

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


def with_facts(block: Block, facts: Facts) -> Iterator[tuple[Op, Facts]]:
    """Each operation of a block and of the bodies in it, with all that is known just before it."""
    for op in list(block.ops):
        assert isinstance(op, Op)
        yield op, facts
        if isinstance(op, ControlOp):
            for body in op.bodies:
                yield from with_facts(body, op.facts_in(body, facts))
        facts = op.facts_after(facts)


OPERATIONS = (ForOp, WhileOp, IfOp, BindOp, RaiseOp)
