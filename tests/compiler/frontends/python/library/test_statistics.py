"""Statistics and signals, against NumPy: broadly on the traced graph, and a sample compiled."""

import random
import warnings

import numpy as np
import pytest

import opc
from opc.compiler.api.compile import to_graph
from opc.compiler.modules import add_resources
from opc.dialects.evaluate import evaluate
from opc.runtime import tree
from support import EXACT_DTYPES, assert_same, normal
from support.arrays import relaid
from support.differences import assert_gradients
from support.expressions import Expressions, whole_numbers
from support.lines import assert_evaluated

NANS = """
    np.nansum(x, 0), np.nansum(x, where=x > 0, initial=3), np.nanprod(x[:2], 0, keepdims=True)
    np.nancumsum(x), np.nancumprod(x, 0), np.nansum(x[:0], 0), np.nanmean(x[:0], 0)
    np.nanmax(x, 0), np.nanmin(x), np.nanmax(x, 0, initial=1), np.nanmin(x, (0, 1), keepdims=True)
    np.nanmin(x, 0, initial=x[0, 0], where=x > 1), np.nanargmax(x, 1), np.nanargmin(x)
    np.nanmean(x, 0), np.nanmean(x, 1, np.float64, where=v > 0), np.nanmean(x[1, 1])
    np.nanvar(x, 0), np.nanvar(x, 0, ddof=2), np.nanstd(x, 0, correction=1, keepdims=True)
    np.nanstd(x, 1, where=v > 0, mean=np.nanmean(x, 1, keepdims=True))
"""
MOMENTS = """
    np.ptp(x, 0), np.ptp(v, keepdims=True)
    np.average(x, 0, returned=True), np.average(x, 1, w, True), np.average(v, weights=w > 2)
    np.average(x[:2], (1, 0), np.stack([w, w], 1), keepdims=True)
    np.cov(x), np.cov(v), np.cov(v, w, bias=True), np.cov(x.T, x[:1], False, ddof=30)
    np.cov(x, fweights=w), np.cov(x, aweights=w / 3, dtype=np.float32), np.cov(x[:0])
    np.cov(x.T, v, False, fweights=w, aweights=w / 3), np.corrcoef(x), np.corrcoef(v)
"""
SIGNALS = """
    np.convolve(v, x[1, :4]), np.convolve(v, x[0, :4], "same"), np.convolve(v[:4], v, "same")
    np.convolve(v, v[:1]), np.convolve(v, 2), np.convolve(v[:3], w, "valid")
    np.correlate(v, x[1]), np.correlate(v[:4], x[1], "same"), np.correlate(v[:5], x[1], "full")
    np.ediff1d(x), np.ediff1d(v, v[:2], v[3]), np.ediff1d(v[:0], to_begin=v[:1])
    np.sinc(x), np.histogram(w, 3, weights=x[1]), np.interp(w / 3, [0, 0.5, 1], x[1, 8:11], right=2)
    np.trapezoid(x), np.trapezoid(x, w), np.trapezoid(x, x, axis=0), np.trapezoid(v[:1], dx=2)
    np.polyval(v[:3], x), np.polyval(v[:0], x), np.polyval(x[:2], v), np.polyval([2, 0.5], 3 + v[0])
    np.polyval(np.tile(v, 2), v > 1)
    np.unwrap(x * 3), np.unwrap(x * 3, 4.5, 0), np.unwrap(x[:, :1]), np.unwrap(x[:, :0])
    np.unwrap(v.astype(np.int32) * 2, period=4), np.unwrap(v, period=3.0)
    np.gradient(x), np.gradient(x, 0.5, edge_order=2), np.gradient(x[:2], 2, w.cumsum())
    np.gradient(x, w.cumsum(), axis=1, edge_order=2), np.gradient(x[1], np.arange(19))
"""
BINS = """
    np.histogram(v), np.histogram(x, 7, (-1, 2)), np.histogram(x, [-1, 0, 0.5, 2, 2])
    np.histogram(v[:1], 3), np.histogram(v[:0], 2), np.histogram(v, 3, weights=w, density=True)
    np.histogram(v, 4, (v.min(), 9), weights=v), np.histogram_bin_edges(v, 5, (1, 1))
    np.histogram(np.tile(v, 200), 5, weights=np.tile(w, 200)), np.histogram(v, w.cumsum())
    np.histogram2d(v, w, 3), np.histogram2d(x[1], v, (2, [0, 1, 3]), [(0, 2), None], True, w)
    np.histogram2d(v, w, np.arange(4)), np.histogramdd(x.T, 2, [(0, 2)] * 4), np.histogramdd(v)
    np.digitize(x, [0, 1, 1, 2]), np.digitize(x, [2, 0.5, 0], True), np.digitize(v[0], v[:0])
    np.digitize(np.tile(v, (200, 1)), w.cumsum() - 3)
    np.interp(x, w.cumsum() - 3, v), np.interp(x, [1], [5], -1, 7), np.interp(v[0], [0, 3], v[:2])
    np.interp(np.tile(x, 30), [-0.5, 0, 1.5], x[1, :3]), np.interp(x, [5, 1, -3], v[:3], period=-3)
"""


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def arguments(dtype, n=19):
    """Of floats, `x` has NaN here and there, and a column of nothing else."""
    x = whole_numbers(4, n, dtype=dtype)
    if x.dtype.kind == "c":
        x += 1j * whole_numbers(4, n, seed=1)
    if x.dtype.kind in "fc":
        x[:, 5] = x[0, 0] = x[1:, 2] = x[2:, 7] = np.nan
    return {"x": x, "v": whole_numbers(n, dtype=dtype), "w": np.arange(n) % 4 + 1}


