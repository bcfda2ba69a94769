"""How large a nest's index arithmetic can get."""

from __future__ import annotations

from xdsl.ir import Operation

from opc.dialects.base import Op
from opc.dialects.expr import ONE, ZERO, Application, Expr, Monomial, product
from opc.dialects.kernel import IndexOp, LoopOp, ParallelOp

NARROW = 1 << 31

_Bound = tuple[Expr, int]
"""A fraction, so that the bound on `128 * (n // 128)` is near `n`."""


def upper_bound(extent: Expr) -> int | None:
    """A number that the extent never exceeds, if it states one."""
    call = extent.factor
    options = call.args if isinstance(call, Application) and call.function == "min" else (extent,)
    return min((option.offset for option in options if option.is_constant), default=None)


def reach(nest: ParallelOp) -> Expr:
    """A polynomial in the names' magnitudes that bounds every step of every index in the nest."""
    bounds = _Bounds()
    bounds.visit(nest)
    bounds.of(product(nest.extents.values()))
    return Expr(bounds.largest)


class _Bounds:
    def __init__(self) -> None:
        self.largest: dict[Monomial, int] = {}
        """The largest coefficient that each monomial has had in any bound."""
        self.variables: dict[str, _Bound] = {}

    def visit(self, op: Operation) -> None:
        assert isinstance(op, Op)
        for name, extent in op.extents.items() if isinstance(op, LoopOp) else ():
            most = upper_bound(extent)
            self.variables[name] = self._fraction(extent if most is None else Expr.of(most))
        if isinstance(op, IndexOp):
            self.variables[op.named.data] = self._fraction(op.bound.data)
        for expr in op.expressions():
            self.of(expr)
        for inner in op.block.ops if op.regions else ():
            self.visit(inner)

    def of(self, expr: Expr) -> Expr:
        total = ZERO
        for monomial, coefficient in expr.terms:
            term, divisor = Expr.of(abs(coefficient)), 1
            for above, below in map(self._factor, monomial):
                term, divisor = term * above, divisor * below
            total += Expr({m: -(-c // divisor) for m, c in term.terms})
        for monomial, coefficient in total.terms:
            self.largest[monomial] = max(self.largest.get(monomial, 0), coefficient)
        return total

    def _fraction(self, expr: Expr) -> _Bound:
        if factor := (expr - expr.offset).factor:
            above, below = self._factor(factor)
            return above + abs(expr.offset) * below, below
        return self.of(expr), 1

    def _factor(self, factor: str) -> _Bound:
        if not isinstance(factor, Application):
            return self.variables.get(factor) or (Expr.of(factor), 1)
        bounds = list(map(self.of, factor.args))
        if factor.function != "floordiv":
            return sum(bounds, ZERO), 1
        divisor = factor.args[1] if factor.args[1].is_constant else ONE
        return bounds[0] + divisor, divisor.offset
