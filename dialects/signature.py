"""A function's parameters, and how a call's arrays give a value to each name."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from xdsl.irdl import irdl_attr_definition

from opc.dialects.attributes import (
    KEYWORDS,
    Array,
    ArrayType,
    Bare,
    Change,
    Exprs,
    bracketed,
    parse_list,
    parse_name,
)
from opc.dialects.expr import Expr, dense_strides
from opc.runtime.types import dtypes

if TYPE_CHECKING:
    from xdsl.parser import AttrParser

Weak = Literal["float", "int", "complex"]

_WEAK_DTYPES = {"float": dtypes.F64, "int": dtypes.I64, "complex": dtypes.C128}

MEASURED = "<measured>"
"""In a `Binding`, stands for the size or stride that was read from the argument."""


def fresh_name(wanted: str, taken: Container[str]) -> str:
    """A name like `wanted` that is not taken, and is fit for a size or an SSA value."""
    base = _fit(wanted)
    if base not in taken:
        return base
    return next(name for number in count(1) if (name := f"{base}{number}") not in taken)


def claim_name(wanted: str, taken: set[str]) -> str:
    """A fresh name, which is taken from then on."""
    taken.add(name := fresh_name(wanted, taken))
    return name


@lru_cache(4096)
def _fit(wanted: str) -> str:
    base = re.sub(r"[^A-Za-z0-9]+", "_", wanted).strip("_")
    base = re.sub(r"_(?=[_\d]*$)", "", base)  # xDSL drops a suffix such as _1 from a value's name.
    return base if base[:1].isalpha() and base not in KEYWORDS else f"arg{base}"


def own_strides(name: str, rank: int) -> tuple[Expr, ...]:
    """The strides of an array that may have any."""
    return tuple(Expr.of(f"{name}_stride{axis}") for axis in range(rank))


@dataclass(frozen=True)
class Parameter:
    name: str
    array: Array
    weak: Weak | None = None
    """Set for a Python number, which the function sees as an `f64[]`, `i64[]` or `c128[]`."""
    layout: tuple[Expr, ...] | None = None
    """Strides in bytes, unless the array is contiguous in C order."""
    symbol: str | None = None
    """The name by which sizes may use an `int`."""

    @classmethod
    def scalar(cls, name: str, weak: Weak, symbol: str | None = None) -> Self:
        return cls(name, Array(_WEAK_DTYPES[weak]), weak, None, symbol)

    @property
    def strides(self) -> tuple[Expr, ...]:
        return self.layout or dense_strides(self.array.shape, self.array.dtype.size)

    def map(self, change: Change) -> Parameter:
        array = Array(self.array.dtype, tuple(map(change, self.array.shape)))
        return replace(self, array=array, layout=self.layout and tuple(map(change, self.layout)))

    @classmethod
    def parse(cls, name: str, parser: AttrParser) -> Parameter:
        """Parses what `str` gives."""
        if parser.parse_optional_keyword("float"):
            return cls.scalar(name, "float")
        if parser.parse_optional_keyword("int"):
            symbol = parse_name(parser) if parser.parse_optional_keyword("as") else None
            return cls.scalar(name, "int", symbol)
        start = parser.pos
        if parser.parse_optional_keyword("complex"):
            if not parser.parse_optional_punctuation("["):
                return cls.scalar(name, "complex")
            parser._resume_from(start)  # It is the name of a custom dtype.
        array = ArrayType.parse_bare(parser)
        if parser.parse_optional_keyword("strided"):
            return cls(name, array, layout=own_strides(name, array.rank) or None)
        if not parser.parse_optional_keyword("strides"):
            return cls(name, array)
        if len(layout := Exprs.parse_bare(parser)) != array.rank:
            parser.raise_error(f"{array} needs {array.rank} strides")
        return cls(name, array, layout=layout or None)

    def __str__(self) -> str:
        if self.weak:
            return f"{self.weak} as {self.symbol}" if self.symbol else self.weak
        if self.layout is None:
            return str(self.array)
        if self.layout == own_strides(self.name, self.array.rank):
            return f"{self.array} strided"
        return f"{self.array} strides {bracketed(self.layout)}"


@irdl_attr_definition
class Parameters(Bare[tuple[Parameter, ...]]):
    name = "graph.parameters"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[Parameter, ...]:
        def parse_one(parser: AttrParser) -> Parameter:
            name = parse_name(parser)
            parser.parse_punctuation(":")
            return Parameter.parse(name, parser)

        return parse_list(parser, parse_one)

    def bare(self) -> str:
        return bracketed(f"{parameter.name}: {parameter}" for parameter in self.data)

    def map(self, change: Change) -> Self:
        return self.new(tuple(parameter.map(change) for parameter in self.data))


@irdl_attr_definition
class Hints(Bare[tuple[tuple[str, int], ...]]):
    """A likely value for some names. Hints steer the schedule, and never change a result."""

    name = "graph.hints"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[tuple[str, int], ...]:
        def parse_one(parser: AttrParser) -> tuple[str, int]:
            name = parse_name(parser)
            parser.parse_punctuation("=")
            return name, parser.parse_integer(allow_boolean=False)

        return parse_list(parser, parse_one)

    def bare(self) -> str:
        return bracketed(f"{name} = {value}" for name, value in self.data)


class Measurement(NamedTuple):
    """One number that a call supplies, and what the signature says it is."""

    position: int
    of: Literal["shape", "strides", "value"]
    axis: int
    expected: Expr


class Binding(NamedTuple):
    name: str
    source: Measurement
    value: Expr
    """In terms of `MEASURED` and the names bound before."""


def measurements(parameters: Sequence[Parameter]) -> Iterator[Measurement]:
    for position, parameter in enumerate(parameters):
        if parameter.symbol:
            yield Measurement(position, "value", 0, Expr.of(parameter.symbol))
    for position, parameter in enumerate(parameters):
        for axis, size in enumerate(parameter.array.shape):
            yield Measurement(position, "shape", axis, size)
    for position, parameter in enumerate(parameters):
        for axis, stride in enumerate(parameter.layout or ()):
            yield Measurement(position, "strides", axis, stride)


def bindings(parameters: Sequence[Parameter]) -> Sequence[Binding]:
    """How to find each name, in order. A name that no measurement determines is left out."""
    return _bindings(tuple(parameters))


@lru_cache(8)  # Every pass asks.
def _bindings(parameters: Sequence[Parameter]) -> Sequence[Binding]:
    found: dict[str, Binding] = {}
    pending = [m for m in measurements(parameters) if m.expected.names]

    def solve(source: Measurement) -> tuple[int, Binding] | None:
        unknown = [name for name in source.expected.names if name not in found]
        if len(unknown) != 1 or not (parts := source.expected.linear_in(unknown[0])):
            return None
        slope, rest = parts
        # A stride says nothing when its axis has one element, and neither does a product with 0.
        doubt = 2 * (source.of == "strides") + (not slope.is_constant)
        return doubt, Binding(unknown[0], source, (Expr.of(MEASURED) - rest) // slope)

    for source in pending:
        if source.of != "strides" and (name := source.expected.name) and name not in found:
            found[name] = Binding(name, source, Expr.of(MEASURED))
    while solutions := list(filter(None, map(solve, pending))):
        least = min(doubt for doubt, _ in solutions)
        for doubt, binding in solutions:
            if doubt == least:
                found.setdefault(binding.name, binding)
    return tuple(found.values())


def unbound_names(parameters: Sequence[Parameter]) -> set[str]:
    """The names in a signature whose values a call would not reveal."""
    bound = bindings(parameters)
    sizes = {binding.name for binding in bound if binding.source.of != "strides"}
    every = {binding.name for binding in bound}
    return {
        name
        for source in measurements(parameters)
        for name in source.expected.names - (every if source.of == "strides" else sizes)
    }
