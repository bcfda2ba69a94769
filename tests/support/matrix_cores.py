"""Runs a test on each kind of matrix core, and on a GPU that has none."""

import dataclasses

import pytest

import opc
from opc.runtime import targets
from opc.runtime.targets import MATRIX_CORES, Feature

_OTHERS = {
    "mma": Feature.MMA_SYNC,
    "gfx11": Feature.WMMA_GFX11,
    "gfx12": Feature.WMMA_GFX12,
    "none": Feature(0),
}


@pytest.fixture(params=["own", *_OTHERS])
def cores(request, host_target, monkeypatch):
    """The target's name. The simulator with warps of 32 runs sm_80's code and AMD's WMMA too."""
    if request.param != "own":
        model = targets.SIMULATED.get(host_target)
        if model is None or (model.warp == 64 and request.param != "none"):
            pytest.skip("this target has no such instruction")
        features = model.features & ~MATRIX_CORES | _OTHERS[request.param]
        other = dataclasses.replace(model, features=features)
        for device in opc.devices(host_target):
            monkeypatch.setattr(device, "_target", other)
        monkeypatch.setitem(targets.SIMULATED, host_target, other)
    return host_target
