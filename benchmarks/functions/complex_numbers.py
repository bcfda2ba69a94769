"""Complex arrays. Each function has a case for either dtype."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.functions import Case

_LIGHT: dict[str, Callable[..., Any]] = {
    "add": lambda z, w: z + w,
    "multiply": lambda z, w: z * w,
    "divide": lambda z, w: z / w,
    "square": lambda z, w: z**2,
    "less": lambda z, w: z < w,
    "maximum": lambda z, w: np.maximum(z, w),
    "from_parts": lambda z, w: z.real + 1j * w.imag,
    "astype": lambda z, w: z.astype(np.complex64 if z.itemsize == 16 else np.complex128),
    "transpose": lambda z, w: z.T.copy(),
    "sum_of_columns": lambda z, w: z.sum(0),
    "sum_of_rows": lambda z, w: z.sum(1),
    "prod_of_rows": lambda z, w: z.prod(1),
    "cumprod_of_rows": lambda z, w: z.cumprod(1),
    "vdot": lambda z, w: np.vdot(z, w),
    "matvec": lambda z, w: z @ w[0],
    "matmul": lambda z, w: z[:256, :256] @ w[:256, :256],
    "norm": lambda z, w: np.linalg.norm(z),
}
_ON_ONE = "abs conj angle sign isnan reciprocal sum var max argmax prod cumsum cumprod"
_ELEMENTARY = "sqrt exp expm1 log log1p sin cosh tanh arcsin arccosh arctan"


def _on_first(name: str) -> Callable[..., Any]:
    function = getattr(np, name)
    return lambda z, w: function(z)


def _operands(dtype: str, side: int) -> Any:
    """Near the unit circle, so that a long product stays finite."""

    def one(r: np.random.Generator) -> Any:
        shape = side, side
        return np.exp(r.normal(0, 0.001, shape) + 1j * r.uniform(-3, 3, shape)).astype(dtype)

    return lambda r: (one(r), one(r))


_FUNCTIONS = {
    **{name: (function, 500) for name, function in _LIGHT.items()},
    **{name: (_on_first(name), 500) for name in _ON_ONE.split()},
    **{name: (_on_first(name), 200) for name in _ELEMENTARY.split()},
    "power": (lambda z, w: z**w, 200),
}

CASES = {
    f"{name}_{short}": Case(function, _operands(dtype, side))
    for name, (function, side) in _FUNCTIONS.items()
    for short, dtype in (("c64", "complex64"), ("c128", "complex128"))
}
