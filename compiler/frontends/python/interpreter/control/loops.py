"""Compiles one loop.

Its body is traced again and again, each time from a state that covers what the last pass left for
the next iteration, until that state is steady. So a loop carries only what really changes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from xdsl.dialects.builtin import FileLineColLoc
from xdsl.ir import SSAValue

from opc.compiler.frontends.python import computed, integers
from opc.compiler.frontends.python.interpreter.control import (
    branches,
    buffers,
    forms,
    lists,
    paths,
    replay,
)
from opc.compiler.frontends.python.interpreter.control.appends import Growth, padded
from opc.compiler.frontends.python.interpreter.control.columns import Building
from opc.compiler.frontends.python.interpreter.control.describing import hole_of
from opc.compiler.frontends.python.interpreter.control.forms import Conflict, Form, Hole, Key
from opc.compiler.frontends.python.interpreter.control.loop_ops import (
    GOES_ON,
    LoopBuilder,
    works_on_scalars,
)
from opc.compiler.frontends.python.interpreter.control.merging import Layout, Merge
from opc.compiler.frontends.python.interpreter.control.paths import Outcome, Path, Tree
from opc.compiler.frontends.python.interpreter.control.states import Location, State, capture
from opc.compiler.frontends.python.interpreter.control.unrolling import Visit
from opc.compiler.frontends.python.interpreter.control.witnesses import Earlier
from opc.compiler.frontends.python.interpreter.cursors import Cursor
from opc.compiler.frontends.python.interpreter.effects import Deferred
from opc.compiler.frontends.python.interpreter.flow import Loop
from opc.compiler.frontends.python.interpreter.frames import Frame
from opc.compiler.frontends.python.interpreter.values import (
    has_type,
    resolved,
    session,
)
from opc.compiler.frontends.python.operands import Computed
from opc.compiler.frontends.python.scalars import Symbolic
from opc.compiler.frontends.python.scopes import Scope, tick
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects import control
from opc.dialects.attributes import array_of
from opc.dialects.builder import Value
from opc.dialects.elementwise import CastOp
from opc.dialects.expr import Expr, at_least, total
from opc.dialects.function import YieldOp
from opc.runtime import limits
from opc.runtime.errors import TraceError
from opc.runtime.types.dtypes import BOOL

_MOST_PASSES = 12

_FREE_PASSES = 4
"""After these, a loop's state only grows, so that it cannot go round in circles."""

_MOST_BYTES = 256 << 20
"""That a loop collects for its effects, if it could be unrolled instead."""


@dataclass(frozen=True)
class Body:
    """Tells which paths are in a loop."""

    frame: Frame
    depth: int
    loop: Loop
    keeps_exits: bool

    def is_repeating(self, state: State) -> bool:
        if not state.positions or state.positions[-1].frame is not self.frame:
            return False
        _, at, following, *_ = state.positions[-1]
        return following == self.loop.header and at in self.loop.members

    def holds(self, positions: Sequence[tuple[Frame, int, int]]) -> bool:
        """What can only raise stays inside, so that the loop needs no exit for it."""
        if not (near := positions[: self.depth]):
            return False
        (frame, at, following), loop = near[-1], self.loop
        at = following if len(near) == len(positions) else at
        if at in frame.flow.doomed:
            return True
        if frame is not self.frame or at == loop.header:
            return False
        return at in loop.members or (self.keeps_exits and loop.header < at <= loop.last)


@dataclass
class _Pass:
    scope: Scope
    header: State
    arguments: dict[Key, Value]
    tree: Tree
    again: list[Path]
    """Those that go round again."""
    exits: list[list[Path]]


