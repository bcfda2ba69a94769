"""Embeddings of tokens and of positions."""

from __future__ import annotations

from typing import Any

from opc.compiler.api.functions import computed
from opc.compiler.api.nn.arguments import flag, floats, halved, indices
from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import trace
from opc.dialects.attributes import Array
from opc.dialects.expr import at_least
from opc.dialects.nn import positions as ops
from opc.runtime.errors import BoundsError, ShapeError


@computed("padding_idx")
def embedding(x: Any, weight: Any, padding_idx: int | None = None) -> Any:
    """`weight[x]`: a row for each integer in `x`. Row `padding_idx` gets no gradient.

    An integer that is negative, or not below `len(weight)`, raises `IndexError`.
    """
    at, (table,), t = indices("embedding", "indices", x), floats("embedding", weight), trace()
    if table.rank != 2:
        raise ShapeError(
            f"embedding: the weight has shape {t.show(table.shape)}, but must be (rows, width)"
        )
    row = None if padding_idx is None else operands.integer(padding_idx, "padding_idx")
    if row is not None:
        problem = f"padding_idx {row} is no row of a weight of shape {t.show(table.shape)}"
        t.require(at_least(table.shape[0], max(row + 1, -row)), "embedding", problem, BoundsError)
        row = row if row >= 0 else row + t.specialise(table.shape[0])
    result = Array(table.dtype, (*at.shape, table.shape[1]))
    return t.builder.make(ops.EmbeddingOp, [at, table], result, padding=row)


@computed()
def rope(x: Any, cos: Any, sin: Any, *, interleaved: bool = False) -> Any:
    """The rotary position embedding: `concat([a * cos - b * sin, b * cos + a * sin], axis=-1)`.

    `a` and `b` are the halves of the last axis of `x`, or with `interleaved` its even and odd
    elements, which the result then interleaves too. `cos` and `sin` broadcast to the shape of `a`.
    """
    (value, *factors), t = floats("rope", x, cos, sin), trace()
    half = halved("rope", value, operands.axis(-1, value.rank, "rope"))
    for k, name in enumerate(("cos", "sin")):
        ready = operands.conform(factors[k], half, "rope")
        if ready is None:
            raise ShapeError(
                f"rope: {name} has shape {t.show(factors[k].shape)}, but must broadcast to "
                f"{t.show(half)}: that of x, {t.show(value.shape)}, with the last axis halved"
            )
        factors[k] = ready.with_rank(value.rank)
    result = Array(value.dtype, value.shape)
    return t.builder.make(ops.RopeOp, [value, *factors], result, interleaved=flag(interleaved))
