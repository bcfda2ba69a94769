"""Calls a region's Program on tensors. Nothing is copied, in or out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from opc.compiler.torch import tensors, threads
from opc.compiler.torch.partition import Region
from opc.compiler.torch.tensors import fake
from opc.runtime import _native
from opc.runtime.errors import BoundsError, ShapeError
from opc.runtime.program import Program

_NUMPY = {theirs: ours.numpy for theirs, ours in tensors.DTYPES.items()}


class BadIndexError(BoundsError, RuntimeError):
    """PyTorch raises an IndexError for this in some operators, and a RuntimeError in others."""


def caller(program: Program, region: Region) -> Callable[..., list[torch.Tensor]]:
    """A function from the Program's arguments, with tensors for arrays, to the region's outputs."""
    on_cpu = region.device.type == "cpu"
    share = _as_array if on_cpu else _detached
    adopters = [_adopter(fake(node)) for node in region.outputs]
    is_single = len(adopters) == 1
    orders = [
        tensors.memory_order(x) if isinstance(x := fake(node), torch.Tensor) else None
        for node in region.inputs
    ]
    updated = program._interface.updated

    def attempt(arguments: Sequence[Any]) -> Any:
        before = threads.borrow()
        try:
            return program(*map(share, arguments))
        except BoundsError:
            raise BadIndexError(
                "a tensor of indices or labels holds one that is out of range; "
                "run the model without torch.compile to see which"
            ) from None
        finally:
            threads.give_back(before)

    def region_of_opc(*arguments: Any) -> list[torch.Tensor]:
        try:
            results = attempt(arguments)
        except ShapeError as error:
            if isinstance(error, BoundsError) or updated:
                raise
            # Some operators give other strides than PyTorch said they would.
            results = attempt([*map(_in_order, arguments, orders), *arguments[len(orders) :]])
        if is_single:
            return [adopters[0](results)]
        return [adopt(x) for adopt, x in zip(adopters, results, strict=True)]

    return region_of_opc


def _as_array(x: Any) -> Any:
    """`Tensor.numpy` is slower, lacks bfloat16, and forbids ever resizing the tensor again."""
    if not isinstance(x, torch.Tensor):
        return x
    dtype = _NUMPY[x.dtype]
    strides = None if x.is_contiguous() else [step * dtype.itemsize for step in x.stride()]
    return _native.array_at(np.ndarray, dtype, x.shape, strides, x.data_ptr(), x)


def _detached(x: Any) -> Any:
    return x.detach() if isinstance(x, torch.Tensor) else x


def _in_order(x: Any, order: tuple[int, ...] | None) -> Any:
    return x if order is None else x.permute(order).contiguous().permute(tensors.inverse(order))


def _adopter(expected: torch.Tensor) -> Callable[[Any], torch.Tensor]:
    """Gives a result the axes and strides of `expected`, in a tensor that is no other's view."""
    axes = tensors.inverse(tensors.memory_order(expected))
    is_in_order = axes == tuple(range(len(axes)))
    if expected.device.type != "cpu":
        return (lambda x: x) if is_in_order else lambda x: x.permute(axes).detach()
    adopt = _from_bfloat16 if expected.dtype is torch.bfloat16 else torch.from_numpy
    return adopt if is_in_order else lambda x: adopt(x.transpose(axes))


def _from_bfloat16(x: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(x.view(np.uint16)).view(torch.bfloat16)
