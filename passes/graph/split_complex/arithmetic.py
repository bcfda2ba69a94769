"""Complex arithmetic and order, on the parts. Each formula is the one that NumPy's loop uses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from opc.dialects.builder import Value


class Pair(NamedTuple):
    real: Value
    imag: Value

    def like(self, real: float, imag: float) -> Pair:
        return Pair(self.real.like(real), self.real.like(imag))

    def each(self, name: str, *others: float) -> Pair:
        """A real operation on each part."""
        return Pair(*(part.apply(name, *others) for part in self))


Formula = Callable[..., Pair | Value]


def choose(mask: Value, yes: Pair, no: Pair) -> Pair:
    return Pair(*map(mask.where, yes, no))


def either(masks: Pair) -> Value:
    return masks.real | masks.imag


def both(masks: Pair) -> Value:
    return masks.real & masks.imag


def multiply(z: Pair, w: Pair) -> Pair:
    (a, b), (c, d) = z, w
    return Pair(a * c - b * d, a * d + b * c)


def divide(z: Pair, w: Pair) -> Pair:
    """Smith's method, which divides by the larger part first, so that no square overflows."""
    (a, b), (c, d), sizes = z, w, w.each("abs")
    is_wide, is_zero = sizes.real.apply("greater_equal", sizes.imag), both(w.each("equal", 0))
    large, small = choose(is_wide, w, Pair(d, c))
    ratio = small / large
    scale = 1 / (large + small * ratio).unless(is_zero, 0)
    wide, tall = Pair(a + b * ratio, b - a * ratio), Pair(a * ratio + b, b * ratio - a)
    real, imag = choose(is_zero, z, choose(is_wide, wide, tall))
    return Pair(real * scale, imag * scale)


def _sign(z: Pair) -> Pair:
    """With one infinite part it points along that axis, and with two it is NaN."""
    is_infinite, length = z.each("isinf"), z.real.apply("hypot", z.imag)
    axis = Pair(*(inf.where(x.apply("sign"), 0) for inf, x in zip(is_infinite, z, strict=True)))
    found = choose(either(is_infinite), axis, Pair(z.real / length, z.imag / length))
    found = choose(both(is_infinite), z.like(math.nan, math.nan), found)
    return choose(length.apply("equal", 0), z.like(0, 0), found)


def _ordered(relation: str) -> Callable[[Pair, Pair], Value]:
    """By the real parts, and then by the imaginary. A NaN in any part makes it false."""

    def compare(z: Pair, w: Pair) -> Value:
        has_nan = z.imag.apply("isnan") | w.imag.apply("isnan")
        leads = z.real.apply(relation.removesuffix("_equal"), w.real).unless(has_nan, False)
        return leads | (z.real.apply("equal", w.real) & z.imag.apply(relation, w.imag))

    return compare


def _extreme(keeps_first: str) -> Formula:
    return lambda z, w: choose(either(z.each("isnan")) | _ordered(keeps_first)(z, w), z, w)


def _part_by_part(name: str, z: Pair, w: Pair) -> Pair:
    return Pair(z.real.apply(name, w.real), z.imag.apply(name, w.imag))


FORMULAS: dict[str, Formula] = {
    "add": lambda z, w: _part_by_part("add", z, w),
    "subtract": lambda z, w: _part_by_part("subtract", z, w),
    "multiply": multiply,
    "divide": divide,
    "negative": lambda z: z.each("negative"),
    "round": lambda z: z.each("round"),
    "abs": lambda z: z.real.apply("hypot", z.imag),
    "sign": _sign,
    "isnan": lambda z: either(z.each("isnan")),
    "isinf": lambda z: either(z.each("isinf")),
    "isfinite": lambda z: both(z.each("isfinite")),
    "equal": lambda z, w: both(_part_by_part("equal", z, w)),
    "not_equal": lambda z, w: either(_part_by_part("not_equal", z, w)),
    **{name: _ordered(name) for name in ("less", "less_equal", "greater", "greater_equal")},
    "maximum": _extreme("greater_equal"),
    "minimum": _extreme("less_equal"),
}
