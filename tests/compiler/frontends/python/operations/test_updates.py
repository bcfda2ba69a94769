"""Assignment, `+=` and `out=`: on intermediate arrays, through views, and on arguments."""

import copy

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

import opc
from opc.compiler.cli import main
from support import assert_same, normal, oracle
from support.updates import LAYOUTS, RandomUpdates

pytestmark = pytest.mark.every_target


def check(function, *args, jitted=None, make=None):
    """The results and the arguments afterwards are both NumPy's."""
    mine, theirs = (make() if make else copy.deepcopy(args) for _ in range(2))
    jitted = jitted or opc.jit(function)
    with np.errstate(all="ignore"):
        expected = function(*theirs)
    actual = jitted(*mine)
    if expected is None:
        assert actual is None
    else:
        assert_same(actual, expected)
    for pair in zip(mine, theirs, strict=True):
        if isinstance(pair[0], np.ndarray | list):
            assert_same(*pair)
    return jitted


def assigned(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def is_in_place(jitted):
    (update,) = jitted.programs[-1]._interface.updates
    return update.argument in update.may_overwrite


def test_assigning_to_slices_of_any_step():
    keys = [
        *(np.s_[1:-1], np.s_[2], np.s_[-1, 3], np.s_[:, ::2], np.s_[::-1, 60:2:-7]),
        *(np.s_[1::3, 1:-1], np.s_[...], np.s_[3:1], np.s_[None, 1:, None, 5], np.s_[:: 2**62]),
    ]
    check(lambda x: [assigned(x, key, x[key] * 2 + 1) for key in keys], normal(5, 67))


def test_what_is_assigned_is_cast_and_broadcast():
    def function(x, n, k):
        return (
            *(assigned(n, 0, x[1] * 9), assigned(n, 1, -2.7), assigned(n, np.s_[:, 2], [1, 2, 3])),
            *(assigned(x, 0, n[None, None, 1]), assigned(x, k, k), assigned(x > 0, 1, 0.5)),
        )

    check(function, normal(3, 67), np.ones((3, 67), np.int16), -2)


def test_a_write_is_seen_through_every_view_and_no_copy():
    def function(x):
        y = x * 2
        views = y.T, y[::-1], y.reshape(2, -1), y.ravel(), *np.split(y, 2, 1), np.real(y)
        copies = y.copy(), y.flatten(), y.T.ravel(), y[:, 1:].reshape(-1), y[0, ::2].ravel(), +y
        for k, each in enumerate((*views, *copies)):
            each[1:] += 2**k
        return y, *views, *copies

    check(function, np.arange(24.0).reshape(4, 6))


def test_an_element_is_a_scalar_that_never_changes():
    def function(x, scalar, array):
        x[0], x[1] = x[1], x[0]
        first, view, alias = x[2], x[3, ...], scalar
        first += 1
        view += 1
        scalar += x[4]
        array *= 2
        total = before = x.max()
        total += 1
        return first, view, alias, scalar, total, before

    jitted = check(function, normal(9), np.float32(3), np.array(5.0))
    check(function, normal(9), np.array(3, np.float32), np.float64(5), jitted=jitted)


def test_a_row_chosen_by_argmax_is_a_view():
    def function(x):
        row = x[x[:, 0].argmax()]
        row[1:] *= 3
        x[:, 0] = 7
        return row

    check(function, normal(4, 19))


def test_assigning_under_a_mask():
    def function(x, y, k):
        x[x < -1] = k
        x[x > 1] *= 2
        x[x < 0] = -x[x < 0]
        x[:, y[0] > 0] += 1
        mask = y > 0.5
        x[mask] = np.sqrt(y[mask]) + x[mask]
        y[x[:, 0] > 1] = x[0]
        y[1, x[2] > 1] = 0

    check(function, normal(5, 67), normal(5, 67, seed=1), 0.25)


def test_assigning_at_arrays_of_indices():
    keep = np.array([True, False, True, True, False])

    def function(x, i, v):
        x[i] = v  # The last of a repeated index stays.
        x[i, 2] += 1  # And counts once.
        x.T[[0, 5], i[:2]] = -1
        x[keep, 3] = v[:3, 0]
        return x[i]

    check(function, normal(5, 19), np.array([4, -5, 2, 4]), normal(4, 19))


def test_add_at_counts_every_occurrence():
    def function(x, counts, i, v):
        np.add.at(x, i, v)
        np.subtract.at(x[:, ::-1], (i, i), 1)
        np.add.at(counts, i, 1)
        np.multiply.at(x, np.s_[1:3], 2)
        np.add.at(x, x > 3, 1)

    check(function, normal(5, 19), np.zeros(5, "u1"), np.array([4, -1, 2, 4, 0]), normal(5, 19))


def test_copyto_fill_and_out():
    def function(x, y):
        np.copyto(x[0], y[1], where=y[2] > 0)
        np.copyto(x[1], 3)
        x[2, 1:].fill(-0.0)
        np.add(x, y, out=y, where=x > 0)
        np.clip(y, -1, 1, out=y)
        np.max(y, axis=0, out=x[3])
        return np.negative(x[::-1], out=x)

    check(function, normal(4, 67), normal(4, 67, seed=1))


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (np.int8([100, 100]), np.int64),
        (np.int64([1 << 62, 1 << 62]), np.float64),
        (np.float32([1 << 24, 1]), np.float64),
    ],
)
def test_sums_and_products_are_as_wide_as_their_out(x, dtype):
    def function(x, out):
        np.sum(x, out=out[0, 0, ...])
        x.prod(out=out[0, 1, ...])
        np.add.reduce(x, out=out[1, 0, ...])
        np.einsum("i,i", x, x, out=out[1, 1, ...])
        np.cumsum(x, 0, None, out=out[2])
        np.cumulative_prod(x, out=out[3])
        np.multiply.accumulate(x, out=out[4])
        np.trace(np.stack([x, x]), out=out[5, 0, ...])
        if out.dtype.kind == "f":
            np.mean(x, out=out[5, 1, ...])

    check(function, x, np.zeros((6, 2), dtype))


