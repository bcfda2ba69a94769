"""Takes values apart for a branch to yield or a loop to carry, and puts them together again.

With the form that covers all the paths, each flattens its value into columns, and a `Building`
makes a value of those.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opc.compiler.frontends.python import computed, operands
from opc.compiler.frontends.python.computed import ComputedBool, ComputedInt
from opc.compiler.frontends.python.interpreter import effects, heap, lifting
from opc.compiler.frontends.python.interpreter.control.describing import (
    IMMUTABLE,
    Describer,
    hole_of,
    is_read_only,
    kind_of,
    parts_of,
    traceable,
)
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
)
from opc.compiler.frontends.python.interpreter.control.states import (
    Items,
    fill,
)
from opc.compiler.frontends.python.interpreter.control.witnesses import Rows, Witness
from opc.compiler.frontends.python.interpreter.values import (
    Choice,
    Clash,
    Collected,
    Late,
    contents,
    has_type,
    session,
)
from opc.compiler.frontends.python.memory import Place
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Expr
from opc.runtime import tree
from opc.runtime.types.dtypes import BOOL, I64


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
                    self.columns[*key, *READ_ONLY] = operands.as_dtype(is_read_only(value), BOOL)
                if (own := (*key, form.kind, form.array)) not in self.columns:
                    self.columns[own] = self._column(form, value, key)
                if type(value) is Tracer and not value.place.is_scalar:
                    self.sources[place_key_of(form, key)] = [value.place]
            case Nested():
                self.containers += [value] * (not has_type(value, IMMUTABLE))
                for name, part, item in zip(
                    form.keys, form.parts, (parts_of(value) or {}).values(), strict=True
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
    items = parts_of(value)
    hole = hole_of(value)
    wanted = category(hole) if hole else Stack if items is None else (kind_of(value), tuple(items))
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
                if not has_type(made, IMMUTABLE):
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
