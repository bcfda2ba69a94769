import gc
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opc
from support import assert_same, normal, python

X = normal(40, 24)


def centre(x, k):
    means = x.mean(0)
    return (x - means) * k


CENTRE, NEGATE = opc.jit(centre), opc.jit(lambda x: -x)


def host(x):
    return x.numpy() if isinstance(x, opc.DeviceArray) else x


def test_a_hook_sees_each_kernel_with_its_lines_and_place(put, device, line):
    x, seen = put(X), []
    with opc.on_launch(lambda a: seen.append(("in", a)), lambda a: seen.append(("out", a))):
        CENTRE(x, 2.0)
    CENTRE(x, 2.0)
    names = [kernel.name for kernel in opc.compile(centre, x, 2.0).kernels]
    assert len(names) > 1
    assert [(when, a.name) for when, a in seen] == [(w, n) for n in names for w in ("in", "out")]
    last = seen[-1][1]
    assert line(centre, "return") in last.lines and line(centre, "x.mean") in seen[0][1].lines
    assert (last.device, last.thread) == (device, threading.get_ident())
    assert last.stream == (None if device == "cpu" else 0)
    assert last.grid[0] >= 1 and (last.grid[1] == 1) == (device == "cpu")
    assert {"x", "k"} < set(last.reads) and last.writes == ("out",)


def test_arguments_may_be_kept_and_temporaries_have_their_shapes(put, target):
    program, seen = opc.compile(centre, "f32[n,m]", "float", target=target), []
    with opc.on_launch(after=seen.append):
        result = host(program(put(X), 2.0))
    for _ in range(3):  # These would reuse the memory if it had been let go.
        program(put(X + 9), 3.0)
    gc.collect()
    arguments = dict(seen[-1].arguments)
    assert arguments.pop("k") == 2.0
    assert_same([host(arguments.pop("x")), host(arguments["out"])], [X, result])
    with pytest.raises(opc.ShapeError, match="read-only"):
        NEGATE(put(X), out=arguments.pop("out"))
    (partials,) = (host(seen[0].arguments[name]) for name in seen[0].writes)
    assert partials.shape == (2, 24)
    np.testing.assert_allclose(partials.sum(0), X.sum(0), atol=1e-4)


def test_before_sees_the_old_contents_and_after_the_new(put):
    x, seen = put(X), []

    def look(launch):
        seen.append(host(launch.arguments["out"]).copy())

    with opc.on_launch(look, look):
        NEGATE(x, out=x)
    assert_same(seen, [X, -X])


def test_a_launch_is_reported_once_however_it_is_reached(put, target, tmp_path):
    program, x = opc.compile(opc.negative, "f32[n,m]", target=target), put(X)
    program.save(tmp_path / "p.opc")
    ways = [
        NEGATE,
        program,
        opc.load(tmp_path / "p.opc"),
        opc.negative,
        opc.jit(lambda x: NEGATE(x)),
        lambda x: program._call_flat([x]),
        lambda x: program(X),
        lambda x: NEGATE(x, out=x),
    ]
    for way in ways:
        seen = []
        with opc.on_launch(after=seen.append), opc.profile() as p:
            way(x)
        assert len(seen) == sum(event.kind == "kernel" for event in p.events) == 1


def test_a_hooks_own_launches_are_hidden_but_not_another_threads(put):
    x, seen, results = put(X), [], []

    def hook(launch):
        seen.append(launch.thread)
        results.append(host(NEGATE(x)))
        if len(seen) == 1:
            with ThreadPoolExecutor(1) as pool:
                seen.append(pool.submit(lambda: (NEGATE(x), threading.get_ident())).result(60)[1])

    with opc.on_launch(hook), opc.profile() as p:
        NEGATE(x)
    assert seen[0] == threading.get_ident() and seen[1:] == [seen[2]] * 2
    assert [event.kind for event in p.events if event.kind in ("kernel", "copy")] == ["kernel"] * 2
    assert_same(results, [-X, -X])


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_hook_that_raises_ends_its_call_and_no_other(put, when):
    x, seen = put(X), []

    def hook(launch):
        seen.append(launch.name)
        if len(seen) == 1:
            raise KeyError("planted")

    expected = host(CENTRE(x, 2.0))
    with opc.on_launch(**{when: hook}):
        with pytest.raises(KeyError, match="planted"):
            CENTRE(x, 2.0)
        assert len(seen) == 1
        assert_same(host(CENTRE(x, 2.0)), expected)
    assert seen[1] == seen[0] and len(seen) > 2


def test_hooks_may_come_and_go_during_a_launch():
    seen = []

    def swap(launch):
        first.remove()
        added.append(opc.on_launch(lambda launch: seen.append("second")))

    added, first = [], opc.on_launch(swap, lambda launch: seen.append("first"))
    CENTRE(X, 2.0)
    NEGATE(X)
    added[0].remove()
    added[0].remove()
    assert seen == ["first", "second"]


def test_a_hook_sees_the_stream_and_may_read_on_another():
    x, seen = opc.to_device(X, "gpu-sim:64"), []

    def read(launch):
        with opc.Stream(x.device):
            seen.append((launch.stream, launch.arguments["out"].numpy()))

    with opc.on_launch(after=read), opc.Stream(x.device) as stream:
        NEGATE(x)
    assert seen[0][0] == stream.handle
    assert_same(seen[0][1], -X)


def test_eight_threads_each_see_their_own_launches(put):
    x, seen, start = put(X), [], threading.Barrier(8)

    def work(count):
        start.wait(60)
        for _ in range(count):
            NEGATE(x)
        return threading.get_ident(), count

    hook = opc.on_launch(after=lambda launch: seen.append((launch.thread, threading.get_ident())))
    with hook, ThreadPoolExecutor(8) as pool:
        done = dict(pool.map(work, range(20, 28)))
    assert Counter(seen) == {(thread, thread): count for thread, count in done.items()}


@pytest.mark.parametrize("arguments", [{}, {"before": 3}, {"after": "print"}])
def test_a_hook_must_be_a_function(arguments):
    with pytest.raises(opc.DTypeError, match="function"):
        opc.on_launch(**arguments)


def test_a_loaded_program_is_observed_without_the_compiler(tmp_path):
    opc.compile(centre, "f32[n,m]", "float").save(tmp_path / "p.opc")
    python(f"""
import sys, numpy as np, opc
assert not any("observe" in name for name in sys.modules)
f, x, seen = opc.load({str(tmp_path / "p.opc")!r}), np.ones((4, 4), "f4"), []
with opc.profile() as p, opc.on_launch(seen.append), opc.watch(x) as w, opc.check_numerics():
    f(x, 2.0, out=x)
p.save({str(tmp_path / "t.json")!r})
assert len(seen) == len(f.kernels) and w.changes[0].kernel == seen[-1].name and "centre" in str(p)
assert "xdsl" not in sys.modules
""")
