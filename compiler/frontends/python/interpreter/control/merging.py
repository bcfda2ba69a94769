"""Makes one state of those of several paths, with columns for all in which they differ."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from opc.compiler.frontends.python.computed import ComputedBool
from opc.compiler.frontends.python.interpreter import ordering
from opc.compiler.frontends.python.interpreter.bytecode import NULL
from opc.compiler.frontends.python.interpreter.control import forms, placements
from opc.compiler.frontends.python.interpreter.control.aliases import (
    Link,
    OlderArrays,
    link_key,
    place_key,
)
from opc.compiler.frontends.python.interpreter.control.appends import Growth
from opc.compiler.frontends.python.interpreter.control.columns import Building, Flat
from opc.compiler.frontends.python.interpreter.control.describing import Describer
from opc.compiler.frontends.python.interpreter.control.forms import Conflict, Form, Key
from opc.compiler.frontends.python.interpreter.control.paths import Path
from opc.compiler.frontends.python.interpreter.control.states import (
    SETTINGS,
    Holder,
    Items,
    Location,
    State,
    capture,
    items_of,
)
from opc.compiler.frontends.python.interpreter.control.witnesses import Rows
from opc.compiler.frontends.python.interpreter.effects import Deferred, Setting
from opc.compiler.frontends.python.interpreter.frames import Frame
from opc.compiler.frontends.python.interpreter.values import (
    MISSING,
    Choice,
    Clash,
    Proxy,
    is_mutable_object,
    is_own_iterator,
    leaves,
    parts,
    session,
)
from opc.compiler.frontends.python.memory import Place
from opc.compiler.frontends.python.scopes import Scope, tick
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.attributes import Array
from opc.dialects.builder import Value
from opc.runtime.types.dtypes import BOOL


@dataclass
class Layout:
    """How the states of the paths that are to go on together differ."""

    forms: dict[Location, Form] = field(default_factory=dict)
    twins: dict[Location, Location] = field(default_factory=dict)
    """Those that hold what another does, on every path."""
    dead: set[Location] = field(default_factory=set, compare=False)
    common: set[int] = field(default_factory=set, compare=False)
    """The holders that all the paths have."""
    links: dict[Link, bool] = field(default_factory=dict)
    """Each has a column that tells whether the two are one array, or else they may overlap."""
    views: dict[Link, int] = field(default_factory=dict)
    """Those whose first array has columns for its placement in the second, with its rank."""

    def keys(self) -> list[Key]:
        found = [key for at, form in self.forms.items() for key, _ in forms.holes(form, at)]
        found += (key for item in self.views.items() for key in placements.keys(*item))
        return found + [link_key(link) for link, is_exact in self.links.items() if is_exact]


class Merge:
    """Of paths that set out from `base`, in `scope`, at the time `since`."""

    def __init__(
        self, base: State, scope: Scope, since: int, site: Hashable, paths: Sequence[Path]
    ) -> None:
        self.base, self.scope, self.since, self.site, self.paths = base, scope, since, site, paths
        self.entry = paths[0] if paths[0].scope is scope else None
        """For a loop, the path that comes to it."""
        self.flats = {path: Flat() for path in paths}
        self.shared = {key for path in paths for key in path.state.shared}
        """A holder that any path refers to twice is copied on none."""
        self.promotes = False
        self.repeated: Sequence[Deferred] = ()
        """What stands for the effects of a loop's iterations, once it is finished."""
        self.arrays = OlderArrays(base, scope, since)
        self.growths: dict[int, Growth] = {}
        later = (x for path in paths for x in path.state.deferred[len(base.deferred) :])
        entries = sorted(set(later), key=lambda entry: entry.time)
        last = {x.store: x for x in entries if x.store}
        self.stores = {x: last[x] for x in sorted(last, key=session().control.settings.index)}
        self.effects = [x for x in entries if not x.store]
        self.effect_forms: dict[Deferred, Form] = {}
        self.postponed: set[Deferred] = set()

    def refuse(self, problem: str) -> NoReturn:
        Clash(problem, self.site).resolve()

    def describer(
        self, path: Path, common: Iterable[int], *, may_be_ragged: bool = False
    ) -> Describer:
        path.resume()
        return Describer(
            self.scope,
            self.since,
            set(common),
            self.shared,
            self.growths,
            may_be_ragged=may_be_ragged,
        )

    # What differs

    def keys(self) -> list[Key]:
        return list(map(place_key, self.arrays.written))

    def outline(self) -> tuple[Any, ...]:
        """Equal for those of two passes through a loop, once its state is steady."""
        return (
            self.arrays.outline(),
            self.growths.keys(),
            self.stores.keys(),
            bool(self.effects),
        )

    def find_growth(self, groups: Iterable[Sequence[Path]]) -> None:
        """Notes the lists whose lengths may differ within a group."""
        for group in groups:
            for key in (x for x in _common(group) if x not in self.growths):
                holders = [path.state.holders[key] for path in _having(group, key)]
                if type(holders[0].value) is not list:
                    continue
                outlines = {_outline(x.items) for x in holders}
                is_new = any(x and x.witness.place.born > self.since for x in next(iter(outlines)))
                if len(outlines) > 1 or (is_new and key in self.base.holders):
                    self.growths[key] = Growth(holders[0].value, self.paths, self.since, self.site)

    def layout(
        self,
        group: Sequence[Path],
        at: int | None = None,
        earlier: Layout | None = None,
    ) -> Layout:
        """`at` is the position for which the top frame's variables are wanted, if not its own."""
        found = Layout(common=set(common := _common(group)))
        locations = dict.fromkeys(
            [*(earlier.forms if earlier else ()), *self._differing(group, common)]
        )
        first = group[0].state
        found.dead = {x for x in locations if not _is_live(first, x, at)}
        signatures: dict[tuple[int, ...], Location] = {}
        for location in (x for x in locations if x not in found.dead):
            values = [path.state.at(location) for path in _having(group, location[0])]
            is_object = any(_has_identity(x) for x in values)
            twin = (
                signatures.setdefault(tuple(map(id, values)), location) if is_object else location
            )
            if twin != location:
                found.twins[location] = twin
        wanted = [x for x in locations if x not in found.dead and x not in found.twins]
        described = {}
        for path in group:
            describer = self.describer(path, common, may_be_ragged=True)
            own = (x for x in wanted if x[0] in path.state.holders)
            described[path] = {x: describer.describe(path.state.at(x)) for x in own}
        for location in wanted:
            given = {path: x[location] for path, x in described.items() if location in x}
            before = [earlier.forms[location]] if earlier and location in earlier.forms else []
            with session().trace.inside(self.scope):
                form = forms.join_all([*before, *given.values()])
                found.forms[location] = self._explained(form, location, given)
            self.promotes |= any(forms.changes_type(x, form) for x in given.values())
        return found

    def _differing(self, group: Sequence[Path], common: Iterable[int]) -> Iterable[Location]:
        for key in (x for x in common if x not in self.growths):
            holders = [path.state.holders[key] for path in _having(group, key)]
            names = list(holders[0].items)
            if key == SETTINGS:
                names = list(session().control.settings)
            elif any(x.items.keys() != holders[0].items.keys() for x in holders):
                kind = type(getattr(holders[0].value, "example", holders[0].value)).__name__
                self.refuse(f"a {kind} has other items on one path than on another")
            elif isinstance(holders[0].value, dict) and any(
                list(x.items) != names for x in holders
            ):
                self.refuse("a dict has its keys in another order on one path than on another")
            old = self.base.holders[key].items if key in self.base.holders else {}
            for name in names:
                before = self.base.at((key, name)) if key == SETTINGS else old.get(name, _NEW)
                if any(path.state.at((key, name)) is not before for path in _having(group, key)):
                    yield key, name

    def _explained(self, form: Form, location: Location, given: Mapping[Path, Form]) -> Form:
        """A conflict gets the variable's name, and the lines that bound it."""
        if type(form) is not Conflict or form.known:
            return form
        (path, first), *others = sorted(given.items(), key=lambda x: type(x[1]) is not Conflict)
        is_apart = (x for x in others if type(forms.join(first, x[1])) is Conflict)
        other, second = next(is_apart, (path, first))
        name, sides = _name(path.state, location), {path: first, other: second}
        is_header = self.entry in sides
        times = ("before the loop, from", "after one pass, from") if is_header else ("after",) * 2
        problem = f"{name} is " + ", and ".join(
            f"{forms.spelled(x)} {times[own is not self.entry]} line {_line(own.state, location)}"
            for own, x in sides.items()
        )
        if not form.second:
            problem += "; its sizes depend on the iteration or on values"
        if is_header:
            problem = session().control.first_problem(self.site, name, problem)
        return replace(form, known=Clash(problem, self.site))

    # Columns

    def flatten(self, group: Sequence[Path], layout: Layout) -> None:
        """Gives each path its columns, and finds the layout's links."""
        sources = {}
        for path in group:
            path.resume()
            flat = Flat(self.flats[path].columns, buffers=self.flats[path].buffers)
            for location, form in layout.forms.items():
                if location[0] in path.state.holders:
                    flat.add(form, path.state.at(location), location)
            for growth in self.growths.values():
                flat.sources[growth.key] = growth.sources[path]
            sources[path] = flat.sources
            for link, relation in self.arrays.relations(flat.sources).items():
                layout.links[link] = layout.links.get(link, True) and relation is not None
        for path in group:
            relations = self.arrays.relations(sources[path])
            for link in (x for x, is_exact in layout.links.items() if is_exact):
                self.set_flag(path, link_key(link), relations.get(link) or False)
        if session().choices.places_views:
            self._place_views(sources, layout)

    def _place_views(
        self, sources: Mapping[Path, Mapping[Key, list[Place]]], layout: Layout
    ) -> None:
        holes = (x for at, form in layout.forms.items() for x in forms.holes(form, at))
        arrays = {forms.place_key_of(hole, key[:-2]): hole.array for key, hole in holes}
        exact = {frozenset(link) for link, is_exact in layout.links.items() if is_exact}
        found = {}
        for path, given in sources.items():
            path.resume()
            held = {
                key: places[0]
                for key, places in given.items()
                if key in arrays
                and len(places) == 1
                and places[0].latest.dtype is arrays[key].dtype
            }
            found[path] = {
                link: placement
                for link, placement in placements.among(held, self.arrays.has)
                if frozenset(link) not in exact
            }
            layout.views |= {link: arrays[link[0]].rank for link in found[path]}
        for path, own in found.items():
            with session().trace.inside(path.scope):
                for link, rank in layout.views.items():
                    columns = own.get(link) or [placements.apart()]
                    self.flats[path].columns.update(
                        zip(placements.keys(link, rank), columns, strict=False)
                    )

    def set_flag(self, path: Path, key: Key, flag: Value | bool) -> None:
        with session().trace.inside(path.scope):
            builder = session().trace.builder
            self.flats[path].columns[key] = builder.full(flag, BOOL) if type(flag) is bool else flag

    def flatten_shared(self, inside: Sequence[Path], body: Scope | None = None) -> None:
        """What all the groups have in common: older arrays, effects, and what `inside` appends.

        The number of items may depend on the names of a loop's `body`, if it has no other bound.
        """
        for growth in self.growths.values():
            flats = {path: self.flats[path] for path in inside}
            growth.flatten(flats, [self.scope, body] if body else [self.scope])
            if body and any(map(self._is_new, forms.kept_values(growth.form.item))):
                self.refuse("a list gets a new function, iterator or native object each time")
        for path in self.paths:
            for place in self.arrays.written:
                self.flats[path].columns[place_key(place)] = self.arrays.column(path, place)
        self._order_effects()
        touched = {key for entry in self.stores.values() for key in entry.touches}
        for entry in self.effects:
            if not touched.isdisjoint(entry.touches):
                self.refuse("a call that waits for the program reads what is written beside it")
            having = [path for path in self.paths if entry in path.state.deferred]
            given = (entry.when, entry.function, tuple(entry.args), dict(entry.kwargs))
            describers = (self.describer(x, self.base.holders, may_be_ragged=True) for x in having)
            form = forms.join_all([x.describe(given) for x in describers])
            self.effect_forms[entry] = form
            for path in self.paths:
                if path in having:
                    path.resume()
                    Flat(self.flats[path].columns).add(form, given, (entry,))
                self.set_flag(path, (entry, Array(BOOL)), path in having)

    def _is_new(self, value: Any) -> bool:
        """Whether the paths have made it, and one cannot stand for those of all the iterations."""
        if type(value) is Proxy:
            return value.born > self.since and is_mutable_object(value)
        if is_own_iterator(value):
            return id(value) not in self.base.iterators
        if items_of(value) is not None:
            return id(value) not in self.base.holders
        return any(map(self._is_new, parts(value) or ()))

    def _order_effects(self) -> None:
        times = dict.fromkeys(self.effects, 0)
        for path in self.paths if times else ():
            path.resume()
            for entry in times.keys() & path.state.deferred:
                times[entry] = max(times[entry], session().lists.newest(entry))
        self.effects, self.postponed = ordering.scheduled(times)

    # The state afterwards

    def conditional_effects(self, columns: Mapping[Key, Value]) -> dict[Deferred, Deferred]:
        """What stands for each, outside the bodies."""
        s, found = session(), {}
        for entry, form in self.effect_forms.items():
            when, function, args, kwargs = Building(columns, self.site).build(form, (entry,))
            flag = columns[entry, Array(BOOL)]
            given = (
                x for x in leaves(args, kwargs) if type(x) is Tracer and x.place.born > self.since
            )
            s.results.snapshots.update((id(x), x) for x in given)
            when = ComputedBool(flag if when is True else flag & when.value)
            found[entry] = replace(
                entry, function=function, args=args, kwargs=kwargs, when=when, time=tick()
            )
            if not entry.only_stores:
                s.control.moved_calls.append((entry.time, found[entry].time))
            if (result := entry.result) is not None:  # An exception may be raised again from here.
                result.born, result.key = tick(), result.key and args[0]
        return found

    def state(
        self,
        template: State,
        layout: Layout,
        columns: Mapping[Key, Value],
        effects: Sequence[Deferred] = (),
        lists: Callable[[Growth, Building], list[Any]] = Growth.after,
    ) -> State:
        """In the present scope, where `columns` are."""
        building = Building(columns, self.site)
        values = {at: building.build(form, at) for at, form in layout.forms.items()}
        values |= {at: values[twin] for at, twin in layout.twins.items()}
        state = template.changed(values | dict.fromkeys(layout.dead, NULL))
        holders = {key: x for key, x in state.holders.items() if key in (layout.common or [key])}
        for key, growth in self.growths.items():
            holders[key] = Holder(growth.list, dict(enumerate(lists(growth, building))))
        places = self.arrays.contents(columns, layout.links, building.places, self.site)
        placements.attach(layout.views, columns, building.places)
        stores = (_stored(entry, store, state) for store, entry in self.stores.items())
        deferred = (
            *self.base.deferred,
            *self.repeated,
            *(x for x in stores if x.when is not False),
            *effects,
        )
        (state := replace(state, holders=holders, places=places, deferred=deferred)).restore()
        building.freeze()
        return capture(state.base, state)


