"""When an effect happens: before the program, or after it.

One whose value the trace needs is **immediate**. Any other is **deferred** until the program has
run, so that a call which is refused has not done it, and a write may store a result. A deferred
effect becomes immediate when a later one could see it. If it must wait for the program, then so
must that one.
"""

from __future__ import annotations

import collections
import copy
import functools
import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import FileLineColLoc
from xdsl.ir import SSAValue

from opc.compiler.frontends.python import computed
from opc.compiler.frontends.python.interpreter import heap, purity, reach
from opc.compiler.frontends.python.interpreter.escapes import is_rebuilt, operand_of
from opc.compiler.frontends.python.interpreter.recorder import Register, example_of
from opc.compiler.frontends.python.interpreter.values import (
    MISSING,
    PLAIN,
    TRACED,
    Choice,
    Collected,
    Late,
    Proxy,
    call,
    contents,
    example,
    has_type,
    is_host_array,
    leaves,
    rebuilt,
    resolved,
    session,
)
from opc.compiler.frontends.python.locations import is_users_module, location
from opc.compiler.frontends.python.operands import TracedArray
from opc.compiler.frontends.python.scopes import Source, tick
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.expr import Expr
from opc.runtime import tree
from opc.runtime.calls.script import Scope
from opc.runtime.errors import TraceError

WORLD = 0
"""In place of an object's id: the terminal, files, and whatever else effects may share."""

FORMATTING = 1
"""Likewise: the settings by which arrays become text."""


class Setting:
    """Something outside a frame that each path has its own value of."""

    def __init__(self, name: str, initial: Any) -> None:
        self.name, self.initial, self._value = name, initial, initial
        session().control.settings.append(self)

    def get(self) -> Any:
        return self._value

    def set(self, value: Any) -> None:
        self._value = value


class Store(Setting):
    """An entry of an overlay that a body writes. However often it does, one write is deferred."""

    def __init__(self, name: str, initial: Any, known: dict[Any, Any], key: Any) -> None:
        self.is_written = Setting(name, False)
        super().__init__(name, initial)
        self.known, self.key, self._was_known = known, key, key in known
        self.may_lead = set[Store]()
        """The keys of its dict that some path has yet to write when it first writes this one."""

    def check_order(self, siblings: Sequence[Store]) -> None:
        """Before a write. Whichever path is taken, new keys are inserted in the siblings' order."""
        before = self.initial.options if type(self.initial) is Choice else [self.initial]
        if self.is_written.get() is True or all(x is not MISSING for x in before):
            return
        for later in siblings[siblings.index(self) + 1 :]:
            if later.is_written.get() is not False and self in later.may_lead:
                raise TraceError(
                    f"{self.name} and {later.name} are new, and the path taken decides which comes "
                    "first; set the keys before the loop or the branch"
                )
        self.may_lead.update(x for x in siblings if x.is_written.get() is not True)

    def get(self) -> Any:
        return self.known.get(self.key, self.initial)

    def set(self, value: Any) -> None:
        self.known[self.key] = value
        if value is self.initial and not self._was_known and self.is_written.get() is False:
            del self.known[self.key]


@dataclass(eq=False)
class Deferred:
    function: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    touches: frozenset[int]
    """The ids of the objects that it reads or writes."""
    result: Late | None = None
    is_effect: bool = True
    key: Hashable = None
    """That of its step, should it become immediate, which may be at another moment next time."""
    follows_failure: bool = field(default_factory=lambda: session().may_have_raised)
    """An operation before it may raise when the program runs."""
    is_cleanup: bool = field(default_factory=lambda: session().is_cleaning_up())
    is_release: bool = False
    """Of a lock, which is its first argument."""
    stack: list[Any] = field(default_factory=lambda: session().stack())
    when: Any = True
    """Whether the program has taken the path that has it."""
    is_conditional: bool = field(default_factory=lambda: session().trace.is_in_body)
    store: Store | None = None
    time: int = field(default_factory=tick)
    can_repeat: bool = True
    """The script may make it for each iteration of a loop, after all of them."""
    only_stores: bool = True
    """It does not look into its arguments, and its result is of no use."""

    @property
    def location(self) -> FileLineColLoc | None:
        places = (x for x in reversed(self.stack) if is_users_module(str(x.module)))
        return next((location(x.code.co_filename, x.line) for x in places), None)

    @property
    def must_wait(self) -> bool:
        return self.result is not None or waits(leaves(self.args, self.kwargs, self.when))


def waits(values: Iterable[Any]) -> bool:
    """Whether any of these is known only once the program has run."""
    return any(has_type(x, (TracedArray, Late)) for x in values)


