"""A call that leaves its script after an effect goes on in another, which may be unlike it."""

import io
import itertools

import numpy as np

import opc
from support import assert_same
from support.scenarios import Box, X, like_plain


@like_plain
def test_an_update_is_made_by_numpy_or_by_a_kernel_and_not_both(jit):
    m = Box(w=np.full(3, 8.0), checks=True, log=[])

    @jit
    def f(x):
        m.w *= 0.5
        m.log.append(m.w.sum())
        if m.checks and m.w.max() > 100:
            raise ValueError
        return m.w * x

    for m.checks in (True, False, False, True, False):
        yield f(X), m.w, len(m.log)


@like_plain
def test_a_size_is_written_once_whether_it_is_static_or_not(jit):
    out, flags = io.StringIO(), itertools.cycle([1, 1, 0, 0, 0])

    @jit
    def f(x):
        print(f"batch of {x.shape[0]}")
        out.write(f"{x.shape[0]};")
        return x + 1 if next(flags) else x - 1

    for n in (3, 4, 3, 3, 3, 5, 4, 3, 6):
        yield f(np.ones(n)), out.getvalue()


@like_plain
def test_a_shuffle_reaches_the_array_that_is_used(jit):
    rng, m = np.random.default_rng(0), Box()

    @jit
    def f(x):
        order = np.arange(x.shape[0])
        rng.shuffle(order)
        return x[order] if m.flag else -x[order]

    for m.flag, n in ((True, 5), (True, 4), (False, 5), (False, 5), (False, 4), (True, 5)):
        yield f(np.arange(float(n)))


def test_a_pullback_sees_the_shuffle_though_only_its_forward_pass_is_symbolic():
    rng = np.random.default_rng(0)

    def f(x):
        order = np.arange(x.shape[0])
        rng.shuffle(order)
        return x * order

    opc.vjp(f, np.ones(4))
    y, pullback = opc.vjp(f, np.ones(9))
    assert_same(pullback(np.ones(9))[0], y)


@like_plain
def test_a_read_before_an_effect_is_not_made_after_it(jit):
    p, m = np.ones(3), Box(checks=True, step=0.0)
    steps = (np.add(p, m.step, out=p) is None for _ in itertools.count())

    @jit
    def f(x):
        a = p * 2
        next(steps)
        return x if m.checks and a[0] > 100 else a + x

    for m.checks, m.step in ((True, 0.0), (True, 1.0), (False, 1.0), (False, 1.0)):
        yield f(X)


def test_paths_that_alternate_stop_being_traced():
    m, rng = Box(w=np.ones(3), checks=False), np.random.default_rng(0)

    @opc.jit
    def f(x):
        m.w *= 0.5
        x = x + rng.random()
        return x if m.checks and m.w.max() > 100 else x * m.w

    counts = []
    for k in range(16):
        m.checks = k % 2 == 1
        f(np.ones(3))
        counts.append(f._compilations)
    assert counts[5] == counts[-1] and (m.w == 0.5**16).all()
