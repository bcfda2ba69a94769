"""The commands, on programs with loops and branches."""

import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from opc.compiler.cli import main
from support.looping import HALVINGS, NEWTON

CHOICE = """
graph.func @choice(%x: f64[4096], %k: int as k) version 4 {
  %y = graph.for i < 5 carries %a = %x : f64[4096] {
    %b = graph.if that [k >= 99999] : f64[4096] {
      %sine = graph.sin %a : f64[4096]
      graph.yield %sine
    } else {
      %cosine = graph.cos %a : f64[4096]
      graph.yield %cosine
    }
    graph.yield %b
  }
  graph.return %y
}"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in {"newton": NEWTON, "halvings": HALVINGS, "choice": CHOICE}.items():
        Path(f"{name}.mlir").write_text(source)


def run(command):
    return CliRunner().invoke(main, command.split(), catch_exceptions=False)


def test_run_writes_a_late_result():
    np.save("x.npy", 3.0)
    assert run("run halvings.mlir x.npy -o y.npy").exit_code == 0
    assert np.load("y.npy").tolist() == [1.5, 0.75, 0.375]


def test_run_shows_the_programs_own_exception_and_its_line():
    np.save("x.npy", [2.0])
    done = run("run newton.mlir x.npy 1 -o y.npy")
    assert done.stderr == 'Error: ValueError: no */ "root" in 100%s\n  at newton.py:3\n'
    assert done.exit_code == 1 and not Path("y.npy").exists()


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("newton", ["while", "carried", "raise error", "if ["]),
        ("halvings", ["collect"]),
        ("choice", ["for i < 5", "then", "else", "either"]),
    ],
)
def test_a_drawing_has_a_cluster_for_each_loop_and_branch(name, labels):
    dot = run(f"explain {name}.mlir --dot").stdout
    assert all(f'label="{label}' in dot for label in labels), dot
    ends = {end for edge in re.findall(r"(\w+) -> (\w+)", dot) for end in edge}
    assert ends <= set(re.findall(r"(\w+) \[label", dot)) and "[style=dashed]" in dot


@pytest.mark.full
def test_bench_counts_each_kernels_launches():
    table = run("bench choice.mlir").stdout
    assert " x 5 " in table and "not run" in table and "NumPy" not in table
