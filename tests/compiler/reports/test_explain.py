"""What `explain` says and draws about kernels and their boundaries."""

import re

import numpy as np
from click.testing import CliRunner

import opc
from opc.compiler.cli import main


def softmax(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def scaled(x, b):
    return x * np.exp(np.sin(b))


def drawing(module, tmp_path):
    (path := tmp_path / "graph.mlir").write_text(module)
    result = CliRunner().invoke(main, ["explain", str(path), "--dot"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_a_drawing_has_a_cluster_for_each_kernel_and_an_edge_between_them(tmp_path):
    dot = drawing(opc.compile(scaled, "f32[2000,m]", "f32[m]").ir("graph"), tmp_path)
    first, second = re.findall(r"subgraph cluster_\d+ \{(.*?)\}", dot, re.S)
    assert "stored" in first
    stored = re.search(r'(v\d+) \[label="exp.*cylinder', first)[1]
    reader = re.search(r'(v\d+) \[label="multiply', second)[1]
    assert f"{stored} -> {reader}\n" in dot


def test_a_drawing_quotes_the_name_of_a_file(tmp_path):
    (path := tmp_path / 'a"\\N&lt;.py').write_text("def f(x):\n    return -x\n")
    result = CliRunner().invoke(main, ["explain", f"{path}:f", "--arg", "f32[n]", "--dot"])
    assert r'[label="negative\nf32[n]\na\"\\N&amp;lt;.py:2", shape=cylinder]' in result.stdout


def test_the_sweeps_of_a_row_count_its_bytes_once():
    report = opc.compile(softmax, "f32[n,64]").explain()
    assert "1 kernel, 512*n bytes moved, 0 bytes of workspace" in report
    assert f"max, subtract, exp  ({__file__}:{softmax.__code__.co_firstlineno + 1})" in report


def test_a_gather_counts_only_the_rows_that_it_picks():
    report = opc.compile(lambda x, at: x.take(at, 0), "f32[5000,64]", "i32[10]").explain()
    assert "x (2560 bytes)" in report


def test_each_kernel_that_another_waits_for_gives_the_reason_and_the_line():
    def centred(x):
        return x - x.mean(0).sum()

    *stored, _ = opc.compile(centred, "f32[2048,1024]").explain().split("\nkernel ")[1:]
    line = re.escape(f"{__file__}:{centred.__code__.co_firstlineno + 1}")
    assert stored
    for paragraph in stored:
        assert re.search(rf"apart  \S+ at {line} is stored: \w", paragraph)


def test_the_kernel_that_clears_a_histogram_is_explained():
    report = opc.compile(lambda x: np.bincount(x, minlength=9), "i32[n]").explain()
    assert "updates parts of out, which must be filled first" in report
