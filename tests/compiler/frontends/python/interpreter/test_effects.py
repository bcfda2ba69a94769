"""Native code that is not known to be pure runs just as often as in the plain function."""

import contextlib
import io
import itertools
import json
import logging
import random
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
