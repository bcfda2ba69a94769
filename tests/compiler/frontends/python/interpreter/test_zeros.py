"""Large results that start as zeros, or as another constant."""

import numpy as np
import pytest

import opc
from support import assert_same

_N = 1 << 16


@pytest.mark.parametrize(
    "body, is_numpys",
    [
        ("y = np.zeros((n, 2), 'f4')", True),
        ("y = np.zeros(2 * n + 1); y[k] = x[0]; y[-3:] += x", True),
        ("y = np.zeros((n, 3)); y[[k, 9]] = x; y = y, y.sum(0), y[1:], y.copy()", True),
        ("y = np.zeros(n); y[3:] = x[0]", False),
        ("y = np.full(n, -0.0)", False),
        (f"y = np.ones({_N}); y[1] = 5", False),
    ],
)
def test_numpy_makes_the_zeros_that_are_hardly_written(body, is_numpys):
    exec(f"def f(x, n, k): {body}; return y", scope := {"np": np})
    plain, x = scope["f"], np.arange(1.0, 4.0)
    f = opc.jit(plain)
    for n, k in (_N, 1), (_N, 2), (_N + 7, 3), (10, 4):
        assert_same(found := f(x, n, k), plain(x, n, k))
        found = found[0] if isinstance(found, tuple) else found
        assert n < _N or found.flags.owndata == is_numpys
        found += 1
