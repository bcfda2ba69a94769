"""Describes a GPU's software, and runs a first kernel on it: GLU backward and an add."""

from __future__ import annotations

import ctypes
import re
import sys
from pathlib import Path
from typing import Any

import click
import numpy as np

import opc
from benchmarks import engine
from benchmarks.gpu import device_of
from benchmarks.workloads import SIZES, WORKLOADS
from opc.compiler.toolchain import Toolchain, device_toolchains
from opc.runtime import targets
from opc.runtime.targets import Feature, Target

_DRIVERS = {"hip": ("libamdhip64", "hip", "amdgpu"), "cuda": ("libcuda", "cu", "nvidia")}
"""The library, the prefix of its functions, and the kernel's module."""


def _driver(target: Target) -> str:
    """The one that this process has loaded."""
    if target.has(Feature.SIMULATED):
        return "opc's simulator"
    library, prefix, module = _DRIVERS[target.vendor]
    facts = []
    if path := re.search(rf"/.*/{library}\.so.*", Path("/proc/self/maps").read_text()):
        ctypes.CDLL(path[0])[f"{prefix}DriverGetVersion"](ctypes.byref(number := ctypes.c_int()))
        facts.append(f"{path[0]}, version {number.value}")
    if (version := Path("/sys/module", module, "version")).exists():
        facts.append(f"{module} {version.read_text().strip()}")
    return "; ".join(facts) or "unknown"


def _describe_compilers(target: Target) -> None:
    click.echo(f"C compiler: {Toolchain.find().version()}")
    if not target.has(Feature.SIMULATED):
        binary, compiler, failures = device_toolchains.find(target).probe(target)
        for failure in failures:
            click.echo(f"passed over: {failure}")
        click.echo(f"GPU compiler: {compiler} ({binary.producer})")


def block(grad: Any, x: Any, residual: Any) -> Any:
    return opc.nn.glu_backward(grad, x, axis=-1) + residual


@click.command()
@click.argument("name")
def main(name: str) -> None:
    """NAME is the target."""
    device, target = device_of(name), targets.parse(name)
    click.echo(f"device: {device.name} ({device.target}), {device.memory >> 20} MiB")
    click.echo(f"driver: {_driver(target)}")
    _describe_compilers(target)
    workload, jitted = WORKLOADS["glu_backward_add"], opc.jit(block)
    # The second shape is one that no vector or block divides.
    for rows, columns in (SIZES["S"], (61, 1046)):
        arrays = workload.inputs(rows, columns)
        found = jitted(*(opc.to_device(x, device) for x in arrays)).numpy()
        exact = engine.exact_results(workload, arrays)
        is_right = engine.agree(found, exact, found.dtype)
        click.echo(
            f"GLU backward and add on f32[{rows},{columns}]: "
            f"{'matches' if is_right else 'DOES NOT MATCH'} NumPy, "
            f"with a largest error of {np.abs(found - exact).max():.1e}"
        )
        if not is_right:
            sys.exit(1)


if __name__ == "__main__":
    try:
        main()
    except opc.ToolchainError as error:
        sys.exit(str(error))
