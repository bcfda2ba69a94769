"""Native code that is not known to be pure runs just as often as in the plain function."""

import io
import itertools
import json
import logging
import os
import queue
import random
import statistics
import struct
import time
import warnings

import numpy as np
import pytest

import opc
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


def test_an_effect_that_would_be_out_of_order_is_refused():
    s = Box(m=X)
    it = (s.m for _ in itertools.count())

    def f(x):
        s.m = x * 2
        return x + next(it)

    with pytest.raises(opc.TraceError, match=r"(?s)next\(it\) has no value.*return x \+ next"):
        opc.jit(f)(X)
    assert s.m is X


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


def test_a_clause_for_floating_point_errors_is_refused():
    def f(x):
        try:
            with np.errstate(all="raise"):
                return np.log(x)
        except FloatingPointError:
            return x

    with pytest.raises(opc.TraceError, match="no FloatingPointError"):
        opc.jit(f)(X)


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
