"""Gives the form of one path's value: which of its parts outlive a body, and which are holes."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from typing import Any

import numpy as np

from opc.compiler.frontends.python import computed, integers, operands
from opc.compiler.frontends.python.computed import ComputedInt
from opc.compiler.frontends.python.interpreter import arrays, heap, lifting
from opc.compiler.frontends.python.interpreter.control.decisions import Aliasing
from opc.compiler.frontends.python.interpreter.control.forms import (
    Conflict,
    Either,
    Form,
    Hole,
    Nested,
    Same,
    spelled,
)
from opc.compiler.frontends.python.interpreter.control.states import (
    Items,
    holders_behind,
    identities,
    items_of,
)
from opc.compiler.frontends.python.interpreter.control.witnesses import Earlier, Rows
from opc.compiler.frontends.python.interpreter.values import (
    TRACED,
    Choice,
    Clash,
    Collected,
    Late,
    Lazy,
    Proxy,
    has_type,
    resolved,
    session,
)
from opc.compiler.frontends.python.operands import Computed
from opc.compiler.frontends.python.scopes import Scope, lowest
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.attributes import Array
from opc.dialects.builder import Value
from opc.dialects.expr import Expr, at_least, equal
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import BOOL, C128, F64, I64

IMMUTABLE = tuple, slice, Late


class Describer:
    """For values that must outlive the bodies which began at `since`, inside `scope`.

    With no `since`, no number, array or container counts as outliving them.
    """

    def __init__(
        self,
        scope: Scope,
        since: int = 0,
        common: Container[int] = (),
        shared: Container[int] = (),
        growing: Container[int] = (),
        *,
        may_be_ragged: bool = False,
    ) -> None:
        self.may_be_ragged = may_be_ragged
        self.scope, self.since, self.shared, self.growing = scope, since, shared, growing
        self.common = common
        """The holders that all the paths have."""
        self._seen, self._kept = set[int](), set[int]()

    def describe(self, value: Any) -> Form:
        if type(value) is Clash:
            return Conflict("", "", value)
        if type(value) is Proxy and value.memory and arrays.can_be_traced(value.example):
            if id(value.memory) in self._kept:
                return Conflict("an array that is shared", "not")
            self._seen.add(id(value.memory))
        if type(value := traceable(value)) is Choice:
            options = tuple(map(self.describe, value.options))
            either = next((x for x in options if type(x) is Conflict), Either(options))
            return Same(value, either) if self.since and self._sees(value.selector.ssa) else either
        if type(value) is Earlier:
            return Conflict("a list that is still growing", "")
        if type(value) is Rows:
            is_older = value.witness.place.born < self.since
            return Same(value, value.form) if is_older else self._stack(value)
        if (hole := hole_of(value)) is not None:
            if self._lasts(value):
                is_view = type(value) is Tracer and value.place.owner() is not value.place
                is_option = is_view and session().choices.aliasing is Aliasing.SPLIT
                return Same(value, None if is_option else hole)
            shape = tuple(map(self._outer_size, hole.array.shape))
            hole = replace(hole, array=Array(hole.array.dtype, shape))
            return hole if self._sees(*shape) else self._bounded(hole)
        if (items := parts_of(value)) is None:
            return self._whole(value)
        is_mutable = not has_type(value, IMMUTABLE)
        if is_mutable and id(value) in self.common and id(value) in self.shared:
            return Same(value)
        if id(value) in self.growing:
            return Same(value, Conflict("a list that grows", ""))
        own = identities(value) if is_mutable else set()
        if own & self._seen or own & self._kept:
            return Conflict(f"a {kind_of(value).__name__} that is shared", "not")
        self._seen |= own
        nested = Nested(kind_of(value), tuple(items), tuple(map(self.describe, items.values())))
        pairs = zip(nested.parts, items.values(), strict=True)
        lasts = id(value) in self.common if is_mutable else all(x == Same(y) for x, y in pairs)
        return Same(value, nested) if lasts else nested

    def _whole(self, value: Any) -> Form:
        """What cannot be taken apart goes on referring to its holders, so none may be copied."""
        if items_of(value) is not None and id(value) not in self.common:
            return Conflict(f"a {kind_of(value).__name__} of its own", "not")
        found = holders_behind([value], self.common, self.since)
        behind = {x for x in found if x not in self.common}
        if behind & self._seen:
            return Conflict(f"a {kind_of(value).__name__} that refers to a new object", "not")
        self._kept |= behind
        return Same(value)

    def _bounded(self, hole: Hole) -> Form:
        """With a bound in place of each length that depends on values inside."""
        t, shape = session().trace, list(hole.array.shape)
        hidden = {name for name in t.inner if not self._sees(Expr.of(name))}
        ragged = frozenset(k for k, size in enumerate(shape) if not self._sees(size))
        for axis in ragged:
            is_allowed = self.may_be_ragged and t.depends_on_values(shape[axis])
            least = lowest(-shape[axis], t.facts, hidden) if is_allowed else None
            if least is None or t.likely(-least) >= operands.LONGEST:
                return Conflict(spelled(hole), "")
            shape[axis] = t.facts_in(self.scope).maximum(-least, 0)
        return replace(hole, array=Array(hole.array.dtype, tuple(shape)), ragged=ragged)

    def _stack(self, rows: Rows) -> Form:
        shapes = (size for column in rows.columns.values() for size in column.shape)
        is_fixed = self._sees(rows.form.count, *shapes)
        return rows.form if is_fixed else Conflict("a list whose length varies", "")

    def _sees(self, *things: Any) -> bool:
        return session().trace.sees(*things, scope=self.scope)

    def _lasts(self, value: Any) -> bool:
        if not self.since:
            return False
        if isinstance(value, Computed):
            return (value.known is not None and self._sees(value.known.ssa)) or (
                type(value) is ComputedInt
                and value.formula is not None
                and self._sees(value.formula)
            )
        if type(value) is not Tracer:
            return True
        if (place := value.place).is_scalar:
            return self._sees(place.latest.ssa)
        return place.owner().born < self.since and self._sees(*place.dependencies())

    def _outer_size(self, size: Expr) -> Expr:
        """A check may have shown it to equal one that is known outside.

        The paths that make no such array yield a blank one, so it must not be negative there.
        """
        t, facts = session().trace, session().trace.facts
        if self._sees(size):
            is_natural = not size.is_constant and facts.decide(at_least(size, 0))
            return t.clamped(size, self.scope if self.since else None) if is_natural else size
        others = (size - fact for fact in facts.known if size.names <= fact.names)
        return next((x for x in others if self._sees(x) and facts.decide(equal(x, size))), size)


def traceable(value: Any) -> Any:
    """A number or an array that the script or the trace has becomes the program's."""
    value = value if has_type(value, Lazy) else resolved(value)
    if type(value) is not Proxy:
        return value.pieces if type(value) is Collected else value
    if has_type(value.example, heap.NUMBERS):
        return lifting.lift(value, is_operand=True)
    if not (arrays.is_any_array(value.example) and arrays.can_be_traced(value.example)):
        return value
    return arrays.promote(value) if lifting.may_be_written(value) else value


