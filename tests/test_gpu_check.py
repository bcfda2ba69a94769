"""`make gpu-check` and its benchmark, on the simulators."""

import dataclasses
import io
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import opc
from benchmarks import gpu, gpu_cases, gpu_check
from benchmarks.gpu_report import ROOT, Report, without_private_paths
from opc.runtime import tree
from opc.runtime.gpu import rocm
from support import python

PRODUCTS = ["matmul_bf16", "matmul_f16", "causal_attention", "causal_attention_backward"]


def command(report, *arguments):
    return [sys.executable, "-m", "benchmarks.gpu_check", "--report", report, *arguments]


def summary(report):
    lines = report.read_text().partition("== summary\n")[2].splitlines()
    return [line.partition(",")[0] for line in lines]


@pytest.mark.full
@pytest.mark.parametrize("target", ["gpu-sim:32", "gpu-sim:64"])
def test_the_check_runs_each_step_in_order_and_quotes_no_speed_for_a_simulator(target, tmp_path):
    report, tests = tmp_path / "report.txt", "tests/runtime/gpu/test_streams.py"
    done = subprocess.run(
        command(report, "--target", target, tests), cwd=ROOT, capture_output=True, text=True
    )
    text = report.read_text()
    assert done.returncode == 0, done.stdout
    in_order = "commit: ", "driver: ", "GLU backward", f"PASSED {tests}", "PyTorch is not run"
    assert re.search(".*".join(in_order), text, re.S)
    assert re.findall(r"(\w+) +S +right", text) == gpu_check.WORKLOADS
    assert not re.search(r"GB/s|FLOP|\bus\b|of a copy", text) and str(ROOT) not in text


def test_with_no_such_device_the_report_says_why(tmp_path):
    report = tmp_path / "report.txt"
    done = subprocess.run(command(report, "--target", "cuda:sm_11"), cwd=ROOT, capture_output=True)
    assert done.returncode == 1 and re.search("no driver|no device", report.read_text())
    assert summary(report)[:2] == ["device: FAILED with status 1", "first kernel: not run"]


@pytest.mark.full
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_check_leaves_what_it_had_found(number, tmp_path):
    report = tmp_path / "report.txt"
    arguments = command(report, "--target", "gpu-sim:32")
    with subprocess.Popen(arguments, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if "session starts" in line)
        assert "matches NumPy" in report.read_text()
        process.send_signal(number)
        process.communicate()
    assert process.returncode == 1
    assert summary(report)[1:] == [
        "first kernel: passed",
        "tests: interrupted",
        "benchmark: not run",
    ]


@pytest.mark.parametrize(
    ("code", "seconds", "outcome"),
    [
        ("import os; os.kill(os.getpid(), 9)", 60, "FAILED with signal 9"),
        ("import time; time.sleep(60)", 1, "STOPPED at its time limit"),
    ],
)
def test_a_step_that_crashes_or_hangs_is_reported(code, seconds, outcome):
    report = Report(file := io.StringIO())
    assert not report.step("step", ["-S", "-c", f"print('so far'); {code}"], seconds)
    assert "so far" in file.getvalue() and report.outcomes["step"].startswith(outcome)


