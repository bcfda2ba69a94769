"""Shapes that depend on values: `x[mask]`, and the functions that are built like it."""

import numpy as np
import pytest

import opc
from opc.compiler.api.compile import to_graph
from opc.dialects import text
from opc.dialects.evaluate import evaluate
from opc.runtime.types import dtypes
from support import assert_like_numpy, assert_same, interesting, normal, oracle
from support.lines import assert_evaluated


def specs(*arrays):
    return [f"{dtypes.from_numpy(x.dtype).name}[{','.join(map(str, x.shape))}]" for x in arrays]


def graph_of(function, *args):
    return to_graph(function, specs(*args), {}, ()).module


def reads(x):
    rows, columns = x[:, 0] != 0, x[0] != x[1]
    return (
        *(x[x != 0], x[rows], x[:, columns], x[rows, 1:], x[None, rows][0], x.T[x[0, 0] == x.T]),
        *(x[rows, x[rows].shape[0] % 2], x[x[0, 0] != 0], x[rows, np.flatnonzero(rows) % 3]),
        *(*np.nonzero(x), *np.where(x == 0), *x[0].nonzero(), np.flatnonzero(x), np.argwhere(x)),
        *(np.argwhere(x[0, 0]), np.extract(x == 0, x), np.compress(rows, x, 0)),
        *(x.compress(columns[:2], axis=1), np.compress(rows, x), np.trim_zeros(x[1])),
        *(np.trim_zeros(x[0], "f"), np.trim_zeros(x[2], "b")),
    )


@pytest.mark.parametrize("dtype", [dtype.numpy for dtype in dtypes.ALL], ids=str)
def test_masks_select_as_in_numpy_in_every_dtype(dtype):
    x = np.resize(np.concatenate([np.zeros(2, dtype), interesting(dtype)]), (9, 5))
    module = graph_of(reads, x)
    for given in (x, x[::-1].copy(), np.zeros_like(x)):
        assert_same(evaluate(module, given), reads(given))


@pytest.mark.every_target(instruction_sets=True)
def test_true_indices_are_found_at_any_length_and_density():
    program = opc.compile(lambda x: (np.flatnonzero(x > 0), x[x > 0]), "f32[n]:strided")
    for length in (0, 1, 63, 64, 65, 128, 1000, 70_001):
        for shift in (-9, -2, 0, 9):
            x = (normal(2 * length) + shift)[::2]
            x[::17] = np.nan if shift < 9 else 1
            assert_same(program(x), (np.flatnonzero(x > 0), x[x > 0]))


@pytest.mark.full
@pytest.mark.every_target
def test_masks_select_from_strided_arrays():
    assert_like_numpy(reads, np.round(normal(14, 9)).T[:, ::2])


@pytest.mark.every_target
@pytest.mark.parametrize("room", [0, 2, 70])
def test_nonzero_fills_the_room_that_it_is_given(room):
    program = opc.compile(f"""graph.func @first(%mask: bool[n]) version 5 {{
      %at = graph.nonzero %mask : i64[{room}]
      graph.return %at
    }}""")
    for mask in (np.arange(130) % 3 == 1, np.arange(130) > 0, np.ones(130, bool)):
        wanted = np.concatenate([np.flatnonzero(mask), np.zeros(room, int)])[:room]
        assert_same(program(mask), wanted)
        assert_same(oracle(program, mask)[0], wanted)


def reduces(x):
    kept, rows = x[x > 0], x[:, :3][x[:, 0] > 0]
    return (
        *(kept.sum(), (2 * kept - x[0, 0]).sum(keepdims=True), (kept > 1).any(), rows.sum(0)),
        *(np.max(kept, initial=0), x[:, x[0] > 0].sum(1), (rows * x[1, :3]).sum()),
    )


def test_a_reduction_under_a_mask_gathers_nothing():
    x = np.round(4 * normal(20, 6))
    x[3, 4] = np.nan
    jitted = assert_like_numpy(reduces, x)
    assert "bind" not in opc.compile(reduces, *specs(x)).ir("fused")
    assert_same(jitted(-np.abs(x)), reduces(-np.abs(x)))


def test_statistics_of_a_selection_are_numpys():
    def statistics(x):
        kept = x[x > 0]
        return kept.mean(), kept.var(), kept.min(), kept.argmax(), kept.prod(), kept[-1], kept.size

    jitted, x = opc.jit(statistics), normal(7, 9, dtype=np.float64)
    np.testing.assert_allclose(jitted(x), statistics(x), rtol=1e-13)
    with pytest.raises(ValueError, match="min: axis 0 of shape"):
        jitted(-np.abs(x))