class LoopCompiler:
    def __init__(
        self,
        state: State,
        loop: Loop,
        visit: Visit,
        cursor: Cursor | None,
        run: Callable[[Body, State], Tree],
    ) -> None:
        """`run` takes the present path through the body, with all that fork from it."""
        s = session()
        self.loop, self.site, self.cursor, self.run = loop, visit.site, cursor, run
        self.frame, self.outer, self.location = s.frames[-1], s.trace.scope, visit.location
        self.body = Body(
            self.frame, len(state.positions), loop, self.site in s.choices.loops.careful
        )
        self.limit = cursor.remaining() if cursor else None
        self.summaries: dict[int, dict[Hashable, Any]] = {}
        self.steps: dict[int, Expr | None] = {}
        """How many items each list gains in an iteration, if that is always the same."""
        self.entry = Path(self.outer, state)
        self.since = tick()
        self.first = loop.header + (cursor is not None)
        """The position at which an iteration's variables are wanted."""

    def compile(self, is_entered: Value | bool = True) -> Outcome:
        s = session()
        s.bind_data()
        self._note_count()
        s.control.active.append(self.site)
        limits.check_loops(len(s.control.active))
        merge, layout = self._guess()
        # An item takes a pass to move on to each of the last places of a list that are read.
        read = sum(site == self.site for site, _ in s.choices.read_lists)
        statements, calls = s.control.statements + 1, s.control.calls
        for number in range(_MOST_PASSES + read):
            s.control.statements, s.control.calls = statements, calls
            done = self._pass(merge, layout)
            covered = merge if number >= _FREE_PASSES else None
            found, wanted = self._next_header(done, layout, covered, is_first=not number)
            steps = {key: x.step(done.again, self.outer) for key, x in found.growths.items()}
            if found.outline() == merge.outline() and wanted == layout and steps == self.steps:
                break
            merge, layout, self.steps = found, wanted, steps
        else:
            self._refuse("its variables never settle into one type and one bound on their sizes")
        outcome = self._finish(done, found, wanted, is_entered)
        s.control.active.pop()
        if not s.control.active:
            s.control.keep_integers_exact()
        return outcome

    def _note_count(self) -> None:
        s, t, limit = session(), session().trace, self.limit
        if limit is None or t.example(limit) is not None:
            s.control.counts[self.site] = None if limit is None else t.example(limit)
        elif t.varies(limit) and s.parameters.sites_behind(*limit.names):
            s.control.counts[self.site] = t.likely(limit)
        if limit is not None and self.body.keeps_exits:
            t.promise(at_least(limit, 1), "for a loop to run")

    def _refuse(self, reason: str, at: FileLineColLoc | None = None) -> NoReturn:
        session().control.unroll([self.site], reason, at)
        reason += f" at line {at.line.data}" if at else ""
        raise TraceError(
            f"the loop at {self.site.where} cannot be compiled, since {reason}; nor can it be "
            "unrolled, since its length is known only when the program runs"
        )

    # The state at the start of an iteration

    def _merge(self, found: Sequence[Path]) -> Merge:
        return Merge(self.entry.state, self.outer, self.since, self.site, found)

    def _guess(self) -> tuple[Merge, Layout]:
        """The numbers that it binds are carried. So are the arrays that it wrote last time.

        A right guess spares a pass, and each pass traces all the loops inside again.
        """
        s, merge, layout = session(), self._merge([self.entry]), Layout()
        for slot in sorted(self.loop.stored):
            value = self.frame.slots[slot]
            if self.frame.flow.is_live(slot, self.first) and _is_number(value):
                if hole := hole_of(value):
                    layout.forms[id(self.frame), slot] = hole
        written = s.control.written.get(self.site, ())
        merge.arrays.written = [x for x in written if s.trace.sees(x.latest.ssa)]
        return merge, layout

    def _pass(self, merge: Merge, layout: Layout) -> _Pass:
        s, t = session(), session().trace
        self.entry.resume()
        keys = [*layout.keys(), *merge.keys()]
        index = t.new_name(self._variable(), self.limit)
        s.parameters.sites[index] = self.site
        t.enter(scope := t.loop_body(index, self.limit, map(forms.array_at, keys)))
        arguments = dict(zip(keys, t.builder.wrap(scope.block.args), strict=True))
        for key, argument in arguments.items():
            given = merge.flats[self.entry].columns.get(key)
            s.trace.sources[argument.ssa] = [index, *([given.ssa] if given else [])]
        header = merge.state(
            self.entry.state, layout, arguments, lists=partial(self._during, index)
        )
        if self.cursor:
            self.frame.stack.append(resolved(self.cursor.item(computed.size(t, Expr.of(index)))))
        self.frame.at, self.frame.next = self.loop.header, self.first
        tree = self.run(self.body, header)
        again = [x for x in tree.root.paths() if self.body.is_repeating(x.state)]
        self.entry.resume()
        exits = branches.grouped(x for x in tree.root.paths() if x not in again)
        return _Pass(scope, header, arguments, tree, again, exits)

    def _variable(self) -> str:
        op, args = self.frame.flow.instructions[self.first][:2]
        name = self.frame.flow.variables[args[0]] if self.cursor and op == "store" else ""
        return name if name.strip("_") else "i"

    def _during(self, index: str, growth: Growth, building: Building) -> list[Any]:
        summary, step = self.summaries.get(id(growth.list), {}), self.steps[id(growth.list)]
        witness = building.witness(growth.key, growth.containers)
        count = None if step is None else step * Expr.of(index)
        return [*growth.before, Earlier(witness, count, summary)]

    def _next_header(
        self, done: _Pass, earlier: Layout, covered: Merge | None, *, is_first: bool
    ) -> tuple[Merge, Layout]:
        s = session()
        if not done.again:
            s.control.drop_guesses()
            s.control.peel(self.site)
            self._refuse("it never goes round")
        self._check_repeatable(done)
        if names := [name for site, name in s.choices.read_lists if site == self.site]:
            self._summarise(done, sorted(names, key=str))
        group = [self.entry, *done.again]
        merge = self._merge([self.entry, *done.tree.root.paths()])
        kept = {path: list(buffers.held(path, earlier).values()) for path in merge.paths}
        merge.arrays.survey(merge.paths[1:], done.header, kept)
        if any(
            x.value.place in merge.arrays.stale
            for x in s.parameters.bindings
            if type(x.value) is Tracer
        ):
            s.control.track_aliases()
        merge.find_growth([group, *done.exits])
        s.control.confirm_guesses(merge.growths.keys() & merge.base.holders, self.since)
        layout = merge.layout(group, self.first, earlier)
        if covered:
            merge.arrays.cover(covered.arrays)
            layout.links |= earlier.links
        for at, form in layout.forms.items():
            old = dict(forms.holes(earlier.forms.get(at, Conflict("", "")), at))
            layout.forms[at] = forms.map_holes(form, at, partial(_widened, old, is_first))
            if type(form) is Conflict and form.known and at[0] == id(self.frame):
                form.known.resolve()
            if self._starts_in_another_dtype(at, form) or _goes_on_in_another(done.again, at, form):
                s.control.peel(self.site)
            is_weak = all(x.kind is not np.generic for x in old.values())
            if is_first and type(form) is Hole and old and is_weak:
                self._check_first_iteration(done.arguments[next(iter(old))].ssa, form)
        merge.flatten_shared(merge.paths[1:], done.scope)
        for path in merge.paths[1:]:
            merge.flats[path].buffers = done.arguments
        merge.flatten(group, layout)
        s.control.written[self.site] = merge.arrays.written
        return merge, layout

    def _check_repeatable(self, done: _Pass) -> None:
        before = self.entry.state
        for path in done.again:
            for entry in path.state.deferred[len(before.deferred) :]:
                if not entry.can_repeat:
                    self._refuse("native code must be called in each iteration", entry.location)
            if any(path.state.uses.get(x, 0) != before.uses.get(x, 0) for x in before.iterators):
                self._refuse("it takes items from an iterator")

    def _summarise(self, done: _Pass, names: Sequence[Hashable]) -> None:
        """The length and the last items of each list that grows are carried like variables."""
        base = self.entry.state.base
        for key, (value, items) in list(self.entry.state.holders.items()):
            if type(value) is list and any(
                key in x.state.holders and len(x.state.holders[key].items) != len(items)
                for x in done.again
            ):
                summary = self.summaries.setdefault(key, {})
                for path in (self.entry, *done.again):
                    path.resume()
                    summary.update(lists.summary(value, names))
                    path.state = capture(base, path.state, [summary])

    def _starts_in_another_dtype(self, at: Location, form: Form) -> bool:
        """NumPy would compute the first iteration in that one."""
        first = _hole_at(self.entry, at)
        if first is None or type(form) is not Hole or first.kind not in (np.generic, np.ndarray):
            return False
        return first.array.dtype is not form.array.dtype

    def _check_first_iteration(self, weak: SSAValue, form: Hole) -> None:
        """A Python number may start out in the dtype that it will get, if no bit depends on it."""
        own, wanted = array_of(weak).dtype, form.array.dtype
        if form.kind not in (np.generic, np.ndarray) and own is wanted:
            return
        pending, seen = [weak], {weak}
        while pending:
            for op in (use.operation for use in pending.pop().uses):
                if type(op) is YieldOp or isinstance(op, control.ControlOp) or not op.results:
                    continue
                dtype = array_of(op.results[0]).dtype
                if (type(op) is CastOp and dtype is wanted) or dtype is BOOL:
                    continue
                is_narrowed = type(op) is CastOp and dtype.real.size < 8
                if is_narrowed or (own is not wanted and type(op) is not CastOp):
                    session().control.peel(self.site, most=1)
                    return
                if not array_of(op.results[0]).rank and op.results[0] not in seen:
                    seen.add(op.results[0])
                    pending.append(op.results[0])

    # The operation

    def _finish(
        self, done: _Pass, merge: Merge, header: Layout, is_entered: Value | bool
    ) -> Outcome:
        t, base = session().trace, self.entry.state
        groups = list(done.exits)
        layouts = [merge.layout(group) for group in groups]
        if self.limit is not None:
            runs = t.facts_in(self.outer).decide(at_least(self.limit, 1))
            groups.append(done.again if runs else [self.entry, *done.again])
            layouts.append(
                merge.layout(groups[-1], self.frame.flow.instructions[self.loop.header].args[0])
            )
        if not groups:  # Only an error or an interrupt ends it.
            groups, layouts = [[Path(self.outer, replace(base, positions=()))]], [Layout()]
        for group, layout in zip(groups, layouts, strict=True):
            merge.flatten([path for path in group if path in merge.flats], layout)
        swapped = [
            x for x, is_exact in header.links.items() if is_exact and x[1] in merge.arrays.following
        ]
        for path in (x for group in done.exits for x in group):
            buffers.hand_on(merge, path, header, swapped)
        branches.mark(merge, groups)
        is_conditional = bool(done.exits) or self.limit is None or is_entered is not True
        for path in merge.flats if is_conditional else ():
            merge.set_flag(path, GOES_ON, is_entered if path is self.entry else path in done.again)
        columns = paths.close(done.tree.root, merge.flats, done.arguments)
        t.enter(done.scope)
        for growth in merge.growths.values():
            growth.gather(columns)
        repeated = {
            x: merge.effect_forms.pop(x)
            for x in merge.effects
            if any(x in path.state.deferred for path in done.again)
        }
        has_later_values = any(x.result is not None for x in merge.effect_forms)
        if has_later_values and merge.postponed & repeated.keys():
            self._refuse("a container is stored before it gets a value that waits for the program")
        stacked = {key: columns.pop(key) for key in list(columns) if key[0] in repeated}
        self._check_size(stacked, repeated)
        # Rows that grow keep a `while` from being one kernel, which a body of scalars needs most.
        is_counted = self.limit is None and not stacked and works_on_scalars(done.scope.block)
        ragged = [
            x
            for x in merge.growths.values()
            if is_counted or not t.sees(x.form.count, scope=self.outer)
        ]
        regular = [x for x in merge.growths.values() if x not in ragged]
        is_unbounded = ragged or ((stacked or regular) and self.limit is None)
        if is_unbounded and self.outer.test is not None:
            session().choose(session().choices.loops.hoisted, {self.site})
        rows = [x.key for x in merge.growths.values()]
        kept = [key for key in columns if key[:2] not in rows]
        # Some are only of the path on which it does not run.
        wanted = itertools.chain.from_iterable(map(Layout.keys, layouts))
        kept += (key for key in wanted if key in merge.flats[self.entry].columns)
        keys = list(dict.fromkeys([*[GOES_ON] * is_conditional, *done.arguments, *kept]))
        builder = LoopBuilder(done.scope, self.limit, self.site, self.location)
        for key in keys:
            first = merge.flats[self.entry].columns.get(key)
            carried = builder.carry(key, first, done.arguments.get(key))
            carried.following = columns[key].ssa if key in columns else carried.argument
        filled = {growth: builder.fill(growth) for growth in ragged}
        collected = [*stacked.values(), *(x for each in regular for x in each.columns.values())]
        results, stacks, iterations = builder.insert(collected)
        buffers.catch_up(merge, swapped, results)
        for growth, carrying in filled.items():
            growth.columns = {inner: results[key] for inner, key in carrying.items()}
        if repeated:
            session().control.repeating.append(self.site)
            # A branch around it can yield them only at a length that is known outside.
            most = t.facts.maximum(self.limit, 0) if self.limit and t.is_in_body else iterations
            found = {key: padded(next(stacks), most) for key in stacked}
            merge.repeated = replay.repeated(repeated, found, iterations)
        for growth in regular:
            growth.repeat([next(stacks) for _ in growth.columns], iterations)
        for at, form in header.forms.items():
            # Unrolled, an integer that starts as a run-time one would only be a longer formula.
            if not has_type(base.at(at), Symbolic):
                growing = (key for key, x in forms.holes(form, at) if x.bound == integers.GROWING)
                t.may_overflow += (results[key].ssa for key in growing)
        if self.cursor:
            self.cursor.spend(self.site)
        outcome = branches.reopen(merge, groups, layouts, results)
        if self.limit is None:
            return outcome
        *broken, ended = outcome.states
        ended.restore()
        self.frame.at = self.loop.header
        self.frame.leave_loop(*self.frame.instruction.args)
        return outcome._replace(states=[*broken, capture(base.base, ended)])

    def _check_size(self, stacked: Mapping[Key, Value], effects: Iterable[Deferred]) -> None:
        """Each iteration has a row for the arguments of each call, whether or not it makes it."""
        s, row = session(), total(array_of(x.ssa).bytes for x in stacked.values())
        if s.trace.likely(row) * (s.control.counts.get(self.site) or 1) > _MOST_BYTES:
            where = next(iter(effects)).location
            s.control.unroll([self.site], "Python is handed large arrays", where)


