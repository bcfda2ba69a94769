import re
import subprocess

import numpy as np
import pytest

import opc
from opc.compiler.cli import doctor
from opc.compiler.toolchain import Toolchain, device_toolchains, processes
from opc.compiler.toolchain.device_toolchains import Clang, RuntimeCompiler
from opc.runtime import targets
from opc.runtime.gpu import rocm
from support import assert_same, python

HIP = targets.parse("hip:gfx942")


def sources(function, target):
    return opc.compile(function, "f32[n]", "f32[n]", target=target).source


def disassembled(binary, target, folder):
    (path := folder / "code").write_bytes(binary.code)
    tool = ["llvm-objdump", "-d"] if target.startswith("hip") else ["nvdisasm"]
    return subprocess.check_output([*tool, path], text=True)


def installed(target):
    found = {
        type(each): each for each in device_toolchains.Compilers.of(targets.parse(target)).usable()
    }
    assert found, "`make test-full` installs the toolchains"
    return list(found.values())


@pytest.mark.full
@pytest.mark.parametrize("target", ["hip:gfx90a", "hip:gfx1100", "cuda:sm_90"])
def test_each_toolchain_rounds_a_product_before_it_adds(target, tmp_path):
    source = sources(lambda a, b: a * b + a, target)
    for toolchain in installed(target):
        text = disassembled(toolchain.build(source, targets.parse(target)), target, tmp_path)
        assert "mul_f32" in text or "FMUL" in text, toolchain
        assert not [word for word in ("fma_f32", "fmac_f32", "FFMA", "FTZ") if word in text]


@pytest.mark.full
def test_nvrtc_reports_registers_and_spills():
    target = targets.parse("cuda:sm_90")
    log = device_toolchains.find(target).build(sources(np.add, target.name), target).log
    assert "0 bytes spill stores" in log


@pytest.mark.full
@pytest.mark.parametrize("target", ["hip:gfx999", "cuda:sm_11"])
def test_an_architecture_that_the_compiler_does_not_know_is_an_error(target):
    for toolchain in installed(target):
        with pytest.raises(opc.ToolchainError, match=f"knows {target.partition(':')[2]}"):
            toolchain.build(sources(np.add, target), targets.parse(target))


@pytest.mark.full
@pytest.mark.parametrize("target", ["hip", "cuda"])
def test_an_error_has_the_compilers_own_words(target):
    for toolchain in installed(target):
        with pytest.raises(opc.ToolchainError, match=r"error.*nonsense"):
            toolchain.build("nonsense x;", targets.parse(target))


@pytest.mark.parametrize(("target", "remedy"), [("hip", "ROCM_PATH"), ("cuda", r"\[cuda\]")])
def test_a_missing_toolchain_says_how_to_get_one(target, remedy, monkeypatch, tmp_path):
    monkeypatch.setattr(device_toolchains, "_libraries", lambda *_: ())
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    with pytest.raises(opc.ToolchainError, match=remedy):
        device_toolchains.find(targets.parse(target))


def test_versions_with_an_inexact_square_root_are_passed_over(monkeypatch, tmp_path):
    (tmp_path / "lib").mkdir()
    for version in ("6.1.40091", "6.3.42134-9a63ab0"):
        (tmp_path / f"lib/libhiprtc.so.{version}").touch()
    for name, version in (("clang", "14.0.6"), ("clang-19", "19.1.7")):
        (tmp_path / name).write_text(f"#!/bin/sh\necho {version}")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    found = device_toolchains.Compilers.of(targets.parse("hip")).usable()
    assert [each for each in found if str(tmp_path) in str(each)] == [
        RuntimeCompiler("hipRTC", tmp_path / "lib/libhiprtc.so.6.3.42134-9a63ab0"),
        Clang(str(tmp_path / "clang-19")),
    ]


def install(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o700)
    return path


def clang(path, action):
    """A script that passes for Clang 19. Its last argument is the file to write."""
    version = 'test "$1" = -dumpversion && echo 19.1.7 && exit'
    return install(path, f"#!/bin/sh\n{version}\nfor made; do :; done\n{action}\n")


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """One on which only the compilers under this folder are installed."""
    installed = device_toolchains._installed
    monkeypatch.setattr(
        device_toolchains,
        "_installed",
        lambda target: (each for each in installed(target) if str(tmp_path) in str(each)),
    )
    monkeypatch.delenv("ROCM_PATH", raising=False)
    monkeypatch.setattr(rocm, "SYSTEM", tmp_path / "rocm")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    return tmp_path


def test_rocm_is_found_in_pips_package_and_in_each_release_newest_first(machine, monkeypatch):
    roots = ["site-packages/_rocm_sdk_core", "rocm/core-10.0", "rocm/core-7.10", "rocm/core-7.9"]
    libraries = [install(machine / root / "lib/libhiprtc.so.7") for root in roots]
    clangs = [clang(machine / root / "lib/llvm/bin/clang", "") for root in roots]
    (machine / "rocm/lib").symlink_to("core-10.0/lib")
    assert list(device_toolchains.Compilers.of(HIP).usable()) == [
        *(RuntimeCompiler("hipRTC", path) for path in libraries),
        Clang(str(clangs[0])),
        Clang(str(machine / "rocm/lib/llvm/bin/clang")),
        *(Clang(str(path)) for path in clangs[2:]),
    ]
    monkeypatch.setenv("ROCM_PATH", str(machine / roots[-1]))
    assert next(device_toolchains.Compilers.of(HIP).usable()).library == libraries[-1]


