"""How many threads the pool may use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from opc.runtime import _native
from opc.runtime.errors import Error


@cache
def configure() -> int:
    """Tells the pool its size, once, and gives it."""
    setting = os.environ.get("OPC_NUM_THREADS", "").strip()
    if setting and not (setting.isdecimal() and 0 < int(setting) < 1 << 31):
        raise Error(
            f"OPC_NUM_THREADS is {setting!r}; set it to a positive whole number, or unset it"
        )
    count = int(setting) if setting else available_cores()
    _native.set_threads(count)
    return count


def available_cores(root: Path = Path("/")) -> int:
    """The cores that this process may run on, or fewer if its cgroup cannot keep them busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *(math.ceil(quota) for quota in _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    """In cores, of this process's cgroup and of each above it, under either version of cgroups."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / controllers / p for p in (group, *group.parents)):
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            match " ".join(_read(folder / file) for file in files).split():
                case [quota, period] if quota.isdecimal():
                    yield int(quota) / int(period)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
