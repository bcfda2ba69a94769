"""The formulas that are timed. Each is written once, against an array namespace `xp`."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIZES = {"S": (64, 512), "M": (1024, 1024), "L": (8192, 4096)}
"""Rows and columns: for float32, about the size of L2, of L3, and of neither."""

BESIDE_BLAS = "blas"
"""The group in which there is nothing to fuse. It is held to NumPy's BLAS, and has no mean."""

Formula = Callable[..., Any]
Draw = Callable[..., NDArray[Any]]


@dataclass(frozen=True)
class Workload:
    group: str
    formula: Formula
    make: Callable[[Draw, int, int], tuple[NDArray[Any], ...]]
    native: Formula | None
    """PyTorch's own hand-tuned operator, called with `torch` and the tensors."""
    sizes: str
    """Those of `SIZES` at which it is timed."""

    def inputs(self, rows: int, columns: int) -> tuple[NDArray[Any], ...]:
        rng = np.random.default_rng(7)
        return self.make(lambda *shape: rng.standard_normal(shape, np.float32), rows, columns)


WORKLOADS: dict[str, Workload] = {}


def cases(names: Collection[str], sizes: str) -> list[tuple[str, str]]:
    """A workload and a size, for each of those workloads or groups. No names means all."""
    return [
        (name, size)
        for name, workload in WORKLOADS.items()
        for size in workload.sizes
        if size in sizes and (not names or name in names or workload.group in names)
    ]


def _workload(
    group: str,
    make: Callable[[Draw, int, int], Any],
    native: Formula | None = None,
    sizes: str = "SML",
) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        WORKLOADS[formula.__name__] = Workload(group, formula, make, native, sizes)
        return formula

    return register


@_workload("elementwise", lambda draw, r, c: (draw(r, c), draw(r, c)))
def add(xp: Any, a: Any, b: Any) -> Any:
    return a + b


@_workload("elementwise", lambda draw, r, c: (draw(r, c), draw(c, r)))
def add_transposed(xp: Any, a: Any, b: Any) -> Any:
    return a + b.T


