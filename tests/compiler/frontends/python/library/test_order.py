"""Sorts, partitions, searches and quantiles. `tests/compiler/emit/test_sorts.py` has long rows."""

import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import opc
from opc.runtime.types import dtypes
from support import assert_like_numpy, assert_same, interesting, normal
from support.arrays import relaid
from support.differences import assert_gradients
from support.exported import HERE, Library
from support.lines import assert_compiled, assert_evaluated

NUMPYS = [dtype.numpy for dtype in dtypes.ALL if dtype.name != "bf16"]
METHODS = [
    *("inverted_cdf", "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf"),
    *("hazen", "weibull", "linear", "median_unbiased", "normal_unbiased"),
    *("lower", "higher", "midpoint", "nearest"),
]


def hard(dtype, *shape, seed=0):
    """With many ties, but no negative zero, which may stand on either side of a positive one."""
    values = interesting(dtype)
    values = values + 0 if values.dtype.kind in "fc" else values
    return np.random.default_rng(seed).choice(values, shape)


def sampled(cases, *quick):
    return [pytest.param(x, marks=[pytest.mark.full] * (str(x) not in quick)) for x in cases]


SORTS = """
np.sort(x), np.sort(x, 0, "stable"), np.sort(x, None), np.sort(x[:, :0]), np.sort_complex(x)
x.argsort(stable=True), np.argsort(x, None, "mergesort"), np.argsort(x[0, 0]), np.lexsort(x)
np.partition(x, [1, -2])[:, [1, -2]], np.partition(x, 3, None)[3], np.partition(x[:0], 50)
np.take_along_axis(x, x.argpartition(2, 0), 0)[2], np.lexsort((x, x[::-1]), 0)
y = x.copy(); y.sort(0); y[1:].T.sort(axis=0); y[0].partition(-1); y[1:], y[0, -1]
t = np.sort(x[0]); t.searchsorted(x), np.searchsorted(t, x[1, 1], "right"), t[:0].searchsorted(x)
np.searchsorted(x[0], x[1], sorter=np.argsort(x[0])), np.sort(x[0]).searchsorted([0.5, 3])
np.isin(x, x[0]), np.isin(x, x[:2, :2], invert=True), np.isin(x[0], x), np.isin(x, x[0, :0])
"""


@pytest.mark.parametrize(
    "dtype", sampled(NUMPYS, "bool", "int16", "float32", "complex128"), ids=str
)
def test_sorts_and_searches_give_numpys_results(dtype):
    assert_evaluated(SORTS, x=hard(dtype, 6, 9))


QUANTILES = """
np.median(x), np.median(x, 0), np.median(x, (2, 0), keepdims=True), np.median(x[0, 0, 0])
np.nanmedian(x, 1), np.nanmedian(x), np.median(x[:0], 0), np.nanmedian(x[:, :0], 1)
np.quantile(x, 0.3), np.percentile(x, [0, 40, 100], 1), np.quantile(x, 1, -1, keepdims=True)
np.quantile(x, np.float32([[0.1], [0.8]]), (0, 2)), np.percentile(x, np.float64(30), ())
np.nanquantile(x, 0.7, 2), np.nanpercentile(x, [10, 50]), np.nanquantile(x[:0], [0.5, 1], 0)
"""


@pytest.mark.parametrize("dtype", sampled(NUMPYS[:-2], "uint8", "float32", "float64"), ids=str)
def test_quantiles_give_numpys_results(dtype):
    x = (abs(normal(3, 4, 5)) * 20).astype(dtype)
    if dtype.kind == "f":
        x[0, 1], x[2, 2, 2], x[1, 0, 0] = np.nan, np.nan, np.inf
    assert_evaluated(QUANTILES, rtol=2e-3 if dtype == np.float16 else None, x=x)


def test_a_median_of_complex_numbers_is_that_of_their_order():
    z = normal(3, 6, dtype=complex)
    z[0, 2] = np.nan
    assert_evaluated("np.median(z, 1), np.nanmedian(z[0]), np.median(z[1:], 0)", rtol=1e-15, z=z)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_takes_numpys_steps(method):
    x, q = normal(2, 8, dtype=np.float64), np.linspace(0, 1, 33)
    x[1, :3] = np.nan
    line = f"np.quantile(x[0], q, method={method!r}), np.nanquantile(x, q, 1, method={method!r})"
    assert_evaluated([line], x=x, q=q)


