"""Takes values apart for a branch to yield or a loop to carry, and puts them together again.

A `Describer` gives the form of one path's value. With the form that covers all the paths, each
flattens its value into columns, and a `Building` makes a value of those.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opc.compiler.frontends.python import computed, integers, operands
from opc.compiler.frontends.python.computed import ComputedBool, ComputedInt
from opc.compiler.frontends.python.interpreter import arrays, effects, heap, lifting
from opc.compiler.frontends.python.interpreter.control.decisions import Aliasing
from opc.compiler.frontends.python.interpreter.control.forms import (
    MASK,
    READ_ONLY,
    Conflict,
    Either,
    Form,
    Hole,
    Key,
    Nested,
    Same,
    Stack,
    array_at,
    category,
    column,
    holes,
    join,
    length_key,
    place_key_of,
    selector,
    spelled,
)
from opc.compiler.frontends.python.interpreter.control.states import (
    Holder,
    Items,
    are_same,
    fill,
    holders_behind,
    identities,
    items_of,
)
from opc.compiler.frontends.python.interpreter.values import (
    TRACED,
    Choice,
    Clash,
    Collected,
    Late,
    Lazy,
    Proxy,
    contents,
    has_type,
    resolved,
    session,
)
from opc.compiler.frontends.python.memory import Place
from opc.compiler.frontends.python.operands import Computed
from opc.compiler.frontends.python.scopes import Scope, lowest
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.attributes import Array
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Expr, at_least, equal
from opc.runtime import tree
from opc.runtime.errors import TraceError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import BOOL, C128, F64, I64

_IMMUTABLE = tuple, slice, Late


@dataclass(eq=False)
class Witness:
    """Rows are copies of what was appended, and so hold only while that is left as it was."""

    place: Place
    """It holds nothing, and goes stale if an array that was appended is updated."""
    site: Hashable
    frozen: Sequence[Holder] = ()
    """The containers that may have been appended, as they were."""
    origins: Sequence[Witness] = ()
    """Those of the rows that its own were joined from."""

    def freeze(self, containers: Sequence[Any]) -> None:
        for each in (self, *self.origins):
            each.frozen = [*each.frozen, *(Holder(x, items_of(x) or {}) for x in containers)]

    def check(self) -> None:
        self.place.read()
        self.check_containers()

    def check_containers(self) -> None:
        if not all(are_same(items_of(value) or {}, items) for value, items in self.frozen):
            reason = "a container is changed after it may have been appended to a list"
            session().control.unroll([self.site], reason)
            raise TraceError(f"{reason}, by a loop or a branch of the program; append a copy")


@dataclass(frozen=True, eq=False)
class Rows:
    """Stands in a list for the items that a loop or a branch has appended."""

    form: Stack
    columns: Mapping[Key, Value]
    """Each has a row for each item."""
    mask: Value | None
    """Which rows are items, unless all are."""
    witness: Witness


@dataclass(eq=False)
class Earlier:
    """Stands in a list, inside a loop, for what the earlier iterations have appended."""

    witness: Witness
    count: Expr | None
    """How many items that is, if each iteration appends as many."""
    summary: dict[Hashable, Any] = field(default_factory=dict)
    """The list's length and last items up to here, if the loop asks for them."""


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
        if (items := _parts(value)) is None:
            return self._whole(value)
        is_mutable = not has_type(value, _IMMUTABLE)
        if is_mutable and id(value) in self.common and id(value) in self.shared:
            return Same(value)
        if id(value) in self.growing:
            return Same(value, Conflict("a list that grows", ""))
        own = identities(value) if is_mutable else set()
        if own & self._seen or own & self._kept:
            return Conflict(f"a {_kind(value).__name__} that is shared", "not")
        self._seen |= own
        nested = Nested(_kind(value), tuple(items), tuple(map(self.describe, items.values())))
        pairs = zip(nested.parts, items.values(), strict=True)
        lasts = id(value) in self.common if is_mutable else all(x == Same(y) for x, y in pairs)
        return Same(value, nested) if lasts else nested

    def _whole(self, value: Any) -> Form:
        """What cannot be taken apart goes on referring to its holders, so none may be copied."""
        if items_of(value) is not None and id(value) not in self.common:
            return Conflict(f"a {_kind(value).__name__} of its own", "not")
        found = holders_behind([value], self.common, self.since)
        behind = {x for x in found if x not in self.common}
        if behind & self._seen:
            return Conflict(f"a {_kind(value).__name__} that refers to a new object", "not")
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
            may_be_read_only=_is_read_only(value) is not False,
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


