"""A program holds an array once, however many views of it the function takes."""

import numpy as np
import pytest

import opc
from support import assert_same, normal

VIEWS = {
    "transpose": lambda w: w.T,
    "axes": lambda w: w.transpose(1, 2, 0),
    "rows": lambda w: w[2:5],
    "row": lambda w: w[3].T,
    "columns": lambda w: w[:, 8:, 16:].mT,
    "steps": lambda w: w[1::2, ::-1, 40:3:-3],
    "new axis": lambda w: w[None, :, 5:6, None],
    "reshape": lambda w: w.reshape(-1, 8),
    "reshaped rows": lambda w: w[2:].reshape(48, -1).T,
}


def held(program):
    return sum(array.nbytes for array in program._graph.constants.values())


@pytest.mark.parametrize("keep", [np.asarray, opc.constant])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_is_read_from_the_whole_array(view, keep):
    w, x = keep(normal(24, 40, 48)), normal(1)
    taken_before = view(w)

    def f(x):
        return x * view(w), x + w, x - taken_before

    program = opc.compile(f, x)
    assert_same(program(x), f(x))
    assert held(program) == w.nbytes


def test_a_jitted_function_shares_a_constant_in_fortran_order_too():
    w, x = opc.constant(normal(40, 48)).T, normal(1)

    def f(x):
        return x * w[4:], x + w

    assert_same((jitted := opc.jit(f))(x), f(x))
    assert held(jitted.programs[0]) == w.nbytes


def test_a_transposed_constant_is_not_copied():
    w, x = opc.constant(np.rint(normal(40, 48))), np.rint(normal(3, 48))
    program = opc.compile(lambda x: x @ w.T, x)
    assert_same(program(x), x @ w.T)
    (only,) = program._graph.constants.values()
    assert np.shares_memory(only, w)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, opc.bfloat16])
def test_a_constant_that_is_widened_is_held_narrow(dtype):
    w, x = opc.constant(np.rint(normal(40, 48) * 9).astype(dtype)), np.rint(normal(3, 40))

    def f(x):
        return x @ (w.astype(np.float32) * 0.5), x[:, :1] + w.T.astype(dtype="f8")[0, :3]

    assert_same((jitted := opc.jit(f))(x), f(x))
    assert held(jitted.programs[0]) == held(opc.compile(f, x)) == w.nbytes


def test_python_may_use_and_update_a_widened_constant():
    counts = opc.constant(np.arange(300, dtype=np.int16) % 3)

    def f(x):
        wide = counts.astype(np.int64)
        wide[0] = 2
        return np.repeat(x, wide), [x, -x][wide.tolist()[1]], x * len(counts.astype(str)[0])

    assert_same(opc.jit(f)(x := normal(300)), f(x))
    assert_same(opc.compile(f, x)(x), f(x))


def test_a_saved_program_has_a_tied_embedding_once(tmp_path):
    w, ids = np.rint(normal(1000, 256)), np.array([3, 999])
    opc.compile(lambda ids: opc.take(w, ids, axis=0) @ w.T, "i64[n]").save(tmp_path / "tied.opc")
    assert_same(opc.load(tmp_path / "tied.opc")(ids), w[ids] @ w.T)
    assert (tmp_path / "tied.opc").stat().st_size < 1.1 * w.nbytes


def test_memory_that_was_written_between_two_reads_is_not_shared():
    def f(x):
        w = np.arange(4096.0).reshape(64, 64)
        before = x + w
        w[1] = -1
        return before, x + w.T, x + w[:32]

    assert_same(opc.compile(f, x := np.ones(1))(x), f(x))


def test_views_that_are_no_slice_or_reshape_keep_their_own_elements():
    w, x = normal(64, 64), normal(1)
    windows = np.lib.stride_tricks.sliding_window_view(w.ravel()[:90], 40)
    views = windows, np.broadcast_to(w[0], (32, 64)), w.view(np.int32), w.ravel()[::3]

    def f(x):
        return x + w, *(x + view for view in views)

    assert_same(opc.compile(f, x)(x), f(x))