def test_weights_pick_the_element_at_which_they_reach_q():
    x, w = normal(4, 5), np.arange(20).reshape(4, 5) % 3
    x[1, 1] = np.nan
    lines = """
    np.quantile(x, [0, 0.4, 1], 1, weights=w, method="inverted_cdf")
    np.nanpercentile(x, 50, 0, weights=w + 1, method="inverted_cdf")
    np.quantile(x[2:], 0.5, (1, 0), weights=w[2:].T, method="inverted_cdf")
    np.quantile(x, 0.5, weights=w - 1, method="inverted_cdf")
    np.quantile(x, 0.5, weights=w * 0, method="inverted_cdf")
    np.quantile(x, 0.5, weights=w[0], method="inverted_cdf")
    np.quantile(x, 0.5, weights=w)
    """
    assert_evaluated(lines, x=x, w=w)


def test_isin_compares_integers_by_value_whether_they_are_dense_or_sparse():
    lines = """
    np.isin(i, i[::2]), np.isin(i, np.arange(-5, 60) + i[0] * 0), np.isin(u, u[1::2])
    np.isin(u, i[:15]), np.isin(i, u[:15]), np.isin(i.astype(np.int8), i[::2].astype(np.uint8))
    """
    assert_evaluated(lines, i=hard(np.int64, 120), u=hard(np.uint64, 120))


def test_a_mistake_raises_numpys_kind_of_error():
    lines = """
    np.sort(x, 2)
    np.sort(x[0, 0])
    np.sort(x, kind="bubble")
    np.sort(x, kind="stable", stable=True)
    np.argsort(x, order="a")
    x.copy().sort(None)
    np.partition(x, 4)
    np.partition(x, -5)
    np.partition(x, k)
    np.partition(x, 1.0)
    np.lexsort([x[0], x[:, 0]])
    np.searchsorted(x, 1)
    np.searchsorted(x[0], 1, "middle")
    np.searchsorted(x[0], 1, sorter=k)
    np.searchsorted(x[0], 1, sorter=x[0].argsort() - 4)
    np.isin(x, x, kind="table")
    np.quantile(x, 1.5)
    np.percentile(x, k * 60)
    np.quantile(x, np.nan)
    np.quantile(x, 0.5, method="best")
    np.quantile(x[:0], 0.5)
    np.quantile(x * 1j, 0.5)
    np.median(x, (0, 0))
    """
    assert_evaluated(lines, x=normal(3, 4), k=np.array([1, 4]))


COMPILED = """
np.sort(x), np.argsort(x, 0, stable=True), np.median(x, 1), np.sort(x)[:, ::-1][:, :k]
np.sort(x[:, :4]), np.sort(x[0]).searchsorted(x, "right"), np.nanquantile(x, q, 1)
"""


@pytest.mark.every_target
def test_compiled_code_has_numpys_results():
    x = relaid(random.Random(1), hard("f4", 5, 40), "strided")
    assert_compiled(COMPILED, {"x": x, "k": 3, "q": 0.25})


@pytest.mark.full
def test_narrow_dtypes_are_sorted_as_wider_ones():
    lines = "\n".join(f"np.sort({x}), {x}.argsort(stable=True), np.sort({x}, 0)" for x in "abc")
    assert_compiled(lines, {"a": hard("?", 3, 40), "b": hard("u1", 3, 40), "c": hard("f2", 3, 40)})


@pytest.mark.full
@pytest.mark.every_target
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_one_program_takes_every_size(host_target, tmp_path):
    def function(x, v):
        rows = np.sort(x), np.argsort(x, 0, stable=True), np.median(x, 1), np.nanmedian(x, 0)
        return *rows, np.searchsorted(np.sort(v), x), np.isin(x, v), np.sort(v)[-3:]

    opc.compile(function, "f64[m,n]", "f64[k]", target=host_target).save(tmp_path / "f.opc")
    program = opc.load(tmp_path / "f.opc")
    for m, n, k in [(0, 3, 0), (2, 0, 1), (1, 1, 2), (3, 2, 17), (5, 33, 64), (2, 150, 5)]:
        x, v = hard("f8", m, n), hard("f8", k, seed=1)
        assert_same(program(x, v), function(x, v))


