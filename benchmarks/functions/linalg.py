"""Linear algebra: stacks of tiny and of small matrices, and single large ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import linalg as la

from benchmarks.functions import Case
from benchmarks.programs.table import Make


def _normal(*shapes: tuple[int, ...]) -> Make:
    return lambda r: tuple(r.standard_normal(shape) for shape in shapes)


def _positive(*shape: int) -> Make:
    def make(r: np.random.Generator) -> tuple[Any, ...]:
        a = r.standard_normal(shape)
        return (a @ a.mT + np.eye(shape[-1]),)

    return make


def _factorizations(size: str, *shape: int) -> dict[str, Case]:
    return {
        f"solve_{size}": Case(lambda a, b: la.solve(a, b), _normal(shape, (*shape[:-1], 1))),
        f"inv_{size}": Case(lambda a: la.inv(a), _normal(shape)),
        f"det_{size}": Case(lambda a: la.det(a), _normal(shape)),
        f"slogdet_{size}": Case(lambda a: la.slogdet(a), _normal(shape)),
        f"cholesky_{size}": Case(lambda a: la.cholesky(a), _positive(*shape)),
        f"qr_{size}": Case(lambda a: la.qr(a), _normal(shape)),
    }


def _of_square(function: Callable[..., Any], n: int = 100) -> Case:
    return Case(function, _normal((n, n)))


CASES = {
    **_factorizations("tiny", 4000, 3, 3),
    **_factorizations("small", 1000, 8, 8),
    **_factorizations("large", 200, 200),
    "inv_complex": Case(
        lambda a: la.inv(a), lambda r: (r.standard_normal((100, 200)).view(complex),)
    ),
    "inv_float32": Case(lambda a: la.inv(a), lambda r: (r.standard_normal((200, 200), "f4"),)),
    "solve_many": Case(lambda a, b: la.solve(a, b), _normal((3, 3), (3, 20_000))),
    "eigh": Case(lambda a: la.eigh(a), _positive(100, 100)),
    "eigvalsh": Case(lambda a: la.eigvalsh(a), _positive(100, 100)),
    "eig": _of_square(lambda a: la.eig(a), 60),
    "eigvals": _of_square(lambda a: la.eigvals(a), 60),
    "svd": _of_square(lambda a: la.svd(a)),
    "svdvals": _of_square(lambda a: la.svdvals(a)),
    "pinv": _of_square(lambda a: la.pinv(a)),
    "matrix_rank": _of_square(lambda a: la.matrix_rank(a)),
    "cond": _of_square(lambda a: la.cond(a)),
    "cond_1": _of_square(lambda a: la.cond(a, 1)),
    "norm_2": _of_square(lambda a: la.norm(a, 2)),
    "matrix_norm": _of_square(lambda a: la.matrix_norm(a, ord=1), 500),
    "matrix_power": _of_square(lambda a: la.matrix_power(a, 10), 200),
    "lstsq": Case(lambda a, b: la.lstsq(a, b), _normal((1000, 20), (1000,))),
    "multi_dot": Case(lambda *x: la.multi_dot(x), _normal((500, 200), (200, 400), (400, 20))),
    "tensorsolve": Case(lambda a, b: la.tensorsolve(a, b), _normal((12,) * 4, (12, 12))),
    "tensorinv": Case(lambda a: la.tensorinv(a), _normal((12,) * 4)),
    "cross": Case(lambda a, b: la.cross(a, b), _normal((50_000, 3), (50_000, 3))),
    "outer": Case(lambda a, b: la.outer(a, b), _normal((500,), (500,))),
    "trace": Case(lambda a: la.trace(a), _normal((20_000, 4, 4))),
}
