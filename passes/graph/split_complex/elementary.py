"""The elementary functions of a complex number, with the branch cuts and special values of C99.

They have no branches: a special case selects an operand or a result, so every lane does the same.
The sign of a zero part says which side of a cut is meant.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from opc.dialects.builder import Value
from opc.dialects.elementwise import CastOp
from opc.dialects.sources import FullOp
from opc.passes.graph.split_complex.arithmetic import (
    Formula,
    Pair,
    both,
    choose,
    divide,
    either,
    multiply,
)

_LN2 = math.log(2)

_MOST_FACTORS = 100
"""NumPy multiplies out a whole power below this, so that one of a Gaussian integer is exact."""


def _epsilon(x: Value) -> float:
    return float(np.finfo(x.dtype.numpy).eps)


def _exp_overflows(x: Value) -> Value:
    """Or nearly so. Its product with a sine or a cosine may still be finite."""
    return x.apply("greater", math.floor(math.log(np.finfo(x.dtype.numpy).max)))


def _is_zero(x: Value) -> Value:
    return x.apply("equal", 0)


def _angle(z: Pair) -> Pair:
    """The cosine and the sine of the imaginary part. An infinity stays one even at no angle."""
    cos = z.imag.apply("cos")
    return Pair(cos.unless(z.real.apply("isinf") & cos.apply("isnan"), 1), z.imag.apply("sin"))


def _exp(z: Pair) -> Pair:
    (x, y), (cos, sin), is_large = z, _angle(z), _exp_overflows(z.real)
    first = is_large.where(x * 0.5, x).apply("exp")
    second = is_large.where(first, 1)
    sin = sin.unless(x.apply("equal", -math.inf) & sin.apply("isnan"), 0)
    return Pair(first * cos * second, _is_zero(y).where(y, first * sin * second))


def _expm1(z: Pair) -> Pair:
    x, y = z
    half = (y * 0.5).apply("sin")
    return Pair(
        x.apply("expm1") * y.apply("cos") - 2 * half * half, x.apply("exp") * y.apply("sin")
    )


def _hyperbolic(x: Value) -> tuple[Value, Value, Value]:
    """`cosh` and `sinh`, each divided by the third value so that it does not overflow early."""
    is_large = _exp_overflows(x.apply("abs"))
    cosh, sinh = (is_large.where(x * 0.5, x).apply(name) for name in ("cosh", "sinh"))
    return cosh, sinh, is_large.where(2 * cosh, 1)


def _cosh(z: Pair) -> Pair:
    (x, y), (cos, sin), (cosh, sinh, rest) = z, _angle(z), _hyperbolic(z.real)
    imag = sinh * sin.unless(_is_zero(x) & sin.apply("isnan"), 1) * rest
    return Pair(cosh * cos * rest, _is_zero(y).where(y * y.like(1).apply("copysign", x), imag))


def _sinh(z: Pair) -> Pair:
    (x, y), (cos, sin), (cosh, sinh, rest) = z, _angle(z), _hyperbolic(z.real)
    real = sinh * cos.unless(_is_zero(x) & cos.apply("isnan"), 1) * rest
    return Pair(real, _is_zero(y).where(y, cosh * sin * rest))


def _tanh(z: Pair) -> Pair:
    """By Kahan's formula, in which nothing cancels. Far from 0 the real part rounds to 1."""
    x, y = z
    tan = y.apply("tan")
    tan = tan.unless(x.apply("isinf") & tan.apply("isnan"), 0)
    secant2, sinh = 1 + tan * tan, x.apply("sinh")
    below = 1 + secant2 * sinh * sinh
    near = Pair(secant2 * (1 + sinh * sinh).apply("sqrt") * sinh / below, tan / below)
    far = Pair(x.apply("sign") + 0 * tan, 4 * tan / secant2 * (-2 * x.apply("abs")).apply("exp"))
    is_far = x.apply("abs").apply("greater", 1 - math.log(_epsilon(x)) / 2)
    return Pair(*map(_keeping_zero, z, choose(is_far, far, near)))


