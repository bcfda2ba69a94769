"""Dropout. Its mask is a function of the key, so a gradient may draw it again or keep it."""

from __future__ import annotations

from typing import Any

from opc.compiler.api.functions import computed
from opc.compiler.api.nn.arguments import floats
from opc.compiler.api.random import checked_key
from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.computed import require
from opc.dialects import distributions
from opc.dialects.elementwise import working_dtype
from opc.runtime.errors import DTypeError, ShapeError
from opc.runtime.types.dtypes import F64


@computed("training")
def dropout(x: Any, key: Any, p: Any = 0.5, training: bool = True) -> Any:
    """0 where `opc.random.bernoulli(key, p, x.shape)` holds, and `x / (1 - p)` elsewhere."""
    name = "dropout"
    (value,), chance = floats(name, x), operands.real(p, name).promote(F64)
    if chance.rank:
        raise DTypeError(f"{name}: p must be one number, not an array with axes")
    problem = f"{name}: p must be from 0 to 1"
    if isinstance(p, operands.TracedArray):
        require(
            chance.apply("greater_equal", 0) & chance.apply("less_equal", 1), ShapeError, problem
        )
    else:
        require(bool(0 <= p <= 1), ShapeError, problem)
    if not training:
        return value
    is_dropped = distributions.bernoulli(checked_key(key, name), value.shape, chance)
    scale = (1 / (1 - chance)).promote(working_dtype(value.dtype)).demote(value.dtype)
    return (value * scale).unless(is_dropped, 0)
