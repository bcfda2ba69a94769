import tracemalloc

import numpy as np
import pytest

import opc
from support import assert_same, normal

pytestmark = pytest.mark.every_target

double = opc.jit(lambda x: x * 2)


@pytest.mark.parametrize("view", [np.s_[:, :70], np.s_[:, ::2], np.s_[::-1, 70:], "transposed"])
def test_out_may_have_any_layout_and_nothing_beside_it_is_written(view):
    for function in (opc.jit(lambda x: x * 2), opc.compile(lambda x: x * 2, "f32[n,m]")):
        whole = np.full((70, 140), 7, np.float32)
        out = whole[:, :70].T if view == "transposed" else whole[view]
        assert function(normal(70, 70), out=out) is out
        assert_same(out, normal(70, 70) * 2)
        assert (whole == 7).sum() == 70 * 70


def test_out_is_nested_like_the_result():
    function = opc.jit(lambda x: {"a": x + 1, "b": (x > 0, None)})
    a, b = np.empty(5, "f4"), np.empty(5, bool)
    result = function(normal(5), out={"b": (b, None), "a": a})
    assert result["a"] is a and result["b"][0] is b
    assert_same([a, b], [normal(5) + 1, normal(5) > 0])
    assert double(normal(5), out=(a,)) is a and double(normal(5), out=None) is not a


def test_a_function_keeps_an_out_of_its_own():
    out = np.ones(3)
    assert_same(opc.jit(lambda x, out: x + out)(np.ones(3), out=out), np.full(3, 2.0))
    assert_same(out, np.ones(3))


@pytest.mark.parametrize("shift", [-17, -1, 0, 1, 17])
def test_an_overlap_is_as_if_there_were_none(shift):
    memory = normal(100_000)
    x, out = memory[20:-20], memory[20 + shift : shift - 20]
    expected = x * 2
    assert_same(double(x, out=out), expected)


def test_results_may_take_the_places_of_arguments():
    swap, a, b = opc.jit(lambda a, b: (b + 1, a[::-1] * b)), normal(9999), normal(9999, seed=1)
    expected = b + 1, a[::-1] * b
    assert_same(swap(a, b, out=(a, b)), expected)


@pytest.mark.cpu_only
def test_an_update_that_is_safe_in_place_allocates_nothing():
    x = np.ones(2000, np.float32)  # Small, so that a temporary would be NumPy's, and be traced.
    double(x, out=x)
    tracemalloc.start()
    double(x, out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes and (x == 4).all()


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (read_only(np.zeros(5, "f4")), opc.ShapeError, "read-only"),
        (np.zeros(6, "f4"), opc.ShapeError, r"shape \(6,\), but the result has \(5,\)"),
        (np.zeros((1, 5), "f4"), opc.ShapeError, r"shape \(1, 5\)"),
        (np.zeros((), "f4"), opc.ShapeError, r"shape \(\)"),
        (np.zeros(5, "f8"), opc.DTypeError, "dtype float64, but the result is float32"),
        (np.ma.zeros(5, "f4"), opc.DTypeError, "masked"),
        (np.float32(0), opc.DTypeError, "NumPy arrays"),
        (0.0, opc.DTypeError, "NumPy arrays"),
        (None, opc.ShapeError, "nested like the result"),
    ],
)
def test_a_bad_out_is_refused_before_anything_is_written(bad, error, message):
    pair, good = opc.jit(lambda x: (x + 1, x + 2)), np.zeros(5, "f4")
    pair(normal(5), out=(np.zeros(5, "f4"), np.zeros(5, "f4")))
    with pytest.raises(error, match=message):
        pair(normal(5), out=(good, bad))
    assert not good.any() and not np.any(bad)


def test_a_result_whose_shape_depends_on_data_goes_to_an_out_in_any_layout():
    def halvings(x):
        rows = []
        while x.sum() > 1:
            x = x * 0.5
            rows.append(x)
        return np.stack(rows)

    x, out = np.array([1.0, 0.5, 2.0]), np.zeros((3, 2)).T
    assert opc.jit(halvings)(x, out=out) is out
    assert_same(out, halvings(x))
