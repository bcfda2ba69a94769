"""Chooses the target of a call."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from opc.runtime import targets
from opc.runtime.calls.arguments import device_of
from opc.runtime.tree import Path

HOST_TARGET = "cpu"
"""Where host arrays are computed when no target is named. Tests change it, at any time."""


def target_for(named: str | None, leaves: Iterable[tuple[Path, Any]]) -> str:
    """With no name, it is where the arguments are."""
    device = device_of(leaves, named)
    return device.target if device else HOST_TARGET if named is None else named


def of_device(target: str) -> str:
    """The full name of a GPU target, such as `hip:gfx90a` for `hip`. No device is an error.

    A CPU's name stays as it is.
    """
    if not targets.resolve(target).is_gpu:
        return target
    from opc.runtime.gpu import devices

    return devices.for_host_arrays(target).target
