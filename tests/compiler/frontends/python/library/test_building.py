"""Functions that build an array from others, or write into one by index, against NumPy."""

import random

import numpy as np
import pytest

import opc
from support import assert_same, normal
from support.arrays import array, relaid
from support.differences import assert_gradients
from support.expressions import whole_numbers
from support.lines import assert_compiled, assert_evaluated, function_of

RARE = [pytest.param(d, marks=pytest.mark.full) for d in ("?", "u1", "u8", "i8", "f8", "c8")]

PADS = """
    np.pad(x, ((1, 2), (3, 0)), "maximum") + 0
    np.pad(x, 2, "minimum", stat_length=((1, 2), (3, 99))) + 0
    np.pad(w, (1, 2), "mean", stat_length=2)
    np.pad(w, (1, 2), "median", stat_length=(2, 3))
    np.pad(w, ((3, 0), (1, 5)), "linear_ramp")
    np.pad(w, 3, "linear_ramp", end_values=(7, 1))
    np.pad(w, 3, "linear_ramp", end_values=((7, 1), (2, 5)))
    np.pad(x, ((2, 1), (0, 11)), "reflect", reflect_type="odd")
    np.pad(x, ((9, 1), (2, 2)), "symmetric", reflect_type="odd")
    np.pad(x[:1], 2, "symmetric", reflect_type="odd")
    np.pad(x, 2, "reflect", reflect_type="even")
    np.pad(x, 2, "empty")[2:-2, 2:-2]
"""

MATRICES = """
    np.diag(x[0]), np.diag(x[0], 2), np.diag(x[:, 0], -1), np.diag(x, 1), np.diag(x[0, :0], 1)
    np.diagflat(x[:2, :2], -1)
    np.vander(w[0]), np.vander(w[0], 3, True), np.vander(w[0], 0)
    np.kron(x, w), np.kron(x[0], w), np.kron(x, w[0, 0]), np.kron(x, 2), np.kron(x[:0], w)
    np.cross(w[:, :3], w[0, 1:4]), np.cross(w[:3], w[:3, ::-1], axis=0)
    np.cross(w[:3].T, w[:3], axisb=0, axisc=0)
"""

REARRANGEMENTS = """
    [np.rot90(x, k) for k in (-1, 0, 1, 2)]
    np.rot90(x[None], 1, (2, 0)), np.rollaxis(x[None], 2), np.rollaxis(x[None], 0, 3)
    np.atleast_3d(x), np.atleast_3d(x[0]), np.atleast_3d(x[0, 0]), np.dstack([x, w])
    np.dsplit(x.T[None], [1])
    np.resize(x, (4, 7)), np.resize(x, 2), np.resize(x[:0], (2, 2))
    np.block([[x, w], [w.T[:2, :1].T, x[0], x[0, 2:]]]), np.block([x[0], 1]), np.block([[[x]]])
    np.r_[x[0], 1, w[1]], np.r_[x, w], np.r_[1:4, x[0], 0:1:3j], np.r_[True, x[0], 0.5]
    np.c_[x[0], w[0]], np.c_[x, w[:, 0]], np.r_["0,2", x[0], w[0]], np.r_["1,2,0", x[0], w[0]]
    np.ediff1d(w), np.ediff1d(w, w[0], w[1, 1])
    np.packbits(w), np.packbits(w, 0, bitorder="little")
    np.unpackbits(w), np.unpackbits(w, 0, -3, "little"), np.unpackbits(w, 1, 50)
    x[np.ix_(i, i)], x[np.ix_([1, 0], w[0] > 0)]
"""

EDITS = """
    y = x.copy(); np.put(y, i - 1, w[0, :2]); y.T.put([[1], [20]], w[0], mode="wrap"); y
    y = x.copy(); np.put(y, [-5, 99], 1, "clip"); np.put(y, i, []); y
    y = x.copy(); np.putmask(y, w > 0, w[0, :2]); np.putmask(y.T, w < 0, 1); y
    y = x.copy(); np.put_along_axis(y, i[:3, None], w[:3, :1], 1); y
    y = x.copy(); np.put_along_axis(y, i[None, :1], 1, 0); np.put_along_axis(y, i, 0, None); y
    y = x.copy(); np.fill_diagonal(y, w[:1, :2]); np.fill_diagonal(y[:, ::-1], 1); y
    y = np.tile(x.T, (2, 1)); np.fill_diagonal(y, w, wrap=True); y
    y = np.stack([x[:2, :2]] * 2); np.fill_diagonal(y, 1); y
    np.choose(i[:, None], [x[0], 1, w[1]]), (i - 1).choose(x[:, :1], mode="wrap")
    np.delete(x, 1, 0), np.delete(x, -1), np.delete(x, [3, 0, 3], 1), np.delete(x, np.s_[1:3], 1)
    np.delete(x, np.s_[::2]), np.delete(x, np.arange(12)), np.delete(x, []), np.delete(x, i[0], 1)
    np.delete(x, i, 1), np.delete(x, w[0] > 0, 1), np.delete(x, [True, False, True], 0)
    y = np.tile(x, 9); np.delete(y, i - 1), np.delete(y, i * 60), np.delete(y, i[:0])
    np.insert(x, 1, 1), np.insert(x, -1, w[:, 0], 1), np.insert(x, [3], w, 0)
    np.insert(x, [4, 0, 4], w[:, :3], 1), np.insert(x, np.s_[::-1], 1), np.insert(x, i[0], w[0], 0)
    np.insert(x, i, w[0, :4], 1), np.insert(x, i - 2, 1), np.insert(x[:0], i * 0, i)
"""


