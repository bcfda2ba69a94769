"""Older arrays across a merge: which are written, and which share memory with its columns.

An array that is written through an alias is **behind** that one. A loop that only swaps its buffers
leaves it so until the end, and carries a flag for which buffer it is.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence

from opc.compiler.frontends.python.interpreter.control.decisions import Aliasing
from opc.compiler.frontends.python.interpreter.control.forms import Key
from opc.compiler.frontends.python.interpreter.control.paths import Path
from opc.compiler.frontends.python.interpreter.control.states import State, capture
from opc.compiler.frontends.python.interpreter.values import session
from opc.compiler.frontends.python.memory import Alias, Contents, Place
from opc.compiler.frontends.python.scopes import Scope
from opc.dialects.attributes import Array, array_of
from opc.dialects.builder import Value
from opc.dialects.expr import equal
from opc.runtime.types.dtypes import BOOL

Link = tuple[Key, Key | Place]
"""A column's array, and another column's or an older one, which may share memory."""

Relation = Value | bool | None
"""True or a flag where two are one array. None where they may only overlap."""


def place_key(place: Place) -> Key:
    return place, array_of(place.latest.ssa)


def link_key(link: Link) -> Key:
    return link, Array(BOOL)


class OlderArrays:
    """Those that were there, in `scope`, when the paths set out from `base` at the time `since`."""

    def __init__(self, base: State, scope: Scope, since: int) -> None:
        self.base, self.scope, self.since = base, scope, since
        self.written: list[Place] = []
        self.stale: dict[Place, Hashable] = {}
        self.behind: dict[Place, frozenset[Place]] = {}
        """The older ones that each is behind."""
        self.following: set[Place] = set()
        """Those that are behind a loop's carried arrays."""

    def outline(self) -> tuple[object, ...]:
        return set(self.written), self.stale, self.behind, self.following

    def has(self, place: Place) -> bool:
        value = self.base.contents(place).value.ssa
        return place.born < self.since and session().trace.sees(value, scope=self.scope)

    def survey(
        self, paths: Sequence[Path], start: State, kept: Mapping[Path, Sequence[Place]]
    ) -> None:
        """The paths began with the state `start`. A loop carries on what each has `kept`."""
        lagging = {x for path in paths for x, found in path.state.places.items() if found.behind}
        for path in paths:
            changed = [x for x in path.state.places if self.has(x)]
            allowed = {x for x in changed if x not in lagging}.union(kept.get(path, ()))
            late = [
                x
                for x in changed
                if not path.state.places[x].behind <= allowed | self.base.contents(x).behind
            ]
            if late:
                path.resume()
                for place in late:
                    place.contents = Contents(place.current(), place.contents.stale)
                path.state = capture(path.state.base, path.state)
            for place in changed:
                value, cause, behind = path.state.places[place]
                if value.ssa is not start.contents(place).value.ssa and place not in self.written:
                    self.written.append(place)
                if cause is not None:
                    self.stale[place] = cause
                if older := frozenset(x for x in behind if x.born < self.since):
                    self.behind[place] = self.behind.get(place, older) | older
                if behind - older:
                    self.following.add(place)

    def cover(self, other: OlderArrays) -> None:
        """To carry an array that is not written, or to copy from its equal, does no harm."""
        self.written += (x for x in other.written if x not in self.written)
        self.following |= other.following

    def column(self, path: Path, place: Place) -> Value:
        """A path that leaves a written array alone may still have to bring it up to date."""
        value, _, behind = path.state.contents(place)
        if all(x.born >= self.since or x in self.behind.get(place, ()) for x in behind):
            return value
        path.resume()
        return place.current()

    def relations(self, sources: Mapping[Key, Sequence[Place]]) -> dict[Link, Relation]:
        """On one path, from the arrays that it gives to the columns."""
        found: dict[Link, Relation] = {}
        is_tracked = session().choices.aliasing >= Aliasing.TRACKED
        for link, array, a, b in self._pairs(sources):
            alias = a.owner().aliases.get(b.owner())
            if a.owner() is b.owner() or alias:
                are_whole = a.owner() is a and b.owner() is b
                is_exact = is_tracked and are_whole and self._are_alike(array, link[0][-1])
                found[link] = None if not is_exact else alias.flag if alias else True
        return found

    def _are_alike(self, a: object, b: object) -> bool:
        """Whether they are one type of array. A guard may have equated two names of a size."""
        if not (isinstance(a, Array) and isinstance(b, Array)):
            return False
        t, pairs = session().trace, zip(a.shape, b.shape, strict=False)
        return (a.dtype, a.rank) == (b.dtype, b.rank) and all(
            x == y or (not t.varies(x, y) and t.facts_in(self.scope).decide(equal(x, y)))
            for x, y in pairs
        )

    def _pairs(
        self, sources: Mapping[Key, Sequence[Place]]
    ) -> Iterator[tuple[Link, object, Place, Place]]:
        """Each with the type of its second array."""
        for (other, theirs), (key, places) in itertools.combinations(sources.items(), 2):
            yield from (
                ((key, other), other[-1], *pair) for pair in itertools.product(places, theirs)
            )
        for key, places in sources.items():
            for place in places:
                for older in filter(self.has, (place.owner(), *place.owner().aliases)):
                    yield (key, older), array_of(older.latest.ssa), place, older

    def contents(
        self,
        columns: Mapping[Key, Value],
        links: Mapping[Link, bool],
        made: Mapping[Key, Place],
        site: Hashable,
    ) -> dict[Place, Contents]:
        """After the merge, which has `made` those arrays. It links them too."""
        found = dict(self.base.places)
        for place in {*self.written, *self.stale, *self.behind, *self.following}:
            value = columns.get(place_key(place)) or self.base.contents(place).value
            found[place] = Contents(
                value, self.stale.get(place), self.behind.get(place, frozenset())
            )
        for link, is_exact in links.items():
            a, b = (x if isinstance(x, Place) else made.get(x) for x in link)
            if not (a and b):
                continue
            a.aliases[b] = b.aliases[a] = Alias(columns[link_key(link)] if is_exact else None, site)
            if b in self.following:
                old = found[b]
                found[b] = (
                    old._replace(behind=old.behind | {a}) if is_exact else old._replace(stale=site)
                )
        return found
