"""Programs with loops and branches that were written after the tuning, and never changed for it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from benchmarks.programs.table import Arguments, program


def _basin(rng: np.random.Generator, rows: int, columns: int, steps: int) -> Arguments:
    return 0.01 * rng.standard_normal((rows, columns)), 1 + rng.random((rows, columns)), 0.05, steps


def _hidden_chain(rng: np.random.Generator, states: int, length: int) -> Arguments:
    """The logarithms of a hidden Markov model's probabilities, and what it emitted."""
    start = np.log(rng.dirichlet(np.ones(states)))
    move = np.log(rng.dirichlet(np.ones(states), states))
    emit = np.log(rng.dirichlet(np.ones(6), states))
    return start, move, emit, rng.integers(0, 6, length)


def _clusters(rng: np.random.Generator, n: int, k: int) -> Arguments:
    points = rng.standard_normal((n, 4)) + 2 * rng.standard_normal((k, 4))[rng.integers(0, k, n)]
    return points, points[:k].copy(), 25


def _lattice(rng: np.random.Generator, side: int, sweeps: int) -> Arguments:
    spins = 2 * rng.integers(0, 2, (side, side)) - 1
    return spins, 0.42, rng.random((sweeps, side, side))


def _orbits(rng: np.random.Generator, n: int) -> Arguments:
    return rng.uniform(0, 2 * np.pi, n), rng.uniform(0, 0.9, n), 1e-12


def _network(rng: np.random.Generator, nodes: int, edges: int) -> Arguments:
    return rng.integers(0, nodes, (edges, 2)), nodes


def _track(rng: np.random.Generator, n: int) -> Arguments:
    """Noisy positions of a moving target, of which a tenth are missing."""
    seen = np.cumsum(np.cumsum(0.01 * rng.standard_normal(n))) + rng.standard_normal(n)
    seen[rng.random(n) < 0.1] = np.nan
    return seen, 0.1, 0.02, 1.0


def _regression(rng: np.random.Generator, n: int, features: int) -> Arguments:
    x = rng.standard_normal((n, features)) + 0.5 * rng.standard_normal((n, 1))
    truth = rng.standard_normal(features) * (rng.random(features) < 0.3)
    return np.asfortranarray(x), x @ truth + 0.1 * rng.standard_normal(n), 0.05, 1e-6


