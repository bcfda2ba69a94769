"""Chooses the device and the target of a call."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from opc.runtime import targets, tree
from opc.runtime.errors import DeviceError
from opc.runtime.targets import Target
from opc.runtime.tree import Path
from opc.runtime.types.arrays import is_on_device

if TYPE_CHECKING:
    from opc.runtime.gpu.devices import Device


def target_for(chosen: Target | None, leaves: Iterable[tuple[Path, Any]]) -> Target:
    """Unless the user has chosen one, it is where the arguments are."""
    device = device_of(leaves, chosen)
    return device._target if device else chosen or targets.host()


def of_device(target: Target) -> Target:
    """That of the GPU which would run it, such as `hip:gfx90a` for `hip`. No device is an error."""
    if not target.is_gpu:
        return target
    from opc.runtime.gpu import devices

    return devices.for_host_arrays(target)._target


def nearest(target: Target) -> Target:
    """The target itself, unless this machine has only another of its kind."""
    if not target.is_gpu:
        return target if target.runs_here else targets.host()
    from opc.runtime.gpu import devices

    present = devices.if_any(target)
    exact = (device for device in present if device._runs(target))
    # With no device at all, a call says what is missing.
    return next(exact, present[0])._target if present else target


def device_of(leaves: Iterable[tuple[Path, Any]], target: Target | None) -> Device | None:
    """The one device that the arrays are on, which must run the target; or None for the host."""
    places: dict[Device | None, str] = {}
    for path, leaf in leaves:
        if is_on_device(leaf):
            places.setdefault(leaf.device, tree.show(path))
        elif isinstance(leaf, np.ndarray) and (leaf.ndim or path[0] == "out="):
            places.setdefault(None, tree.show(path))
    where = ", and ".join(f"{name} is on {place or 'the host'}" for place, name in places.items())
    if len(places) > 1:
        raise DeviceError(
            f"{where}; move them to one device with opc.to_device or .numpy(), or tensors with .to"
        )
    device = next(iter(places), None)
    if device and target is not None and not device._runs(target):
        raise DeviceError(
            f"{where}, but the target is {target}; move the arrays with opc.to_device or .numpy(), "
            "or compile for their device"
        )
    return device
