"""Integer expressions over names: the language of sizes, strides and indices.

An expression is kept as a polynomial with sorted terms, so equal polynomials are equal objects.
`a % b` is `a - b*(a // b)`, which lets the quotient and remainder of a reshape cancel by plain
arithmetic once they are multiplied by contiguous strides. `mod(a, b)` is the same number as one
factor, for a user's arithmetic that would grow without bound if it were multiplied out.

Simplifications that depend on signs or ranges are in `facts.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, Self

from opc.runtime import limits

Function = Literal["floordiv", "mod", "min", "max"]
EXTREMES = "min", "max"


class Application(str):
    """A factor that is not a name. It equals its own text, so it sorts and hashes like one."""

    function: Function
    args: tuple[Expr, ...]
    depth: int

    def __new__(cls, function: Function, args: Iterable[Expr]) -> Self:
        args = tuple(args)
        if function == "floordiv":
            text = f"({_operand(args[0])} floordiv {_operand(args[1])})"
        else:
            if function in EXTREMES:
                args = tuple(sorted(args, key=lambda arg: (arg.is_constant, str(arg))))
            text = f"{function}({', '.join(map(str, args))})"
        call = super().__new__(cls, text)
        call.function, call.args = function, args
        inner = [f.depth for arg in args for f in arg.factors() if isinstance(f, Application)]
        call.depth = 1 + max(inner, default=0)
        if call.depth > limits.NESTING or len(text) > limits.SIZE_LENGTH:
            raise limits.too_intricate()
        return call


Monomial = tuple[str, ...]
"""Sorted factors, each a name or an `Application`. The constant term has none."""

_NO_NAMES = frozenset[str]()


class Expr:
    """An immutable integer expression. It compares equal to the `int` that it is, if it is one."""

    __slots__ = ("_hash", "_names", "_text", "is_constant", "offset", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        items = terms.items()
        self.terms = tuple(sorted([t for t in items if t[1]] if 0 in terms.values() else items))
        if len(self.terms) > limits.SIZE_TERMS:
            raise limits.too_intricate()
        self.offset = terms.get((), 0)
        """The constant term."""
        self.is_constant = not self.terms or not self.terms[-1][0]
        self._hash = hash(self.offset if self.is_constant else self.terms)
        self._names: frozenset[str] | None = _NO_NAMES if self.is_constant else None
        self._text = ""

    @staticmethod
    def of(value: Expr | int | str) -> Expr:
        return value if isinstance(value, Expr) else _simple(value)

    @property
    def factor(self) -> str | None:
        """The name or call that this expression is, if it is nothing more."""
        if len(self.terms) != 1:
            return None
        monomial, coefficient = self.terms[0]
        return monomial[0] if coefficient == 1 and len(monomial) == 1 else None

    @property
    def name(self) -> str | None:
        return None if isinstance(factor := self.factor, Application) else factor

    @property
    def names(self) -> frozenset[str]:
        if self._names is None:
            names: set[str] = set()
            for factor in self.factors():
                if isinstance(factor, Application):
                    names.update(*(arg.names for arg in factor.args))
                else:
                    names.add(factor)
            self._names = frozenset(names)
        return self._names

    def factors(self) -> list[str]:
        return [factor for monomial, _ in self.terms for factor in monomial]

    @property
    def has_calls(self) -> bool:
        return not self.is_constant and Application in map(type, self.factors())

    def calls(self) -> Iterator[Application]:
        """Every call, inner ones first."""
        for factor in self.factors():
            if isinstance(factor, Application):
                for arg in factor.args:
                    yield from arg.calls()
                yield factor

    @property
    def has_mod(self) -> bool:
        return self.has_calls and any(call.function == "mod" for call in self.calls())

    def linear_in(self, factor: str) -> tuple[Expr, Expr] | None:
        """`(slope, rest)` with `self == slope*factor + rest`, if neither then uses `factor`."""
        if factor not in self.names and not isinstance(factor, Application):
            return ZERO, self
        slope: dict[Monomial, int] = {}
        rest: dict[Monomial, int] = {}
        for monomial, coefficient in self.terms:
            if factor not in monomial:
                rest[monomial] = coefficient
            elif monomial.count(factor) > 1:
                return None
            else:
                at = monomial.index(factor)
                slope[monomial[:at] + monomial[at + 1 :]] = coefficient
        parts = Expr(slope), Expr(rest)
        is_nested = self.has_calls and any(factor in part.names for part in parts)
        return None if is_nested else parts

    def split_multiples(self, divisor: Expr) -> tuple[Expr, Expr]:
        """`(quotient, rest)` with `self == quotient*divisor + rest`, dividing term by term."""
        if not divisor.terms:
            return ZERO, self
        if divisor == 1:
            return self, ZERO
        leading, scale = max(divisor.terms, key=lambda term: (len(term[0]), term[0]))
        quotient: dict[Monomial, int] = {}
        for monomial, coefficient in self.terms:
            others = _without(monomial, leading)
            if others is not None and coefficient % scale == 0:
                quotient[others] = coefficient // scale
        whole = Expr(quotient) if quotient else ZERO
        return whole, self - whole * divisor

    def rebuild(self, name: Callable[[str], Expr], call: Callable[..., Expr]) -> Expr:
        """The same sum of products, over `name(n)` and `call(function, *args)`."""
        terms = []
        for monomial, coefficient in self.terms:
            term = _simple(coefficient)
            for factor in monomial:
                if isinstance(factor, Application):
                    term *= call(factor.function, *(a.rebuild(name, call) for a in factor.args))
                else:
                    term *= name(factor)
            terms.append(term)
        return total(terms)

    def substitute(self, values: Mapping[str, Expr | int]) -> Expr:
        if values.keys().isdisjoint(self.names):
            return self
        return self.rebuild(lambda name: Expr.of(values.get(name, name)), apply)

    def evaluate(self, values: Mapping[str, int]) -> int:
        result = 0
        for monomial, term in self.terms:
            for factor in monomial:
                if isinstance(factor, Application):
                    term *= FUNCTIONS[factor.function](
                        *(arg.evaluate(values) for arg in factor.args)
                    )
                else:
                    term *= values[factor]
            result += term
        return result

    # Most operands are constants, and often 0 or 1, so each operator tries those first.

    def __add__(self, other: Expr | int, sign: int = 1) -> Expr:
        other = other if isinstance(other, Expr) else _simple(other)
        if not other.terms:
            return self
        if self.is_constant and other.is_constant:
            return _simple(self.offset + sign * other.offset)
        if not self.terms and sign == 1:
            return other
        terms = dict(self.terms)
        for monomial, coefficient in other.terms:
            terms[monomial] = terms.get(monomial, 0) + sign * coefficient
        return Expr(terms)

    def _scaled(self, scale: int) -> Expr:
        if scale == 1:
            return self
        if self.is_constant or not scale:
            return _simple(self.offset * scale)
        return Expr({monomial: coefficient * scale for monomial, coefficient in self.terms})

    def __mul__(self, other: Expr | int) -> Expr:
        other = other if isinstance(other, Expr) else _simple(other)
        if other.is_constant:
            return self._scaled(other.offset)
        if self.is_constant:
            return other._scaled(self.offset)
        if len(self.terms) * len(other.terms) > limits.SIZE_TERMS:
            raise limits.too_intricate()
        terms: dict[Monomial, int] = {}
        for right, b in other.terms:
            for left, a in self.terms:
                if len(monomial := tuple(sorted(left + right))) > limits.SIZE_FACTORS:
                    raise limits.too_intricate()
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Expr(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Expr:
        return self._scaled(-1)

    def __sub__(self, other: Expr | int) -> Expr:
        return self.__add__(other, -1)

    def __rsub__(self, other: int) -> Expr:
        return -self + other

    def __floordiv__(self, other: Expr | int) -> Expr:
        """Rounds down. Like division of array elements, it gives 0 for a divisor of 0."""
        divisor = Expr.of(other)
        if not self.terms or not divisor.terms:
            return ZERO
        if not divisor.is_constant:
            return Expr.of(Application("floordiv", (self, divisor)))
        if self.is_constant:
            return _simple(self.offset // divisor.offset)
        if divisor.offset < 0:
            return -self // -divisor
        whole, offset = divmod(self.offset, divisor.offset)
        quotient, rest = (self - self.offset).split_multiples(divisor)
        if not rest.terms:
            return quotient + whole
        common = math.gcd(divisor.offset, *(coefficient for _, coefficient in rest.terms))
        rest = rest.split_multiples(Expr.of(common))[0] + offset // common
        return quotient + whole + Expr.of(Application("floordiv", (rest, divisor // common)))

    def __mod__(self, other: Expr | int) -> Expr:
        return self - self // other * other

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Expr):
            return self.terms == other.terms
        return isinstance(other, int) and self.is_constant and self.offset == other

    def __hash__(self) -> int:
        return self._hash

    def format(self, spell: Callable[[str], str], times: str = "*") -> str:
        """The text, with each factor written by `spell`."""
        if self.is_constant:
            return str(self.offset)
        text = ""
        for monomial, coefficient in sorted(self.terms, key=lambda t: (t[1] < 0, not t[0])):
            scale = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + times.join([*scale, *map(spell, monomial)])
        return text

    def __str__(self) -> str:
        if not self._text:
            text = self.format(str)
            self._text = text[1:-1] if text.startswith("(") and self.factor else text
        return self._text

    __repr__ = __str__


@lru_cache(4096, typed=True)
def _simple(value: int | str) -> Expr:
    return Expr({(value,): 1} if isinstance(value, str) else {(): int(value)})


ZERO = Expr({})
ONE = Expr.of(1)

Shape = tuple[Expr, ...]
Index = tuple[Expr, ...]

FUNCTIONS: dict[Function, Callable[..., int]] = {
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else a,
    "min": min,
    "max": max,
}


def apply(function: Function, *args: Expr) -> Expr:
    """`function(*args)`, simplified as far as is possible with nothing known about the names."""
    if function == "floordiv":
        return args[0] // args[1]
    if function == "mod":
        a, b = args
        return a % b if a.is_constant and b.is_constant else Expr.of(Application(function, args))
    best: dict[Expr, int] = {}
    for arg in args:
        varying = arg - arg.offset
        best[varying] = FUNCTIONS[function](best.get(varying, arg.offset), arg.offset)
    kept = [varying + offset for varying, offset in best.items()]
    return kept[0] if len(kept) == 1 else Expr.of(Application(function, kept))


def total(parts: Iterable[Expr]) -> Expr:
    """Unlike `sum`, it takes linear time."""
    terms: dict[Monomial, int] = {}
    for part in parts:
        for monomial, coefficient in part.terms:
            terms[monomial] = terms.get(monomial, 0) + coefficient
    return Expr(terms)


def ceil_div(size: Expr, step: Expr | int) -> Expr:
    return (size + step - 1) // step


def product(factors: Iterable[Expr]) -> Expr:
    return math.prod(factors, start=ONE)


def dot(index: Iterable[Expr], strides: Iterable[Expr]) -> Expr:
    return total(i * stride for i, stride in zip(index, strides, strict=True))


def reduced_shape(shape: Shape, axes: Container[int]) -> Shape:
    """With size 1 on each of the axes."""
    return tuple(ONE if k in axes else size for k, size in enumerate(shape))


@lru_cache(4096)
def dense_strides(shape: Shape, itemsize: int) -> tuple[Expr, ...]:
    """The strides of an array in C order."""
    return tuple(product(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))


def unravel(flat_index: Expr, shape: Shape) -> Index:
    """The index on each axis of the element that has this flat index in C order."""
    quotients = [flat_index // stride for stride in dense_strides(shape, 1)]
    above = [ZERO, *quotients]
    return tuple(q - up * size for q, up, size in zip(quotients, above, shape, strict=False))


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _operand(expr: Expr) -> str:
    bare = expr.factor or (expr.is_constant and expr.offset >= 0)
    return expr.format(str) if bare else f"({expr})"


@dataclass(frozen=True)
class Condition:
    """`left == right` or `left >= right`."""

    left: Expr
    relation: Literal["==", ">="]
    right: Expr

    @property
    def slack(self) -> Expr:
        return self.left - self.right

    def holds(self, values: Mapping[str, int]) -> bool:
        slack = self.slack.evaluate(values)
        return slack == 0 if self.relation == "==" else slack >= 0

    def negated(self) -> Condition:
        if self.relation == ">=":
            left, right = self.right, self.left + 1
            shift = right.offset if left.is_constant else left.offset  # Not `n + 1 >= 3`.
            return at_least(left - shift, right - shift)
        return at_least(apply("max", self.slack, -self.slack), 1)

    def map(self, change: Callable[[Expr], Expr]) -> Condition:
        return Condition(change(self.left), self.relation, change(self.right))

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


def equal(left: Expr | int, right: Expr | int) -> Condition:
    return Condition(Expr.of(left), "==", Expr.of(right))


def at_least(left: Expr | int, right: Expr | int) -> Condition:
    return Condition(Expr.of(left), ">=", Expr.of(right))