def _is_read_only(value: Any) -> Value | bool:
    return type(value) is Tracer and not value.place.is_scalar and value.place.is_read_only()


def _kind(value: Any) -> type:
    return type(value.example if type(value) is Proxy else value)


def _parts(value: Any) -> Items | None:
    if has_type(value, tuple):
        return dict(enumerate(value))
    if type(value) is slice:
        return dict(enumerate((value.start, value.stop, value.step)))
    if type(value) is Late and value.key is not None:
        return {value.kind: value.key}
    if type(value) is list:
        return {~k if type(x) is Rows else k: x for k, x in enumerate(value)}
    return items_of(value) if type(value) in (dict, Proxy) else None


@dataclass
class Flat:
    """One path's share of the columns. Where it has none, any value will do."""

    columns: dict[Key, Value] = field(default_factory=dict)
    sources: dict[Key, list[Place]] = field(default_factory=dict)
    """The arrays that each is a copy of."""
    containers: list[Any] = field(default_factory=list)
    buffers: Mapping[Key, Value] = field(default_factory=dict)
    """What a loop carries. A ragged array is written over that, which spares filling the rest."""

    def add(self, form: Form, value: Any, key: Key) -> None:
        if type(form) is Same or type(form) is Conflict:
            return
        if type(value := traceable(value)) is Choice and type(form) is not Either:
            self._add_options(value, [(form, key)] * len(value.options))
            return
        match form:
            case Hole():
                if form.may_be_read_only:
                    self.columns[*key, *READ_ONLY] = operands.as_dtype(_is_read_only(value), BOOL)
                if (own := (*key, form.kind, form.array)) not in self.columns:
                    self.columns[own] = self._column(form, value, key)
                if type(value) is Tracer and not value.place.is_scalar:
                    self.sources[place_key_of(form, key)] = [value.place]
            case Nested():
                self.containers += [value] * (not has_type(value, _IMMUTABLE))
                for name, part, item in zip(
                    form.keys, form.parts, (_parts(value) or {}).values(), strict=True
                ):
                    self.add(part, item, (*key, name))
            case Either():
                self._add_either(form, value, key)
            case Stack():
                value.witness.check()
                self.sources[key] = [value.witness.place]
                masks = {} if value.mask is None else {MASK: value.mask}
                for inner, rows in (dict(value.columns) | masks).items():
                    self.columns[column(key, inner, form.count)] = rows

    def _column(self, hole: Hole, value: Any, key: Key) -> Value:
        found = operands.as_dtype(operands.operand(lifting.lift(value)), hole.array.dtype)
        if not hole.ragged:
            return found.reshape(hole.array.shape)
        for axis in hole.ragged:
            self.columns[length_key(key, axis)] = found.builder.size(found.shape[axis])
        whole = self.buffers.get((*key, hole.kind, hole.array)) or found.builder.blank(hole.array)
        return whole.updated(found, (ZERO,) * found.rank, (1,) * found.rank)

    def as_row(self, form: Form) -> dict[Key, Value]:
        """Each of the form's columns, with one more axis in front."""
        builder = session().trace.builder
        found = {
            key: self.columns.get(key) or builder.blank(array_at(key)) for key, _ in holes(form)
        }
        return {key: x.reshape((ONE, *x.shape)) for key, x in found.items()}

    def _add_options(self, choice: Choice, places: Sequence[tuple[Form, Key]]) -> None:
        """Where several have one place, the selector picks among them."""
        found: dict[Key, Value] = {}
        for number, (option, (form, key)) in enumerate(zip(choice.options, places, strict=True)):
            (own := Flat()).add(form, option, key)
            for at, x in own.columns.items():
                if at in found:
                    found[at] = choice.selector.apply("equal", number).where(x, found[at])
                found.setdefault(at, x)
            for at, sources in own.sources.items():
                self.sources.setdefault(at, []).extend(sources)
            self.containers += own.containers
        self.columns.update({at: x for at, x in found.items() if at not in self.columns})

    def _add_either(self, form: Either, value: Any, key: Key) -> None:
        builder = session().trace.builder
        options = value.options if type(value) is Choice else [value]
        numbers = [_option_for(form, traceable(option)) for option in options]
        places = [(form.options[k], (*key, category(form.options[k]))) for k in numbers]
        if type(value) is Choice:
            self._add_options(value, places)
        else:
            self.add(places[0][0], value, places[0][1])
        if type(value) is Choice and numbers == list(range(len(numbers))):
            which = value.selector
        else:
            which = builder.full(numbers[0], I64)
            for old, new in enumerate(numbers[1:], 1):
                which = which.unless(value.selector.apply("equal", old), new)
        self.columns[selector(form, key)] = which


