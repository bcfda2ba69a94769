"""`sum`, `min`, `max`, `any` and their kin, which become loops where their items allow."""

from __future__ import annotations

import functools
import math
import operator
import types
from typing import Any

import numpy as np

from opc.compiler.frontends.python import computed
from opc.compiler.frontends.python.interpreter import (
    containers,
    conversions,
    heap,
    lifting,
    natives,
    operators,
    plain_builtins,
    subscripts,
)
from opc.compiler.frontends.python.interpreter.control.columns import select
from opc.compiler.frontends.python.interpreter.control.machine import execute
from opc.compiler.frontends.python.interpreter.control.states import capture
from opc.compiler.frontends.python.interpreter.control.unrolling import SHORT
from opc.compiler.frontends.python.interpreter.cursors import Cursor
from opc.compiler.frontends.python.interpreter.flow import Sink
from opc.compiler.frontends.python.interpreter.intrinsics import INTRINSICS, callbacks
from opc.compiler.frontends.python.interpreter.purity import Purity
from opc.compiler.frontends.python.interpreter.values import (
    ATOMS,
    MISSING,
    Choice,
    Collected,
    Late,
    Proxy,
    call,
    contents,
    example,
    has_type,
    leaves,
    resolved,
    session,
)
from opc.compiler.frontends.python.operands import TracedArray
from opc.compiler.frontends.python.tracer import Tracer
from opc.runtime.errors import RangeError


def _over_items(function: Any, *args: Any, **kwargs: Any) -> Any:
    """On numbers alone, `sum` and the like are one step, and so guard no comparison."""
    is_collection = function not in (min, max) or len(args) == 1
    if args and is_collection and (found := _by_loop(function, *args, **kwargs)) is not MISSING:
        return found
    if args and is_collection and not containers.is_container(args[0]):
        args = list(subscripts.iterate(args[0])), *args[1:]
    given = list(leaves(args, kwargs))
    if function in (min, max) and any(map(conversions.is_scalar, given)):
        items = list(subscripts.iterate(args[0])) if is_collection else args
        if kwargs or not all(conversions.is_scalar(x) or _is_plain(x) for x in items):
            return _followed(_PLAIN[function], items, **kwargs)
        return functools.reduce(functools.partial(_extreme, function), items)
    if function in _FOLDS and any(type(x) is Choice for x in contents(args)):
        operation, start = _FOLDS[function]
        start = (*args[1:], kwargs.get("start", start))[0]
        items = list(subscripts.iterate(args[0]))
        return functools.reduce(functools.partial(call, operation), items, start)
    if any(type(x) is Late for x in given) and not any(has_type(x, TracedArray) for x in given):
        return natives.run(function, args, kwargs, Purity.PURE)
    if any(type(x) is Proxy for x in given) and all(map(_is_plain, given)):
        return natives.run(function, args, kwargs, Purity.PURE)
    return resolved(function(*args, **callbacks(kwargs)))


_FOLDS: dict[Any, tuple[Any, int]] = {sum: (operator.add, 0), math.prod: (operator.mul, 1)}

_PLAIN: dict[Any, Any] = {
    min: plain_builtins.least,
    max: plain_builtins.greatest,
    any: plain_builtins.some,
    all: plain_builtins.every,
}


def _followed(function: Any, *args: Any, **kwargs: Any) -> Any:
    return call(heap.constant(function), *args, **kwargs)


def _consumed(generator: Any, sink: Sink, start: Any) -> Any:
    """What a sink makes of a generator expression whose loop can be compiled; or `MISSING`."""
    if type(generator) is not types.GeneratorType or generator.gi_suspended:
        return MISSING
    frame = session().control.iterators.frames.get(generator)
    if frame is None or frame.code.co_name != "<genexpr>":
        return MISSING
    if frame.at >= 0 or not isinstance(cursor := frame.slots[0], Cursor):
        return MISSING
    if (count := cursor.remaining()).is_constant and count.offset <= SHORT and sink[0] == "fold":
        return MISSING
    if sink[0] != "fold" and id(generator) in capture(0).iterators:  # It may be taken up again.
        return MISSING
    generator.close()
    frame.collect(sink, start)
    return resolved(execute(frame).value)


