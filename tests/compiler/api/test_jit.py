"""When a jitted function compiles, and what it takes and gives."""

import collections
import dataclasses
import functools
import gc
import inspect
import math
import weakref
from decimal import Decimal

import numpy as np
import pytest
from ml_dtypes import bfloat16

import opc
from support import assert_like_numpy, assert_same, normal

pytestmark = pytest.mark.every_target

table = np.arange(4.0)
Point = collections.namedtuple("Point", "x y")


def test_it_is_a_function_a_decorator_and_a_factory():
    @opc.jit(static=("power",))
    def raised(x, power=2):
        """Doc."""
        return x**power

    assert_same(raised(np.arange(3), 3), np.array([0, 1, 8]))
    assert (raised.__name__, raised.__doc__) == ("raised", "Doc.")
    assert list(inspect.signature(raised).parameters) == ["x", "power"]
    assert_same(opc.jit(functools.partial(raised, power=1))(np.arange(3)), np.arange(3))


def test_it_works_as_a_method():
    class Layer:
        gain = 3

        @opc.jit(static="self")
        def forward(self, x):
            return x * self.gain

    assert_same(Layer().forward(np.arange(3)), np.array([0, 3, 6]))


@pytest.mark.parametrize("sizes", [range(1, 101), range(100), range(100, -1, -1)])
def test_a_hundred_batch_sizes_compile_at_most_three_programs(sizes):
    block = opc.jit(lambda g, x, r: opc.nn.glu_backward(g, x)[:50] + r[:50])
    for n in sizes:
        assert block(normal(n, 4), normal(n, 8), normal(n, 8)).shape == (min(n, 50), 8)
    assert len(block.programs) <= 3


def test_only_a_size_that_changed_is_symbolic():
    double = opc.jit(lambda x: x * 2)
    for n in (4, 5):
        double(normal(n, 64))
    assert "x: f32[4, 64]" in repr(double.programs[0])
    assert "x: f32[x_len0, 64]" in repr(double.programs[1])


def test_each_layout_has_its_program_and_no_input_is_copied():
    double, x = opc.jit(lambda x: x * 2), normal(64, 64)
    layouts = (x, x.T, x[:, ::2], x[::2], x[:, ::-1], np.broadcast_to(x[0], (64, 64)))
    for view in layouts * 2:
        assert_same(double(view), view * 2)
    assert len(double.programs) == len(layouts)
    assert [p.workspace_size(v) for p, v in zip(double.programs, layouts, strict=True)] == [0] * 6


def test_keywords_and_positions_share_a_program():
    subtract, a, b = opc.jit(lambda a, b, *, c=1: a - b * c), normal(5), normal(5, seed=1)
    for result in (subtract(a, b), subtract(a, b=b), subtract(b=b, a=a)):
        assert_same(result, a - b)
    assert len(subtract.programs) == 1
    assert_same(subtract(a, b, c=2), a - b * 2)


def test_arguments_and_results_nest():
    def function(state, *rest, **named):
        total = state["p"].x + state["p"].y[0] * state["k"] + rest[0] + named["z"]
        return {"sum": total, "more": [Point(total * 2, None), "label", 3], "none": ()}

    x = normal(5)
    args = ({"p": Point(x, [x * 2]), "k": 3, "mode": None}, x)
    result, expected = opc.jit(function)(*args, z=x), function(*args, z=x)
    assert_same([result["sum"], result["more"][0].x], [expected["sum"], expected["more"][0].x])
    assert (result["more"][0].y, result["more"][1:], result["none"]) == (None, ["label", 3], ())


def test_dict_order_is_not_confused():
    subtract, a, b = opc.jit(lambda d: d["a"] - d["b"]), normal(5), normal(5, seed=1)
    moved = collections.OrderedDict(a=a, b=b)
    moved.move_to_end("a")
    for d in ({"a": a, "b": b}, {"b": b, "a": a}, moved):
        assert_same(subtract(d), a - b)


def test_python_numbers_are_passed_at_run_time():
    def step(x, rate, beta, t):
        return x - rate * x * (1 - beta) / (t + 1) + t // 2

    jitted = opc.jit(step)
    for t in range(-5, 20, 3):
        assert_same(jitted(normal(67), 0.1 * t, 0.9, t), step(normal(67), 0.1 * t, 0.9, t))
    assert len(jitted.programs) == 1


def test_a_power_of_run_time_numbers_does_not_recompile():
    corrected = opc.jit(lambda x, beta, t: x / (1 - beta**t))
    for t in range(1, 20):
        np.testing.assert_allclose(corrected(np.ones(3), 0.9, t), 1 / (1 - 0.9**t), 1e-14)
    assert len(corrected.programs) == 1


