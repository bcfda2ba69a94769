"""Finding and running the compilers of device source. None of them needs a device."""

from __future__ import annotations

import functools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import NamedTuple, Protocol

from opc.compiler.toolchain import SEMANTIC_FLAGS, Toolchain, identity_of, processes
from opc.runtime import targets
from opc.runtime.errors import ToolchainError
from opc.runtime.gpu import rocm
from opc.runtime.targets import Feature, Target

HIP_FLAGS = (
    "-std=c++17",
    "-O3",
    *SEMANTIC_FLAGS,
    "-fno-gpu-flush-denormals-to-zero",
    "-fhip-fp32-correctly-rounded-divide-sqrt",
    "-mcode-object-version=5",  # New compilers default to 6, which ROCm 6.2 cannot load.
)
CUDA_FLAGS = (
    "--std=c++17",
    "--fmad=false",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
    "--device-int128",
)

# Before LLVM 18, which ROCm 6.2 is the first to have, a float32 sqrt is not correctly rounded.
_OLDEST_CLANG, _OLDEST_HIPRTC = 18, (6, 2)
_OLDEST_NVRTC = (12,)

_PRELUDE = "module.h", "prelude.h", "matrix_cores.h", "warp_groups.h"
_INSTRUCTION = re.compile(
    r"^OPC_INSTRUCTION (?s:.*?)^}|^#define .*\\\n +asm (?:.*\\\n)*.*", re.MULTILINE
)
"""A function or macro that only a vendor's compiler takes. The simulator has its own."""


class Binary(NamedTuple):
    code: bytes
    """What the driver loads: a code object, a cubin, or a simulator's image."""
    log: str
    """What the compiler said. NVRTC gives each kernel's registers and spills."""

    @property
    def producer(self) -> str:
        """The version that the compiler wrote into it, if any."""
        found = re.search(rb"(?:clang version |Cuda compilation tools, release )[\w.]+", self.code)
        return found[0].decode() if found else ""


class DeviceToolchain(Protocol):
    def identity(self) -> str:
        """Changes when the compiler does."""

    def build(self, source: str, target: Target) -> Binary: ...


@dataclass(frozen=True)
class RuntimeCompiler:
    """hipRTC or NVRTC. It runs in a process of its own, since hipRTC can crash."""

    name: str
    library: Path

    def __str__(self) -> str:
        return f"{self.name} at {self.library}"

    def identity(self) -> str:
        return identity_of([str(self.library)])

    def build(self, source: str, target: Target) -> Binary:
        # The suffix allows what later architectures lack: `wgmma`, and more static shared memory.
        architecture = target.architecture + "a" * target.has(Feature.WGMMA)
        options = (
            [*HIP_FLAGS, f"--offload-arch={architecture}"]
            if target.has(Feature.HIP)
            else [*CUDA_FLAGS, f"--gpu-architecture={architecture}", "--ptxas-options=-v"]
        )
        script = str(Path(__file__).with_name("rtc.py"))
        command = [sys.executable, "-I", "-S", script, self.name, str(self.library), *options]
        return _compile(self, command, source, target)


@dataclass(frozen=True)
class Clang:
    path: str

    def __str__(self) -> str:
        return f"Clang at {self.path}"

    def identity(self) -> str:
        return identity_of([self.path])

    def build(self, source: str, target: Target) -> Binary:
        alone = ["-nogpuinc", "-nogpulib", "--offload-device-only", "--no-gpu-bundle-output"]
        machine = f"--offload-arch={target.architecture}"
        return _compile(self, [self.path, "-x", "hip", *alone, machine, *HIP_FLAGS], source, target)


@dataclass(frozen=True)
class Simulated:
    """The C compiler, with a prelude that stands in for the GPU."""

    host: Toolchain

    def __str__(self) -> str:
        return " ".join(self.host.command)

    def identity(self) -> str:
        return repr((self.host.identity(), targets.host().name))

    def build(self, source: str, target: Target) -> Binary:
        folder = resources.files("opc.runtime") / "simulator"
        kernels = re.findall(r"^OPC_KERNEL\((\d+).* (\w+)\(const ", source, re.MULTILINE)
        parts = [
            f"#define OPC_SIM_WARP {target.warp}",
            *((folder / name).read_text(encoding="utf-8") for name in _PRELUDE),
            "#line 1",
            _INSTRUCTION.sub(lambda found: "\n" * found[0].count("\n"), source),
            *(f"OPC_SIM_EXPORT({entry}, {threads})" for threads, entry in kernels),
        ]
        # GCC 12's loop vectoriser crashes on some of a thread's short loops.
        host = replace(targets.host(), flags=(*targets.host().flags, "-fno-tree-vectorize"))
        library = self.host.build("\n".join(parts) + "\n", host, may_be_cpp=True)
        return Binary(
            b"opcsim%d" % target.warp + len(library).to_bytes(8, sys.byteorder) + library, ""
        )


class Outcome(NamedTuple):
    binary: Binary
    compiler: DeviceToolchain
    failures: list[str]
    """What those before it said."""


