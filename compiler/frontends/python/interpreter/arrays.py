"""How an array of the script's becomes one of the program's.

An array that is read from outside is traced like an argument. One that NumPy has computed or that
is constant stays on the host, until it takes traced values. Where a traced one turns out to be
needed as a real array, the trace starts again, and leaves it on the host: see `Choices`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.constants import is_constant
from opc.compiler.frontends.python.interpreter.overlap import Buffer, view_of
from opc.compiler.frontends.python.interpreter.recorder import Register
from opc.compiler.frontends.python.interpreter.values import Memory, Proxy, resolved, session
from opc.compiler.frontends.python.recording import record_array
from opc.compiler.frontends.python.scopes import tick
from opc.compiler.frontends.python.tracer import Tracer
from opc.runtime import foreign
from opc.runtime.calls.script import Check
from opc.runtime.errors import Error, ShapeError
from opc.runtime.types.arrays import checked_descriptor, is_on_device
from opc.runtime.types.byte_order import is_swapped

_SMALL, _FEW_WRITES = 1024, 16
"""An array of more bytes, that has had no more writes, is cheaper to make than to compile in."""


def is_any_array(value: Any) -> bool:
    """NumPy's, a device's or another library's. Bytes and the like count only as arguments."""
    return isinstance(value, np.ndarray) or is_on_device(value) or foreign.is_tensor(value)


def meet(proxy: Proxy, *, may_trace: bool) -> Any:
    """An array that the script has just read or made."""
    s, value = session(), proxy.example
    proxy.memory = Memory(proxy)
    if isinstance(value, np.ndarray) and not proxy.is_fresh and not proxy.operand.is_frozen:
        s.overlap.buffers.append(buffer := Buffer(proxy.operand, proxy.source))
        proxy.memory.buffer = buffer
    if may_trace and not proxy.operand.is_frozen and s.site not in s.choices.hosted:
        if can_be_traced(value):
            promote(proxy)
    return resolved(proxy)


def can_be_traced(value: Any) -> bool:
    try:
        checked_descriptor(foreign.examples(value), "an array")
    except Error:
        return False
    return not getattr(value, "requires_grad", False)


def promote(proxy: Proxy) -> Any:
    """From now on the array, and each view of its memory, is traced."""
    s, memory = session(), proxy.memory
    assert memory is not None
    owner = memory.owner
    if owner.is_local and not owner.is_fresh:
        if not owner.example.flags.writeable:
            raise ShapeError(f"{owner.source} is read-only; update a copy of it")
        s.allow_effect("updates", owner.source)
    if s.trace.is_in_body and owner.is_local and memory.created_at:
        if owner.example.nbytes > _SMALL and owner.example.any():
            create_in_program(memory)
    with s.trace.inside(s.trace.top):  # It has been there, with these contents, since it was made.
        tracer = _constant(owner) if owner.is_local else _input(owner, is_owner=True)
    tracer.place.owner().born = owner.born if owner.is_fresh else 0
    tracer.place.owner().read_only = owner.is_local and not owner.example.flags.writeable
    tracer.place.is_swapped = tracer.place.owner().is_swapped = is_swapped(owner.example)
    s.parameters.sites[tracer._place.latest.ssa] = s.site
    owner.replacement = tracer
    memory.version += 1
    s.host_views[id(tracer)] = memory.views
    if not owner.is_local:
        s.origins.setdefault(id(tracer), owner)
    return resolved(proxy)


def create_in_program(memory: Memory) -> None:
    """Starts again, if the array is from `np.zeros` or its kin, and has been little changed."""
    if memory.created_at and memory.writes <= _FEW_WRITES and can_be_traced(memory.owner.example):
        session().choose(session().choices.created, {memory.created_at})


def lifted(proxy: Proxy) -> Any:
    """Its present contents, for an operation that only reads them: a tracer, or a constant."""
    s, value = session(), proxy.example
    if proxy.is_local or is_constant(value) or proxy.operand.is_frozen:
        return value
    note_read(proxy)
    if id(proxy) not in s.lifts:
        s.lifts[id(proxy)] = proxy, _input(proxy, is_owner=False)
    return s.lifts[id(proxy)][1]


def note_read(proxy: Proxy) -> None:
    if proxy.memory and proxy.memory.buffer:
        proxy.memory.buffer.host_read = tick()


def _constant(proxy: Proxy) -> Tracer:
    value = proxy.example
    if value.ndim < 2 or not value.flags.f_contiguous or value.flags.c_contiguous:
        return record_array(operands.array, value)  # type: ignore[no-any-return]
    return record_array(operands.array, value.T).T  # type: ignore[no-any-return]


def _input(proxy: Proxy, *, is_owner: bool) -> Tracer:
    s, register, source = session(), proxy.operand, proxy.source
    assert proxy.memory is not None
    key, is_copy = register.key or source, not is_owner
    if foreign.is_foreign(proxy.example):
        register = s.recorder.call(foreign.captured, register)
        s.recorder.guard(register, Check.TYPE, type(register.example), f"the device of {source}")
        s.borrowed[register] = proxy
    checked_descriptor(register.example, source)
    if is_on_device(register.example) and not s.runs_on(register.example.device):
        register, is_copy = s.recorder.call(_download, register), True
    buffer = None if is_copy or proxy.is_fresh else proxy.memory.buffer or _buffer(register, source)
    if buffer and (place := place_of_twin(buffer)):
        buffer.place = place
        return Tracer(s.trace, place)
    binding = s.parameters.add(register, source, key, is_copy=is_copy)
    binding.value.place.born = 0
    if buffer:
        buffer.place = binding.value._place
    return binding.value  # type: ignore[no-any-return]


def _download(array: Any) -> Any:
    return array.numpy()


def _buffer(register: Register, source: str) -> Buffer:
    session().overlap.buffers.append(buffer := Buffer(register, source))
    return buffer


def place_of_twin(buffer: Buffer) -> Any:
    """That of an earlier array with the very same elements, if such arrays are to be one."""
    s = session()
    if not s.choices.merges_views:
        return None
    view = view_of(buffer.register.example)
    for other in s.overlap.buffers:
        if other.place and other is not buffer and view_of(other.register.example) == view:
            outcome = s.recorder.derive(_are_one_view, buffer.register, other.register)
            s.recorder.guard_value(outcome, f"whether {buffer.source} is {other.source}")
            return other.place
    return None


def _are_one_view(a: Any, b: Any) -> bool:
    return view_of(a) == view_of(b)


def are_identical(a: Any, b: Any) -> bool:
    """`a is b`, where either may be a view that was borrowed of another library's array."""
    if a is b or not (is_any_array(a) and is_any_array(b)):
        return a is b
    a, b = foreign.examples((a, b))
    are_borrowed = all(type(x) is np.ndarray and not x.flags.owndata for x in (a, b))
    return (
        are_borrowed
        and not any(isinstance(x.base, np.ndarray) for x in (a, b))
        and _are_one_view(a, b)
    )
