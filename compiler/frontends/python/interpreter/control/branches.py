"""Finishes the branches above paths that have met."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from opc.compiler.frontends.python.interpreter.control import paths
from opc.compiler.frontends.python.interpreter.control.aliases import link_key
from opc.compiler.frontends.python.interpreter.control.forms import Key
from opc.compiler.frontends.python.interpreter.control.merging import Layout, Merge
from opc.compiler.frontends.python.interpreter.control.paths import Fork, Outcome, Path
from opc.compiler.frontends.python.interpreter.control.states import State
from opc.compiler.frontends.python.interpreter.values import is_own_iterator, session
from opc.dialects.attributes import Array
from opc.dialects.builder import Value
from opc.runtime.types.dtypes import BOOL


def destination(state: State) -> Hashable:
    """Paths that have the same one can go on as one."""
    if not state.positions:
        return ()
    *callers, (frame, at, following, _, split) = state.positions
    loop = frame.flow.loops.get(following)
    where = *((x.frame, x.at) for x in callers), frame, following, loop and at in loop.members
    # Paths that have each begun a loop of their own go through it apart.
    stack = (x for k, x in state.holders[id(frame)].items.items() if k < 0)
    return *where, split, *(id(x) for x in stack if is_own_iterator(x))


def grouped(found: Iterable[Path]) -> list[list[Path]]:
    groups: dict[Hashable, list[Path]] = {}
    for path in found:
        groups.setdefault(destination(path.state), []).append(path)
    return list(groups.values())


def common_fork(group: Sequence[Path]) -> Fork:
    others = [set(path.ancestors()) for path in group[1:]]
    return next(fork for fork in group[0].ancestors() if all(fork in x for x in others))


def flag_key(group: int) -> Key:
    return "group", group, Array(BOOL)


def is_taken(flags: Sequence[Value], group: int) -> Value:
    if group < len(flags):
        return flags[group]
    return functools.reduce(Value.__or__, flags).apply("bitwise_invert")


def mark(merge: Merge, groups: Sequence[Sequence[Path]]) -> None:
    """A column for each group but the last tells whether the path taken was one of its own."""
    for number, group in enumerate(groups[:-1]):
        for path in merge.flats:
            merge.set_flag(path, flag_key(number), path in group)


def finish(fork: Fork, groups: Sequence[Sequence[Path]]) -> Outcome:
    """With a state for each group."""
    merge = Merge(fork.base, fork.scope, fork.since, fork.site, list(fork.paths()))
    merge.arrays.survey(merge.paths, fork.base, {})
    merge.find_growth(groups)
    layouts = [merge.layout(group) for group in groups]
    if merge.promotes:
        session().control.prefer_numpy(fork.site)
    merge.flatten_shared(merge.paths)
    for group, layout in zip(groups, layouts, strict=True):
        merge.flatten(group, layout)
    mark(merge, groups)
    columns = paths.close(fork, merge.flats, {})
    for growth in merge.growths.values():
        growth.gather(columns)
    return reopen(merge, groups, layouts, columns)


def reopen(
    merge: Merge,
    groups: Sequence[Sequence[Path]],
    layouts: Sequence[Layout],
    columns: Mapping[Key, Value],
) -> Outcome:
    session().trace.enter(merge.scope)
    effects, states = merge.conditional_effects(columns), []
    flags = [columns[flag_key(number)] for number in range(len(groups) - 1)]
    for number, (group, layout) in enumerate(zip(groups, layouts, strict=True)):
        own = [x for entry, x in effects.items() if any(entry in y.state.deferred for y in group)]
        template = replace(group[0].state, uses=_merged_uses(group))
        # The group's arrays are aliases of the older ones only if it is the one that goes on.
        links = (link_key(x) for x, is_exact in layout.links.items() if is_exact and flags)
        gated = {key: columns[key] & is_taken(flags, number) for key in links}
        states.append(merge.state(template, layout, {**columns, **gated}, own))
    return Outcome(states, flags, merge.base.deferred)


def _merged_uses(group: Sequence[Path]) -> dict[int, int]:
    """An iterator that the paths have used differently cannot be used again."""
    keys = {key for path in group for key in path.state.uses}
    counts = {key: {path.state.uses.get(key, 0) for path in group} for key in keys}
    return {key: found.pop() if len(found) == 1 else -1 for key, found in counts.items()}
