"""What leaves a call: the program's results, and the steps that hand them to Python."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opc.compiler.frontends.python import orders
from opc.compiler.frontends.python.interpreter import array_methods, ordering, returned_views, zeros
from opc.compiler.frontends.python.interpreter.effects import Deferred, waits
from opc.compiler.frontends.python.interpreter.escapes import operand_of
from opc.compiler.frontends.python.interpreter.recorder import Register
from opc.compiler.frontends.python.interpreter.values import (
    Choice,
    Collected,
    Late,
    Proxy,
    leaves,
    session,
)
from opc.compiler.frontends.python.memory import Place
from opc.compiler.frontends.python.operands import Computed, TracedArray
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.builder import Value
from opc.dialects.control import ControlOp
from opc.dialects.indexed import ScatterOp
from opc.dialects.views import UpdateSliceOp
from opc.runtime import foreign
from opc.runtime.calls.script import Action, Certainty
from opc.runtime.foreign.library import ANY, Library
from opc.runtime.types import byte_order
from opc.runtime.types.arrays import is_on_device


class Results:
    def __init__(self) -> None:
        self.values: list[Value] = []
        self.positions: dict[int, int] = {}
        """That of each tracer which is a result as it stands, by its id."""
        self.snapshots: dict[int, Any] = {}
        """The copies that deferred calls read, as NumPy arrays."""
        self.library: Library = ANY
        """That of the arrays in an argument's fields, which the dispatcher never sees."""
        self.as_given: dict[Place, Register] = {}
        """A view of each input whose `.shape` the function assigns, from before that."""
        self._operands: dict[int, Any] = {}
        self._owners: dict[Place, Register] = {}
        self._shown: Counter[Place] = Counter()
        """How many of the arrays that leave may have some of each owner's memory."""

    def add(self, value: Value) -> Register:
        self.values.append(value)
        return session().recorder.act(Action.RESULT, len(self.values) - 1)

    def add_array(self, place: Place) -> Register:
        """In the byte order that NumPy would give it, and on a CPU in its order of axes."""
        s, value = session(), place.read()
        is_plain = s.device is not None or s.attempts.is_for_gpu or s.is_snapshot
        # What a loop, a branch or an update has left is in C order already.
        is_stored = isinstance(value.ssa.owner, ControlOp | UpdateSliceOp | ScatterOp)
        if order := None if is_plain or is_stored else orders.of(place):
            value = value.transpose(order)
        added = (None if is_plain else zeros.from_numpy(value)) or self.add(value)
        if order:
            added = s.recorder.call(
                np.ndarray.transpose, added, tuple(map(order.index, sorted(order)))
            )
        is_swapped = place.is_swapped and self.library is ANY
        return s.recorder.call(byte_order.swapped, added) if is_swapped else added

    def on_host(self, result: Register) -> Register:
        return session().recorder.call(_on_host, result, False)

    def give(self, array: Any, *, is_scalar: bool = False) -> Any:
        recorder = session().recorder
        if self.library is not ANY:
            return recorder.call(self.library.give, array)
        return recorder.act(Action.GIVE_SCALAR if is_scalar else Action.GIVE, array)

    def expect(self, *values: Any) -> None:
        """These will leave, as will deferred calls' arguments. Views among them stay views."""
        s = session()
        deferred = [(x.args, x.kwargs) for x in s.heap.deferred]
        for x in _tracers(values, deferred):
            if id(x) not in self.snapshots:
                self._shown.update([owner := x.place.owner(), *owner.placements])
        for binding in s.parameters.bindings:
            # What the call has made must be where its results are.
            origin, is_there = (
                s.origins.get(id(binding.value)),
                is_on_device(binding.register.example),
            )
            if origin is not None and origin.is_fresh and s.device and not is_there:
                continue
            if type(binding.value) is Tracer and not binding.is_copy:
                place = binding.value.place
                self._owners[place] = self.as_given.get(place, binding.register)
        if any(self._shown_aliases(x) for x in self._shown if x not in self._owners):
            s.control.place_views()

    def of_tracer(self, tracer: TracedArray) -> Any:
        if id(tracer) not in self._operands:
            session().kept.append(tracer)
            self._operands[id(tracer)] = self._of_tracer(tracer)
        return self._operands[id(tracer)]

    def _of_tracer(self, tracer: TracedArray) -> Any:
        s = session()
        if isinstance(tracer, Computed):
            if not s.recorder.is_late:
                tracer.specialise()
            return s.recorder.call(tracer.__class__, self.on_host(self.add(tracer.value)))
        if isinstance(tracer, Collected):
            return s.lists.operand(tracer)
        if not isinstance(tracer, Tracer):
            return tracer.value  # A selection, which refuses.
        place, origin = tracer.place, s.origins.get(id(tracer))
        array_methods.refuse_pair(tracer)
        if id(tracer) in self.snapshots:
            return s.recorder.call(_on_host, self.add_array(place), place.is_scalar)
        if origin is not None:
            if origin.operand not in s.recorder.roots and not origin.is_fresh:
                return origin.operand
            if origin.operand in s.recorder.roots:
                action = Action.GIVE_SCALAR if place.is_scalar else Action.GIVE
                return s.recorder.act(action, origin.operand)
        if not place.is_scalar and (place.is_read_only() or self._is_shared(place.owner())):
            if (array := self._view(place)) is not None:
                return self.give(array)
        if (array := self.add_array(place)).action is Action.RESULT:
            self.positions[id(tracer)] = array.operands[0]
        return self.give(array, is_scalar=place.is_scalar)

    def _is_shared(self, owner: Place) -> bool:
        """Whether the caller may come to have its memory under another name too."""
        is_same = any(owner.aliases[x].flag for x in self._shown_aliases(owner))
        is_view = bool(self._bases(owner))
        return is_same or is_view or owner in self._owners or self._shown[owner] > 1

    def _shown_aliases(self, owner: Place) -> list[Place]:
        shown = (x for x in owner.aliases if x in self._owners or x in self._shown)
        return [x for x in shown if x.latest.dtype is owner.latest.dtype]

    def _bases(self, owner: Place) -> list[Place]:
        """Those of which it may be a view, if anything else shows them."""
        is_shown = (x for x in owner.placements if x in self._owners or self._shown[x] > 1)
        return [x for x in is_shown if x.contents.stale is None]

    def _owner(self, owner: Place) -> Register:
        """The program's own array, unless the path taken has made it another, or a view of one."""
        if owner in self._owners:
            return self._owners[owner]
        # Of two that may be views of each other, the one that is the base is the program's own.
        self._owners[owner] = array = self.add_array(owner)
        for base in self._bases(owner):
            array = returned_views.placed(array, self._owner(base), owner.placements[base])
        array = returned_views.read_only(array, owner.read_only)
        for other, (flag, _) in owner.aliases.items():
            if flag and other in self._owners:
                array = returned_views.either(flag, self._owners[other], array)
        self._owners[owner] = array
        return array

    def of_host_array(self, proxy: Proxy, operand: Any) -> Any:
        """One that the call has made is a result like any other, and so is of the results' kind."""
        if id(proxy) not in self._operands:
            s = session()
            if s.device is not None and isinstance(proxy.example, np.ndarray):
                operand = s.recorder.call(_to_device, operand, s.device)
            self._operands[id(proxy)] = self.give(operand)
        return self._operands[id(proxy)]

    def _view(self, place: Place) -> Any:
        """The array as NumPy has it: a view of an input, or of another result."""
        owner, steps = place.path()
        if not all(map(returned_views.can_take, steps)):
            return None
        if place is owner:
            return self._owner(owner)
        view = returned_views.take(self._owner(owner), steps)
        is_marked = place.is_read_only() is True and not place.repeats()
        return returned_views.read_only(view, is_marked)

    def run_deferred(self) -> None:
        """Adds the steps of all that was deferred."""
        s = session()
        returned_at = s.last_stack
        entries, _ = ordering.scheduled({x: s.lists.newest(x) for x in s.heap.deferred})
        # Now, since a container shows nothing of what it holds once the script has it.
        for entry, certainty in [(x, certainty_of(x)) for x in entries]:
            s.last_stack, start = entry.stack, len(s.recorder.after)
            operands = [operand_of(x) for x in (entry.function, *entry.args)]
            if entry.when is not True:
                operands[:0] = _when, operand_of(entry.when)
            keywords = {name: operand_of(x) for name, x in entry.kwargs.items()}
            step = s.recorder.call(*operands, keywords=keywords, is_effect=entry.is_effect)
            if entry.result is not None:
                entry.result.operand, step.is_kept = step, True  # It may raise.
            _make_certain(s.recorder.after[start:], certainty)
        s.last_stack = returned_at

    def mark_written(self) -> None:
        s = session()
        for binding in s.parameters.bindings:
            if binding.is_updated and (proxy := s.borrowed.get(binding.register)) is not None:
                mark = foreign.library_of(proxy.example).mark_written
                s.recorder.call(mark, proxy.operand, is_effect=True)


