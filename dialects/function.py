"""The function that holds a program at every stage, and the operations that structure it."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.printer import Printer
from xdsl.traits import HasParent, IsolatedFromAbove, IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from opc.dialects.attributes import (
    ArrayType,
    Conditions,
    Exprs,
    Flag,
    Int,
    Ints,
    Number,
    Text,
    Texts,
    array_of,
)
from opc.dialects.base import STAGES, Op, Range, Stage, merged, statements
from opc.dialects.expr import Condition, Expr, dense_strides
from opc.dialects.facts import Facts
from opc.dialects.signature import (
    Hints,
    Parameter,
    Parameters,
    bindings,
    claim_name,
    fresh_name,
    own_strides,
    unbound_names,
)
from opc.dialects.sources import ConstantOp, resources

if TYPE_CHECKING:
    from xdsl.parser import Parser

VERSION = 6
"""The newest of the `graph` stage's text, which is a stored format. See `Op.since`."""

COMPLEX_SINCE = 5

_STAGE = "graph.stage"

DEFAULT_HINT = 1024
_IMPLAUSIBLE = 1 << 36
"""A limit this large only stands for none."""


@irdl_op_definition
class FuncOp(Op):
    name = "graph.func"
    title = prop_def(Text)
    version = prop_def(Int)
    parameters = prop_def(Parameters)
    hints = opt_prop_def(Hints)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), HasParent(ModuleOp))

    @classmethod
    def declare(cls, title: str, parameters: Sequence[Parameter]) -> Self:
        """A function with an empty body."""
        func = cls.make(body=(), title=title, version=1, parameters=tuple(parameters))
        for position, parameter in enumerate(parameters):
            func.block.insert_arg(ArrayType(parameter.array), position).name_hint = parameter.name
        return func

    @property
    def returns(self) -> ReturnOp:
        assert isinstance(self.block.last_op, ReturnOp)
        return self.block.last_op

    def outputs(self) -> list[Parameter]:
        """The results and then the updated arguments, described like parameters."""
        strided = set(self.returns.strided.data if self.returns.strided else ())
        taken = {parameter.name for parameter in self.parameters.data}
        given = {binding.name for binding in bindings(self.parameters.data if strided else ())}
        outputs = []
        for position, value in enumerate(results := self.returns.returned):
            name = fresh_name("out" if len(results) == 1 else f"out{position}", taken)
            # A result whose shape depends on data is made as the program runs, in C order.
            is_free = position in strided and all(n.names <= given for n in array_of(value).shape)
            layout = own_strides(name, array_of(value).rank) if is_free else ()
            outputs.append(Parameter(name, array_of(value), layout=layout or None))
            taken.add(name)
        for position, value in self.returns.updated.items():
            old = self.parameters.data[position]
            name = fresh_name(f"new_{old.name}", taken)
            outputs.append(Parameter(name, array_of(value), layout=old.layout))
            taken.add(name)
        return outputs

    def names(self) -> dict[str, bool]:
        """Every name that a call gives a value to, and whether it can be negative."""
        names = {b.name: b.source.of != "shape" for b in bindings(self.parameters.data)}
        results = self.outputs()[: len(self.returns.returned)] if self.returns.strided else ()
        strides = (stride for output in results for stride in output.layout or ())
        return names | dict.fromkeys(map(str, strides), True)

    def blocks(self) -> list[Block]:
        """Its body, and that of each loop and branch, outermost first."""
        nested = (r.block for op in statements(self.block) if op.HAS_BODIES for r in op.regions)
        return [self.block, *nested]

    def inner_names(self) -> dict[str, Range]:
        """Those that its loops and its data define."""
        return merged(own for op in statements(self.block) for own in op.ranges())

    def guards(self) -> list[Condition]:
        return [c for op in self.block.ops if isinstance(op, GuardOp) for c in op.that.data]

    def signs(self) -> Facts:
        """What is known of the names before any guard is checked."""
        inner = self.inner_names().values()
        signed = [name for name, is_signed in self.names().items() if is_signed]
        signed += (each.name for each in inner if each.is_signed)
        return Facts(signed, (), {name: extent for name, extent, _ in inner if extent is not None})

    def facts(self) -> Facts:
        return self.signs().given(*self.guards())

    def likely_values(self) -> dict[str, int]:
        """A value for every name: its hint, or else a large size or the stride of C order."""
        hinted = dict(self.hints.data) if self.hints else {}
        values = {name: 1 if signed else DEFAULT_HINT for name, signed in self.names().items()}
        values |= hinted
        for parameter in (*self.parameters.data, *self.outputs()):
            dense = dense_strides(parameter.array.shape, parameter.array.dtype.size)
            for stride, usual in zip(parameter.layout or dense, dense, strict=True):
                if stride.name and stride.name not in hinted and stride != usual:
                    values[stride.name] = usual.evaluate(values)
        for name, extent, _ in self.inner_names().values():
            if name not in hinted and extent is not None:
                half = max(extent.evaluate(defaultdict(int, values)) // 2, 0)
                values[name] = half if half < _IMPLAUSIBLE else DEFAULT_HINT
            values.setdefault(name, DEFAULT_HINT)
        return values

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.title.data)
        with printer.in_parens():
            for position, parameter in enumerate(self.parameters.data):
                printer.print_string(", " if position else "")
                printer.print_ssa_value(self.block.args[position])
                printer.print_string(f": {parameter}")
        # The oldest that will do, so that an older opc reads all that it can.
        needed = [*map(_version_for, statements(self.block))]
        needed += (COMPLEX_SINCE for p in self.parameters.data if p.array.dtype.is_complex)
        printer.print_string(f" version {max(self.version.data, max(needed, default=1))} ")
        if self.hints:
            printer.print_string(f"hints {self.hints.bare()} ")
        printer.print_region(self.body, print_entry_block_args=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        title = parser.parse_symbol_name().data
        parameters: list[Parameter] = []

        def parse_argument() -> Parser.Argument:
            argument = parser.parse_argument(expect_type=False)
            parser.parse_punctuation(":")
            name = fresh_name(argument.name.text, [parameter.name for parameter in parameters])
            parameters.append(Parameter.parse(name, parser))
            return argument.resolve(ArrayType(parameters[-1].array))

        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_argument)
        # Checked before the body, whose syntax a later version may have changed.
        version = parser.parse_integer() if parser.parse_optional_keyword("version") else 1
        if problem := _version_problem(version):
            parser.raise_error(problem)
        hints = Hints.parse_bare(parser) if parser.parse_optional_keyword("hints") else None
        func = cls.make(title=title, version=version, parameters=tuple(parameters), hints=hints)
        func.add_region(parser.parse_region(arguments))
        for op in statements(func.body.blocks[0]):
            if (needed := _version_for(op)) > version:
                parser.raise_error(f"this {op.name} needs `version {needed}` after the arguments")
        for value, parameter in zip(func.body.blocks[0].args, parameters, strict=True):
            value.name_hint = parameter.name
        return func

    def verify_(self) -> None:
        parameters = self.parameters.data
        if problem := _version_problem(self.version.data):
            raise VerifyException(problem)
        if [arg.type for arg in self.block.args] != [ArrayType(p.array) for p in parameters]:
            raise VerifyException("the block's arguments must have the types of the parameters")
        if not isinstance(self.block.last_op, ReturnOp):
            raise VerifyException("a function must end with graph.return")
        self.returns.verify_()
        if unbound := unbound_names(parameters):
            raise VerifyException(
                f"no argument reveals the value of {', '.join(sorted(unbound))}; "
                "each name must be a whole axis somewhere, or a linear part of one"
            )
        _verify_scope(self.body, set(self.names()), set())
        module = self.parent_op()
        assert isinstance(module, ModuleOp)
        stage, stored = stage_of(module), resources(module)
        for op in statements(self.block):
            if stage not in op.STAGES:
                raise VerifyException(
                    f"{op.name} is not part of stage {stage}, which the module is at; another "
                    'stage starts with `builtin.module attributes {graph.stage = "..."}`'
                )
            # While opc compiles, the constants' data is kept outside the module.
            if isinstance(op, ConstantOp) and (resource := stored.get(op.key.data)):
                if resource.type.data != op.array:
                    raise VerifyException(f"the resource {op.key.bare()} must have type {op.array}")
        if self.returns.in_place and stage != "kernel":
            raise VerifyException(f"in_place is not part of stage {stage}; leave it out")


