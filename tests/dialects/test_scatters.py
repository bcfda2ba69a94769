"""The scatters that multiply or keep an extreme, against NumPy's `ufunc.at`."""

import numpy as np
import pytest

import opc
from opc.compiler.frontends.python.operands import array
from opc.compiler.frontends.python.recording import record
from support import assert_same, interesting, normal
from support.differences import assert_gradients

UFUNCS = {"prod": np.multiply, "max": np.maximum, "min": np.minimum}


def scatter(kind, table, values, at):
    """Along the first axis."""

    def build(table, values, at):
        table, values, at = map(array, (table, values, at))
        return table.scatter(kind, values, {0: at})

    return record(build, table, values, np.reshape(at, (-1, *[1] * (table.ndim - 1))))


def each_kind(table, values, at):
    return [scatter(kind, table, values, at) for kind in UFUNCS]


def by_numpy(table, values, at):
    found = [table.copy() for _ in UFUNCS]
    with np.errstate(all="ignore"):
        for ufunc, x in zip(UFUNCS.values(), found, strict=True):
            ufunc.at(x, at, values)
    return found


@pytest.mark.every_target
@pytest.mark.parametrize("dtype", ["f4", pytest.param("i1", marks=pytest.mark.full)])
def test_each_kind_is_numpys_at_special_values_and_any_size(dtype):
    jitted, special = opc.jit(each_kind), interesting(dtype)
    random = np.random.default_rng(0)
    for rows, count, width in (5, 9, 37), (7, 20, 3), (4, 6, 50):
        table, values = (random.choice(special, (n, width)) for n in (rows, count))
        at = random.integers(-rows, rows, count)
        found, expected = jitted(table, values, at), by_numpy(table, values, at)
        np.testing.assert_array_equal(found, expected, strict=True)
    with pytest.raises(IndexError):
        jitted(table, values, at + 2 * rows)


@pytest.mark.full
def test_threads_share_long_ones_of_integers():
    random = np.random.default_rng(0)
    args = np.arange(-5, 5), random.integers(-99, 99, 300_001) | 1, random.integers(0, 9, 300_001)
    assert_same(opc.jit(each_kind)(*args), by_numpy(*args))


@pytest.mark.full
def test_a_batch_may_have_its_own_tables_values_or_indices():
    args = normal(3, 5), normal(3, 8), np.arange(24).reshape(3, 8) ** 2 % 5
    for axes in (0, None, None), (None, 0, None), (None, None, 0):
        given = [x[0] if axis is None else x for x, axis in zip(args, axes, strict=True)]
        members = [
            by_numpy(*(x[0 if axis is None else k] for x, axis in zip(args, axes, strict=True)))
            for k in range(3)
        ]
        assert_same(opc.vmap(each_kind, axes)(*given), list(np.stack(members, 1)))


@pytest.mark.full
@pytest.mark.every_target
def test_two_derivatives_match_differences_even_at_zeros():
    def of(kind, at):
        return lambda table, values: scatter(kind, table, values, np.array(at)) ** 2

    cases = {kind: (of(kind, [2, 0, 2, -1]), (5, 3), (4, 3)) for kind in UFUNCS}
    table, values = np.array([0.0, 2, 3, 0, 5]), np.array([2.0, 3, 0, 4, 0, 0, 0, 7, 0, 0, 0])
    at = np.array([0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 4])
    assert_gradients(cases | {"zeros": (lambda *x: scatter("prod", *x, at), table, values)})


def test_gradients_at_ties_nan_and_the_ends_of_the_range():
    def gradients(kind, table, values, at):
        function = opc.grad(lambda *x: scatter(kind, *x, np.array(at)).sum(), (0, 1))
        return np.concatenate(function(np.array(table), np.array(values)))

    found = gradients("max", [1.0, 0, 0, 9], [1, 1, 0.5, np.nan, 2], [0, 0, 0, 1, 2])
    np.testing.assert_allclose(found, [1 / 3, np.nan, 0, 1, 1 / 3, 1 / 3, 0, np.nan, 1])
    found = gradients("prod", [1.0, 2], [1e-200, 1e-200, np.inf, 3], [0, 0, 1, 1])
    np.testing.assert_allclose(found, [0, np.inf, 1e-200, 1e-200, 6, np.inf], rtol=1e-15)


def test_the_new_kinds_need_version_6():
    x, at = np.zeros(3), np.array([0, 0, 1])
    (jitted := opc.jit(lambda x, at: np.maximum.at(x, at, 2.0)))(x, at)
    assert x.tolist() == [2, 2, 0]
    assert "version 6" in jitted.programs[0].ir("graph")