@pytest.mark.full
@pytest.mark.parametrize("target", [HERE, "gpu-sim:32"])
def test_a_library_sorts(target, tmp_path):
    def function(x):
        return np.sort(x), np.median(x, 1), np.argsort(x[0], stable=True)

    library = Library.of(function, "f32[3,n]", out=tmp_path, target=target)
    assert_same(library(x := normal(3, 300)), function(x))


def test_a_median_over_a_window_is_one_kernel_until_its_width_changes():
    def smooth(x, width):
        return np.median(sliding_window_view(x, width), axis=1) - 1

    x = normal(1000)
    x[[5, 500]] = np.nan
    jitted = assert_like_numpy(smooth, x, 5)
    assert len(jitted.programs[0].kernels) == 1 and "in vectors" in str(
        jitted.programs[0].explain()
    )
    for width in (4, 7, 3):
        assert_same(jitted(x, width), smooth(x, width))
    assert len(jitted.programs) == 2


@pytest.mark.full
@pytest.mark.every_target
def test_sorts_work_in_loops_and_on_masked_arrays():
    def function(x):
        out, total = np.empty(len(x)), 0.0
        for i in range(len(x)):
            out[i] = np.median(x[: i + 1])
            total += np.sort(x[i] * x[:3])[1]
        x[x > 0] = np.sort(x[x > 0])
        x[::2].sort()
        return out, np.float64(total), np.quantile(x[x < 0], 0.5)

    x, y = normal(12, dtype="f8"), normal(12, dtype="f8")
    assert_same([*opc.jit(function)(x), x], [*function(y), y])


def test_numpy_may_sort_long_rows_of_16_bit_integers():
    assert_like_numpy(lambda x: np.sort(x, 0), hard("i2", 2000, 2))


def test_the_standards_functions_keep_ties_in_order_when_they_descend():
    def function(x):
        descending = opc.sort(x, descending=True), opc.argsort(x, descending=True)
        found = opc.searchsorted(opc.sort(x), x, side="right"), opc.isin(x, 2.0, invert=True)
        return *descending, *opc.top_k(x, 3), *opc.top_k(x, 2, mode="smallest"), *found

    x = np.array([2, np.nan, 1, 2, 1])
    expected = [x[[1, 0, 3, 2, 4]], [1, 0, 3, 2, 4], x[[1, 0, 3]], [1, 0, 3], x[[2, 4]], [2, 4]]
    assert_same(opc.jit(function)(x), [*map(np.array, [*expected, [4, 5, 2, 4, 2]]), x != 2])
    with pytest.raises(ValueError, match="k must be from 0 to the length"):
        opc.top_k(x, 6)


@pytest.mark.full
def test_vmap_adds_an_axis_and_no_loop():
    def function(x, q):
        return np.sort(x), np.quantile(x, q), np.sort(x).searchsorted(x), np.argsort(x, stable=True)

    x, q = normal(3, 40, dtype="f8"), np.array([0.1, 0.5, 1])
    expected = [np.stack(each) for each in zip(*map(function, x, q), strict=True)]
    assert_same(opc.jit(opc.vmap(function))(x, q), expected)


@pytest.mark.full
def test_gradients_go_to_where_each_element_came_from():
    assert_gradients(
        {
            "sort": (lambda x: np.sort(x, 0) ** 2, (40, 2)),
            "top_k": (lambda x: opc.top_k(x, 2)[0], (2, 5)),
            "partition": (lambda x: np.partition(x, 20)[:20] ** 2, (200,)),
            "median": (lambda x: np.median(x, 1), (3, 4)),
            "quantile": (lambda x, q: np.nanquantile(x, np.tanh(q) ** 2), (9,), (2,)),
        },
        second=False,
    )


def test_a_gradient_is_the_cotangent_put_back():
    gradient = opc.grad(lambda x: np.sort(x) @ np.arange(4.0) + np.median(x))
    assert opc.jit(gradient)(np.array([3.0, 1, 4, 1])).tolist() == [2.5, 0, 3, 1.5]
