"""Native code that is not known to be pure runs just as often as in the plain function."""

import contextlib
import io
import itertools
import json
import logging
import os
import queue
import random
import statistics
import struct
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opc
from support import assert_same
from support.scenarios import Box, X, like_plain, outcome

pytestmark = pytest.mark.every_target(sampled=True)


@pytest.mark.parametrize(
    "draw",
    [
        "rng.normal(size=3)",
        "rng.normal(size=x.shape) * (rng.random(len(x)) > 0.5)",
        "rng.permutation(3) + rng.integers(5) + rng.choice([1.0, 2.0])",
        "np.random.rand(3) + np.random.randn()",
        "random.random() + random.gauss(0, 1) + random.randint(1, 9) + random.choice([1, 2])",
        "next(counter) + next(batches)",
        "x[rng.integers(0, 3, 3)]",
        "x[rng.random(3) > -1]",
        "np.random.default_rng(4).normal(size=3)",
    ],
)
@like_plain(programs=1)
def test_a_draw_is_new_on_each_call(jit, draw):
    np.random.seed(0), random.seed(0)
    batches, counter = (X * k for k in itertools.count()), itertools.count()
    scope = {"rng": np.random.default_rng(0), "batches": batches, "counter": counter}
    f = jit(eval(f"lambda x: x + {draw}", globals() | scope))
    for _ in range(4):
        yield f(X)
    yield scope["rng"].random(), np.random.rand(), random.random()


def test_a_clock_is_read_on_each_call():
    f = opc.jit(lambda x: (x * 0 + time.time(), time.perf_counter()))
    for _ in range(2):
        before = time.time(), time.perf_counter()
        now, counter = f(X)
        assert before[0] <= now[0] <= time.time() and before[1] <= counter <= time.perf_counter()


@like_plain
def test_a_guard_may_fail_after_an_effect(jit):
    rng, s = np.random.default_rng(1), Box(queue=list(range(100)), heads=0)

    @jit
    def f(x):
        size, first = len(s.queue), s.queue.pop()
        if rng.random() > 0.5:
            s.heads += 1
            return x * size + rng.normal(size=3)
        return x - first if rng.random() > 0.5 else x * s.queue.pop()

    for _ in range(20):
        yield f(X), s


@like_plain
def test_no_effect_happens_on_a_path_that_the_call_does_not_take(jit):
    rng = np.random.default_rng(1)

    @jit
    def f(x, k, n):
        if k > 0.5 and n > 2 and x.shape[0] > 2:
            x = x + rng.normal(size=x.shape)
        return x + rng.normal(size=x.size)

    for size, k, n in (3, 1.0, 3), (3, 0.0, 3), (4, 1.0, 3), (2, 1.0, 3), (5, 1.0, 0), (6, 1.0, 4):
        yield f(np.ones(size), k, n)


@like_plain
def test_an_effect_happens_once_though_the_trace_starts_again(jit):
    s, counter = Box(count=0, w=np.ones(9)), itertools.count()

    @jit
    def f(x, n):
        s.count += 1
        k = next(counter)
        return x[: int(np.sqrt(n))] * k * (2 if s.w.sum() > 0 else 3)

    for n in 4, 9, 4:
        yield f(X, n), s.count


@like_plain(programs=1)
def test_print_shows_real_values_in_order(jit):
    s = Box(t=0, items=[])

    @jit
    def f(x, k):
        s.t += 1
        s.items.append(s.t)
        print("step", s.t, s.items, k * 2, x.shape)
        y = x * k
        print(y, f"{y.sum():.2f} {y[0]!r}", [y.max()], "%.1f" % y[1], round(y.mean(), 1), sep="|")  # noqa: UP031
        y += 1
        print(json.dumps({"y": y.tolist(), "top": float(y.max())}), end="!\n")
        s.items.append(None)
        return y

    for k in 1.0, 2.5, 3.0:
        yield f(X, k)


@like_plain
def test_files_logs_and_warnings_get_real_values(jit):
    file, logger = io.StringIO(), logging.Logger("test")
    logger.addHandler(logging.StreamHandler(file))

    @jit
    def f(x):
        file.write("begin\n")
        logger.warning("sum %s", (y := x * 2).sum())
        print(y, file=file)
        file.write(f"{y[0]}\n")
        warnings.warn("careful", stacklevel=1)
        return y

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield f(X), f(-X), file.getvalue(), len(caught)


