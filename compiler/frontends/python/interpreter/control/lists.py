"""What can be done with a list that a compiled loop or a traced branch has appended to.

Anything else needs a real list, and so has the loop unrolled.
"""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from opc.compiler.frontends.python import computed, manipulation, operands
from opc.compiler.frontends.python.interpreter import cursors, lifting, purity
from opc.compiler.frontends.python.interpreter.bytecode import NULL
from opc.compiler.frontends.python.interpreter.control import forms, replay
from opc.compiler.frontends.python.interpreter.control.appends import Earlier
from opc.compiler.frontends.python.interpreter.control.columns import (
    Building,
    Describer,
    Flat,
    Rows,
    select,
)
from opc.compiler.frontends.python.interpreter.control.forms import (
    MASK,
    Form,
    Hole,
    Key,
    Nested,
    Same,
    Stack,
)
from opc.compiler.frontends.python.interpreter.control.states import Holder, items_of
from opc.compiler.frontends.python.interpreter.escapes import operand_of
from opc.compiler.frontends.python.interpreter.values import (
    Choice,
    Collected,
    call,
    example,
    resolved,
    session,
)
from opc.compiler.frontends.python.memory import Alias, Place
from opc.compiler.frontends.python.tracer import record_array
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Expr, at_least, total
from opc.runtime import _native
from opc.runtime.errors import TraceError
from opc.runtime.types.dtypes import I64

_MOST_RECENT = 4
"""A loop carries up to this many of the last items of a list that it reads as it grows."""

_PASSED_ON = frozenset(
    [setattr, object.__setattr__, isinstance, type, print, str, repr, format, operator.is_]
)


def refuse(pieces: Sequence[Any], use: str) -> NoReturn:
    s, sites = session(), [x.witness.site for x in pieces if not _is_item(x)]
    reason = f"{use} needs a real list, and this one has been appended to by a loop or a branch"
    s.control.unroll(sites or s.control.sites(), reason)
    s.trace.wanted = [x.mask.ssa for x in pieces if type(x) is Rows and x.mask]
    raise TraceError(f"{reason} of the program; make it an array with np.array or np.stack")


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
    if type(first) is Collected and (join := _JOINS.get(purity.name_of(real))):
        return lifting.traced(record_array, (_joined, join, *given), kwargs)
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
    s.choose(s.choices.read_lists, {(earlier.witness.site, name)})
    return earlier.summary[name]


def summary(pieces: Sequence[Any], names: Iterable[Hashable]) -> dict[Hashable, Any]:
    """Each name is "length", or how far from the end an item is."""
    return {x: last(pieces, x) if isinstance(x, int) else length(pieces) for x in names}


def length(pieces: Sequence[Any]) -> Any:
    t, start = session().trace, _after_earlier(pieces)
    found = total(_dense(x).form.count if type(x) is Rows else ONE for x in pieces[start:])
    count = computed.size(t, found)
    return call(operator.add, _summary(pieces[:start], "length"), count) if start else count


def _after_earlier(pieces: Sequence[Any]) -> int:
    return max((k + 1 for k, x in enumerate(pieces) if type(x) is Earlier), default=0)


def last(pieces: Sequence[Any], back: int = 1) -> Any:
    """The item that far from the end, or `NULL`."""
    if not pieces or _is_item(piece := pieces[-1]):
        return NULL if not pieces else pieces[-1] if back == 1 else last(pieces[:-1], back - 1)
    if type(piece) is Earlier:
        return _summary(pieces, back)
    if back > 1:
        return _getitem(list(pieces), -back, by_recency=False)
    rows = _dense(piece)
    has_some = computed.holds(at_least(rows.form.count, 1))
    if has_some is False:
        return last(pieces[:-1])
    if has_some is True:
        return _item(rows, rows.form.count - 1)
    padded = {key: x.pad(0, ONE, ZERO, 0) for key, x in rows.columns.items()}
    found = _item(Rows(rows.form, padded, None, rows.witness), rows.form.count)
    if forms.has_arrays(rows.form.item):
        refuse(pieces, "the last item of a list that may not have grown")
    return select(computed.flag_value(has_some), found, last(pieces[:-1]))