def test_a_loop_over_rows_reads_what_it_has_just_assigned():
    def function(x):
        for k in range(1, 20):
            x[k] += 0.5 * x[k - 1]

    check(function, normal(20, 8))


def test_gradients_pass_through_updates_and_not_through_unselected_elements():
    def function(x, i):
        y = x * 2
        y[1:] += y[:-1]
        y[i] = x[0]
        y[y > 3] = np.sqrt(y[y > 3])
        np.add.at(y, i, x[:2])
        return (y * y).sum()

    x, i = np.array([1.0, -2.0, 3.0, 4.0, -9.0]), np.array([1, 1])
    slopes = [(function(x + h, i) - function(x - h, i)) / 2e-6 for h in np.eye(5) * 1e-6]
    np.testing.assert_allclose(opc.grad(function)(x, i), slopes, 1e-6)


def heat(u):
    u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    u[:, 0] = u[:, 1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_argument_is_updated_in_any_layout(layout):
    def function(u, p):
        heat(u)
        p[1:] -= 0.5

    check(function, make=lambda: [LAYOUTS[layout](normal(9, n)) for n in (37, 21)])


def test_updates_hold_for_every_size():
    def function(u):
        u[1:-1] += u[2:]
        u[::2] *= 3

    jitted = opc.jit(function)
    for n in (50, 51, 67, 4, 3, 2, 1, 0):
        check(function, normal(n), jitted=jitted)
    program = opc.compile(heat, "f32[n,m]:strided")
    for shape in ((2, 2), (0, 5), (1, 3), (9, 37)):
        check(heat, normal(*shape).T.copy().T, jitted=program)


def test_nested_arguments_are_updated():
    @opc.jit
    def step(parameters, gradients, rate):
        for name, p in parameters.items():
            p -= rate * gradients[name]
        return parameters

    given = {"w": np.ones((3, 4)), "b": np.ones(4)}
    returned = step(given, {"b": np.full(4, 2.0), "w": np.ones((3, 4))}, 0.25)
    assert_same(list(given.values()), [np.full((3, 4), 0.75), np.full(4, 0.5)])
    assert returned is given


@pytest.mark.parametrize(
    "source",
    [
        "x -= 0.5 * y",
        "x[0] = 1",
        "x[x > 0] = 0",
        "x[0] = x[1]; x[-1] = x[-2]",
        "x[:, 0] = x[:, 1]",
        "x[1:-1:2] += 1",
        "x -= x.max(1, keepdims=True)",
        "x /= x.max()",
        "x[y[:, 0].argmax()] = y[0]",
        "np.add.at(x, [1, 1], y[:2])",
    ],
)
def test_an_update_that_is_safe_in_place_copies_nothing(source):
    def function(x, y):
        exec(source, {"np": np, "x": x, "y": y})

    assert is_in_place(check(function, normal(70, 130), normal(70, 130, seed=1)))


@pytest.mark.parametrize(
    "source",
    [
        *("x[1:] = x[:-1]", "x += x.T", "x[...] = x[::-1]", "x -= x[0]", "x -= x.max(1)"),
        "x[0] = (x * x[0]).max(0)",
        "y = x + 1; y[[3, 4]] = x[[3, 4]]; x[...] = y",
        "i = (x[0] > 0) + 0; x[i] = x[1 - i]",
    ],
)
def test_an_update_that_would_overwrite_what_it_reads_is_as_if_it_did_not(source):
    check(lambda x: exec(source, {"x": x}), normal(200, 200))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_elements_that_stay_are_not_stored(dtype):
    def function(x):
        x[3] = 1

    jitted = check(function, normal(300, 67).astype(dtype))
    assert "kernel.load" not in jitted.programs[0].ir("kernel")


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "source, dtype, order",
    [
        ("x.flat[at] = 1; x.T[at, 3] = 2; np.add.at(x[::-2, 1:], (at, 0), 3)", "f4", "C"),
        ("x[at, 1:] = 1; x.reshape(100, -1)[at] += 2; x[1:] = x[:-1]", "f2", "C"),
        ("x.reshape(-1, 20)[at] = 1; np.add.at(x.reshape(200, 3, 100), (at, k), 2)", "f4", "C"),
        ("x.view('u1')[k, 5] = 1; x.view('u8')[3, k:9] = 7; x[k, :90].sort()", "f4", "C"),
        ("x[:-k] = x[k:]; x[1:, 1:] = x[:-1, :-1]; x[k : 9 + k] = x[:9]", "c8", "C"),
        ("x[:, k:] = x[:, :-k]; x[:-1, 1:] = x[1:, :-1]", "f8", "F"),
    ],
)
def test_a_shift_or_a_sparse_update_needs_no_second_array(source, dtype, order):
    exec(f"def f(x, at, k): {source}", scope := {"np": np})
    x = (np.arange(200 * 300) % 997).reshape(200, 300).astype(dtype, order)
    jitted = check(scope["f"], x, at := np.array([4, -1, 4]), 2)
    assert is_in_place(jitted) and jitted.programs[0].workspace_size(x, at, 2) < x.nbytes // 2


