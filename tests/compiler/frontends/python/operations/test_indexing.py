"""Reading through arrays of indices, and through masks."""

import numpy as np
import pytest

import opc
from support import assert_like_numpy, assert_same, jit_to_kernels, normal

pytestmark = pytest.mark.every_target

x = normal(4, 5, 6)
rows, columns = np.array([[3], [-4], [1]]), np.array([4, -1, 0, 2], np.int32)


def test_the_axes_of_index_arrays_go_where_numpy_puts_them():
    def function(x, i, j):
        return (
            *(x[i], x[:, j], x[..., j], x[i, j], x[:, i, j], x[i, i, j]),
            *(x[i, :, j], x[1, :, j], x[:, 2, j], x[None, i, ::-2], x[:, i, None, j]),
            x[:, i, ..., j],  # Even a `...` that stands for nothing parts the two.
        )

    assert_like_numpy(function, x, rows, columns)


def test_lists_and_captured_arrays_are_indices():
    keep = np.array([True, False, True, True])

    def function(x, k):
        return (
            *(x[[2, 0, -1]], x[rows, [0, 1]], x[[1]], x[[]], x[range(2), (1, 3)], x[[k, 0]]),
            *(x[keep], x[keep, :, [1]], x[:, np.eye(5, 6, dtype=bool)], x[np.array(1)]),
        )

    assert_like_numpy(function, x, 3)


def test_any_integer_dtype_indexes():
    kinds = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
    indices = [np.arange(67).astype(kind) * 2 // 3 for kind in kinds]
    indices.append(np.array([200, 255], "u1"))
    assert_like_numpy(lambda x, indices: [x[i] for i in indices], normal(300), indices)


def test_the_result_of_argmax_is_an_index():
    assert_like_numpy(lambda x: (x[x[:, 0, 0].argmax()], x.ravel()[x.argmin()]), x)


def test_tables_and_indices_may_change_size():
    jitted = jit_to_kernels(lambda x, i: x[i, 1:] + x[i // 2, :-1])
    for n in (3, 9, 40, 67):
        table, i = normal(n + 2, 7), np.arange(n) * 5 % (n + 2) - 2
        assert_same(jitted(table, i), table[i, 1:] + table[i // 2, :-1])
    assert len(jitted.programs) == 2


@pytest.mark.parametrize(
    "bad", [np.int64(4), np.int64(-5), np.int64(-(2**63)), np.uint64(2**64 - 1), np.uint64(2**63)]
)
def test_an_index_out_of_range_raises_and_the_next_call_works(bad):
    jitted, indices = jit_to_kernels(lambda x, i: x[i]), np.zeros(67, bad.dtype)
    indices[40] = bad
    with pytest.raises(IndexError, match="out of range") as caught:
        jitted(x, indices)
    assert isinstance(caught.value, opc.Error)
    indices[40] = 3
    assert_same(jitted(x, indices), x[indices])


def test_an_empty_axis_has_no_valid_index():
    with pytest.raises(IndexError, match="out of range"):
        jit_to_kernels(lambda x, i: x[i])(np.zeros((0, 3)), np.zeros(2, int))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x[x[0] > 0], IndexError, r"mask has shape \(5, 6\).*\(4, 5\)"),
        (lambda x: x[[True, False]], IndexError, r"mask has shape \(2,\)"),
        (lambda x: x[[0, 4]], IndexError, "index 4 is out of range for an axis of length 4"),
        (lambda x: x[[0, 1], [0, 1, 2]], IndexError, r"\(2,\) and \(3,\) do not broadcast"),
        (lambda x: x[x], opc.DTypeError, "integers or bools, not float32"),
        (lambda x: x[[0], [0], [0], [0]], IndexError, "too many"),
    ],
)
def test_a_bad_index_names_its_cause_and_line(function, error, message):
    with pytest.raises(error, match=message) as caught:
        jit_to_kernels(function)(x)
    assert f"at {__file__}:{function.__code__.co_firstlineno}" in str(caught.value)


def test_a_constant_takes_traced_indices():
    table, at = normal(5, 2), np.array([4, 1, 1])
    fixed = opc.constant(table)
    assert_same(opc.compile(lambda i: table[i, ::-1], "i64[n]")(at), table[at, ::-1])
    assert_same(opc.jit(lambda i: fixed[i] + np.ones((5, 2), "f4")[i])(at), table[at] + 1)


def test_a_constant_is_sliced_by_a_run_time_size():
    table = opc.constant(normal(9, 2))
    program = opc.compile(lambda x, k: x + table[k : k + len(x)], "f32[n,2]", "int")
    jitted = opc.jit(lambda x: x + table[: len(x)])
    for n in range(2, 7):
        assert_same(program(normal(n, 2), 3), normal(n, 2) + table[3 : 3 + n])
        assert_same(jitted(normal(n, 2)), normal(n, 2) + table[:n])
    assert len(jitted.programs) == 2


def test_a_program_refuses_to_update_a_captured_array_through_a_loops_index():
    table = np.zeros((9, 2))

    def bump(x):
        for i in range(len(x)):
            row = table[i]
            row[0] = 1
        return x + table[0]

    with pytest.raises(opc.TraceError, match=r"it is a snapshot(?s:.*)row\[0\] = 1"):
        opc.compile(bump, "f64[n,2]")


def test_a_run_time_integer_still_gives_a_view_or_an_item_of_the_constant_itself():
    table, names = np.zeros(4), np.array(["a", "bb", "ccc"])
    assert opc.compile(lambda x, n: x * len(names[n]), np.ones(1), 2)(np.ones(1), 2) == 3
    with pytest.raises(opc.TraceError, match="updates"):
        opc.compile(lambda x, n: np.add(x, 1, out=table[:n]), np.ones(3), 3)