def test_none_strings_bools_and_dtypes_are_compile_time_values():
    def function(x, bias, mode, flag, dtype):
        return (x if bias is None else x + bias).astype(dtype) * (
            2 if mode == "a" or flag is True else 3
        )

    jitted = opc.jit(function)
    for rest in (
        (None, "a", False, np.int8),
        (1.0, "b", False, "f8"),
        (None, "b", True, np.dtype("f4")),
    ):
        assert_same(jitted(np.arange(3.0), *rest), function(np.arange(3.0), *rest))


@pytest.mark.parametrize(
    ("function", "values", "programs"),
    [
        (lambda x, k: x * 2 if k > 0 else x, (1, 5, 0, -3, 7), 2),
        (lambda x, k: x * 2 if k > 0.5 else x, (0.7, 9.0, 0.1, math.nan, 0.6), 2),
        (lambda x, k: x * 2 if k else x, (0.0, 1.0, 2.0), 2),
        (lambda x, k: sum([x] * k), (2, 3, 2), 2),
        (lambda x, k: np.flip(x, k), (0, 1, 0), 2),
        (lambda x, k: x * math.copysign(2, k), (0.0, -0.0, 0.0), 2),
        (lambda x, k: x * math.sqrt(k + 1), (3.0, 8.0, 3.0), 2),
        (lambda x, k: x * {1: 5, 2: 7}[k], (1, 2, 1), 2),
        (lambda x, k: x * 2 if isinstance(k, int) else x, (1, 2, 1.0), 2),
        (lambda x, k: x * max(k, 3) + min(k, 0), (1, 2, 5, 9), 2),
        (lambda x, k: x * np.sqrt(k), (4, 9, 16), 1),
    ],
)
def test_python_that_needs_a_number_records_a_guard(function, values, programs):
    jitted = opc.jit(function)
    for k in values:
        assert_same(jitted(normal(3, 4), k), function(normal(3, 4), k), str(k))
    assert len(jitted.programs) == programs


def or_else(attempt, error):
    def function(x, k):
        try:
            return attempt(x, k)
        except error:
            return x

    return function


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x, k: x < k, (300, 5, -1, 200)),
        (lambda x, k: np.clip(x, 0, k), (300, 100)),
        (or_else(lambda x, k: x[k], IndexError), (4, 1)),
        (or_else(lambda x, k: x[:k][[2]], IndexError), (2, 3)),
        (or_else(lambda x, k: x.reshape(k, 2), ValueError), (3, 2)),
        (or_else(lambda x, k: x * (1 / k), ZeroDivisionError), (0.0, 2.0)),
    ],
)
def test_a_condition_that_failed_is_guarded_too(function, values):
    jitted, x = opc.jit(function), np.uint8([1, 200, 7, 101])
    for k in values:
        assert_same(jitted(x, k), function(x, k), str(k))


def test_numpy_gets_the_value_of_a_ufunc_of_numbers_where_it_needs_one():
    def stored(x, k):
        weights = np.ones(2)
        weights[0] = np.sqrt(k)
        return x * weights

    assert_like_numpy(stored, np.ones(2), 4.0)
    assert_like_numpy(lambda x, k: x * {2: 5}[np.minimum(k, 2)], np.ones(2), 3)


def test_an_item_that_a_program_puts_in_an_argument_must_be_returned():
    def step(state, returns):
        state["w"] -= 1
        state["t"] += 1
        return state if returns else state["w"].sum()

    state = {"w": np.ones(2), "t": np.int64(0)}
    assert opc.compile(step, state, True)(state, True)["t"] == 1
    with pytest.raises(opc.TraceError, match=r"changes state\['t'\]"):
        opc.compile(step, state, False)
    assert not state["w"].any()


def test_a_branch_on_a_size_records_a_guard():
    def function(x):
        return (x[1:] if x.shape[0] % 2 else x * 2), x.shape[0] + 1

    jitted = opc.jit(function)
    for n in range(2, 30):
        array, size = jitted(normal(n))
        assert_same(array, function(normal(n))[0])
        assert (type(size), size) == (int, n + 1)
    assert len(jitted.programs) == 3


def test_repeated_recompiling_warns_once_with_the_reason():
    power = opc.jit(lambda x, k: x + k, static="k")
    with pytest.warns(RuntimeWarning, match="9 times, this time because k changed") as caught:
        for k in range(11):
            power(np.ones(1), k)
    assert len(caught) == 1


