"""`opc doctor`: what opc found on this machine, and how to get what is missing."""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterable
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from opc.compiler import cache
from opc.compiler.cli.cache import describe_cache
from opc.compiler.toolchain import Toolchain, device_toolchains
from opc.runtime import targets
from opc.runtime.errors import Error
from opc.runtime.gpu.devices import devices
from opc.runtime.system import threads
from opc.runtime.targets import Target


def _versions() -> str:
    packages = (f"{name} {version(name)}" for name in ("opc", "numpy", "xdsl"))
    return ", ".join([*packages, f"Python {platform.python_version()}"])


def _compiler() -> str:
    toolchain = Toolchain.find()
    toolchain.build("int opc_probe;", targets.host())
    return f"{' '.join(toolchain.command)}: {toolchain.version()}"


def _processor() -> str:
    host = targets.host()
    caches = " / ".join(f"{size >> 10}" for size in (host.l1_bytes, host.l2_bytes, host.l3_bytes))
    return f"{_described(host)}, {8 * host.vector_bytes}-bit vectors, caches of {caches} KiB"


def _targets() -> str:
    cpus = (name for name, target in targets.NAMED.items() if target.runs_here)
    gpus = dict.fromkeys(device.target for device in devices())
    return ", ".join(["cpu", *cpus, *gpus, *targets.SIMULATED])


def _described(target: Target) -> str:
    return f"{target.name} ({' '.join(str(feature.name) for feature in target.features)})"


def _gpus(vendor: str) -> str:
    return "\n".join(
        f"{device}: {device.name}, {device.memory >> 20} MiB" for device in devices(vendor)
    )


def _gpu_compiler(vendor: str) -> str:
    present = [device.target for device in devices() if device.target.startswith(vendor)]
    target = targets.parse(present[0] if present else vendor)
    binary, compiler, failures = device_toolchains.find(target).probe(target)
    release = f" ({binary.producer})" if binary.producer else ""
    passed_over = [f"before it, {failure.splitlines()[0]}" for failure in failures]
    return "\n".join([f"{compiler}{release}, tried for {_described(target)}", *passed_over])


def _cache() -> str:
    if trouble := cache.problem():
        raise Error(f"{cache.folder()}: {trouble}; set OPC_CACHE_DIR to a folder of your own")
    return describe_cache()


_CHECKS: dict[str, Callable[[], object]] = {
    "versions": _versions,
    "C compiler": _compiler,
    "processor": _processor,
    "targets that run": _targets,
    "threads": threads.configure,
    "cache": _cache,
}
_OPTIONAL: dict[str, Callable[[], object]] = {
    "AMD GPUs": partial(_gpus, "hip"),
    "HIP compiler": partial(_gpu_compiler, "hip"),
    "NVIDIA GPUs": partial(_gpus, "cuda"),
    "CUDA compiler": partial(_gpu_compiler, "cuda"),
}


class Finding(NamedTuple):
    subject: str
    passed: bool | None
    """None, and not False, for something missing that only GPUs need."""
    text: str


def examine() -> list[Finding]:
    findings = []
    for subject, check in (_CHECKS | _OPTIONAL).items():
        try:
            findings.append(Finding(subject, True, str(check())))
        except Error as error:
            findings.append(Finding(subject, None if subject in _OPTIONAL else False, str(error)))
    return findings


def show(findings: Iterable[Finding]) -> None:
    table = Table("", "", Column(overflow="fold"), show_header=False, box=None)
    marks = {True: Text("ok", "green"), None: Text("none", "dim"), False: Text("PROBLEM", "red")}
    for subject, passed, text in findings:
        table.add_row(marks[passed], subject, Text(text))
    Console().print(table)
