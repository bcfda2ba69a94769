"""What can be done with a list that a compiled loop or a traced branch has appended to.

Anything else needs a real list, and so has the loop unrolled.
"""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opc.compiler.frontends.python import computed, operands
from opc.compiler.frontends.python.interpreter import cursors, lifting, purity
from opc.compiler.frontends.python.interpreter.bytecode import NULL
from opc.compiler.frontends.python.interpreter.control import forms, replay
from opc.compiler.frontends.python.interpreter.control.columns import select
from opc.compiler.frontends.python.interpreter.control.decisions import site_at
from opc.compiler.frontends.python.interpreter.control.forms import MASK, Stack
from opc.compiler.frontends.python.interpreter.control.rows import (
    as_one,
    count_of,
    dense,
    is_item,
    item_at,
    refuse,
)
from opc.compiler.frontends.python.interpreter.control.stacking import JOINS, joined, stacked
from opc.compiler.frontends.python.interpreter.control.witnesses import Earlier, Rows
from opc.compiler.frontends.python.interpreter.effects import Deferred
from opc.compiler.frontends.python.interpreter.escapes import operand_of
from opc.compiler.frontends.python.interpreter.values import (
    Choice,
    Collected,
    Late,
    Proxy,
    call,
    contents,
    example,
    is_mutable_object,
    is_own_iterator,
    parts,
    resolved,
    session,
)
from opc.compiler.frontends.python.operations import indexing
from opc.compiler.frontends.python.recording import record_array
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.expr import ONE, ZERO, Expr, at_least, total
from opc.runtime import _native

_MOST_RECENT = 32
"""A loop carries up to this many of the last items of a list that it reads as it grows."""

WORK_LIST = "a loop over a list that grows meanwhile"

_PASSED_ON = frozenset(
    [
        *(setattr, object.__setattr__, isinstance, type, operator.is_),
        *(print, str, repr, format, str.join),
    ]
)


