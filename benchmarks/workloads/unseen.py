"""Formulas that were written after the tuning, at sizes that it never aimed at."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from benchmarks.workloads.table import workload

_unseen = partial(workload, "unseen", sizes="sm")


@_unseen(lambda draw, r, c: (draw(r, c), draw(r, c)))
def huber_rows(xp: Any, predicted: Any, wanted: Any) -> Any:
    gap = abs(predicted - wanted)
    return xp.mean(xp.where(gap < 1, 0.5 * gap * gap, gap - 0.5), axis=-1)


@_unseen(lambda draw, r, c: tuple(draw(r, c) for _ in range(5)))
def lstm_cell(xp: Any, write: Any, keep: Any, show: Any, new: Any, cell: Any) -> Any:
    cell = cell / (1 + xp.exp(-keep)) + xp.tanh(new) / (1 + xp.exp(-write))
    return xp.tanh(cell) / (1 + xp.exp(-show)), cell


@_unseen(
    lambda draw, r, c: (draw(r, c), draw(r, c)),
    lambda torch, a, b: torch.nn.functional.cosine_similarity(a, b, -1),
)
def cosine_similarity(xp: Any, a: Any, b: Any) -> Any:
    return xp.sum(a * b, axis=-1) / xp.sqrt(xp.sum(a * a, axis=-1) * xp.sum(b * b, axis=-1))


@_unseen(lambda draw, r, c: (draw(r, c),))
def sobel(xp: Any, image: Any) -> Any:
    smooth_down = image[:-2] + 2 * image[1:-1] + image[2:]
    smooth_across = image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:]
    dx, dy = smooth_down[:, 2:] - smooth_down[:, :-2], smooth_across[2:] - smooth_across[:-2]
    return xp.sqrt(dx * dx + dy * dy)


@_unseen(lambda draw, r, c: (draw(r, c),))
def min_max_columns(xp: Any, x: Any) -> Any:
    low = -xp.max(-x, axis=0, keepdims=True)
    return (x - low) / (xp.max(x, axis=0, keepdims=True) - low)


@_unseen(lambda draw, r, c: (abs(draw(r, c)) + 0.01, abs(draw(r, c)) + 0.01))
def kl_divergence(xp: Any, p: Any, q: Any) -> Any:
    p, q = (x / xp.sum(x, axis=-1, keepdims=True) for x in (p, q))
    return xp.sum(p * xp.log(p / q), axis=-1)


@_unseen(lambda draw, r, c: (draw(r * c // 3, 3), draw(r * c // 3, 3)))
def reflect_rays(xp: Any, ray: Any, normal: Any) -> Any:
    along = xp.sum(ray * normal, axis=-1, keepdims=True)
    return ray - 2 * along / xp.sum(normal * normal, axis=-1, keepdims=True) * normal


@_unseen(lambda draw, r, c: (draw(r, c), draw(r, c) > -1))
def masked_logsumexp(xp: Any, x: Any, mask: Any) -> Any:
    x = xp.where(mask, x, -1e9)
    top = xp.max(x, axis=-1, keepdims=True)
    return top + xp.log(xp.sum(xp.exp(x - top), axis=-1, keepdims=True))


@_unseen(lambda draw, r, c: (draw(r, c).astype(np.float64), draw(c).astype(np.float64)))
def damped_wave(xp: Any, time: Any, frequency: Any) -> Any:
    return xp.exp(-0.3 * time * time) * xp.cos(frequency * time + 0.25)


@_unseen(lambda draw, r, c: (draw(r, c), draw(c, r), draw(r, 1)))
def blend_transposed(xp: Any, a: Any, b: Any, weight: Any) -> Any:
    mixed = weight * a + (1 - weight) * b.T
    return xp.where(mixed > 0, mixed, 0.01 * mixed)