@program("unseen_loops", lambda r: _basin(r, 128, 192, 120), small=lambda r: _basin(r, 7, 10, 9))
def shallow_water(eta: Any, depth: Any, dt: float, steps: int) -> Any:
    """Linear waves in a closed basin on a staggered grid, with a tide at one side and a gauge."""
    ny, nx = eta.shape
    u, v = np.zeros((ny, nx + 1)), np.zeros((ny + 1, nx))
    gauge = np.zeros(steps)
    for step in range(steps):
        u[:, 1:-1] -= 9.81 * dt * (eta[:, 1:] - eta[:, :-1])
        v[1:-1, :] -= 9.81 * dt * (eta[1:, :] - eta[:-1, :])
        eta = eta - dt * depth * (u[:, 1:] - u[:, :-1] + v[1:, :] - v[:-1, :])
        eta[:, 0] = 0.1 * np.sin(0.5 * step * dt)
        if step % 4 == 3:
            u *= 0.99
            v *= 0.99
        gauge[step] = eta[ny // 2, nx // 2]
    return eta, gauge


@program(
    "unseen_loops", lambda r: _hidden_chain(r, 24, 4000), small=lambda r: _hidden_chain(r, 5, 30)
)
def viterbi(start: Any, move: Any, emit: Any, observed: Any) -> Any:
    """The likeliest states of a hidden Markov model."""
    length, states = len(observed), len(start)
    back = np.zeros((length, states), dtype=np.int64)
    score = start + emit[:, observed[0]]
    for t in range(1, length):
        new = np.empty(states)
        for s in range(states):
            candidates = score + move[:, s]
            best = np.argmax(candidates)
            back[t, s] = best
            new[s] = candidates[best] + emit[s, observed[t]]
        score = new
    path = np.zeros(length, dtype=np.int64)
    path[-1] = np.argmax(score)
    for t in range(length - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path, score.max()


@program("unseen_loops", lambda r: _clusters(r, 4000, 8), small=lambda r: _clusters(r, 50, 3))
def tiny_k_means(points: Any, centres: Any, most_rounds: int) -> Any:
    """Lloyd's algorithm, until no point changes its cluster."""
    n, k = points.shape[0], centres.shape[0]
    labels = np.full(n, -1)
    for _ in range(most_rounds):
        moved = 0
        sums, counts = np.zeros_like(centres), np.zeros(k)
        for i in range(n):
            nearest, least = 0, np.inf
            for c in range(k):
                distance = np.sum((points[i] - centres[c]) ** 2)
                if distance < least:
                    nearest, least = c, distance
            if labels[i] != nearest:
                labels[i] = nearest
                moved += 1
            sums[nearest] += points[i]
            counts[nearest] += 1
        if moved == 0:
            break
        for c in range(k):
            if counts[c] > 0:
                centres[c] = sums[c] / counts[c]
    return labels


@program("unseen_loops", lambda r: _lattice(r, 64, 100), small=lambda r: _lattice(r, 6, 5))
def ising(spins: Any, beta: float, uniform: Any) -> Any:
    """Metropolis sweeps of a periodic lattice, with the random numbers drawn beforehand."""
    side = spins.shape[0]
    magnetisation = []
    accepted = 0
    for sweep in range(uniform.shape[0]):
        for i in range(side):
            for j in range(side):
                around = (
                    spins[(i + 1) % side, j]
                    + spins[i - 1, j]
                    + spins[i, (j + 1) % side]
                    + spins[i, j - 1]
                )
                cost = 2 * spins[i, j] * around
                if cost <= 0 or uniform[sweep, i, j] < math.exp(-beta * cost):
                    spins[i, j] *= -1
                    accepted += 1
        magnetisation.append(spins.sum() / side**2)
    return np.array(magnetisation), accepted / uniform.size


def eccentric_anomaly(mean: float, e: float, tolerance: float) -> float:
    guess = mean if e < 0.8 else math.pi
    for _ in range(50):
        correction = (guess - e * math.sin(guess) - mean) / (1 - e * math.cos(guess))
        guess -= correction
        if abs(correction) < tolerance:
            return guess
    raise RuntimeError("Kepler's equation did not converge")


@program("unseen_loops", lambda r: _orbits(r, 60_000), small=lambda r: _orbits(r, 37))
def kepler(mean_anomaly: Any, eccentricity: Any, tolerance: float) -> Any:
    """Each body's place in the plane of its orbit, by Newton's method."""
    place = np.empty((len(mean_anomaly), 2))
    for i, (mean, e) in enumerate(zip(mean_anomaly, eccentricity)):  # noqa: B905
        anomaly = eccentric_anomaly(mean, e, tolerance)
        place[i, 0] = math.cos(anomaly) - e
        place[i, 1] = math.sqrt(1 - e**2) * math.sin(anomaly)
    return place


def find_root(parent: Any, node: Any) -> Any:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@program(
    "unseen_loops", lambda r: _network(r, 200_000, 150_000), small=lambda r: _network(r, 40, 30)
)
def percolation(edges: Any, nodes: int) -> Any:
    """The size of the largest cluster as a network gains its edges, by union and find."""
    parent, size = np.arange(nodes), np.ones(nodes, dtype=np.int64)
    largest = np.empty(len(edges), dtype=np.int64)
    clusters, record = nodes, 1
    for e in range(len(edges)):
        a, b = find_root(parent, edges[e, 0]), find_root(parent, edges[e, 1])
        if a != b:
            if size[a] < size[b]:
                a, b = b, a
            parent[b] = a
            size[a] += size[b]
            record = max(record, size[a])
            clusters -= 1
        largest[e] = record
    return largest, clusters


@program("unseen_loops", lambda r: _track(r, 10_000), small=lambda r: _track(r, 40))
def tracker(seen: Any, dt: float, process_noise: float, sensor_noise: float) -> Any:
    """Position, velocity and acceleration from noisy positions, and the data's log-likelihood."""
    f = np.array([[1.0, dt, dt**2 / 2], [0.0, 1.0, dt], [0.0, 0.0, 1.0]])
    h = np.array([1.0, 0.0, 0.0])
    q = process_noise * np.eye(3)
    x, p = np.zeros(3), 10.0 * np.eye(3)
    estimates = np.zeros((len(seen), 3))
    likelihood = 0.0
    for t, z in enumerate(seen):
        x = f @ x
        p = f @ p @ f.T + q
        if not np.isnan(z):
            surprise = z - h @ x
            variance = h @ p @ h + sensor_noise
            gain = p @ h / variance
            x = x + gain * surprise
            p = (np.eye(3) - np.outer(gain, h)) @ p
            likelihood -= 0.5 * (np.log(2 * np.pi * variance) + surprise**2 / variance)
        estimates[t] = x
    return estimates, likelihood


def soft_threshold(value: Any, threshold: float) -> Any:
    if value > threshold:
        return value - threshold
    elif value < -threshold:  # noqa: RET505
        return value + threshold
    return 0.0


@program("unseen_loops", lambda r: _regression(r, 2000, 150), small=lambda r: _regression(r, 30, 7))
def lasso(x: Any, y: Any, penalty: float, tolerance: float) -> Any:
    """Sparse regression by coordinate descent."""
    n, features = x.shape
    weights, residual = np.zeros(features), y.copy()
    norms = (x**2).sum(axis=0)
    passes = 0
    while True:
        biggest = 0.0
        for j in range(features):
            old = weights[j]
            rho = np.dot(x[:, j], residual) + norms[j] * old
            weights[j] = soft_threshold(rho, n * penalty) / norms[j]
            if weights[j] != old:
                residual -= (weights[j] - old) * x[:, j]
                biggest = max(biggest, abs(weights[j] - old))
        passes += 1
        if biggest < tolerance or passes >= 200:
            return weights, passes
