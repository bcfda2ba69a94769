"""What the script does with the rows that a loop has collected: lists, and repeated effects.

A loop that prints, logs or appends to a list from outside collects each call's arguments. Once the
program has run, the script makes those calls, in order.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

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
    selector,
)
from opc.compiler.frontends.python.interpreter.effects import Deferred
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

Row = Mapping[Any, Any]
"""A row of each column by its key, and each of the script's other values by its number."""

Maker = Callable[[Row], Any]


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
                return functools.partial(_filled, kind, at)
            case Same(value=value) if type(value) in PLAIN:
                return lambda _: value
            case Same(value=tuple(), widened=Nested() as whole):  # It may hold a call's result.
                return self.of(whole, key)
            case Same():
                return operator.itemgetter(self.other(form.value))
            case Nested(kind=kind, keys=names):
                parts = [
                    self.of(x, (*key, name)) for name, x in zip(names, form.parts, strict=True)
                ]
                are_rows = [type(x) is Stack for x in form.parts]
                return functools.partial(_nested, kind, names, parts, are_rows)
            case Either():
                at = self.column(selector(form, key))
                options = [self.of(x, (*key, category(x))) for x in form.options]
                return lambda row: options[row[at]](row)
            case Stack():
                return self.of_rows(form, lambda inner: column(key, inner, form.count))
        raise TraceError(f"Python cannot be given {form.first} from each iteration of a loop")

    def of_rows(self, form: Stack, key_of: Callable[[Key], Key]) -> Maker:
        """It makes a list."""
        inner = Makers()
        inner.others = self.others
        make = inner.of(form.item, ())
        own = [self.column(key_of(key)) for key in inner.columns]
        mask = self.column(key_of(MASK)) if form.is_masked else None
        count = self.other(computed.size(session().trace, form.count))

        def items(row: Row) -> list[Any]:
            taken = range(row[count]) if mask is None else np.flatnonzero(row[mask]).tolist()
            return [make({**row, **{k: row[at][n] for k, at in enumerate(own)}}) for n in taken]

        return items


def _filled(kind: type, at: int, row: Row) -> Any:
    if kind is np.ndarray:
        return np.asanyarray(row[at]) if np.isscalar(row[at]) else row[at]
    return row[at] if kind is np.generic else kind(row[at])


def _nested(
    kind: type, names: Sequence[Any], parts: Sequence[Maker], are_rows: Sequence[bool], row: Row
) -> Any:
    items = [
        x
        for part, is_rows in zip(parts, are_rows, strict=True)
        for x in (part(row) if is_rows else [part(row)])
    ]
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items)
    if kind in (list, slice):
        return items if kind is list else slice(*items)
    fields = dict(zip(names, items, strict=True))
    return fields if kind is dict else tree.filled(tree.new_record(kind), **fields)


def _row(columns: Sequence[Any], others: Sequence[Any]) -> dict[int, Any]:
    return dict(enumerate(columns)) | {~k: x for k, x in enumerate(others)}


def list_maker(make: Maker) -> Callable[..., Any]:
    """A step of the script, which takes the columns and the other values."""
    return lambda columns, others: make(_row(columns, others))


# Effects


@dataclass(frozen=True)
class _Calls:
    makers: Sequence[Maker]
    """Each gives whether its call was made, its function, its arguments and its keywords."""
    flags: Sequence[int]
    """The column that tells whether an iteration came to each."""
    results: Sequence[int | None]
    """The number that each one's result has in a row, for the later calls."""


def _repeat(calls: _Calls, count: int, columns: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """Gives the last result of each."""
    row, found = _row((), others), [None] * len(calls.makers)
    for iteration in range(count):
        row.update((k, x[iteration]) for k, x in enumerate(columns))
        for k, (make, number) in enumerate(zip(calls.makers, calls.results, strict=True)):
            if row[calls.flags[k]] and (call := make(row))[0]:
                _, function, args, kwargs = call
                found[k] = function(*args, **kwargs)
                row.update({} if number is None else {number: found[k]})
    return found


def repeated(
    effects: Mapping[Deferred, Form], stacks: Mapping[Key, Value], iterations: Expr
) -> list[Deferred]:
    """The one call that stands for those of all the iterations, and any that give their results."""
    s, makers = session(), Makers()
    calls = [makers.of(form, (entry,)) for entry, form in effects.items()]
    flags = [makers.column((entry, Array(BOOL))) for entry in effects]
    numbers = [None if x.result is None else makers.other(x.result) for x in effects]
    own = {id(entry.result) for entry in effects}
    others = tuple(None if id(x) in own else x for x in makers.others)
    columns = tuple(Tracer(s.trace, Place(stacks[key])) for key in makers.columns)
    s.results.snapshots.update((id(x), x) for x in columns)
    first, needs = next(iter(effects)), [x.ssa for x in stacks.values()]
    whole = replace(
        first,
        function=_repeat,
        args=(_Calls(calls, flags, numbers), computed.size(s.trace, iterations), columns, others),
        kwargs={},
        touches=frozenset().union(*(entry.touches for entry in effects)),
        result=Late("what a loop has done", needs, "that loop"),
        is_effect=any(entry.is_effect for entry in effects),
        key=None,
        when=True,
        follows_failure=True,
        time=tick(),
    )
    results = [
        replace(
            whole,
            function=operator.getitem,
            args=(whole.result, k),
            result=entry.result,
            is_effect=False,
            time=tick(),
        )
        for k, entry in enumerate(effects)
        if entry.result is not None
    ]
    return [whole, *results]