def numpys(line, arrays):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return [leaf for _, leaf in tree.leaves(eval(line, {"np": np, **arrays}))]


def evaluated(line, arrays):
    graph = to_graph(lambda xs: eval(line, {"np": np, **xs}), [arrays], {})
    add_resources(graph.module, graph.constants)
    return evaluate(graph.module, *(leaf for _, leaf in tree.leaves(arrays)))


def assert_close(found, wanted, line, coarsest):
    for actual, expected in zip(found, wanted, strict=True):
        kinds = [x for x in (coarsest, np.asarray(expected).dtype) if np.dtype(x).kind in "fc"]
        eps = 16 * max((np.finfo(x).eps for x in kinds), default=0)
        np.testing.assert_allclose(actual, expected, eps, eps, err_msg=line, strict=True)


def _dtypes():
    quick = np.float32, np.int8
    every = (*EXACT_DTYPES, *map(np.dtype, ("f2", "c8", "c16")))
    return [pytest.param(x, id=x.name, marks=[pytest.mark.full] * (x not in quick)) for x in every]


@pytest.mark.parametrize("dtype", _dtypes())
def test_each_function_has_numpys_meaning_and_dtype(dtype):
    arrays = arguments(dtype)
    for line in lines(NANS + MOMENTS + SIGNALS + BINS * (dtype.kind != "c")):
        try:
            wanted = numpys(line or "()", arrays)
        except TypeError:
            with pytest.raises(TypeError):
                evaluated(line, arrays)
        else:
            # NumPy rounds a float16 after each step.
            assert_close(evaluated(line or "()", arrays), wanted, line, np.result_type(dtype, 0.0))


@pytest.mark.every_target
@pytest.mark.parametrize(
    "line",
    [
        "np.nanmax(x, 0), np.nanargmin(x, 1), np.nanstd(x, 0, ddof=1), np.average(x, 1, w)",
        "np.histogram(v, 5), np.interp(x, w.cumsum() - 3, v), np.convolve(v, x[1, :6], 'same')",
        *(
            pytest.param(line, marks=pytest.mark.full)
            for line in (
                "np.corrcoef(x), np.correlate(v[:12], x[1], 'full'), np.polyval(v, x / 4)",
                "np.gradient(x, w.cumsum(), axis=1), np.unwrap(x * 3), np.trapezoid(x, w)",
                "np.histogram2d(v, w, 3, weights=v), np.digitize(x, w.cumsum() - 3)",
            )
        ),
    ],
)
def test_a_sample_compiles_for_strided_arrays_of_any_size(line):
    def function(x, v, w):
        return eval(line)

    program = opc.compile(function, "f64[4,n]:strided", "f64[n]:strided", "i64[n]")
    for n in (19, 67):
        arrays = arguments(np.float64, n)
        x, v = (relaid(random.Random(n), arrays[name], "strided") for name in "xv")
        found = [leaf for _, leaf in tree.leaves(program(x, v, arrays["w"]))]
        assert_close(found, numpys(line, arrays), line, np.float64)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_at_the_edges_fall_in_numpys_bins(dtype):
    edges = np.linspace(-0.3, 1.1, 38).astype(dtype)
    x = np.concatenate([edges, *(np.nextafter(edges, dtype(k)) for k in (-9, 9))])
    Expressions("""
        np.histogram(np.append(x, x[:3] / 0), 37, (-0.3, 1.1))
        np.histogram(x[:38], 37)
    """).check(x=x)


def test_large_integers_are_compared_exactly_with_a_range():
    line, arrays = "np.histogram(x, 2, (0, 2**60))", {"x": 2**60 + np.arange(-1, 3)}
    assert_same(evaluated(line, arrays), numpys(line, arrays))


