"""A list or a tuple of numbers that is indexed by a run-time integer, and so becomes an array."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from opc.compiler.frontends.python.computed import ComputedInt
from opc.compiler.frontends.python.integers import ANY, EXACT
from opc.compiler.frontends.python.interpreter import (
    arrays,
    containers,
    conversions,
    effects,
    heap,
    lifting,
)
from opc.compiler.frontends.python.interpreter.values import (
    Proxy,
    call,
    example,
    has_type,
    resolved,
    session,
    type_of,
)
from opc.compiler.frontends.python.scalars import Symbolic
from opc.compiler.frontends.python.tracer import Tracer
from opc.runtime.errors import TraceError

LONG = 32
"""A loop over a list of more numbers than this is compiled."""


def lookup(sequence: Any, index: Any) -> Any:
    """`sequence[index]`."""
    s, needs = session(), effects.needs_of([index])
    if conversions.is_scalar(index) and index.dtype.kind in "iu":
        # Unrolling, where it is open, keeps integers and floats apart.
        may_promote = not s.parameters.sites_behind(*needs)
        if len(example(sequence)) > LONG and id(sequence) in s.argument_containers:
            s.need_references()
        if (found := _item(sequence, index, may_promote=may_promote)) is not None:
            return found
    is_affine = type(index) is ComputedInt and index.formula is not None
    if is_affine and type(sequence) is list and sequence and s.control.guess_growth(sequence):
        return sequence[-1]  # It only shows the loop what its variables will hold.
    s.trace.wanted = needs
    raise TraceError(refusal(sequence))


def refusal(sequence: Any) -> str:
    return (
        f"a {type_of(sequence).__name__} is indexed with a number that is known only when the "
        "program runs, so it must hold only numbers and cannot be written; make it an array"
    )


def is_long(sequence: Any) -> bool:
    """Whether a loop over it had better be compiled. Either way is right, so nothing is guarded."""
    items = example(sequence)
    if type(items) not in (list, tuple) or len(items) <= LONG:
        return False
    return _kind(items if type(sequence) is Proxy else list(map(_plain, items)), False) is not None


def _item(sequence: Any, index: Any, *, may_promote: bool) -> Any:
    if type(sequence) is Proxy:
        found = _from_outside(sequence, may_promote=may_promote)
        if found is None and type(sequence.example) is tuple and len(sequence.example) <= LONG:
            return _item(containers.nested(sequence), index, may_promote=may_promote)
        return found and _element(*found, index)
    items = list(map(resolved, sequence))
    if items and all(type(x) is tuple and len(x) == len(items[0]) for x in items):
        parts = [_item(x, index, may_promote=may_promote) for x in zip(*items, strict=True)]
        return None if any(x is None for x in parts) else tuple(parts)
    if (kind := _kind(list(map(_plain, items)), may_promote)) is None:
        return None
    given = [lifting.lift(x, is_operand=True) for x in items]
    return _element(call(np.array, given, kind), kind, index)


def _from_outside(sequence: Proxy, *, may_promote: bool) -> tuple[Any, type] | None:
    """The script makes the array on each call."""
    is_settled = id(sequence.example) not in session().heap.unsettled
    if type(sequence.example) not in (list, tuple) or not (
        is_settled and containers.is_plain(sequence)
    ):
        return None
    kind = heap.read(f"the type of {sequence.source}'s items", _kind, sequence.operand, may_promote)
    return kind and (heap.read(sequence.source, np.array, sequence.operand, kind), kind)


def _element(table: Any, kind: type, index: Any) -> Any:
    found = call(operator.getitem, table, index)
    return found if issubclass(kind, np.generic) else lifting.traced(conversions.item, [found], {})


def _plain(item: Any) -> Any:
    """A number of its type, if it is one."""
    if (type(item) is Tracer and item.place.is_scalar) or has_type(item, Symbolic):
        return type_of(item)(0)
    return example(item)


def _kind(items: Sequence[Any], may_promote: bool) -> type | None:
    """That of the items, if an array can hold them exactly."""
    kinds: set[type] = set(map(type, items))
    if kinds == {int, float} and may_promote:
        return float if all(type(x) is float or abs(x) <= EXACT for x in items) else None
    if len(kinds) != 1:
        return None
    (kind,) = kinds
    if kind is int:
        return int if min(items) >= -ANY and max(items) < ANY else None
    is_numpys = issubclass(kind, np.generic) and arrays.can_be_traced(items[0])
    return kind if kind in (bool, float, complex) or is_numpys else None
