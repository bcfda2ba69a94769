"""The functions of `scipy.special`. Whoever holds one has imported SciPy, so opc never does."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import as_dtype, operand
from opc.compiler.frontends.python.operations import arithmetic, reductions
from opc.dialects.builder import Value
from opc.dialects.expr import ONE
from opc.dialects.nn.base import StopGradientOp
from opc.dialects.special import ASYMPTOTIC, BERNOULLI, horner, special
from opc.runtime.types.dtypes import F64


def _expit(x: Value) -> Value:
    # The exponent is never positive, so neither this nor its derivative overflows.
    is_negative = x.apply("less", 0)
    small = is_negative.where(x, -x).apply("exp")
    return is_negative.where(small, 1) / (1 + small)


def _logit(x: Value) -> Value:
    # Near 1/2 the odds are near 1, and would lose the result's digits.
    rest = 1 - x
    return x.apply("less", 0.25).where((x / rest).apply("log"), ((2 * x - 1) / rest).apply("log1p"))


def _times(logarithm: str, x: Value, y: Value) -> Value:
    """It is 0 where x is, unless y is NaN. It keeps its slope in x wherever that is finite."""
    log, is_zero = y.apply(logarithm), x.apply("equal", 0)
    is_dropped = is_zero & log.apply("isfinite").apply("bitwise_invert") & y.apply("equal", y)
    product = x * log.unless(is_dropped, 0)
    return is_zero.where(product + 0.0, product)


def _entr(x: Value) -> Value:
    found = -x * x.apply("log")
    return found.unless(x.apply("equal", 0), 0).unless(x.apply("less", 0), -math.inf)


def _stirling_rest(x: Value) -> Value:
    inverse = 1 / x
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)]
    return inverse * horner(inverse * inverse, terms)  # type: ignore[no-any-return]


def _betaln(first: Value, second: Value) -> Value:
    a, b = first.promote(F64), second.promote(F64)

    def is_whole(x: Value) -> Value:
        return x.apply("floor").apply("equal", x)

    def is_pole(x: Value) -> Value:
        return is_whole(x) & x.apply("less_equal", 0)

    def in_order(x: Value, y: Value) -> tuple[Value, Value]:
        is_less = x.apply("less", y)
        return is_less.where(y, x), is_less.where(x, y)

    large, small = in_order(a, b)
    # A pole of gamma(small) cancels against one of gamma(small + large).
    mirror = 1 - small - large
    cancels = is_pole(small) & is_whole(large) & mirror.apply("greater", 0)
    cancels &= mirror.apply("isfinite")
    large, small = in_order(large, cancels.where(mirror, small))
    total = large + small
    near = special("gammaln", large) - special("gammaln", total)
    # By Stirling's series, in which the large terms cancel before they are rounded.
    far = small * (1 - total.apply("log")) - (large - 0.5) * (small / large).apply("log1p")
    far += _stirling_rest(large) - _stirling_rest(total)
    far = large.apply("isinf").where(-small * large, far)
    is_far = large.apply("minimum", total).apply("greater_equal", ASYMPTOTIC)
    found = special("gammaln", small) + is_far.where(far, near)
    return found.unless(is_pole(small) | is_pole(large), math.inf).promote(first.dtype)


UFUNCS: dict[str, Callable[..., Value]] = {
    **{x: functools.partial(special, x) for x in ("gamma", "gammaln", "digamma", "ndtri")},
    "psi": functools.partial(special, "digamma"),
    "erf": lambda x: x.apply("erf"),
    "erfc": lambda x: x.apply("erfc"),
    "erfinv": lambda x: special("erfinv", x + 0.0),
    "erfcinv": lambda x: special("ndtri", 0.5 * x) * -math.sqrt(0.5),
    "ndtr": lambda x: 0.5 * (x * -math.sqrt(0.5)).apply("erfc"),
    "expit": _expit,
    "log_expit": lambda x: -(-x).apply("logaddexp", 0),
    "logit": _logit,
    "xlogy": functools.partial(_times, "log"),
    "xlog1py": functools.partial(_times, "log1p"),
    "entr": _entr,
    "betaln": _betaln,
}


def _peak(x: Value, axis: Any, operation: str, **options: Any) -> Value:
    """Subtracting it changes no result, so it has no gradient."""
    peak = reductions.reduce("max", x, axis, keepdims=True, operation=operation, **options)
    return StopGradientOp.of(peak) if peak.dtype.kind == "f" else peak


def _finite_or_zero(x: Value) -> Value:
    return x.apply("isfinite").where(x, 0) if x.dtype.kind == "f" else x


def softmax(x: Any, axis: Any = None) -> Value:
    value = operands.real(x, "softmax")
    e = arithmetic.apply("exp", arithmetic.apply("subtract", value, _peak(value, axis, "softmax")))
    return e * (1 / reductions.reduce("sum", e, axis, keepdims=True))


def log_softmax(x: Any, axis: Any = None) -> Value:
    value = operands.real(x, "log_softmax")
    z = arithmetic.apply("subtract", value, _finite_or_zero(_peak(value, axis, "log_softmax")))
    total = reductions.reduce("sum", arithmetic.apply("exp", z), axis, keepdims=True)
    return arithmetic.apply("subtract", z, total.apply("log"))


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Value | tuple[Value, Value]:
    name, given = "logsumexp", [operand(x) for x in (a, b) if x is not None]
    dtype = operands.result_type([*given, 0.0])
    x, *weights = arithmetic.in_common(name, [as_dtype(each, dtype) for each in given])
    x = operands.real(x, name)
    x, *weights = (each.reshape(each.shape or (ONE,)) for each in (x, *weights))
    axes = sorted(operands.axes(axis, x.rank, name))

    def total(terms: Value) -> Value:
        return (terms * weights[0] if weights else terms).reduce("sum", axes)

    x = x.unless(weights[0].apply("equal", 0), -math.inf) if weights else x
    peak = _finite_or_zero(_peak(x, axes, name, initial=-math.inf))
    e, ties = (x - peak).apply("exp"), x.apply("equal", peak).where(x.like(1), 0)
    # The largest terms are summed apart, so that they round away none of the others.
    count, rest = total(ties), total(e - ties)
    whole, excess = total(e) if weights else count + rest, count - 1 + rest
    log = (whole.apply("abs") if return_sign else whole).apply("log")
    found = excess.apply("abs").apply("less", 0.5).where(excess.apply("log1p"), log) + peak
    shape = tuple(n for k, n in enumerate(found.shape) if keepdims or k not in axes)
    if return_sign:
        return found.reshape(shape), whole.apply("sign").reshape(shape)
    return found.reshape(shape)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (logsumexp, softmax, log_softmax)
}


def _find(function: Any, table: Mapping[str, Callable[..., Any]]) -> Callable[..., Any] | None:
    name = str(getattr(function, "__name__", ""))
    # With SCIPY_ARRAY_API set, the public names are wrappers around the ufuncs.
    homes = map(sys.modules.get, ("scipy.special", "scipy.special._ufuncs"))
    is_scipys = name in table and any(getattr(x, name, None) is function for x in homes)
    return table[name] if is_scipys else None


def for_ufunc(ufunc: np.ufunc) -> Callable[..., Any] | None:
    if (formula := _find(ufunc, UFUNCS)) is None:
        return None

    def on_reals(*values: Value) -> Any:
        if values[0].dtype.is_complex:
            operands.real(values[0], f"scipy.special.{ufunc.__name__}")
        return formula(*values)

    return arithmetic.promoted(ufunc, on_reals)


def for_function(function: Any) -> Callable[..., Any] | None:
    return _find(function, FUNCTIONS)
