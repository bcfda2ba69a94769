"""No command writes over what it reads, or one format under another's suffix."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file

import opc
from opc.compiler.cli import main
from support import assert_same, normal

X = normal(3, 5)
MODEL = """
import numpy as np
def f(x):
    return x + 1
def weighted(x):
    return x * np.load("w.npy")
def several(x):
    return {"transposed": x.T, "sum": x[0, 0] + 1, "half": x.astype("bfloat16"), "none": x[:0]}
def reserved(x):
    return {"__metadata__": x}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("m.py").write_text(MODEL)
    Path("f.mlir").write_text("graph.func @f(%x: f32[n, m]) {\n  graph.return %x\n}")
    np.save("x.npy", X)
    np.save("w.npy", X)
    np.savez("both.npz", x=X, y=X)
    yield
    sys.modules.pop("m", None)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def invoke(words):
    return CliRunner().invoke(main, words.split(), catch_exceptions=False)


def succeed(words):
    assert (done := invoke(words)).exit_code == 0, done.stderr


def assert_refused(words, message):
    before, done = contents(), invoke(words)
    assert done.exit_code == 1 and message in done.stderr, done.stderr
    assert contents() == before


def in_process(words, stdout):
    command = [sys.executable, "-B", "-m", "opc", *words.split()]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=120)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("m.py:f x.npy -o m.py", "would replace m.py"),
        ("m.py:f x.npy -o sub/../m.py", "would replace m.py"),
        ("m.py:f x.npy -o soft.npy", "would replace m.py"),
        ("m.py:f x.npy -o hard.npy", "would replace m.py"),
        ("f.mlir x.npy -o f.mlir", "would replace f.mlir"),
        ("f.mlir x.npy --pass m.py:f -o m.py", "would replace m.py"),
        ("m:f x.npy -o m.py", "would not be a .py file"),
        ("m:f x.npy -o soft.npy", "would not be a .py file"),
        ("m:f x.npy -o hard.npy", "m.py, which this command reads"),
        ("m.py:f x.npy -o x.npy", "would replace x.npy"),
        ("m.py:f both.npz:x -o both.npz", "would replace both.npz"),
        ("m.py:weighted x.npy -o w.npy", "w.npy, which this command reads"),
    ],
)
def test_run_never_replaces_what_it_reads(words, message):
    Path("sub").mkdir()
    Path("soft.npy").symlink_to("m.py")
    Path("hard.npy").hardlink_to("m.py")
    assert_refused(f"run {words}", message)


@pytest.mark.parametrize("data", ["weights", "weights.safetensors"])
def test_run_never_replaces_a_model_or_its_external_data(data):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[3,5] x) => (float[3,5] y) {y = Mul(x, w)}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(model, "g.onnx", save_as_external_data=True, location=data, size_threshold=0)
    assert_refused("run g.onnx x.npy -o g.onnx", "would replace g.onnx")
    assert_refused(f"run g.onnx x.npy -o {data}", f"{data}, which this command reads")


@pytest.mark.parametrize("name", ["out.csv", "out.pt", "out.onnx", "out.npy.gz", "link.npy"])
def test_results_never_get_another_formats_suffix(name):
    Path("link.npy").symlink_to("table.csv")
    assert_refused(f"run m.py:f x.npy -o {name}", "writes results as .npy, .npz or .safetensors")


def test_a_suffix_alone_is_no_name():
    assert_refused("run m.py:f x.npy -o .npz", "only a suffix")


def test_a_link_between_two_of_opcs_formats_is_refused():
    Path("link.npy").symlink_to("archive.npz")
    assert_refused("run m.py:f x.npy -o link.npy", "two formats' suffixes")


@pytest.mark.parametrize("name", ["out", "out.NPY", "w.npy"])
def test_any_other_file_is_written_and_keeps_its_permissions(name):
    Path(name).touch()
    Path(name).chmod(0o600)
    succeed(f"run m.py:f x.npy -o {name}")
    assert_same(np.load(name), X + 1)
    assert Path(name).stat().st_mode & 0o777 == 0o600


def test_results_may_be_written_as_safetensors():
    succeed("run m.py:several x.npy -o out.safetensors")
    found = load_file("out.safetensors")
    expected = X.T, np.asarray(X[0, 0] + 1), X.astype(opc.bfloat16), X[:0]
    assert_same([found[key] for key in ("transposed", "sum", "half", "none")], list(expected))
    assert_refused("run m.py:reserved x.npy -o out.safetensors", "rename its key")


def test_standard_output_may_be_a_file_that_has_no_name():
    with tempfile.TemporaryFile(dir=".") as file:
        before = contents()
        assert in_process("run m.py:f x.npy -o /dev/stdout", file).returncode == 0
        file.seek(0)
        assert_same(np.load(file), X + 1)
    assert contents() == before


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("emit m:f --arg f32[n]", "m.py"),
        ("opt f.mlir", "f.mlir"),
        ("run m.py:f x.npy -o /dev/stdout", "m.py"),
    ],
)
def test_nothing_is_appended_to_the_source(words, name):
    before = contents()
    with open(name, "ab") as file:
        done = in_process(words, file)
    assert done.returncode == 1 and "which this command reads" in done.stderr
    assert contents() == before


@pytest.mark.parametrize("name", ["libf.so", "f.opc", "f.zip"])
def test_a_librarys_folder_is_not_named_like_a_file(name):
    assert_refused(f"build f.mlir --name copy -o {name}", "would be a folder")


def test_a_trace_replaces_only_a_trace():
    Path("s.py").write_text("pass")
    Path("settings.json").write_text('{"rate": 2}')
    assert_refused("profile s.py settings.json -o settings.json", "which is not one")
    for _ in range(2):
        succeed("profile s.py -o trace.json")
    Path("s.py").write_text("import pathlib; pathlib.Path('own.json').write_text('[1]')")
    assert invoke("profile s.py -o own.json").exit_code == 1
    assert Path("own.json").read_text() == "[1]"


def test_a_link_to_itself_is_one_message():
    os.symlink("loop.npy", "loop.npy")
    assert_refused("run m.py:f x.npy -o loop.npy", "cannot write")
