"""The `unique` family, and the operations on sets."""

import numpy as np
import pytest

import opc
from opc.compiler.api.compile import to_graph
from opc.dialects.evaluate import evaluate
from opc.runtime import tree
from opc.runtime.types import dtypes
from support import assert_like_numpy, assert_same, interesting, normal


def sets(x, y):
    return (
        *(np.unique(x), np.unique(x, equal_nan=False), np.unique(x, True, True, True)),
        *(np.unique(x, return_counts=True), np.unique_all(x), np.unique_inverse(y)),
        *(np.unique_counts(x), np.sort(np.unique_values(y)), np.unique(y, True, axis=0)),
        *(np.union1d(x, y), np.intersect1d(x, y), np.intersect1d(x, y, return_indices=True)),
        *(np.setdiff1d(x, y), np.setxor1d(x, y), np.setdiff1d(y, x[:1], assume_unique=True)),
    )


def rows(x):
    return np.unique(x, True, True, True, axis=0), np.unique(x[:4].reshape(2, -1, 2), axis=-1)


@pytest.mark.parametrize("dtype", [dtype.numpy for dtype in dtypes.ALL], ids=str)
def test_sets_are_numpys_in_every_dtype(dtype):
    values = interesting(dtype)
    if dtype.kind not in "biu":  # Which of two equal zeros or NaNs is kept is left open.
        values = np.array([np.nan, np.inf, -np.inf, 0, 1, -1, 0.5, 3, 255, -2], dtype)
    x, y = (np.random.default_rng(k).choice(values, n) for k, n in enumerate([(12, 2), 5]))
    if "float16" in dtype.name:  # NumPy does not put their NaNs last among rows.
        x, y = (np.where(np.isnan(a), values[-1], a) for a in (x, y))
    module = to_graph(lambda x, y: (sets(x, y), rows(x)), [x, y], {}).module
    wanted = [leaf for _, leaf in tree.leaves((sets(x, y), rows(x)))]
    assert_same(evaluate(module, x, y), wanted)


@pytest.mark.full
@pytest.mark.every_target
def test_sets_compile_on_strided_arrays():
    x = np.round(3 * normal(9, 14)) + 20
    x[2:4, 2] = np.nan

    def function(x, y):
        return np.unique(x, True, True, True), np.intersect1d(x, y), np.unique(x[:, :2], axis=0)

    assert_like_numpy(function, x.T[::2, :8], x[0, ::-1])


@pytest.mark.every_target
def test_unique_takes_any_length_and_names_its_results():
    program = opc.compile(opc.unique_all, "i32[n]")
    for length in (0, 1, 2, 500):
        x = (10 * normal(length)).astype(np.int32)
        assert_same(found := program(x), wanted := np.unique_all(x))
        assert found._fields == wanted._fields


def test_a_loop_goes_over_the_distinct_labels():
    def totals(x, labels):
        found = np.zeros_like(x)
        for label in np.unique(labels):
            found[labels == label] = x[labels == label].max()
        return found

    assert_like_numpy(totals, normal(40), np.arange(40) * 7 % 11 - 5)


def test_the_gradient_goes_to_one_of_each_run():
    x = np.array([3.0, 1.0, 3.0, 2.0])
    assert_same(opc.grad(lambda x: (np.unique(x) ** 2).sum())(x), np.array([6.0, 2, 0, 4]))
