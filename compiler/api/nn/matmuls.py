"""Operators that are built on matmuls."""

from __future__ import annotations

from typing import Any

from opc.compiler.api.functions import computed
from opc.compiler.api.nn.arguments import flag, floats, number
from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.operations import manipulation, matmuls
from opc.dialects.attributes import Array
from opc.dialects.builder import Value
from opc.dialects.elementwise import broadcast_shape
from opc.dialects.expr import Shape, equal
from opc.dialects.nn import products as ops
from opc.runtime.errors import DTypeError, ShapeError
from opc.runtime.types.dtypes import BOOL


@computed()
def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    """`x @ weight.T + bias`, for a weight of shape `(out, in)` and a bias of shape `(out,)`."""
    value, matrix, *biases = floats("linear", x, weight, *[bias] * (bias is not None))
    t = trace()
    problem = (
        f"x has shape {t.show(value.shape)} and the weight {t.show(matrix.shape)}, "
        "but they must be (..., in) and (out, in)"
    )
    if not value.rank or matrix.rank != 2:
        raise ShapeError(f"linear: {problem}")
    t.require(equal(value.shape[-1], matrix.shape[1]), "linear", problem)
    result = Array(value.dtype, (*value.shape[:-1], matrix.shape[0]))
    y = t.builder.make(ops.LinearOp, [value, matrix], result)
    for given in biases:
        y += manipulation.spread(given, y.shape, "the bias of linear")
    return y


def _over_scores(mask: Value, scores: Shape) -> Value:
    mask = manipulation.at_least_rank(mask, 2)
    ready = operands.conform(mask, mask.shape[:-2] + scores, "attention")
    if ready is None:
        raise ShapeError(
            f"attention: the mask has shape {trace().show(mask.shape)}, but its last axes must "
            f"broadcast to (queries, keys), which is {trace().show(scores)}"
        )
    return ready


@computed("causal", "scale")
def attention(
    q: Any, k: Any, v: Any, mask: Any = None, *, causal: bool = False, scale: float | None = None
) -> Any:
    """`softmax(scale * q @ k.mT + mask) @ v`, where `scale` defaults to `1 / sqrt(d)`.

    `q` is `(..., queries, d)`, `k` is `(..., keys, d)` and `v` is `(..., keys, e)`. The leading
    axes broadcast. A mask of bools is true where a query may see a key. With `causal`, query `i`
    sees no key after key `i`. A query that may see none of the keys gives NaN.
    """
    name, t = "attention", trace()
    masks = [] if mask is None else [operands.array(mask)]
    if masks and masks[0].dtype.kind not in "bf":
        raise DTypeError(
            f"{name}: the mask must hold bools or floats, not {masks[0].dtype}; for one of ones "
            "and zeros, pass mask != 0"
        )
    values = floats(name, q, k, v)
    is_added = any(x.dtype is not BOOL for x in masks)
    query, key, value, *masks = floats(name, *values, *masks) if is_added else values + masks
    problem = (
        f"q, k and v have {matmuls.shapes_of(*values)}, "
        "but must be (..., queries, d), (..., keys, d) and (..., keys, e)"
    )
    if any(x.rank < 2 for x in values):
        raise ShapeError(f"{name}: {problem}")
    t.require(equal(query.shape[-1], key.shape[-1]), name, problem)
    t.require(equal(key.shape[-2], value.shape[-2]), name, problem)
    shapes = matmuls.shapes_of(*values, *masks)
    masks = [_over_scores(x, (query.shape[-2], key.shape[-2])) for x in masks]
    ready = matmuls.batched(name, [query, key, value, *masks], shapes)
    batch = broadcast_shape([x.shape[:-2] for x in ready])
    result = Array(query.dtype, (*batch, query.shape[-2], value.shape[-1]))
    spelled = None if scale is None else number(name, "scale", scale)
    return t.builder.make(ops.AttentionOp, ready, result, scale=spelled, causal=flag(causal))
