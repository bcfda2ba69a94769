"""A long list of arrays whose dtypes each depend on a path, as NumPy joins it.

A path for each combination would be too many, and the result tells only whether all have one dtype.
So the list becomes a `Choice`: a list for each dtype that all may have, and one of their promotion.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.interpreter import promotion
from opc.compiler.frontends.python.interpreter.control import forms, stacking
from opc.compiler.frontends.python.interpreter.control.forms import Hole, Stack
from opc.compiler.frontends.python.interpreter.control.rows import dense
from opc.compiler.frontends.python.interpreter.control.witnesses import Rows
from opc.compiler.frontends.python.interpreter.values import Choice, Collected, resolved, session
from opc.dialects.attributes import Array
from opc.dialects.builder import Value
from opc.runtime.types.dtypes import I64, DType


class _Option(NamedTuple):
    is_taken: Value
    piece: Any


def by_dtype(items: Any) -> Choice | None:
    """None unless it is such a list."""
    if type(items) not in (Collected, list, tuple):
        return None
    pieces = items.pieces if type(items) is Collected else list(map(resolved, items))
    mixed = {k: options for k, x in enumerate(pieces) if (options := _options(x))}
    if not mixed:
        return None

    def having(replaced: dict[int, Any]) -> Any:
        found = [replaced.get(k, x) for k, x in enumerate(pieces)]
        return Collected.of(found) if type(items) is Collected else type(items)(found)

    first, *others = mixed.values()
    widest = operands.result_type(dtype for options in mixed.values() for dtype in options)
    lists = [having({k: _promoted(pieces[k]) for k in mixed})]
    selector = session().trace.builder.full(0, I64)
    for dtype in (x for x in first if x is not widest and all(x in each for each in others)):
        flags = (options[dtype].is_taken for options in mixed.values())
        selector = selector.unless(functools.reduce(Value.__and__, flags), len(lists))
        lists.append(having({k: options[dtype].piece for k, options in mixed.items()}))
    return Choice(selector, lists)


def _options(piece: Any) -> dict[DType, _Option]:
    """Of an item, or of all of some rows."""
    if promotion.is_of_dtypes(piece):
        arrays, selector = promotion.arrays_of(piece), piece.selector
        found = {
            x.place.latest.dtype: _Option(selector.apply("equal", k), x) for k, x in arrays.items()
        }
        return found if len(found) == len(arrays) else {}
    if type(piece) is not Rows or not stacking.is_of_dtypes(item := piece.form.item):
        return {}
    rows, found = dense(piece), {}
    for number, hole in enumerate(item.options):
        assert type(hole) is Hole
        column = rows.columns[hole.array.dtype, hole.kind, hole.array]
        is_other = rows.columns[forms.selector(item, ())].apply("not_equal", number)
        others = is_other.cast(I64).reduce("sum", [0]).reshape(())
        found[column.dtype] = _Option(others.apply("equal", 0), _like(rows, column))
    return found


def _promoted(piece: Any) -> Any:
    if type(piece) is Choice:
        return promotion.merged(piece)
    return _like(rows := dense(piece), stacking.of_rows(rows))


def _like(rows: Rows, column: Value) -> Rows:
    """As many rows, with those elements."""
    hole = Hole(np.ndarray, Array(column.dtype, column.shape[1:]))
    columns: dict[forms.Key, Value] = {(hole.kind, hole.array): column}
    return Rows(Stack(hole, rows.form.count, False), columns, None, rows.witness)
