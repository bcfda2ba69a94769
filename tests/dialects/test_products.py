"""A product overflows only where NumPy's does, and its gradient only where the true one does."""

from fractions import Fraction
from itertools import accumulate
from math import prod
from operator import mul

import numpy as np
import pytest

import opc
from support import assert_like_numpy, assert_same

pytestmark = pytest.mark.every_target

SEESAW = np.tile(np.float32([4, 0.25]), 2000)


@pytest.mark.parametrize(
    "x",
    [
        np.arange(1000.0),
        SEESAW,
        np.tile(SEESAW, 40),
        SEESAW.astype(np.float16),
        np.float32([1e-30, 1e-30, 1e30, 1e30, 1e30, 1e30]),
        np.float32([1e30, 1e30, 1e-30, 1e-30]),
        np.float32([1e30, 1e-30, 1e30]),
        np.random.default_rng(0).lognormal(0, 0.1, 5000),
    ],
    ids=lambda x: f"{x.dtype}[{len(x)}]",
)
def test_a_product_has_numpys_bits(x):
    assert_like_numpy(np.prod, x)


def test_so_it_has_along_any_axes_and_in_any_layout():
    def products(x):
        return (
            x.prod(),
            x.T.prod(),
            x.T.copy().prod(),
            x.prod(0),
            x.prod((0, 1)),
            x[::-1].prod(1),
            x.prod(initial=2),
        )

    rows = np.tile(np.float32([1e30, 1e-30]), (3, 20, 10))
    steps = np.float32([[1e-30, 1], [1e30, 1e30], [1e-30, 1]]).repeat(17, 1)[None] ** (1 / 17)
    for x in (rows, rows.T, rows.transpose(1, 2, 0).copy(), steps):
        assert_like_numpy(products, x)
    columns = opc.compile(lambda x: x.prod(0), "f32[n,m]")
    assert_same(columns(SEESAW[:, None].repeat(40, 1)), np.ones(40, np.float32))


def test_where_only_numpy_knows_the_order_no_part_overflows():
    def products(x):
        return (x.T * 1).prod(), x[:, [0, 1]].prod(), x.T.prod(where=x.T != 0, initial=2)

    x = np.float32([[1, 1], [-1, -1]] * 20) * 100
    expected = np.float32([1, 1, 2])
    assert_same(opc.jit(products)(2**x), tuple(expected))
    wide = np.asfortranarray(2.0 ** (10 * x.astype(float)))
    assert opc.compile(np.prod, "f64[n,m]:strided")(wide) == 1


def test_a_program_assumes_nothing_of_an_examples_strides_or_of_a_reshape():
    example, other = np.zeros((4, 4), "f4")[::2, ::2], np.zeros((4, 4), "f4")[::2, ::2].T
    other[:] = [[2.0**100] * 2, [2.0**-100] * 2]
    assert opc.compile(np.prod, example)(other) == 1
    reshaped = opc.compile(lambda x: x.T.reshape(x.shape).prod(), "f32[n,m]")
    assert reshaped(np.full((2, 3), 2, "f4")) == 64


def test_the_initial_value_comes_first():
    def from_small(x):
        return np.prod(x, initial=1e-30), np.prod(x, 1, initial=1e-30, where=x > 0)

    for shape in ((1, 2), (3, 2), (3, 0)):
        assert_like_numpy(from_small, np.full(shape, 1e30, np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_scan_overflows_nowhere_that_numpys_does_not(dtype):
    x, large = np.zeros(1000, dtype), 2.0 ** (np.finfo(dtype).maxexp - 1)
    x[[31, 32, 33, 63, 64, 65]] = -large, large, large, -large, -large, large
    assert_like_numpy(np.cumsum, x)
    tiny = np.full(1000, np.finfo(dtype).smallest_subnormal)
    assert_like_numpy(np.cumsum, np.append(tiny[1:], dtype("nan")))
    assert_like_numpy(np.cumprod, np.arange(1000, dtype=dtype))


def exact_gradients(x):
    """Of `prod`, and of the sum of `cumprod`."""
    factors = [Fraction(float(v)) for v in x]
    without = [[*factors[:i], 1, *factors[i + 1 :]] for i in range(len(x))]
    totals = [sum(list(accumulate(row, mul))[i:]) for i, row in enumerate(without)]
    most = Fraction(float(np.finfo(x.dtype).max))
    return [
        np.array([float(v) if abs(v) <= most else np.inf for v in each]).astype(x.dtype)
        for each in (map(prod, without), totals)
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_gradients_are_right_however_far_a_part_is_out_of_range(dtype):
    big = 1e30 if dtype is np.float32 else 1e200
    rows = [
        [1 / big, 1 / big, big],
        [1 / big, 1 / big],
        [big, big],
        [1 / big, 1e-5, big, big],
        [big, 1 / big, 0, big, big, big],
        [2, 0, big, 0, big, big, 0, 3],
        [1 / big] * 12 + [big] * 12,
        [big] * 12 + [1 / big] * 12,
        range(200),
    ]
    both = opc.compile(
        lambda x: (opc.grad(np.prod)(x), opc.grad(lambda v: v.cumprod().sum())(x)),
        f"f{np.finfo(dtype).bits}[n]",
    )
    for x in (np.array(row, dtype) for row in rows):
        for found, wanted in zip(both(x), exact_gradients(x), strict=True):
            np.testing.assert_allclose(found, wanted, 16 * np.finfo(dtype).eps, err_msg=str(x))


def test_the_gradient_of_a_product_over_several_axes():
    x = np.float32([[[1e-30, 1e-30], [1, 2]], [[1e30, 1e30], [3, 4]]])
    found = opc.grad(lambda x: x.prod((0, 2)).sum())(x)
    np.testing.assert_allclose(found, [[[1e30, 1e30], [24, 12]], [[1e-30, 1e-30], [8, 6]]], 1e-6)


def test_a_large_cotangent_overflows_nothing():
    x = np.array([0.7, 1.4, 1e-10, 0.75])
    found = opc.grad(lambda x: x.prod() * 1.5e308)(x)
    np.testing.assert_allclose(found, x.prod() / x * 1.5e308, 1e-14)
