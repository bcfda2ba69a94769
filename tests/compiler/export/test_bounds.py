"""The bound on a workspace."""

import itertools
import random

import pytest

from opc.compiler.export.bounds import ceiling
from opc.dialects.expr import Expr, apply

n, k = Expr.of("n"), Expr.of("k")


def random_size(rng, depth):
    if not depth:
        return rng.choice([n, k, n, k, Expr.of(rng.randint(-4, 4))])
    a, b = random_size(rng, depth - 1), random_size(rng, rng.randrange(depth))
    return rng.choice([a + b, a - b, a * b, a // b, a % b, apply("min", a, b), apply("max", a, b)])


def test_the_bound_covers_all_smaller_sizes_and_never_falls():
    rng = random.Random(0)
    for _ in range(400):
        bound = ceiling(size := random_size(rng, 3))
        limits = {}
        for a, b in itertools.product(range(7), repeat=2):
            limits[a, b] = bound.evaluate(values := {"n": a, "k": b})
            below = size.evaluate(values), limits.get((a - 1, b), 0), limits.get((a, b - 1), 0)
            assert limits[a, b] >= max(below), f"{size} at {values}"


@pytest.mark.parametrize(
    ("size", "bound"),
    [
        ((4 * n * k + 63) // 64 * 64, (4 * n * k + 63) // 64 * 64),
        (apply("max", n - k, Expr.of(0)), n),
        (n // k * k, n),
        ((n // k + 31) // 32 * k, (n + 31 * k) // 32),
    ],
)
def test_the_bound_is_tight_for_the_usual_sizes(size, bound):
    assert ceiling(size) == bound