_NEW = object()


def _outline(items: Items) -> tuple[Rows | None, ...]:
    return tuple(x if type(x) is Rows else None for x in items.values())


def _stored(entry: Deferred, store: Any, state: State) -> Deferred:
    """The one write that stands for all those to an attribute or an item."""
    value = state.at((SETTINGS, store))
    if (
        type(value) is Choice
        and len(options := [x for x in value.options if x is not MISSING]) == 1
    ):
        (value,) = options
    when = state.at((SETTINGS, store.is_written))
    return replace(entry, args=(*entry.args[:-1], value), when=when)


def _having(group: Sequence[Path], holder: int) -> list[Path]:
    """A path that has raised has no frames."""
    return [path for path in group if holder in path.state.holders]


def _common(group: Sequence[Path]) -> list[int]:
    going_on = [path for path in group if path.state.positions] or group
    return [key for key in group[0].state.holders if all(key in x.state.holders for x in going_on)]


def _has_identity(value: Any) -> bool:
    if type(value) is Tracer:
        return not value.place.is_scalar
    return (
        isinstance(getattr(value, "example", value), list | dict | np.ndarray)
        or items_of(value) is not None
    )


def _is_live(state: State, location: Location, at: int | None) -> bool:
    key, slot = location
    for position in state.positions:
        if id(position.frame) == key and isinstance(slot, int) and slot >= 0:
            flow = position.frame.flow
            if position is state.positions[-1]:
                return flow.is_live(slot, position.next if at is None else at)
            return flow.is_live(slot, position.at)
    return True


def _name(state: State, location: Location) -> str:
    holder, key = state.holders[location[0]].value, location[1]
    if type(holder) is Frame and isinstance(key, int):
        is_result = state.positions[-1].next == holder.flow.end
        return (
            holder.flow.variables[key]
            if key >= 0
            else f"the result of {holder.code.co_name}"
            if is_result
            else "an expression"
        )
    if isinstance(key, Setting):
        return key.name
    for position in state.positions:
        for slot, value in state.holders[id(position.frame)].items.items():
            if value is holder and slot >= 0:
                name = position.frame.flow.variables[slot]
                return (
                    name
                    if key is None
                    else f"{name}.{key}"
                    if hasattr(holder, "example")
                    else f"{name}[{key!r}]"
                )
    return "an item"


def _line(state: State, location: Location) -> int:
    for frame, _, _, lines, _ in state.positions:
        if id(frame) == location[0] and isinstance(slot := location[1], int) and slot >= 0:
            return lines.get(slot, frame.code.co_firstlineno)
    return next((x.frame.flow.instructions[x.at].line for x in state.positions[-1:]), 0)
