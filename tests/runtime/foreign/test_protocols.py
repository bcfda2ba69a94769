import array
import ctypes
import mmap

import numpy as np
import pytest

import opc
from support import assert_same, normal, python

X = normal(6)


class Lender:
    """Some other library's array, which opc knows only by DLPack."""

    def __init__(self, array, place=(1, 0)):
        self.array, self.place = array, place

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.place


@opc.jit
def increment(x):
    x += 1
    return x * 2


@pytest.mark.parametrize(
    "wrap",
    [Lender, memoryview, (ctypes.c_float * 6).from_buffer, lambda x: array.array("f", x)],
)
def test_an_array_by_either_protocol_is_updated_in_place(wrap):
    x = wrap(X.copy())
    for count in (1, 2):
        result = increment(x)
        held = x.array if isinstance(x, Lender) else np.asarray(memoryview(x))
        assert_same([held, result], [X + 1 + (count - 1), held * 2])
    assert increment(X.copy(), out=x) is x


def test_a_buffer_is_let_go_after_the_call():
    with mmap.mmap(-1, 16) as mapped:  # Closing it fails while anything holds its memory.
        assert_same(increment(mapped), np.full(16, 2, np.uint8))
        assert mapped[:] == b"\1" * 16


@pytest.mark.parametrize("wrap", [Lender, memoryview])
def test_a_read_only_array_is_never_written(wrap):
    increment(X.copy(), out=X.copy()), increment(x := X.copy())
    x.flags.writeable, before = False, x.copy()
    with pytest.raises(opc.ShapeError, match="read-only"):
        increment(wrap(x))
    with pytest.raises(opc.ShapeError, match="read-only"):
        increment(X.copy(), out=wrap(x))
    assert_same(x, before)


def test_bytes_are_data_unless_they_are_static():
    jitted = opc.jit(lambda x, key: x + len(key.decode()), static="key")
    assert_same(jitted(b"\1\2", b"abc"), np.uint8([4, 5]))


def test_what_cannot_be_borrowed_is_named():
    nested = opc.jit(lambda k, xs: xs["a"] * k)
    with pytest.raises(opc.DeviceError, match=r"xs\['a'\] is on a device of DLPack's type 8"):
        nested(2.0, {"a": Lender(X, (8, 0))})
    broken = Lender(X)
    broken.__dlpack__ = lambda **_: None
    with pytest.raises(opc.DTypeError, match=r"xs\['a'\] is a Lender .* no unused DLPack capsule"):
        nested(2.0, xs={"a": broken})


def test_opc_imports_none_of_the_libraries_that_it_works_with():
    code = "import sys, opc; opc.jit(lambda x: x + 1)(memoryview(b'a')); print(*sys.modules)"
    others = {"torch", "jax", "dask", "distributed", "xarray", "joblib"}
    assert not {"cloudpickle", "pygments", *others} & set(python(code).stdout.split())


@pytest.mark.full
def test_jax_arrays_give_jax_arrays_and_are_never_written():
    """In a process of its own, since JAX warns at any later fork."""
    code = """
import jax, jax.numpy as jnp, numpy as np, opc, pytest

def increment(x):
    x += 1

seen = []
spy = opc.jit(opc.register_kernel("spy", "f32", "cpu", lambda a, out: seen.append(a.ctypes.data)))
spy(x := jnp.ones(5))
assert seen == [x.unsafe_buffer_pointer()]
with pytest.raises(opc.ShapeError, match="read-only"):
    opc.jit(increment)(x)
with pytest.raises(opc.ShapeError, match="read-only"):
    opc.negative(x, out=x)
with pytest.raises(opc.TraceError, match="traced by JAX"):
    jax.jit(opc.negative)(x)
assert (x == 1).all()
for x in (jnp.arange(5.0), jnp.ones((300, 70), jnp.bfloat16)):
    y = opc.negative(x)
    assert isinstance(y, jax.Array) and y.dtype == x.dtype and (y == -x).all()
x.delete()
with pytest.raises(opc.DTypeError, match="cannot share its memory"):
    opc.negative(x)
print("done")"""
    assert python(code, JAX_PLATFORMS="cpu").stdout == "done\n"