@like_plain
def test_an_effect_sees_earlier_writes_and_later_reads_see_its_own(jit):
    s = Box(k=0, pulled=0)

    def source():
        while True:
            s.pulled += 1
            yield s.k * 10

    it = source()

    @jit
    def f(x):
        before = s.pulled
        s.k += 1
        return x * next(it) + before + 100 * s.pulled

    for _ in range(3):
        yield f(X), s


@like_plain
def test_an_effect_may_fill_an_array_that_has_been_read(jit):
    rng, buffer, order = np.random.default_rng(0), np.zeros(3), np.arange(3)

    def refill():
        shared = np.zeros(3)
        while True:
            shared += 1
            yield shared

    it = refill()

    @jit
    def f(x):
        a = x * buffer + x[order] + x * next(it)
        rng.random(out=buffer)
        rng.shuffle(order)
        own = np.arange(3.0)
        rng.shuffle(own)
        return a, x * buffer + x[order] + x * next(it) + own

    for _ in range(3):
        yield f(X), buffer, order


@like_plain
def test_an_effect_may_raise_on_a_later_call(jit):
    s = Box(data=[1.0, 2.0], epochs=0)
    s.it = iter(s.data)

    @jit
    def cycling(x):
        try:
            k = next(s.it)
        except StopIteration:
            s.epochs += 1
            s.it = iter(s.data)
            k = next(s.it)
        return x * k

    for _ in range(6):
        yield cycling(X), s.epochs
    it = iter([1.0, 2.0])
    ending = jit(lambda x: x * next(it))
    yield [outcome(ending, X) for _ in range(4)]


@like_plain
def test_context_managers_are_entered_on_each_call(jit):
    lock, s = threading.Lock(), Box(depth=0, log=[], w=np.zeros(3))

    @contextlib.contextmanager
    def nested():
        s.depth += 1
        try:
            yield s.depth
        finally:
            s.log.append(s.depth)
            s.depth -= 1

    @jit
    def f(x):
        with lock, nested(), nested() as depth, np.errstate(divide="ignore"):
            return x * depth + (np.isinf(1 / s.w).all() and 1)

    yield f(X), f(X), s, lock.locked(), np.geterr()


def test_a_refusal_leaves_no_lock_held():
    lock = threading.Lock()

    def f(x):
        with lock:
            return np.linalg.eig(x)

    with pytest.raises(opc.TraceError):
        opc.jit(f)(X)
    assert not lock.locked()


def test_an_effect_that_would_be_out_of_order_is_refused():
    s = Box(m=X)
    it = (s.m for _ in itertools.count())

    def f(x):
        s.m = x * 2
        return x + next(it)

    with pytest.raises(opc.TraceError, match=r"(?s)next\(it\) has no value.*return x \+ next"):
        opc.jit(f)(X)
    assert s.m is X


def test_no_lock_is_held_across_an_effect():
    barrier = threading.Barrier(2, timeout=60)
    f = opc.jit(lambda x: x + barrier.wait())
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            assert sorted(y[0] for y in pool.map(f, [X, X])) == [1, 2]
    assert len(f.programs) == 1


@pytest.mark.parametrize(
    ("body", "what"),
    [
        ("x + rng.normal(size=3)", r"calls rng\.normal"),
        ("x + np.random.default_rng().normal()", "calls default_rng"),
        ("print(x)", "calls print"),
        ("s.log.append(1)", r"writes the items of s\.log"),
        ("setattr(s, 'k', x)", r"writes s\.k"),
        ("np.add(x, 1, out=s.w)", r"updates s\.w"),
    ],
)
def test_a_program_is_refused_effects(body, what):
    scope = {"np": np, "rng": np.random.default_rng(0), "s": Box(log=[], w=np.zeros(3))}
    with pytest.raises(opc.TraceError, match=rf"{what}.*snapshot; use opc\.jit"):
        opc.compile(eval(f"lambda x: {body}", scope), X)
    assert scope["rng"].random() == np.random.default_rng(0).random()


