"""Takes every path of the extension, from eight threads. Its argument is the extension to load."""

import contextlib
import importlib.util
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

os.environ.pop("LD_PRELOAD")  # The compiler has no need of it.
spec = importlib.util.spec_from_file_location("opc.runtime._native", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)

import numpy as np  # noqa: E402

import opc  # noqa: E402
from support.plans import Mode, run_plan  # noqa: E402


class Lender:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    __dlpack__ = None


def formula(state, rows, k):
    state["w"] += k
    x = state["x"]
    centred = x - x.max(1, keepdims=True)
    return centred.T * k, centred.sum(0), x[rows].cumsum(1)


def others(x, rows):
    """The kinds of kernel that `formula` lacks, and integers at which C is undefined."""
    bins, whole = np.zeros_like(x[0]), x.astype(np.int32)
    np.add.at(bins, rows, 1)
    extreme = whole + np.iinfo(np.int32).min
    integers = extreme // (whole - 1) + (extreme << whole * 9) - abs(extreme)
    return x @ x.T, bins, integers, x.argmax(1), np.concatenate([x, x[::-1]], 1).astype(np.float16)


with np.errstate(all="ignore"):
    given = np.arange(37 * 19, dtype=np.float32).reshape(37, 19) % 7, np.array([0, -1, 0])
    assert all(map(np.array_equal, opc.jit(others)(*given), others(*given)))


def loops(a, x):
    """One on all threads, one in blocks of columns, and one whose list has no bound."""
    a, found, k = a.copy(), [], 0
    for i in range(len(a)):
        for j in range(i % 7, a.shape[1]):
            if a[i, j] > 90:
                break
            a[i, j] += a[i, j - 1] % 3
    for i in range(1, len(a)):
        a[i] -= a[i - 1] // 2
    while x[k] != 7 and k < len(x) - 1:
        found.append(x[k : k + 2].sum())
        k += 1
    return a, np.array(found)


def sorts(a, x):
    """A network, rows, one long row that threads share, a selection and a search."""
    table = np.sort(x)
    short = np.sort(a[:, :5]), np.sort(x)[:3]
    return *short, np.argsort(a, stable=True), table, table.searchsorted(a), np.median(a, 1)


def selections(a, x):
    """Lengths that depend on values, among them 0, and one that shrinks in a loop."""
    kept = x[x > 3]
    while len(kept) > 5:
        kept = kept[kept > kept.min()][::2]
    return kept, x[x < 0], a[a[:, 0] > 50], *np.nonzero(a > 97), np.unique(x), np.bincount(x)


for function in loops, sorts, selections:
    compiled, draw = opc.jit(function), np.random.default_rng(0).integers
    for rows, columns in (301, 257), (3, 9):  # The second sizes are symbolic.
        given = draw(100, size=(rows, columns)), draw(100, size=rows * columns)
        assert all(map(np.array_equal, compiled(*given), function(*given))), function

jitted = opc.jit(formula)
halve = opc.register_kernel("halve", "f32", "cpu", lambda a, out: np.divide(a, 2, out=out))
many = opc.jit(lambda xs: halve(sum(xs)))
program = opc.compile(formula, {"w": "f32[7]", "x": "f32[n,m]"}, "i64[3]", "float")


@opc.jit
def step(s, x, rows):
    """Its script has effects before a guard that fails, and steps that outlive each failure."""
    s.depth += 1
    try:
        s.last = {"y": x * 2 if s.rng.random() > 0.5 else x - 1}
        s.total = int(x[rows].sum())
    finally:
        s.depth -= 1


def stateful(seed):
    s = SimpleNamespace(depth=0, rng=np.random.default_rng(seed))
    for value, row in [(1.0, 0), (np.nan, 0), (1.0, 9), (2.0, 1)] * 3:
        with contextlib.suppress(IndexError, ValueError):
            step(s, np.full(3, value), np.array([row]))
    return (s.depth, s.total) == (0, 2)


def looping():
    x = np.zeros(1, int)
    for mode, count in [(Mode.RAISE, 0), (Mode.RESERVE, -1), (Mode.PLACE, -1), (Mode.REPEAT, 9)]:
        with contextlib.suppress(KeyError, opc.LimitError):
            run_plan(x, mode, count)
    run_plan(x, Mode.SPIN_IN_A_WORKER, 3), run_plan(x, Mode.SLEEP, 1)
    return run_plan(x, Mode.COLLECT, 600)[-1] == 599**2


assert looping()
signal.signal(signal.SIGALRM, signal.default_int_handler)
for endless in [(Mode.SPIN_IN_A_WORKER, 1 << 60), (Mode.SLEEP, 20_000), (Mode.REPEAT, 1 << 60)]:
    with contextlib.suppress(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        run_plan(np.zeros(1, int), *endless)


def work(seed):
    x = np.random.default_rng(seed).integers(0, 9, (301, 259)).astype(np.float32)
    w, rows = np.zeros(7, np.float32), np.array([0, -1, 300])
    expected = formula({"w": w.copy(), "x": x}, rows, 2.0)
    for iteration in range(12):
        out = tuple(np.empty(y.shape, y.dtype) for y in expected) if iteration % 2 else None
        found = jitted({"w": Lender(w) if iteration % 3 else w, "x": x}, rows, k=2.0, out=out)
        assert all(map(np.array_equal, found, expected)) and w[0] == 2 * iteration + 2
    program({"w": x[0, :7], "x": x}, rows, 2.0)
    assert stateful(seed) and looping()
    try:
        jitted({"w": w, "x": x}, rows + 1, k=2.0)
    except IndexError:
        return (many([np.ones(3, np.float32)] * 40) == 20).all()


negative, take = opc.jit(np.negative), opc.jit(lambda x, at, k: x[at] * k)


def on_device(seed):
    x, at = (opc.to_device(array, "gpu-sim:64") for array in (np.ones(9) * seed, [0, 8]))
    for _ in range(6):
        with opc.Stream(x.device):
            x = negative(x, out=negative(x)[::-1])
            x.__dlpack__(stream=-1)
        opc.empty_cache()
    return (take(x, at, np.float64(2)).numpy() == 2 * seed).all()


with ThreadPoolExecutor(8) as pool:
    assert on_device(0) and all(pool.map(on_device, range(8)))
    assert work(0) and all(pool.map(work, range(8)))
    with opc.profile():
        assert all(pool.map(work, range(2))) and all(pool.map(on_device, range(2)))
    with opc.on_launch(after=id):
        assert all(pool.map(work, range(2)))
opc.empty_cache()
print(opc.runtime.calls.program._native.__file__)