def test_interp_has_numpys_bits_beside_infinities():
    xp = np.array([-np.inf, -3, -2, -1, 0, 0, 1, 2, 3, 4.1, np.inf])
    fp = np.array([1, 1, np.inf, np.inf, 2, -0.0, np.nan, -np.inf, 0.3, 0.7, 0.7])
    arrays = {"x": np.append(np.arange(-4, 5, 0.25), [np.nan, np.inf, -np.inf]), "a": xp, "b": fp}
    line = "np.interp(x, a, b), np.interp(x, a[1:-1], b[1:-1], 5, 6), np.interp(x, a[3:4], b[:1])"
    assert_same(evaluated(line, arrays), numpys(line, arrays))


def test_interp_packs_strided_tables_that_many_points_read():
    def function(x):
        return np.interp(x, x[::10], x[::10] ** 2)

    jitted = opc.jit(function)
    for length in (4000, 4321):
        x = np.sort(normal(length, dtype=np.float64))
        assert_same(jitted(x), function(x))
    assert len(jitted.programs[0].kernels) > 2


def test_a_large_covariance_is_put_together_from_strips():
    line, arrays = "np.cov(x), np.corrcoef(x.real)", {"x": normal(101, 97, dtype=np.complex128)}
    assert_close(evaluated(line, arrays), numpys(line, arrays), line, np.float64)


def test_an_infinite_tap_spoils_only_the_sums_that_it_is_in():
    line, arrays = "np.convolve(x, v), np.correlate(v, x, 'same')", {"x": np.arange(1.0, 9)}
    arrays["v"] = np.array([np.inf, 1, 2, np.nan])
    assert_same(evaluated(line, arrays), numpys(line, arrays))


@pytest.mark.parametrize("n", [2, 3, 4, 5, 8])
def test_either_operand_may_be_the_longer_if_data_gives_its_length(n):
    calls = (
        f"np.{name}(x[x < {n}], v, {mode!r})"
        for name in ("convolve", "correlate")
        for mode in ("valid", "same", "full")
    )
    line, arrays = ", ".join(calls), {"x": np.arange(9.0), "v": np.array([1.0, 10, 100, 1000])}
    assert_same(evaluated(line, arrays), numpys(line, arrays))


@pytest.mark.full
def test_a_saved_program_takes_any_lengths(tmp_path):
    def function(x, v):
        return np.convolve(x, v, "same"), np.histogram(x[1:], 3)[0], np.cov(v)

    opc.compile(function, "f64[n]", "f64[m]").save(tmp_path / "signals.opc")
    program = opc.load(tmp_path / "signals.opc")
    for n, m in (37, 4), (1, 6):
        x, v = (whole_numbers(k, dtype=np.float64) for k in (n, m))
        assert_close(program(x, v), function(x, v), f"{n}, {m}", np.float64)
    assert type(opc.jit(lambda v: np.cov(v))(v)) is np.ndarray


@pytest.mark.every_target
def test_long_counts_are_exact_at_any_length():
    def function(x, table):
        np.add.at(table, (x % 3, x % 5), x)
        return np.histogram(x, 64, (0, 256))[0], np.histogram(x / 7, 9, (1, 30))[0]

    jitted = opc.jit(function)
    for n in (70_001, 100_003, 5):
        x = np.random.default_rng(n).integers(0, 256, n, np.uint8)
        table, expected = np.ones((2, 3, 5), np.int64)
        assert_same([*jitted(x, table), table], [*function(x, expected), expected])


@pytest.mark.full
@pytest.mark.every_target
def test_they_compile_inside_a_loop():
    def function(x):
        total = np.zeros(3)
        for i in range(3, len(x)):
            row = x[i, :i]
            total += np.histogram(row, 3)[0] + np.convolve(row, x[0, :4], "same")[:3]
            total += np.interp(x[i, 0], [-1, 1], row[:2]) + np.polyval(row, 0.5) + np.nanmean(row)
        return total

    jitted, x = opc.jit(function), normal(15, 15, dtype=np.float64)
    np.testing.assert_allclose(jitted(x), function(x))
    assert "unrolls" not in opc.compile(function, x).explain()


