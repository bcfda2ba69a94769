"""`Program.save` and `opc.load`."""

import enum
import platform
from collections import OrderedDict, defaultdict, namedtuple
from pathlib import Path

import numpy as np
import pytest

import opc
from opc.runtime import targets
from opc.runtime.saved import container
from support import RUNNABLE, assert_same, normal, python
from support.looping import HALVINGS, NEWTON

VERSION_1 = Path(__file__).parents[1] / "version1.opc"
"""Of `scaled`, for cpu:x86-64. It must never be saved again."""

RELEASED = VERSION_1.with_name("release-0.1.0.opc")
"""Likewise, of `total += (y := x[at] @ w * scale).sum(0); return y`."""

Pair = namedtuple("Pair", "low high")
WEIGHTS = np.arange(6, dtype=np.float32)


def scaled(x, options, *, axis=0):
    return {"sum": (x * WEIGHTS).sum(axis) * options["scale"], "rows": x.shape[0]}


def saved(program, folder):
    program.save(path := folder / "program.opc")
    return path


@pytest.fixture
def path(tmp_path):
    return saved(opc.compile(scaled, "f32[n,6]:strided", {"scale": "float"}), tmp_path)


def assert_is_scaled(program):
    result = program(x := np.arange(18, dtype=np.float32).reshape(6, 3).T, options={"scale": 0.5})
    assert result.keys() == {"sum", "rows"} and result["rows"] == 3
    assert_same(result["sum"], scaled(x, {"scale": 0.5})["sum"])


def edit(path, change):
    manifest, sections = container.read(path)
    change(manifest, sections)
    container.write(path, manifest, sections)


def reports_itself(path, **environment):
    code = f"""if True:
        import sys, numpy as np, opc
        program = opc.load({str(path)!r})
        total = program(np.ones((2, 6), "f"), {{"scale": 2.0}})["sum"]
        program.save({str(path)!r})
        print(total.tolist(), [m for m in ("xdsl", "opc.compiler") if m in sys.modules])"""
    return python(code, check=False, CC="no-such-compiler", **environment)


@pytest.mark.parametrize("target", ["cpu", "gpu-sim:32", "gpu-sim:64"])
def test_loading_running_and_saving_need_no_compiler_and_no_xdsl(target, tmp_path):
    program = opc.compile(scaled, "f32[n,6]", {"scale": "float"}, target=target)
    done = reports_itself(path := saved(program, tmp_path), OPC_CACHE_DIR=str(tmp_path / "cache"))
    assert done.stdout == "[0.0, 4.0, 8.0, 12.0, 16.0, 20.0] []\n", done.stderr
    loaded = opc.load(path)
    assert (loaded.source, loaded.kernels) == (program.source, program.kernels)
    assert (loaded.ir("graph"), loaded.explain()) == (program.ir("graph"), program.explain())


def test_a_file_of_version_1_still_runs():
    assert_is_scaled(opc.load(VERSION_1))


@pytest.mark.skipif("cpu:x86-64" not in RUNNABLE, reason="the file's code is for x86-64")
def test_a_file_of_release_0_1_0_needs_no_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    program, total, at = opc.load(RELEASED), np.ones(3, np.float32), np.arange(5) % 2
    x, w = (np.arange(4 * n, dtype=np.float32).reshape(4, n) for n in (2, 3))
    assert_same(program(total, x.T, at, 0.5), y := x.T[at] @ w * 0.5)
    assert_same(total, 1 + y.sum(0))
    with pytest.raises(IndexError):
        program(total, x.T, at + 1, 0.5)


def test_arguments_and_results_keep_their_structure(tmp_path):
    def f(a, /, rest, *more, dtype, fill, mode, act=np.abs, **named):
        rest[0][...] = fill[1]
        results = Pair(act(a).astype(dtype), more[0] + named["z"]), OrderedDict({(1, 2.5): mode})
        return [*results, None, 7, float("inf")]

    static = {"dtype": opc.bfloat16, "fill": (b"x", np.float32(-0.0), np.dtype("i1"), float)}
    jitted = opc.jit(f, static=static)

    def call(function, **more):
        a, updated = normal(3), np.ones(2)
        return function(a, [updated], 4, z=a, mode="é\n", **more), updated

    expected, _ = call(jitted, **static)
    loaded = opc.load(saved(jitted.programs[0], tmp_path))
    for given in ({}, static):
        result, updated = call(loaded, **given)
        assert_same([result[0].low, result[0].high, updated], [*expected[0], -np.zeros(2)])
        assert result[1:] == expected[1:] and type(result[1]) is OrderedDict
    with pytest.raises(opc.DTypeError, match="was compiled for dtype="):
        call(loaded, dtype=np.float16)
    with pytest.raises(opc.DTypeError, match="a ufunc, which must be left out"):
        call(loaded, act=np.exp)