def _option_for(form: Either, value: Any) -> int:
    if (same := Same(value)) in form.options:
        return form.options.index(same)
    items = _parts(value)
    hole = hole_of(value)
    wanted = category(hole) if hole else Stack if items is None else (_kind(value), tuple(items))
    return list(map(category, form.options)).index(wanted)


@dataclass
class Building:
    columns: Mapping[Key, Value]
    site: Hashable
    places: dict[Key, Place] = field(default_factory=dict)
    """The arrays that it has made."""
    containers: list[Any] = field(default_factory=list)
    witnesses: list[tuple[Witness, Sequence[Any]]] = field(default_factory=list)

    def build(self, form: Form, key: Key) -> Any:
        match form:
            case Same():
                return form.value
            case Hole():
                made = self._filled(form, key)
                if form.kind is not np.ndarray:
                    session().control.note_rebuilt(made, self.site)
                return made
            case Nested():
                pairs = zip(form.keys, form.parts, strict=True)
                made = _made(form.kind, {name: self.build(x, (*key, name)) for name, x in pairs})
                if not has_type(made, _IMMUTABLE):
                    self.containers.append(made)
                elif type(made) is not Late:
                    session().control.note_rebuilt(made, self.site)
                return made
            case Either():
                options = [self.build(x, (*key, category(x))) for x in form.options]
                return Choice(self.columns[selector(form, key)], options)
            case Stack():
                found = {x: self.columns[column(key, x, form.count)] for x, _ in holes(form.item)}
                mask = self.columns[column(key, MASK, form.count)] if form.is_masked else None
                return Rows(form, found, mask, self.witness(key))
        return form.known or Clash(
            f"one path gives {form.first}, and another {form.second or 'not'}", self.site
        )

    def witness(self, key: Key, appended: Sequence[Any] = ()) -> Witness:
        """Any container that it has built may be one of those `appended`."""
        self.places[key] = place = Place(session().trace.builder.full(False, BOOL, (Expr.of(0),)))
        self.witnesses.append((found := Witness(place, self.site), appended))
        return found

    def freeze(self) -> None:
        """Once the state that it has built is the present one."""
        for witness, appended in self.witnesses:
            witness.freeze([*appended, *self.containers] if appended else [])

    def _filled(self, hole: Hole, key: Key) -> Any:
        value = self.columns[*key, hole.kind, hole.array]
        if hole.kind is int:
            return ComputedInt(value, hole.bound)
        if hole.kind in (bool, float, complex):
            return (ComputedBool if hole.kind is bool else computed.inexact)(value)
        for axis in sorted(hole.ragged):
            length = self.columns[length_key(key, axis)]
            value = value.narrow(axis, ZERO, session().trace.length_from(length, value.shape[axis]))
        place = Place(value, in_order=hole.in_order, is_scalar=hole.kind is np.generic)
        place.is_swapped, place.is_detached = hole.is_swapped, hole.is_detached
        place.scalar_at = self.site if hole.may_be_scalar else None
        place.read_only = hole.may_be_read_only and self.columns[*key, *READ_ONLY]
        if not place.is_scalar:
            self.places[place_key_of(hole, key)] = place
        return Tracer(session().trace, place)


def _made(kind: type, items: Items) -> Any:
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items.values())
    if kind is slice:
        return slice(*items.values())
    if kind is Late:
        needs = effects.needs_of(contents(list(items.values())))
        late = Late("what Python has made in a compiled loop", needs, "that loop")
        ((late.kind, late.key),) = items.items()
        return late
    made: Any = kind() if kind in (list, dict) else heap.adopt(tree.new_record(kind))
    fill(made, items)
    if kind is list and any(type(x) is Rows for x in made):
        Collected.of(made)
    return made


class _Every:
    def __contains__(self, _: object) -> bool:
        return True


def select(flag: Value, yes: Any, no: Any) -> Any:
    """`yes if flag else no`, for scalars and tuples of them. Containers are chosen, not copied."""
    t, flats = session().trace, (Flat(), Flat())
    form = join(*(Describer(t.scope, 0, _Every(), _Every()).describe(x) for x in (yes, no)))
    for flat, value in zip(flats, (yes, no), strict=True):
        flat.add(form, value, ())
    first, second = (flat.columns for flat in flats)
    chosen = {key: flag.where(first[key], second[key]) for key in first if key in second}
    return Building(first | second | chosen, None).build(form, ())
