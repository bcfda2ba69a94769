"""Whatever a user calls a function, an argument, a key or a file, it stays a name everywhere."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import opc
from opc.compiler.cli import main
from opc.dialects import text
from support import assert_same, normal
from support.exported import Library

NAMES = [
    *("int", "a*/b", "größe", 'x"y', "", "1", "x_1", "x", "X", "opc_run", "out", "floordiv", "loc"),
    *(
        "a\\",
        "??/",
        "%s%n",
        "{0}",
        "@name@",
        "$(x);`x`'",
        "<b>&amp;",
        "[/red]",
        "]=]",
        "-o",
        "../x",
    ),
    *("\n#error escaped\n", "\r#error escaped", "\u2028", "👩‍💻", "\x1b[31m", "n" * 300),
]
ALL = " ".join(NAMES)
X = normal(2, 5)
ARGUMENTS = {name: X + k for k, name in enumerate(NAMES)}
EXPECTED = {name: (x + x).max(1) for name, x in ARGUMENTS.items()}


@pytest.fixture(scope="module")
def function():
    source = "lambda **named: {k: (x + x).max(1) for k, x in named.items() if x.shape[0] > 1}"
    made = eval(compile(source, ALL, "eval"))

    def function(named):
        return made(**named)

    function.__name__ = ALL
    return function


def assert_right(results):
    assert list(results) == NAMES
    assert_same(list(results.values()), list(EXPECTED.values()))


@pytest.fixture(scope="module")
def program(function):
    return opc.compile(function, dict.fromkeys(NAMES, "f32[int,5]"))


@pytest.mark.every_target
def test_in_kernels(function):
    assert_right(opc.jit(function)(ARGUMENTS))


@pytest.mark.every_target
@pytest.mark.parametrize("name", ["int", "opc"])
def test_a_function_its_arguments_and_its_sizes_may_be_named_by_words_of_c(name, host_target):
    words = "int NULL __linux__ _Pragma size_t f32x8 threadIdx OPC_KERNEL opc_run status"
    words = [*words.split(), f"{name}_kernel"]
    function = eval(f"lambda {','.join(words)}: ({'+'.join(words)}).max(1)")
    function.__name__ = name
    program = opc.compile(function, *(f"f32[{word},5]" for word in words), target=host_target)
    assert_same(program(*[X] * len(words)), function(*[X] * len(words)))


def test_in_ir(program):
    for stage in ("graph", "fused", "kernel"):
        assert text.show(text.parse(printed := program.ir(stage))) == printed
    assert_same(opc.compile(program.ir("graph"))(*ARGUMENTS.values()), list(EXPECTED.values()))


def test_in_a_saved_program(program, tmp_path):
    program.save(tmp_path / "a b.opc")
    loaded = opc.load(tmp_path / "a b.opc")
    assert_right(loaded(ARGUMENTS))
    assert loaded.kernels == program.kernels and f"{ALL}:1" in loaded.kernels[0].lines


def test_in_a_trace(program, tmp_path):
    with opc.profile() as profile, opc.tag(ALL):
        program(ARGUMENTS)
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert any(event["name"] == ALL for event in events) and "kernel" in str(profile).lower()


def test_in_a_drawing(program, tmp_path):
    (path := tmp_path / "f.mlir").write_text(program.ir("graph"))
    dot = CliRunner().invoke(main, ["explain", str(path), "--dot"], catch_exceptions=False).stdout
    assert "escaped" in dot
    outside_strings = re.sub(r'"(?:[^"\\\n]|\\["\\n])*"', "", dot)
    assert re.fullmatch(r"[\w\s{}\[\]=,>-]*", outside_strings) and "escaped" not in outside_strings


@pytest.mark.full
def test_in_an_exported_library(function, tmp_path):
    specs = dict.fromkeys(NAMES, "f32[int,5]")
    library = Library.of(function, specs, out=tmp_path / "-o a;$(b) 'größe\"")
    assert_same(library(*ARGUMENTS.values()), list(EXPECTED.values()))


def test_in_an_onnx_model(tmp_path, monkeypatch):
    onnx = pytest.importorskip("onnx")
    make, names = onnx.helper, [name for name in NAMES if name]

    def ports(suffix):
        kind = onnx.TensorProto.FLOAT
        return [make.make_tensor_value_info(k + suffix, kind, [ALL, 5]) for k in names]

    weights = [onnx.numpy_helper.from_array(X[0], f"{k} weight") for k in names]
    nodes = [make.make_node("Add", [k, f"{k} weight"], [f"{k} sum"], name=k) for k in names]
    graph = make.make_graph(nodes, ALL, ports(""), ports(" sum"), weights)
    monkeypatch.chdir(tmp_path)
    onnx.save(make.make_model(graph), path := 'a*" größe.onnx')
    given, expected = {k: ARGUMENTS[k] for k in names}, [ARGUMENTS[k] + X[0] for k in names]
    model = opc.onnx.load(path)
    assert_same(model(**given), expected)
    assert text.show(text.parse(printed := model.programs[0].ir("graph"))) == printed
    np.savez("x.npz", **dict(reversed(given.items())))
    done = CliRunner().invoke(main, ["run", path, "x.npz", "-o", "y.npz"], catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    with np.load("y.npz") as results:
        assert_same(list(results.values()), expected)


def test_in_an_archive_of_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    np.save("x.npy", X)
    Path("f.py").write_text("def f(x, keys): return {k: x + n for n, k in enumerate(keys)}")

    def run(*keys):
        words = ["run", "f.py:f", "x.npy", "--static", f"keys={keys!r}", "-o", "y.npz"]
        return CliRunner().invoke(main, words, catch_exceptions=False)

    assert "cannot hold a result named" in run("a\0b").stderr
    assert run(*NAMES).exit_code == 0
    with np.load("y.npz") as results:
        assert list(results) == NAMES
        assert_same(list(results.values()), list(ARGUMENTS.values()))