def needs_of(values: Iterable[Any]) -> list[Source]:
    needs: list[Source] = []
    for x in values:
        if has_type(x, (Late, Choice, Collected)):
            needs += x.needs
        elif has_type(x, TracedArray):
            needs.append(x.value.ssa)
    return needs


def write(
    owner: Proxy, namespace: Any, what: str, function: Any, *args: Any, store: Store | None = None
) -> None:
    """Defers a write whose outcome the caller has put in the overlay of `namespace`."""
    s = session()
    s.generators.release([owner.example])
    if not owner.is_fresh:
        s.allow_effect("writes", what)
    if has_type(owner.example, list | dict) and type(owner.operand) is Register:
        s.need_references()  # It may be one of the arguments, too.
    s.heap.written.add(type(owner.example))
    if type(namespace) is dict and namespace is not owner.example:
        s.heap.owners[id(namespace)] = owner
    for tracer in (x for x in leaves(args) if type(x) is Tracer):
        tracer.place.round()
    key = s.recorder.new_key(function)
    s.heap.deferred.append(
        Deferred(function, args, {}, frozenset([id(namespace)]), key=key, store=store)
    )


def raise_later(error: Any) -> None:
    """For a path that ends in an exception which only the script can make."""
    session().heap.deferred.append(
        Deferred(throw, [error], {}, frozenset([WORLD]), can_repeat=False)
    )


def throw(error: BaseException) -> None:
    raise error


