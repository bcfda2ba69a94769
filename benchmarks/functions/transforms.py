"""`vmap` and the derivatives, each beside the formula that one would write for NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

import opc
from benchmarks.functions import Case


def _network(rows: int | None) -> Any:
    shapes = (256, 128), (32, 256), (128,) if rows is None else (rows, 128)
    return lambda r: tuple(r.standard_normal(shape, np.float32) / 8 for shape in shapes)


def _layers(w: Any, v: Any, x: Any) -> Any:
    return v @ np.tanh(w @ x)


def _tangents(w: Any, v: Any, x: Any) -> Any:
    h = np.tanh(x @ w.T)
    return h @ v.T, (x @ w.T * (1 - h * h)) @ v.T


def _hessian(w: Any, v: Any, x: Any) -> Any:
    h = np.tanh(w @ x)
    return w.T * (v.sum(0) * -2 * h * (1 - h * h)) @ w


def _jacobian(w: Any, v: Any, x: Any) -> Any:
    return v * (1 - np.tanh(w @ x) ** 2) @ w


CASES = {
    "vmap": Case(
        opc.vmap(_layers, (None, None, 0)), _network(512), lambda w, v, x: np.tanh(x @ w.T) @ v.T
    ),
    "vmap_branch": Case(
        opc.vmap(lambda x: np.sqrt(x) if x > 0 else x * x),
        lambda r: (r.standard_normal(200_000),),
        lambda x: np.where(x > 0, np.sqrt(abs(x)), x * x),
    ),
    "jvp": Case(
        lambda w, v, x: opc.jvp(lambda x: np.tanh(x @ w.T) @ v.T, (x,), (x,)),
        _network(512),
        _tangents,
    ),
    "jacobian": Case(opc.jacobian(_layers, 2), _network(None), _jacobian),
    "jacfwd": Case(opc.jacfwd(_layers, 2), _network(None), _jacobian),
    "hessian": Case(
        opc.hessian(lambda w, v, x: _layers(w, v, x).sum(), 2), _network(None), _hessian
    ),
}
