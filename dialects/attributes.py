"""The array type, and the attributes that operations carry.

Each has a bare spelling, `f32[n, 2*h]`, which opc's operations use, and the wrapped one that
MLIR's generic form needs, `!graph.array<f32[n, 2*h]>`.
"""

from __future__ import annotations

import itertools
import math
import re
from abc import ABC, ABCMeta, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from xdsl.ir import Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.printer import Printer

from opc.dialects.expr import Condition, Expr, Shape, apply, at_least, equal, product, total
from opc.runtime import limits
from opc.runtime.system import forks
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import DType

if TYPE_CHECKING:
    from xdsl.parser import AttrParser

T = TypeVar("T")
Change = Callable[[Expr], Expr]

KEYWORDS = frozenset({"floordiv", "min", "max", "loc"})
"""Words that cannot name a size."""


def parse_expr(parser: AttrParser) -> Expr:
    terms = [_parse_term(parser)]
    while len(terms) <= limits.SIZE_TERMS:
        if parser.parse_optional_punctuation("+"):
            terms.append(_parse_term(parser))
        elif parser.parse_optional_punctuation("-"):
            terms.append(-_parse_term(parser))
        else:
            return _fitting(parser, terms[0] if len(terms) == 1 else total(terms))
    raise limits.too_intricate()


def _fitting(parser: AttrParser, expr: Expr) -> Expr:
    """C would wrap a larger number, and take it for a size that it is not."""
    for number in (abs(number) for _, number in expr.terms if abs(number) >= 1 << 63):
        parser.raise_error(f"{number} does not fit in 64 bits")
    return expr


def _parse_term(parser: AttrParser) -> Expr:
    term = _parse_factor(parser)
    while True:
        if parser.parse_optional_punctuation("*"):
            term = _fitting(parser, term * _parse_factor(parser))
        elif parser.parse_optional_keyword("floordiv"):
            if (divisor := _parse_factor(parser)) == 0:
                parser.raise_error("a size is divided by zero")
            term //= divisor
        else:
            return term


def _parse_factor(parser: AttrParser) -> Expr:
    if parser.parse_optional_punctuation("-"):
        return -_parse_factor(parser)
    if (number := parser.parse_optional_integer(allow_boolean=False)) is not None:
        return _fitting(parser, Expr.of(number))
    if parser.parse_optional_punctuation("("):
        inner = parse_expr(parser)
        parser.parse_punctuation(")")
        return inner
    if function := parser.parse_optional_keyword_in(("min", "max")):
        args = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_expr(parser))
        if not args:
            parser.raise_error(f"{function} needs arguments")
        return apply("min" if function == "min" else "max", *args)
    name = parse_name(parser)
    if name == "mod" and parser.parse_optional_punctuation("("):  # Or else it is a size's name.
        dividend = parse_expr(parser)
        parser.parse_punctuation(",")
        divisor = parse_expr(parser)
        parser.parse_punctuation(")")
        return apply("mod", dividend, divisor)
    return Expr.of(name)


def parse_name(parser: AttrParser) -> str:
    name = parser.parse_optional_identifier()
    if name is None or name in KEYWORDS or not (name.isascii() and name.isidentifier()):
        parser.raise_error("expected a size: a whole number, or a name such as n")
    return name


def declared_dtypes(parser: AttrParser) -> dict[str, DType]:
    """Those that the text has defined so far. They come before the registry's."""
    declared: dict[str, DType] = vars(parser).setdefault("opc_dtypes", {})
    return declared


def parse_list(parser: AttrParser, item: Callable[[AttrParser], T]) -> tuple[T, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: item(parser)))


def bracketed(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def quoted(text: str) -> str:
    """A string literal. Other scripts stay unescaped: xDSL cannot parse its escapes of them."""
    text = text.encode(errors="replace").decode()
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda char: f"\\{ord(char[0]):02X}", text) + '"'


class Nominal(ABCMeta):
    """For classes with no virtual subclasses, so that `isinstance` skips its search for those."""

    __instancecheck__ = type.__instancecheck__


class Bare(Data[T], ABC, Generic[T], metaclass=Nominal):
    """An attribute that can be written without its name."""

    @classmethod
    @abstractmethod
    def parse_bare(cls, parser: AttrParser) -> T: ...

    def bare(self) -> str:
        return bracketed(self.data) if isinstance(self.data, tuple) else str(self.data)

    def map(self, change: Change) -> Self:
        """This attribute, with `change` applied to each expression in it."""
        return self

    def expressions(self) -> Sequence[Expr]:
        found: list[Expr] = []

        def note(expr: Expr) -> Expr:
            found.append(expr)
            return expr

        self.map(note)
        return found

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> T:
        with parser.in_angle_brackets():
            return cls.parse_bare(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.bare()}>")


@dataclass(frozen=True)
class Array:
    dtype: DType
    shape: Shape = ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @forks.cached_property
    def size(self) -> Expr:
        return product(self.shape)

    @property
    def bytes(self) -> Expr:
        return self.size * self.dtype.size

    def __str__(self) -> str:
        return f"{self.dtype.name}{bracketed(self.shape)}"


