"""Equal kernels share a function, long sources compile in parts, and a terminal sees progress."""

import io
import re
import sys
from dataclasses import replace

import numpy as np
import pytest

import opc
from opc.compiler import driver, progress
from opc.compiler.api.compile import to_graph
from opc.compiler.emit import host, source
from opc.compiler.toolchain import Toolchain
from opc.passes.analysis import costs
from opc.runtime import targets
from support import assert_like_numpy, assert_same, exported, normal

WEIGHTS = [normal(40, seed=seed) for seed in range(4)]


def functions_in(program):
    return len(re.findall(r"^(?:static void|OPC_KERNEL\(\d+\)) \w+_kernel\(", program.source, re.M))


def whole(x):
    """Its sums are exact in any order."""
    return np.round(x * 4)


@pytest.mark.every_target
def test_layers_that_read_other_constants_and_arguments_share_a_function():
    def layers(x, a, b):
        for weight in (*map(whole, WEIGHTS[:2]), a, b):
            x = np.cumsum(x + weight, axis=0)
        return x

    (program,) = assert_like_numpy(layers, *map(whole, (normal(5, 40), *WEIGHTS[2:]))).programs
    assert (len(program.kernels), functions_in(program)) == (4, 1)


@pytest.mark.every_target
def test_kernels_that_differ_in_any_way_do_not_share():
    def unlike(x, y, z, number):
        steps = x * 2, x * 3, x - y, x - x, x + y, x * 0.0, x * -0.0, x + z, x + number
        return [np.cumsum(step) for step in steps]

    arguments = whole(normal(9, dtype="f8")), whole(normal(9, dtype="f8", seed=1))
    assert_like_numpy(unlike, *arguments, np.array(3.0), 5.0)


@pytest.mark.every_target
def test_a_long_concat_is_shared_among_kernels(monkeypatch, host_target):
    def joined(x):
        return np.concatenate([x[:, k % 5 :] * (k + 2) for k in range(21)] + [x[:, :0]], 1) + 1

    monkeypatch.setattr(costs, "KERNEL_PIECES", 4)
    program = opc.compile(joined, "f32[n,5]", target=host_target)
    assert_same(program(normal(3, 5)), joined(normal(3, 5)))
    for fusion in program.ir("fused").split("graph.fusion")[1:]:
        assert "".join(re.findall(r"graph\.concat (.*) axis", fusion)).count("%") <= 4
    assert len(program.kernels) > 5


def several(x):
    return np.cumsum(x * 2), np.cumsum(np.floor(x / 3)), x[::2] + 1


@pytest.mark.every_target
def test_a_long_plan_is_cut_into_functions(monkeypatch):
    monkeypatch.setattr(host, "_FUNCTION_WEIGHT", 5)
    program = opc.compile(lambda x: several(np.cumsum(x)), "f32[n]:strided")
    plan = program._interface.host_source or program.source
    assert "opc_run_stage1(" in plan and "opc_plan_stage1(" in plan
    x = whole(normal(70))[::2]
    assert_same(program(x), several(np.cumsum(x)))


def test_a_check_in_a_later_function_still_refuses(monkeypatch):
    monkeypatch.setattr(host, "_FUNCTION_WEIGHT", 5)
    program = opc.compile(lambda a, b, c: a + b + c, *["f32[n]"] * 3)
    with pytest.raises(opc.ShapeError, match="c to be contiguous"):
        program(normal(4), normal(4), normal(8)[::2])


@pytest.fixture
def short_parts(monkeypatch):
    monkeypatch.setattr(source, "_PART_LENGTH", 100)
    monkeypatch.setenv("CC", f"cc {exported.STRICT}")


def test_a_long_source_compiles_in_parts_and_also_by_itself(short_parts):
    def generated(cores):
        target = replace(targets.host(), cores=cores)
        return driver.generate(to_graph(several, ["f32[n]"], {}).module, target)

    assert len(generated(1).parts) == 3
    assert len((interface := generated(8)).parts) == 4
    assert sum("opc_floor" in part for part in interface.parts) == 1
    assert Toolchain.find().build(interface.source, targets.host()).startswith(b"\x7fELF")
    assert_like_numpy(several, whole(normal(70)))


def test_a_library_is_built_from_the_parts(short_parts, tmp_path):
    # Its two variants have kernels of the same names.
    path = opc.build(several, "f32[n]:strided", name="parts", out=tmp_path, target=exported.HERE)
    assert len(list(tmp_path.glob("parts_src/*.1.c"))) == 2
    for x in (whole(normal(70)), whole(normal(140))[::2]):
        assert_same(exported.Library(path)(x), several(x))


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "quiet", "gain"), [(Terminal, 0, 2), (Terminal, 1e6, 3), (io.StringIO, 0, 4)]
)
def test_progress_shows_only_on_a_terminal_and_after_a_while(stream, quiet, gain, monkeypatch):
    def slow(x):
        return x * gain

    monkeypatch.setenv("CC", "cc -w")  # So that it runs, even where builds are shared.
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet)
    opc.compile(slow, "f32[3]")
    shown = sys.stderr.getvalue()
    if stream is Terminal and not quiet:
        assert "opc is compiling slow: fuse" in shown and "0 of 1 C files" in shown
        assert "\n" not in shown and shown.split("\r")[-2].isspace()
    else:
        assert not shown


def test_the_place_of_a_temporary_does_not_repeat_the_sizes_of_those_before_it():
    def function(x):
        return sum(np.cumsum(x[: len(x) // k]).max(initial=0) * x for k in range(2, 8))

    program = opc.compile(function, "f32[n]")
    places = re.findall(r"char \*const place\w+ = (.*);", program.source)
    assert len(places) >= 4 and all(place.count("+ 63) / 64") <= 1 for place in places)
    assert_same(program(x := whole(normal(50))), function(x))
