"""Building and indexing, and the methods of ufuncs."""

from __future__ import annotations

from collections.abc import Callable
from operator import setitem
from typing import Any

import numpy as np

from benchmarks.functions import Case
from benchmarks.programs.table import Make

N = 200_000


def _floats(*shapes: int | tuple[int, ...]) -> Make:
    return lambda rng: tuple(rng.random(shape) + 0.5 for shape in shapes)


def _integers(high: int, *shapes: int | tuple[int, ...], dtype: Any = np.int64) -> Make:
    return lambda rng: tuple(rng.integers(0, high, shape, dtype) for shape in shapes)


def _indexed(length: int, count: int) -> Make:
    return lambda rng: (rng.random(length), rng.integers(0, length, count), rng.random(count))


def _updating(update: Callable[..., Any]) -> Callable[..., Any]:
    """It gives the array that it updates, to be compared."""

    def function(x: Any, *others: Any) -> Any:
        update(x, *others)
        return x

    return function


def _pad(mode: Any, **options: Any) -> Case:
    return Case(lambda x: np.pad(x, 8, mode, **options), _IMAGE)


def _reshaped(x: Any) -> Any:
    y = x * 2
    y.shape = -1
    return y


_IMAGE, _VECTOR, _PAIR = _floats((512, 512)), _floats(N), _floats(N, N)

