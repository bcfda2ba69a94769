"""Finds where a value is an earlier one with some parts overwritten."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import Block, OpResult, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import Op
from opc.dialects.builder import Value
from opc.dialects.control import IfOp, LoopOp, RaiseOp, yielded
from opc.dialects.elementwise import CastOp
from opc.dialects.expr import Expr
from opc.dialects.indexed import ScatterOp
from opc.dialects.reverse.barrier import BarrierOp
from opc.dialects.views import ReshapeOp, TransposeOp, UpdateSliceOp, ViewOp

Write = UpdateSliceOp | ScatterOp
Rearrangement = ReshapeOp | TransposeOp | BarrierOp
"""The views that show each element once."""


@dataclass(frozen=True)
class Update:
    """One link of a chain: `after` is `back(op(views(before)))`, where `back` undoes `views`."""

    before: SSAValue
    views: Sequence[ViewOp]
    op: Write | LoopOp | IfOp
    result: SSAValue
    back: Sequence[ViewOp]
    after: SSAValue
    bodies: Sequence[Chain]
    """What each body of a loop or a branch does to the array."""

    def nested(self) -> Iterator[Update]:
        """Itself, and those in its bodies."""
        yield self
        for update in (update for chain in self.bodies for update in chain):
            yield from update.nested()

    def inner_names(self) -> set[str]:
        """Those that are defined in the operation."""
        return {own.name for op in self.op.walk() if isinstance(op, Op) for own in op.ranges()}


Chain = Sequence[Update]


@dataclass(frozen=True)
class Chains:
    opaque: Container[SSAValue]
    """The outputs of custom rules. To a gradient they are not the values that they copy."""

    def between(self, first: SSAValue, last: SSAValue, block: Block) -> Chain | None:
        """The updates in the block that make `last` from `first`, if updates do."""
        start, chain = self._leading_to(last, block)
        return chain if start is first else None

    def _leading_to(self, last: SSAValue, block: Block) -> tuple[SSAValue, Chain]:
        value, chain = self.unaliased(last), []
        while update := self.update(value, block):
            chain.append(update)
            value = update.before
        return value, chain[::-1]

    def unaliased(self, value: SSAValue) -> SSAValue:
        while value not in self.opaque and _is_alias(value):
            assert isinstance(value, OpResult)
            value = value.op.operands[0]
        return value

    def update(self, after: SSAValue, block: Block) -> Update | None:
        result, back = after, list[ViewOp]()
        while result not in self.opaque and isinstance(view := result.owner, Rearrangement):
            back.insert(0, view)
            result = self.unaliased(view.source)
        op = result.owner
        if not isinstance(op, Write | LoopOp | IfOp) or op.parent is not block:
            return None
        if (found := self._source(op, result)) is None:
            return None
        before, views = self.unaliased(found[0]), list[ViewOp]()
        for inverse in back:
            if not isinstance(view := before.owner, Rearrangement) or not _undoes(inverse, view):
                return None
            views.insert(0, view)
            before = self.unaliased(view.source)
        return Update(before, views, op, result, back, after, found[1])

    def _source(
        self, op: Write | LoopOp | IfOp, result: SSAValue
    ) -> tuple[SSAValue, Sequence[Chain]] | None:
        assert isinstance(result, OpResult)
        k = result.index
        if isinstance(op, LoopOp):
            if k >= len(op.initial):
                return None
            chain = self.between(op.carried[k], op.following[k], op.block)
            return None if chain is None else (op.initial[k], [chain])
        if isinstance(op, IfOp):
            ends = [
                (None, ()) if _raises(body) else self._leading_to(yielded(body)[k], body)
                for body in op.bodies
            ]
            match list({start for start, _ in ends if start}):
                case [start] if not op.is_ancestor(start.owner):
                    return start, [chain for _, chain in ends]
            return None
        is_partial = op.array.rank and array_of(op.operands[0]) == op.array
        return (op.operands[0], ()) if is_partial else None


def _raises(body: Block) -> bool:
    return any(isinstance(op, RaiseOp) for op in body.ops)


def _is_alias(value: SSAValue) -> bool:
    op = value.owner
    if not isinstance(op, ReshapeOp | BarrierOp | CastOp) or op.inputs[0] != op.array:
        return False
    # A cast rounds a 16-bit float that was computed, and so changes nothing in any other.
    return not isinstance(op, CastOp) or isinstance(op.args[0].owner, Block | Write | LoopOp | IfOp)


def _undoes(inverse: ViewOp, view: ViewOp) -> bool:
    if type(inverse) is not type(view) or inverse.array != view.inputs[0]:
        return False
    if isinstance(inverse, TransposeOp) and isinstance(view, TransposeOp):
        return all(view.axes.data[axis] == k for k, axis in enumerate(inverse.axes.data))
    return True


def through(views: Iterable[ViewOp], array: Value) -> Value:
    """The same views of another array, which may have another dtype."""
    for view in views:
        if isinstance(view, TransposeOp):
            array = array.transpose(view.axes.data)
        else:
            array = array.reshape(view.array.shape)
    return array


def covered(op: Write, array: Value) -> Value:
    """The elements of an array at the places that the operation writes."""
    operands = array.builder.wrap(op.operands)
    if isinstance(op, ScatterOp):
        return array.gather(op.by_axis(operands))
    return array.slice(op.start.data, op.step.data, operands[1].shape)


def restored(
    op: Write, array: Value, old: Value, indices: Sequence[Value], names: Mapping[str, Expr]
) -> Value:
    """With what `covered` gave back in its place, as these indices and names describe it."""
    if isinstance(op, ScatterOp):
        return array.scatter("set", old, op.by_axis(indices))
    return array.updated(old, [start.substitute(names) for start in op.start.data], op.step.data)