def test_a_mask_of_rows_or_columns_updates_a_large_argument():
    def function(x):
        x[x[:, 0] % 7 == 0] = 1
        x[:, x[1] > 590] *= 2
        x[x[:, 0] < 0] = x[0]

    check(function, np.arange(200 * 300).reshape(200, 300))


def test_an_index_beyond_a_view_is_out_of_range_though_the_array_has_it():
    def function(x, at):
        x[2:7, 1][at] = 0

    jitted = check(function, normal(9, 4), np.array([-5]))
    for index in 5, -6:
        with pytest.raises(IndexError):
            jitted(x := normal(9, 4), np.array([index]))
        assert_same(x, normal(9, 4))


def test_to_a_program_an_updated_argument_that_overlaps_another_is_as_if_it_did_not():
    def function(a, b):
        a[:40] += b[:40]
        return b * 1

    x, expected = normal(68), normal(68)
    old = function(expected[1:], normal(68)[:-1])
    result = opc.compile(function, x[1:], x[:-1])(x[1:], x[:-1])
    assert_same((x, result), (expected, old))


def test_an_inlined_function_sees_overlap_as_numpy_does():
    @opc.jit
    def inner(a, b):
        a[:40] += b[:40]
        return b * 1

    x, expected = normal(68), normal(68)
    result = inner.__wrapped__(expected[1:], expected[:-1])
    assert_same((opc.jit(lambda x: inner(x[1:], x[:-1]))(x), x), (result, expected))


def test_an_update_and_out_may_be_the_same_array():
    def function(x):
        x[0] = 5
        return x[::-1]

    x = np.arange(4.0)
    assert opc.jit(function)(x, out=x) is x
    assert_same(x, np.array([3.0, 2.0, 1.0, 5.0]))


def increment(x):
    x += 1


def test_an_argument_whose_elements_coincide_is_updated_once():
    memory = np.zeros(67)
    opc.jit(increment)(np.lib.stride_tricks.as_strided(memory, (5, 67), (0, 8)))
    assert_same(memory, np.ones(67))


def test_a_read_only_argument_is_refused_on_every_call_before_anything_is_written():
    def function(a, b):
        a += 1
        b += 1

    a, frozen = np.zeros(3), np.zeros(3)
    frozen.flags.writeable = False
    for call in (opc.jit(function), opc.compile(function, a, a)):
        for _ in range(2):
            with pytest.raises(ValueError, match="updates b in place, but it is read-only"):
                call(a, frozen)
            assert not a.any()
            call(np.zeros(3), np.zeros(3))
    with pytest.raises(opc.ShapeError, match="read-only"):
        opc.compile(increment, "f64[]")(np.float64(1))


