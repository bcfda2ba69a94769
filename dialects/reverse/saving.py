"""Gives each backward iteration the values that the forward one was carrying.

Only those that it reads are kept. One that is updated in parts is not kept whole: the loop logs
what it overwrites, and the backward loop carries the array and undoes the updates. Each old version
is then dead once the next is made, so that the passes can update in place in both directions.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Operation, OpResult, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.builder import Builder, Value
from opc.dialects.control import LoopOp
from opc.dialects.expr import ONE, ZERO, Expr, apply
from opc.dialects.facts import Facts
from opc.dialects.loops import bound
from opc.dialects.reverse import journal
from opc.dialects.reverse.editing import Live, collect, liveness
from opc.dialects.reverse.notes import Notes
from opc.dialects.reverse.updates import Chain, Chains, Update, Write, covered, restored, through
from opc.dialects.views import ReshapeOp


def row(stack: Value, index: Expr) -> Value:
    return stack.narrow(0, index, ONE).reshape(stack.shape[1:])


@dataclass(frozen=True)
class Saver:
    """Makes a forward loop save values, and builds what loads them in the backward one."""

    loop: LoopOp
    index: Expr
    """Of the forward iteration, in the backward body's names."""
    builder: Builder
    facts: Facts
    notes: Notes

    def saved(self, value: SSAValue) -> Value:
        """What a value was in that iteration."""
        if not self.loop.is_ancestor(value.owner):
            return Value(self.builder, value)
        return row(Value(self.builder, collect(self.loop, value, self.facts)), self.index)

    def carried(self, argument: SSAValue, initial: Value, following: SSAValue) -> Value:
        """As `saved`. If the loop collects each next value anyway, it need not collect this too."""
        for value in self.loop.collected:
            is_reshaped = isinstance(op := value.owner, ReshapeOp) and op.source is following
            if value is following or (is_reshaped and value not in self.notes.rules):
                stack = Value(self.builder, collect(self.loop, value, self.facts))
                previous = row(stack, apply("max", self.index - 1, ZERO)).reshape(initial.shape)
                is_first = self.builder.size(self.index).apply("equal", 0)
                return is_first.where(initial.rounded(), previous)
        return self.saved(argument)

    def can_rewind(self, update: Update) -> bool:
        (chain,) = update.bodies
        return bool(chain) and (
            _is_regular(update) or not journal.is_dense(chain, update, self.facts)
        )

    def rewound(self, update: Update, array: Value) -> Value:
        """The array at the start of that iteration, given it at the end."""
        if not _is_regular(update):
            log = journal.record(update, self.facts, self.notes)
            assert isinstance(log.length, OpResult)
            k = log.length.index
            start, end = map(self.saved, (self.loop.carried[k], self.loop.following[k]))
            return log.rewound(array, start, end, self.notes)
        for inner in reversed(update.bodies[0]):
            op = inner.op
            assert isinstance(op, Write)
            forward = Builder.replacing(op)
            old = self.saved(covered(op, Value(forward, op.operands[0])).ssa)
            indices = list(map(self.saved, op.operands[2:]))
            used = {name for size in op.expressions() for name in size.names}
            names = {self.loop.index.data: self.index}
            for name in sorted(used & update.inner_names() - names.keys()):
                value = self.saved(forward.size(Expr.of(name)).ssa)
                names[name] = bound(value, self.notes.fresh_name(name))
            array = restored(op, through(inner.views, array), old, indices, names)
            array = through(inner.back, array)
        return array


def _is_regular(loop: Update) -> bool:
    """Whether each iteration overwrites parts of the same shapes, which it can then collect."""
    names = loop.inner_names()
    for update in loop.bodies[0]:
        if not isinstance(update.op, Write):
            return False
        values = *update.op.operands, *(view.result for view in update.views)
        if any(size.names & names for value in values for size in array_of(value).shape):
            return False
    return True


def needed(
    ops: Sequence[Operation], roots: Iterable[SSAValue], chains: Iterable[Chain], notes: Notes
) -> Live:
    """As `liveness`, except that an update is needed whole or not at all."""
    roots, pending = list(roots), [update for chain in chains for update in chain]
    while True:
        live = liveness(ops, roots, notes)
        begun = (u for u in pending if any(inner.result in live for inner in u.nested()))
        if not (unfinished := [update.after for update in begun if update.after not in live]):
            return live
        roots += unfinished


@dataclass(frozen=True)
class Rewinder:
    """Undoes each update that a backward body has repeated, before an older version is read."""

    notes: Notes
    earlier: dict[SSAValue, SSAValue] = field(default_factory=dict)
    """The results of backward loops and branches that are arrays rewound to these versions."""

    def rewind(
        self, first: SSAValue, chain: Chain, ops: Sequence[Operation], live: Live, facts: Facts
    ) -> None:
        """`ops` follow the chain, and the last of them reads `first`."""
        updates = [update for update in chain if update.after in live]
        versions = [first, *(update.after for update in updates)]
        state, chains = versions[-1], Chains(self.notes.rules)
        for op in ops:
            reads = _reads(op, versions, chains) if op in live or op is ops[-1] else {}
            if not reads:
                continue
            while versions[-1] not in reads:
                versions.pop()
                array = Value(Builder.replacing(op), state)
                state = self._undo(updates[len(versions) - 1], array, facts)
            for user, position in reads[versions[-1]]:
                user.operands[position] = state
            for result in op.results:
                if (version := self.earlier.get(result)) in versions:
                    del versions[versions.index(version) + 1 :]
                    state = result

    def _undo(self, update: Update, array: Value, facts: Facts) -> SSAValue:
        op, builder = update.op, array.builder
        if isinstance(op, Write):
            old = covered(op, Value(Builder.replacing(op), op.operands[0]))
            indices = builder.wrap(op.operands[2:])
            array = restored(op, through(update.views, array), old, indices, {})
        elif not any(update.bodies):
            return array.ssa
        elif journal.is_dense([update], update, facts):
            return update.before
        else:
            log = journal.record(update, facts, self.notes)
            start, end = builder.size(ZERO), Value(builder, log.length)
            array = log.rewound(through(update.views, array), start, end, self.notes)
        return through(update.back, array).ssa


def _reads(
    op: Operation, values: Sequence[SSAValue], chains: Chains
) -> Mapping[SSAValue, Sequence[tuple[Operation, int]]]:
    """Where an operation or its bodies have each of the values as an operand."""
    found: dict[SSAValue, list[tuple[Operation, int]]] = {}
    for user in op.walk():
        for position, operand in enumerate(user.operands):
            if (value := chains.unaliased(operand)) in values:
                found.setdefault(value, []).append((user, position))
    return found
