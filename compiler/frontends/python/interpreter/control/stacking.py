"""`np.array`, `np.stack` and their kin, of a list that a loop or a branch has appended to."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeGuard

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.interpreter import lifting, promotion
from opc.compiler.frontends.python.interpreter.control import forms
from opc.compiler.frontends.python.interpreter.control.forms import (
    Either,
    Form,
    Hole,
    Key,
    Nested,
    Same,
    Stack,
)
from opc.compiler.frontends.python.interpreter.control.rows import dense, refuse
from opc.compiler.frontends.python.interpreter.control.witnesses import Earlier, Rows
from opc.compiler.frontends.python.interpreter.values import session
from opc.compiler.frontends.python.operations import manipulation
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, Expr, at_least


def stacked(pieces: Sequence[Any]) -> Value:
    """As `np.array`."""
    t, parts = session().trace, []
    for piece in pieces:
        if type(piece) is Earlier:
            refuse(pieces, "an array of it inside its own loop")
        if type(piece) is Rows:
            piece.witness.check()
            rows = dense(piece)
            if t.settle(at_least(rows.form.count, 1), "for whether a list is empty") is not False:
                parts.append(of_rows(rows, pieces))
        else:
            value = operands.array(lifting.lift(piece, is_operand=True))
            parts.append(value.reshape((ONE, *value.shape)))
    if not all(forms.have_one_shape(x.shape[1:], parts[0].shape[1:]) for x in parts):
        refuse(pieces, "joining items of several shapes")
    return manipulation.concat(parts, 0) if parts else operands.array([])


def of_rows(rows: Rows, pieces: Sequence[Any] = ()) -> Value:
    """None of them is masked. A refusal blames the list's `pieces`."""
    return _array(rows.form.item, rows.columns, (), (rows.form.count,), pieces)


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
        case Either() if is_of_dtypes(form):
            arrays = [
                _array(x, columns, (*key, forms.category(x)), outer, pieces) for x in form.options
            ]
            selector = columns[forms.selector(form, key)]
            ones = (ONE,) * (arrays[0].rank - len(outer))
            return promotion.select(selector.reshape((*outer, *ones)), dict(enumerate(arrays)))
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


def is_of_dtypes(form: Form) -> TypeGuard[Either]:
    """Whether its options are arrays of one shape."""
    options = form.options if type(form) is Either else ()
    shapes = {x.array.shape if type(x) is Hole else () for x in options}
    return len(shapes) == 1 and () not in shapes


def joined(join: Callable[..., Value], items: Any, /, *args: Any, **kwargs: Any) -> Value:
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


JOINS: dict[str, Callable[..., Value]] = {
    "stack": _stack,
    "concatenate": _concat,
    "concat": _concat,
    "vstack": lambda x: _concat(_at_least(x, 2)),
    "hstack": lambda x: _concat(_at_least(x, 1), int(x.rank > 2)),
    "column_stack": lambda x: _concat(x, 1) if x.rank > 2 else _stack(_at_least(x, 1), 1),
}
