"""Finds the external kernels that a program calls, and gives them their arrays."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from opc.runtime import _native, routines
from opc.runtime.compiled.interface import GufuncStep, Interface, Step
from opc.runtime.errors import DeviceError, DTypeError
from opc.runtime.types import dtypes, plugins, registry
from opc.runtime.types.registry import Implementation, Key

Places = Sequence[tuple[int, tuple[int, ...]]]
"""The address and the strides of each operand, and then of the result."""


class Callee(NamedTuple):
    """For `native/external_kernels.c`, which calls a C function itself if it has the address."""

    address: bytes
    call: Callable[[Places, tuple[int, ...], object], None]
    fail: Callable[[int], NoReturn]


class Gufunc(NamedTuple):
    """The same for a routine, whose arrays that file makes."""

    address: None
    routine: routines.Routine
    arrays: tuple[tuple[np.dtype[Any], int], ...]
    arity: int
    options: tuple[int, ...]
    native: bytes | None

    @classmethod
    def of(cls, step: GufuncStep, functions: routines.Functions) -> Gufunc:
        arrays = tuple((dtypes.spelled(dtype).numpy, rank) for dtype, rank in step.arrays)
        routine, native = routines.find(step.routine, functions), None
        if step.routine in routines.NATIVE:
            native = sys.modules[routine.__module__].compiled(arrays, step.arity, step.options)
        return cls(None, routine, arrays, step.arity, step.options, native)


@dataclass(frozen=True)
class ExternalKernel:
    key: Key
    implementation: Implementation

    @classmethod
    def of(cls, step: Step, device: str) -> ExternalKernel:
        result = dtypes.spelled(step.result)
        key = Key.of(step.operator, dtypes.spelled(step.dtype), result, device)
        found = plugins.look_up(lambda: registry.implementations.get(key))
        if not found or (found.result, registry.operators[key.operator].arity) != (
            result,
            step.arity,
        ):
            raise DTypeError(
                f"there is no external kernel {key} that takes {step.arity} operand(s) and gives "
                f"{result}; call opc.register_kernel first"
            )
        return cls(key, found)

    def fail(self, status: int) -> NoReturn:
        raise DeviceError(
            f"the kernel {self.key}, registered at {self.implementation.origin}, "
            f"failed with status {status}"
        )

    def arrays(self, kind: Any, places: Places, shape: Sequence[int], owner: object) -> list[Any]:
        """Only the result may be written."""
        elements = [*[self.key.dtype] * (len(places) - 1), self.implementation.result]
        found = [
            _native.array_at(kind, dtype.numpy, shape, strides, address, owner)
            for dtype, (address, strides) in zip(elements, places, strict=True)
        ]
        for operand in found[:-1]:
            operand.flags.writeable = False
        return found

    def call_python(self, arrays: Sequence[Any]) -> None:
        assert self.implementation.kernel is not None
        where = f"the kernel {self.key}, registered at {self.implementation.origin}"
        try:
            returned = self.implementation.kernel(*arrays)
        except Exception as error:
            error.add_note(f"in {where}")
            raise
        # One that returns its answer has left the result as it found it.
        if returned is not None and returned is not arrays[-1]:
            raise DTypeError(
                f"{where}, returned a {type(returned).__name__}; it must write into its last "
                "argument, and return that or None"
            )

    def on_cpu(self) -> Callee:
        def call(places: Places, shape: tuple[int, ...], owner: object) -> None:
            self.call_python(self.arrays(np.ndarray, places, shape, owner))

        return Callee(struct.pack("P", self.implementation.address), call, self.fail)


def external_kernels(interface: Interface) -> list[ExternalKernel]:
    """For a GPU or a C library, which refuse routines."""
    device = interface.target.device
    return [ExternalKernel.of(step, device) for step in interface.steps if isinstance(step, Step)]


def callees_on_cpu(
    interface: Interface, functions: routines.Functions
) -> tuple[Callee | Gufunc, ...]:
    return tuple(
        ExternalKernel.of(step, interface.target.device).on_cpu()
        if isinstance(step, Step)
        else Gufunc.of(step, functions)
        for step in interface.steps
    )
