import itertools
import re
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import opc
from opc.runtime.gpu import timing
from support import assert_same, normal, python

X = normal(64, 128)
NEGATE = opc.jit(lambda x: -x)


def of_kind(profile, kind):
    return [event for event in profile.events if event.kind == kind]


def test_each_kind_of_event_is_recorded_with_its_times(target, device):
    def shift(x):
        x[1:] = x[:-1] * 2

    began = time.monotonic()
    with opc.profile() as p:
        opc.jit(shift, target=target)(X.copy())
    ended = time.monotonic()
    assert {event.kind for event in p.events} == {"kernel", "compile", "alloc", "free", "copy"}
    assert all(began <= event.start <= event.end <= ended for event in p.events)
    assert {event.thread for event in p.events} == {threading.get_ident()}
    (kernel,) = of_kind(p, "kernel")
    assert (kernel.name, kernel.device) == ("shift", device) and kernel.duration > 0
    assert of_kind(p, "copy")[-1].bytes == X.nbytes
    assert {x.buffer for x in of_kind(p, "alloc")} == {x.buffer for x in of_kind(p, "free")}
    assert re.search(r"kernel +calls +time +moved +GB/s", str(p))
    assert re.search(r"shift.* 1 .*s .*kB +\d+\.\d +test_profile.py:\d+", str(p))


def test_bytes_moved_follow_the_sizes_of_each_call(put, target):
    def head(x, n):
        return opc.nn.glu(x[:n])

    program = opc.compile(head, "f32[m,2*h]", "int", target=target)
    with opc.profile() as p:
        program(put(X), 5)
        program(put(normal(3, 10)), 5)
        with opc.on_launch(lambda launch: None):
            program(put(X), 7)
    assert [x.bytes for x in of_kind(p, "kernel")] == [5 * 64 * 12, 3 * 5 * 12, 7 * 64 * 12]


def test_an_update_of_one_row_moves_one_row(put):
    @opc.jit
    def store(table, row):
        table[3] = row

    with opc.profile() as p:
        store(put(X), put(X[0]))
    assert sum(x.bytes for x in of_kind(p, "kernel")) == 2 * X[0].nbytes


def test_a_kernel_with_two_variants_of_its_loops_is_counted_once():
    program = opc.compile(lambda x: opc.nn.softmax(x[:256]), "f32[512,m]")
    with opc.profile() as p:
        program(normal(512, 16))
    assert [x.bytes for x in of_kind(p, "kernel")] == [2 * 256 * 16 * 4]


def test_a_compile_event_says_why():
    def scale(x, mode="a"):
        return x * factor

    f, factor = opc.jit(scale), 2
    with opc.profile() as p:
        f(X)
        f(X[:5])
        f(X[:7])
        f(X.astype("f8"))
        f(X, "b")
        factor = 3.5
        f(X, "b")
        opc.compile(scale, X)
    reasons = "first time", "axis 0 of x", "x changed in dtype", "changed", "factor", "opc.compile"
    for event, reason in zip(of_kind(p, "compile"), reasons, strict=True):
        assert event.name == "scale" and reason in event.reason and event.reason in str(p)
        assert event.line.startswith(__file__) and event.duration > 0


def test_a_devices_times_come_from_its_events_and_nothing_waits(monkeypatch):
    x = opc.to_device(X, "gpu-sim:64")
    with opc.profile() as p, opc.Stream(x.device) as stream:
        NEGATE(NEGATE(x))
        queued = time.monotonic()  # The simulator runs work only when something waits for it.
    first, second = of_kind(p, "kernel")
    assert queued < first.start < first.end <= second.start < second.end
    assert first.stream == second.stream == stream.handle

    monkeypatch.setattr(timing, "_MOST_PENDING", 8)
    with opc.profile() as p:
        for _ in range(50):
            NEGATE(x, out=x)
            assert len(x.device._clock._pending) < 8
    kernels = of_kind(p, "kernel")
    assert len(kernels) == 50
    assert all(a.start < a.end <= b.start for a, b in itertools.pairwise(kernels))


@pytest.mark.parametrize("x", [X[0], X], ids=["holding the GIL", "without it"])
def test_eight_threads_lose_and_double_nothing(put, target, x):
    x, start, calls = put(x), threading.Barrier(8), 2000 if target == "cpu" else 20
    NEGATE(x)

    def work(count):
        start.wait(60)
        for _ in range(count):
            NEGATE(x)
        return threading.get_ident(), count

    with opc.profile() as p, ThreadPoolExecutor(8) as pool:
        done = dict(pool.map(work, range(calls, calls + 8)))
    for kind in ("kernel", "alloc", "free"):
        assert Counter(event.thread for event in of_kind(p, kind)) == done, kind
    assert p.dropped == 0


