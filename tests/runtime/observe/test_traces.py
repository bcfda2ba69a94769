"""The stored format, and `opc profile`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import opc
from opc.compiler.cli import main

VERSION1 = Path(__file__).with_name("version1.json")


def compare(*paths):
    return CliRunner().invoke(main, ["profile", "--compare", *map(str, paths)])


def command(folder, *words):
    return subprocess.run(
        [sys.executable, "-m", "opc", "profile", *words],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=120,
    )


def read(path):
    return json.loads(path.read_text("utf-8"))


@opc.jit
def first(x):
    return x * 2


@opc.jit
def second(x, k):
    return x + k


def record(path, k=1.0, extra=False, **options):
    """The fixture is this, with checksums."""
    x = np.arange(6, dtype="f4")
    second(first(x), k)
    with opc.profile(**options) as p:
        for number in range(2):
            with opc.tag("step"):
                x = second(first(x), k if number else 1.0)
        if extra:
            opc.negative(x)
    p.save(path)
    return path


def test_a_trace_has_slices_on_named_rows_and_a_memory_counter(put, device, tmp_path):
    name = 'ステップ "one" \\ \n \udc80'
    with opc.profile() as p, opc.tag(name):
        first(put(np.ones(1 << 13, "f4")))
    p.save(tmp_path / "t.json")
    assert "ステップ" in (tmp_path / "t.json").read_text("utf-8")
    trace = read(tmp_path / "t.json")
    assert (trace["otherData"]["format"], trace["otherData"]["version"]) == ("opc-trace", 1)
    entries = trace["traceEvents"]
    rows = {(x["pid"], x.get("tid")): x["args"]["name"] for x in entries if x["ph"] == "M"}
    (tag,), (kernel,) = ([x for x in entries if x.get("cat") == c] for c in ("tag", "kernel"))
    assert (tag["name"], tag["ph"], rows[tag["pid"], tag["tid"]]) == (name, "X", "MainThread")
    assert (kernel["name"], kernel["ph"], kernel["args"]["bytes"]) == ("first", "X", 1 << 16)
    assert rows[kernel["pid"], None] == device and (kernel["pid"], kernel["tid"]) in rows
    assert sum("cat" in x for x in entries) == len(p.events) + 1
    live = [x["args"]["live"] for x in entries if x["ph"] == "C" and x["pid"] == kernel["pid"]]
    assert max(live) == p.peaks[device].bytes >= live[0] + (1 << 15) and live[-1] == live[0]


def test_a_comparison_shows_time_memory_and_the_first_output_that_differs(tmp_path, line):
    a = record(tmp_path / "a.json", checksums=True)
    b = record(tmp_path / "b.json", 2.0, extra=True, checksums=True)
    rows = {row.split()[0]: row for row in compare(a, b).output.splitlines() if row}
    assert "%" in rows["second"] and "112 bytes" in rows["second"] and "new" in rows["negative"]
    assert rows["first"].startswith("first output to differ: out of second, call 2")
    assert line(second, "return") in rows["at"] and "cpu" in rows["peak"]
    assert "outputs: 4 agree" in compare(a, a).output
    plain = compare(a, record(tmp_path / "c.json", limit=3)).output
    assert "record with --checksums" in plain and "c.json dropped" in plain


def test_a_trace_of_version_1_is_read_and_is_still_what_is_written(tmp_path):
    def fields(path):
        trace = read(path)
        entries = {(x["ph"], x.get("cat"), *x, *x["args"]) for x in trace["traceEvents"]}
        return list(trace["otherData"]), entries

    now = record(tmp_path / "now.json", checksums=True)
    assert "outputs: 4 agree" in compare(VERSION1, now).output
    assert fields(now) == fields(VERSION1)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "not a whole opc trace"),
        (lambda text: "[]", "not a whole opc trace"),
        (lambda text: text.replace('"version":1', '"version":2'), "upgrade opc"),
        (lambda text: text.replace('"dur"', '"length"'), "malformed"),
        (None, "cannot read"),
    ],
)
def test_a_bad_trace_is_one_message(tmp_path, damage, message):
    if damage:
        (tmp_path / "bad.json").write_text(damage(VERSION1.read_text()))
    result = compare(VERSION1, tmp_path / "bad.json")
    assert result.exit_code == 1 and message in result.stderr


SCRIPT = """
import os, sys, threading, numpy as np, opc, neighbour
assert __name__ == "__main__"
print(sys.argv[1:])
os.chdir("/")
kept = [opc.negative(np.ones(4)) for _ in range(3)]
def late():
    threading.main_thread().join()
    opc.negative(np.ones(4))
threading.Thread(target=late).start()
"""


@pytest.mark.parametrize(
    ("ending", "status"), [("", 0), ("sys.exit(3)", 3), ("raise KeyError('planted')", 1)]
)
def test_a_script_runs_unchanged_and_leaves_a_trace_however_it_ends(tmp_path, ending, status):
    (tmp_path / "neighbour.py").touch()
    (tmp_path / "script.py").write_text(SCRIPT + ending)
    done = command(tmp_path, "script.py", "--rate", "2", "-o", "t.json", "--", "-o")
    assert (done.returncode, done.stdout) == (status, "['--rate', '2', '-o']\n"), done.stderr
    assert "negative" in done.stderr and "runpy" not in done.stderr
    assert ("KeyError: 'planted'" in done.stderr) == (status == 1)
    trace = read(tmp_path / "t.json")
    assert sum(x.get("cat") == "kernel" for x in trace["traceEvents"]) == 4
    assert [(x["line"][-11:], x["count"]) for x in trace["otherData"]["leaks"]] == [
        ("script.py:6", 2)
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "give a SCRIPT"),
        (["s.py", "--compare", "a", "b"], "give a SCRIPT"),
        (["missing.py", "-o", "t.json"], "no file missing.py"),
        (["s.py", "-o", "missing/t.json"], "cannot write"),
        (["s.py", "-o", "s.py"], "would replace"),
        (["s.py", "-o", "t.csv"], "opc writes a trace as .json or .trace"),
        (["s.py", "-o", "t.json.gz"], "would not be a .gz file"),
    ],
)
def test_a_mistake_is_found_before_the_script_runs(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    Path("s.py").write_text("open('ran', 'w')")
    result = CliRunner().invoke(main, ["profile", *words])
    assert result.exit_code and message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["s.py"]


@pytest.mark.full
def test_the_example_draws_the_pictures_of_the_manual(tmp_path):
    root = Path(__file__).parents[3]
    done = command(tmp_path, root / "examples" / "profiling.py")
    assert "5.24 MB leaked" in done.stdout, done.stderr
    drawn = sorted(path.name for path in tmp_path.iterdir())
    assert drawn == sorted(path.name for path in root.glob("docs/profile*.png"))
