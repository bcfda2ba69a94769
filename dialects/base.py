"""What all of opc's operations share: one syntax, and one way to be built and checked."""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    NoReturn,
    Self,
    TypeAlias,
    get_args,
)

from numpy.typing import NDArray
from xdsl.dialects.builtin import FileLineColLoc, LocationAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.irdl import BaseAttr, IRDLOperation, OptPropertyDef, result_def, traits_def
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from opc.dialects.attributes import Array, ArrayType, Bare, Change, Nominal, array_of, array_type
from opc.dialects.batch import Batch, Batched
from opc.dialects.expr import Condition, Expr
from opc.dialects.facts import Facts
from opc.runtime.errors import Error, TraceError

if TYPE_CHECKING:
    from xdsl.parser import Parser, UnresolvedOperand

    from opc.dialects.builder import Value

Sizes = Mapping[str, int]
Gradients: TypeAlias = "Sequence[Value | None]"
"""One for each operand, or None where it is zero."""


Stage = Literal["graph", "fused", "kernel"]
STAGES: tuple[Stage, ...] = get_args(Stage)


class Backward(NamedTuple):
    """What an operation's gradients are built from."""

    grads: Sequence[Value | None]
    """The gradient of each result, with its dtype and shape; or None where it is zero."""
    results: Sequence[Value]
    operands: Sequence[Value]
    facts: Facts

    @property
    def grad(self) -> Value:
        """That of the only result."""
        (grad,) = self.grads
        assert grad is not None
        return grad

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result


class Range(NamedTuple):
    """What is known of a name that an operation defines, wherever it is used."""

    name: str
    extent: Expr | None
    """It is below this."""
    is_signed: bool = False


def merged(ranges: Iterable[Range]) -> dict[str, Range]:
    """By name. Of one that is reused, less is known."""
    found: dict[str, Range] = {}
    for own in ranges:
        if (other := found.setdefault(own.name, own)) != own:
            found[own.name] = Range(own.name, None, own.is_signed or other.is_signed)
    return found


class Op(IRDLOperation, ABC, metaclass=Nominal):
    """Written `name %a, %b key value ... : type`, then its region if it has one.

    The keys are the operation's declared properties, and the values their bare spellings.
    """

    STAGES: ClassVar[tuple[Stage, ...]] = ()
    """Those at which it may stand directly in the function, or in a loop or a branch there."""
    HAS_BODIES: ClassVar[bool] = False
    """Whether its regions hold what the function's own body may."""

    # xDSL's own do the same, but in Python.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @classmethod
    def make(
        cls,
        operands: Sequence[SSAValue] = (),
        results: Iterable[Array] = (),
        *,
        at: LocationAttr | None = None,
        body: Iterable[Operation] | None = None,
        **properties: object,
    ) -> Self:
        """Builds the operation from plain values. A property given as None is left out."""
        kinds = _property_kinds(cls)
        return cls.create(
            operands=operands,
            result_types=[array_type(result) for result in results],
            properties={k: kinds[k](v) for k, v in properties.items() if v is not None},
            regions=() if body is None else [Region(Block(body))],
            location=at,
        )

    @property
    def block(self) -> Block:
        """The body of an operation that has a region."""
        return self.regions[0].block

    @property
    def since(self) -> int:
        """The first version of `graph` text that can hold it."""
        return 1

    def emit_error(self, message: str, underlying_error: Exception) -> NoReturn:
        """xDSL attaches the whole module, which is of no use in a message for the user."""
        if isinstance(underlying_error, Error):
            raise underlying_error
        super().emit_error(message, underlying_error)

    def walk(self, *, reverse: bool = False, region_first: bool = False) -> Iterator[Operation]:
        """As xDSL's, which passes each operation up through three generators for each level."""
        if reverse or region_first:
            yield from super().walk(reverse=reverse, region_first=region_first)
            return
        yield self
        pending: list[Operation | None] = _first_ops(self)
        while pending:
            if (op := pending.pop()) is not None:
                pending.append(op.next_op)
                yield op
                if op.regions:
                    pending += _first_ops(op)

    def variables(self) -> Iterable[str]:
        """The names that this operation defines for its region."""
        return ()

    def defines(self) -> Iterable[str]:
        """The names that it defines for the operations after it."""
        return ()

    def ranges(self) -> Iterable[Range]:
        """Those of the names that control flow defines. A kernel's own loops are left out."""
        return ()

    def facts_after(self, before: Facts) -> Facts:
        return before

    def requirements(self) -> Iterable[Condition]:
        """What must hold of the sizes. Those that cannot be proved are checked on each call."""
        return ()

    def expressions(self) -> list[Expr]:
        """The expressions in this operation's own properties and result types."""
        attributes = *self.properties.values(), *[result.type for result in self.results]
        return [e for x in attributes if isinstance(x, Bare) for e in x.expressions()]

    def map_properties(self, change: Change) -> None:
        for key, attribute in self.properties.items():
            if isinstance(attribute, Bare):
                self.properties[key] = attribute.map(change)

    def print(self, printer: Printer) -> None:
        if self.operands:
            printer.print_string(" ")
            printer.print_list(self.operands, printer.print_ssa_value)
        for key in _property_kinds(type(self)):
            if isinstance(attribute := self.properties.get(key), Bare):
                printer.print_string(f" {key} {attribute.bare()}".rstrip())
        if self.results:
            printer.print_string(f" : {', '.join(str(array_of(r)) for r in self.results)}")
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region, print_empty_block=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        definition = cls.get_irdl_definition()
        operands: list[SSAValue] = []
        if definition.operands and (first := parser.parse_optional_unresolved_operand()):
            operands.append(_defined(parser, first))
            while parser.parse_optional_punctuation(","):
                operands.append(parse_operand(parser))
        properties: dict[str, object] = {}
        for key, kind in _property_kinds(cls).items():
            if parser.parse_optional_keyword(key):
                properties[key] = kind.parse_bare(parser)
            elif not isinstance(definition.properties[key], OptPropertyDef):
                parser.raise_error(f"{cls.name} needs '{key}' here")
        results: list[Array] = []
        if definition.results:
            parser.parse_punctuation(":", " and the type of the result")
            results = parser.parse_comma_separated_list(
                parser.Delimiter.NONE, lambda: ArrayType.parse_bare(parser)
            )
        op = cls.make(operands, results, at=None, body=None, **properties)
        for _ in definition.regions:
            op.add_region(parser.parse_region(()))
        return op


