"""`opc doctor`: what opc found on this machine, and how to get what is missing."""

from __future__ import annotations

import platform
from collections.abc import Callable
from importlib.metadata import version

from opc.compiler import cache
from opc.compiler.toolchain import Toolchain
from opc.runtime import targets, threads
from opc.runtime.errors import Error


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
    return f"{host.name}, {8 * host.vector_bytes}-bit vectors, caches of {caches} KiB"


def _devices() -> str:
    return ", ".join(["cpu", *(name for name, target in targets.NAMED.items() if target.runs_here)])


def _cache() -> str:
    if trouble := cache.problem():
        raise Error(f"{cache.folder()}: {trouble}; set OPC_CACHE_DIR to a folder of your own")
    sizes = [entry.stat().st_size for entry in cache.folder().glob("*.so")]
    return f"{cache.folder()}: {len(sizes)} programs, {sum(sizes) / 1e6:.1f} MB"


_CHECKS: dict[str, Callable[[], object]] = {
    "versions": _versions,
    "C compiler": _compiler,
    "processor": _processor,
    "targets that run": _devices,
    "threads": threads.configure,
    "cache": _cache,
}


def examine() -> list[tuple[str, bool, str]]:
    """For each check: its subject, whether it passed, and what it found."""
    findings = []
    for subject, check in _CHECKS.items():
        try:
            findings.append((subject, True, str(check())))
        except Error as error:
            findings.append((subject, False, str(error)))
    return findings
