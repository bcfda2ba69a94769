"""Polynomials as vectors of coefficients."""

import numpy as np
import pytest

import opc
from support import normal
from support.lines import assert_evaluated


@pytest.mark.parametrize("dtype", ["u1", "i4", "f4", "f8", "c16"])
def test_sums_and_derivatives_are_numpys(dtype):
    p = np.array([3, 0, 2, 7, 1], dtype)
    p[1] = np.nan if dtype[0] in "fc" else 0
    lines = """
        np.polyadd(p, p[::2])
        np.polysub(p[:0], p)
        np.polysub(p[:2], [1.5, 2, 3])
        np.polyder(p)
        np.polyder(p[::-1], 3)
        np.polyder(p[:1], 2)
    """
    assert_evaluated(lines, p=p)


@pytest.mark.parametrize("dtype", ["i4", "f4", "f8"])
def test_a_fit_is_numpys(dtype):
    lines = """
        np.polyfit(x, y[:, 0], 2)
        np.polyfit(x[::2], y[::2], 1, w=x[::2] + 1)
        np.polyfit(x, y, 1, cov=True)
        np.polyfit(x, y[:, 1], 3, cov="unscaled")
    """
    x, y = np.arange(12).astype(dtype), (10 * normal(12, 2)).astype(dtype)
    assert_evaluated(lines, rtol=1e-4 if dtype == "f4" else 1e-10, x=x, y=y)


def test_a_fit_compiles_and_refuses_what_numpy_does():
    jitted = opc.jit(lambda x, y: y - np.polyval(np.polyfit(x, y, 1), x))
    x = np.arange(9.0)
    np.testing.assert_allclose(jitted(x, 3 * x + 1), 0, atol=1e-13)
    with pytest.raises(TypeError, match="a row of y for each"):
        jitted(x, x[1:])