@pytest.mark.parametrize(
    ("line", "public"),
    [
        (f'File "{ROOT}/opc/nn.py", line 3', 'File "opc/nn.py", line 3'),
        ("in /home/ada lovelace/secret/x.py:3", "in .../x.py:3"),
        ("../../data/ada/env/libcuda.so.1: bad", ".../libcuda.so.1: bad"),
        ("PosixPath('/scratch/pytest-of-ada')", "PosixPath('.../pytest')"),
        ("/opt/rocm/lib/libhiprtc.so.7 at 9 GB/s", "/opt/rocm/lib/libhiprtc.so.7 at 9 GB/s"),
        ("tests/passes/gpu/test_plans.py::test", "tests/passes/gpu/test_plans.py::test"),
    ],
)
def test_a_report_has_no_private_path(line, public, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada lovelace")
    assert without_private_paths(line) == public


@pytest.mark.full
def test_the_slice_needs_only_the_packages_that_the_check_installs():
    extras = {re.split(r"[^\w-]", each)[0] for each in gpu_check._extra("test")}
    absent = [name.replace("-", "_") for name in extras.difference(gpu_check.SLICE_NEEDS)]
    arguments = ["--collect-only", "--target", "gpu-sim:32", *gpu_check.SLICE]
    code = f"import pytest, sys; sys.modules.update(dict.fromkeys({absent}))\n"
    done = subprocess.run(
        [sys.executable, "-c", f"{code}sys.exit(pytest.main({arguments}))"],
        cwd=ROOT,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:]


@pytest.mark.full
def test_a_short_run_takes_two_cases_of_a_test_and_skips_them_when_its_time_is_up():
    test = f"{__file__}::test_a_report_has_no_private_path"
    arguments = [sys.executable, "-m", "pytest", "--cases=2", "--seconds=0", test]
    assert " 2 skipped in " in subprocess.check_output(arguments, cwd=ROOT, text=True)


@pytest.mark.full
def test_amds_own_library_gives_the_report_its_version():
    folder = rocm.installations()[0] / "lib"
    code = """if True:
        import opc
        from benchmarks.gpu_first import _driver, targets
        opc.devices()
        print(_driver(targets.parse("hip")))"""
    preload = [*folder.glob("libstdc++.so.6"), *folder.glob("libamdhip64.so.[0-9]")]
    said = python(code, LD_PRELOAD=" ".join(map(str, preload)), PYTHONPATH=str(ROOT)).stdout
    assert re.search(r"libamdhip64\.so.*, version [1-9]\d{7}" if preload else "unknown", said)


def test_another_environments_pytorch_comes_after_our_own_packages(monkeypatch, tmp_path):
    (package := tmp_path / "torch/__init__.py").parent.mkdir()
    package.touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(gpu_check, "find_spec", lambda _: None)
    gpu_check._borrow_packages(sys.executable)
    *own, borrowed = os.environ["PYTHONPATH"].split(os.pathsep)
    assert Path(borrowed) == tmp_path and str(Path(np.__file__).parents[1]) in own


@pytest.mark.parametrize("name", PRODUCTS[1:])
def test_the_check_of_a_product_notices_one_row_that_is_a_tenth_off(name):
    case = gpu_cases.make(name, "S")
    results = opc.jit(case.own)(*case.arrays)
    assert case.is_right(results, False)
    _, last = list(tree.leaves(results))[-1]
    last[..., 3, :] *= 1.1
    assert not case.is_right(results, False)


def test_a_wrong_result_fails_the_benchmark_but_later_rows_still_run(monkeypatch):
    right = gpu_cases.make("add", "S")
    wrong = dataclasses.replace(right, own=lambda a, b: a - b)
    monkeypatch.setattr(gpu_cases, "make", lambda name, _: wrong if name == "adam" else right)
    result = CliRunner().invoke(gpu.main, ["adam", "add", "--sizes=S", "--target=gpu-sim:64"])
    assert result.exit_code == 1
    assert re.findall(r"(\w+) +S +(\w+)", result.stdout) == [("adam", "WRONG"), ("add", "right")]


@pytest.mark.parametrize(
    ("name", "share", "native", "compiled", "verdict"),
    [
        ("add", 0.9, "", 1.1, "met"),
        ("add", 0.9, "", 0.9, "missed"),
        ("add", 0.8, "", "", "missed"),
        ("add", 0.9, 2.0, "failed", "?"),
        ("matmul_f16", 0.1, 0.6, "", "met"),
        ("matmul_f16", 0.1, 0.4, "", "missed"),
        ("causal_attention", 0.1, 0.4, 2.0, ""),
    ],
)
def test_a_goal_is_met_only_beside_the_peer_that_it_names(name, share, native, compiled, verdict):
    assert gpu._verdict(gpu_cases.make(name, "S"), 1.0, share, native, compiled) == verdict


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")  # PyTorch's.
def test_each_engine_is_checked_and_timed(capsys):
    """The simulator and PyTorch's CPU stand in for a GPU."""
    import torch

    table = gpu.Table(opc.devices("gpu-sim:64")[0], gpu.Peer(torch, "cpu"), is_timed=True)
    table.start()
    assert all(table.add(name, "S") for name in ["glu_backward_add", *PRODUCTS])
    rows = capsys.readouterr().out.partition("goal\n")[2].splitlines()
    assert [len(re.findall(r"\d+\.\d", row)) for row in rows] == [3, 3, 3, 4, 4], rows