def hole_of(value: Any) -> Hole | None:
    if type(value) is Tracer:
        place = value.place
        kind: type = np.generic if place.is_scalar else np.ndarray
        array = Array(place.latest.dtype, place.latest.shape)
        return Hole(
            kind,
            array,
            in_order=place.in_order,
            is_swapped=place.is_swapped,
            may_be_scalar=place.scalar_at is not None,
            may_be_read_only=is_read_only(value) is not False,
            is_detached=not place.is_scalar and place.owner().is_detached,
        )
    if type(value) is Proxy and isinstance(value.example, np.ndarray):
        found = lifting.lift(value) if arrays.can_be_traced(value.example) else None
        if type(found) is np.ndarray:
            array = Array(dtypes.from_numpy(found.dtype), tuple(map(Expr.of, found.shape)))
            return Hole(np.ndarray, array, in_order=found.flags.c_contiguous)
        return hole_of(found)
    if has_type(value, np.generic):
        return (
            Hole(np.generic, Array(dtypes.from_numpy(value.dtype)))
            if arrays.can_be_traced(value)
            else None
        )
    kind = value.__class__ if has_type(value, TRACED) else type(value)
    if kind is int and (type(value) is not int or abs(value) < integers.ANY):
        return Hole(int, Array(I64), computed.bound_of(value), type(value) is not int or value < 0)
    dtype = {bool: BOOL, float: F64, complex: C128}.get(kind)
    return Hole(kind, Array(dtype), 1) if dtype else None


def is_read_only(value: Any) -> Value | bool:
    return type(value) is Tracer and not value.place.is_scalar and value.place.is_read_only()


def kind_of(value: Any) -> type:
    return type(value.example if type(value) is Proxy else value)


def parts_of(value: Any) -> Items | None:
    if has_type(value, tuple):
        return dict(enumerate(value))
    if type(value) is slice:
        return dict(enumerate((value.start, value.stop, value.step)))
    if type(value) is Late and value.key is not None:
        return {value.kind: value.key}
    if type(value) is list:
        return {~k if type(x) is Rows else k: x for k, x in enumerate(value)}
    return items_of(value) if type(value) in (dict, Proxy) else None
