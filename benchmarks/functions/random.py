"""`opc.random` beside a NumPy generator's nearest draws, and that generator under `jit`."""

from __future__ import annotations

from typing import Any

import numpy as np

import opc
from benchmarks.functions import Case

_N = 200_000
_RNG = np.random.default_rng(0)


def _key(_: np.random.Generator) -> tuple[Any, ...]:
    return (np.uint64(1),)


def _key_and_rows(r: np.random.Generator) -> tuple[Any, ...]:
    return np.uint64(1), r.standard_normal((200, 1000), np.float32)


def _by_running_sums(_: Any, logits: Any) -> Any:
    sums = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
    return (sums > _RNG.random((len(sums), 1), np.float32) * sums[:, -1:]).argmax(1)


def _walk(rng: np.random.Generator, steps: int) -> float:
    x = 0.0
    for _ in range(steps):
        x += rng.normal()
    return x


def _generator_and(make: Any) -> Any:
    return lambda r: (np.random.default_rng(0), make(r))


CASES = {
    "scalar_draws": Case(_walk, _generator_and(lambda _: 5000)),
    "traced_normal": Case(
        lambda rng, x: rng.normal(x, 2.0), _generator_and(lambda r: r.random(_N))
    ),
    "traced_poisson": Case(lambda rng, x: rng.poisson(x), _generator_and(lambda r: r.random(_N))),
    "traced_integers": Case(
        lambda rng, x: rng.integers(x), _generator_and(lambda r: r.integers(1, 1000, _N))
    ),
    "permutation": Case(lambda rng, x: rng.permutation(x), _generator_and(lambda r: r.random(_N))),
    "choice": Case(lambda rng, x: rng.choice(x, _N), _generator_and(lambda r: r.random(1000))),
    "split": Case(
        lambda k: opc.random.split(k, _N), _key, lambda _: _RNG.bit_generator.random_raw(_N)
    ),
    "uniform": Case(
        lambda k: opc.random.uniform(k, _N), _key, lambda _: _RNG.random(_N, np.float32)
    ),
    "normal": Case(
        lambda k: opc.random.normal(k, _N), _key, lambda _: _RNG.standard_normal(_N, np.float32)
    ),
    "integers": Case(
        lambda k: opc.random.integers(k, _N, 0, 1000), _key, lambda _: _RNG.integers(0, 1000, _N)
    ),
    "bernoulli": Case(
        lambda k: opc.random.bernoulli(k, 0.3, _N), _key, lambda _: _RNG.random(_N) < 0.3
    ),
    "categorical": Case(lambda k, x: opc.random.categorical(k, x), _key_and_rows, _by_running_sums),
    "dropout": Case(
        lambda k, x: opc.nn.dropout(x, k, 0.1),
        _key_and_rows,
        lambda _, x: x * (_RNG.random(x.shape, np.float32) >= 0.1) / 0.9,
    ),
}
