"""Checks gradients against central differences, in float64."""

import numpy as np

import opc
from support import normal

STEP = 1e-6


def _weighted(result):
    """A sum in which each element counts differently, so that a misplaced gradient shows."""
    parts = result if isinstance(result, tuple) else (result,)
    return sum(np.sum(y * np.cos(opc.arange(y.size).reshape(y.shape) + 0.5)) for y in parts)


def _moved(arguments, directions, by):
    return {
        name: [x + by * d for x, d in zip(xs, directions[name], strict=True)]
        for name, xs in arguments.items()
    }


class Differences:
    """Named functions, with their gradients and second derivatives, as one jitted function."""

    def __init__(self, functions, *, second=True):
        def derivatives(function, xs, directions):
            first = opc.value_and_grad(lambda xs: _weighted(function(*xs)))
            if not second:
                return (*first(xs), None)

            def slope(xs):
                value, gradients = first(xs)
                along = sum(np.sum(g * d) for g, d in zip(gradients, directions, strict=True))
                return along, (value, gradients)

            curvatures, (value, gradients) = opc.grad(slope, has_aux=True)(xs)
            return value, gradients, curvatures

        self.jitted = opc.jit(
            lambda xs, ds: {
                name: derivatives(f, xs[name], ds[name]) for name, f in functions.items()
            }
        )

    def check(self, arguments):
        """`arguments` has a list of arrays for each name."""
        for seed in (1, 2):
            directions = {
                name: [
                    normal(*x.shape, dtype=np.float64, seed=seed + 2 * k) for k, x in enumerate(xs)
                ]
                for name, xs in arguments.items()
            }
            below, here, above = (
                self.jitted(_moved(arguments, directions, by), directions)
                for by in (-STEP, 0, STEP)
            )
            for name, (_, gradients, curvatures) in here.items():
                assert [g.shape for g in gradients] == [x.shape for x in arguments[name]], name
                along = sum(np.sum(g * d) for g, d in zip(gradients, directions[name], strict=True))
                _assert_slope(along, below[name][0], above[name][0], name)
                for k, curvature in enumerate(curvatures or ()):
                    _assert_slope(curvature, below[name][1][k], above[name][1][k], f"{name} twice")


def _assert_slope(found, below, above, message):
    slope = (above - below) / (2 * STEP)
    np.testing.assert_allclose(found, slope, 1e-6, 1e-7, equal_nan=False, err_msg=message)


def assert_gradients(cases, *, second=True):
    """`cases` has a function and then its arguments, or their shapes, for each name."""
    arguments = {
        name: [
            normal(*x, dtype=np.float64, seed=100 + k) if isinstance(x, tuple) else x
            for k, x in enumerate(given)
        ]
        for name, (_, *given) in cases.items()
    }
    Differences({name: case[0] for name, case in cases.items()}, second=second).check(arguments)
