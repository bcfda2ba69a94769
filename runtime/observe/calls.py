"""Takes each call, and each of its launches, through the tools that are attached."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from opc.runtime import _native
from opc.runtime.compiled.interface import Formula, Kernel, Operand, packed
from opc.runtime.compiled.panels import constants_of
from opc.runtime.observe.events import HOST, Event
from opc.runtime.system import forks
from opc.runtime.types import dtypes
from opc.runtime.types.arrays import descriptor, is_array, is_on_device

if TYPE_CHECKING:
    from opc.runtime.compiled.interface import About


class Tool:
    """Sees every thread's calls, from when it is made until it is removed."""

    _depth: ClassVar[int] = 0
    """Deeper tools are nearer the kernel, so that they do not take a hook's work for its."""
    _survives_fork: ClassVar[bool] = True

    def __init__(self) -> None:
        _change(lambda tools: sorted([*tools, self], key=lambda tool: tool._depth))

    def remove(self) -> None:
        """A launch that has begun is still seen to its end."""
        _change(lambda tools: [tool for tool in tools if tool is not self])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def _around_call(self, call: ObservedCall) -> AbstractContextManager[None]:
        return nullcontext()

    def _at_start(self, call: ObservedCall) -> bool:
        """Once the call has its memory. It gives whether it needs to see each launch."""
        return True

    def _around_launch(self, launch: Launch) -> AbstractContextManager[None]:
        return nullcontext()


class _Thread(threading.local):
    is_in_tool = False


_tools: Sequence[Tool] = ()
_lock, _thread = threading.RLock(), _Thread()


def _change(change: Callable[[Sequence[Tool]], Sequence[Tool]]) -> None:
    global _tools
    with _lock:
        _tools = change(_tools)
        _native.set_reporter(observe if _tools else None)


def _reset_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    _change(lambda tools: [tool for tool in tools if tool._survives_fork])


os.register_at_fork(after_in_child=_reset_in_child)


@contextmanager
def in_tool(is_inside: bool = True) -> Iterator[None]:
    """What a thread launches or copies while it is inside a tool is not reported."""
    before, _thread.is_in_tool = _thread.is_in_tool, is_inside
    try:
        yield
    finally:
        _thread.is_in_tool = before


def is_recording() -> bool:
    return _native.is_recording() and not _thread.is_in_tool


def observe(
    executable: _native.Executable, inputs: tuple[Any, ...], outs: tuple[Any, ...]
) -> tuple[Any, ...] | None:
    """Makes a call, while there are tools. A GPU's comes this way for a profile too."""
    if not (_tools or _native.is_recording()) or _thread.is_in_tool:
        return executable.run(inputs, outs, None)
    call = ObservedCall(executable.about, inputs, outs, _tools)
    with _wrapped(lambda tool: tool._around_call(call), call.tools):
        return executable.run(inputs, outs, call)


@contextmanager
def _wrapped(
    wrapper: Callable[[Tool], AbstractContextManager[None]], tools: Sequence[Tool]
) -> Iterator[None]:
    with in_tool(), ExitStack() as stack:
        for tool in tools:
            if tool in _tools:
                stack.enter_context(wrapper(tool))
        with in_tool(False):
            yield


@dataclass(frozen=True)
class OnDevice:
    """A GPU's side of a call."""

    name: str
    stream: int
    inputs: Sequence[Any]
    constants: Sequence[Any]
    perform: Callable[[_native.Pending, Event, Event], None]
    """Queues a launch and times its event. The third is that of the kernel's first launch."""


