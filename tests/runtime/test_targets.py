import pickle
import re
from importlib import resources

import pytest
from xdsl.utils.arg_spec import parse_pipeline

import opc
from opc.passes.cpu.schedule import Schedule
from opc.runtime import targets
from opc.runtime.targets import Feature

NAMES = ["cpu", "hip", "cuda", "hip:gfx90a", "cuda:sm_120", *targets.NAMED, *targets.SIMULATED]
MATRIX = targets.MATRIX_CORES


@pytest.mark.parametrize("name", NAMES)
def test_a_target_is_spelled_and_pickled_as_it_was_named(name):
    target = targets.parse(name)
    assert str(target) == name and pickle.loads(pickle.dumps(target)) == target


@pytest.mark.parametrize(
    ("name", "matrix", "warp", "isa"),
    [
        ("hip:gfx906", Feature(0), 64, 0x906),
        ("hip:gfx90a", Feature.MFMA, 64, 0x90A),
        ("hip:gfx90c", Feature(0), 64, 0x90C),
        ("hip", Feature.MFMA, 64, 0x942),
        ("hip:gfx1030", Feature(0), 32, 0x1030),
        ("hip:gfx1100", Feature.WMMA_GFX11, 32, 0x1100),
        ("hip:gfx1201", Feature.WMMA_GFX12, 32, 0x1201),
        ("cuda:sm_75", Feature(0), 32, 75),
        ("cuda:sm_100", Feature.MMA_SYNC, 32, 100),
        ("hip:gfx908", Feature(0), 64, 0x908),
        ("gpu-sim:64", Feature.MFMA, 64, 0),
    ],
)
def test_a_gpu_has_the_features_of_its_architecture(name, matrix, warp, isa):
    target = targets.parse(name)
    assert (target.features & MATRIX, target.warp, target.isa) == (matrix, warp, isa)
    assert target.has(Feature.GPU) and not target.runs_here


def test_the_processor_reports_features_by_the_same_numbers():
    header = (resources.files("opc.runtime") / "native/machine.h").read_text()
    in_c = {name: 1 << int(bit) for name, bit in re.findall(r"X\((\w+), (\d+)\)", header)}
    assert in_c == {f.name: f for target in targets.NAMED.values() for f in target.features}


def test_a_name_is_parsed_once_on_the_way_to_a_kernel(monkeypatch, tmp_path):
    parsed, parse = [], targets.parse
    monkeypatch.setenv("OPC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(targets, "parse", lambda name: parsed.append(name) or parse(name))
    opc.compile(lambda a, b: opc.nn.softmax(a @ b), "f32[n,64]", "f32[64,64]", target="cpu")
    assert parsed == ["cpu"]


def test_xdsl_opt_gives_a_pass_its_target_by_name():
    (spec,) = parse_pipeline('schedule{target="cpu:aarch64"}')
    step = Schedule.from_spec(spec)
    assert step.target is targets.NAMED["cpu:aarch64"] and step.spec() == spec