@irdl_attr_definition
class ArrayType(Bare[Array], TypeAttribute):
    """The type of every value. A scalar is an array of rank 0."""

    name = "graph.array"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Array:
        word = parser.parse_optional_identifier()
        dtype = word and (declared_dtypes(parser).get(word.lower()) or dtypes.named(word))
        if not dtype:
            parser.raise_error(f"expected a dtype, one of {dtypes.names()}")
        ranks = itertools.count(1)

        def parse_size(parser: AttrParser) -> Expr:
            limits.check_rank(next(ranks), "an array")
            return parse_expr(parser)

        shape = parse_list(parser, parse_size)
        if any(size.is_constant and size.offset < 0 for size in shape):
            parser.raise_error("a size cannot be negative")
        return Array(dtype, shape)

    def map(self, change: Change) -> Self:
        return self.new(Array(self.data.dtype, tuple(map(change, self.data.shape))))

    def expressions(self) -> Sequence[Expr]:
        return self.data.shape


@lru_cache(1024)
def array_type(array: Array) -> ArrayType:
    return ArrayType(array)


def array_of(value: SSAValue) -> Array:
    kind = value.type
    assert isinstance(kind, ArrayType)
    return kind.data


@irdl_attr_definition
class Flag(Bare[bool]):
    """Set by its key alone."""

    name = "graph.flag"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> bool:
        return True

    def bare(self) -> str:
        return ""


@irdl_attr_definition
class Int(Bare[int]):
    name = "graph.int"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> int:
        return parser.parse_integer(allow_boolean=False)


@irdl_attr_definition
class Ints(Bare[tuple[int, ...]]):
    name = "graph.ints"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[int, ...]:
        return parse_list(parser, Int.parse_bare)


@irdl_attr_definition
class Text(Bare[str]):
    name = "graph.text"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> str:
        return parser.parse_str_literal()

    def bare(self) -> str:
        return quoted(self.data)


@irdl_attr_definition
class Texts(Bare[tuple[str, ...]]):
    name = "graph.texts"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[str, ...]:
        return parse_list(parser, Text.parse_bare)

    def bare(self) -> str:
        return bracketed(map(quoted, self.data))


@irdl_attr_definition
class Size(Bare[Expr]):
    name = "graph.expr"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Expr:
        return parse_expr(parser)

    def map(self, change: Change) -> Self:
        return self.new(change(self.data))

    def expressions(self) -> Sequence[Expr]:
        return (self.data,)


@irdl_attr_definition
class Exprs(Bare[tuple[Expr, ...]]):
    name = "graph.exprs"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[Expr, ...]:
        return parse_list(parser, parse_expr)

    def map(self, change: Change) -> Self:
        return self.new(tuple(map(change, self.data)))


@irdl_attr_definition
class Conditions(Bare[tuple[Condition, ...]]):
    """All of these hold."""

    name = "graph.conditions"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[Condition, ...]:
        return parse_list(parser, cls._parse_one)

    @staticmethod
    def _parse_one(parser: AttrParser) -> Condition:
        left = parse_expr(parser)
        take = parser.parse_optional_punctuation
        relation = (take("=") or take(">") or take("<") or "") + (take("=") or "")
        if relation in ("", "="):
            parser.raise_error("expected one of ==, >=, >, <=, <")
        right = parse_expr(parser)
        if relation == "==":
            return equal(left, right)
        larger, smaller = (left, right) if ">" in relation else (right, left)
        return at_least(larger, smaller + ("=" not in relation))

    def map(self, change: Change) -> Self:
        return self.new(tuple(condition.map(change) for condition in self.data))


@irdl_attr_definition
class Number(Bare[str]):
    """A literal, held as its text so that 0.0 and -0.0 differ and NaN equals itself."""

    name = "graph.number"

    @staticmethod
    def spell(value: bool | int | float) -> str:
        text = repr(value).lower()
        # MLIR's float literals need their point.
        return text.replace("e", ".0e") if "e" in text[:3] and text[-1].isdigit() else text

    @property
    def value(self) -> bool | int | float:
        if self.data in ("true", "false"):
            return self.data == "true"
        return int(self.data) if self.data.lstrip("-").isdigit() else float(self.data)

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> str:
        sign = -1 if parser.parse_optional_punctuation("-") else 1
        if word := parser.parse_optional_keyword_in(("inf", "nan")):
            return cls.spell(sign * math.inf if word == "inf" else math.nan)
        if (truth := parser.parse_optional_boolean()) is not None:
            return cls.spell(truth)
        return cls.spell(sign * parser.parse_number())


@irdl_attr_definition
class Blob(Bare[bytes]):
    """An array's elements: little-endian, in C order."""

    name = "graph.blob"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> bytes:
        try:
            return bytes.fromhex(parser.parse_str_literal().removeprefix("0x"))
        except ValueError:
            parser.raise_error("expected pairs of hexadecimal digits")

    def bare(self) -> str:
        return f'"0x{self.data.hex()}"'


ATTRIBUTES = (ArrayType, Flag, Int, Ints, Text, Texts, Size, Exprs, Conditions, Number, Blob)