@_workload(
    "elementwise",
    lambda draw, r, c: (draw(r, c // 2), draw(r, c)),
    lambda torch, grad, x: torch.ops.aten.glu_backward(grad, x, -1),
)
def glu_backward(xp: Any, grad: Any, x: Any) -> Any:
    half = x.shape[-1] // 2
    gate = 1 / (1 + xp.exp(-x[:, half:]))
    return xp.concat([grad * gate, grad * gate * x[:, :half] * (1 - gate)], axis=-1)


@_workload(
    "elementwise",
    lambda draw, r, c: (draw(r, c // 2), draw(r, c), draw(r, c)),
    lambda torch, grad, x, residual: torch.ops.aten.glu_backward(grad, x, -1) + residual,
)
def glu_backward_add(xp: Any, grad: Any, x: Any, residual: Any) -> Any:
    return glu_backward(xp, grad, x) + residual


@_workload(
    "elementwise",
    lambda draw, r, c: (draw(r, c), draw(c)),
    lambda torch, x, bias: torch.nn.functional.gelu(x + bias, approximate="tanh"),
)
def bias_gelu(xp: Any, x: Any, bias: Any) -> Any:
    y = x + bias
    return 0.5 * y * (1 + xp.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))


@_workload(
    "elementwise", lambda draw, r, c: (draw(r, c), draw(r, c), draw(r, c), abs(draw(r, c)) + 0.1)
)
def adam(xp: Any, weight: Any, grad: Any, mean: Any, square: Any) -> Any:
    mean = 0.9 * mean + 0.1 * grad
    square = 0.999 * square + 0.001 * grad * grad
    return weight - 1e-3 * mean / (xp.sqrt(square) + 1e-8), mean, square


@_workload("elementwise", lambda draw, r, c: (draw(r, c // 64, 64), draw(r, 1, 32), draw(r, 1, 32)))
def rope(xp: Any, x: Any, cos: Any, sin: Any) -> Any:
    low, high = x[..., :32], x[..., 32:]
    return xp.concat([low * cos - high * sin, high * cos + low * sin], axis=-1)


@_workload("elementwise", lambda draw, r, c: (draw(r, c),))
def stencil(xp: Any, u: Any) -> Any:
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


@_workload(
    "elementwise",
    lambda draw, r, c: tuple(0.3 * draw(r * c // 4).astype(np.float64) for _ in range(4)),
)
def haversine(xp: Any, lat1: Any, lon1: Any, lat2: Any, lon2: Any) -> Any:
    across = xp.cos(lat1) * xp.cos(lat2) * xp.sin((lon2 - lon1) / 2) ** 2
    return 12742.0 * xp.asin(xp.sqrt(xp.sin((lat2 - lat1) / 2) ** 2 + across))


@_workload("reduction", lambda draw, r, c: (draw(r, c),), lambda torch, x: torch.softmax(x, -1))
def softmax(xp: Any, x: Any) -> Any:
    e = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


def _row_mean(xp: Any, x: Any) -> Any:
    return xp.mean(x, axis=-1, keepdims=True)


def _normalised(xp: Any, x: Any) -> tuple[Any, Any]:
    centred = x - _row_mean(xp, x)
    scale = 1 / xp.sqrt(_row_mean(xp, centred * centred) + 1e-5)
    return centred * scale, scale


@_workload(
    "reduction",
    lambda draw, r, c: (draw(r, c), draw(c), draw(c)),
    lambda torch, x, weight, bias: torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias),
)
def layer_norm(xp: Any, x: Any, weight: Any, bias: Any) -> Any:
    return _normalised(xp, x)[0] * weight + bias


@_workload("reduction", lambda draw, r, c: (draw(r, c), draw(r, c), draw(c)))
def layer_norm_backward(xp: Any, grad: Any, x: Any, weight: Any) -> Any:
    unit, scale = _normalised(xp, x)
    weighted = grad * weight
    dx = scale * (weighted - _row_mean(xp, weighted) - unit * _row_mean(xp, weighted * unit))
    return dx, xp.sum(grad * unit, axis=0), xp.sum(grad, axis=0)


@_workload("reduction", lambda draw, r, c: (draw(r, c), draw(r, c), draw(c)))
def add_rms_norm(xp: Any, x: Any, residual: Any, weight: Any) -> Any:
    total = x + residual
    return total * weight / xp.sqrt(_row_mean(xp, total * total) + 1e-6), total


@_workload(
    "reduction", lambda draw, r, c: (draw(r, c), (np.arange(r) * 31 % c)[:, None], np.arange(c))
)
def cross_entropy_grad(xp: Any, logits: Any, label: Any, classes: Any) -> Any:
    shifted = logits - xp.max(logits, axis=-1, keepdims=True)
    total = xp.sum(xp.exp(shifted), axis=-1, keepdims=True)
    probability = xp.exp(shifted) / total
    loss = xp.mean(xp.log(total) - xp.take_along_axis(shifted, label, axis=-1))
    return loss, xp.where(classes == label, probability - 1, probability)


@_workload("reduction", lambda draw, r, c: (draw(r, c),))
def column_standardize(xp: Any, x: Any) -> Any:
    centred = x - xp.mean(x, axis=0, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=0, keepdims=True))


@_workload("reduction", lambda draw, r, c: (draw(r * c // 256, 16), draw(32, 16)))
def nearest_centroid(xp: Any, points: Any, centres: Any) -> Any:
    offset = points[:, None, :] - centres[None, :, :]
    return xp.argmin(xp.sum(offset * offset, axis=-1), axis=-1)


@_workload(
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


@_workload(
    "matmul",
    lambda draw, r, c: tuple(draw(12, r, 64) for _ in range(3)),
    lambda torch, *qkv: torch.nn.functional.scaled_dot_product_attention(*(x[None] for x in qkv))[
        0
    ],
    sizes="SM",
)
def attention(xp: Any, q: Any, k: Any, v: Any) -> Any:
    return softmax(xp, (q @ k.mT) * 0.125) @ v


@_workload(BESIDE_BLAS, lambda draw, r, c: (draw(r, c), draw(c, r)), sizes="M")
def product(xp: Any, a: Any, b: Any) -> Any:
    return a @ b
