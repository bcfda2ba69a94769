"""How a drawn case is compiled: for which target, and with which checks."""

import contextlib
import dataclasses
import os
import random
import shutil
import tempfile
from typing import NamedTuple
from unittest import mock

from fuzz import emulated
from opc.runtime import targets
from support import RUNNABLE

TARGETS = {
    "cpu:x86-64-v4": 16,
    "cpu:x86-64-v3": 16,
    "cpu:x86-64-v2": 1,
    "cpu:x86-64": 2,
    "cpu:generic": 1,
    "cpu:aarch64": 1,
    "gpu-sim:32": 1,
    "gpu-sim:64": 1,
}
COMPARISONS = {
    "numpy": 28,
    "passes": 1,
    "unfused": 1,
    "unsimplified": 1,
    "clang": 1,
    "kernels": 2,
    "bodies": 1,
}
"""Both give each one's share of the batches. Every comparison starts with that with NumPy."""

_SMALL_CACHES = {"l1_bytes": 4 << 10, "l2_bytes": 32 << 10, "l3_bytes": 32 << 10}


class Setup(NamedTuple):
    target: str
    comparison: str = "numpy"
    small_caches: bool = False
    """So that small arrays are tiled, prefetched and streamed as large ones are."""
    is_quick: bool = False
    """The C compiler does not optimise, which is most of its time."""
    verifies: bool = True
    """The IR is verified after each pass, which takes longer than the passes do."""


def missing(name):
    """Why a target or a comparison cannot run here, if it cannot."""
    if is_foreign(name) and name != "cpu:aarch64":
        return "this processor lacks it"
    tools = emulated.TOOLS if is_foreign(name) else ["clang"] * (name == "clang")
    return next((f"{tool} is not installed" for tool in tools if not shutil.which(tool)), None)


def is_foreign(name):
    return name in targets.NAMED and name not in RUNNABLE


def setup_for(seed, names, comparisons):
    rng = random.Random(seed)
    (target,) = rng.choices(names, [TARGETS[name] for name in names])
    (comparison,) = rng.choices(comparisons, [COMPARISONS[name] for name in comparisons])
    if comparison == "kernels" and is_foreign(target):  # They run in this process.
        comparison = "bodies"
    is_cpu = target in targets.NAMED
    is_quick = is_cpu and comparison != "clang" and rng.random() < 5 / 6
    return Setup(target, comparison, is_cpu and rng.random() < 1 / 4, is_quick)


@contextlib.contextmanager
def configured(setup):
    changed = {}
    if target := targets.NAMED.get(setup.target):
        caches = _SMALL_CACHES if setup.small_caches else {}
        flags = (*target.flags, *["-O0"] * setup.is_quick)
        changed[target.name] = dataclasses.replace(target, flags=flags, **caches)
    # Nothing is cached, since a comparison changes what opc's own code does.
    with (
        tempfile.TemporaryDirectory(prefix="opc-fuzz-") as folder,
        mock.patch.dict(os.environ, OPC_CACHE_DIR=folder, OPC_CACHE_MB="0"),
        mock.patch.dict(os.environ, OPC_VERIFY=str(int(setup.verifies))),
        mock.patch.dict(targets.NAMED, changed),
    ):
        yield


@contextlib.contextmanager
def noting(note):
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise
