"""The functions of `scipy.special` that trace."""

import numpy as np
import pytest
from scipy import special

import opc
from support import python

pytestmark = pytest.mark.every_target


def each(x):
    return special.erf(x), special.erfc(x), special.ndtr(x), special.expit(x)


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
def test_values_and_dtypes_are_scipys(dtype):
    x = np.linspace(-6, 6, 67).astype(dtype)
    for actual, expected in zip(opc.jit(each)(x), each(x), strict=True):
        tolerance = 40 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(actual, expected, tolerance, strict=True)


def test_extremes_are_scipys():
    x = np.array([np.nan, -np.inf, -1000, 0, 1000, np.inf], np.float32)
    np.testing.assert_array_equal(opc.jit(each)(x), each(x))


def test_another_of_scipys_functions_is_refused_by_name():
    with pytest.raises(opc.TraceError, match="gamma does not trace"):
        opc.jit(lambda x: special.gamma(x))(np.ones(3))


def test_opc_does_not_import_scipy():
    python("import sys, opc; opc.erf([0.5, 1.0]); assert 'scipy' not in sys.modules")
