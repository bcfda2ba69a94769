"""An undo log for updates of any shape and number, under any loops and branches.

It lists each overwritten element with its flat index, oldest first. So rewinding is one scatter,
which needs nothing of the control flow that made the entries.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.builder import Builder, Value
from opc.dialects.control import IfOp, LoopOp
from opc.dialects.expr import ONE, ZERO, Expr, product, total
from opc.dialects.facts import Facts
from opc.dialects.loops import bound
from opc.dialects.reverse.copies import Copier
from opc.dialects.reverse.editing import carry, choose, liveness, prune
from opc.dialects.reverse.notes import Notes
from opc.dialects.reverse.updates import Chain, Chains, Update, Write, covered, through
from opc.dialects.views import ViewOp
from opc.runtime.types.dtypes import I64

_State = Sequence[SSAValue]
_Visit = Callable[[Write, Sequence[ViewOp], list[Value]], Sequence[Value]]

_LARGE = 64
"""Costs are compared for sizes from here up, at which an array's border is little of it."""


@dataclass(frozen=True)
class Journal:
    length: SSAValue
    indices: SSAValue
    elements: SSAValue

    def rewound(self, array: Value, start: Value, end: Value, notes: Notes) -> Value:
        """The array as it was before the entries from `start` to `end`."""
        indices, elements = array.builder.wrap([self.indices, self.elements])
        top = bound(end, notes.fresh_name("top"), indices.shape[0])
        count = bound(end - start, notes.fresh_name("entries"), top)
        # Newest first, so that an element that was overwritten twice ends with its oldest value.
        shape = (count, *[ONE] * (array.rank - 1))
        flat, elements = (
            x.slice([top - 1], [-1], (count,)).reshape(shape) for x in (indices, elements)
        )
        places = {}
        for axis in reversed(range(1, array.rank)):
            size = array.builder.size(array.shape[axis])
            outer = flat.apply("floor_divide", size)
            flat, places[axis] = outer, flat - outer * size
        return array.scatter("set", elements, dict(sorted({0: flat, **places}.items())))


def record(update: Update, facts: Facts, notes: Notes) -> Journal:
    """Makes a loop or a branch keep a journal of an array, as the operation itself sees that."""
    builder, array = Builder.replacing(update.op), array_of(update.result)
    capacity = _most_written([update], update, {}, Facts(facts.signed))
    if capacity is None:
        capacity = bound(_count_first(update, builder, notes), notes.fresh_name("capacity"))
    places = builder.iota(array.size).reshape(array.shape).ssa

    def append(op: Write, views: Sequence[ViewOp], state: list[Value]) -> list[Value]:
        length, *columns = state
        own, old = length.builder.wrap([places, op.operands[0]])
        entries = [covered(op, x) for x in (through(views, own), old)]
        count, end = product(entries[0].shape), bound(length, notes.fresh_name("end"))
        pairs = zip(columns, entries, strict=True)
        columns = [column.updated(x.reshape((count,)), [end], [1]) for column, x in pairs]
        return [length + length.builder.size(count), *columns]

    empty = [builder.size(ZERO), *(builder.full(0, t, (capacity,)) for t in (I64, array.dtype))]
    return Journal(*_thread(update, (), [x.ssa for x in empty], append))


def _count_first(update: Update, builder: Builder, notes: Notes) -> Value:
    """How many elements it will write, from a copy that does only what decides that."""
    last, zero = builder.last, builder.size(ZERO)
    copier = Copier(builder, notes, raises=True)
    copier.copy([update.op])
    copy = Chains(notes.rules).update(copier[update.result], builder.block)
    assert copy is not None

    def add(op: Write, _: Sequence[ViewOp], state: list[Value]) -> list[Value]:
        return [state[0] + state[0].builder.size(array_of(op.operands[1]).size)]

    (count,) = _thread(copy, (), [zero.ssa], add)
    ops = list(builder.inserted_after(last))[::-1]
    prune(ops, liveness(ops, [count], notes))
    return Value(builder, count)


def _thread(update: Update, views: Sequence[ViewOp], state: _State, visit: _Visit) -> _State:
    """Takes some values through an update. `visit` gives their next ones, before each write."""

    def along(chain: Chain, state: _State) -> _State:
        for inner in chain:
            state = _thread(inner, (*views, *inner.views), state, visit)
        return state

    op = update.op
    if isinstance(op, LoopOp):
        return carry(op, state, lambda carried: along(update.bodies[0], carried))
    if isinstance(op, IfOp):
        return choose(op, [along(chain, state) for chain in update.bodies])
    return [x.ssa for x in visit(op, views, Builder.replacing(op).wrap(state))]


def is_dense(chain: Chain, within: Update, facts: Facts) -> bool:
    """Whether a journal of these updates could be larger than a copy of the array."""
    op, signs = within.op, Facts(facts.signed)
    if array_of(within.result).size == 1:
        return True
    is_body = isinstance(op, LoopOp) and chain is within.bodies[0]
    loops = {op.index.data: op.limit} if isinstance(op, LoopOp) and is_body else {}
    if (most := _most_written(chain, within, loops, signs)) is None:
        return False
    spare = 2 * most - array_of(within.result).size
    large = Facts((), [Expr.of(name) - _LARGE for name in spare.names])
    return large.nonnegative(large.simplify(spare))


def _most_written(
    chain: Chain, within: Update, loops: Mapping[str, Expr | None], signs: Facts
) -> Expr | None:
    """A bound on the elements that are written, in the names from around `within`."""
    parts: list[Expr] = []
    for update in chain:
        op = update.op
        factors: list[Expr | None]
        if isinstance(op, LoopOp):
            inner = _most_written(
                update.bodies[0], within, {**loops, op.index.data: op.limit}, signs
            )
            factors = [op.limit and _largest(op.limit, within, loops, signs), inner]
        elif isinstance(op, IfOp):
            yes, no = (_most_written(body, within, loops, signs) for body in update.bodies)
            factors = [yes and no and signs.maximum(yes, no)]
        else:
            factors = [_largest(size, within, loops, signs) for size in op.inputs[1].shape]
        if None in factors:
            return None
        parts.append(product(filter(None, factors)))
    return total(parts)


def _largest(
    size: Expr, within: Update, loops: Mapping[str, Expr | None], signs: Facts
) -> Expr | None:
    """A bound on a size over all iterations of the loops, if the first or the last gives one."""
    for index, limit in reversed(list(loops.items())):
        if index in size.names:
            inside = signs if limit is None else signs.inside({index: limit})
            ends = [ZERO] if limit is None else [ZERO, limit - 1]
            tried = (size.substitute({index: end}) for end in ends)
            if (most := next((x for x in tried if inside.nonnegative(x - size)), None)) is None:
                return None
            size = most
    return signs.maximum(size, 0) if size.names.isdisjoint(within.inner_names()) else None
