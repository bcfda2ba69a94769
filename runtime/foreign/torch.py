"""PyTorch's tensors. After the first, `native/tensors.c` takes the ordinary ones on the CPU."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from opc.runtime import _native
from opc.runtime.errors import DeviceError, DTypeError
from opc.runtime.foreign.library import Library, Name, T
from opc.runtime.types.arrays import DLPACK_CPU, descriptor, is_on_device

if TYPE_CHECKING:
    from opc.runtime.gpu.devices import Device, Stream


class Torch(Library):
    is_torch = True

    def _view(self, value: torch.Tensor, name: Name) -> Any:
        _check(value, name)
        # Unlike `__dlpack__`, this leaves the streams alone, and allows any current device.
        capsule = to_dlpack(value.detach() if value.requires_grad else value)
        if value.is_cpu:
            return _native.from_capsule(capsule, np.ndarray, True)
        from opc.runtime.gpu import borrowing

        return borrowing.borrow(capsule, _device(value.get_device()), is_in_order=True)

    def give(self, array: Any) -> Any:
        if array.dtype.names:
            return array
        if min(array.strides, default=0) < 0 or not descriptor(array).flags.writeable:
            array = array.copy()  # No tensor runs backwards, or is read-only.
        if not is_on_device(array):
            return from_dlpack(_native.to_capsule(array, array, DLPACK_CPU, False))
        from opc.runtime.gpu import lending

        return from_dlpack(lending.lend(array, array.device._context.queue(), is_versioned=False))

    def streams_of(self, values: list[torch.Tensor]) -> list[Stream]:
        indices = {value.get_device() for value in values if value.is_cuda}
        return [_stream(k, torch.cuda.current_stream(k).cuda_stream) for k in indices]

    def mark_written(self, value: torch.Tensor) -> None:
        """So that autograd refuses to use a value that it saved and that has since changed."""
        torch.autograd.graph.increment_version(value)

    def without_gradient(self, value: torch.Tensor) -> torch.Tensor:
        _check_unwrapped(value, lambda: "a tensor")
        return value.detach()

    def check_captured(self, value: torch.Tensor) -> None:
        _check_unwrapped(value, lambda: "a captured tensor")
        if value.requires_grad and torch.is_grad_enabled():
            raise DTypeError(
                "a captured tensor requires grad, and would get no gradient; pass it as an "
                "argument through opc.torch.function, or use its .detach() or torch.no_grad()"
            )

    def untraced(self, work: Callable[[], T]) -> T:
        return _outside_dynamo()(work) if "torch._dynamo" in sys.modules else work()


TORCH = Torch()


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether `torch.func` follows it, or it has a forward-mode tangent."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor) or _has_tangent(tensor)


def _has_tangent(tensor: torch.Tensor) -> bool:
    if torch._C._dispatch_tls_is_dispatch_key_excluded(torch.DispatchKey.AutogradFunctionality):
        return False  # Inside an operator, where it cannot be asked.
    return forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def _check_unwrapped(tensor: torch.Tensor, name: Name) -> None:
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise DTypeError(
            f"{name()} is inside a transform of torch.func, and has no memory; make it an argument "
            "of a function that is wrapped in opc.torch.function"
        )


def _check(tensor: torch.Tensor, name: Name) -> None:
    _check_unwrapped(tensor, name)
    if tensor.requires_grad and torch.is_grad_enabled():
        raise DTypeError(
            f"{name()} requires grad, and a jitted function would drop its gradient; wrap the "
            "function in opc.torch.function, pass .detach(), or call it under torch.no_grad()"
        )
    if _has_tangent(tensor):
        raise DTypeError(
            f"{name()} has a forward-mode tangent, which opc would drop; wrap the function in "
            "opc.torch.function, or pass .detach()"
        )
    if tensor.layout is not torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")
        remedy = ".to_padded_tensor(0)" if tensor.is_nested else ".to_dense()"
        raise DTypeError(f"{name()} is a {kind} tensor, and opc needs a dense one; pass {remedy}")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise DeviceError(
            f"{name()} is on the device {tensor.device}, where opc cannot run; "
            "move it with .to('cpu') or .to('cuda')"
        )
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise DTypeError(
            f"{name()} is a {type(tensor).__name__}, whose arithmetic is its own; "
            "pass a plain tensor"
        )
    if tensor.is_neg():
        raise DTypeError(f"{name()} is a lazily negated view; pass its .resolve_neg()")
    if tensor.is_conj():
        raise DTypeError(f"{name()} is a lazily conjugated view; pass its .resolve_conj()")


@functools.cache
def _device(index: int) -> Device:
    from opc.runtime.gpu import devices, driver

    device = devices.find("hip" if torch.version.hip else "cuda", index)
    driver.refuse_second_hip(device._context.driver)
    return device


@functools.cache
def _stream(index: int, handle: int) -> Stream:
    from opc.runtime.gpu import borrowing

    return borrowing.lasting_stream(_device(index), handle)


@functools.cache
def _outside_dynamo() -> Callable[[Callable[[], T]], T]:
    return torch.compiler.disable(lambda work: work())  # type: ignore[no-any-return,no-untyped-call]


_native.learn_tensors(
    torch.Tensor,
    torch.nn.Parameter,
    getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
    torch.is_grad_enabled,
    vars(forward_ad),
    torch.autograd.graph.increment_version,
)
