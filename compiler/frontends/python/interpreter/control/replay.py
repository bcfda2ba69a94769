"""What the script does with the rows that a loop has collected: lists, and repeated effects.

A loop that prints, logs or appends to a list from outside collects each call's arguments. Once the
program has run, the script makes those calls, in order.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opc.compiler.frontends.python import computed
from opc.compiler.frontends.python.interpreter.control.forms import (
    MASK,
    Either,
    Form,
    Hole,
    Key,
    Nested,
    Same,
    Stack,
    category,
    column,
    length_key,
    selector,
)
from opc.compiler.frontends.python.interpreter.effects import Deferred
from opc.compiler.frontends.python.interpreter.escapes import kept
from opc.compiler.frontends.python.interpreter.values import PLAIN, Late, session
from opc.compiler.frontends.python.memory import Place
from opc.compiler.frontends.python.scopes import tick
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.attributes import Array
from opc.dialects.builder import Value
from opc.dialects.expr import Expr
from opc.runtime import tree
from opc.runtime.errors import TraceError
from opc.runtime.types.dtypes import BOOL

Data = Mapping[int, Any]
"""Each column, and each of the script's other values, by its number."""

Indices = NDArray[np.intp]

Maker = Callable[[Data, Indices], Iterator[Any]]
"""Gives a value for each of those rows, only when asked, since it may hold a call's result."""


class Makers:
    def __init__(self) -> None:
        self.columns: dict[Key, int] = {}
        self.others: list[Any] = []
        """What is the same in each row."""

    def column(self, key: Key) -> int:
        return self.columns.setdefault(key, len(self.columns))

    def other(self, value: Any) -> int:
        """Its number in a row. Those of columns count up from 0, and these down from -1."""
        if all(x is not value for x in self.others):
            self.others.append(value)
        return ~next(k for k, x in enumerate(self.others) if x is value)

    def of(self, form: Form, key: Key) -> Maker:
        match form:
            case Hole(kind=kind):
                at = self.column((*key, kind, form.array))
                lengths = {k: self.column(length_key(key, k)) for k in sorted(form.ragged)}
                if lengths:
                    return functools.partial(_ragged, at, lengths)
                return functools.partial(_filled, kind, at)
            case Same(value=value) if type(value) in PLAIN:
                return lambda _, rows: itertools.repeat(value, len(rows))
            case Same():
                at = self.other(form.value)
                return lambda data, rows: itertools.repeat(data[at], len(rows))
            case Nested(kind=kind, keys=names):
                are_rows = [type(x) is Stack for x in form.parts]
                return functools.partial(_nested, kind, names, self.of_parts(form, key), are_rows)
            case Either():
                at = self.column(selector(form, key))
                options = [self.of(x, (*key, category(x))) for x in form.options]
                return functools.partial(_chosen, at, options)
            case Stack():
                items = self.of_rows(form, lambda inner: column(key, inner, form.count))
                return lambda data, rows: (items(data, row) for row in rows.tolist())
        raise TraceError(f"Python cannot be given {form.first} from each iteration of a loop")

    def of_parts(self, form: Form, key: Key) -> list[Maker]:
        whole = form.widened if type(form) is Same else form
        assert type(whole) is Nested
        return [self.of(x, (*key, name)) for name, x in zip(whole.keys, whole.parts, strict=True)]

    def of_rows(self, form: Stack, key_of: Callable[[Key], Key]) -> Callable[..., list[Any]]:
        """It makes a list, from one row of the columns or else from the whole of them."""
        inner = Makers()
        inner.others = self.others
        make = inner.of(form.item, ())
        own = [self.column(key_of(key)) for key in inner.columns]
        mask = self.column(key_of(MASK)) if form.is_masked else None
        count = self.other(computed.size(session().trace, form.count))

        def items(data: Data, row: int | None = None) -> list[Any]:
            def column_at(at: int) -> Any:
                return data[at] if row is None else data[at][row]

            taken = np.arange(data[count]) if mask is None else np.flatnonzero(column_at(mask))
            return list(make({**data, **dict(enumerate(map(column_at, own)))}, taken))

        return items


def _filled(kind: type, at: int, data: Data, rows: Indices) -> Iterator[Any]:
    if kind is np.ndarray:
        arrays = map(data[at].__getitem__, rows.tolist())
        return (np.asanyarray(x) if np.isscalar(x) else x for x in arrays)
    return iter(data[at][rows]) if kind is np.generic else map(kind, data[at][rows].tolist())


