"""Where releases of NumPy differ, opc follows the one that is installed."""

import dataclasses

import numpy as np
import pytest

import opc
from support import assert_same, normal

X = normal(3, 4)


@pytest.mark.parametrize(
    "use",
    [
        lambda xp, x, k: xp.sum(x > 0, axis=k),
        lambda xp, x, k: xp.max(x, axis=(k,)),
        lambda xp, x, k: xp.concat([x, x], axis=k),
        lambda xp, x, k: xp.reshape(x, (k, 12)),
        lambda xp, x, k: xp.roll(x, k, axis=k),
        lambda xp, x, k: xp.add(x, k),
    ],
)
def test_a_scalar_is_no_other_librarys_array_though_it_has_dlpack(use):
    k = np.int64(1)
    assert_same(use(opc, X, k), expected := use(np, X, k))
    assert_same(opc.jit(lambda x: use(opc, x, k))(X), expected)


def test_a_record_may_hold_scalars_and_pass_on_an_arrays_attributes():
    @dataclasses.dataclass
    class Scaled:
        data: np.ndarray
        scale: np.float32

        def __getattr__(self, name):
            return getattr(X, name) if name == "__dlpack__" else super().__getattribute__(name)

    given = Scaled(X, np.float32(2))
    assert_same(opc.compile(lambda s: s.data * s.scale, given)(given), X * 2)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8])
@pytest.mark.parametrize("number", [2.0, 2])
def test_outer_promotes_a_python_number_as_numpy_does(dtype, number):
    def f(x, given):
        return np.multiply.outer(x, number), np.subtract.outer(given, x)

    x = np.arange(3).astype(dtype)
    assert_same(opc.jit(f)(x, number), f(x, number))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_nextafter_between_zeros_has_numpys_sign(dtype):
    x, y = np.array([[0.0, 0.0, -0.0, -0.0], [0.0, -0.0, 0.0, -0.0]], dtype)
    for nextafter in (opc.nextafter, opc.jit(lambda x, y: np.nextafter(x, y))):
        assert nextafter(x, y).tobytes() == np.nextafter(x, y).tobytes()