def test_a_program_is_a_snapshot_with_new_arrays_as_results():
    s, x = Box(w=np.ones(3), k=2.0), X.copy()
    noise = np.random.default_rng(0).normal(size=3)

    def f(x):
        return x * s.w * s.k + np.random.default_rng(0).normal(size=3), x, x.sum(), s.w

    program = opc.compile(f, x)
    s.w[:], s.k = 5, 3.0
    results = program(x)
    assert_same(results, (X * 2 + noise, X, 6.0, np.ones(3)))
    assert all(type(y) is np.ndarray and not np.shares_memory(y, x) for y in results)
    assert "reads s.w, s.k once, as constants" in program.explain()


def test_a_jitted_functions_program_can_be_called_and_saved(tmp_path):
    class Layer(Box):
        @opc.jit
        def apply(self, x):
            return x * self.w

    (layer := Layer(w=X * 2)).apply(X)
    (program,) = Layer.apply.programs
    program.save(tmp_path / "layer.opc")
    assert_same([program(X), opc.load(tmp_path / "layer.opc")(X)], [X * layer.w] * 2)


@like_plain
def test_print_options_hold_for_just_their_block(jit):
    @jit
    def f(x):
        with np.printoptions(precision=2):
            print(x / 3)
            text = f"{x / 7}"
        return text, str(x / 7)

    yield f(X), f(X), np.get_printoptions()["precision"]


@like_plain
def test_a_log_names_the_users_line_and_exception(jit, caplog):
    @jit
    def f(x):
        logging.warning("loss %s", x.sum())
        try:
            {}["rate"]
        except KeyError:
            logging.exception("no rate")
        warnings.warn("old", stacklevel=1)

    for _ in range(2):
        caplog.clear()
        with pytest.warns(UserWarning) as caught:
            f(X)
        yield [(x.funcName, x.lineno, x.getMessage()) for x in caplog.records]
        yield caplog.records[1].exc_info[1], caught[0].filename, caught[0].lineno


@like_plain
def test_a_queue_holds_the_objects_themselves(jit):
    waiting = queue.Queue()

    @jit
    def f(x):
        y, row = x * 2, {}
        waiting.put(y), waiting.put(row)
        y += 1
        row["sum"] = x.sum()
        return y

    for _ in range(2):
        yield f(X) is waiting.get(), waiting.get()


@like_plain
def test_files_and_the_environment_are_read_on_each_call(jit, tmp_path, monkeypatch):
    path = os.path.join(tmp_path, "size")

    @jit
    def f(x):
        x = x * os.path.getsize(path) * float(os.path.expandvars("$OPC_TEST_SCALE"))
        print(x)
        return x * int(os.getenv("OPC_TEST_SCALE")) + int(os.environ["OPC_TEST_SCALE"])

    for n in (1, 2, 3):
        monkeypatch.setenv("OPC_TEST_SCALE", str(n))
        (tmp_path / "size").write_text("a" * n)
        yield f(X)


@pytest.mark.parametrize(
    "draw",
    [
        "np.array(statistics.NormalDist().samples(3))",
        "stats.qmc.LatinHypercube(3).random(1)",
        "stats.bootstrap((np.arange(9.0),), np.mean, n_resamples=20).standard_error",
        "np.random.default_rng(np.random.SeedSequence(pool_size=8)).random()",
    ],
)
def test_what_is_given_no_seed_draws_anew(draw):
    scope = {"np": np, "statistics": statistics, "stats": pytest.importorskip("scipy.stats")}
    f = opc.jit(eval(f"lambda x: x * {draw}", scope))
    assert (f(X) != f(X)).all()


@like_plain
def test_an_effect_may_write_through_another_kind_of_buffer(jit):
    w = np.ones(3)
    view, packed = memoryview(w), bytearray(1)

    @jit
    def f(x):
        y = x * w
        view[0] += 1
        struct.pack_into("B", packed, 0, packed[0] + 1)
        return y + w if packed[0] > 2 else y

    for _ in range(4):
        yield f(X), packed[0]


@like_plain
def test_a_failure_after_the_program_still_cleans_up(jit):
    s, lock = Box(depth=0), threading.Lock()

    @jit
    def f(x):
        with lock:
            s.depth += 1
            try:
                int(x.sum())
            finally:
                s.depth -= 1

    for x in (X, X * np.nan, X):
        yield outcome(f, x), s.depth, lock.locked()


