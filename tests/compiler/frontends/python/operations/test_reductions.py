"""Reductions, running totals and norms against NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import opc
from support import assert_same, normal, python, tiled
from support.expressions import Expressions, whole_numbers

pytestmark = pytest.mark.every_target

EVERY_AXES = [None, *(c for n in range(4) for c in itertools.combinations((0, -2, 2), n))]


@pytest.mark.parametrize("name", ["sum", "max", "any"])
def test_any_set_of_axes_reduces(name):
    lines = [
        f"x.{name}({axes}, keepdims={k % 2 == 0})" for k, axes in enumerate([*EVERY_AXES, (2, 0)])
    ]
    Expressions(lines).check(x=whole_numbers(5, 3, 37))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float32", "float64"])
def test_each_reduction_has_numpys_dtype_and_value(dtype):
    names = "sum prod min max mean any all argmin argmax count_nonzero cumsum"
    lines = [f"np.{name}(x, axis={k % 2})" for k, name in enumerate(names.split())]
    Expressions([*lines, "x.cumprod(0)"]).check(x=whole_numbers(6, 37, dtype=dtype))


def test_integers_are_added_in_64_bits_unless_a_dtype_is_given():
    Expressions("""
        x.sum()
        x.sum(dtype=np.int8)
        x.prod(dtype=np.uint8)
        x.sum(dtype=np.float32)
        x.sum(dtype=bool)
        x.cumsum(dtype=np.int8)
        x.mean(dtype=np.int32)
        x.mean(dtype=np.float32)
        (x > 0).sum()
    """).check(x=tiled([127, 101, -3], np.int8))


def test_where_and_initial_select_and_start():
    Expressions("""
        x.sum(1, where=mask)
        x.sum(0, initial=5, where=mask[0])
        np.abs(x).prod(0, initial=3, where=mask)
        x.max(1, initial=k, where=mask)
        x.min(initial=-7)
        x.mean(1, where=mask[0])
        x.mean(0, where=mask)
        x.any(0, where=mask)
        x.all(0, where=mask)
        x.sum(where=False)
        x.sum(0, out=np.zeros_like(x[0]))
        mask.max(0, initial=True)
        np.where(mask, x, np.nan).sum(1, where=mask)
    """).check(x=whole_numbers(4, 37), mask=normal(4, 37) > 0, k=1.5)


def test_variance_takes_numpys_options():
    Expressions("""
        x.var()
        x.std(0, ddof=1)
        x.var(1, ddof=0.5, keepdims=True)
        x.var(0, ddof=9)
        x.std(1, ddof=k)
        np.var(x, 1, correction=2)
        x.var(1, dtype=np.float64)
        x.std(1, where=x > 0, ddof=1)
        np.var(x, 1, mean=x[:, :1])
        (x * 9).astype(np.int8).var(1)
        xp.std(x, axis=1, correction=1.0)
    """).check(x=normal(5, 37), k=2, rtol=1e-6)


def test_a_search_without_an_axis_counts_in_c_order():
    Expressions("""
        x.argmax()
        x.T.argmin()
        x.argmax(keepdims=True)
        x[:, ::-1].argmin(1, keepdims=True)
        x[0, 0, 0].argmax()
        x[0, 0, 0].sum(0)
    """).check(x=normal(3, 5, 19))


def test_running_totals_have_numpys_bits():
    Expressions("""
        x.cumsum()
        x.cumsum(0)
        x.cumprod(-1)
        x[0, 0].cumsum()
        xp.cumulative_sum(x, axis=1, include_initial=True)
        xp.cumulative_prod(x[0], dtype=np.float64, include_initial=True)
        np.cumulative_sum(x[:0], axis=0, include_initial=True)
    """).check(x=normal(5, 37))


def test_ufuncs_reduce_accumulate_and_pair():
    lines = [
        "np.add.reduce(x)",
        "np.add.reduce(x, None, np.int8, keepdims=True, initial=2, where=x > 0)",
        "np.multiply.reduce(x, (0,))",
        "np.maximum.reduce(x, 1)",
        "np.logical_and.reduce(x)",
        "np.add.accumulate(x)",
        "np.minimum.accumulate(x, 1)",
        "np.logical_or.accumulate(x, -1)",
        "np.logical_and.accumulate(x)",
        "np.subtract.outer(x, x[0])",
        "np.maximum.outer(x[0], 1)",
    ]
    Expressions(lines).check(x=whole_numbers(3, 19, dtype=np.int16))


def test_vecdot_broadcasts_every_axis_but_its_own():
    Expressions("""
        np.vecdot(x, x[0])
        np.vecdot(x, x[:, 0], axis=0)
        np.vecdot(x, x[:, 0], axis=0, keepdims=True)
        np.linalg.vecdot(x, x, axis=0)
        xp.vecdot(x.astype(np.int8) * 50, x.astype(np.int8))
        np.vecdot(x > 0, x > 1)
        np.outer(x, x[0] > 0)
    """).check(x=whole_numbers(5, 37))


def test_vector_norms_take_every_order():
    orders = ["None", "0", "1", "2", "3", "0.5", "-1", "np.inf", "-np.inf"]
    Expressions(
        [
            *(f"np.linalg.norm(x, {order}, 1)" for order in orders),
            "np.linalg.norm(x)",
            "np.linalg.norm(x, 'fro', keepdims=True)",
            "np.linalg.norm(x[0] > 0)",
            "np.linalg.vector_norm(x, ord=1)",
            "np.linalg.vector_norm(x, axis=(1, 0), ord=np.inf, keepdims=True)",
        ]
    ).check(x=normal(5, 37), rtol=2e-6)


def test_the_standards_functions_take_plain_arrays():
    x = whole_numbers(4, 9)
    assert_same(opc.sum(x, axis=(0, 1), keepdims=True), x.sum(keepdims=True))
    assert_same(opc.sum(x, axis=0, dtype=opc.float64), x.sum(0, np.float64))
    assert_same(opc.argmax(x, axis=1), x.argmax(1))
    assert_same(opc.var(x, axis=0, correction=2), x.var(0, ddof=2))
    assert_same(opc.cumulative_sum([1, 2, 3]), np.array([1, 3, 6]))


def test_symbolic_sizes_need_a_guard_only_for_an_extreme():
    def averages(x):
        return x.sum(0), x.mean(1), x.var(1, ddof=1), x.all(0), x.cumsum(1)

    program = opc.compile(averages, "f64[n,m]")
    assert "graph.guard" not in program.ir("graph")
    for shape in [(3, 2), (70, 129)]:
        x = normal(*shape, dtype=np.float64)
        for actual, expected in zip(program(x), averages(x), strict=True):
            np.testing.assert_allclose(actual, expected, 1e-11, strict=True)


def test_the_maximum_of_a_symbolic_axis_that_turns_out_empty_raises():
    jitted = opc.jit(lambda x: x.max(1))
    for shape in [(2, 3), (3, 4), (0, 4)]:
        assert_same(jitted(normal(*shape)), normal(*shape).max(1))
    with pytest.raises(opc.ShapeError, match=r"max: axis 1 of shape \(3, 0\) is empty"):
        jitted(normal(3, 0))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats_round_neither_the_sum_nor_the_count(dtype):
    x = np.resize(np.array([1, 5], dtype), 70_000)
    assert_same(opc.jit(lambda x: (x.mean(), x.std()))(x), [np.array(3, dtype), np.array(2, dtype)])


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("x.sum(2)", IndexError, "sum: axis 2 is out of range for an array of 2 axes"),
        ("x.argmin(-3)", opc.ShapeError, "argmin: axis -3 is out of range"),
        ("x.cumsum(2)", opc.ShapeError, "cumsum: axis 2 is out of range"),
        ("x.mean((0, -2))", opc.ShapeError, "mean: an axis is repeated"),
        ("x.any((1, 1))", opc.ShapeError, "any: an axis is repeated"),
        ("x.argmax((0, 1))", opc.DTypeError, "axis must be an integer"),
        ("x[:0].max()", opc.ShapeError, r"max: axis 0 of shape \(0, 4\) is empty.*initial="),
        ("x[:, :0].argmax(1)", opc.ShapeError, r"argmax: axis 1 of shape \(3, 0\) is empty"),
        ("x.min(where=x > 0)", opc.ShapeError, "pass initial="),
        ("x.sum(where=x)", opc.DTypeError, "where= must be bool"),
        ("x.sum(where=x.T > 0)", opc.ShapeError, "does not broadcast"),
        ("x.sum(initial=x)", opc.ShapeError, "initial= must be one number"),
        ("x.sum(0, None, x[0])", opc.TraceError, "only as a keyword"),
        ("np.var(x, ddof=1, correction=1)", opc.ShapeError, "pass only one"),
        ("opc.cumulative_sum(x)", opc.ShapeError, "needs axis="),
        ("np.vecdot(x, x[:, :1])", opc.ShapeError, "same length on axis -1"),
        ("np.linalg.norm(x, 3)", opc.ShapeError, "a matrix has the orders"),
    ],
)
def test_a_mistake_is_named(line, error, message):
    with pytest.raises(error, match=message):
        opc.jit(lambda x: eval(line, globals(), {"x": x}))(normal(3, 4))


def test_an_extreme_keeps_a_nan_and_a_search_finds_the_first():
    one_nan = np.where(np.eye(67, dtype=bool), np.nan, normal(67, 67))
    Expressions("""
        pairs.max(1)
        one_nan.max(1)
        one_nan.min(0)
        one_nan.argmax(1)
        one_nan.argmin(0)
        x.argmax()
        x.argmin()
        np.maximum.accumulate(x)
    """).check(
        pairs=np.array([[np.nan, 5], [5, np.nan]], np.float32),
        one_nan=one_nan,
        x=tiled([1, np.nan, 9, np.nan]),
    )


def test_a_search_finds_the_first_of_equal_extremes():
    x = np.zeros(300_007, np.float32)
    x[[150_001, 150_018, 299_999]] = 1
    Expressions("""
        x.argmax()
        x.argmin()
        (x - np.inf).argmax()
        x.astype(np.uint8).argmax()
    """).check(x=x)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.float32])
def test_a_search_is_right_past_what_its_narrow_indices_can_count(dtype):
    length = 5 << 14
    x = np.zeros((9, length), dtype)
    for row, at in enumerate([0, (1 << 14) - 1, 1 << 14, (3 << 14) + 5, length - 4, length - 1]):
        x[row, at :: (1 << 14) - 3] = 1
    search = opc.jit(lambda x, y: (x.argmax(1), (1 - x).argmin(1), y.argmax(0)))
    for part in (x, x[:, :-3].copy(), x[:, : 1 << 15].copy()):
        assert_same(search(part, part.T.copy()), (part.argmax(1),) * 3)


def test_an_empty_axis_gives_the_identity():
    Expressions("""
        x.sum(1)
        x.sum(0)
        x.prod()
        x.max(1)
        x.max(0, initial=2)
        x.mean(0)
        x.var(0)
        x.any(0)
        x.all(0)
        x.argmax(1)
        x.cumsum(0)
    """).check(x=np.zeros((0, 7), np.float32))


def test_a_tail_writes_nothing_beyond_the_result():
    memory = np.full(64 + 18 * 3 + 64, -1, np.float32)
    jitted = opc.jit(lambda x: x.transpose(2, 1, 0).sum(2))
    jitted(np.ones((37, 3, 18), np.float32), out=memory[64:-64].reshape(18, 3))
    assert memory.tolist() == [-1] * 64 + [37] * 54 + [-1] * 64


def test_idle_lanes_do_not_take_part():
    Expressions("""
        x.min()
        x.argmin()
        x.all()
        (x % 2 + 1).prod()
        (-x.astype(np.float32)).max()
        (x + 1).sum()
    """).check(x=np.arange(10, 47, dtype=np.uint8))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2**21,), 0), ((2**20, 3), 0), ((3, 2**20), 1), ((2**20, 17), 0), ((1024, 2, 1024), (0, 2))],
)
def test_a_long_sum_stays_accurate_along_any_axis(shape, axis):
    x = np.full(shape, 0.1, np.float32)
    np.testing.assert_allclose(opc.sum(x, axis=axis), x.sum(axis, np.float64), rtol=2e-6)


def test_variance_does_not_cancel():
    assert opc.var(np.array([60000, 60001, 60002, 60003], np.float32)) == 1.25


def test_a_value_can_be_returned_beside_its_use_after_its_own_sum():
    Expressions(["np.exp(x)", "np.exp(x) - np.exp(x).sum()"]).check(x=normal(67), rtol=2e-6)


@pytest.mark.cpu_only
def test_reductions_have_the_same_bits_on_any_number_of_threads():
    code = """
import hashlib, numpy as np, opc
x = np.random.default_rng(0).standard_normal((1201, 1003), np.float32)
f = opc.jit(lambda x: (x.sum(), x.sum(0), x.var(1), x.argmax(), x.cumsum(0)))
print(*{hashlib.sha256(b"".join(y.tobytes() for y in f(x))).hexdigest() for _ in range(10)})
"""
    digests = [python(code, OPC_NUM_THREADS=n).stdout.split() for n in "127"]
    assert digests == [digests[0][:1]] * 3


@pytest.mark.full
@pytest.mark.cpu_only
def test_an_index_may_need_more_than_32_bits():
    x = np.zeros(2**31 + 5, np.uint8)
    x[-1] = 7
    assert opc.argmax(x) == 2**31 + 4