def _ragged(at: int, lengths: Mapping[int, int], data: Data, rows: Indices) -> Iterator[Any]:
    """`lengths` has the column of each axis whose length depends on values."""
    for row in rows.tolist():
        ends = (data[lengths[k]][row] if k in lengths else None for k in range(max(lengths) + 1))
        yield data[at][row][tuple(map(slice, ends))]


def _chosen(at: int, options: Sequence[Maker], data: Data, rows: Indices) -> Iterator[Any]:
    numbers = data[at][rows]
    values = [make(data, rows[numbers == k]) for k, make in enumerate(options)]
    return (next(values[k]) for k in numbers.tolist())


def _nested(
    kind: type,
    names: Sequence[Any],
    parts: Sequence[Maker],
    are_rows: Sequence[bool],
    data: Data,
    rows: Indices,
) -> Iterator[Any]:
    values = [part(data, rows) for part in parts]
    if kind is Late:
        return map(kept, values[0])
    if any(are_rows):
        pieces = (x if is_rows else zip(x) for x, is_rows in zip(values, are_rows, strict=True))
        return itertools.starmap(chained, zip(*pieces, strict=True))
    items = zip(*values, strict=True) if values else itertools.repeat((), len(rows))
    if issubclass(kind, tuple):
        return items if kind is tuple else (tuple.__new__(kind, x) for x in items)
    if kind in (list, slice):
        return map(list, items) if kind is list else itertools.starmap(slice, items)
    fields = map(dict, map(zip, itertools.repeat(names), items) if names else items)
    return fields if kind is dict else (tree.filled(tree.new_record(kind), **x) for x in fields)


def chained(*parts: Sequence[Any]) -> list[Any]:
    return [item for part in parts for item in part]


def _data(columns: Sequence[Any], others: Sequence[Any]) -> Data:
    return dict(enumerate(columns)) | {~k: x for k, x in enumerate(others)}


def list_maker(make: Callable[[Data], list[Any]]) -> Callable[..., Any]:
    """A step of the script, which takes the columns and the other values."""
    return lambda columns, others: make(_data(columns, others))


# Effects


@dataclass(frozen=True)
class _Calls:
    makers: Sequence[Sequence[Maker]]
    """Of whether each call was made, of its function, of its arguments and of its keywords."""
    flags: Sequence[int]
    """The column that tells whether an iteration came to each."""


def _repeat(calls: _Calls, count: int, columns: Sequence[Any], others: Sequence[Any]) -> None:
    data, is_made = _data(columns, others), np.zeros((count, len(calls.flags)), bool)
    pending = []
    for k, (when, *parts) in enumerate(calls.makers):
        (rows,) = data[calls.flags[k]][:count].nonzero()
        rows = rows[np.fromiter(when(data, rows), bool, len(rows))]
        is_made[rows, k] = True
        pending.append(zip(*(make(data, rows) for make in parts), strict=True))
    for k in is_made.nonzero()[1].tolist():
        function, args, kwargs = next(pending[k])
        function(*args, **kwargs)


def repeated(
    effects: Mapping[Deferred, Form], stacks: Mapping[Key, Value], iterations: Expr
) -> list[Deferred]:
    """The one call that stands for those of all the iterations."""
    s, makers = session(), Makers()
    calls = [makers.of_parts(form, (entry,)) for entry, form in effects.items()]
    flags = [makers.column((entry, Array(BOOL))) for entry in effects]
    others = tuple(makers.others)
    columns = tuple(Tracer(s.trace, Place(stacks[key])) for key in makers.columns)
    s.results.snapshots.update((id(x), x) for x in columns)
    first, needs = next(iter(effects)), [x.ssa for x in stacks.values()]
    whole = replace(
        first,
        function=_repeat,
        args=(_Calls(calls, flags), computed.size(s.trace, iterations), columns, others),
        kwargs={},
        touches=frozenset().union(*(entry.touches for entry in effects)),
        result=Late("what a loop has done", needs, "that loop"),
        is_effect=any(entry.is_effect for entry in effects),
        only_stores=all(entry.only_stores for entry in effects),
        key=None,
        when=True,
        follows_failure=True,
        time=tick(),
    )
    return [whole]
