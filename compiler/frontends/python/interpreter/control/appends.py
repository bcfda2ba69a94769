"""What the paths through a loop or a branch append to a list becomes rows of arrays."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from opc.compiler.frontends.python.interpreter.control import forms
from opc.compiler.frontends.python.interpreter.control.columns import Building, Flat
from opc.compiler.frontends.python.interpreter.control.describing import Describer
from opc.compiler.frontends.python.interpreter.control.forms import (
    MASK,
    Conflict,
    Either,
    Form,
    Hole,
    Key,
    Nested,
    Same,
    Stack,
    category,
    column,
)
from opc.compiler.frontends.python.interpreter.control.paths import Path
from opc.compiler.frontends.python.interpreter.control.witnesses import Earlier, Rows, Witness
from opc.compiler.frontends.python.interpreter.values import Clash, Collected, session
from opc.compiler.frontends.python.memory import Place
from opc.compiler.frontends.python.scopes import Scope, lowest
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Expr, total
from opc.runtime.types.dtypes import BOOL, I64

_FEW = 257
"""Each iteration sets aside rows for the most that it may append, which must be fewer than this."""


class _Slot(NamedTuple):
    """The paths' pieces that have one place after the list's old ones, and as many rows."""

    position: int
    length: Expr


class Growth:
    def __init__(self, grown: list[Any], paths: Sequence[Path], since: int, site: Hashable) -> None:
        self.list, self.site, self.key = grown, site, (id(grown), "rows")
        contents = {
            path: list(holder.items.values())
            for path in paths
            if (holder := path.state.holders.get(id(grown)))
        }
        self.before: list[Any] = []
        for items in zip(*contents.values(), strict=False):
            is_new = type(items[0]) is Rows and items[0].witness.place.born > since
            if is_new or any(x is not items[0] for x in items):
                break
            self.before.append(items[0])
        self._tails = {path: items[len(self.before) :] for path, items in contents.items()}
        self.sources: dict[Path, list[Place]] = {path: [] for path in paths}
        self.columns: dict[Key, Value] = {}
        self.containers: list[Any] = []
        """Those among the items."""
        self._slots: list[_Slot] = []
        Collected.of(grown)

    def step(self, paths: Sequence[Path], scope: Scope) -> Expr | None:
        """How many items each of these paths has appended, if that is the same in any iteration."""
        tails = [[x for x in self._tails.get(path, ()) if type(x) is not Earlier] for path in paths]
        if any(type(x) is Rows and x.mask for tail in tails for x in tail):
            return None
        first, *others = {total(x.form.count if type(x) is Rows else ONE for x in t) for t in tails}
        return first if not others and session().trace.sees(first, scope=scope) else None

    def flatten(self, flats: Mapping[Path, Flat], scopes: Sequence[Scope]) -> None:
        """A path that has no piece in a slot masks its rows. The first scope is the merge's."""
        scope = scopes[0]
        pieces: dict[_Slot, dict[Path, Any]] = {}
        described: dict[int, list[Form]] = {}
        for path, tail in self._tails.items():
            if tail and path not in flats:
                self._refuse("a list loses items, or has one replaced as it grows")
            path.resume()
            for earlier in (x for x in tail if type(x) is Earlier):
                self._follow(path, earlier.witness)
            for position, piece in enumerate(x for x in tail if type(x) is not Earlier):
                count = self._bound(piece, scopes) if type(piece) is Rows else ONE
                pieces.setdefault(_Slot(position, count), {})[path] = piece
                form = piece.form.item if type(piece) is Rows else Describer(scope).describe(piece)
                described.setdefault(position, []).append(form)
        with session().trace.inside(scope):
            item = self._item([forms.join_all(found) for found in described.values()])
        self._slots = sorted(pieces, key=lambda slot: slot.position)
        is_masked = any(
            len(found) < len(flats) or any(_is_partial(x, slot.length) for x in found.values())
            for slot, found in pieces.items()
        )
        self.form = Stack(item, total(slot.length for slot in pieces), is_masked)
        for path, flat in flats.items():
            path.resume()
            for slot, found in pieces.items():
                for inner, rows in self._rows(path, slot.length, found).items():
                    flat.columns[column((*self.key, slot), inner, slot.length)] = rows

    def _follow(self, path: Path, witness: Witness) -> None:
        witness.check()
        self.sources[path].append(witness.place)
        self.containers += (holder.value for holder in witness.frozen)

    def _refuse(self, problem: str) -> NoReturn:
        Clash(problem, self.site).resolve()

    def _item(self, found: Sequence[Form]) -> Form:
        item = forms.join_all(found) if found else self._refuse("a list loses items")
        if type(item) is Conflict:
            second = f" and {item.second}" if item.second else ", whose sizes vary"
            self._refuse(f"a list gets {item.first}{second}")
        if any(hole.ragged for _, hole in forms.holes(item)):
            self._refuse("a list gets arrays whose sizes vary")
        if any(forms.is_promotion(x, item) for x in found):
            self._refuse("a list gets items of several types")
        return item

    def _bound(self, rows: Rows, scopes: Sequence[Scope]) -> Expr:
        """In the names of the first scope that has one."""
        t, count = session().trace, rows.form.count
        for scope in scopes:
            if (least := lowest(-count, t.facts, _hidden_from(scope))) is not None:
                return count if least == -count else t.facts_in(scope).maximum(-least, 0)
        # A small integer, such as a remainder, is as good as an index over all that it may be.
        hidden = _hidden_from(scopes[-1])
        small = {x: n for x in count.names & hidden if (n := t.magnitudes.get(x, _FEW)) < _FEW}
        shifted = count.substitute({x: Expr.of(f"{x}_shifted") - n for x, n in small.items()})
        extents = {f"{x}_shifted": Expr.of(2 * n + 1) for x, n in sorted(small.items())}
        if (least := lowest(-shifted, t.facts.inside(extents), {*hidden, *extents})) is not None:
            return t.facts_in(scopes[-1]).maximum(-least, 0)
        return self._refuse("a list grows by a number of items that has no bound")

    def _rows(self, path: Path, count: Expr, pieces: Mapping[Path, Any]) -> dict[Key, Value]:
        builder, is_masked = session().trace.builder, self.form.is_masked
        if path not in pieces:
            return {MASK: builder.full(False, BOOL, (count,))}
        if type(piece := pieces[path]) is Rows:
            found, wanted = dict(piece.columns), dict(forms.holes(self.form.item))
            if type(item := self.form.item) is Hole and type(piece.form.item) is Hole:
                found = {key: x.promote(item.array.dtype) for key in wanted for x in found.values()}
            else:
                found = dict(_widened(piece, piece.form.item, (), item, ()))
            if not found.keys() <= wanted.keys():
                self._refuse("a list gets items of several types")
            for key in (x for x in wanted if x not in found):
                array = forms.array_at(key)
                found[key] = builder.full(0, array.dtype, (piece.form.count, *array.shape))
            self._follow(path, piece.witness)
            length, mask = piece.form.count, piece.mask
        else:
            (flat := Flat()).add(self.form.item, piece, ())
            self.sources[path] += (x for places in flat.sources.values() for x in places)
            self.containers += flat.containers
            found, length, mask = flat.as_row(self.form.item), ONE, None
        if is_masked:
            found[MASK] = mask or builder.full(True, BOOL, (length,))
        return {key: padded(rows, count) for key, rows in found.items()}

    def gather(self, columns: Mapping[Key, Value]) -> None:
        """Once the branches are finished, the slots become one."""
        builder = session().trace.builder
        inners = [key for key, _ in forms.holes(self.form.item)] + [MASK] * self.form.is_masked
        for inner in inners:
            parts = [columns[column((*self.key, x), inner, x.length)] for x in self._slots]
            self.columns[inner] = builder.concat(parts, 0) if parts[1:] else parts[0]

    def repeat(self, stacks: Sequence[Value], iterations: Expr) -> None:
        """For a loop, which has collected each of the columns."""
        count = self.form.count * iterations
        self.form = Stack(self.form.item, count, self.form.is_masked)
        for inner, stack in zip(self.columns, stacks, strict=True):
            self.columns[inner] = stack.reshape((count, *stack.shape[2:]))

    def after(self, building: Building) -> list[Any]:
        columns = dict(self.columns)
        mask = columns.pop(MASK, None)
        return [
            *self.before,
            Rows(self.form, columns, mask, building.witness(self.key, self.containers)),
        ]