def arguments(dtype, shape=(3, 5)):
    """`x` has special values, and `w` has sums that are exact."""
    x, w = array(random.Random(1), shape, dtype), whole_numbers(*shape, dtype=dtype)
    return {"x": x, "w": w, "i": np.array([2, 0, 2, 1])}


@pytest.mark.parametrize("dtype", ["f4", "i1", *RARE])
@pytest.mark.parametrize("lines", [PADS, MATRICES, REARRANGEMENTS, EDITS], ids=range(4))
def test_each_function_gives_or_raises_what_numpy_does(lines, dtype):
    assert_evaluated(lines, **arguments(dtype))


def test_grids_have_numpys_bits():
    assert_evaluated(
        """
        np.mgrid[0:3, -2:5:2] + x, np.mgrid[0:1:0.3, 1:2:4j] + x, np.mgrid[:4] + x
        np.mgrid[-1:1:7j] + x, np.mgrid[x:1:3j, :2], np.mgrid[3:3, :1:1j] + x
        np.ogrid[x:1:3j, 5:0:-2]
        np.mgrid[3:1, :2] + x
        np.mgrid[3:1:0.5, :2] + x
        np.ogrid[3:1, x:1:2j][0], np.mgrid[3:2:5, 9:-2:-3] + x
        np.piecewise(i, [i > 9], [lambda t: t - t.max(), 1])
        tuple(np.asarray(np.array_equiv(i, y)) for y in (i[None], i[:2], i[:1], i[:, None] * 0 + i))
        np.ravel_multi_index((i, i[:, None]), (3, 4))
        np.ravel_multi_index((i, 1), (3, 4), order="F")
        np.ravel_multi_index(np.stack([i - 1, i + 3]), (3, 4), ("wrap", "clip"))
        np.unravel_index(i * 11, (2, 3, 4)) + np.unravel_index(i[0], (2, 2), "F")
        np.isposinf(1 / (i - 1.0)), np.isneginf(-1 / (i - 1.0)), np.isposinf(i), np.fix(x - i)
        np.piecewise(i * x, [i < 1, i > 1], [-1, lambda t: t * 2, np.negative])
        np.piecewise(i, i > 1, [lambda t, k: t + k], 3)
        np.apply_along_axis(lambda v: v[::-1] * v.sum(), 0, i[:, None] * np.arange(20))
        np.apply_along_axis(np.outer, 1, i.reshape(1, 2, 2), i), np.apply_along_axis(np.sum, 0, i)
        m = i[:, None] - i[1:]; m[np.tril_indices_from(m, -1)], m[np.triu_indices_from(m)]
        m = i[:, None] * i; m[np.diag_indices_from(m)]
        """,
        x=np.array(0.1),
        i=np.array([2, 0, 2, 1]),
    )
    assert_evaluated(
        """
        np.logspace(x, 2, 5), np.logspace(x[0], x, 4, False, 2.0, axis=1)
        np.logspace(0, 1, 3, base=x)
        np.geomspace(x, 8, 5), np.geomspace(-x[0], -x, 4, False, np.float32, 1)
        """,
        rtol=1e-6,
        x=np.array([0.5, 3]),
    )


def test_sizes_stay_symbolic():
    lines = """
        np.tri(w.shape[0]), np.tri(*w.shape, -1, bool), np.diag(w[0], -1), np.kron(w, w)
        np.mgrid[: w.shape[0], 1 : w.shape[1]], *np.ogrid[: w.shape[0], :2], np.r_[: w.shape[1], 7]
        np.indices(w.shape), *np.indices(w.shape, np.int8, True), np.vander(w[0])
        np.pad(w, 1, "maximum"), np.pad(w, 2, "linear_ramp")
        np.pad(w, 1, "reflect", reflect_type="odd")
        np.delete(w, 1, 1), np.insert(w, -1, 9, 0), np.resize(w, (w.shape[1], 50))
        y = w.copy(); np.fill_diagonal(y, [1, 2], True); y
    """
    for shape in (3, 5), (7, 2):
        assert_evaluated(lines, specs=["f32[n,m]"], w=whole_numbers(*shape))