CASES = {
    **{f"pad_{mode}": _pad(mode) for mode in ("maximum", "mean", "median", "linear_ramp")},
    "pad_odd": _pad("reflect", reflect_type="odd"),
    "diag": Case(lambda v: np.diag(v), _floats(512)),
    "diagflat": Case(lambda v: np.diagflat(v, 1), _floats((16, 32))),
    "tri": Case(lambda x: np.tri(*x.shape), _IMAGE),
    "vander": Case(lambda v: np.vander(v, 8), _floats(20_000)),
    "kron": Case(lambda a, b: np.kron(a, b), _floats((32, 32), (16, 16))),
    "cross": Case(lambda a, b: np.cross(a, b), _floats((50_000, 3), (50_000, 3))),
    "rot90": Case(lambda x: np.rot90(x).copy(), _IMAGE),
    "resize": Case(lambda v: np.resize(v, (512, 512)), _floats(1000)),
    "block": Case(lambda a, b: np.block([[a, b], [b, a]]), _floats((256, 256), (256, 256))),
    "dstack": Case(lambda a, b: np.dstack([a, b, a]), _floats((256, 256), (256, 256))),
    "r_": Case(lambda a, b: np.r_[a, 0, b], _PAIR),
    "c_": Case(lambda a, b: np.c_[a, b], _PAIR),
    "flat": Case(lambda x: x.flat[::3], _IMAGE),
    "assign_flat": Case(_updating(lambda x: setitem(x.flat, np.s_[::3], 0)), _IMAGE),
    "array_equiv": Case(lambda x: np.array_equiv(x, x[0]), _IMAGE),
    "mgrid": Case(lambda x: np.mgrid[: x.shape[0], : x.shape[1]], _IMAGE),
    "ogrid": Case(lambda x: np.hypot(*np.ogrid[x[0] : 1 : 512j, -1:1:512j]), _floats(1)),
    "indices": Case(lambda x: np.indices(x.shape), _IMAGE),
    "ix_": Case(
        lambda x, i: x[np.ix_(i, i)], lambda rng: (*_IMAGE(rng), rng.integers(0, 512, 256))
    ),
    "logspace": Case(lambda v: np.logspace(v[0], 3, 50_000), _floats(1)),
    "geomspace": Case(lambda v: np.geomspace(v[0], 1000, 50_000), _floats(1)),
    "ravel_multi_index": Case(
        lambda i, j: np.ravel_multi_index((i, j), (500, 500)), _integers(500, N, N)
    ),
    "unravel_index": Case(lambda i: np.unravel_index(i, (500, 500)), _integers(250_000, N)),
    "packbits": Case(lambda m: np.packbits(m), _integers(2, 4_000_000, dtype=bool)),
    "unpackbits": Case(lambda b: np.unpackbits(b), _integers(256, N, dtype=np.uint8)),
    "put": Case(_updating(np.put), _indexed(N, 50_000)),
    "putmask": Case(_updating(lambda x, y: np.putmask(x, y > 1, y)), _PAIR),
    "put_along_axis": Case(
        _updating(lambda x, i: np.put_along_axis(x, i, 0, 1)),
        lambda rng: (*_IMAGE(rng), rng.integers(0, 512, (512, 32))),
    ),
    "fill_diagonal": Case(_updating(lambda x: np.fill_diagonal(x, 0)), _floats((2000, 2000))),
    "choose": Case(
        lambda i, a, b: np.choose(i, [a, b, 0]), lambda rng: (rng.integers(0, 3, N), *_PAIR(rng))
    ),
    "delete": Case(lambda x: np.delete(x, [3, 100], 1), _IMAGE),
    "delete_many": Case(lambda x, i, _: np.delete(x, i), _indexed(N, 1000)),
    "insert": Case(lambda x: np.insert(x, 100, 0, 1), _IMAGE),
    "insert_many": Case(lambda x, i, v: np.insert(x, i, v), _indexed(N, 1000)),
    "piecewise": Case(lambda v: np.piecewise(v, [v < 1], [np.square, np.sqrt]), _VECTOR),
    "apply_along_axis": Case(lambda x: np.apply_along_axis(np.max, 1, x), _IMAGE),
    "view": Case(lambda v: v.view(np.int64) >> 52, _VECTOR),
    "view_narrower": Case(lambda v: v.view(np.uint8) ^ 1, _VECTOR),
    "view_bytes": Case(lambda i: i.view(np.uint8) ^ 1, _integers(1 << 30, 2 * N, dtype=np.int32)),
    "view_wider": Case(lambda b: b.view(np.uint32) >> 8, _integers(256, 8 * N, dtype=np.uint8)),
    "view_complex": Case(lambda v: v.view(complex) * 1j, _VECTOR),
    "assign_shape": Case(_reshaped, _IMAGE),
    "gcd": Case(lambda a, b: np.gcd(a, b), _integers(10**6, 50_000, 50_000)),
    "lcm": Case(lambda a, b: np.lcm(a, b), _integers(10**6, 50_000, 50_000)),
    "heaviside": Case(lambda v: np.heaviside(v - 1, 0.5), _VECTOR),
    "logaddexp2": Case(lambda a, b: np.logaddexp2(a, b), _PAIR),
    "ldexp": Case(lambda v, k: np.ldexp(v, k), lambda rng: (rng.random(N), rng.integers(0, 9, N))),
    "frexp": Case(lambda v: np.frexp(v), _VECTOR),
    "modf": Case(lambda v: np.modf(v), _VECTOR),
    "subtract_reduce": Case(lambda v: np.subtract.reduce(v), _VECTOR),
    "divide_reduce_rows": Case(lambda x: np.divide.reduce(x), _IMAGE),
    "subtract_accumulate": Case(lambda x: np.subtract.accumulate(x, 1), _IMAGE),
    "logaddexp_reduce": Case(lambda v: np.logaddexp.reduce(v), _VECTOR),
    "logaddexp_accumulate": Case(lambda v: np.logaddexp.accumulate(v), _floats(50_000)),
    "hypot_reduce": Case(lambda x: np.hypot.reduce(x, 1), _IMAGE),
    "gcd_reduce": Case(lambda i: np.gcd.reduce(i), _integers(10**6, N)),
    "fmax_reduce": Case(lambda v: np.fmax.reduce(v), _floats(5 * N)),
    "fmax_accumulate": Case(lambda v: np.fmax.accumulate(v), _VECTOR),
    "bitwise_or_reduce": Case(lambda i: np.bitwise_or.reduce(i), _integers(256, 5 * N)),
    "bitwise_xor_accumulate": Case(lambda i: np.bitwise_xor.accumulate(i), _integers(256, N)),
    "add_reduceat": Case(
        lambda v, i: np.add.reduceat(v, i), lambda rng: (*_VECTOR(rng), np.arange(0, N, 20))
    ),
    "maximum_at": Case(_updating(np.maximum.at), _indexed(1000, N)),
    "multiply_at": Case(_updating(lambda x, i, _: np.multiply.at(x, i, -1.0)), _indexed(1000, N)),
}
