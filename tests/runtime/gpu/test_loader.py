"""Where HIP is looked for. Copies of the simulator stand for installations of it."""

import os
import shutil
import subprocess

import pytest

import opc
from opc.compiler.toolchain import Toolchain, device_toolchains
from opc.compiler.toolchain.device_toolchains import Simulated
from opc.runtime.gpu import driver
from support import python

PIP, TORCH = "site/_rocm_sdk_core/lib/libamdhip64.so.7", "site/torch/lib/libamdhip64.so"
ROCM, NEWER, OLDER = (f"rocm/{k}lib/libamdhip64.so.7" for k in ("", "core-7.10/", "core-7.9/"))

pytestmark = pytest.mark.skipif(os.path.exists("/dev/kfd"), reason="a real ROCm would be found")


def install(root, *files):
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(driver.simulator_path(), root / file)


def run(root, code, rocm_path="rocm"):
    prefix = f"import sys, ctypes, numpy as np, opc; sys.path.insert(0, {str(root / 'site')!r})\n"
    return python(prefix + code, ROCM_PATH=rocm_path and str(root / rocm_path)).stdout.splitlines()


@pytest.mark.parametrize(
    ("files", "rocm_path"),
    [
        ((ROCM, NEWER, TORCH), "rocm"),
        ((NEWER, OLDER), "rocm"),
        ((PIP,), "rocm"),
        ((TORCH, PIP), ""),
    ],
)
def test_the_first_of_these_is_opened(tmp_path, files, rocm_path):
    install(tmp_path, *files)
    code = "print(opc.devices('hip')[0]._context.driver.path, 'torch' in sys.modules)"
    assert run(tmp_path, code, rocm_path) == [f"{tmp_path / files[0]} False"]


EXCHANGE = """
x = opc.to_device(np.ones(3), "hip")
theirs = ctypes.CDLL({torch!r})
theirs.hipStreamCreateWithFlags(ctypes.byref(stream := ctypes.c_void_p()), 1)
for use in (
    lambda: opc.Stream("hip", handle=stream.value).synchronize(),
    lambda: x.__dlpack__(stream=stream.value),
    lambda: x.__cuda_array_interface__,
):
    try:
        print(use() and "shared" or "shared")
    except opc.DeviceError as error:
        print(error)
"""


@pytest.mark.parametrize("is_loaded", [False, True])
def test_pytorchs_hip_is_shared_whichever_opens_it_first(tmp_path, is_loaded):
    install(tmp_path, TORCH, ROCM)
    code = EXCHANGE.format(torch=str(tmp_path / TORCH))
    first = f"ctypes.CDLL({str(tmp_path / TORCH)!r})" * is_loaded
    assert run(tmp_path, first + code, "rocm" * is_loaded) == ["shared"] * 3


def test_nothing_is_exchanged_with_a_second_hip(tmp_path):
    install(tmp_path, TORCH, ROCM)
    said = run(tmp_path, EXCHANGE.format(torch=str(tmp_path / TORCH)))
    both = f"opc uses {tmp_path / ROCM}, but this process has also loaded {tmp_path / TORCH}"
    assert len(said) == 3 and all(both in line and "unset ROCM_PATH" in line for line in said)


def test_a_file_that_cannot_be_opened_is_named(tmp_path):
    (tmp_path / NEWER).parent.mkdir(parents=True)
    (tmp_path / NEWER).write_text("no library")
    code = "try: print(opc.devices('hip'))\nexcept opc.DeviceError as error: print(error)"
    (said,) = run(tmp_path, code)
    assert "no driver was found" in said and str(tmp_path / NEWER) in said


@pytest.mark.full
def test_an_exported_library_looks_in_the_same_places(tmp_path, monkeypatch):
    monkeypatch.setattr(device_toolchains, "find", lambda _: Simulated(Toolchain.find()))
    built = opc.build(opc.negative, "f32[n]", name="f", out=tmp_path / "f", target="hip:gfx942")
    program = tmp_path / "load.c"
    program.write_text("""#include <stdlib.h>
        #include "f/f.h"
        int main(void) { return f_load() || system("grep amdhip /proc/$PPID/maps"); }""")
    subprocess.run(["cc", program, built.with_suffix(".a"), "-o", tmp_path / "load"], check=True)
    in_environment = "venv/lib/python3.12/site-packages/_rocm_sdk_core/lib/libamdhip64.so.7"
    settings = {"ROCM_PATH": str(tmp_path / "rocm"), "VIRTUAL_ENV": str(tmp_path / "venv")}
    for file in (in_environment, OLDER, NEWER, ROCM):
        install(tmp_path, file)
        mapped = subprocess.check_output(tmp_path / "load", env=os.environ | settings, text=True)
        assert {line.split()[-1] for line in mapped.splitlines()} == {str(tmp_path / file)}
