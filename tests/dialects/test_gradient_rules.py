"""Each primitive's first and second derivatives, against finite differences."""

import numpy as np
import pytest

import opc
from opc.compiler.frontends.python.operations import arithmetic
from opc.compiler.frontends.python.recording import record
from opc.dialects.operators import ROWS
from support import assert_same, normal
from support.differences import Differences, assert_gradients

pytestmark = pytest.mark.every_target

ON_FLOATS = [row for row in ROWS.values() if "f" in row.kinds and not row.predicate]


def summed(function):
    return opc.grad(lambda x: np.sum(function(x)))


def test_every_elementwise_operation_on_floats():
    a, b = np.array([0.3, 0.8, -0.6, -0.2]), np.array([0.7, -0.35, 0.25, -0.45])
    positive = {"pow": abs(a), "sqrt": abs(a), "acosh": 1 + abs(a)}
    cases = {
        row.name: (
            lambda *xs, name=row.name: record(arithmetic.apply, name, *xs),
            *[abs(a) if row.name.startswith("log") else positive.get(row.name, a), b][
                : row.ufunc.nin
            ],
        )
        for row in ON_FLOATS
    }
    assert_gradients(cases)


def test_broadcasts_where_and_views():
    assert_gradients(
        {
            "broadcast": (lambda a, b, c: a * b * c, (3, 1), (4,), ()),
            "broadcast_to": (lambda x: np.broadcast_to(x, (2, 3, 4)) ** 2, (3, 1)),
            "where": (lambda a, b: np.where(a > 0, a * b, np.sin(b)), (3, 4), (4,)),
            "transpose": (lambda x: x.transpose(1, 2, 0).reshape(4, 6) ** 2, (2, 3, 4)),
            "concat": (lambda a, b: np.concatenate([a, b, a], 1) ** 2, (2, 3), (2, 1)),
            "slice": (lambda x: x[1:, 2] * x[:-1, -1], (4, 5)),
            "strided": (lambda x: x[::2, 1::3] ** 2, (5, 8)),
            "reversed": (lambda x: x[::-1, -2::-2] ** 2, (3, 7)),
            "wide step": (lambda x: x[3::20] ** 2 + x[:: 1 << 50], (50,)),
            "empty": (lambda x: x[7:3], (5,)),
        }
    )


def test_slices_of_symbolic_sizes_down_to_empty_ones():
    keys = [np.s_[1:], np.s_[:-2], np.s_[3:5], np.s_[1::2], np.s_[-2::-3], np.s_[2::20]]
    program = opc.compile(lambda x: [summed(lambda y, k=k: y[k] ** 2)(x) for k in keys], "f64[n]")
    for n in (*range(9), 43):
        x = np.arange(n) + 1.0
        for key, found in zip(keys, program(x), strict=True):
            expected = np.zeros(n)
            expected[key] = 2 * x[key]
            assert_same(found, expected, f"{key} of {n}")


def test_reductions():
    assert_gradients(
        {
            "sum": (lambda x: x.sum((0, 2)) ** 2, (2, 3, 4)),
            "max": (lambda x: x.max(1) * x.min(), (3, 4)),
        }
    )


@pytest.mark.parametrize("second", [False, pytest.param(True, marks=pytest.mark.full)])
def test_products_with_zeros(second):
    zeros = np.array([[0.5, 0.0, 2.0, 1.5], [1.2, 0.0, 3.0, 0.0], [1.5, -2.0, 0.7, 0.4]])
    cases = {
        "prod": (lambda x: x.prod(1), zeros),
        "prod of all": (np.prod, np.array([[0.5, 0.0], [2.0, -3.0]])),
        "cumprod": (lambda x: np.cumprod(x, 1), zeros),
    }
    assert_gradients(cases, second=second)


def test_scans():
    assert_gradients(
        {
            "cumsum": (lambda x: np.cumsum(x, 0) ** 2, (4, 3)),
            "running maximum": (lambda x: np.maximum.accumulate(x, 1) ** 2, (2, 6)),
        }
    )


def scattered(kind):
    def scatter(table, values):
        table, at = table.copy(), [2, 0, 2, -1]
        np.add.at(table, at, values) if kind == "sum" else table.__setitem__(at, values)
        return table**2

    return scatter


def test_gathers_and_scatters_with_repeated_indices():
    along = np.array([[1, 1], [0, 3], [-1, 2]])
    assert_gradients(
        {
            "take": (lambda x: np.take(x, [2, 0, 2], axis=0) ** 2, (3, 4)),
            "take_along_axis": (lambda x: np.take_along_axis(x, along, 1) ** 2, (3, 4)),
            "add": (scattered("sum"), (5, 3), (4, 3)),
            "set": (scattered("set"), (5, 3), (4, 3)),
        }
    )


def test_sizes_may_be_symbolic():
    differences = Differences(
        {"model": lambda x, w: np.tanh(x * w).mean(0) * np.concatenate([x, x]).max(0)}, second=False
    )
    for rows, columns in ((3, 4), (5, 6), (9, 2), (2, 33)):
        x, w = normal(rows, columns, dtype=np.float64), normal(columns, dtype=np.float64)
        differences.check({"model": [x, w]})
    assert len(differences.jitted.programs) == 2


def test_kinks_and_ties_have_the_documented_gradients():
    functions = [
        abs,
        lambda x: np.maximum(x, 0),
        lambda x: np.max(-x * x + x * 0) + np.min(x[:2]),
        lambda x: x**0 + np.hypot(x, 0),
        lambda x: np.logaddexp(x * 1e3, -np.inf) + np.logaddexp(x + 1e18, 1e18),
    ]
    found = opc.jit(lambda x: [summed(f)(x) for f in functions])(np.array([0.0, 0.0, 2.0]))
    expected = [[0, 0, 1], [0.5, 0.5, 1], [0.5, 0.5, 0], [0, 0, 1], [1000.5] * 3]
    np.testing.assert_allclose(found, expected, 1e-12)


@pytest.mark.parametrize("dtype", [np.float16, opc.bfloat16, np.float32])
def test_a_gradient_has_its_arguments_dtype(dtype):
    def loss(x, k):
        return np.sum(x.astype(np.float64) ** 2) + np.sum(x * k) + np.sum(x.astype(np.int32))

    x = np.array([1, -2, 3], dtype)
    assert_same(opc.grad(loss)(x, 0.5), np.array([2.5, -3.5, 6.5], dtype))


def test_assignments_and_the_functions_that_are_made_of_primitives():
    def updated(x, y):
        x[1:-1] *= y[2:]
        x[x > 0.5] = 0.25
        x[::2][[0, 0, 1]] = y[:3]
        np.add.at(x, [1, 1], y[3:])
        return x * x

    cases = {
        "updates": (updated, (5,), (5,)),
        "spread": (lambda x: x.std(0) * np.linalg.norm(x, axis=0), (3, 4)),
        "rearranged": (lambda x: np.tril(np.diff(np.roll(np.pad(x, 1), 2, 0))), (3, 4)),
    }
    assert_gradients(cases, second=False)
