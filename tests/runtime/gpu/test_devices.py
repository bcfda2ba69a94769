"""What is missing, or in the wrong place, is a DeviceError. Nothing runs on the CPU instead."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import opc
from benchmarks.gpu import main as benchmark
from opc.compiler.cli import main
from opc.compiler.toolchain import device_toolchains
from opc.runtime import _native
from opc.runtime.gpu import devices, driver, rocm
from support import assert_same, normal, python
from support.exported import run

X = normal(4, 6)


@pytest.fixture(params=devices.VENDORS)
def vendor(request, monkeypatch):
    """One that opc has not looked for yet."""
    monkeypatch.setattr(devices, "_found", {})
    return request.param


@pytest.fixture
def no_driver(monkeypatch):
    use_driver(monkeypatch, "/nowhere/libno.so")


@pytest.fixture
def simulated_vendors(monkeypatch):
    """The simulator's library in place of the vendors' own."""
    use_driver(monkeypatch, driver.simulator_path())


def use_driver(monkeypatch, path):
    monkeypatch.setattr(driver, "FILES", {vendor: [str(path)] for vendor in devices.VENDORS})


def uses(target):
    return [
        lambda: opc.devices(target),
        lambda: opc.Stream(target),
        lambda: opc.to_device(X, target),
        lambda: opc.jit(np.negative, target=target)(X),
        lambda: opc.compile(np.negative, X, target=target)(X),
    ]


def test_the_simulators_have_two_devices_each_and_are_listed_only_by_name(sim):
    assert [(d.target, d.index, d.memory) for d in opc.devices(sim)] == [
        (sim, k, 2 << 30) for k in (0, 1)
    ]
    assert not [device for device in opc.devices() if device.target == sim]


def test_no_driver_is_found_before_no_toolchain(vendor, no_driver, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    assert opc.devices() == []
    for use in [*uses(vendor), opc.Stream]:
        with pytest.raises(opc.DeviceError, match=rf"{vendor}: no driver .*libno\.so.*; install"):
            use()


def test_a_program_for_a_missing_gpu_can_still_be_read(vendor, no_driver):
    program = opc.compile(np.negative, X, target=vendor)
    assert "OPC_KERNEL" in program.source
    assert "1 kernel" in program.explain()
    assert "kernel.launch" in program.ir("kernel")


def test_no_device_has_the_vendors_message(vendor, monkeypatch, tmp_path):
    linked = "-Wl,--no-as-needed", driver.simulator_path(), "-o", tmp_path / "no_device.so"
    run("cc", "-shared", "-fPIC", Path(__file__).with_name("no_device.c"), *linked)
    use_driver(monkeypatch, linked[-1])
    for use in uses(vendor):
        with pytest.raises(opc.DeviceError, match=r"(hip|cu)Init failed: no device \(error 100\)"):
            use()


def test_a_driver_that_is_too_old_is_refused(vendor, monkeypatch):
    use_driver(monkeypatch, _native.__file__)
    with pytest.raises(opc.DeviceError, match=r"lacks (hip|cu)Init"):
        opc.devices(vendor)


def test_sizes_are_rounded_up_by_at_most_an_eighth(monkeypatch, simulated_vendors):
    monkeypatch.setattr(devices, "_found", {})
    device = opc.devices("cuda")[0]

    def taken(size):
        return opc.to_device(np.empty(size, np.uint8), device)._buffer.size

    for size in (1, 512, 513, 8191, 8192, 8193, 10**6, 2**23 + 1):
        assert size <= taken(size) <= max(size * 9 // 8, size + 511)
    assert len(set(map(taken, range(2**16 + 1, 2**17 + 1, 512)))) == 8


def test_a_vendors_name_stands_for_the_architecture_of_its_device(
    vendor, simulated_vendors, monkeypatch
):
    assert {d.target for d in opc.devices()} == {"hip:gfx942", "cuda:sm_90"}
    other = {"hip": "hip:gfx1100", "cuda": "cuda:sm_80"}[vendor]
    for use in uses(other):
        with pytest.raises(opc.DeviceError, match=f"no device runs {other}; there is {vendor}:"):
            use()

    def refuse(target):
        raise opc.ToolchainError(target.name)

    opc.devices(vendor)[0].target = other
    monkeypatch.setattr(device_toolchains, "find", refuse)
    for use in uses(vendor)[-2:]:
        with pytest.raises(opc.ToolchainError, match=other):
            use()


@pytest.mark.full
def test_amds_own_library_has_every_call_and_answers():
    """Preloading gives it the newer C++ library that it may have been built with."""
    code = """if True:
        import opc
        try:
            print(opc.devices("hip")[0])
        except opc.DeviceError as error:
            print(error)"""
    preload = [str(path) for path in rocm.installations()[0].glob("lib/libstdc++.so.6")]
    said = python(code, LD_PRELOAD=" ".join(preload)).stdout
    assert said.startswith(("hip:gfx", "hip: hipInit failed: "))


@pytest.mark.parametrize("target", ["hip:gfx1", "cuda:90", "gpu-sim:16", "gpu", "", 0])
def test_an_unknown_target_lists_the_known_ones(target):
    for use in uses(target):
        with pytest.raises(opc.DeviceError, match=r"there is no target.*gpu-sim:32"):
            use()


@pytest.mark.parametrize(
    ("target", "index", "message"),
    [("cpu", 0, "not a GPU"), ("gpu-sim:32", 2, "index 2; it has 0, 1"), (None, 0, "no target")],
)
def test_an_array_goes_only_to_a_gpu_that_exists(target, index, message):
    with pytest.raises(opc.DeviceError, match=message):
        opc.to_device(X, target, index)


@pytest.mark.parametrize("handle", [-1, 1.5, "0x10", True])
def test_a_handle_is_an_address(handle):
    with pytest.raises(opc.DTypeError, match="handle"):
        opc.Stream("gpu-sim:32", handle=handle)


@pytest.mark.parametrize("compiled", [False, True])
def test_arrays_on_different_devices_are_refused_even_after_a_good_call(sim, compiled):
    f = opc.compile(np.add, X, X, target=sim) if compiled else opc.jit(np.add)
    first, second = (opc.to_device(X, device) for device in opc.devices(sim))
    assert_same(f(first, first, out=first).numpy(), X + X)
    for x2, out, where in [
        (second, None, f"x2 is on {sim} #1"),
        (X, None, "x2 is on the host"),
        (first, second, f"out= is on {sim} #1"),
        (first, X.copy(), "out= is on the host"),
    ]:
        with pytest.raises(opc.DeviceError, match=f"x1 is on {sim} #0, and {where}; move"):
            f(first, x2, out=out)


@pytest.mark.parametrize("target", ["cpu", "gpu-sim:64", "cuda"])
def test_arrays_must_be_on_the_targets_device(target):
    x = opc.to_device(X, "gpu-sim:32")
    for f in (opc.jit(np.negative, target=target), opc.compile(np.negative, X, target=target)):
        with pytest.raises(opc.DeviceError, match="is on gpu-sim:32 #0, but the target is"):
            f(x)


def test_a_device_array_cannot_be_static():
    with pytest.raises(opc.DTypeError, match="could change unnoticed"):
        opc.jit(lambda x: x, static="x")(opc.to_device(X, "gpu-sim:32"))


def test_a_forked_child_gets_an_error_and_its_parent_carries_on(gpu):
    code = f"""if True:
        import os, numpy as np, opc
        x = opc.negative(opc.to_device(np.ones(3), {gpu!r}))
        if os.fork() == 0:
            for use in (x.numpy, lambda: opc.negative(x), lambda: opc.Stream(x.device)):
                try:
                    use()
                except opc.DeviceError as error:
                    print("spawn" in str(error), flush=True)
            os._exit(0)
        os.wait()
        print(x.numpy()[0])"""
    assert python(code).stdout.split() == ["True"] * 3 + ["-1.0"]


def test_a_cpu_call_imports_nothing_for_gpus():
    code = """if True:
        import sys, numpy as np, opc
        opc.exp(np.ones(3)), opc.grad(opc.sum)(np.ones(3))
        print([name for name in sys.modules if "runtime.gpu" in name or "device_tool" in name])"""
    assert python(code).stdout == "[]\n"


def test_doctor_passes_with_no_gpu_and_says_what_one_needs(vendor, no_driver):
    result = CliRunner(env={"COLUMNS": "300"}).invoke(main, ["doctor"])
    assert result.exit_code == 0
    assert "install ROCm" in result.stdout and "install NVIDIA's driver" in result.stdout


def test_doctor_lists_the_gpus(vendor, simulated_vendors):
    assert "cuda:sm_90 #1: opc simulator" in CliRunner().invoke(main, ["doctor"]).stdout


def test_the_command_line_runs_and_times_on_a_gpu(gpu, tmp_path):
    np.save(given := tmp_path / "x.npy", X)
    command = ["run", "opc:negative", str(given), "-o", str(made := tmp_path / "y.npy")]
    assert CliRunner().invoke(main, [*command, "--target", gpu]).exit_code == 0
    assert_same(np.load(made), -X)
    timed = CliRunner().invoke(main, ["bench", "opc:exp", "--arg", "f32[n]", "--target", gpu])
    assert "all kernels" in timed.stdout and " 0.00 us" not in timed.stdout


def test_the_command_line_gives_one_message_for_a_missing_gpu(vendor, no_driver, tmp_path):
    out = tmp_path / "y.npy"
    for command in (
        ["run", "opc:exp", "1.0", "-o", str(out)],
        ["bench", "opc:exp", "--arg=f32[9]"],
    ):
        result = CliRunner().invoke(main, [*command, "--target", vendor])
        assert (result.exit_code, "no driver" in result.stderr, out.exists()) == (1, True, False)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")  # PyTorch's.
def test_the_benchmark_runs_on_a_gpu(gpu):
    options = ["--target", gpu, "--sizes", "S"]
    result = CliRunner().invoke(benchmark, ["adam", *options])
    assert result.exit_code == 0 and "adam" in result.stdout


def test_the_benchmark_fails_with_no_gpu(vendor, no_driver):
    result = CliRunner().invoke(benchmark, ["--which"])
    assert result.exit_code == 1 and "there is no GPU" in result.stderr
