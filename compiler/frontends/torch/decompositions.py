"""Which operators PyTorch rewrites as simpler ones before opc sees them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions

from opc.compiler.frontends.torch.lowerings import LOWERINGS
from opc.compiler.frontends.torch.support import is_random

aten = torch.ops.aten

_BETTER_WHOLE = (
    "_embedding_bag",
    "col2im",
    "im2col",
    "isin",
    "unfold_backward",
    "upsample_nearest2d_backward",
)
"""Their parts would be slower than PyTorch's own kernel."""


@functools.cache
def table() -> dict[Any, Callable[..., Any]]:
    """The core ones, less those that opc lowers and those that would draw other random numbers."""
    core: dict[Any, Callable[..., Any]] = core_aten_decompositions().materialize()
    kept = {
        op: decomposition
        for op, decomposition in core.items()
        if str(op) not in LOWERINGS
        and op.overloadpacket.__name__ not in _BETTER_WHOLE
        and not is_random(op)
    }
    return kept | {aten.native_dropout.default: _dropout}


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    """The same draw as PyTorch's, which no longer waits for `x` and so cuts no region in two."""
    if x.device.type != "cpu" or train is False or not 0 < p < 1:
        return NotImplemented
    kept = aten.bernoulli.p(torch.empty(x.shape, dtype=torch.bool), 1 - p)
    return x * kept * (1 / (1 - p)), kept