def _hidden_from(scope: Scope) -> set[str]:
    """The inner names of the present path that an outer scope cannot use."""
    names = {name for each in session().trace.scope.chain() for name in each.names}
    return names - {name for each in scope.chain() for name in each.names}


def _widened(
    rows: Rows, old: Form, source: Key, new: Form, target: Key
) -> Iterator[tuple[Key, Value]]:
    """The columns of a part of the items, by their keys in a form that may have more options."""
    old = old.widened or old if type(old) is Same else old
    if type(new) is Either:
        options = old.options if type(old) is Either else [old]
        numbers = [list(map(category, new.options)).index(category(x)) for x in options]
        which = session().trace.builder.full(numbers[0], I64, (rows.form.count,))
        if type(old) is Either:
            earlier = rows.columns[forms.selector(old, source)]
            for before, after in enumerate(numbers[1:], 1):
                which = which.unless(earlier.apply("equal", before), after)
        yield forms.selector(new, target), which
        for option, k in zip(options, numbers, strict=True):
            at = (*source, category(option)) if type(old) is Either else source
            yield from _widened(rows, option, at, new.options[k], (*target, category(option)))
    elif type(new) is Nested and type(old) is Nested:
        for name, part, whole in zip(new.keys, old.parts, new.parts, strict=True):
            yield from _widened(rows, part, (*source, name), whole, (*target, name))
    else:
        yield from (((*target, *key), rows.columns[*source, *key]) for key, _ in forms.holes(old))


def _is_partial(piece: Any, count: Expr) -> bool:
    return type(piece) is Rows and (piece.form.is_masked or piece.form.count != count)


def padded(rows: Value, count: Expr) -> Value:
    if rows.shape[0] == count:
        return rows
    whole = rows.builder.full(0, rows.dtype, (count, *rows.shape[1:]))
    return whole.updated(rows, (ZERO,) * rows.rank, (1,) * rows.rank)


def compacted(
    columns: Mapping[Key, Value], mask: Value, most: Expr
) -> tuple[dict[Key, Value], Expr]:
    """The rows that are not masked, and their number. The rest go to one more, which is cut off."""
    t, kept = session().trace, mask.cast(I64)
    targets = mask.where(kept.scan("sum", 0) - 1, t.builder.size(most))
    count, found = t.bind(kept.reduce("sum", [0]).reshape(()), most), {}
    for key, x in columns.items():
        indices = {0: targets.reshape((most, *(ONE,) * (x.rank - 1)))}
        whole = x.filler(0, 0, most + 1).scatter("set", x, indices)
        found[key] = whole.narrow(0, ZERO, count)
    return found, count