def _getitem(pieces: list[Any], index: Any, *, by_recency: bool = True) -> Any:
    t, index = session().trace, lifting.lift(index)
    if by_recency and type(index) is int and -_MOST_RECENT <= index < 0:
        return _bound_item(last(pieces, -index))
    if type(index) is int and index >= 0 and all(map(_is_item, pieces[: index + 1])):
        return resolved(pieces[index])
    if type(index) is slice or _after_earlier(pieces):
        refuse(pieces, "indexing")
    rows = _as_one(pieces)
    position = operands.expr(index, "an index")
    position += rows.form.count * (not t.decide(at_least(position, 0), "for an index"))
    for bound in (at_least(position, 0), at_least(rows.form.count, position + 1)):
        computed.require(computed.holds(bound), IndexError, "list index out of range")
    return _item(rows, position)


def _is_item(piece: Any) -> bool:
    return type(piece) not in (Rows, Earlier)


def _bound_item(item: Any) -> Any:
    message = "list index out of range"
    if item is NULL:
        raise IndexError(message)
    if type(item) is Choice and len(item.options) == 2 and any(x is NULL for x in item.options):
        present = int(item.options[0] is NULL)
        computed.require(item.selector.apply("equal", present), IndexError, message)
        item = item.options[present]
    return resolved(item)


def _item(rows: Rows, position: Expr) -> Any:
    (witness := rows.witness).check()
    found = {
        key: x.narrow(0, position, ONE).reshape(x.shape[1:]) for key, x in rows.columns.items()
    }
    item = (building := Building(found, witness.site)).build(rows.form.item, ())
    for place in building.places.values():
        _link(place, [witness.place, *witness.place.aliases], witness.site)
    witness.frozen = [*witness.frozen, *(Holder(x, items_of(x) or {}) for x in building.containers)]
    return item


def cursor(collected: Collected) -> cursors.Indexed:
    if _after_earlier(collected.pieces):
        refuse(collected.pieces, "a loop")
    rows = _as_one(collected.pieces)
    return cursors.Indexed(rows.form.count, lambda k: _item(rows, operands.expr(k, "an index")))


def _dense(rows: Rows) -> Rows:
    """Without the rows that are masked. They are sent to one more row, which is then cut off."""
    t, mask, most = session().trace, rows.mask, rows.form.count
    if mask is None:
        return rows

    def compact() -> Rows:
        kept = mask.cast(I64)
        targets = mask.where(kept.scan("sum", 0) - 1, t.builder.size(most))
        count, columns = t.bind(kept.reduce("sum", [0]).reshape(()), most), {}
        for key, x in rows.columns.items():
            indices = {0: targets.reshape((most, *(ONE,) * (x.rank - 1)))}
            whole = x.filler(0, 0, most + 1).scatter("set", x, indices)
            columns[key] = whole.narrow(0, ZERO, count)
        return Rows(Stack(rows.form.item, count, False), columns, None, rows.witness)

    return t.scope.remember(rows, compact)


def _as_one(pieces: Sequence[Any]) -> Rows:
    """All of its items, where they are of one type."""
    t, found = session().trace, [_dense(x) for x in pieces if type(x) is Rows]
    if len(found) == len(pieces) == 1:
        return found[0]
    given = [x.form.item if type(x) is Rows else Describer(t.scope).describe(x) for x in pieces]
    item = forms.join_all(given)
    keys = dict(forms.holes(item)).keys()
    if not keys or any(x.columns.keys() != keys for x in found):
        refuse(pieces, "indexing")
    parts: list[Mapping[Key, Value]] = []
    sources = [other for x in found for other in (x.witness.place, *x.witness.place.aliases)]
    for piece in pieces:
        if type(piece) is Rows:
            piece.witness.check()
            parts.append(_dense(piece).columns)
        else:
            (flat := Flat()).add(item, piece, ())
            parts.append(flat.as_row(item))
            sources += (x.owner() for places in flat.sources.values() for x in places)
    count = total(_dense(x).form.count if type(x) is Rows else ONE for x in pieces)
    columns = {key: t.builder.concat([x[key] for x in parts], 0, count) for key in keys}
    site = found[0].witness.site if found else None
    witness = Building({}, site).witness(())
    _link(witness.place, sources, site)
    return Rows(Stack(item, count, False), columns, None, witness)


