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
    first, second = re.findall(r"subgraph cluster_\d \{(.*?)\}", dot, re.S)
    assert "kernel scaled_0" in first
    assert "stored" in first
    stored = re.search(r'(v\d+) \[label="exp.*cylinder', first)[1]
    reader = re.search(r'(v\d+) \[label="multiply', second)[1]
    assert f"{stored} -> {reader}\n" in dot


def test_a_drawing_quotes_the_name_of_a_file(tmp_path):
    (path := tmp_path / 'a"\\N&lt;.py').write_text("def f(x):\n    return -x\n")
    result = CliRunner().invoke(main, ["explain", f"{path}:f", "--arg", "f32[n]", "--dot"])
    assert r'[label="negative\nf32[n]\na\"\\N&amp;lt;.py:2", shape=cylinder]' in result.stdout
