import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import opc
from opc.compiler.cli import main
from support import assert_same, normal

GLU = "opc.nn:glu_backward --arg f32[n,h]:strided --arg f32[n,2*h]:strided"
MODEL = """
import numpy as np
def scaled(x, k, *, mode="plain"):
    return x * k if mode == "plain" else -x
def two(x):
    return x + 1, {"file": x * 2}
def branch(x):
    return x if x[0, 0] else -x
def clash(x):
    return {"a_b": x, "a": {"b": x}}
def typo(x):
    return y
def amplified(x, k):
    return x * k if k >= 1 else x
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    np.save("g.npy", np.ones((1, 4, 6), np.float32))
    np.save("x.npy", normal(2, 4, 6))
    Path("model.py").write_text(MODEL)


def run(command, stdin=None):
    result = CliRunner().invoke(main, command.split(), input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def glu_backward(g, x, axis):
    value, gate = np.split(x, 2, axis)
    s = 1 / (1 + np.exp(-gate))
    return np.concatenate([g * s, g * s * value * (1 - s)], axis)


def test_glu_backward_and_add_run_on_files():
    g, x = np.load("g.npy"), np.load("x.npy")
    run("run opc.nn:glu_backward g.npy x.npy --static axis=0 -o dx.npy")
    np.testing.assert_allclose(np.load("dx.npy"), glu_backward(g, x, 0), 1e-5)
    run("run opc:add x.npy g.npy -o sum.npy")
    assert_same(np.load("sum.npy"), x + g)


def test_emitted_graph_text_runs_on_other_sizes_and_layouts():
    Path("glu.mlir").write_text(run(f"emit {GLU} --stage graph"))
    g, x = normal(5, 19), np.asfortranarray(normal(5, 38))
    np.save("g.npy", g)
    np.save("x.npy", x)
    run("run glu.mlir g.npy x.npy -o dx.npy")
    np.testing.assert_allclose(np.load("dx.npy"), glu_backward(g, x, -1), 1e-5, 1e-6)


def test_numbers_statics_and_several_results():
    x = np.load("x.npy")
    run("run model.py:scaled x.npy -1.5 -o y.npy")
    assert_same(np.load("y.npy"), x * -1.5)
    run("run model:scaled x.npy 2 --static mode=negated -o y.npy")
    assert_same(np.load("y.npy"), -x)
    run("run model.py:two x.npy -o y.npz")
    with np.load("y.npz") as results:
        assert_same([results["arr_0"], results["arr_1_file"]], [x + 1, x * 2])


def test_a_link_or_a_pipe_is_written_through_and_not_replaced():
    Path("link.npy").symlink_to("real.npy")
    run("run opc:positive x.npy -o link.npy")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    run("run opc:positive x.npy -o pipe")
    assert os.read(reader, 9999) == Path("real.npy").read_bytes() == Path("x.npy").read_bytes()
    os.close(reader)
    assert Path("link.npy").is_symlink() and Path("pipe").is_fifo()


def test_emit_needs_no_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    assert "opc_exp_f32x4" in run(f"emit {GLU} --target cpu:aarch64")
    assert "graph.fusion" in run(f"emit {GLU} --stage fused")
    assert "1 kernel, 20*h*n bytes moved" in run(f"explain {GLU}")


def test_opt_one_pass_at_a_time_gives_what_the_pipeline_does():
    module = run(f"emit {GLU} --stage graph")
    listed = run("opt --help").partition("pipeline:")[2].partition("Passes for GPUs")[0]
    for name in (line.split()[0] for line in listed.splitlines() if line[2:3].strip()):
        module = run(f"opt - -p {name} --target cpu:x86-64-v3", module)
    assert module == run(f"emit {GLU} --stage kernel --target cpu:x86-64-v3")


def test_stock_xdsl_opt_finds_the_dialects_and_passes():
    Path("glu.mlir").write_text(run(f"emit {GLU} --stage graph"))
    passes = (
        'decompose,simplify,fuse,fold-views,coalesce,schedule{target="cpu:aarch64"},plan-memory'
    )
    tool = [Path(sys.executable).with_name("xdsl-opt")]
    generic = subprocess.check_output(
        [*tool, "glu.mlir", "-p", passes, "--print-op-generic"], text=True
    )
    assert '"kernel.for"' in generic
    assert "lanes 4" in run("opt -", generic)


def test_bench_shows_each_kernel_beside_numpy_and_the_floor():
    table = run("bench opc.nn:glu --arg f32[64,2*h]")
    assert all(word in table for word in ("h = 1024", "786,432", "floor", "NumPy"))


def test_bench_passes_a_number_that_takes_the_branch_that_was_traced():
    assert "all kernels" in run("bench model.py:amplified --arg f32[8] --arg float")


def test_doctor_says_what_it_found_and_what_is_missing(monkeypatch):
    assert all(word in run("doctor") for word in ("C compiler", "cache", "threads"))
    monkeypatch.setenv("CC", "no-such-cc")
    result = CliRunner().invoke(main, ["doctor"])
    assert result.exit_code == 1 and "install" in result.stdout


def test_the_installed_command_has_a_version():
    tool = Path(sys.executable).with_name("opc")
    assert subprocess.check_output([tool, "--version"], text=True) == f"opc {opc.__version__}\n"


@pytest.mark.parametrize("command", ["", *main.commands])
def test_each_help_shows_an_example(command):
    assert f"opc {command}" in run(f"{command} --help").partition("Example:")[2]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run opc:add x.npy missing.npy", "cannot read missing.npy: No such file"),
        ("run opc:add x.npy cut.npy", "cut.npy is not a whole .npy file"),
        ("run opc:add x.npy empty.npy", "empty.npy is not a whole .npy file"),
        ("run opc:add x.npy model.py", "model.py is in no format that opc reads"),
        ("run opc:add x.npy pickled.npy", "pickled.npy is not a whole .npy file of numbers"),
        ("run opc:add x.npy", "add needs x2 too"),
        ("run opc:exp x.npy x.npy", "takes 1 argument"),
        ("run opc.nn:glu g.npy --static axis=0", "is odd"),
        ("run opc.nn:glu g.npy --static axis", "has no value"),
        ("run opc.nn:glu g.npy --static dim=0", "no parameter 'dim'"),
        ("run opc:exp x.npy --target gpu", "no target 'gpu'"),
        ("run opc:exp x.npy --statik k=1", "No such option"),
        ("run .model:two x.npy", "relative name"),
        ("run opc:astype x.npy --static dtype=i8", "write int8"),
        ("run model.py:clash x.npy -o y.npz", "both be named a_b"),
        ("run model.py x.npy", "names no function"),
        ("run nowhere.py:f x.npy", "no file nowhere.py"),
        ("run nowhere:f x.npy", "cannot import nowhere"),
        ("run model.py:three x.npy", "it defines scaled, two"),
        ("run model.py:np x.npy", "compiles a function, not a module"),
        ("run model.py:two x.npy", "use -o y.npz"),
        ("run model.py:branch x.npy", "model.py:8"),
        ("run model.py:typo x.npy", "NameError: name 'y' is not defined"),
        ("run broken.py:f x.npy", "broken.py:1"),
        ("run broken.mlir x.npy", "malformed IR at broken.mlir:1"),
        ("run nowhere.mlir x.npy", "cannot read nowhere.mlir"),
        ("run opc:exp x.npy -o nowhere/y.npy", "cannot write"),
        ("emit opc:exp --arg f32[n", "not a spec"),
        ("opt glu.mlir -p fuze", "no pass 'fuze'"),
        ("opt glu.mlir -p fuse", "run decompose"),
        ("opt glu.mlir -p schedule", "reads stage kernel"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_no_file(command, message):
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-9])
    Path("empty.npy").touch()
    Path("broken.py").write_text("def f(:")
    Path("broken.mlir").write_text("graph.func @f(%x: f32[n) {")
    Path("glu.mlir").write_text(run(f"emit {GLU} --stage graph"))
    np.save("pickled.npy", np.array([None]), allow_pickle=True)
    before = set(Path().iterdir())
    output = ["-o", "y.npy"] if command.startswith("run") and " -o " not in command else []
    result = CliRunner().invoke(main, [*command.split(), *output], catch_exceptions=False)
    assert (result.exit_code > 0, result.stdout) == (True, "")
    assert message in result.stderr and result.stderr.count("Error:") - ("Error" in message) <= 2
    assert set(Path().iterdir()) - {Path("__pycache__")} == before


def test_a_file_with_a_nul_gets_one_message(tmp_path):
    (path := tmp_path / "binary.py").write_bytes(b"x = 1\0")
    result = CliRunner().invoke(main, ["emit", f"{path}:f"], catch_exceptions=False)
    assert result.exit_code and "null bytes" in result.stderr and "None" not in result.stderr
