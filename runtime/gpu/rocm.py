"""Where ROCm's compilers may be. `native/gpu/loader.c` looks for its driver in the same order."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

SYSTEM = Path("/opt/rocm")


def installations() -> list[Path]:
    """Folders that may have ROCm's `lib`, the preferred first.

    pip's comes before the system's, since it is the one that a PyTorch beside it loads.
    """
    named = os.environ.get("ROCM_PATH")
    root = Path(named) if named else SYSTEM
    releases = [root, *sorted(root.glob("core-*"), key=lambda p: version(p.name), reverse=True)]
    packages = [path for entry in sys.path if (path := Path(entry, "_rocm_sdk_core")).is_dir()]
    return releases + packages if named else packages + releases


def version(text: str) -> tuple[int, ...]:
    """The numbers in a name, which order 7.10 after 7.9."""
    return tuple(map(int, re.findall(r"\d+", text)))
