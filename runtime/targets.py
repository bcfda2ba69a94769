"""The machines that opc generates code for. A name is parsed once, where the user gives it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from enum import IntFlag, auto
from functools import cache
from pathlib import Path
from typing import Any

from opc.runtime import _native
from opc.runtime.errors import DeviceError


class Feature(IntFlag):
    """What passes, emitters and the `#if`s of C templates may ask of a target."""

    # A processor reports these, so `native/machine.h` numbers them alike.
    SSE2 = auto()
    SSE4 = auto()
    AVX2 = auto()
    FMA = auto()
    AVX512 = auto()
    NEON = auto()

    GPU = auto()
    HIP = auto()
    CUDA = auto()
    SIMULATED = auto()
    # Matrix instructions: those of AMD's CDNA and RDNA, and NVIDIA's `mma.sync`.
    MFMA = auto()
    WMMA_GFX11 = auto()
    WMMA_GFX12 = auto()
    MMA_SYNC = auto()
    # Hopper's `wgmma`, which four warps issue together. It comes with `mma.sync`.
    WGMMA = auto()
    # An instruction that rounds float32 to bfloat16.
    CVT_BF16 = auto()
    # Instructions that add and multiply two float32 at once in one thread.
    PACKED_F32 = auto()


MATRIX_CORES = (
    Feature.MFMA | Feature.WMMA_GFX11 | Feature.WMMA_GFX12 | Feature.MMA_SYNC | Feature.WGMMA
)


@dataclass(frozen=True)
class Target:
    """An instruction set, and the machine to schedule for."""

    name: str
    """In full, as in `cpu:x86-64-v3` or `hip:gfx942`."""
    features: Feature
    vector_bytes: int = 16
    flags: tuple[str, ...] = ()
    """What makes GCC and Clang use the instruction set."""
    l1_bytes: int = 32 << 10
    l2_bytes: int = 1 << 20
    l3_bytes: int = 32 << 20
    cores: int = 8
    """How many to leave work for: a CPU's threads, or a GPU's compute units."""
    warp: int = 0
    """On a GPU, the threads that can exchange registers."""
    isa: int = 0
    """The version of a real GPU's instruction set: 90 for `sm_90`, and 0x90A for `gfx90a`."""
    is_local: bool = False
    """It was named `cpu`, `hip` or `cuda`, and so stands for whichever of those a machine has."""

    def has(self, features: Feature) -> bool:
        return features in self.features

    @property
    def is_gpu(self) -> bool:
        return self.warp > 0

    @property
    def runs_here(self) -> bool:
        """Whether this machine's processor can run its code. For a GPU, ask `gpu/devices.py`."""
        return host().has(self.features)

    @property
    def vector_registers(self) -> int:
        return 32 if self.features & (Feature.AVX512 | Feature.NEON) else 16

    @property
    def vendor(self) -> str:
        """Whose language and driver it takes: `cpu`, `hip` or `cuda`. A simulator has one too."""
        return "hip" if self.has(Feature.HIP) else "cuda" if self.has(Feature.CUDA) else "cpu"

    @property
    def device(self) -> str:
        """The kind of device, as `opc.register_kernel` takes it."""
        return self.name if self.has(Feature.SIMULATED) else self.vendor

    @property
    def architecture(self) -> str:
        """As the vendor's compiler takes it."""
        return self.name.partition(":")[2]

    def __str__(self) -> str:
        """What `parse` makes it from."""
        return self.vendor if self.is_local else self.name

    def __reduce__(self) -> tuple[Any, ...]:
        """By name, so that `cpu` is the receiver's own."""
        return parse, (str(self),)


def _extended(base: Target, name: str, features: Feature, flags: str, vector_bytes: int) -> Target:
    return Target(name, base.features | features, vector_bytes, (*base.flags, *flags.split()))


