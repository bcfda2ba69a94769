import subprocess

import numpy as np
import pytest

import opc
from opc.compiler.toolchain import device_toolchains
from opc.compiler.toolchain.device_toolchains import Clang, RuntimeCompiler
from opc.runtime import targets
from support import assert_same, python


def sources(function, target):
    return opc.compile(function, "f32[n]", "f32[n]", target=target).source


def disassembled(binary, target, folder):
    (path := folder / "code").write_bytes(binary.code)
    tool = ["llvm-objdump", "-d"] if target.startswith("hip") else ["nvdisasm"]
    return subprocess.check_output([*tool, path], text=True)


def installed(target):
    found = {type(each): each for each in device_toolchains.candidates(targets.parse(target))}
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
    found = device_toolchains.candidates(targets.parse("hip"))
    assert [each for each in found if str(tmp_path) in str(each)] == [
        RuntimeCompiler("hipRTC", tmp_path / "lib/libhiprtc.so.6.3.42134-9a63ab0"),
        Clang(str(tmp_path / "clang-19")),
    ]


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
