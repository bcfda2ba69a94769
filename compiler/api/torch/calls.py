"""Calls a region's Program, and gives its results the strides that PyTorch expects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from opc.compiler.api.torch import threads
from opc.compiler.frontends.torch import tensors
from opc.compiler.frontends.torch.partition import Region
from opc.compiler.frontends.torch.tensors import fake
from opc.runtime.calls.program import Program
from opc.runtime.errors import BoundsError, DTypeError, ShapeError


class BadIndexError(BoundsError, RuntimeError):
    """PyTorch raises an IndexError for this in some operators, and a RuntimeError in others."""


def caller(program: Program, region: Region) -> Callable[..., list[torch.Tensor]]:
    """A function from the Program's arguments to the region's outputs."""
    is_single = len(region.outputs) == 1
    axes = [tensors.inverse(tensors.memory_order(fake(node))) for node in region.outputs]
    permuted = [(k, order) for k, order in enumerate(axes) if order != tuple(sorted(order))]
    # A copy of an input that is updated would take the update, and one with gaps would lose them.
    promised = {
        k: (fake(node).dtype, tensors.memory_order(fake(node)))
        for k, node in enumerate(region.inputs)
        if tensors.tensors_of(node)
        and k not in program._interface.updated
        and tensors.is_dense(fake(node))
    }

    def attempt(arguments: Sequence[Any]) -> Any:
        before = threads.borrow()
        try:
            return program(*arguments)
        except BoundsError:
            raise BadIndexError(
                "a tensor of indices or labels holds one that is out of range; "
                "run the model without torch.compile to see which"
            ) from None
        finally:
            threads.give_back(before)

    def opc_region(*arguments: Any) -> list[torch.Tensor]:
        try:
            found = attempt(arguments)
        except BadIndexError:
            raise
        except (DTypeError, ShapeError):  # A few operators give other than PyTorch said they would.
            mended = {k: _as_promised(arguments[k], *promise) for k, promise in promised.items()}
            found = attempt([mended.get(k, x) for k, x in enumerate(arguments)])
        results = [found] if is_single else list(found)
        for k, order in permuted:
            results[k] = results[k].permute(order).detach()  # Autograd must not see a view.
        return results

    return opc_region


def _as_promised(x: torch.Tensor, dtype: torch.dtype, order: tuple[int, ...]) -> torch.Tensor:
    if x._is_zerotensor():  # It has no memory.
        x = torch.zeros(x.shape, dtype=dtype, device=x.device)
    return x.to(dtype).permute(order).contiguous().permute(tensors.inverse(order))
