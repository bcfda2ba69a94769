import numpy as np
import pytest

import opc
from opc.runtime.types import dtypes
from support import assert_same, normal

X = normal(6, 5, 4)
VIEWS = [
    np.s_[2],
    np.s_[1, -2, 3],
    np.s_[::-2, None, 1:4],
    np.s_[..., 1],
    np.s_[3:3],
    np.s_[()],
    np.s_[np.int64(1), ..., ::-1],
]


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_an_array_comes_back_as_it_went(gpu, dtype):
    x = (abs(X) * 9).astype(dtype.numpy)
    there = opc.to_device(x, gpu)
    assert isinstance(there, opc.DeviceArray)
    assert (there.shape, there.dtype, there.strides) == (x.shape, x.dtype, x.strides)
    assert there.device is opc.devices(gpu)[0]
    assert_same(there.numpy(), x)


@pytest.mark.parametrize(
    "x",
    [X.T, X[::-1, ::2], np.broadcast_to(X[0], (3, 5, 4)), X[:0], X[0, 0, 0], 2.5, [[1, 2], [3, 4]]],
    ids=["fortran", "sparse", "broadcast", "empty", "scalar", "number", "lists"],
)
def test_any_layout_arrives_dense(gpu, x):
    there = opc.to_device(x, gpu)
    assert_same(there.numpy(), np.asarray(x))
    assert not np.size(x) or there.strides == np.array(x, order="K").strides


@pytest.mark.parametrize("size", [9, 1 << 16])
def test_the_host_array_may_change_as_soon_as_it_is_sent(gpu, size):
    x = np.ones(size)
    there = opc.to_device(x, gpu)
    x[:] = 0
    assert_same(there.numpy(), np.ones(size))


@pytest.mark.parametrize("index", VIEWS, ids=str)
def test_a_view_is_numpys(gpu, index):
    view = opc.to_device(X, gpu)[index]
    assert (view.shape, view.strides) == (X[index].shape, X[index].strides)
    assert_same(view.numpy(), X[index])
    assert_same(view.T.copy().numpy(), X[index].T)
    assert_same(opc.add(view, view).numpy(), X[index] * 2)


def test_a_view_keeps_its_memory_alive(gpu):
    view = opc.to_device(X, gpu)[1]
    others = [opc.to_device(-X, gpu) for _ in range(3)]
    assert_same([view.numpy(), others[0].numpy()], [X[1], -X])


def test_a_column_of_a_large_array_comes_back(gpu):
    x = normal(1024, 512)
    assert_same(opc.to_device(x, gpu)[::-1, 7].numpy(), x[::-1, 7])


def test_it_iterates_by_rows(gpu):
    assert_same([row.numpy() for row in opc.to_device(X, gpu)], list(X))


def test_it_moves_between_devices():
    first = opc.to_device(X, "gpu-sim:32")
    assert opc.to_device(first, "gpu-sim:32") is first
    second = opc.to_device(first, opc.devices("gpu-sim:64")[1])
    assert repr(second) == "<opc.DeviceArray float32[6, 5, 4] on gpu-sim:64 #1>"
    assert_same(second.numpy(), X)


@pytest.mark.parametrize("use", [np.asarray, np.exp, bool, lambda x: X + x, lambda x: x != 0])
def test_it_is_never_copied_to_the_host_unasked(gpu, use):
    with pytest.raises(opc.DeviceError, match=r"call its \.numpy\(\)"):
        use(opc.to_device(X, gpu))


@pytest.mark.parametrize(
    ("index", "error"),
    [
        (6, IndexError),
        ((0, 0, 0, 0), IndexError),
        ([0, 1], TypeError),
        (True, TypeError),
        (np.array(1), TypeError),
        (np.s_[0.5:], TypeError),
        (np.s_[::0], ValueError),
    ],
)
def test_a_bad_index_is_refused(gpu, index, error):
    with pytest.raises(error) as caught:
        opc.to_device(X, gpu)[index]
    assert isinstance(caught.value, opc.Error)


@pytest.mark.parametrize("x", [np.ma.array([1.0]), np.ones(2, "S4"), "text", None])
def test_what_opc_cannot_compute_with_is_not_sent(gpu, x):
    with pytest.raises(opc.DTypeError):
        opc.to_device(x, gpu)