def show(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Defers output whose arguments cannot change, and whose result is None."""
    session().allow_effect("calls", purity.name_of(function))
    touches = frozenset([WORLD, *reach.everything(leaves(kwargs))])
    key = session().recorder.new_key(function)
    session().heap.deferred.append(Deferred(function, args, kwargs, touches, key=key))


def defer(
    entry: Deferred,
    what: str,
    needs: Sequence[Source],
    reached: reach.Reached,
    *,
    stores: bool,
    only_reads: bool,
) -> Late | None:
    """For a call that has to wait for the program. It reads its arguments, or `stores` them.

    If it `only_reads` them, a copy will do for an object too.
    """
    s = session()
    if (
        entry.is_effect
        and entry.function is not list.append
        and s.catches(Exception, exactly=False)
    ):
        raise TraceError(
            f"{what} has to wait for the compiled program, so the `except` around it could not "
            "handle its errors; move it out of the `try`"
        )
    is_direct = waits(leaves(entry.args, entry.kwargs))
    origin = "an array's values" if is_direct else "an earlier write or output of an array's values"
    if s.trace.is_in_body and not is_direct:
        origin = "the program to take this path, in a loop or a branch that it has compiled"
    is_on_late = any(type(x) is Late for x in (entry.function, *entry.args[:1]))
    gives_none = entry.function is print or entry.function is list.append
    entry.function = in_errstate(entry.function)
    if not stores:
        s.heap.late_reads.append(LateRead.now(entry, what, reached))
        given = list(entry.args), dict(entry.kwargs)
        entry.args, entry.kwargs = _as_it_is_now({} if only_reads else None, given)
    entry.result, entry.only_stores = Late(what, needs, origin), stores and not is_on_late
    if s.control.active and not gives_none:
        entry.result.key = key = _new_key()
        entry.function, entry.args = _keep, (key, entry.function, *entry.args)
    s.heap.deferred.append(entry)
    return None if gives_none else entry.result


def _new_key() -> tuple[Any, ...]:
    s = session()
    if s.heap.table is None:
        s.heap.table = Late("the results of a loop's calls", (), "that loop")
        with s.late():
            s.heap.table.operand = s.recorder.call(dict)
    s.control.calls += 1
    indices = (Expr.of(x.index) for x in s.trace.scope.chain() if x.index)
    return s.heap.table, s.control.calls, *(computed.size(s.trace, x) for x in indices)


def _keep(key: tuple[Any, ...], function: Any, /, *args: Any, **kwargs: Any) -> None:
    key[0][key[1:]] = function(*args, **kwargs)


class LateRead(NamedTuple):
    """The arrays that a deferred call finds in objects from outside, and so cannot have copied."""

    what: str
    stack: list[Any]
    arrays: list[Any]
    stored: list[tuple[Tracer, SSAValue]]
    inputs: dict[SSAValue, SSAValue]
    written: list[Sequence[Any]]
    """The arguments of the deferred writes that it sees."""
    held: list[Any]
    """All that those held at the time."""

    @classmethod
    def now(cls, entry: Deferred, what: str, reached: reach.Reached) -> LateRead:
        s = session()
        written = [x.args for x in s.heap.deferred if x.key and not x.touches.isdisjoint(reached)]
        if entry.function is operator.setitem:  # A list would keep the item, and an array copy it.
            written += [entry.args] * (type(entry.args[0]) is Late)
        tracers = (x for x in leaves(written) if type(x) is Tracer)
        own = {id(x.example) for x in leaves(entry.args, entry.kwargs) if is_host_array(x)}
        arrays = [x for x in reached.values() if isinstance(x, np.ndarray) and id(x) not in own]
        stored = [(x, x.place.owner().latest.ssa) for x in tracers]
        return cls(what, entry.stack, arrays, stored, updates(), written, contents(written))

    def check(self) -> None:
        s = session()
        later = updates(self.inputs)
        is_stale = any(x.place.owner().latest.ssa is not value for x, value in self.stored)
        if later or is_stale:  # A slice of a list may hold any array, on a later call.
            s.choose(s.choices.opened, s.unopened)
        if is_stale or any(x.argument in later for x in s.parameters.holding(self.arrays)):
            s.last_stack = self.stack
            raise TraceError(
                f"{self.what} has to wait for the compiled program, which by then has updated an "
                "array that it reads; give it the arrays themselves, or update a copy"
            )
        if list(map(id, contents(self.written))) != list(map(id, self.held)):
            s.last_stack = self.stack
            raise TraceError(
                f"{self.what} has to wait for the compiled program, and reads a container that the "
                "function goes on to change; give it the container itself, or a copy"
            )


def updates(since: Mapping[SSAValue, SSAValue] = MappingProxyType({})) -> dict[SSAValue, SSAValue]:
    """The present value of each input that has been updated `since`, by its argument."""
    updated = (x for x in session().parameters.bindings if x.is_updated)
    latest = ((x.argument, x.value.place.latest.ssa) for x in updated)
    return {argument: value for argument, value in latest if since.get(argument) is not value}


def _as_it_is_now(objects: dict[int, Proxy] | None, value: Any) -> Any:
    """A copy for a deferred call to read, which what the function does next leaves alone.

    `objects` has the copies of the function's own objects so far, if those are wanted.
    """
    s, value = session(), resolved(value)
    copy_of = functools.partial(_as_it_is_now, objects)
    if type(value) is Tracer:
        copied = Tracer(s.trace, value.value)
        copied.place.is_scalar = value.place.is_scalar
    elif is_host_array(value):
        copied = call(np.ndarray.copy, value, "K")
    elif type(value) is Collected:
        return Collected(list(map(copy_of, value.pieces)))
    elif objects is not None and is_rebuilt(value):
        if id(value) not in objects:
            objects[id(value)] = heap.adopt(made := tree.new_record(type(value.example)))
            tree.filled(made, **rebuilt(tree.fields_of(value.example), copy_of))
        return objects[id(value)]
    elif type(value) in PLAIN or has_type(value, (Proxy, *TRACED)):
        return value
    else:
        return rebuilt(value, copy_of)
    s.results.snapshots[id(copied)] = copied
    return copied


def flush(touched: Iterable[int], *, everything: bool = False) -> list[Source] | None:
    """Makes immediate what is deferred and touches these; or `everything` that can be.

    If any of the former must wait, it does nothing, and gives the values that are waited for.
    """
    deferred, overlays = session().heap.deferred, session().heap.overlays
    due = _related(deferred, set(touched))
    is_in_body = session().trace.is_in_body
    if any(entry.must_wait or is_in_body for entry in due):
        return needs_of(leaves([(entry.args, entry.kwargs, entry.when) for entry in due]))
    if everything and not is_in_body:
        waiting = {entry for entry in deferred if entry.must_wait}
        waiting.update(_related(deferred, {key for x in waiting for key in x.touches}))
        due = [entry for entry in deferred if entry not in waiting]
    done = set(due)
    deferred[:] = (entry for entry in deferred if entry not in done)
    for key in (key for entry in due for key in entry.touches):
        overlays.pop(key, None)
        overlays.pop(~key, None)
    for entry in due:
        immediate(entry.function, entry.args, entry.kwargs, written=entry.args[:1], key=entry.key)
    return None


def settle(since: Mark | None = None) -> Sequence[Source] | None:
    """Makes every write so far immediate; or gives the values that one of them waits for."""
    earlier, inputs = since or ((), {})
    if updated := list(updates(inputs).values()):
        return updated
    writes = (x for x in session().heap.deferred if x.is_effect and x not in earlier)
    return flush([key for entry in writes for key in entry.touches])


Mark = tuple[Collection[Deferred], Mapping[SSAValue, SSAValue]]


def mark() -> Mark:
    return set(session().heap.deferred), updates()


def finish() -> None:
    """At the end of a trace. What another attempt at this call has done must not be deferred."""
    s = session()
    s.lists.check_kept()
    for read in s.heap.late_reads:
        read.check()
    flush([key for x in s.heap.deferred if x.key in s.recorder.record for key in x.touches])


def _related(deferred: Sequence[Deferred], touched: set[int]) -> list[Deferred]:
    while True:
        found = [entry for entry in deferred if not touched.isdisjoint(entry.touches)]
        more = {key for entry in found for key in entry.touches}
        if more <= touched:
            return found
        touched = touched | more


def in_errstate(function: Any) -> Any:
    """`np.errstate` is folded, so a step that is inside one must bring it along."""
    changed: dict[str, Any] = dict(np.geterr().items() - session().errstate.items())
    if not changed or has_type(function, (Register, Proxy)):
        return function
    return np.errstate(**changed)(function)


def immediate(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    written: Sequence[Any],
    exposed: Collection[Any] = (),
    keeps_arguments: bool = True,
    is_draw: bool = False,
    key: Hashable = None,
) -> Register:
    """An effect that happens now. It changes `written`, and may change the `exposed` objects."""
    s = session()
    if s.trace.is_in_body:
        raise TraceError(
            f"{purity.name_of(example(function))} must be called before the program runs, so it "
            "cannot depend on which path that takes; move it out of the loop or the branch"
        )
    for x in written:
        operand_of(x)
    operands = [operand_of(x, escapes=keeps_arguments) for x in (function, *args)]
    keywords = {name: operand_of(x, escapes=keeps_arguments) for name, x in kwargs.items()}
    targets = [x for x in map(resolved, written) if type(x) is Proxy]
    exposed = [*exposed, *(x.example for x in targets)]
    if any(isinstance(x, list | dict) for x in exposed):
        s.need_references()
    for x in targets:
        if x.memory and x.memory.buffer:
            x.memory.buffer.is_written_by_host = True

    s.before_effect()
    copied = [(x, x.register) for x in s.parameters.holding(exposed) if s.parameters.protect(x)]
    operands[0] = in_errstate(operands[0])
    if (key := key or s.recorder.new_key(example(function))) not in s.recorder.record:
        if s.is_repeating:
            raise TraceError(
                f"the backward pass came to {purity.name_of(example_of(operands[0]))}, which the "
                "forward pass did not; move that call out of the function, and pass in its result"
            )
        name = example_of(operands[2]) if len(operands) > 2 else None
        s.attempts.undo += (_undoing(x.example, name) for x in targets if _is_outside(x))
    if targets or not is_draw:
        s.heap.reads.clear()
    scope = _scope_method(example(function), args)
    try:
        called = [Scope.of, scope, *operands] if scope else operands
        step = s.recorder.call(*called, keywords=keywords, is_effect=True, key=key)
    finally:
        for binding, live in copied:
            if binding.register.example.tobytes() != live.example.tobytes():
                s.choices.settled.add(s.parameters.sites.get(binding.argument))
    for x in (x for x in targets if is_draw and x.is_fresh and is_host_array(x)):
        # A pullback skips the draw, and its script may have made another array for it to fill.
        s.recorder.derive(_refill, x.operand, s.recorder.call(np.asarray, x.operand)).is_kept = True
    return s.recorder.derive(getattr, step, "value") if scope else step


def _scope_method(function: Any, args: Sequence[Any]) -> str | None:
    """Its name, if it enters or leaves its first argument."""
    name, kind = purity.name_of(function), type(example(args[0]) if args else None)
    is_lock = (
        name in ("acquire", "release") and hasattr(kind, "acquire") and hasattr(kind, "release")
    )
    return name if is_lock or (name in ("__enter__", "__exit__") and hasattr(kind, name)) else None


def _refill(array: Any, recorded: Any) -> None:
    if array is not recorded:
        np.copyto(array, recorded)


def _is_outside(proxy: Proxy) -> bool:
    return not proxy.is_fresh and (not is_host_array(proxy) or proxy.example.flags.writeable)


def _undoing(target: Any, name: Any) -> Callable[[], object]:
    """What takes back a write that is about to happen: to its items, or to that attribute."""
    if isinstance(target, np.ndarray):
        return functools.partial(np.copyto, target, target.copy())
    if isinstance(target, list | dict | set | collections.deque | bytearray):
        return functools.partial(replace_contents, target, copy.copy(target))
    if not isinstance(name, str):
        return lambda: None
    base: Any = type if isinstance(target, type) else object
    try:
        is_slot = base is object and hasattr(getattr(type(target), name, None), "__set__")
        old = base.__getattribute__(target, name) if is_slot else vars(target)[name]
    except (AttributeError, KeyError, TypeError, ValueError):
        return functools.partial(base.__delattr__, target, name)
    return functools.partial(base.__setattr__, target, name, old)


def replace_contents(container: Any, items: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(items)
