"""The pieces of a list that a loop or a branch has appended to: items, and `Rows` of them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from opc.compiler.frontends.python.interpreter.control import forms
from opc.compiler.frontends.python.interpreter.control.appends import compacted
from opc.compiler.frontends.python.interpreter.control.columns import Building, Flat
from opc.compiler.frontends.python.interpreter.control.describing import Describer
from opc.compiler.frontends.python.interpreter.control.forms import Key, Stack
from opc.compiler.frontends.python.interpreter.control.witnesses import Earlier, Rows, Witness
from opc.compiler.frontends.python.interpreter.values import session
from opc.compiler.frontends.python.memory import Alias, Place
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, Expr, total
from opc.runtime.errors import TraceError


def refuse(pieces: Sequence[Any], use: str) -> NoReturn:
    s, sites = session(), [x.witness.site for x in pieces if not is_item(x)]
    reason = f"{use} needs a real list, and this one has been appended to by a loop or a branch"
    s.control.unroll(sites or s.control.sites(), reason)
    s.trace.wanted = [x.mask.ssa for x in pieces if type(x) is Rows and x.mask]
    raise TraceError(f"{reason} of the program; make it an array with np.array or np.stack")


def is_item(piece: Any) -> bool:
    return type(piece) not in (Rows, Earlier)


def count_of(piece: Any) -> Expr:
    if type(piece) is Earlier:
        assert piece.count is not None
        return piece.count
    return dense(piece).form.count if type(piece) is Rows else ONE


def item_at(rows: Rows, position: Expr) -> Any:
    (witness := rows.witness).check()
    found = {
        key: x.narrow(0, position, ONE).reshape(x.shape[1:]) for key, x in rows.columns.items()
    }
    item = (building := Building(found, witness.site)).build(rows.form.item, ())
    for place in building.places.values():
        _link(place, [witness.place, *witness.place.aliases], witness.site)
    for container in building.containers:
        session().control.note_rebuilt(container, witness.site)
    if building.containers:
        (copies := Witness(witness.place, witness.site)).freeze(building.containers)
        session().control.copies.append(copies)
    return item


def dense(rows: Rows) -> Rows:
    """Without the rows that are masked."""
    if (mask := rows.mask) is None:
        return rows

    def compact() -> Rows:
        columns, count = compacted(rows.columns, mask, rows.form.count)
        return Rows(Stack(rows.form.item, count, False), columns, None, rows.witness)

    return session().trace.scope.remember(rows, compact)


def as_one(pieces: Sequence[Any]) -> Rows:
    """All of its items, where they are of one type."""
    t, found = session().trace, [dense(x) for x in pieces if type(x) is Rows]
    if len(found) == len(pieces) == 1:
        return found[0]
    given = [x.form.item if type(x) is Rows else Describer(t.scope).describe(x) for x in pieces]
    item = forms.join_all(given)
    keys = dict(forms.holes(item)).keys()
    if not keys or any(x.columns.keys() != keys for x in found):
        refuse(pieces, "indexing")
    parts: list[Mapping[Key, Value]] = []
    containers: list[Any] = []
    sources = [other for x in found for other in (x.witness.place, *x.witness.place.aliases)]
    for piece in pieces:
        if type(piece) is Rows:
            piece.witness.check()
            parts.append(dense(piece).columns)
        else:
            (flat := Flat()).add(item, piece, ())
            parts.append(flat.as_row(item))
            containers += flat.containers
            sources += (x.owner() for places in flat.sources.values() for x in places)
    count = total(map(count_of, pieces))
    columns = {key: t.builder.concat([x[key] for x in parts], 0, count) for key in keys}
    site = found[0].witness.site if found else None
    witness = Building({}, site).witness(())
    witness.origins = [x.witness for x in found]
    witness.freeze(containers)
    _link(witness.place, sources, site)
    return Rows(Stack(item, count, False), columns, None, witness)


def _link(place: Place, others: Iterable[Place], site: Hashable) -> None:
    for other in others:
        place.aliases[other] = other.aliases[place] = Alias(None, site)
