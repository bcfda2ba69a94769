"""Locks, context managers and `finally` blocks hold for just what they enclose."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opc
from support import assert_same
from support.scenarios import Box, X, like_plain, outcome

pytestmark = pytest.mark.every_target(sampled=True)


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
            return np.poly(x)

    with pytest.raises(opc.TraceError):
        opc.jit(f)(X)
    assert not lock.locked()


def test_no_lock_is_held_across_an_effect():
    barrier = threading.Barrier(2, timeout=60)
    f = opc.jit(lambda x: x + barrier.wait())
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            assert sorted(y[0] for y in pool.map(f, [X, X])) == [1, 2]
    assert len(f.programs) == 1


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


def test_a_call_that_is_rejected_leaves_each_scope():
    lock, s = threading.RLock(), Box(w=np.ones(3))

    @opc.jit
    def f(x):
        with lock, lock, np.printoptions(precision=2):
            s.w += x
            print(x)
        return np.roots(x) if s.branches else -x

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