def _keeping_zero(x: Value, found: Value) -> Value:
    return _is_zero(x).where(x, found)


def _rescaled(z: Pair) -> tuple[Pair, Callable[[Callable[[float], float]], Value]]:
    """`z` times a power of 4 at which its length neither overflows nor loses digits.

    The second result gives any function of that factor.
    """
    info, sizes = np.finfo(z.real.dtype.numpy), z.each("abs")
    is_huge = either(sizes.each("greater", float(info.max) / 4))
    is_tiny = both(sizes.each("less", float(info.smallest_normal) * 4))

    def of_factor(function: Callable[[float], float]) -> Value:
        huge, tiny, other = (z.real.like(function(k)) for k in (0.25, 4.0**info.nmant, 1.0))
        return is_huge.where(huge, is_tiny.where(tiny, other))

    factor = of_factor(float)
    return Pair(z.real * factor, z.imag * factor), of_factor


def _sqrt(z: Pair) -> Pair:
    (x, y), (scaled, of_factor) = z, _rescaled(z)
    mean = (scaled.real.apply("abs") + scaled.real.apply("hypot", scaled.imag)) * 0.5
    large = mean.apply("sqrt") * of_factor(lambda k: k**-0.5)
    small = (y.apply("abs") / (2 * large)).unless(_is_zero(large), 0)
    found = choose(x.apply("less", 0), Pair(small, large), Pair(large, small))
    real, imag = choose(y.apply("isinf"), z.like(math.inf, math.inf), found)
    return Pair(real, imag.apply("copysign", y))


def _log(z: Pair) -> Pair:
    """Near the unit circle, the digits that matter are those of the squared length less 1."""
    (a, b), (scaled, of_factor) = z.each("abs"), _rescaled(z)
    large, small = a.apply("maximum", b), a.apply("minimum", b)
    excess = (large - 1) * (large + 1) + small * small
    plain = scaled.real.apply("hypot", scaled.imag).apply("log") - of_factor(math.log)
    real = excess.apply("abs").apply("less", 0.75).where(excess.apply("log1p") * 0.5, plain)
    return Pair(real, z.imag.apply("atan2", z.real))


def _log1p(z: Pair) -> Pair:
    """As NumPy has it, which keeps no more digits of a tiny real part than `log(1 + z)`."""
    x, y = z.real + 1, z.imag
    return Pair(x.apply("hypot", y).apply("log"), y.apply("atan2", x))


def _is_far(z: Pair) -> Value:
    """Whether 1 is lost beside it."""
    return either(z.each("abs").each("greater", 1 / _epsilon(z.real)))


def _half_length(z: Pair) -> Value:
    return (z.real * 0.5).apply("hypot", z.imag * 0.5)


def _roots(z: Pair) -> tuple[Pair, Pair, Value]:
    """For Kahan's formulas: the roots of `1 - z` and `1 + z`, and the imaginary part of `asin`."""
    (x, y), is_far = z, _is_far(z)
    below, above = _sqrt(Pair(1 - x, -y)), _sqrt(Pair(1 + x, y))
    sinh = (below.real * above.imag - below.imag * above.real).apply("abs")
    size = is_far.where(_half_length(z), sinh).apply("asinh") + is_far.where(x.like(_LN2), 0)
    return below, above, size.apply("copysign", y)


def _asin(z: Pair) -> Pair:
    (x, y), (below, above, imag) = z, _roots(z)
    cos = _is_far(z).where(y.apply("abs"), multiply(below, above).real)
    return Pair(_keeping_zero(x, x.apply("atan2", cos)), imag)


def _acos(z: Pair) -> Pair:
    (x, y), (below, above, imag), is_far = z, _roots(z), _is_far(z)
    rise, run = choose(is_far, Pair(y.apply("abs"), x), Pair(below.real, above.real))
    real = rise.apply("atan2", run) * is_far.where(x.like(1), 2)
    return Pair(real.unless(_is_zero(x), math.pi / 2), -imag)