@dataclass(frozen=True)
class Compilers:
    """All that are installed, tried in order: no one version knows every architecture."""

    installed: tuple[DeviceToolchain, ...]

    @classmethod
    def of(cls, target: Target) -> Compilers:
        return cls(tuple(_installed(target)))

    def usable(self) -> Iterator[DeviceToolchain]:
        return filter(_is_usable, self.installed)

    def identity(self) -> str:
        """Any of them may be the one that builds."""
        return repr([compiler.identity() for compiler in self.installed])

    def build(self, source: str, target: Target) -> Binary:
        return self.attempt(source, target).binary

    def attempt(self, source: str, target: Target) -> Outcome:
        failures: list[str] = []
        for compiler in self.usable():
            try:
                return Outcome(compiler.build(source, target), compiler, failures)
            except ToolchainError as error:
                failures.append(str(error))
        if len(failures) > 1:
            failures.insert(0, f"each of the {len(failures)} compilers for {target.name} failed")
        raise ToolchainError("\n".join(failures))

    def probe(self, target: Target) -> Outcome:
        """Builds an empty kernel."""
        return self.attempt('extern "C" __attribute__((global)) void opc_probe() {}', target)


def find(target: Target) -> Compilers:
    if any((compilers := Compilers.of(target)).usable()):
        return compilers
    if target.has(Feature.HIP):
        raise ToolchainError(
            "no compiler for HIP was found; install ROCm 6.2 or later and set ROCM_PATH to it, or "
            f"install Clang and LLD {_OLDEST_CLANG} or later (`apt install clang-19 lld-19`)"
        )
    raise ToolchainError(
        "NVRTC 12 or later was not found; install opc with its extra, as in `pip install "
        "'.[cuda]'`, or install the CUDA toolkit and set CUDA_PATH to it"
    )


def _installed(target: Target) -> Iterator[DeviceToolchain]:
    """They are found by their files, since a hit in the cache should not have to run one."""
    if target.has(Feature.SIMULATED):
        yield Simulated(Toolchain.find())
    elif target.has(Feature.HIP):
        roots = rocm.installations()
        libraries = _libraries("libhiprtc", [root / "lib" for root in roots], _OLDEST_HIPRTC)
        yield from (RuntimeCompiler("hipRTC", path) for path in (*libraries, *_pytorchs_hiprtc()))
        folders = [root / name for root in roots for name in ("llvm/bin", "lib/llvm/bin", "bin")]
        names = [str(folder / "clang") for folder in folders]
        names += [*(f"clang-{n}" for n in reversed(range(_OLDEST_CLANG, 40))), "clang"]
        distinct: dict[str, str] = {}
        for path in filter(None, map(shutil.which, names)):
            distinct.setdefault(os.path.realpath(path), path)
        yield from map(Clang, distinct.values())
    else:
        # An older NVRTC suits more drivers, and its package is not installed without a reason.
        packages = [Path(p, "nvidia", name) for name in ("cuda_nvrtc", "cu13") for p in sys.path]
        named = [Path(folder)] if (folder := os.environ.get("CUDA_PATH")) else []
        roots = [*named, *packages, Path("/usr/local/cuda")]
        folders = [root / name for root in roots for name in ("lib", "lib64")]
        for library in _libraries("libnvrtc", folders, _OLDEST_NVRTC):
            yield RuntimeCompiler("NVRTC", library)


def _libraries(name: str, folders: Iterable[Path], oldest: tuple[int, ...]) -> list[Path]:
    """Each once, and in each folder the newest first."""
    searched = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    usual = [f"{sys.prefix}/lib", f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64"]
    found: list[Path] = []
    for folder in (*folders, *map(Path, (*searched, *usual, "/usr/lib"))):
        paths = {path.resolve() for path in folder.glob(f"{name}.so.*")}.difference(found)
        versions = sorted((rocm.version(path.name.partition(".so")[2]), path) for path in paths)
        found += (path for number, path in versions[::-1] if number >= oldest and path.is_file())
    return found


def _pytorchs_hiprtc() -> Iterator[Path]:
    """The copy in a wheel such as `torch-2.7.0+rocm6.3`, whose own name has no version."""
    for folder in map(Path, sys.path):
        if (library := folder / "torch/lib/libhiprtc.so").is_file():
            releases = (p.name.partition("+")[2] for p in folder.glob("torch-*+rocm*.dist-info"))
            if any(rocm.version(release) >= _OLDEST_HIPRTC for release in releases):
                yield library


def _is_usable(compiler: DeviceToolchain) -> bool:
    return not isinstance(compiler, Clang) or _major_version(compiler.path) >= _OLDEST_CLANG


@functools.cache
def _major_version(clang: str) -> int:
    try:
        return int(processes.run([clang, "-dumpversion"]).stdout.partition(".")[0])
    except (OSError, ValueError):
        return 0


def _compile(who: DeviceToolchain, command: list[str], source: str, target: Target) -> Binary:
    try:
        with tempfile.TemporaryDirectory(prefix="opc-") as folder:
            given, made = Path(folder, "program.cpp"), Path(folder, "program.bin")
            given.write_text(source, encoding="ascii")
            done = processes.run([*command, given, "-o", made])
            log = done.stdout + done.stderr
            if done.returncode == 0:
                return Binary(made.read_bytes(), log)
    except OSError as error:
        raise ToolchainError(f"{who} made no code for {target.name}: {error}") from None
    raise ToolchainError(
        f"{who} {processes.ending(done)} for {target.name}; check that this version knows "
        f"{target.architecture}\n{log[:4000]}".rstrip()
    )
