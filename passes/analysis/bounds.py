"""How large a size can get, over all the values that loops and data may give its names."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.ir import Operation

from opc.dialects.attributes import Array
from opc.dialects.base import Op, Range, merged
from opc.dialects.control import UNBOUNDED
from opc.dialects.expr import EXTREMES, ZERO, Application, Expr, Shape
from opc.dialects.facts import Facts
from opc.passes.analysis.costs import MOST_SPARE

_MOST_STEPS = 200


def ranges_in(root: Operation) -> dict[str, Range]:
    """Of the names that the loops and bindings in an operation define."""
    return merged(own for op in root.walk() if isinstance(op, Op) for own in op.ranges())


class Bounds:
    def __init__(self, ranges: Mapping[str, Range], facts: Facts) -> None:
        """Bounds are free of the names in `ranges`."""
        self._ranges, self._facts, self._steps = ranges, facts, 0

    def upper(self, expr: Expr) -> Expr | None:
        self._steps = _MOST_STEPS
        return self._upper(expr)

    def shape(self, shape: Shape) -> Shape | None:
        """Never negative, as a size may be when the body that it is in does not run."""
        sizes = []
        for size in shape:
            if (most := self.upper(size)) is None:
                return None
            sizes.append(most if self._facts.nonnegative(most) else self._facts.maximum(most, 0))
        return tuple(sizes)

    def most_bytes(self, array: Array) -> Expr | None:
        most = self.shape(array.shape)
        return None if most is None else Array(array.dtype, most).bytes

    def bytes(
        self, array: Array, likely: Mapping[str, int], spare: int = MOST_SPARE
    ) -> Expr | None:
        """As `most_bytes`, but None too if the bound is more than is worth setting aside."""
        most = self.most_bytes(array)
        is_exact = all(size.names.isdisjoint(self._ranges) for size in array.shape)
        return most if is_exact or (most and most.evaluate(likely) <= spare) else None

    def _lower(self, expr: Expr) -> Expr | None:
        return None if (most := self._upper(-expr)) is None else -most

    def _upper(self, expr: Expr) -> Expr | None:
        """One factor goes at a time, so that what cancels between two of them still does."""
        changing = [f for f in expr.factors() if not Expr.of(f).names.isdisjoint(self._ranges)]
        self._steps -= 1
        if not changing or self._steps < 0:
            return None if changing else expr
        calls = [factor for factor in changing if isinstance(factor, Application)]
        factor = max(calls, key=len) if calls else max(changing, key=[*self._ranges].index)
        slope, rest = expr.linear_in(factor) or (None, ZERO)
        if slope is None:
            return None
        is_rising = self._facts.nonnegative(slope)
        if not is_rising and not self._facts.nonnegative(-slope):
            return None
        if isinstance(factor, Application) and factor.function in EXTREMES:
            options = [self._upper(rest + slope * arg) for arg in factor.args]
            found = [option for option in options if option is not None]
            if is_rising == (factor.function == "min"):
                return self._facts.minimum(*found) if found else None
            return self._facts.maximum(*found) if found == options else None
        end = self._end(factor, is_rising)
        return None if end is None else self._upper(rest + slope * end)

    def _end(self, factor: str, is_upper: bool) -> Expr | None:
        if not isinstance(factor, Application):
            _, extent, is_signed = self._ranges[factor]
            if not is_upper:
                return None if is_signed else ZERO
            return None if extent is None or extent.offset >= UNBOUNDED else extent - 1
        dividend, divisor = factor.args
        if not self._facts.nonnegative(divisor - 1):
            return None
        if factor.function == "mod":
            return divisor - 1 if is_upper else ZERO
        if not divisor.names.isdisjoint(self._ranges):
            if not self._facts.nonnegative(dividend):
                return None
            return dividend if is_upper else ZERO
        end = (self._upper if is_upper else self._lower)(dividend)
        return None if end is None else end // divisor