def test_a_programs_result_never_aliases_an_input_or_another_result():
    x = normal(5000)
    results = [*opc.compile(lambda x: (x, x, x[:], table, (y := x + 1), y), x)(x), x, table]
    for k, result in enumerate(results):
        assert not any(np.shares_memory(result, other) for other in results[:k])
    assert all(result.flags.writeable and result.flags.c_contiguous for result in results)


def test_zero_axes_in_give_zero_axes_out():
    assert_same(opc.jit(lambda a, b: a * b)(np.array(2, "f4"), np.float32(3)), np.array(6, "f4"))


def test_a_memory_map_is_an_ordinary_array(tmp_path):
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=(5,))
    assert_same(opc.exp(mapped), np.ones(5, np.float32))


def test_a_function_that_is_dropped_is_collected():
    def make():
        jitted = opc.jit(lambda x: x + (jitted is None))
        jitted(np.ones(2))
        return weakref.ref(jitted)

    reference = make()
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x / float(np.sqrt(x.shape[-1])),
        lambda x, k: x[: int(np.ceil(x.shape[0] / 2)), 1 : x.shape[1] - np.int64(1)],
        lambda x, k: x * 2 if np.abs(k) < 1 else x,
        lambda x, k: (
            x[0, :4] * np.where(table > 1, table.astype("f4"), k)
            + np.clip(table, 0, k).astype("f4")
        ),
        lambda x, k: x.astype(np.result_type(x, k)),
        lambda x, k: (np.minimum(x, 0) * np.inf * (x > -1)) ** k,
        lambda x, k: np.clip(x * 0, 0, 1),
        lambda x, k: np.roll(x, 2**60 + 1, 1),
        lambda x, k: (np.less(x, k, dtype=bool), np.add(x, k, dtype="f8")),
    ],
)
def test_numpy_on_run_time_numbers_works_at_every_size(function):
    jitted = opc.jit(function)
    for shape, k in (((3, 5), 0.5), ((4, 7), 2.0), ((5, 9), 0.5)):
        with np.errstate(all="ignore"):
            assert_same(jitted(normal(*shape), k), function(normal(*shape), k))


def test_a_static_dataclass_tells_its_fields_types_apart():
    Setting = dataclasses.make_dataclass("Setting", ["gain"], frozen=True)
    scaled = opc.jit(lambda x, setting: x * setting.gain, static="setting")
    assert [scaled(np.arange(2), Setting(gain)).dtype for gain in (1, 1.0, 1)] == ["i8", "f8", "i8"]
    assert len(scaled.programs) == 2


def test_numpys_own_functions_can_be_jitted():
    assert_same(opc.jit(np.concatenate)([table, table]), np.concatenate([table, table]))
    assert_same(opc.jit(np.clip)(table, 0, 0.5), np.clip(table, 0, 0.5))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (frozenset([1]), frozenset([1.0])),
        (complex(0.0, 0.0), complex(0.0, -0.0)),
        (range(0), range(2, 2)),
        (Decimal("0"), Decimal("-0")),
        (bfloat16(0.0), bfloat16(-0.0)),
        ({0.0: 1}, {-0.0: 1}),
        ({(1,): 1}, {(True,): 1}),
    ],
    ids=repr,
)
def test_static_values_that_are_equal_but_not_the_same_are_told_apart(first, second):
    f = opc.jit(lambda x, value: (-x, repr(value)), static="value")
    assert [f(table, value)[1] for value in (first, second)] == [repr(first), repr(second)]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sum(x, axis=0, keepdims=np._NoValue, initial=np._NoValue, where=np._NoValue),
        lambda x: np.max(x, 0, None, np._NoValue, 2.0),
        lambda x: np.add.reduce(x, initial=np._NoValue),
    ],
)
def test_numpys_mark_of_an_omitted_argument_omits_it(function):
    assert_same(opc.jit(function)(table), np.asarray(function(table)))


def test_a_decorator_sees_keywords_as_keywords():
    def shifted(x, by=0.0, times=1.0):
        return (x + by) * times

    @functools.wraps(shifted)
    def counting(*args, **kwargs):
        return shifted(*args, **kwargs) + len(kwargs)

    @functools.wraps(shifted)
    def other_default(x, by=5.0, times=1.0):
        return shifted(x, by, times)

    f = opc.jit(counting)
    assert_same(f(table, 2.0), counting(table, 2.0))
    assert_same(f(table, by=2.0), counting(table, by=2.0))
    assert_same(opc.jit(other_default)(table, times=2.0), other_default(table, times=2.0))
