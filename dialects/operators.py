"""The elementwise operators, one table row each.

A row is all that the dialect, the evaluator, the tracer, autodiff, fusion and the emitter know of
an operator.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opc.dialects.base import Gradients
from opc.runtime.types import dtypes, registry
from opc.runtime.types.dtypes import DType

if TYPE_CHECKING:
    from opc.dialects.builder import Value

NUMBER, INTEGER, BITS, FLOAT = "iuf", "iu", "biu", "f"
NUMERIC, INEXACT = "iufc", "fc"
"""These take complex numbers too."""


class Row(NamedTuple):
    name: str
    """As in the array API standard."""
    ufunc: np.ufunc
    """The NumPy function that traces to this operation, and gives its promotion rules."""
    kinds: str
    cost: int
    operator: str | None = None
    """The C operator. Without one, kernels call `opc_<name>_V` from the helper library."""
    predicate: bool = False
    reference: Callable[..., NDArray[Any]] | None = None
    """The meaning, where it is not the ufunc's."""
    grad: Callable[..., Gradients] | None = None
    """The operands' gradients, from the result's gradient `g`, the result `y` and the operands.
    `g.times` and `g.over` take the place of `*` and `/`, except by a number."""
    since: int = 1
    """The first version of `graph` text that can hold it."""

    def result(self, dtype: DType) -> DType:
        return dtypes.BOOL if self.predicate else dtype.real if self.name == "abs" else dtype


def _from_math(function: Callable[[float], float]) -> Callable[..., NDArray[Any]]:
    return lambda x: np.vectorize(function, otypes=[x.dtype])(x)