def _acosh(z: Pair) -> Pair:
    real, imag = _acos(z)
    return Pair(imag.apply("abs"), real.apply("copysign", z.imag))


def _atanh(z: Pair) -> Pair:
    (x, y), is_far, half = z.each("abs"), _is_far(z), _half_length(z)
    real = (4 * x / ((1 - x) * (1 - x) + y * y)).apply("log1p") * 0.25
    # The square of `y` may underflow there.
    is_at_pole = x.apply("equal", 1) & y.apply("less", _epsilon(x))
    real = is_at_pole.where((_LN2 - y.apply("log")) * 0.5, real)
    real = is_far.where((x / half / half * 0.25).unless(half.apply("isinf"), 0), real)
    imag = (2 * y).apply("atan2", (1 - x) * (1 + x) - y * y) * 0.5
    imag = imag.unless(y.apply("isinf") | (is_far & (x + y).apply("greater", 0)), math.pi / 2)
    return Pair(_keeping_zero(x, real).apply("copysign", z.real), imag.apply("copysign", z.imag))


def _mirrored(function: Callable[[Pair], Pair]) -> Formula:
    """`-i f(iz)`. For an odd function that keeps reals real, the parts only change places."""
    return lambda z: Pair(*reversed(function(Pair(z.imag, z.real))))


def _literal(x: Value) -> float | None:
    op = x.ssa.owner
    source = op.args[0].owner if isinstance(op, CastOp) else op
    return float(source.scalar()) if isinstance(source, FullOp) else None


def _pow(z: Pair, w: Pair) -> Pair:
    n, imag = map(_literal, w)
    if n is None or imag is None:
        found = _any_power(z, w)
    elif imag == 0 and n.is_integer() and abs(n) < _MOST_FACTORS:
        found = _known_power(z, int(n))
    else:
        found = _exp(multiply(w, _log(z)))
    of_zero = w.real.apply("greater", 0).where(z.real.like(0), math.nan)
    found = choose(both(z.each("equal", 0)), Pair(of_zero, of_zero), found)
    return choose(both(w.each("equal", 0)), z.like(1, 0), found)


def _known_power(z: Pair, n: int) -> Pair:
    if n in (1, 2, 3):
        return z if n == 1 else multiply(z, _known_power(z, n - 1))
    found = one = z.like(1, 0)
    for bit in reversed(f"{abs(n):b}"):
        found, z = multiply(found, z) if bit == "1" else found, multiply(z, z)
    return divide(one, found) if n < 0 else found


def _any_power(z: Pair, w: Pair) -> Pair:
    n, size = w.real, w.real.apply("abs")
    is_whole = _is_zero(w.imag) & n.apply("equal", n.apply("floor"))
    is_whole &= size.apply("less", _MOST_FACTORS)
    found, square = z.like(1, 0), z
    for _ in range(_MOST_FACTORS.bit_length()):
        rest = (size * 0.5).apply("floor")
        found = choose(size.apply("greater", 2 * rest), multiply(found, square), found)
        size, square = rest, multiply(square, square)
    found = choose(n.apply("less", 0), divide(z.like(1, 0), found), found)
    for few in (1, 2, 3):  # With no factor of 1, which would make an infinity NaN.
        found = choose(n.apply("equal", few), _known_power(z, few), found)
    return choose(is_whole, found, _exp(multiply(w, _log(z))))


FORMULAS: dict[str, Formula] = {
    "sqrt": _sqrt,
    "pow": _pow,
    "exp": _exp,
    "exp2": lambda z: _exp(z.each("multiply", _LN2)),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: _log(z).each("multiply", math.log2(math.e)),
    "log10": lambda z: _log(z).each("multiply", math.log10(math.e)),
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _mirrored(_sinh),
    "cos": lambda z: _cosh(Pair(-z.imag, z.real)),
    "tan": _mirrored(_tanh),
    "asin": _asin,
    "acos": _acos,
    "atanh": _atanh,
    "asinh": _mirrored(_asin),
    "acosh": _acosh,
    "atan": _mirrored(_atanh),
}