def test_bad_arguments_raise_errors_of_numpys_classes():
    lines = """
        np.pad(x, 1, "nearest")
        np.pad(x, 1, "edge", stat_length=1)
        np.pad(x[:0], 1, "mean")
        np.pad(x, 1, "maximum", stat_length=0)
        np.diag(x[None])
        np.vander(x)
        np.cross(x, x)
        np.rot90(x[0])
        np.rot90(x, 1, (0, -2))
        np.block([[x], x])
        np.block((x, x))
        np.r_[x, x[0]]
        np.r_["up", x]
        np.ix_(x)
        np.geomspace(i, 2)
        np.ravel_multi_index((i, i), (2, 3))
        np.unravel_index(i - 1, (2, 3))
        np.choose(i, [x[0, 0], 1])
        np.put(x + 0, i + 13, 1)
        np.putmask(x + 0, i, 1)
        np.put_along_axis(x + 0, i, 1, 0)
        np.put_along_axis(x + 0, x, 1, 0)
        np.fill_diagonal(x[0] + 0, 1)
        np.fill_diagonal(x[None] + 0, 1)
        np.delete(x, 3, 0)
        np.delete(x, [0, 9], 1)
        np.delete(x, i + 3, 1)
        np.insert(x, 4, 1, 0)
        np.insert(x, i + 4, 1, 1)
        np.insert(x, 1, x[0, :2], 0)
    """
    given = arguments("f4")
    for line in lines.strip().splitlines():
        with pytest.raises((ValueError, IndexError, TypeError)):
            function_of(line, given)(*given.values())
    assert_evaluated(lines, **given)


def test_an_array_is_checked_to_be_finite_on_each_call():
    function, x = opc.jit(lambda x: np.asarray_chkfinite(x) + 1), normal(3)
    assert_same(function(x), x + 1)
    with pytest.raises(ValueError, match="infs or NaNs"):
        function(x + np.nan)


@pytest.mark.every_target
def test_a_sample_compiles_for_strided_arrays():
    given = arguments("f4", (3, 37))
    assert_compiled(
        """
        np.pad(w, 2, "mean", stat_length=2), np.pad(x, 3, "reflect", reflect_type="odd")
        np.diag(x[0], 1), np.kron(w, x), np.cross(w, w[::-1], axis=0), np.mgrid[:3, :37] * x
        y = x.copy(); np.put(y, i, w); np.put_along_axis(y, i[:3, None], 5, 1); y
        np.insert(x, i[0], 7, 1), np.choose(i, x[:, :4])
        """,
        given | {"x": relaid(random.Random(0), given["x"], "strided")},
    )


@pytest.mark.full
@pytest.mark.parametrize("lines", [PADS, MATRICES, REARRANGEMENTS, EDITS], ids=range(4))
def test_every_line_compiles(lines):
    dtype = "u1" if lines is REARRANGEMENTS else "f8"
    assert_compiled(lines, arguments(dtype))


def test_views_are_views_and_updates_reach_the_argument():
    def function(x, i):
        np.rot90(x)[0] = 1
        np.put(x[:, ::2], i, 2)
        np.fill_diagonal(x, 3)
        return np.rot90(x, -1), np.atleast_3d(x)

    x, plain, i = normal(3, 4), normal(3, 4), np.array([1, 4])
    found = opc.jit(function)(x, i)
    assert_same([*found, x], [*function(plain, i), plain])
    assert all(np.shares_memory(view, x) for view in found)


def test_a_grid_is_still_a_real_array_where_python_needs_one():
    def function(x):
        rows, _ = np.mgrid[:2, :3]
        return x * sum(rows.ravel().tolist()) + np.r_[1:3, 0].tobytes()[0]

    assert_same(opc.jit(function)(normal(3)), function(normal(3)))


@pytest.mark.full
def test_gradients():
    def edited(x, v):
        np.put(y := x * x, [1, 4, 1], v)
        np.put_along_axis(y, np.array([[2, 0, 1]]), v, 0)
        return np.insert(np.delete(y, 1, 0), 1, v, 0)

    def padded(x):
        modes = "mean", "maximum", "linear_ramp"
        return np.pad(x, 3, "reflect", reflect_type="odd"), *(np.pad(x, 2, m) for m in modes)

    assert_gradients(
        {
            "edits": (edited, (3, 3), (3,)),
            "pad": (padded, (2, 3)),
            "products": (lambda a, b: (np.kron(a, b), np.cross(a, b), np.diag(b)), (2, 3), (3,)),
        }
    )