@pytest.mark.full
def test_gradients_agree_with_differences():
    gaps, places = np.where(np.eye(3, 4), np.nan, 0), np.arange(5.0)
    assert_gradients(
        {
            "nan": (lambda x: tuple(f(x + gaps, 1) for f in (np.nanstd, np.nanmax)), (3, 4)),
            "average": (lambda x, w: np.average(x, 1, w * w), (2, 3), (3,)),
            "corrcoef": (lambda x: np.corrcoef(x)[0, 1:], (3, 5)),
            "histogram": (lambda w: np.histogram(places, 2, weights=w)[0], (5,)),
            "interp": (lambda x, a, b: np.interp(x + 1, places + a / 9, b), (6,), (5,), (5,)),
            "gradient": (lambda y, x: np.gradient(y, x), (5,), places),
            "convolve": (np.convolve, (12,), (10,)),
            "polyval": (lambda p, x: np.polyval(p, np.sin(x)), (40,), (3,)),
            "sinc": (lambda x: np.sinc(np.unwrap(x)), np.array([0, 0.3, 5])),
        },
        second=False,
    )


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("np.nanargmax(x, 0)", ValueError, "nothing but NaN"),
        ("np.nanmax(x[:0])", ValueError, "is empty"),
        ("np.nanmean(x, dtype=int)", TypeError, "cannot give int64"),
        ("np.nanvar(x, size=1)", opc.TraceError, "size"),
        ("np.average(v, weights=w * 0)", ZeroDivisionError, "sum to zero"),
        ("np.average(x, weights=w)", TypeError, "need axis="),
        ("np.average(x, 0, w)", ValueError, "must agree"),
        ("np.cov(x[None])", ValueError, "a vector or a matrix"),
        ("np.cov(x, fweights=w / 2)", TypeError, "whole numbers"),
        ("np.cov(x, aweights=-w)", ValueError, "cannot be negative"),
        ("np.cov(x, ddof=w[0] * 0 + 0.5)", ValueError, "whole number"),
        ("np.digitize(v, [np.nan, 1, 2])", ValueError, "monotonically"),
        ("np.histogram(x)", ValueError, "must be finite"),
        ("np.histogram(v, 3, (2, 1))", ValueError, "lower end first"),
        ("np.histogram(v, 0)", ValueError, "at least one bin"),
        ("np.histogram(v, w)", ValueError, "must increase"),
        ("np.histogram(v, 9, (1, 1 + 2e-16))", ValueError, "too narrow"),
        ("np.histogram(v + 1e16, 9)", ValueError, "too narrow"),
        ("np.histogram(v, 'stone')", opc.TraceError, "bins='stone'"),
        ("np.histogram(v, weights=x)", ValueError, "one weight for each"),
        ("np.histogram2d(v, v[1:])", ValueError, "one value for each point"),
        ("np.digitize(v, w)", ValueError, "monotonically"),
        ("np.interp(x, v, v[1:])", ValueError, "of one length"),
        ("np.interp(x, v[:0], v[:0])", ValueError, "at least one point"),
        ("np.interp(x, v, v, period=0)", ValueError, "cannot be 0"),
        ("np.gradient(x[:1])", ValueError, "needs 2 samples"),
        ("np.gradient(x, v)", TypeError, "each of its 2 axes"),
        ("np.convolve(v, v[:0])", ValueError, "cannot be empty"),
        ("np.correlate(v, v, 'circular')", ValueError, "the mode is"),
        ("np.ediff1d(w, 0.5)", TypeError, "cannot take float64"),
    ],
)
def test_a_mistake_raises_numpys_kind_of_error(line, error, message):
    with pytest.raises(error, match=message) as caught:
        evaluated(line, arguments(np.float64))
    assert isinstance(caught.value, opc.Error)


def test_the_edges_between_16_bit_ends_round_as_numpys_do():
    assert_evaluated("c, edges = np.histogram(x, 37); c, edges", x=normal(3000).astype("f2"))


@pytest.mark.parametrize("is_fixed", [True, pytest.param(False, marks=pytest.mark.full)])
def test_many_values_find_their_places_among_edges_of_any_length(is_fixed):
    def places(x, tables):
        return [np.searchsorted(t, x, ("left", "right")[k % 2]) for k, t in enumerate(tables)]

    x = np.r_[np.round(normal(4096) * 99).astype(float), np.nan, np.inf, -np.inf]
    tables = [np.sort(x[-n:]) if n else x[:0] for n in (17, 128, 127, 1000, 0, 1, 255, 256)]
    if is_fixed:
        assert_same(opc.jit(places)(x, tables[:4]), places(x, tables[:4]))
        return
    program = opc.compile(lambda x, a, b: places(x, [a, b]), x, "f64[n]", "f64[m]")
    for table in tables:
        assert_same(list(program(x, table, table)), places(x, [table, table]))


def test_nan_among_the_edges_of_digitize_is_as_in_this_numpy():
    edges = "[np.nan, np.nan]", "[0, np.nan]", "[0, 1, np.nan]", "[np.nan]"
    assert_evaluated([f"np.digitize(x, {each})" for each in edges], x=np.array([-1, 0.5, np.nan]))


def test_wide_margins_of_a_convolution_are_numpys_beside_an_infinite_tap():
    x, v = whole_numbers(1100, dtype="f8"), whole_numbers(1030, dtype="f8")
    lines = [f"np.{f}(x, v, {m!r})" for f in ("convolve", "correlate") for m in ("same", "full")]
    assert_evaluated(lines, rtol=0, x=x, v=v)
    v[300] = np.inf
    assert_evaluated(lines, rtol=0, x=x + 9, v=v)
