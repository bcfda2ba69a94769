"""The arrays that a loop swaps between its variables, and the older ones that are behind them."""

from __future__ import annotations

from collections.abc import Sequence

from opc.compiler.frontends.python.interpreter.control.aliases import Link, link_key, place_key
from opc.compiler.frontends.python.interpreter.control.describing import hole_of
from opc.compiler.frontends.python.interpreter.control.forms import Hole, Key
from opc.compiler.frontends.python.interpreter.control.merging import Layout, Merge
from opc.compiler.frontends.python.interpreter.control.paths import Path
from opc.compiler.frontends.python.memory import Place, either
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.builder import Value


def held(path: Path, header: Layout) -> dict[Key, Place]:
    """The whole arrays that a path holds in the variables whose arrays the loop carries."""
    found: dict[Key, Place] = {}
    for at, form in header.forms.items():
        if type(form) is Hole and at[0] in path.state.holders:
            value = path.state.holders[at[0]].items.get(at[1])
            if (
                type(value) is Tracer
                and hole_of(value) == form
                and value.place.owner() is value.place
            ):
                found[*at, form.kind, form.array] = value.place
    return found


def hand_on(merge: Merge, path: Path, header: Layout, swapped: Sequence[Link]) -> None:
    """A path out of the loop hands on its buffers too, for the arrays that are behind them."""
    path.resume()
    buffers, columns = held(path, header), merge.flats[path].columns
    relations = merge.arrays.relations({key: [place] for key, place in buffers.items()})
    for link in swapped:
        if link[0] in buffers:
            columns.setdefault(link[0], buffers[link[0]].read())
        if link_key(link) not in columns:
            merge.set_flag(path, link_key(link), relations.get(link) or False)


def catch_up(merge: Merge, swapped: Sequence[Link], results: dict[Key, Value]) -> None:
    for key, place in swapped:
        assert isinstance(place, Place)
        old = results.get(place_key(place)) or merge.base.contents(place).value
        results[place_key(place)] = either(results[link_key((key, place))], results[key], old)
    merge.arrays.written += merge.arrays.following.difference(merge.arrays.written)
    merge.arrays.following = set()
