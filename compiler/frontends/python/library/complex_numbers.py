"""The functions that ask about a complex number's direction."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operations import arithmetic
from opc.compiler.frontends.python.scalars import plain
from opc.dialects.builder import Value


def angle(z: Any, deg: Any = False) -> Value:
    value = operands.built_in(z, "angle")
    found = arithmetic.apply("atan2", value.imag if value.dtype.is_complex else 0, value.real)
    return found * (180 / math.pi) if plain(deg) else found


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.angle: angle,
    np.iscomplex: lambda x: arithmetic.apply("not_equal", arithmetic.imag(x), 0),
    np.isreal: lambda x: arithmetic.apply("equal", arithmetic.imag(x), 0),
}