def test_a_bad_index_in_an_update_touches_nothing_outside_the_array():
    memory = np.zeros(30)
    for update in (lambda x, i: x.__setitem__(i, 1), lambda x, i: np.add.at(x, i, 1)):
        with pytest.raises(IndexError, match="out of range"):
            opc.jit(update)(memory[10:20], np.array([10, -11, 15]))
    assert not memory.any()


@pytest.mark.parametrize("rows", ["40", "n"])
@pytest.mark.parametrize("reads", ["x", "y"])
def test_an_argument_may_be_given_its_own_elements_beside_a_row_kernel(rows, reads):
    def function(x, y):
        same, z = x.astype(x.dtype), np.sqrt(abs(x if reads == "x" else y))
        x[...] = same
        return z, z - z.max(1, keepdims=True)

    program = opc.compile(function, f"f32[{rows},520]", f"f32[{rows},520]")
    check(function, normal(40, 520), normal(40, 520, seed=1), jitted=program)


def test_updates_are_part_of_the_graph_text():
    def function(y, x):
        x[1:] = y[1:]
        return y + 1

    text = opc.compile(function, "f32[n]", "f32[n]").ir()
    assert "updates [1]" in text
    program, x, y = opc.compile(text), normal(67), normal(67, seed=1)
    check(function, y, x, jitted=program)
    assert_same(oracle(program, y, x), [y + 1, np.concatenate([x[:1], y[1:]])])


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("%x updates [1]", r"argument 1 is f32\[2\]"),
        ("%x updates [2]", "distinct array arguments"),
        ("%x updates [3]", "distinct array arguments"),
        ("%x, %x updates [0, 0]", "distinct array arguments"),
        ("updates [0]", "each with a value"),
        ("%x updates [0] in_place", "not part of stage graph"),
    ],
)
def test_malformed_updates_in_text_are_refused(ending, message):
    with pytest.raises(opc.Error, match=message):
        opc.compile(f"graph.func @f(%x: f32[3], %y: f32[2], %k: float) {{graph.return {ending}}}")


def test_opc_run_writes_updated_arguments_to_the_output(tmp_path):
    source, given, output = (tmp_path / name for name in ("step.py", "u.npy", "new.npy"))
    source.write_text("def step(u):\n    u[0] = 7\n")
    np.save(given, np.zeros(2))
    done = CliRunner().invoke(main, ["run", f"{source}:step", str(given), "-o", str(output)])
    assert done.exit_code == 0, done.output
    assert_same((np.load(given), np.load(output)), (np.zeros(2), np.array([7.0, 0.0])))


def test_a_reshape_of_unknown_layout_may_be_updated_if_nothing_else_is_used():
    def function(x):
        flat = (x.T * 2).reshape(-1)
        flat += 1
        return flat

    check(function, normal(4, 6))


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("x[0] = x[:2]", opc.ShapeError, r"assignment: shape \(2, 6\) does not broadcast"),
        ("x[0] += x", opc.ShapeError, "does not broadcast"),
        ("x[4] = 0", IndexError, "index 4 is out of range"),
        ("n = x.astype(int); n += x", opc.DTypeError, "cannot be stored in int64"),
        ("x.astype('u1')[0] = 256", OverflowError, "out of range for uint8"),
        ("np.broadcast_to(x, (2, 4, 6))[0] = 1", opc.ShapeError, "read-only"),
        ("x[0, 0][...] = 1", opc.DTypeError, "NumPy scalar"),
        ("np.copyto(x.astype(int), 0.5)", opc.DTypeError, "cannot be stored"),
        ("x.fill(x[0])", opc.ShapeError, "one number"),
        ("y = x.T * 2; y.reshape(-1)[0] = 1; -y", opc.TraceError, r"call \.copy\(\)"),
    ],
)
def test_a_mistake_in_an_update_names_its_cause(source, error, message):
    with pytest.raises(error, match=message):
        opc.jit(lambda x: exec(source, {"np": np, "x": x}))(normal(4, 6))


@pytest.mark.parametrize("seed", [*range(14), 153, 154])
def test_random_views_and_assignments_agree_with_numpy(seed):
    program = RandomUpdates(seed)
    check(program, make=program.arguments)


@pytest.mark.parametrize("order", [0, 1])
def test_a_difference_of_order_zero_is_its_argument(order):
    check(lambda x: np.diff(x, order).fill(7), normal(2, 3))


def test_a_reshape_that_must_not_copy_is_a_view_or_an_error():
    def fill(x):
        x.reshape(-1, copy=False).fill(7)

    check(fill, normal(2, 3))
    check(lambda x: fill(x.T.reshape(2, 3)), normal(2, 3))
    for function in fill, opc.jit(fill):
        with pytest.raises(ValueError, match="copy"):
            function(normal(2, 4)[:, :3])