def has_complex_values(op: Operation) -> bool:
    return any(array_of(x).dtype.is_complex for x in (*op.operands, *op.results))


def _version_for(op: Op) -> int:
    if has_complex_values(op):
        return max(op.since, COMPLEX_SINCE)
    return max(op.since, 3 if any(expr.has_mod for expr in op.expressions()) else 1)


def _version_problem(version: int) -> str | None:
    if 1 <= version <= VERSION:
        return None
    return f"this opc reads graph text up to version {VERSION}, not {version}; upgrade opc"


def _verify_scope(region: Region, names: set[str], values: set[SSAValue]) -> None:
    """Every value and every name is defined before it is used, which xDSL does not check."""
    defined: list[SSAValue] = list(region.block.args)
    values.update(defined)
    for op in region.ops:
        is_graph = op.name.startswith("graph.")
        if not isinstance(op, Op):
            raise VerifyException(f"{op.name} is not one of opc's operations")
        if not values.issuperset(op.operands):
            raise VerifyException(f"{op.name} uses a value before it is defined")
        if reused := names.intersection(each.name for each in op.ranges() if is_graph):
            raise VerifyException(f"{op.name} defines {min(reused)}, which has a meaning already")
        inner = names.union(variables) if (variables := op.variables()) else names
        used = {name for expr in op.expressions() for name in expr.names}
        if unknown := used.difference(inner, op.defines()):
            raise VerifyException(f"{op.name} uses {min(unknown)}, which no argument defines")
        for nested in op.regions:
            _verify_scope(nested, inner, values)
        names = names.union(later) if (later := op.defines()) else names
        values.update(op.results)
        defined += op.results
    values.difference_update(defined)