def test_what_is_not_data_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(opc.DTypeError, match="the result has a defaultdict"):
        saved(opc.compile(lambda x: defaultdict(list, a=x), "f32[n]"), tmp_path)
    mode = enum.IntEnum("Mode", "A").A
    with pytest.raises(opc.DTypeError, match="mode has a Mode"):
        saved(opc.compile(lambda x, mode: -x, "f32[n]", mode), tmp_path)
    with pytest.raises(opc.Error, match="cannot write"):
        saved(opc.compile(opc.negative, "f32[n]"), tmp_path / "absent")
    assert not list(tmp_path.iterdir())


def test_two_files_loaded_in_turn_keep_their_own_code(tmp_path):
    functions, x = (np.negative, np.square), normal(5)
    programs = [opc.load(saved(opc.compile(f, "f32[n]"), tmp_path)) for f in functions]
    assert_same([program(x) for program in programs], [f(x) for f in functions])


def foreign_instructions(manifest, sections):
    other = "cpu:x86-64" if platform.machine() == "aarch64" else "cpu:aarch64"
    interface = sections["interface"].tobytes().decode()
    sections["interface"] = interface.replace(f'"{targets.host().name}"', f'"{other}"').encode()
    manifest["target"] = other


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda manifest, _: manifest.update(abi="other"), "saved by a version of opc"),
        (foreign_instructions, "which cannot run here"),
        (lambda _, sections: sections.update(library=b"Mach-O"), "cannot be loaded here"),
    ],
)
def test_code_that_does_not_suit_is_rebuilt_from_the_graph(path, change, reason):
    edit(path, change)
    assert_is_scaled(opc.load(path))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(opc.ToolchainError, match=reason):
        patch.setenv("CC", "no-such-compiler")
        opc.load(path)


@pytest.mark.full
@pytest.mark.parametrize("target", ["hip:gfx90a", "cuda:sm_80"])
def test_a_program_for_a_gpu_that_is_not_here_is_saved_with_its_code(target, tmp_path):
    path = saved(opc.compile(opc.exp, "f32[n]", target=target), tmp_path)
    assert container.read(path)[1]["device_code"].tobytes().startswith(b"\x7fELF")
    assert f"for {target.partition(':')[0]}:" in repr(opc.load(path))


def test_any_damage_is_an_error(path):
    whole = path.read_bytes()
    places = [*range(40), *range(40, len(whole), 997), len(whole) - 1]
    flipped = [whole[:k] + bytes([whole[k] ^ 1]) + whole[k + 1 :] for k in places]
    for content in (*flipped, *(whole[:k] for k in places), whole + b"\0"):
        path.write_bytes(content)
        with pytest.raises(opc.Error, match=r"damaged|not a saved opc program|upgrade opc"):
            opc.load(path)


def test_a_newer_format_a_bad_manifest_and_a_missing_file_are_errors(path, monkeypatch):
    edit(path, lambda manifest, _: manifest.pop("convention"))
    with pytest.raises(opc.Error, match="malformed"):
        opc.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", 2)
        edit(path, lambda *_: None)
    with pytest.raises(opc.Error, match="format version 2, and this opc reads up to 1; upgrade"):
        opc.load(path)
    with pytest.raises(opc.Error, match="cannot read"):
        opc.load(path.with_name("absent"))


@pytest.mark.parametrize("target", ["cpu", pytest.param("gpu-sim:32", marks=pytest.mark.full)])
def test_loops_and_their_errors_are_kept_with_and_without_the_compiler(target, tmp_path):
    for name, source in {"newton": NEWTON, "halvings": HALVINGS}.items():
        opc.compile(source, target=target).save(tmp_path / name)
    code = f"""if True:
        import sys, numpy as np, opc
        newton, halvings = (opc.load({str(tmp_path)!r} + x) for x in ("/newton", "/halvings"))
        try:
            print(newton(np.array([4.0]), 50), halvings(np.array(2.0)), "xdsl" in sys.modules)
            newton(np.array([4.0]), 1)
        except ValueError as error:
            print(*error.__notes__)"""
    assert python(code, CC="no-such-compiler").stdout == "[2.] [1.  0.5] False\n  at newton.py:3\n"
    edit(tmp_path / "newton", lambda manifest, _: manifest.update(abi="another"))
    with pytest.raises(ValueError, match="root") as caught:
        opc.load(tmp_path / "newton")(np.array([4.0]), 1)
    assert caught.value.__notes__ == ["  at newton.py:3"]
