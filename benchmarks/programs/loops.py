"""The programs with loops and branches on which opc was tuned."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from benchmarks.programs.table import Arguments, program


def _positive_definite(rng: np.random.Generator, n: int) -> Any:
    a = rng.standard_normal((n, n))
    return a @ a.T / n + np.eye(n)


def _diagonals(rng: np.random.Generator, *shape: int) -> Arguments:
    return rng.random(shape), 3 + rng.random(shape), rng.random(shape), rng.random(shape)


def _sparse_rows(rng: np.random.Generator, n: int) -> Arguments:
    """A matrix in compressed sparse row form, and a vector."""
    starts = np.concatenate([[0], np.cumsum(rng.integers(0, 40, n))])
    return starts, rng.integers(0, n, starts[-1]), rng.random(starts[-1]), rng.random(n)


def _recurrent_layer(rng: np.random.Generator, steps: int, batch: int) -> Arguments:
    shapes = (steps, batch, 128), (128, 256), (128, 256)
    return tuple(rng.standard_normal(shape, np.float32) / 12 for shape in shapes)


@program(
    "loops", lambda r: (r.random((400, 400)), 0.2, 300), small=lambda r: (r.random((9, 11)), 0.2, 7)
)
def heat(u: Any, k: float, steps: int) -> None:
    for _ in range(steps):
        u[1:-1, 1:-1] += k * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        )
        u[0, :] = u[1, :]
        u[:, -1] = 0.0


@program(
    "loops",
    lambda r: (r.standard_normal((96, 96)), 1e-4),
    small=lambda r: (r.standard_normal((8, 10)), 1e-3),
)
def poisson_until_settled(source: Any, tolerance: float) -> Any:
    p = np.zeros(source.shape)
    change, sweeps = 1.0, 0
    while change > tolerance:
        old = p.copy()
        p[1:-1, 1:-1] = 0.25 * (
            old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2] - source[1:-1, 1:-1]
        )
        change = np.abs(p - old).max()
        sweeps += 1
    return p, sweeps


@program("loops", lambda r: _diagonals(r, 4000, 120), small=lambda r: _diagonals(r, 19, 11))
def tridiagonal_columns(lower: Any, middle: Any, upper: Any, rhs: Any) -> Any:
    n = rhs.shape[1]
    c, x = np.empty_like(rhs), np.empty_like(rhs)
    c[:, 0], x[:, 0] = upper[:, 0] / middle[:, 0], rhs[:, 0] / middle[:, 0]
    for k in range(1, n):
        pivot = middle[:, k] - lower[:, k] * c[:, k - 1]
        c[:, k] = upper[:, k] / pivot
        x[:, k] = (rhs[:, k] - lower[:, k] * x[:, k - 1]) / pivot
    for k in range(n - 2, -1, -1):
        x[:, k] -= c[:, k] * x[:, k + 1]
    return x


@program(
    "loops", lambda r: (_positive_definite(r, 300),), small=lambda r: (_positive_definite(r, 9),)
)
def ldl_by_dots(a: Any) -> Any:
    n = len(a)
    low, d = np.eye(n), np.zeros(n)
    for j in range(n):
        d[j] = a[j, j] - np.sum(low[j, :j] ** 2 * d[:j])
        for i in range(j + 1, n):
            low[i, j] = (a[i, j] - np.sum(low[i, :j] * low[j, :j] * d[:j])) / d[j]
    return low, d


@program(
    "loops",
    lambda r: (r.integers(0, 4, 700, np.uint8), r.integers(0, 4, 900, np.uint8)),
    small=lambda r: (r.integers(0, 4, 13, np.uint8), r.integers(0, 4, 17, np.uint8)),
)
def edit_distance(a: Any, b: Any) -> Any:
    cost = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    cost[:, 0], cost[0, :] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            if a[i - 1] == b[j - 1]:
                cost[i, j] = cost[i - 1, j - 1]
            else:
                cost[i, j] = 1 + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost[-1, -1]


@program(
    "loops",
    lambda r: (np.linspace(-2, 0.6, 300), np.linspace(-1.2, 1.2, 200), 80),
    small=lambda r: (np.linspace(-2, 0.6, 21), np.linspace(-1.2, 1.2, 7), 30),
)
def escape_times(xs: Any, ys: Any, limit: int) -> Any:
    counts = np.full((len(ys), len(xs)), limit)
    for row, y in enumerate(ys):
        for column, x in enumerate(xs):
            re = im = 0.0
            for k in range(limit):
                re, im = re * re - im * im + x, 2 * re * im + y
                if re * re + im * im > 4:
                    counts[row, column] = k
                    break
    return counts


@program(
    "loops",
    lambda r: (r.standard_normal(400_000), 0.3, 0.01),
    small=lambda r: (r.standard_normal(100), 0.3, 0.01),
)
def envelope(signal: Any, attack: float, release: float) -> Any:
    out, level = np.empty(signal.size), 0.0
    for i in range(signal.size):
        size = abs(signal[i])
        level += (attack if size > level else release) * (size - level)
        out[i] = level
    return out


@program("loops", lambda r: _sparse_rows(r, 50_000), small=lambda r: _sparse_rows(r, 60))
def sparse_times_vector(starts: Any, columns: Any, values: Any, x: Any) -> Any:
    y = np.zeros(len(starts) - 1)
    for row in range(len(y)):
        first, last = starts[row], starts[row + 1]
        y[row] = (values[first:last] * x[columns[first:last]]).sum()
    return y


@program(
    "loops",
    lambda r: (r.random((500, 3)) * 12, 12.0, 3.0),
    small=lambda r: (r.random((14, 3)) * 6, 6.0, 3.0),
)
def pair_forces(position: Any, box: float, cutoff: float) -> Any:
    force, energy = np.zeros_like(position), 0.0
    for i in range(len(position)):
        for j in range(i):
            d = position[i] - position[j]
            d -= box * np.rint(d / box)
            distance = math.sqrt((d * d).sum())
            if distance >= cutoff:
                continue
            push = math.exp(-distance)
            force[i] += push * d / distance
            force[j] -= push * d / distance
            energy += push
    return force, energy


@program(
    "loops",
    lambda r: (_positive_definite(r, 600), r.random(600), 1e-9),
    small=lambda r: (_positive_definite(r, 40), r.random(40), 1e-9),
)
def conjugate_gradient(a: Any, b: Any, tolerance: float) -> Any:
    x, residual = np.zeros_like(b), b.copy()
    direction, size = residual.copy(), residual @ residual
    for _ in range(len(b)):
        image = a @ direction
        step = size / (direction @ image)
        x += step * direction
        residual -= step * image
        size, before = residual @ residual, size
        if np.sqrt(size) < tolerance:
            break
        direction = residual + size / before * direction
    return x


def lorenz(state: Any) -> Any:
    x, y, z = state[0], state[1], state[2]
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


@program(
    "loops",
    lambda r: (np.array([1.0, 1.0, 20.0]), 1e-4, 20_000),
    small=lambda r: (np.array([1.0, 1.0, 20.0]), 1e-3, 50),
)
def runge_kutta(state: Any, dt: float, steps: int) -> Any:
    path = np.empty((steps, 3))
    for t in range(steps):
        k1 = lorenz(state)
        k2 = lorenz(state + dt / 2 * k1)
        k3 = lorenz(state + dt / 2 * k2)
        k4 = lorenz(state + dt * k3)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path[t] = state
    return path


@program("loops", lambda r: _recurrent_layer(r, 300, 16), small=lambda r: _recurrent_layer(r, 9, 3))
def gated_recurrence(inputs: Any, w: Any, u: Any) -> Any:
    h = np.zeros((inputs.shape[1], 128), np.float32)
    states = np.empty(inputs.shape, np.float32)
    for t in range(len(inputs)):
        both = inputs[t] @ w + h @ u
        keep = np.float32(1) / (np.float32(1) + np.exp(-both[:, :128]))
        h = keep * h + (np.float32(1) - keep) * np.tanh(both[:, 128:])
        states[t] = h
    return states
