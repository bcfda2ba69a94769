"""A program for a GPU. The CPU's code checks its arguments and overlaps, by their descriptors."""

from __future__ import annotations

import array as packing
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opc.runtime import _native
from opc.runtime.compiled.external_kernels import external_kernels
from opc.runtime.compiled.failures import raise_wrong_out
from opc.runtime.compiled.interface import Interface, Port
from opc.runtime.errors import DeviceError, ShapeError
from opc.runtime.gpu import arrays, faults, layouts
from opc.runtime.gpu.arrays import DeviceArray
from opc.runtime.gpu.devices import Device, for_host_arrays
from opc.runtime.gpu.external_kernels import callee
from opc.runtime.gpu.memory import Buffer
from opc.runtime.gpu.queues import Resource
from opc.runtime.gpu.storage import Storage
from opc.runtime.observe import calls, memory
from opc.runtime.observe.calls import ObservedCall
from opc.runtime.observe.events import Event
from opc.runtime.types import dtypes
from opc.runtime.types.arrays import descriptor

Values = Sequence[Any]


class _Image(Resource):
    """HIP does not promise to copy the code, so that is kept until its module is unloaded."""

    def __init__(self, code: bytes) -> None:
        super().__init__()
        self.code = code


class _Module:
    """A program's code on one device. It is made inside `with context:`."""

    def __init__(self, device: Device, code: bytes, entries: Sequence[str]) -> None:
        driver, self.uses = device._context.driver, _Image(code)
        handle = driver.get("load", code)
        device._context.own(self, "unload", handle, self.uses.is_idle)
        self.functions = _pointers([driver.get("function", handle, e.encode()) for e in entries])
        address = driver.address
        self.calls = (
            address("launch"),
            address("record"),
            address("download"),
            address("finish_stream"),
        )


def _pointers(handles: Sequence[int]) -> bytes:
    return packing.array("Q", handles).tobytes()