@irdl_op_definition
class ReturnOp(Op):
    """Results are contiguous in C order, except that those listed in `strided` take any strides.

    The last values are not results but the new elements of the arguments listed in `updates`. A
    function that is `in_place`, at stage `kernel`, finds their old elements in the same buffers.
    """

    name = "graph.return"
    STAGES: ClassVar[tuple[Stage, ...]] = STAGES
    values = var_operand_def(ArrayType)
    strided = opt_prop_def(Ints)
    updates = opt_prop_def(Ints)
    in_place = opt_prop_def(Flag)
    traits = traits_def(IsTerminator(), HasParent(FuncOp))

    @property
    def returned(self) -> Sequence[SSAValue]:
        return self.values[: len(self.values) - len(self.updates.data if self.updates else ())]

    @property
    def updated(self) -> dict[int, SSAValue]:
        """The new value of each updated argument, by the argument's position."""
        positions = self.updates.data if self.updates else ()
        return dict(zip(positions, self.values[len(self.returned) :], strict=True))

    def verify_(self) -> None:
        positions = self.updates.data if self.updates else ()
        verify_updates(function_of(self), positions, self.values)


def verify_updates(func: FuncOp, positions: Sequence[int], values: Sequence[SSAValue]) -> None:
    """The last of the values are the new elements of those arguments."""
    arrays = {k: p.array for k, p in enumerate(func.parameters.data) if not p.weak}
    if len(arrays.keys() & positions) != len(positions) or len(positions) > len(values):
        raise VerifyException("updates must list distinct array arguments, each with a value")
    for position, value in zip(reversed(positions), reversed(values), strict=False):
        if array_of(value) != arrays[position]:
            raise VerifyException(
                f"argument {position} is {arrays[position]}, and cannot be updated with "
                f"{array_of(value)}"
            )


@irdl_op_definition
class GuardOp(Op):
    """The program is valid only for sizes that meet these conditions."""

    name = "graph.guard"
    STAGES: ClassVar[tuple[Stage, ...]] = STAGES
    that = prop_def(Conditions)
    why = opt_prop_def(Text)
    traits = traits_def(HasParent(FuncOp))

    def facts_after(self, before: Facts) -> Facts:
        return before.given(*self.that.data)

    def verify_(self) -> None:
        used = {name for expr in self.expressions() for name in expr.names}
        if late := used - function_of(self).names().keys():
            raise VerifyException(f"a guard is checked first, and cannot wait for {min(late)}")


def _identical(a: float, b: float) -> bool:
    return repr(a) == repr(b)


SCALAR_TESTS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "is": _identical,
}


