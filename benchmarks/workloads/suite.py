"""The formulas on which opc was tuned."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.workloads.table import BESIDE_BLAS, workload


@workload("elementwise", lambda draw, r, c: (draw(r, c), draw(r, c)))
def add(xp: Any, a: Any, b: Any) -> Any:
    return a + b


@workload("elementwise", lambda draw, r, c: (draw(r, c), draw(c, r)))
def add_transposed(xp: Any, a: Any, b: Any) -> Any:
    return a + b.T


@workload(
    "elementwise",
    lambda draw, r, c: (draw(r, c // 2), draw(r, c)),
    lambda torch, grad, x: torch.ops.aten.glu_backward(grad, x, -1),
)
def glu_backward(xp: Any, grad: Any, x: Any) -> Any:
    half = x.shape[-1] // 2
    gate = 1 / (1 + xp.exp(-x[:, half:]))
    return xp.concat([grad * gate, grad * gate * x[:, :half] * (1 - gate)], axis=-1)


@workload(
    "elementwise",
    lambda draw, r, c: (draw(r, c // 2), draw(r, c), draw(r, c)),
    lambda torch, grad, x, residual: torch.ops.aten.glu_backward(grad, x, -1) + residual,
)
def glu_backward_add(xp: Any, grad: Any, x: Any, residual: Any) -> Any:
    return glu_backward(xp, grad, x) + residual


@workload(
    "elementwise",
    lambda draw, r, c: (draw(r, c), draw(c)),
    lambda torch, x, bias: torch.nn.functional.gelu(x + bias, approximate="tanh"),
)
def bias_gelu(xp: Any, x: Any, bias: Any) -> Any:
    y = x + bias
    return 0.5 * y * (1 + xp.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))


@workload(
    "elementwise", lambda draw, r, c: (draw(r, c), draw(r, c), draw(r, c), abs(draw(r, c)) + 0.1)
)
def adam(xp: Any, weight: Any, grad: Any, mean: Any, square: Any) -> Any:
    mean = 0.9 * mean + 0.1 * grad
    square = 0.999 * square + 0.001 * grad * grad
    return weight - 1e-3 * mean / (xp.sqrt(square) + 1e-8), mean, square


@workload("elementwise", lambda draw, r, c: (draw(r, c // 64, 64), draw(r, 1, 32), draw(r, 1, 32)))
def rope(xp: Any, x: Any, cos: Any, sin: Any) -> Any:
    low, high = x[..., :32], x[..., 32:]
    return xp.concat([low * cos - high * sin, high * cos + low * sin], axis=-1)


@workload("elementwise", lambda draw, r, c: (draw(r, c),))
def stencil(xp: Any, u: Any) -> Any:
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


@workload(
    "elementwise",
    lambda draw, r, c: tuple(0.3 * draw(r * c // 4).astype(np.float64) for _ in range(4)),
)
def haversine(xp: Any, lat1: Any, lon1: Any, lat2: Any, lon2: Any) -> Any:
    across = xp.cos(lat1) * xp.cos(lat2) * xp.sin((lon2 - lon1) / 2) ** 2
    return 12742.0 * xp.asin(xp.sqrt(xp.sin((lat2 - lat1) / 2) ** 2 + across))


@workload("reduction", lambda draw, r, c: (draw(r, c),), lambda torch, x: torch.softmax(x, -1))
def softmax(xp: Any, x: Any) -> Any:
    e = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


def _row_mean(xp: Any, x: Any) -> Any:
    return xp.mean(x, axis=-1, keepdims=True)


def _normalised(xp: Any, x: Any) -> tuple[Any, Any]:
    centred = x - _row_mean(xp, x)
    scale = 1 / xp.sqrt(_row_mean(xp, centred * centred) + 1e-5)
    return centred * scale, scale


@workload(
    "reduction",
    lambda draw, r, c: (draw(r, c), draw(c), draw(c)),
    lambda torch, x, weight, bias: torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias),
)
def layer_norm(xp: Any, x: Any, weight: Any, bias: Any) -> Any:
    return _normalised(xp, x)[0] * weight + bias


@workload("reduction", lambda draw, r, c: (draw(r, c), draw(r, c), draw(c)))
def layer_norm_backward(xp: Any, grad: Any, x: Any, weight: Any) -> Any:
    unit, scale = _normalised(xp, x)
    weighted = grad * weight
    dx = scale * (weighted - _row_mean(xp, weighted) - unit * _row_mean(xp, weighted * unit))
    return dx, xp.sum(grad * unit, axis=0), xp.sum(grad, axis=0)


@workload("reduction", lambda draw, r, c: (draw(r, c), draw(r, c), draw(c)))
def add_rms_norm(xp: Any, x: Any, residual: Any, weight: Any) -> Any:
    total = x + residual
    return total * weight / xp.sqrt(_row_mean(xp, total * total) + 1e-6), total


@workload(
    "reduction", lambda draw, r, c: (draw(r, c), (np.arange(r) * 31 % c)[:, None], np.arange(c))
)
def cross_entropy_grad(xp: Any, logits: Any, label: Any, classes: Any) -> Any:
    shifted = logits - xp.max(logits, axis=-1, keepdims=True)
    total = xp.sum(xp.exp(shifted), axis=-1, keepdims=True)
    probability = xp.exp(shifted) / total
    loss = xp.mean(xp.log(total) - xp.take_along_axis(shifted, label, axis=-1))
    return loss, xp.where(classes == label, probability - 1, probability)


@workload("reduction", lambda draw, r, c: (draw(r, c),))
def column_standardize(xp: Any, x: Any) -> Any:
    centred = x - xp.mean(x, axis=0, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=0, keepdims=True))


@workload("reduction", lambda draw, r, c: (draw(r * c // 256, 16), draw(32, 16)))
def nearest_centroid(xp: Any, points: Any, centres: Any) -> Any:
    offset = points[:, None, :] - centres[None, :, :]
    return xp.argmin(xp.sum(offset * offset, axis=-1), axis=-1)


@workload(
    "matmul",
    lambda draw, r, c: (
        draw(r // 4, 768),
        draw(768, 2048) / 28,
        draw(768, 2048) / 28,
        draw(2048, 768) / 45,
    ),
    sizes="SM",
)
def swiglu_mlp(xp: Any, x: Any, gate: Any, up: Any, down: Any) -> Any:
    a = x @ gate
    return (a * (1 / (1 + xp.exp(-a))) * (x @ up)) @ down + x


@workload(
    "matmul",
    lambda draw, r, c: tuple(draw(12, r, 64) for _ in range(3)),
    lambda torch, *qkv: torch.nn.functional.scaled_dot_product_attention(*(x[None] for x in qkv))[
        0
    ],
    sizes="SM",
)
def attention(xp: Any, q: Any, k: Any, v: Any) -> Any:
    return softmax(xp, (q @ k.mT) * 0.125) @ v


@workload(BESIDE_BLAS, lambda draw, r, c: (draw(r, c), draw(c, r)), sizes="M")
def product(xp: Any, a: Any, b: Any) -> Any:
    return a @ b