def apply(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A call with such a list among its arguments. `NotImplemented` leaves it as it is."""
    first, real = args[0], example(function)
    is_stored = type(first) is not Collected and purity.name_of(real) in ("setitem", "append")
    if is_stored or purity.is_followed(real) or any(real is x for x in _PASSED_ON):
        return NotImplemented
    if type(first) is Collected and (method := _METHODS.get(real)):
        return method(first.pieces, *args[1:], **kwargs)
    if real in (operator.add, operator.iadd, list.extend) and type(first) is list:
        whole = _extended(list(first) if real is operator.add else first, args[1])
        return None if real is list.extend else resolved(whole)
    if real in (iter, enumerate, zip, reversed, sum, min, max, any, all):
        return NotImplemented
    if purity.of(real) is purity.Purity.STRUCTURAL and purity.package(real) == "opc":
        return NotImplemented
    if purity.package(real) not in ("numpy", "opc") or type(real) in purity.NATIVE_METHODS:
        pieces = next(x.pieces for x in args if type(x) is Collected)
        refuse(pieces, purity.name_of(real))
    given = [record_array(stacked, x.pieces) if type(x) is Collected else x for x in args]
    if type(first) is Collected and (join := JOINS.get(purity.name_of(real))):
        return lifting.traced(record_array, (joined, join, *given), kwargs)
    return call(function, *given, **kwargs)


def _attribute(pieces: list[Any], name: str) -> Any:
    if not hasattr(list, name):
        raise AttributeError(f"'list' object has no attribute {name!r}")
    return types.MethodType(getattr(list, name), pieces)


def _extend(pieces: list[Any], items: Any) -> None:
    pieces += items.pieces if type(items) is Collected else list(call(iter, items))
    Collected.of(pieces)


def _extended(pieces: list[Any], items: Any) -> list[Any]:
    _extend(pieces, items)
    return pieces


def _concatenated(pieces: list[Any], items: Any) -> Any:
    if type(items) is not Collected and not isinstance(example(items), list):
        refuse(pieces, "+")
    return resolved(_extended(list(pieces), items))


def _summary(pieces: Sequence[Any], name: Hashable) -> Any:
    """That of the pieces, which end with what earlier iterations have appended."""
    s, earlier = session(), pieces[-1]
    names = range(1, name + 1) if isinstance(name, int) else [name]
    s.choose(s.choices.read_lists, {(earlier.witness.site, x) for x in names})
    return earlier.summary[name]


def summary(pieces: Sequence[Any], names: Iterable[Hashable]) -> dict[Hashable, Any]:
    """Each name is "length", or how far from the end an item is."""
    return {x: last(pieces, x) if isinstance(x, int) else length(pieces) for x in names}


def length(pieces: Sequence[Any]) -> Any:
    uncounted = (k for k, x in enumerate(pieces, 1) if type(x) is Earlier and x.count is None)
    start = max(uncounted, default=0)
    count = computed.size(session().trace, total(map(count_of, pieces[start:])))
    return call(operator.add, _summary(pieces[:start], "length"), count) if start else count


def _after_earlier(pieces: Sequence[Any]) -> int:
    return max((k + 1 for k, x in enumerate(pieces) if type(x) is Earlier), default=0)


def last(pieces: Sequence[Any], back: int = 1) -> Any:
    """The item that far from the end, or `NULL`."""
    if not pieces or is_item(piece := pieces[-1]):
        return NULL if not pieces else pieces[-1] if back == 1 else last(pieces[:-1], back - 1)
    if type(piece) is Earlier:
        return _summary(pieces, back)
    if back > 1:
        return _getitem(list(pieces), -back, by_recency=False)
    rows = dense(piece)
    has_some = computed.holds(at_least(rows.form.count, 1))
    if has_some is False:
        return last(pieces[:-1])
    if has_some is True:
        return item_at(rows, rows.form.count - 1)
    padded = {key: x.pad(0, ONE, ZERO, 0) for key, x in rows.columns.items()}
    found = item_at(Rows(rows.form, padded, None, rows.witness), rows.form.count)
    if forms.has_arrays(rows.form.item):
        refuse(pieces, "the last item of a list that may not have grown")
    return select(computed.flag_value(has_some), found, last(pieces[:-1]))


def _getitem(pieces: list[Any], index: Any, *, by_recency: bool = True) -> Any:
    t, index = session().trace, lifting.lift(index)
    if by_recency and type(index) is int and -_MOST_RECENT <= index < 0:
        return _bound_item(last(pieces, -index))
    if type(index) is int and index >= 0 and all(map(is_item, pieces[: index + 1])):
        return resolved(pieces[index])
    if _after_earlier(pieces):
        found = _recent(pieces, index) if by_recency else NULL
        return refuse(pieces, "indexing") if found is NULL else found
    rows = as_one(pieces)
    if type(index) is slice:
        start, step, count = indexing.span(index, rows.form.count)
        columns = {
            key: x.slice(
                (start, *(ZERO,) * (x.rank - 1)),
                (step, *(1,) * (x.rank - 1)),
                (count, *x.shape[1:]),
            )
            for key, x in rows.columns.items()
        }
        return Collected.of(
            [Rows(Stack(rows.form.item, count, False), columns, None, rows.witness)]
        )
    position = operands.expr(index, "an index")
    if (from_start := t.settle(at_least(position, 0), "for an index")) is None:
        given = t.builder.size(position)
        position = t.bind(
            given.apply("less", 0).where(given + t.builder.size(rows.form.count), given)
        )
    elif not from_start:
        position += rows.form.count
    for bound in (at_least(position, 0), at_least(rows.form.count, position + 1)):
        computed.require(computed.holds(bound), IndexError, "list index out of range")
    return item_at(rows, position)


def _recent(pieces: list[Any], index: Any) -> Any:
    """Inside its loop: an item or a slice that is a fixed distance from the end; or `NULL`."""
    if (count := computed.expr_of(length(pieces))) is None:
        return NULL
    if type(index) is not slice:
        back = _distance(index, count)
        return _bound_item(last(pieces, back)) if back else NULL
    start = _distance(index.start, count)
    stop = 0 if index.stop is None else _distance(index.stop, count)
    if start is None or stop is None or index.step is not None:
        return NULL
    return [_bound_item(last(pieces, back)) for back in range(start, stop, -1)]


def _distance(index: Any, count: Expr) -> int | None:
    """From the end of a list of that length, if the index is sure to be inside it."""
    if (position := computed.expr_of(index)) is None:
        return None
    if position.is_constant and position.offset < 0:
        position += count
    back = count - position
    is_near = back.is_constant and 0 <= back.offset <= _MOST_RECENT
    is_inside = is_near and session().trace.promise(at_least(position, 0), "for an index")
    return back.offset if is_inside else None


def _bound_item(item: Any) -> Any:
    message = "list index out of range"
    if item is NULL:
        raise IndexError(message)
    if type(item) is Choice and len(item.options) == 2 and any(x is NULL for x in item.options):
        present = int(item.options[0] is NULL)
        computed.require(item.selector.apply("equal", present), IndexError, message)
        item = item.options[present]
    return resolved(item)


def cursor(collected: Collected) -> cursors.Indexed:
    if _after_earlier(collected.pieces):
        refuse(collected.pieces, "a loop")
    rows, count = as_one(collected.pieces), len(collected.pieces)

    def check() -> None:
        if len(collected.pieces) != count:
            refuse(collected.pieces, WORK_LIST)

    def at(k: Any) -> Any:
        return item_at(rows, operands.expr(k, "an index"))

    return cursors.Indexed(rows.form.count, at, check=check)


def require_item(piece: Any) -> Any:
    """For what an iterator of a list gives, which may have been appended since it began."""
    return piece if is_item(piece) else refuse([piece], WORK_LIST)


_METHODS: dict[Any, Callable[..., Any]] = {
    getattr: _attribute,
    len: length,
    list.append: list.append,
    list.extend: _extend,
    operator.iadd: _extended,
    operator.add: _concatenated,
    operator.getitem: _getitem,
    operator.not_: lambda pieces: length(pieces) == 0,
    **dict.fromkeys((bool, operator.truth), lambda pieces: length(pieces) != 0),
    **dict.fromkeys((list, list.copy), lambda pieces: Collected.of(list(pieces))),
}


# For the script


def keep(container: Proxy, values: Iterable[Any]) -> None:
    """For a call in a body that puts these in a container from outside, which then gets copies.

    They are appended to a list of the trace's as well, whose witness sees any later update.
    """
    s = session()
    for position, value in enumerate(values):
        if _can_change(value):
            key = site_at(s.frames[-1].at, None, is_loop=False), container.source, position
            s.choose(s.choices.loops.keeping, {key})
            s.control.kept.setdefault(key, []).append(value)


def _can_change(value: Any) -> bool:
    if type(value := resolved(value)) is Tracer:
        return not value.place.is_scalar
    if type(value) is Proxy:  # One that is older than all the bodies goes in as itself.
        *bodies, _ = session().trace.scope.chain()
        return is_mutable_object(value) and any(x.since < value.born for x in bodies)
    if is_own_iterator(value) or type(value) in (list, dict):
        return True
    return any(map(_can_change, parts(value) or ()))


def check_kept() -> None:
    session().control.check_copies()
    for pieces in session().control.kept.values():
        for rows in (x for x in pieces if type(x) is Rows):
            rows.witness.check()


def newest(entry: Deferred) -> int:
    """The time of the last value among its arguments that a deferred call may have made."""
    found = (x for x in contents((entry.args, entry.kwargs)) if type(x) in (Late, Rows))
    time = max((x.born if type(x) is Late else x.witness.place.born for x in found), default=0)
    for old, new in session().control.moved_calls if entry.only_stores and time else ():
        time = max(time, new) if old < time else time
    return time


def operand(collected: Collected) -> Any:
    """The steps that make the real list, once the program has run."""
    s, parts = session(), []
    for piece in collected.pieces:
        if type(piece) is not Rows:
            parts.append(operand_of((piece,)))
            continue
        piece.witness.check()
        makers, columns = replay.Makers(), {**piece.columns, MASK: piece.mask}
        make = replay.list_maker(makers.of_rows(piece.form, lambda key: key))
        given = [_result(columns[key], is_array=np.ndarray in key[-2:-1]) for key in makers.columns]
        parts.append(
            s.recorder.call(
                make, s.recorder.call(_native.pack, *given), operand_of(tuple(makers.others))
            )
        )
    return s.recorder.call(replay.chained, *parts)


def _result(column: Any, *, is_array: bool) -> Any:
    results = session().results
    return (results.give if is_array else results.on_host)(results.add(column))
