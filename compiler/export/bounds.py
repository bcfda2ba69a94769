"""A workspace size that never falls as the arguments grow.

A plan's own figure may: a temporary can hold the padding of a row, or what is left after a slice.
This is interval arithmetic on it, where each axis and each `int` ranges from 0 to its value.
"""

from __future__ import annotations

from functools import reduce

from opc.dialects.expr import ONE, ZERO, Application, Expr, Monomial, apply, product
from opc.dialects.function import FuncOp
from opc.dialects.kernel import WorkspaceOp
from opc.dialects.signature import MEASURED, Measurement, bindings

Range = tuple[Expr, Expr]
"""How far above 0 a value can be, and how far below. Neither falls when a name rises."""


def workspace_bound(func: FuncOp) -> Expr:
    """Its names are C expressions over `inputs`, and are never negative."""
    values: dict[str, Expr] = {}
    for binding in bindings(func.parameters.data):
        values[binding.name] = binding.value.substitute(values | {MEASURED: _read(binding.source)})
    (workspace,) = (op.bytes.data for op in func.block.ops if isinstance(op, WorkspaceOp))
    return ceiling(workspace.substitute(values))


def ceiling(expr: Expr) -> Expr:
    """At least the greatest value of `expr`, where each name is between 0 and its own value."""
    return _range(expr)[0]


def _read(source: Measurement) -> Expr:
    array = f"inputs[{source.position}]"
    if source.of == "shape":
        return Expr.of(f"{array}.shape[{source.axis}]")
    is_value = source.of == "value"
    signed = f"*(const int64_t *){array}.data" if is_value else f"{array}.strides[{source.axis}]"
    return Expr.of(f"opc_above_0({signed})") - Expr.of(f"opc_below_0({signed})")


def _range(expr: Expr) -> Range:
    above = below = ZERO
    for monomial, scale in expr.terms:
        up, down = _range_of_product(monomial)[:: 1 if scale > 0 else -1]
        above, below = above + up * abs(scale), below + down * abs(scale)
    return above, below


def _range_of_product(factors: Monomial) -> Range:
    ranges = [
        _range_of_call(f) if isinstance(f, Application) else (Expr.of(f), ZERO) for f in factors
    ]
    if all(down == 0 for _, down in ranges) and (tighter := _cancelled(factors)) is not None:
        return tighter, ZERO
    above, below = ONE, ZERO
    for up, down in ranges:
        above, below = above * up + below * down, above * down + below * up
    return above, below


def _cancelled(factors: Monomial) -> Expr | None:
    """`n // k * k` is at most `n`, though `n // k` alone can be that too. No factor is negative."""
    for k, factor in enumerate(factors):
        if isinstance(factor, Application) and factor.function == "floordiv":
            a, b = factor.args
            others = product(map(Expr.of, factors[:k] + factors[k + 1 :]))
            if b.is_constant:
                if any(c.function == "floordiv" and c.args[1].names for c in a.calls()):
                    return ceiling(a * others) // b
            elif _range(b)[1] == 0 and (parts := others.split_multiples(b))[1] == 0:
                return ceiling(a * parts[0])
    return None


def _range_of_call(call: Application) -> Range:
    ups, downs = zip(*map(_range, call.args), strict=True)
    if call.function == "max":
        return _most(ups), _least(downs)
    if call.function == "min":
        return _least(ups), _most(downs)
    if call.function == "mod":  # It has the divisor's sign, and is the dividend if that is 0.
        return ups[0] + ups[1], downs[0] + downs[1]
    if (divisor := call.args[1]).is_constant:  # An Expr keeps these positive.
        return ups[0] // divisor, (downs[0] + divisor - 1) // divisor
    return (ups[0], downs[0]) if downs[1] == 0 else (ups[0] + downs[0],) * 2


def _most(bounds: tuple[Expr, ...]) -> Expr:
    return apply("max", *[bound for bound in bounds if bound != 0] or [ZERO])


def _least(bounds: tuple[Expr, ...]) -> Expr:
    return ZERO if ZERO in bounds else apply("min", *bounds)


def in_c(bound: Expr) -> str:
    """With the helpers of `library.h`, which cannot overflow."""

    def joined(helper: str, parts: list[str]) -> str:
        return reduce(f"opc_{helper}({{}}, {{}})".format, parts)

    def factor(name: str) -> str:
        if not isinstance(name, Application):
            return name
        parts = list(map(in_c, name.args))
        if name.function == "floordiv":
            return " / ".join(parts)
        return joined("most" if name.function == "max" else "least", parts)

    terms = [
        joined(
            "product",
            [str(min(scale, (1 << 63) - 1))] * (scale != 1 or not monomial)
            + [*map(factor, monomial)],
        )
        for monomial, scale in bound.terms
    ]
    return joined("sum", terms or ["0"])