def _tracers(*values: Any) -> Iterator[Tracer]:
    """Also those that only some paths give."""
    for x in leaves(*values):
        if type(x) is Tracer:
            yield x
        elif type(x) is Choice:
            yield from _tracers(*x.options)
        elif type(x) is Collected:
            yield from _tracers(*x.pieces)


def _when(is_taken: bool, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs) if is_taken else None


def certainty_of(entry: Deferred) -> Certainty:
    given = list(leaves(entry.args, entry.kwargs, entry.when))
    if not entry.is_cleanup:
        return Certainty.NONE if entry.follows_failure or entry.must_wait else Certainty.OF_PROGRAM
    if any(type(x) is Late for x in given):
        return Certainty.NONE
    return Certainty.OF_STEP if waits(given) else Certainty.OF_STEP | Certainty.OF_PROGRAM


def _make_certain(steps: Sequence[Register], certainty: Certainty) -> None:
    """And those that they need."""
    pending, found = list(steps), set[Register]()
    while pending:
        if type(step := pending.pop()) is Register and step not in found:
            if certainty not in step.certainty:
                found.add(step)
                pending += step.operands
    if any(x.action is Action.RESULT for x in found):
        certainty &= Certainty.OF_STEP
    for step in found:
        step.certainty |= certainty


def _to_device(array: Any, device: Any) -> Any:
    from opc.runtime.foreign.transfer import to_device

    return to_device(array, device)


def _on_host(array: Any, is_scalar: bool) -> Any:
    """A result as the plain function would have had it."""
    array = array.numpy() if is_on_device(array) else array
    return array[()] if is_scalar else array
