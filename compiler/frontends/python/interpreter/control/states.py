"""All that a path through a function may change, so that the trace can go back for another."""

from __future__ import annotations

import collections
import functools
import gc
import math
import types
from collections.abc import Container, Hashable, Iterable, Mapping, MappingView
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from opc.compiler.frontends.python.interpreter.effects import Deferred, Setting
from opc.compiler.frontends.python.interpreter.frames import Frame
from opc.compiler.frontends.python.interpreter.values import (
    MISSING,
    PLAIN,
    TRACED,
    Choice,
    Collected,
    Proxy,
    cell_value,
    has_type,
    is_instance,
    is_own_iterator,
    parts,
    session,
)
from opc.compiler.frontends.python.memory import Contents, Place
from opc.runtime import tree

Items = dict[Any, Any]

Location = tuple[int, Hashable]
"""The id of a holder, and a key among its items. A frame's are its slots, and from -1 its stack."""

SETTINGS = 0
"""In place of a holder's id, for what has been written outside."""


class Holder(NamedTuple):
    value: Any
    items: Items


class Position(NamedTuple):
    frame: Frame
    at: int
    next: int
    lines: dict[int, int]
    split: int


def items_of(value: Any) -> Items | None:
    """What it holds, if it is something of the trace's that can change."""
    if type(value) is Frame:
        return dict(enumerate(value.slots)) | {~k: x for k, x in enumerate(value.stack)}
    if has_type(value, list | collections.deque):
        return dict(enumerate(value))
    if has_type(value, collections.OrderedDict):
        return dict(collections.OrderedDict.items(value))
    if has_type(value, dict):
        return dict(dict.items(value))
    if has_type(value, set):
        return dict.fromkeys(value)
    if type(value) is types.CellType:
        return {None: cell_value(value)}
    if is_instance(value) and value.is_local:
        return tree.fields_of(value.example)
    return None


def fill(value: Any, items: Items) -> None:
    """Undoes `items_of`."""
    if type(value) is Frame:
        value.slots = [x for k, x in items.items() if k >= 0]
        value.stack = [x for k, x in items.items() if k < 0]
    elif type(value) is types.CellType:
        value.cell_contents = items[None]
        if items[None] is MISSING:
            del value.cell_contents
    elif type(value) is Proxy:
        for name in tree.fields_of(value.example).keys() - items.keys():
            object.__delattr__(value.example, name)
        tree.filled(value.example, **items)
    else:
        base = next(x for x in _CONTAINERS if isinstance(value, x))
        base.clear(value)
        base.update(value, items) if isinstance(value, dict | set) else base.extend(
            value, items.values()
        )


_CONTAINERS: tuple[Any, ...] = collections.OrderedDict, dict, set, list, collections.deque


def _also_held(value: Any) -> list[Any]:
    """What it leads to beside its items and its parts: keys, attributes, a class and the like."""
    if type(value) is Proxy:
        if isinstance(real := value.example, type) and value.is_local:
            return [*vars(real).values(), *real.__bases__]
        return [type(real)] * value.is_local
    if has_type(value, type | types.FunctionType):
        proxy = session().heap.proxies.get(id(value))
        return [proxy] if proxy is not None and proxy.is_local else []
    found = list(items_of(value) or ()) if has_type(value, dict | set) else []
    if has_type(value, collections.defaultdict):
        found.append(value.default_factory)
    elif has_type(value, BaseException):
        found.append(value.args)
    elif has_type(value, (MappingView, property, classmethod, staticmethod)):
        found += gc.get_referents(value)
    if has_type(value, (*_CONTAINERS, tuple, BaseException, functools.partial)):
        found += [vars(value), type(value)] if type(value).__dictoffset__ else []
    return found


def holders_behind(
    values: Iterable[Any], known: Container[int], since: float = math.inf
) -> set[int]:
    """Those that the values refer to, through iterators too. The `known` end a way.

    The memory of each array that NumPy has made `since` then counts as one.
    """
    pending, seen, found = list(values), dict[int, Any](), set[int]()
    while pending:
        if type(value := pending.pop()) is Choice:
            pending += value.options
        if type(value) in PLAIN or has_type(value, TRACED) or id(value) in seen:
            continue
        seen[id(value)] = value
        if id(value) in known:
            found.add(id(value))
            continue
        pending += _also_held(value)
        if type(value) is Proxy and value.memory and value.memory.owner.born > since:
            found.add(id(value.memory))
        elif (items := items_of(value)) is not None:
            found.add(id(value))
            pending += items.values()
        elif is_own_iterator(value):
            pending += gc.get_referents(value)
        else:
            pending += parts(value) or ()
    return found