def test_the_buffer_is_bounded_and_the_report_says_what_was_dropped(put):
    x, kept = put(X), []
    NEGATE(x)
    with opc.profile(limit=10) as p:
        for _ in range(30):
            with opc.tag("step"):
                kept.append(NEGATE(x))
    assert (len(p.events) + len(p.tags), p.dropped) == (10, 80)
    assert "80 events were dropped" in str(p)
    assert [leak.count for leak in p.leaks] == [29]


def test_profiles_may_nest_and_overlap(put):
    x, (a, b, c) = put(X), (opc.profile() for _ in range(3))
    with a:
        NEGATE(x)
        b.__enter__()
        with c:
            NEGATE(x)
        assert len(of_kind(a, "kernel")) == 2
    NEGATE(x)
    NEGATE(x)
    b.__exit__(None, None, None)
    assert [len(of_kind(p, "kernel")) for p in (a, b, c)] == [2, 3, 1]
    assert of_kind(a, "kernel")[1] == of_kind(b, "kernel")[0] == of_kind(c, "kernel")[0]


def test_a_tag_is_a_mark_or_a_range():
    with opc.tag("nobody is listening"), opc.profile() as p:
        opc.tag("mark")
        with opc.tag("range"):
            NEGATE(X)
    mark, span = p.tags
    (kernel,) = of_kind(p, "kernel")
    assert (mark.name, mark.duration, span.name) == ("mark", 0, "range")
    assert span.start <= kernel.start <= kernel.end <= span.end


def test_results_are_the_same_and_no_reference_leaks():
    f, x = opc.jit(lambda x: (x - x.mean(0), x[:0], x.sum())), normal(40, 24)
    expected = f(x)
    watched = x, f.programs[0].kernels[0], sys._getframe().f_code
    before = list(map(sys.getrefcount, watched))
    with opc.profile() as p:
        assert_same(f(x), expected)
        with opc.on_launch(lambda launch: launch.arguments):
            assert_same(f(x), expected)
    del p
    assert list(map(sys.getrefcount, watched)) == before


def test_a_fork_and_an_exit_with_everything_attached():
    done = python("""
import os, numpy as np, opc
f, x, seen = opc.jit(np.negative), np.ones(9), []
there = opc.to_device(x, "gpu-sim:32")
p, w, hook = opc.profile().__enter__(), opc.watch(there), opc.on_launch(seen.append)
kept = f(x), f(there)
if os.fork() == 0:
    f(x), opc.empty_cache(), w.remove(), p.__exit__(None, None, None)
    print(len(seen), sum(event.kind == "kernel" for event in p.events), flush=True)
else:
    assert os.wait()[1] == 0
    print(len(seen), sum(event.kind == "kernel" for event in p.events))
    f(there)
""")
    assert (done.stdout, done.stderr) == ("3 2\n2 2\n", "")


def test_misuse_is_an_error(tmp_path, monkeypatch):
    with pytest.raises(opc.Error, match="has not begun"):
        print(opc.profile())
    for limit in (0, 1.5, None):
        with pytest.raises(opc.DTypeError, match="positive number"):
            opc.profile(limit=limit)
    with pytest.raises(opc.DTypeError, match="string"):
        opc.tag(3)
    with opc.profile() as p:
        pass
    with pytest.raises(opc.Error, match="records once"), p:
        pass
    with pytest.raises(opc.Error, match="cannot write"):
        p.save(tmp_path / "missing" / "trace.json")
    with pytest.raises(opc.Error, match=r"cannot draw a \.doc"):
        p.plot(tmp_path / "picture.doc")
    monkeypatch.delitem(sys.modules, "opc.runtime.observe.plot")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(opc.Error, match=r"opc\[plot\]"):
        p.plot(tmp_path / "picture.png")
    assert not list(tmp_path.iterdir())


def test_the_picture_has_the_kernels_the_rows_and_the_curve(tmp_path):
    import matplotlib

    with opc.profile() as p, opc.tag("$\\oops$ 温度"):
        opc.negative(opc.to_device(X, "gpu-sim:32"))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        p.plot(tmp_path / "p.svg")
    texts = re.findall(r">([^<>]+)</text>", (tmp_path / "p.svg").read_text("utf-8"))
    assert {"negative", "null stream", "live memory", "$\\oops$ 温度"} <= set(map(str.strip, texts))
