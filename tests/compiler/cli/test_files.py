"""Files as people save them give the command line what clean ones do."""

import gzip
import os
import pickle
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.io
from click.testing import CliRunner
from safetensors.numpy import save, save_file

import opc
from opc.compiler.cli import main
from opc.compiler.cli.run import read_arguments
from opc.runtime.types import dtypes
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
    assert_same(read_arguments(["x.npy", "x.npz"], [])[0], [native] * 2)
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
                assert_same(read_arguments(["x.npz:x"], ["x"])[0], [X])
            except opc.Error:
                refused += 1
    assert refused > len(whole) / 3


@pytest.mark.parametrize(
    ("parameters", "result", "expected"),
    [
        ("x, scale=2.0, y=0.0", "x * scale + y", X * 2 + Y),
        ("x, scale=2.0, y=0.0, /", "x * scale + y", X * 2 + Y),
        ("x, axis=None, mode='a', dims=[0], y=0", "x + y if axis is None else -x", X + Y),
        ("x, scale=np.full(5, 3, 'f4'), y=0", "x * scale + y", X * 3 + Y),
        ("x, *, scale=2.0, y", "x * scale + y", X * 2 + Y),
        ("x, *rest, y=0.0", "x * len(rest) + y", X * 0 + Y),
    ],
)
def test_a_parameter_that_an_archive_skips_keeps_its_default(parameters, result, expected):
    Path("f.py").write_text(f"import numpy as np\ndef f({parameters}):\n    return {result}")
    np.savez("both.npz", x=X, y=Y)
    assert_same(run("f.py:f", "both.npz"), expected)


def test_other_inputs_fill_what_an_archive_skips():
    Path("f.py").write_text("def f(x, a=2.0, b=3.0, y=0.0):\n    return x * a - b * y")
    np.savez("both.npz", x=X, y=Y)
    assert_same(run("f.py:f", "both.npz", "5"), X * 5 - 3 * Y)
    assert_same(run("f.py:f", "both.npz", "5", "--static", "a=7"), X * 7 - 5 * Y)


@pytest.mark.parametrize("source", ["f.py:f", "f.mlir"])
def test_safetensors_give_arguments_as_an_archive_does(source):
    save_file({"y": Y, "x": X}, "named.safetensors", metadata={"format": "pt"})
    save_file({"arr_1": Y, "arr_0": X}, "numbered")
    save_file({"layer.0:weight": X}, "lone.safetensors")
    Path("lone.safetensors").rename(odd := os.fsdecode(b"\xff.SafeTensors"))
    for inputs in (
        "named.safetensors",
        "numbered",
        f"{odd} y.npy",
        f"{odd}:layer.0:weight named.safetensors:y",
    ):
        assert_same(run(source, *inputs.split()), X - Y, inputs)


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5)])
def test_safetensors_hold_every_dtype_and_may_come_through_a_pipe(shape):
    arrays = {d.name: np.full(shape, 1.5).astype(d.numpy) for d in (*dtypes.REAL, dtypes.C64)}
    reader, writer = os.pipe()
    with open(writer, "wb") as file:
        file.write(save(arrays))
    found = read_arguments([f"/dev/fd/{reader}"], list(arrays))[1]
    os.close(reader)
    assert_same([found[name] for name in arrays], list(arrays.values()))


def test_bfloat16_is_read_by_a_process_that_has_not_met_it():
    save_file({"x": (x := X.astype(opc.bfloat16))}, "x.safetensors")
    words = "run", "opc:negative", "x.safetensors", "-o", "out.npy"
    subprocess.run([sys.executable, "-m", "opc", *words], check=True)
    assert_same(np.load("out.npy").view(opc.bfloat16), -x)


def test_an_array_from_safetensors_may_be_updated_and_its_file_is_unchanged():
    Path("f.py").write_text("def f(x):\n    x += x")
    save_file({"x": (x := X.astype(opc.bfloat16))}, "x.safetensors")
    assert_same(run("f.py:f", "x.safetensors").view(opc.bfloat16), x + x)
    assert Path("x.safetensors").read_bytes() == save({"x": x})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (save({"x": X})[:-1], "is not a whole .safetensors file"),
        (b"", "is not a whole .safetensors file"),
        (b"version 1, a pointer to a large file", "is not a whole .safetensors file"),
        (save({}), "holds no arrays"),
        (save({"x": X.astype(ml_dtypes.float8_e4m3fn)}), "has the dtype F8_E4M3"),
    ],
    ids=["cut", "empty", "text", "no arrays", "float8"],
)
def test_safetensors_that_cannot_be_used_are_one_message(content, message):
    Path("x.safetensors").write_bytes(content)
    done = command("run", "f.py:f", "x.safetensors", "y.npy", "-o", "out.npy")
    assert done.exit_code == 1 and message in done.stderr


@pytest.mark.parametrize("name", ["x.pt", "x.pt:x", "x.csv", "x.mat", "x.npy.gz", "x"])
def test_any_other_format_is_told_which_ones_are_read(name):
    with zipfile.ZipFile("x.pt", "w") as archive:  # As `torch.save` lays it out.
        archive.writestr("x/data.pkl", pickle.dumps(X))
    np.savetxt("x.csv", X, delimiter=",")
    scipy.io.savemat("x.mat", {"x": X})
    Path("x.npy.gz").write_bytes(gzip.compress(Path("x.npy").read_bytes()))
    Path("x").touch()
    done = command("run", "f.py:f", name, "y.npy", "-o", "out.npy")
    assert done.exit_code == 1
    assert "in no format that opc reads; give a .npy, .npz or .safetensors file" in done.stderr