def identities(holder: Any) -> set[int]:
    """An object's dict, which `vars` gives, is another name for its fields."""
    has_dict = type(holder) is Proxy and type(holder.example).__dictoffset__
    return {id(holder), id(vars(holder.example))} if has_dict else {id(holder)}


def are_same(a: Items, b: Items) -> bool:
    pairs = zip(a.items(), b.items(), strict=False)
    return len(a) == len(b) and all(x is y and (j is k or j == k) for (j, x), (k, y) in pairs)


@dataclass(frozen=True)
class State:
    base: int
    """How many frames are below those that it has."""
    positions: tuple[Position, ...]
    holders: Mapping[int, Holder]
    shared: frozenset[int]
    """The holders that more than one thing refers to."""
    iterators: frozenset[int]
    uses: Mapping[int, int]
    """How often each iterator has been used on the way here."""
    places: Mapping[Place, Contents]
    deferred: tuple[Deferred, ...]
    handling: tuple[BaseException | None, ...]
    errstate: Mapping[str, Any]

    def at(self, location: Location) -> Any:
        holder, key = location
        items = self.holders[holder].items
        return items.get(key, key.initial) if isinstance(key, Setting) else items[key]

    def contents(self, place: Place) -> Contents:
        return self.places.get(place) or session().trace.overwritten.get(place) or place.contents

    def changed(self, values: Mapping[Location, Any]) -> State:
        holders = dict(self.holders)
        for key in {key for key, _ in values}:
            holders[key] = Holder(holders[key].value, dict(holders[key].items))
        for (key, item), value in values.items():
            holders[key].items[item] = value
        return replace(self, holders=holders)

    def restore(self) -> None:
        s = session()
        s.frames[self.base :] = (x.frame for x in self.positions)
        for frame, at, following, lines, split in self.positions:
            frame.at, frame.next, frame.lines, frame.split = at, following, dict(lines), split
        for key, (value, items) in self.holders.items():
            now = None if key == SETTINGS else items_of(value)
            if now is not None and not are_same(now, items):
                fill(value, items)
        for setting in s.control.settings:
            setting.set(self.at((SETTINGS, setting)))
        for place in [*s.trace.overwritten, *self.places]:
            if (contents := self.contents(place)) != place.contents:
                s.trace.overwritten.setdefault(place, place.contents)
                place.contents = contents
        s.control.iterators.uses, s.heap.deferred[:] = dict(self.uses), self.deferred
        s.handling[:] = self.handling
        np.seterr(**self.errstate)


def capture(base: int, earlier: State | None = None, also: Iterable[Any] = ()) -> State:
    """The holders of an `earlier` state are kept, though nothing may refer to them any more."""
    s = session()
    s.control.check_copies()  # Going back for another path would hide a change.
    settings = {x: x.get() for x in s.control.settings}
    holders = {SETTINGS: Holder(None, settings)}
    pending = [*s.frames, *settings.values(), *(x.args for x in s.heap.deferred if x.key), *also]
    pending += s.control.kept.values()
    seen, shared, iterators = dict[int, Any](), set[int](), set[int]()
    # These lead to holders too, by references that the walk does not count.
    indirect: list[Any] = [x.args for x in s.heap.deferred if x.only_stores and not x.key]
    while pending:
        value = pending.pop()
        if type(value) is Collected:
            value = value.pieces
        elif type(value) is Choice:
            pending += value.options
        if type(value) in PLAIN or has_type(value, TRACED):
            continue
        if id(value) in seen:
            shared.add(id(value))
            indirect += [value] * has_type(value, tuple)
            continue
        seen[id(value)] = value
        pending += _also_held(value)
        if (items := items_of(value)) is not None:
            holders[id(value)] = Holder(value, items)
            pending += items.values()
        elif is_own_iterator(value):
            iterators.add(id(value))
            indirect.append(value)
        else:
            pending += parts(value) or ()
    shared |= holders_behind(indirect, holders)
    for keys in (identities(x.value) for x in holders.values() if type(x.value) is Proxy):
        shared |= keys if len(keys & holders.keys()) > 1 else set()
    for key, (value, _) in earlier.holders.items() if earlier else ():
        if (
            key not in holders
            and type(value) is not Frame
            and (items := items_of(value)) is not None
        ):
            holders[key] = Holder(value, items)
    return State(
        base,
        tuple(Position(x, x.at, x.next, dict(x.lines), x.split) for x in s.frames[base:]),
        holders,
        frozenset([*shared, *s.argument_containers]),
        frozenset(iterators),
        dict(s.control.iterators.uses),
        {place: place.contents for place in s.trace.overwritten},
        tuple(s.heap.deferred),
        tuple(s.handling),
        np.geterr(),
    )
