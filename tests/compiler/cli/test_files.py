"""Files as people save them give the command line what clean ones do."""

import os
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import opc
from opc.compiler.cli import main
from opc.compiler.cli.run import read_arguments
from support import assert_same, normal

PYTHON = '"""Größe."""\ndef f(x, y):\n    return x - \\\n        y\n'
IR = """// Größe.
graph.func @f(%x: f32[n, m], %y: f32[n, m]) {
  %z = graph.subtract %x, %y : f32[n, m]  // A comment ends with its line.
  graph.return %z
}"""
X, Y = normal(3, 5), normal(3, 5, seed=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("f.py").write_text(PYTHON)
    Path("f.mlir").write_text(IR)
    np.save("x.npy", X)
    np.save("y.npy", Y)


def command(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


def run(*words, output="out.npy"):
    done = command("run", *words, "-o", output)
    assert done.exit_code == 0, done.stderr
    return np.load(output)


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_line_ends_and_byte_order_marks_change_nothing(encoding, newline):
    Path("f.mlir").write_text(IR, encoding, newline=newline)
    assert_same(run("f.mlir", "x.npy", "y.npy"), X - Y)
    if encoding != "utf-16":  # Python refuses it too.
        Path("f.py").write_text(PYTHON, encoding, newline=newline)
        assert_same(run("f.py:f", "x.npy", "y.npy"), X - Y)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (IR.replace(", %y", ",\xa0%y"), r"(?s)f\.mlir:2:29.*U\+00A0 \(no-break space\)"),
        (IR.replace("  %z =", "\x1b[32m%z ="), r"U\+001B \(a control character\)"),
        ("\ufeff\n", r"f\.mlir is empty"),
    ],
    ids=["no-break space", "colour code", "empty"],
)
def test_a_fault_in_ir_that_cannot_be_seen_is_named(source, message):
    Path("f.mlir").write_text(source)
    done = command("emit", "f.mlir")
    assert done.exit_code == 1 and re.search(message, done.stderr), done.stderr


@pytest.mark.parametrize("name", ["my files", "größe 大小", "a:b'\"$(x);*", os.fsdecode(b"\xff")])
def test_a_path_may_hold_anything_and_a_file_may_import_its_neighbour(name, monkeypatch):
    Path(name).mkdir()
    monkeypatch.setenv("OPC_CACHE_DIR", name)
    Path(name, "neighbour.py").write_text(PYTHON)
    Path(name, f"{name}.PY").write_text("from neighbour import f")
    np.save(x := f"{name}/{name}.npy", X)
    try:
        assert_same(run(f"{name}/{name}.PY:f", x, "y.npy", output=f"{name}/{name} 2.npy"), X - Y)
        words = ["explain", f"{name}/{name}.PY:f", "--arg", "f32[n]", "--arg", "f32[n]"]
        done = CliRunner(charset="latin-1").invoke(main, words, catch_exceptions=False)
        assert "neighbour.py:3" in done.stdout
    finally:
        del sys.modules["neighbour"]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
def test_byte_order_axis_order_and_format_version_change_nothing(order, version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, X.astype(">f4", order), version)
    assert_same([run(source, "x.npy", "y.npy") for source in ("f.mlir", "f.py:f")], [X - Y] * 2)


@pytest.mark.parametrize("dtype", [">f2", ">i8", "?", opc.bfloat16])
def test_an_array_with_no_axes_stays_an_array_of_its_dtype(dtype):
    np.save("x.npy", x := np.ones((), dtype))
    np.savez_compressed("x.npz", x)
    native = np.ones((), x.dtype.name)
    assert_same(read_arguments(["x.npy", "x.npz"], []), [native] * 2)
    assert_same(run("opc:asarray", "x.npy").view(native.dtype), native)


@pytest.mark.parametrize("order", "CF")
def test_two_bytes_of_void_are_computed_with_as_bfloat16(order):
    x, y = X.astype(opc.bfloat16, order), Y.astype(opc.bfloat16)
    np.save("x.npy", x)
    np.savez_compressed("y.npz", y=y)
    assert np.load("x.npy").dtype == "V2"
    assert_same(run("f.py:f", "x.npy", "y.npz").view(opc.bfloat16), x - y)


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.pickle"])
def test_a_pickle_is_refused_and_never_run(name):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    np.save("x.npy", np.array([Trap()]))
    np.savez("x.npz", x=np.array([Trap()]))
    Path("x.pickle").write_bytes(pickle.dumps(Trap()))
    done = command("run", "f.py:f", name, "y.npy", "-o", "out.npy")
    assert done.exit_code == 1 and name in done.stderr and not Path("ran").exists()


@pytest.mark.parametrize("source", ["f.py:f", "f.mlir"])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_gives_arguments_by_name_or_in_order(save, source):
    save("named.npz", y=Y, x=X)
    save("numbered.npz", X, Y)
    save("y.npz", y=Y)
    save("lone.npz", anything=X)
    for inputs in (
        "named.npz",
        "numbered.npz",
        "y.npz x.npy",
        "lone.npz y.npz",
        "named.npz:x numbered.npz:arr_1",
    ):
        assert_same(run(source, *inputs.split()), X - Y, inputs)


def test_an_array_may_come_through_a_pipe():
    reader, writer = os.pipe()
    with open(writer, "wb") as file:
        file.write(Path("x.npy").read_bytes())
    assert_same(run("f.mlir", f"/dev/fd/{reader}", "y.npy"), X - Y)
    os.close(reader)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("other.npz", "other.npz holds a, and the function takes x, y"),
        ("y.npz y.npz", "each once"),
        ("y.npz", "no input gives x"),
        ("y.npz:z", "y.npz has no z; it holds y"),
        ("pickled.npz", "x in pickled.npz is not a whole .npy file of numbers"),
        ("text.npy y.npy", "dtype"),
    ],
)
def test_inputs_that_do_not_fit_are_one_message(inputs, message):
    np.savez("other.npz", a=X, b=Y)
    np.savez("y.npz", y=Y)
    np.savez("pickled.npz", x=np.array([None]))
    np.save("text.npy", np.array(["1"]))
    done = command("run", "f.py:f", *inputs.split(), "-o", "out.npy")
    assert done.exit_code == 1 and message in done.stderr and not Path("out.npy").exists()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive_is_refused_or_gives_the_same_array(save):
    save("x.npz", x=X)
    whole, refused = Path("x.npz").read_bytes(), 0
    for at in range(0, len(whole), 3):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at:][1:]):
            Path("x.npz").write_bytes(content)
            try:
                assert_same(read_arguments(["x.npz:x"], ["x"]), [X])
            except opc.Error:
                refused += 1
    assert refused > len(whole) / 3
