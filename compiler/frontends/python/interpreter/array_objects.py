"""What belongs to an array as an object, and not to its elements: its flags, and a new shape."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from opc.compiler.frontends.python.interpreter import effects, lifting
from opc.compiler.frontends.python.interpreter.values import Facet, Proxy, resolved, session
from opc.compiler.frontends.python.memory import Place
from opc.compiler.frontends.python.operations import reinterpreting
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.builder import Value
from opc.runtime.errors import TraceError


def flags(array: Tracer) -> _Flags:
    s = session()
    s.trace.wanted = [array.value.ssa]
    s.escalate(only_for_all=True)  # An array that NumPy can have answers every question.
    return _Flags(array)


class _Flags(Facet):
    """It has only the one that libraries ask about before they update an array."""

    _NAME = "flags"

    @property
    def writeable(self) -> bool:
        s, place = session(), self._array.place
        if isinstance(is_read_only := place.is_read_only(), Value):
            s.trace.needs(is_read_only.ssa)
        if is_read_only or place.is_scalar:
            return False
        owner, _ = place.path()
        for given in s.parameters.bindings:
            is_its = type(given.value) is Tracer and given.value.place is owner
            if is_its and not s.is_snapshot and isinstance(given.register.example, np.ndarray):
                found = s.recorder.derive(_is_writeable, given.register)
                return bool(s.recorder.guard_value(found, f"whether {given.source} is writable"))
        return True

    def _refuse(self, *_: Any) -> NoReturn:
        raise TraceError("of an array's .flags, only reading .writeable traces")

    __getitem__ = __setitem__ = __setattr__ = __repr__ = __eq__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


def _is_writeable(array: Any) -> bool:
    return bool(array.flags.writeable)


def assign_shape(array: Tracer, shape: Any) -> None:
    s, place = session(), array.place
    origin = s.origins.get(id(array))
    if way_out := _obstacle(array, origin):
        s.trace.wanted = [array.value.ssa]
        raise TraceError(f"{way_out}; bind the name to x.reshape(...)")
    for view in s.host_views.get(id(array), ()):  # Each is still to be taken of the old shape.
        resolved(view)
    lifting.traced(setattr, (array, "shape", shape), {}, through=_take_shape)
    if origin is not None:
        _keep_input(array, place, origin)
        what = f"{origin.source}.shape"
        effects.write(origin, origin.example, what, setattr, array, "shape", array.shape)


def _obstacle(array: Tracer, origin: Proxy | None) -> str:
    """The assignment changes an object, so the trace must know each name for that."""
    s, place = session(), array.place
    if place.aliases or (s.trace.is_in_body and place.born < s.trace.scope.since):
        return "an array's .shape cannot be assigned on only some paths through a loop or a branch"
    if origin is None:
        is_input = any(x.value is array for x in s.parameters.bindings)
        return "a Program cannot assign the .shape of its argument" * is_input
    if type(origin.example) is not np.ndarray or origin.is_fresh or s.has_tensors:
        return "of an array from outside, only a NumPy array's .shape can be assigned"
    is_twice = any(x is not origin and x.example is origin.example for x in s.origins.values())
    return "the .shape of an array that is passed twice cannot be assigned" * is_twice


def _take_shape(array: Tracer, _: str, shape: Any) -> None:
    array._place = reinterpreting.with_shape(array.place, shape)


def _keep_input(array: Tracer, place: Place, origin: Proxy) -> None:
    """The program still takes the old shape, and the views that leave it are taken of that."""
    s = session()
    for given in s.parameters.bindings:
        if given.value is array:
            given.value = Tracer(s.trace, place)
    with s.early():
        s.results.as_given.setdefault(place, s.recorder.call(np.ndarray.view, origin.operand))