def _hole_at(path: Path, at: Location) -> Hole | None:
    path.resume()
    return hole_of(path.state.at(at)) if at[0] in path.state.holders else None


def _goes_on_in_another(again: Sequence[Path], at: Location, form: Form) -> bool:
    """Whether only the first iteration needs that form, and all the later ones have one type."""
    holes = [_hole_at(path, at) for path in again]
    types = {hole and (hole.kind, hole.array.dtype) for hole in holes}
    return len(types) == 1 and holes[0] is not None and forms.changes_type(holes[0], form)


def _is_number(value: Any) -> bool:
    is_scalar = type(value) is Tracer and value.place.is_scalar
    return is_scalar or type(value) in (int, float, complex) or isinstance(value, Computed)


def _widened(earlier: Mapping[Key, Hole], is_first: bool, key: Key, hole: Hole) -> Hole:
    """An integer whose bound has grown will go on growing, unless that bound is a modulus."""
    if hole.kind is not int or (key in earlier and hole.bound <= earlier[key].bound):
        return hole
    if hole.bound > integers.COUNTER:
        return replace(hole, bound=max(hole.bound, integers.ANY), is_signed=True)
    is_kept = is_first and hole.bound > integers.SMALL_STEP
    return replace(hole, bound=hole.bound if is_kept else integers.COUNTER, is_signed=True)