def _pow(x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    if x.dtype.kind != "i":
        # Whole arrays, because NumPy treats a lone exponent of 0.5 as a square root.
        x, y = (np.stack([a, a], axis=-1) for a in np.broadcast_arrays(x, y))
        return np.power(x, y)[..., 0]  # type: ignore[no-any-return]
    # NumPy refuses a negative exponent. A kernel cannot, so it truncates the true value.
    return np.where(y < 0, np.where((x == 1) | (x == -1), x ** (y & 1), 0), x ** np.maximum(y, 0))


def _bitwise_count(x: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.bitwise_count(x), x.dtype)


def _flat(g: Value, y: Value, *operands: Value) -> Gradients:
    return [None] * len(operands)


def _multiply_grad(g: Value, y: Value, a: Value, b: Value) -> Gradients:
    return [g.times(b), g.times(a)]


def _divide_grad(g: Value, y: Value, a: Value, b: Value) -> Gradients:
    return [quotient := g.over(b), -quotient.times(y)]


def _pow_grad(g: Value, y: Value, a: Value, b: Value) -> Gradients:
    # 0**b is flat in b and a**0 is flat in a, where the formulas would give 0 * inf.
    is_zero = a.apply("equal", 0)
    base = a.unless(is_zero & b.apply("equal", 0), 1)
    log = a.unless(is_zero & b.apply("greater_equal", 0), 1).apply("log")
    return [g.times(b * base.apply("pow", b - 1)), g.times(y * log)]


def _choice_grad(wins: str) -> Callable[..., Gradients]:
    def grad(g: Value, y: Value, a: Value, b: Value) -> Gradients:
        tie = a.apply("equal", b).where(g * 0.5, 0)
        return [a.apply(wins, b).where(g, tie), b.apply(wins, a).where(g, tie)]

    return grad


def _nextafter_grad(g: Value, y: Value, a: Value, b: Value) -> Gradients:
    return [g.unless(a.apply("equal", b), 0), None]


def _hypot_grad(g: Value, y: Value, a: Value, b: Value) -> Gradients:
    length = y.unless(y.apply("equal", 0), 1)
    return [g.times(a / length), g.times(b / length)]


def _atan2_grad(g: Value, y: Value, a: Value, b: Value) -> Gradients:
    length = a.apply("hypot", b)
    length = length.unless(length.apply("equal", 0), math.inf)
    return [g.times(b / length / length), -g.times(a / length / length)]


def _logaddexp_grad(g: Value, y: Value, a: Value, b: Value) -> Gradients:
    # exp(a - y) would do, but y has already lost the digits that matter when a is large.
    lead = (a - b).unless(a.apply("isinf") & a.apply("equal", b), 0)
    return [g.times((-gap.apply("logaddexp", 0)).apply("exp")) for gap in (-lead, lead)]


def _abs_grad(g: Value, y: Value, x: Value) -> Gradients:
    return [g.promote(x.dtype).times(x.apply("sign"))]


def _sign_grad(g: Value, y: Value, x: Value) -> Gradients:
    """A complex number's sign turns with it, and does not change with its length."""
    if not x.dtype.is_complex:
        return [None]
    length = x.apply("abs")
    turn = (g * y.conj()).imag.over(length.unless(length.apply("equal", 0), math.inf))
    return [(-turn.times(y.imag)).complex(turn.times(y.real))]


def _asinh_grad(g: Value, y: Value, x: Value) -> Gradients:
    return [g.over(y.apply("cosh") if x.dtype.is_complex else x.apply("hypot", 1))]


def _one_minus_square(x: Value) -> Value:
    return (1 - x) * (1 + x)


def _cosine(sine: Value) -> Value:
    return _one_minus_square(sine).apply("sqrt")


def _erf_slope(x: Value) -> Value:
    return 2 / math.sqrt(math.pi) * (-(x * x)).apply("exp")


ROWS = {
    row.name: row
    for row in (
        Row("add", np.add, NUMERIC, 1, "+", grad=lambda g, y, a, b: [g, g]),
        Row("subtract", np.subtract, NUMERIC, 1, "-", grad=lambda g, y, a, b: [g, -g]),
        Row("multiply", np.multiply, NUMERIC, 1, "*", grad=_multiply_grad),
        Row("divide", np.divide, INEXACT, 10, "/", grad=_divide_grad),
        Row("negative", np.negative, NUMERIC, 1, "-", grad=lambda g, y, x: [-g]),
        Row("floor_divide", np.floor_divide, NUMBER, 60, grad=_flat),
        Row(
            "remainder",
            np.remainder,
            NUMBER,
            60,
            grad=lambda g, y, a, b: [g, -g.times(a.apply("floor_divide", b))],
        ),
        Row(
            "fmod",
            np.fmod,
            NUMBER,
            60,
            grad=lambda g, y, a, b: [g, -g.times(((a - y) / b).apply("round"))],
        ),
        Row("pow", np.power, NUMERIC, 80, reference=_pow, grad=_pow_grad),
        Row("abs", np.absolute, NUMERIC, 1, grad=_abs_grad),
        Row("sign", np.sign, NUMERIC, 4, grad=_sign_grad),
        Row("maximum", np.maximum, NUMERIC, 2, grad=_choice_grad("greater")),
        Row("minimum", np.minimum, NUMERIC, 2, grad=_choice_grad("less")),
        Row("gcd", np.gcd, INTEGER, 200, since=5),
        Row("bitwise_and", np.bitwise_and, BITS, 1, "&"),
        Row("bitwise_or", np.bitwise_or, BITS, 1, "|"),
        Row("bitwise_xor", np.bitwise_xor, BITS, 1, "^"),
        Row("bitwise_invert", np.invert, BITS, 1, "~"),
        Row("bitwise_left_shift", np.left_shift, INTEGER, 3),
        Row("bitwise_right_shift", np.right_shift, INTEGER, 3),
        Row("bitwise_count", np.bitwise_count, "u", 4, reference=_bitwise_count, since=5),
        Row("equal", np.equal, NUMERIC, 1, "==", predicate=True),
        Row("not_equal", np.not_equal, NUMERIC, 1, "!=", predicate=True),
        Row("less", np.less, NUMERIC, 1, "<", predicate=True),
        Row("less_equal", np.less_equal, NUMERIC, 1, "<=", predicate=True),
        Row("greater", np.greater, NUMERIC, 1, ">", predicate=True),
        Row("greater_equal", np.greater_equal, NUMERIC, 1, ">=", predicate=True),
        Row("isnan", np.isnan, INEXACT, 1, predicate=True),
        Row("isinf", np.isinf, INEXACT, 2, predicate=True),
        Row("isfinite", np.isfinite, INEXACT, 2, predicate=True),
        Row("signbit", np.signbit, FLOAT, 1, predicate=True),
        Row(
            "copysign",
            np.copysign,
            FLOAT,
            1,
            grad=lambda g, y, a, b: [g.times(a.apply("sign") * y.apply("sign")), None],
        ),
        Row("nextafter", np.nextafter, FLOAT, 10, grad=_nextafter_grad),
        Row("floor", np.floor, FLOAT, 2, grad=_flat),
        Row("ceil", np.ceil, FLOAT, 2, grad=_flat),
        Row("trunc", np.trunc, FLOAT, 2, grad=_flat),
        Row("round", np.rint, INEXACT, 2, grad=_flat),
        Row("sqrt", np.sqrt, INEXACT, 15, grad=lambda g, y, x: [g.times(0.5 / y)]),
        Row("cbrt", np.cbrt, FLOAT, 35, grad=lambda g, y, x: [g.over(3 * y * y)]),
        Row("hypot", np.hypot, FLOAT, 35, grad=_hypot_grad),
        Row("exp", np.exp, INEXACT, 15, grad=lambda g, y, x: [g.times(y)]),
        Row("exp2", np.exp2, INEXACT, 15, grad=lambda g, y, x: [g.times(y) * math.log(2)]),
        Row("expm1", np.expm1, INEXACT, 20, grad=lambda g, y, x: [g.times(x.apply("exp"))]),
        Row("log", np.log, INEXACT, 20, grad=lambda g, y, x: [g.over(x)]),
        Row("log2", np.log2, INEXACT, 20, grad=lambda g, y, x: [g.over(x) * math.log2(math.e)]),
        Row("log10", np.log10, INEXACT, 20, grad=lambda g, y, x: [g.over(x) * math.log10(math.e)]),
        Row("log1p", np.log1p, INEXACT, 25, grad=lambda g, y, x: [g.over(1 + x)]),
        Row("logaddexp", np.logaddexp, FLOAT, 45, grad=_logaddexp_grad),
        Row("sin", np.sin, INEXACT, 20, grad=lambda g, y, x: [g.times(x.apply("cos"))]),
        Row("cos", np.cos, INEXACT, 20, grad=lambda g, y, x: [-g.times(x.apply("sin"))]),
        Row("tan", np.tan, INEXACT, 35, grad=lambda g, y, x: [g.times(1 + y * y)]),
        Row("asin", np.arcsin, INEXACT, 35, grad=lambda g, y, x: [g.over(_cosine(x))]),
        Row("acos", np.arccos, INEXACT, 35, grad=lambda g, y, x: [-g.over(_cosine(x))]),
        Row("atan", np.arctan, INEXACT, 30, grad=lambda g, y, x: [g.over(1 + x * x)]),
        Row("atan2", np.arctan2, FLOAT, 45, grad=_atan2_grad),
        Row("sinh", np.sinh, INEXACT, 35, grad=lambda g, y, x: [g.times(x.apply("cosh"))]),
        Row("cosh", np.cosh, INEXACT, 30, grad=lambda g, y, x: [g.times(x.apply("sinh"))]),
        Row("tanh", np.tanh, INEXACT, 20, grad=lambda g, y, x: [g.times(_one_minus_square(y))]),
        Row("asinh", np.arcsinh, INEXACT, 60, grad=_asinh_grad),
        Row("acosh", np.arccosh, INEXACT, 50, grad=lambda g, y, x: [g.over(y.apply("sinh"))]),
        Row("atanh", np.arctanh, INEXACT, 40, grad=lambda g, y, x: [g.over(_one_minus_square(x))]),
        # NumPy lacks these two. They promote like tanh, whose own row comes first.
        Row(
            "erf",
            np.tanh,
            FLOAT,
            25,
            reference=_from_math(math.erf),
            grad=lambda g, y, x: [g.times(_erf_slope(x))],
        ),
        Row(
            "erfc",
            np.tanh,
            FLOAT,
            50,
            reference=_from_math(math.erfc),
            grad=lambda g, y, x: [-g.times(_erf_slope(x))],
        ),
    )
}


OPERATORS = {name: row for name, row in ROWS.items() if row.since == 1}
"""The rows in the registry. A later one leaves its name to users, who may have taken it."""

NOT_HOLOMORPHIC = frozenset({"abs", "sign", "maximum", "minimum"})
"""The rows whose `grad` is right as it stands for complex values. The others give `g * f'(x)`."""


def _register_built_ins() -> None:
    giving = {dtype: registry.Implementation(dtype) for dtype in dtypes.ALL}
    for row in OPERATORS.values():
        registry.operators[row.name] = registry.Operator(row.name, row.ufunc.nin, is_built_in=True)
        for dtype in (dtype for dtype in dtypes.ALL if dtype.kind in row.kinds):
            registry.implementations[registry.Key(row.name, dtype)] = giving[row.result(dtype)]
    # A built-in dtype needs no operation for the last three.
    for name in ("cast", "conj", "real", "imag"):
        registry.operators[name] = registry.Operator(name, 1, is_built_in=True)


with registry.lock:
    _register_built_ins()
