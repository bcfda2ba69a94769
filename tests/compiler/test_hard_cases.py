"""Inputs that array compilers are known to get wrong. Each stands for a whole kind of fault."""

import time

import numpy as np
import pytest

import opc
from support import assert_like_numpy, assert_same, normal, tiled

pytestmark = pytest.mark.every_target

nan, inf = np.nan, np.inf


def test_maximum_and_minimum_keep_nan():
    a, b = tiled([nan, 3]), tiled([3, nan])
    assert np.isnan(opc.maximum(a, b)).all() and np.isnan(opc.minimum(a, b)).all()


def test_integer_division_floors():
    quotient, rest = opc.jit(divmod)(tiled([-7, 7, -7], "i4"), tiled([2, -2, -2], "i4"))
    assert_same(quotient, tiled([-4, -4, 3], "i4"))
    assert_same(rest, tiled([1, -1, -1], "i4"))


def test_integer_division_never_traps():
    assert_same(opc.floor_divide(tiled([5, -5], "i8"), tiled([0], "i8")), tiled([0], "i8"))
    least = tiled([-(2**31)], "i4")
    assert_same(opc.floor_divide(least, tiled([-1], "i4")), least)
    assert_same(opc.jit(lambda x: x // -1)(least), least)
    assert_same(opc.remainder(least, tiled([-1, 0], "i4")), tiled([0], "i4"))


def test_float_floor_division_is_not_the_floor_of_a_rounded_quotient():
    assert_same(opc.floor_divide(tiled([2, 4]), tiled([0.1])), tiled([19, 39]))


def test_a_narrow_integer_wraps_before_it_is_promoted():
    assert_same(opc.jit(lambda u, x: -u + x)(tiled([3], "u1"), tiled([0.5])), tiled([253.5]))


def test_a_cast_there_and_back_still_rounds():
    round_trip = opc.jit(lambda x: x.astype(np.float16).astype(np.float32))
    assert_same(round_trip(tiled([2049, 70000])), tiled([2048, inf]))


def test_python_scalars_are_weak():
    assert_same(opc.jit(lambda x: x**3)(tiled([1, 2])), tiled([1, 8]))
    assert_same(opc.jit(lambda x: x**-1.0)(tiled([2, 8], "i2")), tiled([0.5, 0.125], "f8"))


def test_a_mask_counts_as_one():
    relu = opc.jit(lambda x: x * (x > 0).astype(np.float32))
    assert_same(relu(tiled([2, -3, 0.5])), tiled([2, -0.0, 0.5]))


def test_the_two_zeros_are_two_constants():
    both = opc.jit(lambda x: (1 / (x * 0.0), 1 / (x * -0.0)))
    assert_same(both(tiled([1])), (tiled([inf]), tiled([-inf])))


def test_adding_zero_is_not_removed():
    assert_like_numpy(lambda x: (x + 0.0, x - 0.0, x + -0.0, x - -0.0, 0.0 - x), tiled([-0.0, 0.0]))


def test_constants_are_printed_exactly():
    assert (opc.jit(lambda x: x * (1 / 3))(tiled([1])).view(np.uint32) == 0x3EAAAAAB).all()
    assert_same(opc.jit(lambda x: np.where(x > 0, x, nan))(tiled([1, -1])), tiled([1, nan]))
    extremes = (5e-324, 1e-45, 1e16, 1.7976931348623157e308, -inf, 2**63, -(2**63))
    for dtype in ("f4", "f8"):
        assert_like_numpy(lambda x: [x * c for c in extremes], tiled([1, -0.5], dtype))
    assert_like_numpy(lambda x: (x + -(2**63), x & 2**63 - 1), tiled([1, -5], "i8"))
    assert_like_numpy(lambda x: x + (2**64 - 1), tiled([1, 5], "u8"))


def test_equal_static_values_of_different_types_compile_apart():
    add = opc.jit(lambda x, k: x + k, static=("k",))
    assert [add(tiled([True], "?"), k).dtype for k in (1, 1.0, True)] == ["i8", "f8", "?"]
    scale = opc.jit(lambda x, k: 1 / (x * k[0]), static=("k",))
    assert [scale(tiled([1]), (k,))[0] for k in (0.0, -0.0)] == [inf, -inf]


def test_extreme_arguments_do_not_overflow_on_the_way():
    assert_same(opc.tanh(tiled([50, 1e30])), tiled([1, 1]))
    assert_same(opc.logaddexp(0, tiled([1000, -200])), tiled([1000, 0]))
    assert_same(opc.jit(lambda x: x**3.0)(tiled([-2, -0.5])), tiled([-8, -0.125]))
    assert_same(opc.pow(tiled([-2, -0.5]), 3.0), tiled([-8, -0.125]))


@pytest.mark.parametrize("length", [5, 67])
def test_a_reversed_view_is_read_backwards(length):
    assert_like_numpy(lambda v: v * 2 + 1, np.arange(length)[::-1])


@pytest.mark.parametrize("side", [3, 67, 300])
def test_out_may_overlap_what_is_read(side):
    x = normal(side, side)
    expected = x.T.copy()
    assert opc.jit(lambda x: x.T * 1)(x, out=x) is x
    assert_same(x, expected)


def test_empty_arrays_keep_their_shapes():
    empty = np.zeros((0, 7), np.float32)
    assert_like_numpy(lambda x, y: (x + y, x.T[1:], np.concatenate([x, y[None]])), empty, normal(7))


def test_a_matmul_of_no_terms_is_zero():
    assert_same(opc.matmul(np.ones((3, 0), "f4"), np.ones(0, "f4")), np.zeros(3, "f4"))


def test_a_size_that_turns_one_broadcasts():
    multiply = opc.jit(lambda a, b: a * b)
    for rows, other in ((4, 4), (5, 5), (1, 5), (6, 1), (1, 1)):
        a, b = normal(rows, 3), normal(other, 3, seed=1)
        assert_same(multiply(a, b), a * b)


def test_a_computed_size_that_turns_one_broadcasts():
    add = opc.jit(lambda a, b: a[1:] + b)
    for length, other in ((5, 4), (6, 5), (2, 7), (8, 7)):
        a, b = normal(length), normal(other)
        assert_same(add(a, b), a[1:] + b)


def chain(step, length):
    def function(x):
        for each in [step] * length:  # A list keeps it from being compiled as a loop.
            x = each(x)
        return x

    return function


def test_a_deep_graph_does_not_recurse():
    deep = assert_like_numpy(chain(lambda x: x + 1, 2500), tiled([0.5, -7]))
    assert 1 < len(deep.programs[0].kernels) < 10


@pytest.mark.cpu_only
def test_reusing_a_value_does_not_copy_its_graph():
    sizes = []
    for depth in (20, 40):
        jitted = assert_like_numpy(chain(lambda x: x * x, depth), tiled([1, -1, 0.5, 2]))
        sizes.append(jitted.programs[0].ir("kernel").count("graph.multiply"))
    assert sizes == [20, 40]


@pytest.mark.parametrize(
    "step",
    [
        lambda x: np.roll(x, 1, 0) + np.roll(x, -1, 1),
        lambda x: np.roll(x, 5),
        lambda x: np.concatenate([x[:, 6:] * 0.5, x[:, :6] + x[:, 6:]], 1),
        lambda x: x.T.reshape(x.shape)[::-1],
        lambda x: np.pad(x, 1)[2:, :-2] + x,
    ],
)
def test_chains_of_views_stay_small(step):
    start = time.process_time()
    source = assert_like_numpy(chain(step, 40), normal(10, 12)).programs[0].source
    assert len(source) < 40 * 20_000, f"{time.process_time() - start:.1f} s to compile"


def test_a_result_that_another_reads_elsewhere_makes_no_cycle():
    def function(x):
        e = x * x
        shifted = e[::-1] + x
        return e, shifted, shifted[::-1] * e

    assert_like_numpy(function, normal(67))


@pytest.mark.full
@pytest.mark.cpu_only
def test_indices_pass_32_bits():
    x = np.zeros(2**31 + 5, np.uint8)
    x[-1] = 7
    y = opc.jit(lambda x: x[::-1] + 1)(x)
    assert (y[0], y[1], y[-1], y.shape) == (8, 1, 1, x.shape)


def wide_stencil(u):
    padded, (n, m) = np.pad(u, 2), u.shape
    return sum(padded[i : i + n, j : j + m] for i in range(0, 5, 2) for j in range(5))


def rolled_twice(x):
    v = np.concatenate(np.array_split(x, 2, 1)[::-1], 1)[:, 1:-1]
    v = v + np.roll(v, 1, 1)
    return v + np.roll(v, 1, 1)


@pytest.mark.parametrize("function", [wide_stencil, rolled_twice])
def test_cuts_that_may_cross_give_few_loops_and_suit_every_size(function):
    program = opc.compile(function, "f32[n,m]")
    assert program.ir("kernel").count("kernel.parallel") < 30
    for shape in ((40, 50), (3, 3), (1, 70), (0, 4), (11, 2)):
        assert_same(program(normal(*shape)), function(normal(*shape)), str(shape))


def test_borders_whose_width_is_a_run_time_number_compile():
    assert_like_numpy(lambda v, k: np.roll(np.pad(np.pad(v, k), k), k, 1), normal(9, 20), 4)


def test_a_constant_that_the_kernels_take_twice_is_passed_twice(monkeypatch, tmp_path):
    monkeypatch.setenv("OPC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("opc.passes.graph.simplify.Simplify.run", lambda *_: None)
    weights = normal(5)
    assert_like_numpy(lambda x: (x + weights) * weights, normal(5, seed=1))


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, y: np.repeat(x, 4, axis=1)[:, 8:11],
        lambda x, y: np.concatenate([x[:, :, None] + x[:, None], y[:, :, None] + x[:, None]], 1)[
            :, 0
        ],
    ],
    ids=["reshape", "concat"],
)
def test_what_an_empty_loop_would_read_is_not_read_before_it(pick):
    """The memory behind the empty array holds bad indices, which would raise if they were read."""

    def total(table, x, y):
        return pick(table[x], table[y]).sum(1)

    program = opc.compile(total, "i32[5]", "i64[512,m]", "i64[512,k]")
    table, y = np.arange(5, dtype=np.int32), np.ones((512, 2), np.int64)
    for x in (np.full((512, 4), 99)[:, :0], np.full((512, 4), 3)):
        assert_same(program(table, x, y), total(table, x, y))