@like_plain
def test_an_interrupt_in_an_effect_still_cleans_up(jit):
    lock = threading.Lock()

    def interrupted():
        yield 1.0
        raise KeyboardInterrupt

    def f(x):
        with lock:
            return x * next(items)

    f, items = jit(f), interrupted()
    yield f(X)
    with pytest.raises(KeyboardInterrupt):
        f(X)
    yield lock.locked()


@pytest.mark.parametrize("kind", [threading.Lock, threading.RLock, threading.Condition])
def test_a_lock_covers_the_kernels_of_its_block(kind):
    one, lock = np.ones(20_000), kind()
    s = Box(rebound=0 * one, updated=0 * one)

    @opc.jit
    def write(x):
        with lock:
            s.rebound = s.rebound + x
        with lock:
            s.updated += x

    @opc.jit
    def read(x):
        with lock:
            return (s.updated * x).std()

    with ThreadPoolExecutor(3) as pool:
        spreads = list(pool.map(lambda _: write(one) or read(one), range(300)))
    assert (s.rebound == 300).all() and (s.updated == 300).all() and not any(spreads)


def test_a_lock_that_waits_for_the_program_is_released_by_a_refusal():
    first, second, s = threading.Lock(), threading.Lock(), Box()

    def f(x):
        with first:
            s.y = x * 2
        with second:
            s.z = x * 3

    with pytest.raises(opc.TraceError, match="could deadlock"):
        opc.jit(f)(X)
    assert not (first.locked() or second.locked() or vars(s))


def test_a_clause_for_floating_point_errors_is_refused():
    def f(x):
        try:
            with np.errstate(all="raise"):
                return np.log(x)
        except FloatingPointError:
            return x

    with pytest.raises(opc.TraceError, match="no FloatingPointError"):
        opc.jit(f)(X)


def test_a_call_that_is_rejected_leaves_each_scope():
    lock, s = threading.RLock(), Box(w=np.ones(3))

    @opc.jit
    def f(x):
        with lock, lock, np.printoptions(precision=2):
            s.w += x
            print(x)
        return x if s.branches and x[0] > 0 else -x

    def is_as_before():
        with ThreadPoolExecutor(1) as pool:
            is_free = pool.submit(lambda: lock.acquire(False) and not lock.release()).result()
        return is_free and np.get_printoptions()["precision"] == 8

    s.branches = True
    assert isinstance(refusal := outcome(f, X), opc.TraceError) and is_as_before(), refusal
    s.branches = False
    f(X)
    s.w.flags.writeable = False
    assert isinstance(refusal := outcome(f, X), opc.ShapeError) and is_as_before(), refusal


@like_plain
def test_locks_and_semaphores_count_as_they_would(jit):
    a, b, tokens, s = threading.Lock(), threading.Lock(), threading.Semaphore(0), Box(n=0)

    @jit
    def f(x):
        x *= 2
        with a:
            s.n += 1
        with b:
            s.n += 1
        tokens.release(n=3)

    for _ in range(2):
        yield f(X * 1), s.n, [tokens.acquire(False) for _ in range(4)]


def test_a_pullback_sees_that_a_lock_was_taken():
    (lock := threading.Lock()).acquire()
    y, pullback = opc.vjp(lambda x: x * 2 if lock.acquire(False) else x * 3, X)
    assert_same((y, pullback(X)[0]), (X * 3, X * 3))


@like_plain
def test_a_finally_block_stores_a_result_after_a_conversion_fails(jit):
    s = Box()

    @jit
    def f(x):
        try:
            s.n = int(x.sum())
        finally:
            s.last = x * 2

    for x in (X, X * np.inf):
        yield outcome(f, x), s


@like_plain
def test_a_slice_of_a_history_is_read_before_a_later_update(jit):
    history, s = [], Box()

    @jit
    def f(x):
        history.append(y := x + 1)
        s.mean = np.mean(history[-2:])
        y *= 10

    for _ in range(3):
        yield f(X), s, history


def test_a_container_that_is_printed_too_late_is_refused():
    history = []

    def f(x):
        history.append(y := x + 1)
        print(history)
        y += 1

    with pytest.raises(opc.TraceError, match="by then has updated"):
        opc.jit(f)(X)