class ObservedCall:
    """One call of a program. The executable calls `start`, and then `launch` for each kernel."""

    def __init__(
        self, about: About, inputs: Sequence[Any], outs: Sequence[Any], tools: Sequence[Tool]
    ) -> None:
        self.about, self.tools, self.inputs = about, tools, inputs
        interface = about.interface
        self.destinations = [
            *(outs or [None] * len(interface.results)),
            *(inputs[k] for k in interface.updated),
        ]
        """The caller's array for each output, if any. Kernels may write a temporary instead."""
        self.first_output = len(inputs) + len(interface.constants)
        self.launches: dict[int, int] = {}
        """How often each step has run so far. The latest comes last."""
        self._firsts: dict[int, Event] = {}
        self._moved: dict[int, int] = {}

    def start(self, outputs: list[Any], workspace: Any, device: OnDevice | None = None) -> bool:
        """Gives whether any tool needs `launch`. If none does, the CPU leaves it out."""
        self.outputs, self._workspace, self._device = outputs, workspace, device
        constants: Sequence[Any]
        if device:
            self.inputs, constants = device.inputs, device.constants
        else:
            constants = constants_of(self.about.interface, self.about.graph.constants)
        self._arrays = [*self.inputs, *constants, *outputs]
        with in_tool():
            self.tools = [tool for tool in self.tools if tool._at_start(self)]
        return bool(self.tools)

    def place(self, result: int, array: Any) -> None:
        """A late result has got its memory."""
        self.outputs[result] = self._arrays[self.first_output + result] = array

    def launch(self, step: int, parts: int, threads: int, pending: _native.Pending) -> None:
        kernel, device = self.about.interface.kernels[step], self._device
        if step not in self._moved:
            self._moved[step] = self._size(kernel.moved)
        event = Event("kernel", kernel.name, bytes=self._moved[step], lines=kernel.lines)
        if device:
            event.device, event.stream = device.name, device.stream
        first = self._firsts.setdefault(step, event)
        launch = Launch(self, step, first, (parts, threads or 1))
        with _wrapped(lambda tool: tool._around_launch(launch), self.tools):
            if device:
                device.perform(pending, event, first)
            else:
                start, end = pending()
                event.start, event.end = start / 1e9, end / 1e9
                if event is first:
                    _native.record(event)
                else:
                    first._absorb(event)
            self.launches[step] = self.launches.pop(step, 0) + 1

    def view(self, operand: Operand) -> Any:
        """It is read-only, and keeps its memory from being freed or lent to another call."""
        if operand.position is None:
            owner, dtype = self._workspace, dtypes.spelled(operand.dtype).numpy
            shape, start = list(map(self._size, operand.shape)), self._size(operand.offset)
            stop = start + dtype.itemsize * int(np.prod(shape))
            view = descriptor(owner)[start:stop].view(dtype).reshape(shape)
        elif is_array(owner := self._arrays[operand.position]):
            view = owner._descriptor.view() if is_on_device(owner) else np.asarray(owner).view()
        else:
            return owner
        view.flags.writeable = False
        return type(owner)(view, owner._buffer) if is_on_device(owner) else view

    def _size(self, formula: Formula) -> int:
        return _native.evaluate(packed(formula), tuple(map(descriptor, self.inputs)))


class Launch:
    """What a hook is told of a kernel. It may be kept."""

    name: str
    lines: tuple[str, ...]
    """The `file:line` of each statement that it computes."""
    device: str
    stream: int | None
    """The handle, on a GPU."""
    grid: tuple[int, int]
    """Blocks, and threads in each. On the CPU, the chunks that its threads share, and 1."""
    thread: int
    """The caller's `threading.get_ident()`."""

    def __init__(self, call: ObservedCall, step: int, event: Event, grid: tuple[int, int]) -> None:
        self._call, self._step, self._event = call, step, event
        self._kernel: Kernel = call.about.interface.kernels[step]
        self.name, self.lines, self.grid = event.name, event.lines, grid
        self.device, self.stream, self.thread = event.device, event.stream, event.thread

    @forks.cached_property
    def arguments(self) -> Mapping[str, Any]:
        """Read-only views of all that it touches, by name. Later kernels may write over them."""
        return MappingProxyType({x.name: self._call.view(x) for x in self._kernel.operands})

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(x.name for x in self._kernel.operands if x.is_read)

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(x.name for x in self._kernel.operands if x.is_written)

    def __repr__(self) -> str:
        flow = f"({', '.join(self.reads)}) -> {', '.join(self.writes)}"
        return f"<launch of {self.name}{flow}{f' on {self.device}' * (self.device != HOST)}>"