GENERIC = Target("cpu:generic", Feature(0))
# With AVX, which CC may turn on too, GCC 12 can misalign a vector that it keeps in the red zone.
_V1 = _extended(GENERIC, "cpu:x86-64", Feature.SSE2, "-mno-red-zone -msse2", 16)
_V2 = _extended(_V1, "cpu:x86-64-v2", Feature.SSE4, "-msse4.2", 16)
_V3 = _extended(_V2, "cpu:x86-64-v3", Feature.AVX2 | Feature.FMA, "-mavx2 -mfma -mf16c -mbmi2", 32)
_V4 = _extended(
    _V3, "cpu:x86-64-v4", Feature.AVX512, "-mavx512f -mavx512bw -mavx512dq -mavx512vl", 64
)
_AARCH64 = _extended(GENERIC, "cpu:aarch64", Feature.NEON | Feature.FMA, "", 16)

NAMED = {target.name: target for target in (_V1, _V2, _V3, _V4, _AARCH64, GENERIC)}

_COMPUTE_UNITS = {"cuda:sm_80": 108, "cuda:sm_90": 132, "hip:gfx90a": 104, "hip:gfx942": 304}
"""Of each architecture's usual GPU."""


def _gpu(name: str, features: Feature, warp: int, isa: int) -> Target:
    units = _COMPUTE_UNITS.get(name, 128)
    return Target(name, Feature.GPU | Feature.FMA | features, cores=units, warp=warp, isa=isa)


def _amd(isa: int) -> Target:
    features, major = Feature.HIP, isa >> 8
    if isa == 0x90A or 0x940 <= isa <= 0x950:
        features |= Feature.MFMA | Feature.PACKED_F32
    if isa == 0x950:
        features |= Feature.CVT_BF16
    if 0x1100 <= isa < 0x1160:
        features |= Feature.WMMA_GFX11
    if isa in (0x1200, 0x1201):
        features |= Feature.WMMA_GFX12
    return _gpu(f"hip:gfx{isa:x}", features, 64 if major == 9 else 32, isa)


def _nvidia(isa: int) -> Target:
    features = Feature.CUDA | Feature.MMA_SYNC | Feature.CVT_BF16 if isa >= 80 else Feature.CUDA
    if isa == 90:
        features |= Feature.WGMMA
    return _gpu(f"cuda:sm_{isa}", features, 32, isa)


_USUAL = {"hip": _amd(0x942), "cuda": _nvidia(90)}
"""What a vendor's name stands for where there is no device to ask."""


def _simulator(model: Target) -> Target:
    """It runs its model's source."""
    features = model.features | Feature.SIMULATED
    return replace(_gpu(f"gpu-sim:{model.warp}", features, model.warp, 0), cores=model.cores)


SIMULATED = {target.name: target for target in map(_simulator, (_USUAL["cuda"], _USUAL["hip"]))}


@cache
def host() -> Target:
    """This machine: its widest instruction set, with its own cache sizes."""
    features, l1, l2, l3 = _native.describe_cpu()
    runnable = (target for target in NAMED.values() if target.features in Feature(features))
    target = max(runnable, key=lambda target: target.features.bit_count())
    return replace(
        target,
        l1_bytes=l1 or target.l1_bytes,
        l2_bytes=l2 or target.l2_bytes,
        l3_bytes=_own_l3_bytes() or l3 or target.l3_bytes,
        cores=os.cpu_count() or target.cores,
        is_local=True,
    )


def _own_l3_bytes() -> int:
    """The slice that one core can use. On AMD's processors, the C library adds up all of them."""
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index3/size").read_text()
        return int(size.strip().removesuffix("K")) << 10
    except (OSError, ValueError):
        return 0


def parse(name: str) -> Target:
    if isinstance(name, str):
        if name == "cpu":
            return host()
        if name in _USUAL:
            return replace(_USUAL[name], is_local=True)
        if known := NAMED.get(name) or SIMULATED.get(name):
            return known
        if found := re.fullmatch(r"hip:gfx((?:9|1[0-9])[0-9][0-9a-f])", name):
            return _amd(int(found[1], 16))
        if found := re.fullmatch(r"cuda:sm_([1-9][0-9]{1,2})", name):
            return _nvidia(int(found[1]))
    choices = ", ".join(["cpu", *NAMED, *_USUAL, *map(str, _USUAL.values()), *SIMULATED])
    raise DeviceError(f"there is no target {name!r}; choose one such as {choices}")


def parse_optional(name: str | None) -> Target | None:
    return None if name is None else parse(name)
