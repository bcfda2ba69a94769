"""The paths that traced conditions have split a function into, as a tree of unfinished branches.

A path runs on in its own arm until it comes to where another is waiting. Only then is a branch
finished, so `break`, `continue`, `return`, `and` and `or` need no rules of their own.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, SSAValue

from opc.compiler.frontends.python.interpreter.control.columns import Flat
from opc.compiler.frontends.python.interpreter.control.forms import Key, array_at
from opc.compiler.frontends.python.interpreter.control.states import State
from opc.compiler.frontends.python.interpreter.effects import Deferred
from opc.compiler.frontends.python.interpreter.values import session
from opc.compiler.frontends.python.locations import user_location
from opc.compiler.frontends.python.scopes import Scope, Test, sources_of
from opc.dialects.builder import Value
from opc.dialects.control import make_if
from opc.dialects.function import YieldOp


@dataclass(eq=False)
class Path:
    scope: Scope
    state: State
    """As it was when the path last stopped."""
    parent: Fork | None = None

    def resume(self) -> None:
        session().trace.enter(self.scope)
        self.state.restore()

    def paths(self) -> Iterator[Path]:
        yield self

    def ancestors(self) -> Iterator[Fork]:
        fork = self.parent
        while fork is not None:
            yield fork
            fork = fork.parent


@dataclass(eq=False)
class Fork:
    test: Test
    scope: Scope
    """The one that its `graph.if` will go into."""
    base: State
    site: Hashable
    since: int
    arms: list[Node]
    parent: Fork | None = None
    location: LocationAttr | None = field(default_factory=user_location)

    def paths(self) -> Iterator[Path]:
        for arm in self.arms:
            yield from arm.paths()

    def _insert(self, blocks: Sequence[Block], values: Sequence[Sequence[SSAValue]]) -> list[Value]:
        s = session()
        for block, yielded in zip(blocks, values, strict=True):
            block.add_op(YieldOp.make(yielded))
        s.trace.enter(self.scope)
        s.trace.builder.insert(op := make_if(self.test, *blocks, at=self.location))
        for result, *given in zip(op.results, *values, strict=True):
            s.trace.sources[result] = [*sources_of(self.test), *given]
        return s.trace.builder.wrap(op.results)


Node = Path | Fork


class Tree:
    def __init__(self, root: Node) -> None:
        self.root = root

    def replace(self, old: Node, new: Node) -> None:
        new.parent = old.parent
        if old.parent is None:
            self.root = new
        else:
            old.parent.arms[old.parent.arms.index(old)] = new

    def cut(self, path: Path) -> None:
        """For one that has raised. The other arm then needs no branch around it."""
        fork, t = path.parent, session().trace
        assert fork is not None
        (other,) = (arm for arm in fork.arms if arm is not path)
        fork._insert([path.scope.block if arm is path else Block() for arm in fork.arms], [[], []])
        t.absorb(other.scope)
        for entry in (x for each in other.paths() for x in each.state.deferred):
            entry.follows_failure |= entry not in fork.base.deferred
        other.scope = fork.scope
        self.replace(fork, other)


def split(test: Test, base: State, site: Hashable) -> Fork:
    """In the present scope. Each arm starts with the state `base`."""
    t = session().trace
    arms = [Path(scope, base) for scope in t.branch_bodies(test)]
    fork = Fork(test, t.scope, base, site, arms[0].scope.since, list(arms))
    arms[0].parent = arms[1].parent = fork
    return fork


class Outcome(NamedTuple):
    """Of a finished branch or loop: the states that may go on, in the present scope."""

    states: Sequence[State]
    flags: Sequence[Value]
    """Whether each is the one. The last needs none."""
    deferred: tuple[Deferred, ...]
    """What had been deferred before it."""

    def spread(self, site: Hashable) -> Node:
        """A path for each state."""
        t, (first, *others) = session().trace, self.states
        if not others:
            return Path(t.scope, first)
        fork = split(self.flags[0].ssa, replace(first, deferred=self.deferred), site)
        with t.inside(fork.arms[1].scope):
            rest = Outcome(others, self.flags[1:], self.deferred).spread(site)
        fork.arms = [Path(fork.arms[0].scope, first, fork), rest]
        rest.parent = fork
        return fork


def close(node: Node, flats: Mapping[Path, Flat], spare: Mapping[Key, Value]) -> dict[Key, Value]:
    """Finishes its branches, and gives the columns. `spare` values fill the gaps in them."""
    if isinstance(node, Path):
        return flats[node].columns
    t, sides = session().trace, [close(arm, flats, spare) for arm in node.arms]
    found, keys = {}, []
    for key in sides[0] | sides[1]:
        values = [side[key] for side in sides if key in side]
        is_cheap = len(values) == 2 or not values[0].rank
        if is_cheap and values[0].ssa is values[-1].ssa and t.sees(values[0].ssa, scope=node.scope):
            found[key] = values[0]
        else:
            keys.append(key)
    yielded = []
    for arm, side in zip(node.arms, sides, strict=True):
        t.enter(arm.scope)
        yielded.append([(side.get(key) or spare.get(key) or blank(key)).ssa for key in keys])
    blocks = [arm.scope.block for arm in node.arms]
    t.enter(node.scope)
    if keys or not all(block.is_empty for block in blocks):
        found |= zip(keys, node._insert(blocks, yielded), strict=True)
    return found


def blank(key: Key) -> Value:
    return session().trace.builder.blank(array_at(key))