def writes(x, y):
    x[x > 1] = y[x > 1] + y.min()
    x[x < -1] = y.ravel()[: (x < -1).sum()]
    x[x[:, 0] > 0] = x[x[:, 0] > 0][::-1]
    x[:, y[0] > 0] += np.cumsum(y[:, y[0] > 0], axis=1)
    x.T[y.T > 0] = np.arange((y > 0).sum())
    x[y[:, 0] > 0, np.flatnonzero(y[:, 0] > 0) % 2] = 7
    np.add.at(x, y < 0, y[y < 0][::-1])
    np.place(x, y > 1, y[0, :3])
    return x


@pytest.mark.every_target
def test_values_for_each_selected_element_are_assigned():
    x, y = np.round(2 * normal(7, 5)), np.round(2 * normal(7, 5, seed=1))
    assert_same(opc.jit(writes)(x.copy(), y), writes(x.copy(), y))


def test_an_update_under_its_own_mask_gathers_nothing():
    def update(x):
        x[x < 0] = -x[x < 0]
        x[x > 1] **= 0.5

    assert "bind" not in opc.compile(update, "f32[n,m]").ir("fused")


def test_a_selection_of_one_element_broadcasts():
    jitted, x = opc.jit(lambda x, y, low: x[x > low] * y), np.arange(5.0)
    for low in (1.5, 3.5):
        assert_same(jitted(x, x[:3], low), x[x > low] * x[:3])
    with pytest.raises(opc.ShapeError, match="neither 1 nor"):
        jitted(x, x[:3], 2.5)


def test_either_of_two_selections_broadcasts_if_it_has_one_element():
    lines = """
        x[x > 0] + x[x < 0]
        np.diff(x[x >= 0]) * x[x < 0]
        y = x.copy(); y[x > 0] = x[x < 0]; y
        np.outer(x, x)[x > 0, x < 0]
    """
    for signs in ([1, 1, -1, -1], [1, 1, 1, -1], [1, -1, -1, 0], [1, 0, 0, 0], [1, 1, -1, -1, -1]):
        assert_evaluated(lines, x=(np.arange(len(signs)) + 1.0) * signs)


def test_gradients_pass_through_a_selection_that_broadcasts():
    def loss(x):
        return (x[x > 0] * x[x < 0]).sum()

    module = graph_of(opc.grad(loss), np.zeros(4))
    assert_same(evaluate(module, np.array([1.0, 2, 4, -3]))[0], np.array([-3.0, -3, -3, 7]))
    assert_same(evaluate(module, np.array([1.0, 2, -4, -3]))[0], np.array([-4.0, -3, 1, 2]))


def test_a_length_is_checked_where_python_needs_it():
    def greatest(x):
        (at,) = np.flatnonzero(x == x.max())
        return at, x[np.flatnonzero(x == x.min()).item() - 1]

    jitted = assert_like_numpy(greatest, np.array([1.0, 3, 2]))
    for tied in ([1.0, 3, 3], [1.0, 1, 3]):
        with pytest.raises(ValueError, match=r"unpacking|reshape"):
            jitted(np.array(tied))


def test_a_rank_that_depends_on_values_is_refused():
    with pytest.raises(opc.TraceError, match="name the axis"):
        opc.jit(lambda x: np.argwhere(x).squeeze())(np.ones(3))


@pytest.mark.every_target
def test_masks_select_inside_loops():
    def groups(x, labels, count):
        found = np.zeros((count, x.shape[1]), x.dtype)
        for k in range(count):
            members = x[labels == k]
            if len(members):
                found[k] = members.sum(axis=0) + members[-1]
            for row in np.flatnonzero(labels == k):
                found[k, 0] += row
        return found

    assert_like_numpy(groups, np.round(normal(90, 5)), np.arange(90) * 7 % 11, 13)


def clipped(x, width):
    while True:
        kept = x[np.abs(x - np.round(x.mean())) < width + np.floor(x.std())]
        if len(kept) == len(x):
            return kept
        x = kept


def escapes(c, steps):
    z, at, found = np.zeros_like(c), np.arange(len(c)), np.zeros(len(c), int)
    for step in range(steps):
        z = z * z + c
        inside = np.abs(z) <= 2
        found[at[~inside]] = step
        z, c, at = z[inside], c[inside], at[inside]
    return found, z


def chosen(x, y):
    if x[0, 0] > 0:
        x = x[:, x[0] > 0]
    return x, (y[y > 0] if y[0] > 0 else y[y < 0])


