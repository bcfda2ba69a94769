"""Users' passes, plug-ins, and both on the command line."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from xdsl.dialects.builtin import f32
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

import opc
from opc.compiler.cli import main
from opc.dialects.attributes import Blob
from opc.dialects.function import functions
from opc.dialects.sources import resources
from opc.passes.fusion.fuse import Fuse
from support import python
from support.exported import HERE, Library

EXAMPLES = Path(__file__).parents[4] / "examples"
SMALL = np.float32([1e-9, 0.5])


def as_pass(change):
    return type("Mine", (ModulePass,), {"name": "mine", "apply": lambda _, __, op: change(op)})


def cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.every_target
def test_a_pass_rewrites_the_graph(example):
    found = example("rewrite_pass")
    assert opc.jit(found.growth)(SMALL)[0] == 0
    function = opc.jit(passes=[found.UseLog1p()])(found.growth)
    np.testing.assert_allclose(function(SMALL), np.log1p(SMALL), 1e-6)
    assert "graph.log1p" in function.programs[0].ir()


def test_compile_and_build_take_passes_and_keep_those_of_jit(example, tmp_path):
    found = example("rewrite_pass")
    ir = opc.compile(found.growth, "f32[n]").ir()
    assert opc.compile(ir, passes=[found.UseLog1p])(SMALL)[0] > 0
    function = opc.jit(found.growth, passes=[found.UseLog1p])
    assert Library.of(function, "f32[n]", out=tmp_path)(SMALL)[0][0] > 0


def test_a_derivative_keeps_the_passes_of_jit(example):
    found = example("rewrite_pass")
    function = opc.jit(lambda x: found.growth(x).sum(), passes=[found.UseLog1p])
    assert opc.value_and_grad(function)(SMALL[:1])[0] > 0
    assert opc.vjp(function, SMALL[:1])[0] > 0


def test_inlining_never_drops_a_pass(example):
    found = example("rewrite_pass")
    inner = opc.jit(found.growth, passes=[found.UseLog1p])
    assert opc.jit(lambda x: inner(x), passes=[found.UseLog1p])(SMALL)[0] > 0
    with pytest.raises(opc.TraceError, match="growth has the pass UseLog1p"):
        opc.jit(lambda x: inner(x))(SMALL)


def test_a_pass_sees_constants_and_may_change_them():
    def zero(module):
        (resource,) = resources(module).values()
        resource.data = Blob(bytes(8))

    small = opc.constant(SMALL)
    assert (opc.jit(lambda x: x + small, passes=[as_pass(zero)])(SMALL) == SMALL).all()


def test_an_edited_pass_gives_a_new_kernel(tmp_path):
    shutil.copy(EXAMPLES / "rewrite_pass.py", file := tmp_path / "mine.py")
    np.save(x := tmp_path / "x.npy", SMALL)
    for name in ("log1p", "expm1"):
        file.write_text(file.read_text().replace('apply("log1p")', f'apply("{name}")'))
        cli("run", f"{file}:growth", x, "--pass", f"{file}:UseLog1p", "-o", tmp_path / "y.npy")
        np.testing.assert_allclose(np.load(tmp_path / "y.npy"), getattr(np, name)(SMALL), 1e-6)


def first(module):
    return functions(module)[0].block.first_op


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda module: first(module).detach(), "invalid IR"),
        (lambda module: Rewriter.replace_value_with_new_type(first(module).result, f32), "invalid"),
        (lambda module: setattr(functions(module)[0].returns, "operands", []), "other arguments"),
        (lambda module: functions(module)[0].detach(), "exactly one graph.func"),
        (lambda module: Fuse().apply(None, module), "is at stage fused"),
    ],
)
def test_a_pass_that_leaves_bad_ir_is_named(change, message):
    with pytest.raises(opc.TraceError, match=message) as caught:
        opc.jit(np.exp, passes=[as_pass(change)])(SMALL)
    assert "the output of the pass Mine" in str(caught.value)


@pytest.mark.parametrize("passes", ["fuse", [len], Fuse()])
def test_what_is_not_a_list_of_passes_is_refused(passes):
    with pytest.raises(opc.DTypeError, match="pass"):
        opc.jit(np.exp, passes=passes)


def test_the_commands_take_a_file_that_registers_things(tmp_path):
    wave = f"{EXAMPLES / 'dual.py'}:wave", "--arg", "dual[99]"
    cli("build", *wave, "--name", "wave", "-o", tmp_path, "--target", HERE)
    assert (tmp_path / "libwave.so").exists()
    assert "NumPy" not in cli("bench", *wave)
    rows = [line.split() for line in cli("ops", "--dtype", "dual").splitlines()]
    assert ["add", "all", "C", "body", "dual"] in rows and len(rows) == 9
    assert ["cast", "all", "C", "body", "f32->dual"] in rows


def install(folder, name, code, entry=""):
    """As far as `importlib.metadata` can tell."""
    (folder / f"{name}.py").write_text(code)
    (info := folder / f"{name}-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[opc.plugins]\n{name} = {name}{entry}\n")
    return {"PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])}


def test_plug_ins_load_when_something_is_missing(tmp_path):
    install(tmp_path, "duals", (EXAMPLES / "dual.py").read_text())
    code = "import opc\ndef register(): opc.register_kernel('same', 'i8', 'hip', lambda a, out: 0)"
    script = """if True:
        import sys, numpy as np, opc
        from opc.compiler.cli import main
        assert opc.add(np.ones(2), 1)[0] == 2 and "duals" not in sys.modules
        main(["emit", "opc:sin", "--arg", "dual[n]"], standalone_mode=False)
        main(["ops"])
    """
    shown = python(script, **install(tmp_path, "kernels", code, ":register")).stdout
    rows = [line.split() for line in shown.splitlines()]
    assert "cosf(a.v)" in shown and ["same", "hip", "Python", "kernel", "i8"] in rows
    assert ["exp", "all", "opc", "f16", "bf16", "f32", "f64", "c64", "c128"] in rows


def test_a_broken_plug_in_is_named_and_spoils_no_other(tmp_path):
    install(tmp_path, "broken", "import opc\nopc.register_dtype('f32', 'f4')")
    environment = install(tmp_path, "duals", (EXAMPLES / "dual.py").read_text())
    script = "import opc.compiler.cli as cli, opc; print(opc.dtype_info('dual')); cli.main(['ops'])"
    done = python(script, check=False, **environment)
    assert (done.returncode, done.stdout) == (1, "dual\n") and "Traceback" not in done.stderr
    assert "the plug-in broken = broken failed" in done.stderr and "built in" in done.stderr