def _appended(items: Any, item: Any) -> Any:
    call(list.append, items, item)
    return items


def collected(generator: Any) -> Any:
    """As `list`, for a generator expression whose loop can be compiled; or None."""
    found = _consumed(generator, ("fold", _appended), [])
    return None if found is MISSING else found


def _added(state: Any, item: Any) -> Any:
    return _followed(plain_builtins.added, state, item)


INTRINSICS.update({_appended: _appended, _added: _added})


def _by_loop(function: Any, items: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For items that a compiled loop can go through; or `MISSING`."""
    is_traced = type(items) is Collected or (type(items) is Tracer and items.ndim > 0)
    if function is sum:
        first = (*args, kwargs.get("start", 0))[0], 0.0
        if is_traced:
            state = _followed(plain_builtins.folded, _added, items, first)
        else:
            state = _consumed(items, ("fold", _added), first)
        return MISSING if state is MISSING else _followed(plain_builtins.corrected, state)
    if function in (min, max) and (found := collected(items)) is not None:
        return call(function, found, **kwargs)
    is_searched = "key" in kwargs and (type(items) is range or isinstance(items, Cursor))
    if function not in _PLAIN or not (is_traced or is_searched):
        return MISSING
    return _followed(_PLAIN[function], items, *args, **kwargs)


def _search(function: Any, items: Any, /) -> Any:
    found = _consumed(items, (function.__name__, None), function is all)
    return _followed(_PLAIN[function], items) if found is MISSING else found


INTRINSICS.update({f: functools.partial(_search, f) for f in (any, all)})


def _next(iterator: Any, /, *default: Any) -> Any:
    if len(default) < 2 and _is_made_here(iterator):
        if (found := _consumed(iterator, ("next", None), None)) is not MISSING:
            return _followed(plain_builtins.first, found, *default)
    return subscripts.advance(iterator, *default)


def _is_made_here(generator: Any) -> bool:
    """Whether the present statement has just made it, so that nothing will take its other items."""
    if type(generator) is not types.GeneratorType:
        return False
    caller, frame = session().frames[-1], session().control.iterators.frames.get(generator)
    for x in reversed(caller.flow.instructions[: caller.at]):
        if x.op.startswith(("store", "sink", "pop")):
            break
        if frame and x.op == "constant" and x.args[0] is frame.code:
            return True
    return False


def _sorted(items: Any, /, **options: Any) -> Any:
    """A vector that NumPy cannot have while the call is traced is sorted by the program."""
    is_vector = type(items) is Tracer and items.ndim == 1 and items.dtype.kind in "biuf"
    if not (is_vector and options.keys() <= {"reverse"} and lifting.needs_program([items])):
        return _over_items(sorted, items, **options)
    if items.dtype.kind == "f":
        problem = "sorted() leaves an array with a NaN in no useful order; use np.sort"
        computed.refuse(call(np.any, call(np.isnan, items)).value, RangeError, problem)
    return _followed(plain_builtins.ordered, items, **options)


INTRINSICS.update({next: _next, sorted: _sorted})


def _extreme(function: Any, best: Any, item: Any) -> Any:
    """As Python's: the first of equals, and the first beside a NaN."""
    best, item = (lifting.lift(x, is_operand=True) for x in (best, item))
    t, exprs = session().trace, [computed.expr_of(x) for x in (best, item) if x.__class__ is int]
    if len(exprs) == 2 and exprs[0] is not None and exprs[1] is not None:
        return computed.size(
            t, (t.facts.minimum if function is min else t.facts.maximum)(exprs[0], exprs[1])
        )
    flag = operators.condition(call(operator.lt if function is min else operator.gt, item, best))
    if type(flag) is bool:
        return item if flag else best
    return resolved(select(computed.flag_value(flag), item, best))


def _is_plain(value: Any) -> bool:
    if containers.is_container(value):
        return containers.is_plain(value)
    return has_type(example(value), ATOMS) or isinstance(value, int | float | complex)


INTRINSICS.update({f: functools.partial(_over_items, f) for f in (sum, min, max, math.prod)})