def _link(place: Place, others: Iterable[Place], site: Hashable) -> None:
    for other in others:
        place.aliases[other] = other.aliases[place] = Alias(None, site)


# As an array


def stacked(pieces: Sequence[Any]) -> Value:
    """As `np.array`."""
    t, parts = session().trace, []
    for piece in pieces:
        if type(piece) is Earlier:
            refuse(pieces, "an array of it inside its own loop")
        if type(piece) is Rows:
            piece.witness.check()
            rows = _dense(piece)
            if t.settle(at_least(rows.form.count, 1), "for whether a list is empty") is not False:
                parts.append(_array(rows.form.item, rows.columns, (), (rows.form.count,), pieces))
        else:
            value = operands.array(lifting.lift(piece, is_operand=True))
            parts.append(value.reshape((ONE, *value.shape)))
    if any(x.shape[1:] != parts[0].shape[1:] for x in parts):
        refuse(pieces, "joining items of several shapes")
    return manipulation.concat(parts, 0) if parts else operands.array([])


def _array(
    form: Form,
    columns: Mapping[Key, Value],
    key: Key,
    outer: tuple[Expr, ...],
    pieces: Sequence[Any],
) -> Value:
    """Each item as an array, after the `outer` axes that the columns have in front."""
    match form:
        case Hole():
            return columns[*key, form.kind, form.array]
        case Same():
            value = operands.array(lifting.lift(form.value, is_operand=True))
            return value.broadcast((*outer, *value.shape))
        case Nested(parts=[Stack(is_masked=False) as rows]):
            inner = {
                x: columns[forms.column((*key, -1), x, rows.count)]
                for x, _ in forms.holes(rows.item)
            }
            return _array(rows.item, inner, (), (*outer, rows.count), pieces)
        case Nested(parts=[_, *_]) if issubclass(form.kind, tuple | list):
            parts = [_array(x, columns, (*key, k), outer, pieces) for k, x in enumerate(form.parts)]
            return manipulation.stack(parts, len(outer))
    return refuse(pieces, "an array of such items")


def _joined(join: Callable[..., Value], items: Any, /, *args: Any, **kwargs: Any) -> Value:
    value = operands.array(items)
    problem = "it needs at least one array"
    session().trace.require(at_least(value.shape[0], 1), "joining a list's arrays", problem)
    return join(value, *args, **kwargs)


def _stack(value: Value, axis: Any = 0) -> Value:
    others = list(range(1, value.rank))
    others.insert(operands.axis(axis, value.rank, "stack"), 0)
    return value.transpose(others)


def _concat(value: Value, axis: Any = 0) -> Value:
    k = operands.axis(axis, value.rank - 1, "concat")
    shape = (value := _stack(value, k)).shape
    return value.reshape((*shape[:k], shape[k] * shape[k + 1], *shape[k + 2 :]))


def _at_least(value: Value, rank: int) -> Value:
    return value.reshape((value.shape[0], *(ONE,) * (rank + 1 - value.rank), *value.shape[1:]))


_JOINS: dict[str, Callable[..., Value]] = {
    "stack": _stack,
    "concatenate": _concat,
    "concat": _concat,
    "vstack": lambda x: _concat(_at_least(x, 2)),
    "hstack": lambda x: _concat(_at_least(x, 1), int(x.rank > 2)),
    "column_stack": lambda x: _concat(x, 1) if x.rank > 2 else _stack(_at_least(x, 1), 1),
}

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
    return s.recorder.call(_chained, *parts)


def _chained(*parts: Sequence[Any]) -> list[Any]:
    return [item for part in parts for item in part]


def _result(column: Any, *, is_array: bool) -> Any:
    results = session().results
    return (results.give if is_array else results.on_host)(results.add(column))
