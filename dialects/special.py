"""The special functions that no short formula gives, under SciPy's names and with its values.

`erfinv`, `ndtri` and `portable_log` have the same bits on every target, for the sake of draws.
None is a row of `elementwise.py`, whose names a user's own operators may not take.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.irdl import irdl_op_definition, prop_def

from opc.dialects.attributes import Array, Text
from opc.dialects.base import Backward, Gradients
from opc.dialects.builder import Value
from opc.dialects.elementwise import TemplateOp
from opc.runtime.types.dtypes import F32, F64

BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510
"""The even ones from the second. From `ASYMPTOTIC` up, Stirling's series needs no more."""

ASYMPTOTIC = 10


def horner(x: Any, terms: Sequence[float]) -> Any:
    """`terms[0] + terms[1] * x + ...`"""
    found = terms[-1]
    for term in terms[-2::-1]:
        found = x * found + term
    return found


def _is_pole(x: float) -> bool:
    return x < 0 and (math.isinf(x) or x.is_integer())


def _gamma(x: float) -> float:
    if _is_pole(x):
        return math.nan
    try:
        return math.gamma(x)
    except (ValueError, OverflowError):
        return math.copysign(math.inf, x)


def _gammaln(x: float) -> float:
    try:
        return x if math.isinf(x) else math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _digamma(x: float) -> float:
    if _is_pole(x) or x == 0:
        return math.nan if x else -math.copysign(math.inf, x)
    if x < 0:
        return _digamma(1 - x) - math.pi / math.tan(math.pi * (x - round(x)))
    far = x + ASYMPTOTIC
    series = horner(1 / far / far, [0, *(b / (2 * k) for k, b in enumerate(BERNOULLI, 1))])
    steps = sum(1 / (x + k) for k in range(ASYMPTOTIC))
    return float(math.log(far) - 0.5 / far - series - steps)


def _ndtri(p: float) -> float:
    if 0 < p < 1:
        from statistics import NormalDist  # Slow to import, and only the evaluator needs it.

        return NormalDist().inv_cdf(p)
    return {0.0: -math.inf, 1.0: math.inf}.get(p, math.nan)


def _erfinv(x: float) -> float:
    y = math.copysign(_ndtri((1 - abs(x)) / 2) / math.sqrt(2), x)
    if abs(x) < 0.5:  # A step of Newton's brings back the digits that 1 - x has lost.
        y -= (math.erf(y) - x) * math.sqrt(math.pi) / 2 * math.exp(y * y)
    return y


def _trigamma(x: Value) -> Value:
    """A formula, so that it has every derivative in its turn."""
    is_reflected = x.apply("less", 0.5)
    z = is_reflected.where(1 - x, x)
    inverse = 1 / (z + ASYMPTOTIC)
    square = inverse * inverse
    found: Value = inverse * horner(square, [1, *BERNOULLI]) + 0.5 * square
    for k in reversed(range(ASYMPTOTIC)):
        step = z + k
        found += 1 / (step * step)
    cosecant = math.pi / ((x - x.apply("round")) * math.pi).apply("sin")
    return is_reflected.where(cosecant * cosecant - found, found)


class Kind(NamedTuple):
    reference: Callable[[float], float]
    slope: Callable[[Value, Value], Value]
    """From the operand and the result."""
    cost: int
    has_float32: bool = False


KINDS = {
    "gamma": Kind(_gamma, lambda x, y: y * special("digamma", x), 100),
    "gammaln": Kind(_gammaln, lambda x, y: special("digamma", x), 90),
    "digamma": Kind(_digamma, lambda x, y: _trigamma(x), 90),
    "erfinv": Kind(_erfinv, lambda x, y: (y * y).apply("exp") * (math.sqrt(math.pi) / 2), 60, True),
    "ndtri": Kind(_ndtri, lambda x, y: (0.5 * y * y).apply("exp") * math.sqrt(math.tau), 60, True),
    "portable_log": Kind(np.log, lambda x, y: 1 / x, 30, True),
}


@irdl_op_definition
class SpecialOp(TemplateOp):
    name = "graph.special"
    kind = prop_def(Text)

    @property
    def template(self) -> str:
        return self.kind.data

    @property
    def cost(self) -> int:
        return KINDS[self.kind.data].cost

    def check(self) -> None:
        super().check()
        self.expect(self.kind.data in KINDS, f"the kind must be one of {', '.join(KINDS)}")
        dtypes = (F32, F64) if KINDS[self.kind.data].has_float32 else (F64,)
        self.expect(self.array.dtype in dtypes, f"it takes {' or '.join(x.name for x in dtypes)}")

    def compute(self, *operands: NDArray[Any]) -> NDArray[Any]:
        (x,), function = operands, np.vectorize(KINDS[self.kind.data].reference, otypes=[float])
        return np.asarray(function(x.astype(float)), x.dtype)

    def gradients(self, at: Backward) -> Gradients:
        return [at.grad.times(KINDS[self.kind.data].slope(at.operands[0], at.result))]


def special(kind: str, x: Value) -> Value:
    """Of a float, in its dtype. One that the operation does not take goes through float64."""
    wide = x if x.dtype is F32 and KINDS[kind].has_float32 else x.promote(F64)
    return x.builder.make(SpecialOp, [wide], Array(wide.dtype, x.shape), kind=kind).promote(x.dtype)


OPERATIONS = (SpecialOp,)
