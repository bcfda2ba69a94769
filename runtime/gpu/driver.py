"""Where a vendor's driver is looked for. `native/gpu/` opens it, and makes every call of it."""

from __future__ import annotations

import importlib.util
import os
import sys
from pathlib import Path

from opc.runtime import _native
from opc.runtime.errors import DeviceError
from opc.runtime.targets import Feature, Target

FILES = {"hip": [f"libamdhip64.so.{version}" for version in (7, 6, 5)], "cuda": ["libcuda.so.1"]}

_BUNDLERS = ("torch", "_rocm_sdk_core")
"""The packages that may bring their own HIP. They cannot use any other, but opc can use theirs."""


def simulator_path() -> str:
    """A library that has the entry points of both drivers."""
    found = importlib.util.find_spec("opc.runtime._simulator")
    if found is None or found.origin is None:
        raise DeviceError("opc was installed without its GPU simulator; install it again")
    return found.origin


def files_of(target: Target) -> list[str]:
    """The names that its driver may have, the newest first."""
    return [simulator_path()] if target.has(Feature.SIMULATED) else FILES.get(target.device, [])


def load(target: Target) -> _native.Driver:
    names = tuple(map(os.fsencode, files_of(target)))
    bundled = tuple(map(os.fsencode, _bundled_hip())) if target.device == "hip" else ()
    is_hip, is_simulated = target.has(Feature.HIP), target.has(Feature.SIMULATED)
    return _native.Driver(target.device, is_hip, is_simulated, names, bundled)


def _bundled_hip() -> list[Path]:
    folders = (Path(entry, package, "lib") for package in _BUNDLERS for entry in sys.path)
    return [path for folder in folders for path in sorted(folder.glob("libamdhip64*.so*"))]


def refuse_second_hip(driver: _native.Driver) -> None:
    """Before memory or a stream passes between opc and another library."""
    if driver.platform == "hip" and (other := driver.other_hip()):
        raise DeviceError(
            f"hip: opc uses {driver.path}, but this process has also loaded {other}, and neither "
            "knows the other's memory or streams; import the library that brings its own, such "
            "as PyTorch, before opc first uses a GPU, or unset ROCM_PATH"
        )