def _first_ops(op: Operation) -> list[Operation | None]:
    return [block.first_op for region in op.regions for block in region.blocks][::-1]


def statements(block: Block) -> Iterator[Op]:
    """Its operations and those of the loops and branches in it, in order. Each may be erased."""
    for op in list(block.ops):
        if isinstance(op, Op):
            yield op
            for region in op.regions if op.HAS_BODIES else ():
                yield from statements(region.block)


def enclosing(op: Operation) -> Iterator[Operation]:
    """The operations around one, innermost first."""
    while parent := op.parent_op():
        yield (op := parent)


def parse_operand(parser: Parser) -> SSAValue:
    return _defined(parser, parser.parse_unresolved_operand())


def _defined(parser: Parser, operand: UnresolvedOperand) -> SSAValue:
    """Operands are written without their types, so each must be defined above its use."""
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error(f"{operand.span.text} is not defined above", operand.span)
    return values[operand.index]


@cache
def _property_kinds(op: type[Op]) -> dict[str, type[Bare[Any]]]:
    """In the order they are written, which puts a base class's first."""
    declared, kinds = op.get_irdl_definition().properties, {}
    for key in (key for cls in reversed(op.__mro__) for key in vars(cls) if key in declared):
        constraint = declared[key].constr
        assert isinstance(constraint, BaseAttr)
        kinds[key] = constraint.attr
    return kinds


class PureOp(Op, ABC):
    """An operation on whole arrays that has no effect, and any number of results."""

    traits = traits_def(Pure())
    STAGES: ClassVar[tuple[Stage, ...]] = ("graph",)
    STOPS_GRADIENT: ClassVar[bool] = False

    @property
    def arrays(self) -> list[Array]:
        return list(map(array_of, self.results))

    @property
    def inputs(self) -> list[Array]:
        return list(map(array_of, self.operands))

    @property
    def is_unused(self) -> bool:
        return not any(result.first_use for result in self.results)

    def check(self) -> None:
        """Calls `expect` for each rule on dtypes, ranks and properties."""

    def evaluate_all(self, sizes: Sizes, *operands: NDArray[Any]) -> Sequence[NDArray[Any]]:
        """The meaning of the operation, in NumPy. 16-bit floats come and go as float32."""
        raise NotImplementedError

    def gradients(self, at: Backward) -> Gradients:
        """Each may keep the axes that its operand is broadcast along: the caller sums over them."""
        raise TraceError(f"{self.name} has no gradient; use opc.stop_gradient or opc.custom_vjp")

    @property
    def is_linear(self) -> bool:
        """In all of its float operands together. Its tangent is then itself, of theirs."""
        return False

    def batched(self, at: Batch) -> Batched:
        """The same work for each member of a batch, for `vmap`."""
        return None

    def expect(self, holds: bool, rule: str) -> None:
        if not holds:
            given, made = (", ".join(map(str, side)) for side in (self.inputs, self.arrays))
            raise VerifyException(f"{self.name} ({given}) -> {made}: {rule}")

    def verify_(self) -> None:
        self.check()
        for condition in self.requirements():
            if condition.left != condition.right:
                unknown = Facts(signed=condition.slack.names)
                self.expect(unknown.decide(condition) is not False, f"it needs {condition}")


class ArrayOp(PureOp, ABC):
    """One that makes a single array, as most do."""

    result = result_def(ArrayType)

    @property
    def cost(self) -> int:
        """Roughly, the vector instructions that one evaluation takes."""
        return 0

    @property
    def array(self) -> Array:
        (result,) = self.results
        return array_of(result)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        raise NotImplementedError

    def evaluate_all(self, sizes: Sizes, *operands: NDArray[Any]) -> Sequence[NDArray[Any]]:
        return [self.evaluate(sizes, *operands)]

    def concrete_shape(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(size.evaluate(sizes) for size in self.array.shape)


class OpaqueOp(ArrayOp, ABC):
    """One that has a kernel to itself, and reads its operands from memory, through any strides."""

    TITLE: ClassVar[str]
    """What `explain` calls it."""


def source_line(op: Operation) -> str:
    """`file:line` of the user's code that made an operation, or nothing if that is unknown."""
    if isinstance(op.location, FileLineColLoc):
        return f"{op.location.filename.data}:{op.location.line.data}"
    return ""