@pytest.mark.parametrize(("release", "count"), [("6.1", 0), ("6.2.4", 1), ("7.0", 1)])
def test_the_hiprtc_that_pytorch_bundles_serves_if_it_is_new_enough(release, count, machine):
    library = install(machine / "site-packages/torch/lib/libhiprtc.so")
    install(machine / f"site-packages/torch-2.6.0+rocm{release}.dist-info/RECORD")
    assert (
        list(device_toolchains.Compilers.of(HIP).usable())
        == [RuntimeCompiler("hipRTC", library)] * count
    )


@pytest.fixture
def failing(machine):
    """A hipRTC that crashes, and then a Clang that lacks the architecture."""
    crash = """
        const char *hiprtcGetErrorString(int status) { return ""; }
        int hiprtcCreateProgram(void) { __builtin_trap(); }"""
    library = install(machine / "rocm/lib/libhiprtc.so.7")
    library.write_bytes(Toolchain.find().build(crash, targets.GENERIC))
    clang(machine / "rocm/llvm/bin/clang", "echo no such processor >&2; exit 1")
    return machine


def test_when_every_compiler_fails_the_error_has_the_words_of_each(failing):
    words = r"(?s)each of the 2 compilers.*hipRTC at .* crashed.*Clang at .*no such processor"
    with pytest.raises(opc.ToolchainError, match=words):
        device_toolchains.find(HIP).build("", HIP)


def test_the_next_compiler_is_tried_and_doctor_names_the_one_that_served(failing):
    path = clang(failing / "rocm/core-7.9/bin/clang", 'printf "clang version 19.1.7" >"$made"')
    assert device_toolchains.find(HIP).build("", HIP).code == b"clang version 19.1.7"
    served, *others = doctor._gpu_compiler("hip").splitlines()
    assert served.startswith(f"Clang at {path} (clang version 19.1.7), tried for hip:")
    assert len(others) == 2 and "crashed" in others[0] and "failed with status 1" in others[1]


def test_the_cache_key_follows_every_compiler_and_runs_none(machine, monkeypatch):
    install(machine / "rocm/lib/libhiprtc.so.7")
    monkeypatch.delattr(processes, "run")
    keys = {device_toolchains.find(HIP).identity()}
    for action in ("exit 1", "exit 0 # An upgrade."):
        clang(machine / "rocm/bin/clang", action)
        keys.add(device_toolchains.find(HIP).identity())
    assert len(keys) == 3


@pytest.mark.full
@pytest.mark.parametrize("name", ["hip:gfx999", "cuda:sm_11"])
def test_each_real_compiler_is_asked_for_an_architecture_that_none_knows(name):
    target = targets.parse(name)
    with pytest.raises(opc.ToolchainError) as raised:
        device_toolchains.find(target).probe(target)
    assert all(str(each) in str(raised.value) for each in installed(name))


@pytest.mark.full
def test_a_real_compiler_serves_after_a_broken_one(monkeypatch, tmp_path):
    install(tmp_path / "lib/libnvrtc.so.12", "not a library")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(installed("cuda")[0].library.parent))
    monkeypatch.setenv("CUDA_PATH", str(tmp_path))
    target = targets.parse("cuda:sm_90")
    binary, _, failures = device_toolchains.find(target).probe(target)
    assert binary.code.startswith(b"\x7fELF") and "file too short" in failures[0]


@pytest.mark.full
def test_each_compiler_makes_code_objects_of_version_5(monkeypatch):
    """An earlier flag stands in for a newer compiler's default."""
    flags = "-mcode-object-version=4", *device_toolchains.HIP_FLAGS
    monkeypatch.setattr(device_toolchains, "HIP_FLAGS", flags)
    for toolchain in installed("hip"):
        header = toolchain.build(sources(np.add, HIP.name), HIP).code
        assert header[7:9] == bytes([64, 3]), toolchain  # ELF's numbers for AMD's HSA, version 5.


@pytest.mark.full
@pytest.mark.parametrize("target", ["hip:gfx942", "cuda:sm_90"])
def test_a_binary_names_the_version_of_its_compiler(target):
    binary = device_toolchains.find(resolved := targets.parse(target)).probe(resolved).binary
    assert re.fullmatch(r"[\w ,]+ \d+\.\d+\S*", binary.producer)


def test_a_library_that_cannot_be_loaded_is_an_error(tmp_path):
    (library := tmp_path / "libnvrtc.so.13").write_text("not a library")
    with pytest.raises(opc.ToolchainError, match=r"libnvrtc\.so\.13: file too short"):
        RuntimeCompiler("NVRTC", library).build("", targets.parse("cuda"))


def test_a_hit_in_the_cache_runs_no_pass_and_no_compiler(tmp_path):
    code = """if True:
        import sys, subprocess, numpy as np, opc
        runs, run = [], subprocess.Popen
        subprocess.Popen = lambda *args, **kwargs: runs.append(args) or run(*args, **kwargs)
        assert opc.jit(lambda x: x + 1, target="gpu-sim:64")(np.ones(3))[0] == 2
        print(len(runs), "opc.passes" in sys.modules)"""
    outputs = [python(code, OPC_CACHE_DIR=str(tmp_path)).stdout for _ in range(2)]
    assert outputs == ["2 True\n", "0 False\n"]


def test_the_two_simulators_do_not_share_an_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("OPC_CACHE_DIR", str(tmp_path))
    for target in [*targets.SIMULATED] * 2:
        assert_same(opc.jit(lambda x: x + 1, target=target)(np.ones(3)), np.full(3, 2.0))
    assert len(list(tmp_path.iterdir())) == 2