class GpuExecutable:
    """Takes the place of `_native.Executable`, which here holds only the host plan."""

    def __init__(
        self,
        host: _native.Executable,
        code: bytes,
        interface: Interface,
        constants: Sequence[NDArray[Any]],
    ) -> None:
        self._host, self._code, self._interface = host, code, interface
        self._constants, self.about = constants, host.about
        self._outputs = (*interface.results, *interface.updates)
        self._described = {
            port.name: (dtypes.spelled(port.dtype).numpy, f"{interface.name}.{port.name}")
            for port in self._outputs
        }
        ends = accumulate((port.rank for port in self._outputs), initial=0)
        self._shapes = [slice(*bounds) for bounds in pairwise(ends)]
        """Where each output's is among the sizes that the plan gives."""
        self._updated = interface.updated
        self._workspace_name = f"{interface.name}.workspace"
        self._external_kernels = external_kernels(interface)
        self._synchronizes = interface.synchronizes
        self._may_wait = interface.has_loops or self._synchronizes
        is_late = any(port.is_late for port in interface.results)
        self._is_plain = not (self._updated or self._external_kernels or self._may_wait or is_late)
        self._modules: dict[Device, _Module] = {}

    def plan(self, inputs: Values) -> tuple[int, tuple[int, ...], int]:
        return self._host.plan(tuple(map(descriptor, inputs)))

    def __call__(self, inputs: tuple[Any, ...], outs: tuple[Any, ...]) -> tuple[Any, ...] | None:
        return calls.observe(self, inputs, outs)

    def run(
        self, inputs: Values, outs: Values, observer: ObservedCall | None
    ) -> tuple[Any, ...] | None:
        descriptors, device, is_mixed = [], None, False
        for value in inputs:
            if isinstance(value, DeviceArray):
                device, value = value.device, value._descriptor
            elif isinstance(value, np.ndarray):
                is_mixed = True
            descriptors.append(value)
        status, sizes, workspace = self._host.plan(given := tuple(descriptors))
        if status:
            return None
        if device and self._is_plain and not (is_mixed or outs or observer):
            return self._plainly(device, inputs, given, sizes, workspace)

        shapes = [sizes[part] for part in self._shapes]
        for out, shape, port in zip(outs, shapes, self._outputs, strict=False):
            if out.shape != shape and not port.is_late:
                return None
        if not all(descriptor(inputs[k]).flags.writeable for k in self._updated):
            return None

        for value in (*inputs, *outs):
            if isinstance(value, DeviceArray):
                return self._on_device(value.device, inputs, outs, shapes, observer)
        return self._from_host(inputs, outs, shapes, observer)

    def _plainly(
        self, device: Device, inputs: Values, descriptors: tuple[Any, ...], sizes: Values, size: int
    ) -> tuple[Any, ...]:
        """What `_run` comes to for new results and no tool. Most calls are such, and many short."""
        queue, results, others, writes = device._queue(), [], [], []
        reads: list[Resource] = [x._buffer.block for x in inputs if isinstance(x, DeviceArray)]
        with device._context as driver:
            module = self._module(device)
            for array in self._constants:
                constant = _constant(device, array)
                others.append(constant._descriptor)
                reads.append(constant._buffer.block)
            for (dtype, name), part in zip(self._described.values(), self._shapes, strict=True):
                results.append(x := arrays.allocate(device, queue, dtype, sizes[part], None, name))
                others.append(x._descriptor)
                writes.append(x._buffer.block)
            address, storage = 0, Storage(device, self._workspace_name)
            if size:
                workspace = device._allocator.take(size, queue, self._workspace_name)
                address = workspace.block.address
                writes.append(workspace.block)
            word = faults.word_of(queue, device._allocator).block.address
            on = *module.calls, module.functions, queue.handle, storage
            queue.before(reads, writes)
            try:
                if status := self._host.launch(descriptors, tuple(others), address, word, on, None):
                    raise driver.error("launch", status)
            finally:
                reads += (spilled.block for spilled in storage.writes)
                queue.after((*reads, module.uses), writes)
        return tuple(results)

    def _module(self, device: Device) -> _Module:
        if device not in self._modules:
            self._modules[device] = _Module(device, self._code, self._interface.entries)
        return self._modules[device]

    def _on_device(
        self,
        device: Device,
        inputs: Values,
        outs: Values,
        shapes: Values,
        observer: ObservedCall | None,
    ) -> tuple[Any, ...]:
        """Returns at once, unless it must update an array on the host."""
        moved = self._upload(device, inputs)
        try:
            results = self._run(device, moved, outs, shapes, None, observer)
        except BaseException:
            self._keep_updates(inputs, moved)
            raise
        for k in self._updated:
            if moved[k] is not inputs[k]:
                inputs[k][...] = moved[k].numpy()
        return results

    def _from_host(
        self, inputs: Values, outs: Values, shapes: Values, observer: ObservedCall | None
    ) -> tuple[Any, ...]:
        device = for_host_arrays(self._interface.target)
        queue, moved = device._queue(), self._upload(device, inputs)
        staged = [
            self._empty(device, port, out.shape, layouts.smallest(out) if port.strided else None)
            for out, port in zip(outs, self._interface.results, strict=False)
        ]
        with device._context:  # A word of its own, so that no other thread gets its error.
            fault = faults.new_word(device._allocator, queue)
            queue.after((), [fault.block])
        try:
            results = self._run(device, moved, staged, shapes, fault, observer)
            faults.check(queue, [fault])
        except BaseException:
            self._keep_updates(inputs, moved)
            raise
        for k in self._updated:
            np.copyto(inputs[k], arrays.download(moved[k]))
        if not outs:
            return tuple(map(arrays.download, results))
        for out, result in zip(outs, results, strict=True):
            np.copyto(out, arrays.download(result))
        return tuple(outs)

    def _keep_updates(self, inputs: Values, moved: Values) -> None:
        """After a failure, gives the host's arrays what had been stored in their copies."""
        for k, port in zip(self._updated, self._interface.updates, strict=True):
            if port.prefilled and moved[k] is not inputs[k]:
                with suppress(DeviceError):  # The first error says more.
                    np.copyto(inputs[k], arrays.download(moved[k]))

    def _upload(self, device: Device, inputs: Values) -> list[Any]:
        for choose in (layouts.smallest, layouts.closest):
            moved = [
                arrays.upload(x, device, choose(x)) if isinstance(x, np.ndarray) else x
                for x in inputs
            ]
            if not (status := self.plan(moved)[0]):
                return moved
        raise ShapeError(
            f"{self._interface.name} needs {self._interface.checks[status - 1].need}, which no "
            "aligned copy of its arguments has; pass np.ascontiguousarray(...) of them"
        )

    def _empty(
        self, device: Device, port: Port, shape: Sequence[int], strides: layouts.Strides | None
    ) -> DeviceArray:
        dtype, name = self._described[port.name]
        return arrays.empty(device, dtype, shape, strides, name=name)

    def _run(
        self,
        device: Device,
        inputs: Values,
        outs: Values,
        shapes: Values,
        fault: Buffer | None,
        observer: ObservedCall | None,
    ) -> tuple[Any, ...]:
        count = len(self._interface.results)
        wanted = [*(outs or [None] * count), *(inputs[k] for k in self._updated)]
        direct = (False,) * count
        if outs or self._updated:
            direct = self._host.can_write(
                tuple(map(descriptor, inputs)), tuple(map(descriptor, outs))
            )
        written = []
        for port, shape, out, is_direct in zip(self._outputs, shapes, wanted, direct, strict=True):
            if is_direct:
                written.append(out)
                continue
            strides = None if port.argument is None else out.strides
            written.append(self._empty(device, port, shape, strides))
            if port.prefilled:
                arrays.assign(written[-1], out)

        try:
            self._launch(device, inputs, written, fault, observer)
        except BaseException:
            for k in range(count, len(written)):
                if self._outputs[k].prefilled and not direct[k]:
                    with suppress(DeviceError):
                        arrays.assign(wanted[k], written[k])
            raise
        # Updates go first, as they would if the results were assigned to `out=` after the call.
        for k in (*range(count, len(written)), *range(count)):
            if wanted[k] is not None and not direct[k]:
                if wanted[k].shape != written[k].shape:
                    raise_wrong_out(wanted[k], written[k])
                arrays.assign(wanted[k], written[k])
        return tuple(outs or written[:count])

    def _launch(
        self,
        device: Device,
        inputs: Values,
        written: list[DeviceArray],
        fault: Buffer | None,
        observer: ObservedCall | None,
    ) -> None:
        """A late result takes its place in `written`."""

        def new_result(k: int, shape: Sequence[int]) -> DeviceArray:
            written[k] = self._empty(device, self._outputs[k], shape, None)
            if observer:
                observer.place(k, written[k])
            return written[k]

        queue, descriptors = device._queue(), tuple(map(descriptor, inputs))
        storage, workspace = Storage(device, self._workspace_name, new_result), None
        with device._context as driver:
            module = self._module(device)
            constants = [_constant(device, array) for array in self._constants]
            reads = [x._buffer for x in (*inputs, *constants) if isinstance(x, DeviceArray)]
            writes = storage.writes
            writes += [x._buffer for x in written]
            if size := self._host.plan(descriptors)[2]:
                workspace = device._allocator.take(size, queue, self._workspace_name)
                writes.append(workspace)
            if self._synchronizes:  # What it finds in its word must be its own.
                fault = fault or faults.new_word(device._allocator, queue)
            if fault:
                reads.append(fault)
            launch = partial(
                self._host.launch,
                descriptors,
                tuple(x._descriptor for x in (*constants, *written)),
                workspace.block.address if workspace else 0,
                (fault or faults.word_of(queue, device._allocator)).block.address,
                (*module.calls, module.functions, queue.handle, storage),
                observer,
                tuple(callee(k, device, reads, writes) for k in self._external_kernels),
                self._synchronizes,
            )

            def before() -> None:
                queue.before(_blocks(reads), _blocks(writes))

            def after() -> None:
                if not fault:  # A hook or another thread may have looked at it meanwhile.
                    faults.word_of(queue, device._allocator)
                queue.after([*_blocks(reads), module.uses], _blocks(writes))

            def in_order(work: Callable[[], int]) -> None:
                before()
                try:
                    if status := work():
                        raise driver.error("launch", status)
                finally:
                    after()

            if not (observer or self._may_wait):
                in_order(launch)
                return
            before()

        # Hooks run with the device unlocked, and between kernels that other work can wait for.
        def perform(pending: _native.Pending, event: Event, total: Event) -> None:
            with device._context, device._clock.span(event, total) as marks:
                in_order(lambda: pending(*marks)[0])

        if observer:
            side = calls.OnDevice(str(device), queue.handle, inputs, constants, perform)
            observer.start(list(written), workspace and arrays.as_bytes(workspace, device), side)
        try:
            with device._context.unlocked():  # A loop must not keep other threads from the device.
                if status := launch():
                    raise driver.error("launch", status)
        finally:
            with device._context:
                after()


def _blocks(buffers: Sequence[Buffer]) -> list[Resource]:
    return [buffer.block for buffer in buffers]


def _constant(device: Device, array: NDArray[Any]) -> DeviceArray:
    """The one copy on the device, which all the programs of a function share."""
    if id(array) not in device._constants:
        device._constants[id(array)] = arrays.upload(array, device, name=memory.CONSTANT)
        weakref.finalize(array, device._constants.pop, id(array))
    return device._constants[id(array)]
