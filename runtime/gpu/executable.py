"""A program for a GPU. `native/gpu/run.c` runs it, and calls these methods for what is rare."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from itertools import islice
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from opc.runtime import _native
from opc.runtime.compiled.external_kernels import external_kernels
from opc.runtime.compiled.interface import About, Interface
from opc.runtime.errors import DeviceError, ShapeError
from opc.runtime.gpu import arrays, layouts
from opc.runtime.gpu.arrays import DeviceArray
from opc.runtime.gpu.devices import Device, for_host_arrays
from opc.runtime.gpu.external_kernels import callee
from opc.runtime.observe import calls, memory
from opc.runtime.observe.calls import ObservedCall
from opc.runtime.observe.events import Event
from opc.runtime.types.arrays import descriptor

Values = Sequence[Any]
Loaded = tuple[_native.Module, tuple[DeviceArray, ...]]
"""A program's code and constants on one device."""


class _Checking(IntEnum):
    """As in `native/executable.h`."""

    NEVER_FAULTS, CHECKS_LATER, CHECKS_NOW = range(3)

    @classmethod
    def of(cls, interface: Interface) -> _Checking:
        if interface.synchronizes:
            return cls.CHECKS_NOW
        return cls.CHECKS_LATER if interface.defers_bad_index else cls.NEVER_FAULTS


class GpuExecutable(_native.Executable):
    _code: bytes
    _constants: Sequence[NDArray[Any]]
    _loaded: dict[_native.Context, Loaded]

    def __new__(
        cls,
        host_plan: PathLike[str],
        inputs: bytes,
        constants: tuple[NDArray[Any], ...],
        outputs: tuple[Any, ...],
        kernels: tuple[Any, ...],
        workspace_name: str,
        about: About,
        code: bytes,
    ) -> Self:
        described = host_plan, inputs, constants, outputs, kernels, workspace_name, about
        callees = tuple(map(callee, external_kernels(about.interface)))
        loaded: dict[_native.Context, Loaded] = {}
        self = super().__new__(cls, *described, callees, loaded, _Checking.of(about.interface))
        self._code, self._constants, self._loaded = code, constants, loaded
        return self

    def _load(self, context: _native.Context) -> Loaded:
        """At its first call on a device."""
        with context.device._loading:
            if context not in self._loaded:
                entries = tuple(entry.encode() for entry in self.about.interface.entries)
                module = _native.Module(context, self._code, entries)
                constants = tuple(_constant(context.device, array) for array in self._constants)
                self._loaded[context] = module, constants
            return self._loaded[context]

    # Calls with arrays on the host.

    def _stage(self, inputs: Values, outs: Values, observer: ObservedCall | None) -> Values | None:
        """Runs on copies of the host's arrays. It gives None for a call that it refuses."""
        if not self._takes(inputs, outs):
            return None
        interface = self.about.interface
        beside = next((x.device for x in (*inputs, *outs) if isinstance(x, DeviceArray)), None)
        device = beside or for_host_arrays(interface.target)
        moved = self._upload(device, inputs)
        staged = tuple(outs) if beside else self._stage_outs(device, outs)
        try:
            results = self.run_staged(device._context, moved, staged, observer, not beside)
        except BaseException:
            self._keep_updates(inputs, moved)
            raise
        assert results is not None
        for k in interface.updated:
            if moved[k] is not inputs[k]:
                np.copyto(inputs[k], moved[k].numpy() if beside else arrays.download(moved[k]))
        if beside:
            return results
        if not outs:
            return tuple(map(arrays.download, results))
        for out, result in zip(outs, results, strict=True):
            np.copyto(out, arrays.download(result))
        return outs

    def _takes(self, inputs: Values, outs: Values) -> bool:
        status, sizes, _ = self.plan(tuple(inputs))
        if status:
            return False
        interface, remaining = self.about.interface, iter(sizes)
        for out, port in zip(outs, interface.results, strict=False):
            if out.shape != tuple(islice(remaining, port.rank)) and not port.is_late:
                return False
        written = *outs, *(inputs[k] for k in interface.updated)
        return all(descriptor(array).flags.writeable for array in written)

    def _upload(self, device: Device, inputs: Values) -> tuple[Any, ...]:
        for choose in (layouts.smallest, layouts.closest):
            moved = tuple(
                arrays.upload(x, device, choose(x)) if isinstance(x, np.ndarray) else x
                for x in inputs
            )
            if not (status := self.plan(moved)[0]):
                return moved
        interface = self.about.interface
        raise ShapeError(
            f"{interface.name} needs {interface.checks[status - 1].need}, which no "
            "aligned copy of its arguments has; pass np.ascontiguousarray(...) of them"
        )

    def _stage_outs(self, device: Device, outs: Values) -> tuple[DeviceArray, ...]:
        interface = self.about.interface
        return tuple(
            arrays.empty(
                device,
                out.dtype,
                out.shape,
                layouts.smallest(out) if port.strided else None,
                name=f"{interface.name}.{port.name}",
            )
            for out, port in zip(outs, interface.results, strict=False)
        )

    def _keep_updates(self, inputs: Values, moved: Values) -> None:
        """After a failure, gives the host's arrays what had been stored in their copies."""
        interface = self.about.interface
        for k, port in zip(interface.updated, interface.updates, strict=True):
            if port.prefilled and moved[k] is not inputs[k]:
                with suppress(DeviceError):  # The first error says more.
                    np.copyto(inputs[k], arrays.download(moved[k]))

    # Calls that a tool watches.

    _observe = calls.observe

    def _start(
        self,
        observer: ObservedCall,
        queue: _native.Queue,
        inputs: Values,
        constants: Values,
        outputs: list[DeviceArray],
        workspace: _native.Buffer | None,
    ) -> None:
        device = queue.context.device

        def perform(pending: _native.Pending, event: Event, total: Event) -> None:
            with device._clock.span(event, total) as timestamps:
                pending(*timestamps)

        side = calls.OnDevice(str(device), queue.handle, inputs, constants, perform)
        observer.start(outputs, workspace and arrays.as_bytes(workspace), side)


def _constant(device: Device, array: NDArray[Any]) -> DeviceArray:
    """The one copy on the device, which all the programs of a function share."""
    if id(array) not in device._constants:
        device._constants[id(array)] = arrays.upload(array, device, name=memory.CONSTANT)
        weakref.finalize(array, device._constants.pop, id(array))
    return device._constants[id(array)]
