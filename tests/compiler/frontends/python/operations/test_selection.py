"""Functions that pick, repeat, count or space out elements, against NumPy."""

import numpy as np
import pytest

import opc
from support import assert_same, normal
from support.control import assert_like_plain
from support.expressions import Expressions, whole_numbers

pytestmark = pytest.mark.every_target


def test_take_puts_the_indices_axes_in_place_of_one():
    Expressions("""
        x.take(at)
        np.take(x, at, 1)
        xp.take(x, at[0].astype(np.uint8) % 3, axis=0)
        x.take(-2, axis=-1)
        x.take([4, 0, 4], axis=1)
        x.take(at * 9, 1, mode="wrap")
        x.take(at * 9, 1, mode="clip")
        x.take(at[:0], 2)
    """).check(x=normal(3, 5, 19), at=whole_numbers(2, 19, dtype=np.int32))


def test_take_along_axis_broadcasts_the_other_axes():
    Expressions("""
        np.take_along_axis(x, at, 1)
        np.take_along_axis(x, at[:1], 1)
        xp.take_along_axis(x[:1], at, axis=-1)
        np.take_along_axis(x, at[0], None)
        np.take_along_axis(x.T, at.T, 0)
        np.take_along_axis(x, x.argmax(1, keepdims=True), 1)
    """).check(x=normal(5, 7), at=whole_numbers(5, 37, dtype=np.int8))


@pytest.mark.parametrize("bad", [7, -8, 2**40])
def test_an_index_out_of_range_raises(bad):
    at = np.where(np.arange(37) == 20, bad, 0)
    with pytest.raises(IndexError):
        opc.take(normal(7), at)
    with pytest.raises(IndexError):
        opc.take_along_axis(normal(37, 7), at[:, None])


def test_repeats_triangles_and_differences_follow_the_sizes():
    expressions = Expressions("""
        x.repeat(3)
        xp.repeat(x, k, axis=1)
        x[:2].repeat([0, 3], 0)
        np.tile(x, k)
        xp.tile(x, (2, 1, 3))
        np.tril(x)
        xp.triu(x, k=k)
        np.tril(x[0] > 0, -1)
        np.diff(x)
        np.diff(x > 0, 2, 0)
        xp.diff(x, axis=0, prepend=0, append=x[:1])
        np.diff(x, 4, 0)
    """)
    for shape, k in [((3, 19), 2), ((5, 4), 0), ((7, 37), 3)]:
        expressions.check(x=normal(*shape), k=k)


def test_bincount_counts_or_weighs():
    Expressions("""
        np.bincount(x, minlength=4)
        np.bincount(x, weights, n)
        np.bincount(x.astype(np.int64), x, minlength=3)
        np.bincount(x > 0, minlength=2)
        np.bincount(x[:0], minlength=2)
    """).check(x=whole_numbers(67, dtype=np.uint8), weights=whole_numbers(67, seed=1), n=5)


def test_bincount_grows_past_its_minlength_once_a_value_needs_that():
    jitted = opc.jit(lambda x: np.bincount(x, minlength=4))
    assert jitted(np.array([0, 2, 2])).tolist() == [1, 0, 2, 0]
    assert "graph.bind" not in jitted.programs[0].ir("graph")
    for x in np.array([[0, 5, 3], [7, 1, 1], [0, 1, 1]]):
        assert_same(jitted(x), np.bincount(x, minlength=4))
    assert len(jitted.programs) == 1
    with pytest.raises(ValueError, match="negative"):
        jitted(np.array([0, -1, 3]))


def test_a_call_whose_bincount_grows_has_its_effects_once():
    def count(x, log):
        x += 1
        log.append(len(log))
        return np.bincount(x, minlength=4)

    x, log = np.array([0, 4, 2]), []
    assert opc.jit(count)(x, log).tolist() == [0, 1, 0, 1, 0, 1]
    assert (x.tolist(), log) == ([1, 5, 3], [0])


def test_the_length_of_a_bincount_is_right_where_its_counts_do_not_show_it():
    x = np.array([0, 5, 1])
    assert opc.jit(lambda x: len(np.bincount(x, minlength=4)))(x) == 6
    assert opc.jit(lambda x: np.bincount(x, minlength=4) @ np.arange(6))(x) == 6


def test_a_loop_that_carries_its_counts_and_may_break_is_compiled():
    def settle(sources, targets):
        rank = np.ones(6) / 6
        for step in range(12):
            new = 0.1 + np.bincount(targets, rank[sources], 6) / 8
            if np.abs(new - rank).sum() < 1e-6:
                print(step)
                break
            rank = new
        return rank

    assert_like_plain(settle, [(np.arange(20) % 6, np.arange(20) % 5)], loops=1)


def test_a_bincount_that_leaves_most_of_its_pages_untouched_grows_too():
    counts = opc.jit(lambda x: np.bincount(x, minlength=10**5))(np.array([1, 10**5]))
    assert len(counts) == 10**5 + 1 and counts[-1] == 1


