import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opc
from support import assert_same, normal

X = normal(16, 24)
NEGATE = opc.jit(lambda x: -x)


@opc.jit
def careless(state):
    total = state.sum(1)
    state[2] = 0
    return total


def test_it_names_the_kernel_and_the_line_that_overwrote(put, line, tmp_path):
    state, seen = put(X), []
    with opc.watch(state[2], name="row", dump=tmp_path) as row, opc.watch(state[3]) as other:
        NEGATE(state)
        with opc.on_launch(seen.append):
            careless(state)
        careless(state)  # It writes what is there already.
    (change,) = row.changes
    assert [change.kernel] == [launch.name for launch in seen if "new_state" in launch.writes]
    assert change.line == line(careless, "state[2] = 0")
    assert change.caller.startswith(__file__) and change.line in str(row)
    assert_same(np.load(change.path), np.zeros(24, "f4"))
    assert change.path.name == f"row-0000-{change.kernel}.npy"
    assert other.changes == []


def test_equal_contents_have_equal_checksums_wherever_they_are(put):
    x, plain = put(X.T), X.T.copy()
    with opc.watch(x) as there, opc.watch(plain) as here:
        for array in (x, plain, x, plain):
            NEGATE(array, out=array)
    sums = [[change.checksum for change in w.changes] for w in (there, here)]
    assert sums[0] == sums[1] and len(set(sums[0])) == 2


def test_a_change_outside_any_kernel_is_reported_as_such():
    y = X.copy()
    with opc.watch(y) as w:
        y[0] = 1
        opc.negative(y, out=y)
        y[1] = 1
        assert len(w.changes) == 3
        y[2] = 1
    y[3] = 1
    assert [change.kernel for change in w.changes] == [None, "negative", None, None]
    assert w.changes[1].line.startswith(__file__) and "outside any kernel" in str(w)


def test_a_host_array_that_a_call_writes_back_is_the_kernels_doing(target, line):
    def shift(x):
        x[1:] = x[:-1] * 2  # It cannot be done in place.

    y, out = X.copy(), np.zeros((16, 48), "f4")
    with opc.watch(y) as w, opc.watch(out) as strided:
        opc.jit(shift, target=target)(y)
        opc.compile(np.exp, X, target=target)(X, out=out[:, ::2])
    assert [(c.kernel, c.line) for c in w.changes] == [("shift", line(shift, "x[1:] ="))]
    assert [change.kernel for change in strided.changes] == ["exp"]


def test_a_device_copy_into_place_counts_for_the_kernel_that_computed_it():
    out = opc.to_device(np.zeros((16, 48), "f4"), "gpu-sim:32")
    program = opc.compile(np.exp, X, target="gpu-sim:32")
    with opc.watch(out) as w:
        program(opc.to_device(X, "gpu-sim:32"), out=out[:, ::2])
    assert [change.kernel for change in w.changes] == ["exp"]


def test_work_on_several_streams_is_seen_in_order(tmp_path):
    x = opc.to_device(np.ones(8, "f4"), "gpu-sim:64")
    with opc.Stream(x.device):
        opc.add(x, x, out=x)  # It has not run when the watch begins.
    with opc.watch(x, dump=tmp_path) as w:
        for _ in range(3):
            with opc.Stream(x.device):
                opc.add(x, x, out=x)
    assert [(c.kernel, np.load(c.path)[0]) for c in w.changes] == [("add", n) for n in (4, 8, 16)]


def test_watching_does_not_swallow_a_bad_index():
    x = opc.to_device(X, "gpu-sim:32")
    with opc.watch(x):
        y = opc.take(x, opc.to_device([99], x.device), axis=0)
    with pytest.raises(IndexError):
        y.numpy()


def test_one_threads_kernel_is_not_blamed_for_anothers():
    @opc.jit
    def count(y):
        y += 1

    y, other, start = np.zeros(1 << 14), np.ones(1 << 14), threading.Barrier(4)

    def work(number):
        start.wait(60)
        for _ in range(25):
            NEGATE(other) if number else count(y)

    with opc.watch(y) as w, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert [change.kernel for change in w.changes] == ["count"] * 25


def test_an_array_that_is_freed_stays_until_the_watch_ends(put):
    x = put(normal(128, 128))
    y = NEGATE(x)
    gone = weakref.ref(y)
    with opc.watch(y) as w:
        del y
        gc.collect()
        opc.empty_cache()
        NEGATE(NEGATE(x))
    assert w.changes == [] and gone() is None


@pytest.mark.parametrize(
    ("name", "start"),
    [("""温度 "a" 'é'""", """温度 "a" 'é'"""), ("../x\n", "%2E.%2Fx%0A"), ("長" * 99, "長" * 33)],
)
def test_a_name_stays_text_and_inside_the_folder(tmp_path, name, start):
    y = X.copy()
    with opc.watch(y, name, dump=tmp_path / "dumps"):
        y += 1
    assert [path.name for path in (tmp_path / "dumps").iterdir()] == [f"{start}-0000-outside.npy"]


def test_what_cannot_be_watched_is_refused(tmp_path):
    for array in ([1.0], np.float32(1), np.array([None])):
        with pytest.raises(opc.DTypeError, match="pass a NumPy array"):
            opc.watch(array)
    with pytest.raises(opc.DTypeError, match="outside any jitted"):
        opc.jit(opc.watch)(X)
    with pytest.raises(opc.DTypeError, match="folder"):
        opc.watch(X, dump=True)
    (tmp_path / "file").touch()
    with pytest.raises(opc.Error, match="cannot make the folder"):
        opc.watch(X, dump=tmp_path / "file")
