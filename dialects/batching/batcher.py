"""Replaces what varies between the members of a batch with operations on all of them.

A mapped value has the batch along its first axis. What every member shares is left as it is, and
so is computed once. An operation that has no rule, or that diverges, goes into a loop over the
batch, which the passes make a parallel axis.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def

from opc.dialects import faults
from opc.dialects.attributes import Array, ArrayType
from opc.dialects.base import ArrayOp, Gradients, Op, PureOp
from opc.dialects.batch import Batch
from opc.dialects.batching.variation import Variation, checks_flag, names_in
from opc.dialects.builder import Value
from opc.dialects.companions import Companions
from opc.dialects.control import ControlOp, make_loop, new_body
from opc.dialects.expr import ZERO, Expr
from opc.dialects.facts import Facts
from opc.dialects.function import YieldOp
from opc.dialects.loops import building
from opc.dialects.reverse.copies import Copier
from opc.dialects.reverse.editing import keep_results
from opc.dialects.reverse.notes import CustomRule
from opc.dialects.reverse.saving import row
from opc.runtime.errors import ShapeError
from opc.runtime.types.dtypes import U8


@irdl_op_definition
class _MemberOp(ArrayOp):
    """Any one row of its operand. It is in no dialect, since batching removes it."""

    name = "batch.member"
    batch = operand_def(ArrayType)


@dataclass
class _MemberCopier(Copier):
    """Copies into a loop over the batch, where a mapped value from outside is one of its rows."""

    mapped: Mapping[SSAValue, Value] = field(default_factory=dict)
    index: Expr = ZERO

    def __getitem__(self, value: SSAValue) -> SSAValue:
        if value in self.values or value not in self.mapped:
            return super().__getitem__(value)
        return row(self.mapped[value], self.index).ssa


@dataclass(kw_only=True)
class Batcher(Companions):
    """Make the members, build with them, and then `finish`."""

    size: Expr
    _varying: Variation = field(init=False)

    def __post_init__(self) -> None:
        self._start = self.builder.last

    def member(self, batch: Value) -> Value:
        member = self.builder.make(_MemberOp, [batch], Array(batch.dtype, batch.shape[1:]))
        self.found[member.ssa] = batch
        return member

    def finish(self, outputs: Iterable[Value] = ()) -> None:
        """Batches all that has been built. `of` then gives the batch of each output."""
        ops = list(self.builder.inserted_after(self._start))[::-1]
        with faults.own_work("vmap"):
            self._varying = Variation(ops, self.found, self.notes.rules)
            self.run(ops, Facts())
        if any(self._varying.is_ragged(y.ssa) for y in outputs):
            raise ShapeError(
                "vmap: the shape of a result depends on values that differ across the batch; pad "
                "it to one shape, as with np.where, or reduce it"
            )

    def default(self, value: Value) -> Value:
        return value.broadcast((self.size, *value.shape))

    def of_stack(self, stack: Value) -> Value:
        return stack.transpose([1, 0, *range(2, stack.rank)])

    def run(self, ops: Sequence[Operation], facts: Facts) -> None:
        varying, ends, end = self._varying, self._last_uses(ops), -1
        together: list[Operation] = []
        for position, op in enumerate(ops):
            assert isinstance(op, Op)
            if varying.touches(op) and (together or op in varying):
                # Whatever uses a name that differs is in the same loop, with all that is between.
                varying.diverge(op)
                together.append(op)
                end = max([end, *(ends.get(name, end) for name in op.defines())])
            elif varying.touches(op):
                self._batch(op, facts)
            if together and position >= end:
                self._one_by_one(together)
                together = []

    def _last_uses(self, ops: Sequence[Operation]) -> dict[str, int]:
        """Where each name is last needed. A custom rule may need any that is in scope for it."""
        ends: dict[str, int] = {}
        for position, op in enumerate(ops):
            for inner in (x for x in op.walk() if isinstance(x, Op)):
                has_rule = any(x in self.notes.rules for x in inner.results)
                ends.update(dict.fromkeys([*ends] * has_rule + [*names_in(inner)], position))
            ends.update(dict.fromkeys(op.defines() if isinstance(op, Op) else (), position))
        return ends

    def _batch(self, op: Op, facts: Facts) -> None:
        if checks_flag(op):
            with self.beside(op, after=False):
                least = self.of(op.operands[0]).cast(U8).reduce("min", [0])
                op.operands = [least.reshape(()).apply("not_equal", 0).ssa]
            return
        if isinstance(op, ControlOp):
            self.pass_on(op, self._varying, facts)
            keep_results(op, [x not in self._varying for x in op.results])
            return
        assert isinstance(op, PureOp)
        if not isinstance(op, _MemberOp) and not self._apply_rule(op):
            self._one_by_one([op])
            return
        if (rule := self.notes.rules.get(op.results[0])) and op.results[0] is rule.outputs[-1]:
            batched = self._batched_rule(rule)
            self.notes.rules.update(dict.fromkeys(batched.outputs, batched))
        _remove(op)

    def _apply_rule(self, op: PureOp) -> bool:
        """Whether it has one for these operands."""
        operands = [self.found.get(x) or Value(self.builder, x) for x in op.operands]
        with self.beside(op, after=False):
            found = op.batched(Batch(self.size, operands, [x in self.found for x in op.operands]))
            for result, array, batch in zip(op.results, op.arrays, found or (), strict=False):
                self.found[result] = batch.broadcast((self.size, *array.shape))
        return found is not None

    def _one_by_one(self, ops: Sequence[Operation]) -> None:
        """In a loop over the batch, which collects every result that it can."""
        builder, index = self.builder, self.notes.fresh_name("member")
        copier = _MemberCopier(builder, self.notes, raises=True, mapped=self.found)
        copier.index = Expr.of(index)
        results = [x for op in ops for x in op.results if not self._varying.is_ragged(x)]
        with self.beside(ops[-1], after=False):
            with building(builder, body := new_body()):
                self._import(ops, copier)
                copier.copy(ops)
                builder.insert(YieldOp.make([copier[x] for x in results]))
            builder.insert(loop := make_loop(index, self.size, (), body, at=ops[0].location))
        self.found.update(zip(results, builder.wrap(loop.results), strict=True))
        for op in ops:
            _remove(op)

    def _import(self, ops: Sequence[Operation], copier: Copier) -> None:
        """Gives the body one value for each from outside that a gradient may have to reach."""
        own = {x for op in ops for x in op.results}
        rules = [self.notes.rules[x] for op in ops for x in op.results if x in self.notes.rules]
        ruled = [x for rule in rules for x in rule.inputs if x not in own]
        used = (x for op in ops for inner in op.walk() for x in inner.operands)
        for x in dict.fromkeys([*used, *ruled]):
            if x in self.found:
                copier.values[x] = copier[x]
            elif x in ruled:  # No operation in the body need use it.
                copier.values[x] = Value(self.builder, x).alias().ssa

    def _batched_rule(self, rule: CustomRule) -> CustomRule:
        """A rule knows only one member's values. So what it builds is batched in turn."""

        def gradients(given: Sequence[Value]) -> Gradients:
            batcher = Batcher(self.builder, self.notes, dict(self.found), size=self.size)
            with self.notes.sealed(f"the backward rule of {rule.name}, under vmap,"):
                found = rule.gradients(list(map(batcher.member, given)))
            batcher.finish(filter(None, found))
            # That of a shared input keeps the batch's axis, over which the caller sums.
            return [grad and batcher.of(grad.ssa) for grad in found]

        inputs, outputs, captured, saved = (
            [self.found[x].ssa if x in self.found else x for x in values]
            for values in (rule.inputs, rule.outputs, rule.captured, rule.saved)
        )
        return CustomRule(rule.name, inputs, outputs, captured, gradients, saved)


def _remove(op: Operation) -> None:
    """Its results stay usable as keys, and by a custom rule that is yet to be traced."""
    assert op.parent is not None
    op.parent.detach_op(op).drop_all_references()