def test_a_programs_bincount_raises_for_a_value_outside_its_bins():
    program = opc.compile(lambda x: np.bincount(x, minlength=4), "i64[n]")
    for bad in (4, -1):
        with pytest.raises(IndexError):
            program(np.array([0, bad, 3]))


def test_linspace_has_numpys_bits_for_any_count():
    expressions = Expressions("""
        xp.linspace(0, k, n)
        xp.linspace(-1.5, 7, n, endpoint=False, dtype=np.float32)
        xp.linspace(-9, 9, n, dtype=np.int32)
        np.linspace(x[0], 2, n + 2, retstep=True)
        np.linspace(x, x[:, None] + 9, n, axis=-1)
    """)
    for n in (37, 2, 1, 0):
        expressions.check(x=normal(3), k=0.7, n=n)


def test_eye_and_meshgrid_match_numpy():
    Expressions("""
        xp.eye(n)
        xp.eye(3, n, k=-1, dtype=np.int8)
        np.eye(n, 4, n - 3, bool, like=x)
        np.identity(3, like=x)
        np.meshgrid(x, x[:3] > 0, x[:2])
        xp.meshgrid(x, x[:3], indexing="ij")
        np.meshgrid(x, x[:3], sparse=True)
        np.meshgrid(x)
    """).check(x=normal(19), n=5)


def test_the_standards_functions_take_plain_arrays():
    x = normal(3, 4)
    assert_same(opc.tril(x, k=1), np.tril(x, 1))
    assert_same(opc.eye(2), np.eye(2))
    assert_same(opc.linspace(0, 1, 5), np.linspace(0, 1, 5))
    assert_same(opc.diff(x, axis=0, n=2), np.diff(x, 2, 0))
    assert_same(opc.take(x, [2, -1], axis=1), x[:, [2, -1]])


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("x.take(x)", opc.DTypeError, "indices must be integers, not float32"),
        ("x.take(at, 2)", opc.ShapeError, "take: axis 2 is out of range"),
        ("x.take(at, mode='fill')", opc.TraceError, "the mode is"),
        ("np.take_along_axis(x, at, 1)", opc.ShapeError, "as many axes"),
        ("np.take_along_axis(x, at[:, None], 1)", opc.ShapeError, "must be equal or 1"),
        ("x.repeat(-1)", opc.ShapeError, "cannot be negative"),
        ("x.repeat([1, 2], 0)", opc.ShapeError, "2 counts do not match axis 0"),
        ("np.diff(x, -1)", opc.ShapeError, "cannot be negative"),
        ("np.tril(x[0, 0])", opc.ShapeError, "no diagonal"),
        ("np.bincount(at, x[:, 0], 9)", opc.ShapeError, "must be the same"),
        ("np.bincount(x[0], minlength=2)", opc.DTypeError, "must be integers"),
        ("opc.linspace(0, 1, -1)", opc.ShapeError, "cannot be negative"),
        ("np.meshgrid(at, indexing='yx')", opc.ShapeError, "'xy' or 'ij'"),
    ],
)
def test_a_mistake_is_named(line, error, message):
    with pytest.raises(error, match=message):
        opc.jit(lambda x, at: eval(line))(normal(3, 4), np.arange(4))


def test_select_takes_the_first_choice_whose_condition_holds():
    Expressions("""
        np.select([x > 1, x > 0], [x, n], -1)
        np.select((n > 0, x[0] < 0), (n, 7))
        np.select([x > 0], [0.1], n)
    """).check(x=normal(3, 19), n=whole_numbers(19, dtype=np.int8))


def test_isclose_follows_numpy_at_infinities_and_nan():
    x = np.array([0, 1e-9, 1, 1.000005, 1.1, np.inf, -np.inf, np.nan], np.float32)
    Expressions("""
        np.isclose(x, x[:, None])
        np.isclose(x, x[:, None], 0.2, abs(x), equal_nan=True)
        np.isclose(x, 1)
        np.isclose(k, x, atol=k)
        np.isclose(x, k)
        np.isclose(n, n[::-1], 0, 1)
    """).check(x=x, k=1.1, n=np.array([-128, 127, 0, 1, -128], np.int8))


def test_code_can_ask_about_dtypes():
    Expressions("""
        np.where(x > 0, x, xp.finfo(x.dtype).min)
        n + xp.iinfo(n.dtype).max
        x * xp.isdtype(x.dtype, "real floating") + xp.isdtype(n.dtype, ("bool", xp.int8))
        np.zeros_like(xp.empty_like(x, dtype=n.dtype)) + xp.empty((2, 0)).sum()
    """).check(x=normal(19), n=whole_numbers(19, dtype=np.int8))
    assert opc.finfo(np.ones(1, opc.bfloat16)).eps == 2**-7
    assert opc.isdtype(opc.bfloat16, "numeric") and not opc.isdtype(opc.bool, "numeric")
    for call in (lambda: opc.finfo(int), lambda: opc.iinfo("f4"), lambda: opc.isdtype(int, "int")):
        with pytest.raises(opc.DTypeError):
            call()