@irdl_op_definition
class GuardScalarOp(Op):
    """The program is valid only where comparing a `float` parameter with `value` gives `outcome`.

    The test `is` tells 0.0 from -0.0, and takes NaN for itself. Of a `complex` parameter it tests
    the real part, or with `imag` the other.
    """

    name = "graph.guard_scalar"
    STAGES: ClassVar[tuple[Stage, ...]] = STAGES
    scalar = operand_def(ArrayType)
    test = prop_def(Text)
    value = prop_def(Number)
    outcome = prop_def(Number)
    imag = opt_prop_def(Flag)
    traits = traits_def(HasParent(FuncOp))

    @property
    def attribute(self) -> str:
        """What follows the parameter's name, in Python."""
        return (".imag" if self.imag else ".real") * array_of(self.scalar).dtype.is_complex

    def holds(self, scalar: complex) -> bool:
        part = scalar.imag if self.imag else scalar.real
        return SCALAR_TESTS[self.test.data](part, float(self.value.value)) == self.outcome.value

    def verify_(self) -> None:
        func = self.parent_op()
        assert isinstance(func, FuncOp)
        parameters = zip(func.block.args, func.parameters.data, strict=False)
        kinds = ("complex",) if self.imag else ("float", "complex")
        if self.scalar not in [arg for arg, parameter in parameters if parameter.weak in kinds]:
            raise VerifyException("graph.guard_scalar tests a float parameter, or a complex's part")
        if self.test.data not in SCALAR_TESTS:
            raise VerifyException(f"the test must be one of {', '.join(SCALAR_TESTS)}")
        if not isinstance(self.value.value, float) or not isinstance(self.outcome.value, bool):
            raise VerifyException("the value must be a float, and the outcome true or false")


@irdl_op_definition
class FusionOp(Op):
    """One kernel. What it yields is stored; everything else in it is recomputed where needed.

    It walks the shape `over`, by default that of its first result. Leaving out sizes of 1, each
    result has that shape or the start of it. With `rows`, only that many axes are parallel, and the
    others are swept within each row, as reductions are. Without, a result may instead be a few
    times as long on one axis, and each step then stores an element of each of its sections.

    With `rows` and a matmul it is attention. A result may then have one element for each row of its
    last matmul, in whatever order.
    """

    name = "graph.fusion"
    STAGES: ClassVar[tuple[Stage, ...]] = ("fused",)
    stored = var_result_def(ArrayType)
    over = opt_prop_def(Exprs)
    rows = opt_prop_def(Int)
    notes = opt_prop_def(Texts)
    """Why this kernel is not part of another."""
    body = region_def("single_block")
    traits = traits_def(Pure())

    @property
    def walked(self) -> tuple[Expr, ...]:
        return self.over.data if self.over else array_of(self.results[0]).shape

    @property
    def yielded(self) -> Sequence[SSAValue]:
        assert self.block.last_op is not None
        return self.block.last_op.operands

    def verify_(self) -> None:
        if not isinstance(self.block.last_op, YieldOp):
            raise VerifyException("graph.fusion must end with graph.yield")
        if tuple(value.type for value in self.yielded) != self.result_types:
            raise VerifyException("graph.fusion must yield values of its result types")
        if not self.over and len({array_of(value).shape for value in self.yielded}) != 1:
            raise VerifyException("the results of a graph.fusion share one shape, or it has `over`")


@irdl_op_definition
class YieldOp(Op):
    name = "graph.yield"
    STAGES: ClassVar[tuple[Stage, ...]] = ("graph", "fused")
    values = var_operand_def(ArrayType)
    traits = traits_def(IsTerminator(), Pure())


def fresh_names(block: Block) -> Callable[[str], str]:
    taken: set[str] = set()

    def fresh(wanted: str) -> str:
        if not taken:
            assert block.first_op is not None
            func = function_of(block.first_op)
            taken.update(func.names(), func.inner_names())
        return claim_name(wanted, taken)

    return fresh


def function_of(op: Operation) -> FuncOp:
    while not isinstance(op, FuncOp):
        if (parent := op.parent_op()) is None:
            raise VerifyException(f"{op.name} must be inside a graph.func")
        op = parent
    return op


def stage_of(module: ModuleOp) -> Stage:
    """A module that does not say is at stage `graph`."""
    said = module.attributes.get(_STAGE, StringAttr("graph"))
    for stage in STAGES:
        if said == StringAttr(stage):
            return stage
    raise VerifyException(f"{_STAGE} must be one of {', '.join(STAGES)}, not {said}")


def set_stage(module: ModuleOp, stage: Stage) -> None:
    module.attributes[_STAGE] = StringAttr(stage)


def functions(module: ModuleOp) -> list[FuncOp]:
    return [op for op in module.ops if isinstance(op, FuncOp)]


OPERATIONS = (FuncOp, ReturnOp, GuardOp, GuardScalarOp, FusionOp, YieldOp)