@pytest.mark.every_target
def test_a_variable_shrinks_in_a_compiled_loop():
    assert_like_numpy(clipped, np.round(normal(200, dtype=np.float64) ** 5), 6)
    assert_like_numpy(escapes, c := np.linspace(-2.5, 0.5, 77), 40)
    assert len(list(graph_of(lambda c: escapes(c, 40), c).walk())) < 200


def test_the_arms_of_a_branch_select_different_numbers_of_elements():
    jitted = opc.jit(chosen)
    for sign in (1, -1):
        x, y = sign * normal(3, 8), sign * normal(9)
        assert_same(jitted(x, y), chosen(x, y))


@pytest.mark.full
def test_selections_that_a_loop_appends_keep_their_lengths():
    def grouped(x, labels):
        parts = []
        for k in range(9):
            parts.append(x[labels == k])
        return np.concatenate(parts)

    assert_like_numpy(grouped, normal(30), np.arange(30) * 5 % 7)


def test_gradients_pass_through_a_variable_that_shrinks():
    def loss(x):
        for _ in range(12):
            x = 2 * x[x < 1000]
        return x.sum()

    assert_same(opc.grad(loss)(np.array([1.0, 0.25, 900, 0.125])), np.array([0, 4096.0, 0, 4096]))


def test_gradients_pass_through_a_selection():
    def loss(x):
        kept = x[x > 0]
        return np.sqrt(kept).sum() + (kept[1:] * kept[:-1]).sum()

    x = np.array([4.0, -1.0, 1.0, np.nan, 16.0])
    assert_same(opc.grad(loss)(x), np.array([0.25 + 1, 0, 0.5 + 20, 0, 0.125 + 1]))


def counts(x, at):
    return (
        *(np.bincount(at), np.bincount(at, x[:, 0]), np.bincount(at > 1), x.repeat(at, 0)),
        *(
            np.repeat(x[:, 1], at > 1),
            np.repeat(x, at.max(keepdims=True), 1),
            np.repeat(at, at.sum()),
        ),
    )


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8"])
def test_counts_that_are_data_give_numpys_shapes(dtype):
    x, at = normal(6, 2), np.array([3, 0, 0, 5, 1, 0], dtype)

    assert_evaluated("np.bincount(at), np.bincount(at, x[:, 0]), x.repeat(at, 0)", x=x, at=at)


@pytest.mark.every_target
def test_repeat_and_bincount_take_their_lengths_from_data():
    program = opc.compile(counts, "f32[n,2]", "i32[n]")
    for at in ([3, 0, 0, 5, 1, 0], [0, 0], [200]):
        x, at = normal(len(at), 2), np.array(at, np.int32)
        assert_same(program(x, at), counts(x, at))
    with pytest.raises(ValueError, match="bincount: a value cannot be negative"):
        program(x, -at)


def test_counts_and_places_may_be_data():
    lines = """
        np.bincount(at, at * 1j)
        np.bincount(at[at > 9], minlength=len(at[at > 9]))
        np.concatenate(np.split(at, at[:2].cumsum())[::-1])
    """
    assert_evaluated(lines, at=np.array([1, 2, 0, 5, 1]))


def test_a_minlength_of_zero_may_be_an_argument():
    assert_like_numpy(lambda at, n: np.bincount(at, minlength=n), np.array([1, 3]), 0)


def test_no_elements_give_no_elements():
    def function(x, at):
        return x[x > 0], np.argwhere(x), np.bincount(at), np.repeat(at, at), np.trim_zeros(at)

    assert_like_numpy(function, np.zeros((0, 3)), np.zeros(0, int))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: np.repeat(x, -(x > 0).astype(int)), ValueError, "cannot be negative"),
        (lambda x: np.compress(x > 0, x[:2]), IndexError, "beyond the end"),
        (lambda x: x[x > 1] + x[x > 2], ValueError, "neither 1 nor"),
        (lambda x: x[x > 9][0], IndexError, "out of range"),
        (lambda x: np.nonzero(x[0]), ValueError, "no axes"),
        (lambda x: x.__setitem__(x > 1, x[:2]), ValueError, "shapes differ"),
    ],
)
def test_what_numpy_refuses_is_an_error_of_its_class(function, error, message):
    with pytest.raises(error):
        function(np.arange(5.0))
    with pytest.raises(error, match=message) as raised:
        opc.jit(function)(np.arange(5.0))
    assert isinstance(raised.value, opc.Error)


def test_a_mask_of_constants_gives_a_program_a_known_shape():
    weights = np.array([1.0, -1.0, 2.0])
    module = graph_of(lambda x: x[weights > 0], np.zeros(3))
    assert "f64[2]" in text.show(module) and "bind" not in text.show(module)
