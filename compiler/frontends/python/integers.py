"""Python's arithmetic on run-time integers, as expressions that the host plan can work out."""

from __future__ import annotations

import math
import operator

from opc.compiler.frontends.python.context import Trace
from opc.dialects.expr import ONE, ZERO, Application, Expr, apply, at_least

EXACT = 1 << 53
"""Every integer up to this is a float too."""

MODERATE = 1 << 56
"""Below this, any size or index that is made from a number is in range too."""

ANY = 1 << 63
"""The bound on the magnitude of an integer of which nothing is known. Arithmetic is checked only
where the bounds allow an overflow."""

GROWING = ANY + 1
"""The same, for one that could pass 64 bits within a few iterations, as a factorial does."""

COUNTER = 1 << 62
"""The bound of one that starts below half of this, and changes by small steps. No program runs for
long enough to take it further."""

SMALL_STEP = 1 << 12
_LONGEST_LOOP = 1 << 48

_LONGEST_TEXT = 400

_SIZE_LIKE = 1 << 16

_RING = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


def arithmetic(trace: Trace, name: str, a: Expr, b: Expr) -> Expr | None:
    """None if Python must do it, which has integers of any length.

    A jitted call's script can do that on each call. A Program can only pin the operands.
    """
    found = _expression(trace, name, a, b)
    if found is None or found.is_constant:
        return found
    if not trace.is_snapshot:
        is_short = len(str(found)) <= _LONGEST_TEXT and _has_literals(found)
        return found if is_short and is_moderate(trace, found) else None
    if not _has_literals(found):
        found = _expression(trace, name, _as_factor(a), _as_factor(b))
    return found if found is not None and _has_literals(found) and fits(trace, found) else None


def in_loop(trace: Trace, name: str, a: Expr, b: Expr) -> Expr | None:
    """As `arithmetic`, with inner names. None unless the result is sure to have 64 bits."""
    if name in ("floor_divide", "remainder") and trace.varies(b):
        if not any(trace.promise(at_least(side, 1), "to divide") for side in (b, -b)):
            return None
    if (found := arithmetic(trace, name, a, b)) is None:
        return None
    if magnitude(trace, found, signed=_LONGEST_LOOP) <= COUNTER:
        return found
    if trace.is_snapshot:  # Such as i*n + j, which it takes to be an index.
        return found if all(abs(scale) <= SMALL_STEP for _, scale in found.terms) else None
    fit = (trace.promise(at_least(COUNTER, side), "to fit 64 bits") for side in (found, -found))
    return found if all(fit) else None


def magnitude(trace: Trace, expr: Expr, signed: int = ANY) -> int:
    """A bound on an expression that has 64 bits, given that on a signed name."""

    def of_factor(factor: str) -> int:
        if isinstance(factor, Application):
            args = factor.args[:1] if factor.function == "floordiv" else factor.args
            return max(magnitude(trace, arg, signed) for arg in args)
        if (extent := trace.facts.extents.get(factor)) is not None and extent.is_constant:
            return max(extent.offset - 1, 0)
        return signed if factor in trace.facts.signed else _LONGEST_LOOP

    terms = (abs(scale) * math.prod(map(of_factor, monomial)) for monomial, scale in expr.terms)
    return min(sum(terms), ANY)


def bound_after(name: str, a: int, b: int, *, is_mask: bool) -> int:
    """From those of the operands. It is above `ANY` where the result may overflow."""
    if name in ("add", "subtract"):
        found = COUNTER if max(a, b) == COUNTER and min(a, b) <= SMALL_STEP else a + b
    elif name in ("and", "or", "xor"):
        return b if name == "and" and is_mask else min(2 * max(a, b), ANY)
    elif name in ("remainder", "rshift"):
        return min(b, ANY) if name == "remainder" else a
    elif name in ("pow", "lshift"):
        found = a ** min(b, 64) if name == "pow" else a << min(b, 64)
    else:
        found = a * b if name == "multiply" else a
    if found <= COUNTER // 2 or found == COUNTER:
        return max(found, name == "pow")
    return ANY if found < ANY else GROWING


def guarded_bound(trace: Trace, name: str, base: int, exponent: Expr) -> int | None:
    """That of a power or a shift, where a guard can keep the exponent small in every iteration."""
    for most in (MODERATE >> 4, COUNTER // 2):  # The first leaves room to add many up.
        bounds = (bound_after(name, base, k, is_mask=False) for k in range(64))
        fitting = [x for x in bounds if x <= most]
        if fitting and trace.promise(at_least(len(fitting) - 1, exponent), "to fit 64 bits"):
            return fitting[-1]
    return None


def _has_literals(expr: Expr) -> bool:
    return all(abs(scale) < 1 << 63 for _, scale in expr.terms)


def _as_factor(expr: Expr) -> Expr:
    """The same number, which a product does not multiply out: a remainder by 0 leaves it all."""
    return expr if expr.is_constant or expr.factor else apply("mod", expr, ZERO)


def fits(trace: Trace, *exprs: Expr) -> bool:
    """Whether each has 64 bits in the call being traced, or is left open by a spec."""
    return all(-(1 << 63) <= (trace.example(expr) or 0) < 1 << 63 for expr in exprs)


def is_moderate(trace: Trace, expr: Expr) -> bool:
    """Whether each step of it is in the call being traced, with 1 for what a spec leaves open."""
    sizes = (
        abs(scale) * math.prod(abs(trace.example(Expr.of(factor)) or 1) for factor in monomial)
        for monomial, scale in expr.terms
    )
    return sum(sizes) < MODERATE


def _expression(trace: Trace, name: str, a: Expr, b: Expr) -> Expr | None:
    if name in _RING:
        return _RING[name](a, b)  # type: ignore[no-any-return]
    if name in ("floor_divide", "remainder"):
        if not any(trace.decide(at_least(side, 1), "to divide") for side in (b, -b)):
            raise ZeroDivisionError("integer division or modulo by zero")
        if not trace.is_snapshot and not is_moderate(trace, a):
            return None
        return trace.facts.floordiv(a, b) if name == "floor_divide" else _remainder(trace, a, b)
    if name == "and" and a.is_constant:
        a, b = b, a
    if not b.is_constant or (k := b.offset) < 0:
        return None
    if name == "pow" and k <= 4:
        return math.prod([a] * k, start=ONE)
    if name == "and" and k & (k + 1) == 0 and k < 1 << 62:
        return _expression(trace, "remainder", a, b + 1)
    if name in ("lshift", "rshift") and k < 63:
        return _expression(trace, "multiply" if name == "lshift" else "floor_divide", a, ONE * 2**k)
    return None


def _remainder(trace: Trace, a: Expr, b: Expr) -> Expr:
    """One of a size is multiplied out, so that it can cancel. That of a hash would only grow."""
    is_nested = any(isinstance(f, Application) and f.depth > 1 for f in a.factors()) or a.has_mod
    is_large = any(abs(scale) >= _SIZE_LIKE for _, scale in (*a.terms, *b.terms))
    return apply("mod", a, b) if is_nested or is_large else trace.facts.mod(a, b)
