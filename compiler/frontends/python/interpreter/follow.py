"""For opc's own functions that take a user's functions and objects, such as `grad`."""

from __future__ import annotations

import contextlib
import functools
import types
from collections import Counter
from collections.abc import Iterator
from typing import Any

from opc.compiler.frontends.python import context, locations, operands
from opc.compiler.frontends.python.interpreter import (
    arrays,
    containers,
    heap,
    lifting,
    objects,
    promotion,
    values,
)
from opc.compiler.frontends.python.interpreter.values import (
    Choice,
    Collected,
    Late,
    Proxy,
    example,
    has_type,
    resolved,
    session,
)
from opc.compiler.frontends.python.recording import assign, record
from opc.runtime import tree
from opc.runtime.calls.script import Record
from opc.runtime.errors import TraceError
from opc.runtime.types.arrays import is_array


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a user's function: as it is outside a trace, and through the interpreter inside one."""
    if context.current() is None:
        return function(*args, **kwargs)
    return values.call(heap.held(function), *args, **kwargs)


def real(function: Any) -> Any:
    """What a function stands for, to ask for its name or its signature."""
    if type(function) is types.MethodType:
        return types.MethodType(real(function.__func__), example(function.__self__))
    if type(function) is functools.partial:
        return functools.partial(real(function.func), *function.args, **function.keywords)
    return example(function)


def constant(value: Any) -> Any:
    """An option that must be known now, such as `argnums`."""
    return value if context.current() is None else _pinned(value)


def _pinned(value: Any) -> Any:
    value = heap.pin(containers.opened(resolved(value)))
    return values.rebuilt(value, _pinned)


def untraced(function: Any, operation: str) -> Any:
    """The real function, for a program to call as it runs. Later calls must have the same one."""
    if context.current() is None:
        return function
    function = heap.pin(containers.opened(resolved(function)))
    if type(function) is types.MethodType:
        parts = function.__func__, function.__self__
        return types.MethodType(*(untraced(x, operation) for x in parts))
    if type(function) is functools.partial:
        inner, args, keywords = untraced(
            (function.func, function.args, function.keywords), operation
        )
        return functools.partial(inner, *args, **keywords)
    is_local = type(function) is Proxy and function.is_local
    for x in values.leaves(values.parts(function)) if is_local else [function]:
        if type(x) is Proxy and type(x.example) is types.CellType and not x.is_local:
            heap.pin_object(x)
        elif has_type(x, (Late, *values.TRACED)) or (is_local and type(x) is Proxy):
            raise TraceError(
                f"{operation}: a function that is made inside a jitted one cannot use its "
                "variables; make it outside, or pass those as operands"
            )
    if type(function) is Proxy:
        return heap.pin_object(function)
    return values.rebuilt(function, lambda x: untraced(x, operation))


def held(value: Any) -> Any:
    """A value that one of opc's objects has from its user, such as a default."""
    return value if context.current() is None else heap.held(value)


def unpacked(value: Any) -> Any:
    """A tuple or a list as such, wherever it is from."""
    return containers.opened(resolved(value))


def opened(value: Any, *, every_record: bool = True, lifts: bool = True) -> Any:
    """As a tree for `runtime/tree.py`, whose arrays and numbers the tracer takes.

    Without `every_record`, an object from outside stays a leaf, and so stays itself. Without
    `lifts`, so do arrays and numbers.
    """
    if type(value := unpacked(value)) is Collected:
        session().lists.refuse(value.pieces, "a Program's result, or what is differentiated,")
    if type(value) is Choice and lifts:
        return promotion.merged(value)
    if lifting.converts_to_array(value):
        value = lifting.as_array(value)
    if values.is_instance(value) and (every_record or value.is_local):
        fields = objects.fields_of(value)
        return tree.Fields(
            type(value.example), opened(fields, every_record=every_record, lifts=lifts)
        )
    if type(value) is Late or (
        type(value) is Proxy
        and (has_type(value.example, heap.NUMBERS) or arrays.is_any_array(value.example))
    ):
        return lifting.lift(value, is_operand=True) if lifts else value
    return values.rebuilt(value, lambda x: opened(x, every_record=every_record, lifts=lifts))


def own(value: Any) -> Any:
    """A tree of just the containers and the objects that the trace has made."""
    if values.is_instance(value) and value.is_local:
        return own(tree.fields_of(value.example))
    return values.rebuilt(value, own)


def closed(value: Any) -> Any:
    """A tree from opc's own code, as a value of the interpreter's."""
    adopted = tree.map_leaves(lambda _, x: heap.adopt(x), value)
    return tree.closed(adopted, objects.new_instance)


@contextlib.contextmanager
def repeating() -> Iterator[None]:
    """Around a function that a pullback runs again. Its effects and writes have all been done."""
    s = session()
    count, was_repeating, s.is_repeating = len(s.heap.deferred), s.is_repeating, True
    seal, s.trace.seal = s.trace.seal, None  # So a batch of pullbacks may share one forward pass.
    try:
        yield
    finally:
        s.is_repeating, s.trace.seal = was_repeating, seal
    del s.heap.deferred[count:]
    for binding in s.parameters.bindings:
        binding.is_private |= not binding.is_argument and not s.recorder.is_frozen


@contextlib.contextmanager
def replaying(record: Record) -> Iterator[None]:
    """Inside a trace, around the pullback of an earlier call: what that one read is constant."""
    s, recorder = session(), session().recorder
    outer = s.heap, s.frames, s.visits, recorder.record, recorder.keys, recorder.is_frozen
    s.heap, s.frames, s.visits = heap.Heap(), [], {}
    recorder.record, recorder.keys, recorder.is_frozen = record, Counter(), True
    locations.interpreted.frames = s.frames
    try:
        yield
    finally:
        outer[0].deferred += s.heap.deferred
        s.heap, s.frames, s.visits, recorder.record, recorder.keys, recorder.is_frozen = outer
        locations.interpreted.frames = s.frames


def store(result: Any, out: Any) -> Any:
    """`out=` for a jitted function that is inlined."""
    outs = (x for _, x in tree.leaves(containers.nested(out)) if x is not None)

    def assign(_: tree.Path, x: Any) -> Any:
        if not has_type(x, values.TRACED) and not is_array(x):
            return x
        return lifting.traced(_assigned, [x], {"out": next(outs)})

    return closed(tree.map_leaves(assign, opened(result)))


def _assigned(x: Any, out: Any) -> Any:
    return assign(out, record(operands.array, x), "out=")
