"""The tools, on programs with loops and branches."""

import json

import numpy as np
import pytest

import opc
from opc.runtime.observe.compare import compare
from support.looping import HALVINGS, NEWTON
from support.plans import Mode, run_plan

DECAY = """
graph.func @decay(%x: f64[n], %k: int as k) version 4 {
  %last, %all = graph.for i < k carries %a = %x : f64[n], f64[k, n] {
    %one = graph.full value 1.0 : f64[n]
    %less = graph.subtract %a, %one : f64[n] loc("decay.py":2:1)
    %log = graph.log %less : f64[n] loc("decay.py":3:1)
    %is_safe = graph.greater %less, %one : bool[n]
    %safe = graph.where %is_safe, %log, %one : f64[n] loc("decay.py":4:1)
    %root = graph.sqrt %less : f64[n] loc("decay.py":5:1)
    %row = graph.add %safe, %root : f64[n] loc("decay.py":6:1)
    graph.yield %less, %row
  }
  graph.return %last, %all
}"""


def test_check_numerics_follows_a_nan_back_through_a_loop(target):
    program, x = opc.compile(DECAY, target=target), np.array([9.0, 3.0])
    with opc.check_numerics():
        assert np.isfinite(program(x, 3)[1]).all()  # It discards an infinity.
        assert np.isnan(program(x * np.nan, 3)[1]).all()
        with pytest.raises(opc.NumericsError, match=r"\[3, 1\]: sqrt\(-1.0\) gave nan\n") as caught:
            program(x, 5)
    assert (caught.value.operation, caught.value.line) == ("sqrt", "decay.py:5")


@pytest.mark.full
def test_check_numerics_gives_up_following_a_long_loop():
    program = opc.compile(DECAY)
    with opc.check_numerics(), pytest.raises(opc.NumericsError, match="too long for opc to say"):
        program(np.array([999_000.0]), 1_000_000)


def test_check_numerics_reads_a_late_result(target):
    source = HALVINGS.replace("graph.yield %more, %next, %next", "graph.yield %more, %next, %bad")
    source = source.replace("%more =", "%less = graph.subtract %next, %half : f64[]\n%more =")
    source = source.replace("%more =", "%bad = graph.log %less : f64[]\n%more =")
    program = opc.compile(source, target=target)
    with opc.check_numerics(), pytest.raises(opc.NumericsError, match=r"out\[2\]: log\(-0.125\)"):
        program(np.array(3.0))


def test_a_trace_and_its_comparison_count_every_launch(target, tmp_path):
    run_plan(np.zeros(1, int), Mode.REPEAT, target=target)
    for name, start, count in [("a", 0, 9), ("b", 1, 8)]:  # They end with the same number.
        with opc.profile(checksums=True) as profile:
            run_plan(np.array([start]), Mode.REPEAT, count, target=target)
        profile.save(tmp_path / name)
    entries = json.loads((tmp_path / "a").read_text())["traceEvents"]
    assert [x["args"]["count"] for x in entries if x["name"] == "add"] == [10]
    report = compare(tmp_path / "a", tmp_path / "b")
    assert "10 -> 9" in report and "first output to differ: x of add" in report


def test_a_hook_sees_each_launch_under_its_own_name(target):
    program, seen = opc.compile(NEWTON.replace("[n]", "[40000]"), target=target), []
    x = np.full(40000, 1e4)
    with opc.on_launch(after=lambda launch: seen.append((launch.name, dict(launch.arguments)))):
        assert (program(x, 50) == 100).all()
    with opc.profile() as profile:
        program(x, 50)
    counts = {x.name: x.count for x in profile.events if x.kind == "kernel"}
    assert counts == {name: [name for name, _ in seen].count(name) for name, _ in seen}
    assert max(counts.values()) > 5


def test_a_watch_lists_a_kernels_changes_in_one_call_once(target, put, tmp_path):
    source = """graph.func @double(%x: f64[40000]) version 4 {
      %y = graph.for i < 5 carries %a = %x : f64[40000] {
        %most = graph.reduce %a kind "max" axes [0] : f64[1]
        %b = graph.add %a, %most : f64[40000]
        graph.yield %b
      }
      graph.return %y updates [0]
    }"""
    program, x = opc.compile(source, target=target), put(np.ones(40000))
    with opc.watch(x, dump=tmp_path) as watch:
        program(x), program(x)
    assert [(np.load(each.path)[0], each.count) for each in watch.changes] == [(32, 5), (1024, 5)]
    assert ", 5 times" in str(watch)
