"""The reverse sweep over a block, and over the loops, branches and checkpoints in it.

The backward pass of a body is a body too. It runs a copy of the forward one, and sweeps over that.
So a loop saves none of its temporaries, and a branch that was not taken contributes nothing at all.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from xdsl.ir import Block, Operation, SSAValue

from opc.dialects import faults
from opc.dialects.attributes import array_of
from opc.dialects.base import Backward, Op, PureOp
from opc.dialects.builder import Builder, Value
from opc.dialects.control import ControlOp, IfOp, LoopOp, make_if, make_loop, new_body, yielded
from opc.dialects.expr import ZERO, Expr
from opc.dialects.facts import Facts
from opc.dialects.function import YieldOp
from opc.dialects.indexed import GatherOp, ScatterOp
from opc.dialects.loops import building
from opc.dialects.reverse.activity import flow_of
from opc.dialects.reverse.barrier import BarrierOp
from opc.dialects.reverse.copies import Copier
from opc.dialects.reverse.cotangents import Cotangents, narrowed, overwritten
from opc.dialects.reverse.editing import iterations, liveness, prune
from opc.dialects.reverse.notes import CustomRule, Notes
from opc.dialects.reverse.saving import Rewinder, Saver, needed, row
from opc.dialects.reverse.updates import Chain, Chains, Write
from opc.dialects.sources import ConstantOp, FullOp
from opc.dialects.views import SliceOp
from opc.runtime.errors import TraceError

_Seeds = Iterable[tuple[SSAValue, Value | None]]


@dataclass(frozen=True)
class _Body:
    """The backward pass of one body, before it is pruned."""

    block: Block
    copier: Copier
    reverse: Sequence[Operation]
    """What follows the copy of the forward body, ending with the yield."""
    facts: Facts

    def chain(self, first: SSAValue, last: SSAValue, notes: Notes) -> Chain:
        """The copies of the updates between two values of the forward body."""
        return Chains(notes.rules).between(self.copier[first], self.copier[last], self.block) or ()

    def also_yield(self, value: SSAValue) -> None:
        self.reverse[-1].operands = [*yielded(self.block), value]

    def prune(self, notes: Notes) -> None:
        ops = list(self.block.ops)[:-1]
        prune(ops, liveness(ops, yielded(self.block), notes))


@dataclass(frozen=True)
class Sweep:
    sums: Cotangents
    facts: Facts
    notes: Notes
    rewinder: Rewinder
    inputs: Collection[SSAValue] = ()
    """Their sums are wanted afterwards."""

    @property
    def builder(self) -> Builder:
        return self.sums.builder

    def run(self, ops: Sequence[Operation]) -> None:
        checkpoints = self.notes.checkpoints
        for checkpoint, group in groupby(reversed(ops), lambda op: checkpoints.get(op, ())[:1]):
            part = list(group)
            if checkpoint and not any(x in self.inputs for op in part for x in op.results):
                self._checkpoint(part[::-1])
                continue
            for op in part:
                if any(result in self.sums.totals for result in op.results):
                    self.builder.location = op.location
                    self._operation(op)

    def _operation(self, op: Operation) -> None:
        if rule := self.notes.rules.get(op.results[0]):
            self._rule(rule)
            return
        totals = self.sums.totals
        grads = [totals.get(x) if x in self.inputs else totals.pop(x, None) for x in op.results]
        if self.sums.active.isdisjoint(_used(op)):
            return
        if isinstance(op, LoopOp):
            self._loop(op, grads)
        elif isinstance(op, IfOp):
            self._branch(op, grads)
        elif isinstance(op, PureOp) and not op.STOPS_GRADIENT:
            self._pure(op, grads)

    def _rule(self, rule: CustomRule) -> None:
        require_closed(rule, self.sums.active)
        outputs = self.builder.wrap(rule.outputs)
        given = [narrowed(self.sums.take(y.ssa) or y.zeros(), y.ssa) for y in outputs]
        for value, grad in zip(rule.inputs, rule.gradients(given), strict=True):
            self.sums.add(value, grad)

    def _pure(self, op: PureOp, grads: Sequence[Value | None]) -> None:
        require_built_in(op)
        builder, sums, grad = self.builder, self.sums, grads[0]
        last = builder.last
        with faults.own_work(f"the gradient of {op.name}"):
            if grad and isinstance(op, SliceOp) and sums.add_to_slice(op, grad, self.facts):
                return
            if grad and isinstance(op, GatherOp) and sums.add_to_gathered(op, grad):
                return
            if grad and sums.body and isinstance(op, ScatterOp) and op.kind.data == "set":
                found = overwritten(op, grad)
            else:
                if not isinstance(op, Write):  # That only moves a gradient, which may stay wide.
                    grads = [g and narrowed(g, y) for g, y in zip(grads, op.results, strict=True)]
                results, operands = builder.wrap(op.results), builder.wrap(op.operands)
                found = op.gradients(Backward(grads, results, operands, self.facts))
            added = [sums.add(x, g, self.facts) for x, g in zip(op.operands, found, strict=True)]
        # Rules build every operand's gradient, which keeps them simple, but few are wanted.
        kept = {total.ssa for total in added if total}
        for made in builder.inserted_after(last):
            if isinstance(made, PureOp) and made.is_unused and kept.isdisjoint(made.results):
                builder.block.erase_op(made)

    def _recompute(
        self, copier: Copier, ops: Iterable[Operation], facts: Facts
    ) -> tuple[dict[Operation, Op], Facts]:
        """The copies, and what is known after them."""
        copies, active = copier.copy(ops), self.sums.active
        active.update([new for old, new in copier.values.items() if old in active])
        for op in copies.values():
            facts = op.facts_after(facts)
        return copies, facts

    def _captured(self, op: ControlOp) -> list[SSAValue]:
        """The values from around it to which its bodies give gradients."""
        flow, active = flow_of([op], self.notes.rules), self.sums.active
        sources = {x for value in flow.keys() & active for x in flow[value]}
        return [x for x in op.captured() if x in sources and x in active]

    def _body(
        self,
        forward: Block,
        copier: Copier,
        facts: Facts,
        seeds: _Seeds,
        wanted: Sequence[SSAValue],
    ) -> _Body:
        """Fills the builder's block, which yields the gradients of `wanted`."""
        builder, block = self.builder, self.builder.block
        copies, facts = self._recompute(copier, list(forward.ops)[:-1], facts)
        last, location = builder.last, builder.location
        is_repeated = self.sums.body or isinstance(forward.parent_op(), LoopOp)
        sums = replace(self.sums, body=block if is_repeated else None, totals={})
        for value, grad in seeds:
            sums.add(copier[value], grad)
        Sweep(sums, facts, self.notes, self.rewinder).run(list(copies.values()))
        builder.location = location
        builder.insert(YieldOp.make([sums.take_wide(copier[x]).ssa for x in wanted]))
        return _Body(block, copier, list(builder.inserted_after(last))[::-1], facts)

    def _branch(self, op: IfOp, grads: Sequence[Value | None]) -> None:
        builder, notes, captured = self.builder, self.notes, self._captured(op)
        so_far = [(x, self.sums.take(x)) for x in captured]
        bodies = []
        for forward in op.bodies:
            seeds = [*so_far, *zip(yielded(forward), grads, strict=True)]
            with building(builder, new_body()):
                copier, facts = Copier(builder, notes), op.facts_in(forward, self.facts)
                bodies.append(self._body(forward, copier, facts, seeds, captured))
        with faults.own_work(f"the gradient of {op.name}"):
            arrays = self._rewind_branches(op, bodies) if self.sums.body else []
            for body in bodies:
                body.prune(notes)
        test = op.that.data if op.that else op.flag[0]
        builder.insert(made := make_if(test, bodies[0].block, bodies[1].block, at=op.location))
        for value, grad in zip(captured, builder.wrap(made.results), strict=False):
            self.sums.add(value, grad)
        self.rewinder.earlier.update(zip(made.results[len(captured) :], arrays, strict=True))

    def _rewind_branches(self, op: IfOp, bodies: Sequence[_Body]) -> list[SSAValue]:
        """The arrays whose updates the bodies repeat. They undo those, and yield the arrays too."""
        assert op.parent is not None
        chains: dict[SSAValue, list[Chain]] = {}
        for k, result in enumerate(op.results):
            if update := Chains(self.notes.rules).update(result, op.parent):
                chains[update.before] = [
                    body.chain(update.before, yielded(forward)[k], self.notes)
                    for body, forward in zip(bodies, op.bodies, strict=True)
                ]
        lives = [
            needed(list(body.block.ops), yielded(body.block), own, self.notes)
            for body, *own in zip(bodies, *chains.values(), strict=True)
        ]
        arrays = [
            array
            for array, own in chains.items()
            if any(chain and chain[0].after in live for chain, live in zip(own, lives, strict=True))
        ]
        for array in arrays:
            for body, chain, live in zip(bodies, chains[array], lives, strict=True):
                body.also_yield(array)
                self.rewinder.rewind(array, chain, body.reverse, live, body.facts)
        return arrays

    def _loop(self, op: LoopOp, grads: Sequence[Value | None]) -> None:
        builder, notes, sums = self.builder, self.notes, self.sums
        count, index = iterations(op, notes.fresh_name), notes.fresh_name(op.index.data)
        forward_index = count - 1 - Expr.of(index)
        active = [k for k, argument in enumerate(op.carried) if argument in sums.active]
        captured = self._captured(op)
        initial = [sums.take_wide(x) for x in captured]
        initial += (sums.wide(op.results[k], grads[k]) for k in active)
        wanted = [*captured, *(op.carried[k] for k in active)]
        targets = [*captured, *(op.initial[k] for k in active)]

        # The forward values are arguments at first, until it is known which of them are read.
        block = new_body(map(array_of, [*(x.ssa for x in initial), *op.carried]))
        carried = dict(zip(op.carried, block.args[len(initial) :], strict=True))
        with building(builder, block):
            ends = [*captured, *(op.following[k] for k in active)]
            seeds = list(zip(ends, builder.wrap(block.args), strict=False))
            stacks = zip(op.collected, grads[len(op.initial) :], strict=True)
            seeds += ((value, row(grad, forward_index)) for value, grad in stacks if grad)
            copier = Copier(builder, notes, dict(carried), {op.index.data: forward_index})
            body = self._body(op.block, copier, self.facts.inside({index: count}), seeds, wanted)
        saver = Saver(op, forward_index, Builder(Block(), location=op.location), self.facts, notes)
        with faults.own_work(f"the gradient of {op.name}"):
            arrays = self._load_carried(op, body, saver)

        operands = [*(x.ssa for x in initial), *arrays]
        builder.insert(made := make_loop(index, count, operands, block, at=op.location))
        for value, grad in zip(targets, builder.wrap(made.results), strict=False):
            sums.add(value, grad)
        self.rewinder.earlier.update(
            zip(made.results[len(initial) :], arrays.values(), strict=True)
        )

    def _load_carried(self, op: LoopOp, body: _Body, saver: Saver) -> Mapping[SSAValue, SSAValue]:
        """Gives the last and first versions of each array that the backward loop is to rewind."""
        assert op.parent is not None
        notes, block, builder = self.notes, body.block, saver.builder
        carried = list(zip(op.carried, op.initial, op.following, op.results, strict=False))
        updates = {x: Chains(notes.rules).update(final, op.parent) for x, _, _, final in carried}
        chains = {x: body.chain(x, following, notes) for x, _, following, _ in carried}
        live = needed(list(block.ops), yielded(block), chains.values(), notes)
        arrays: dict[SSAValue, SSAValue] = {}
        loaded: dict[SSAValue, Value] = {}
        for argument, _, _, final in carried:
            first, update = body.copier[argument], updates[argument]
            if first in live and update and saver.can_rewind(update):
                body.also_yield(first)
                self.rewinder.rewind(first, chains[argument], body.reverse, live, body.facts)
                last = Value(builder, block.insert_arg(first.type, len(block.args)))
                loaded[argument], arrays[final] = saver.rewound(update, last), update.before
        live = liveness(block.ops, yielded(block), notes)
        for argument, initial, following, _ in carried:
            first, update = body.copier[argument], updates[argument]
            if first in live and argument not in loaded:
                start = Value(builder, initial)
                if update and not any(update.bodies):
                    loaded[argument] = start.rounded()
                else:
                    loaded[argument] = saver.carried(argument, start, following)
        for load in reversed(list(builder.block.ops)):
            Builder(block, block.first_op).insert(builder.block.detach_op(load))
        for argument, value in loaded.items():
            body.copier[argument].replace_all_uses_with(value.ssa)
        body.prune(notes)
        placeholders = {body.copier[argument] for argument, *_ in carried}
        for placeholder in [x for x in block.args if x in placeholders]:
            block.erase_arg(placeholder)
        return arrays

    def _checkpoint(self, ops: Sequence[Operation]) -> None:
        """Sweeps over a copy of the operations, so that their own values need not be kept."""
        builder, notes, totals = self.builder, self.notes, self.sums.totals
        results = [x for op in ops for x in op.results]
        if not any(result in totals for result in results):
            return
        last, copier, own = builder.last, Copier(builder, notes), set(results)
        for x in dict.fromkeys(x for op in ops for x in _used(op)):
            if x not in own and not isinstance(x.owner, ConstantOp | FullOp):
                copier.values[x] = BarrierOp.of(Value(builder, x)).ssa
        copies, facts = self._recompute(copier, ops, self.facts)
        for copy in copies.values():
            notes.checkpoints[copy] = notes.checkpoints[copy][1:]
        forward = list(builder.inserted_after(last))[::-1]
        for result in results:
            if (grad := totals.pop(result, None)) is not None:
                if (shape := array_of(copier[result]).shape) != grad.shape:  # It has new names.
                    grad = grad.slice([ZERO] * grad.rank, [1] * grad.rank, shape)
                self.sums.add(copier[result], grad)
        replace(self, facts=facts).run(forward)
        # Or else fusion might put off a weight's gradient, and keep what that reads until then.
        computed = {
            op for op in builder.inserted_after(last) if not isinstance(op, Write | ControlOp)
        }
        totals |= {
            x: BarrierOp.of(total) for x, total in totals.items() if total.ssa.owner in computed
        }
        made = list(builder.inserted_after(last))[::-1]
        prune(made, liveness(made, (total.ssa for total in totals.values()), notes))


def require_closed(rule: CustomRule, active: Collection[SSAValue]) -> None:
    if any(x in active for x in rule.captured):
        raise TraceError(
            f"custom_vjp: {rule.name} closes over a value that is being differentiated, "
            "for which its rule gives no gradient; pass that value as an argument"
        )


def require_built_in(op: PureOp) -> None:
    if custom := [x.dtype for x in op.inputs if x.dtype.is_custom]:
        raise TraceError(
            f"a gradient cannot pass through the custom dtype {custom[0]}; put the part of the "
            "function that uses it under opc.custom_vjp or opc.stop_gradient"
        )


def _used(op: Operation) -> Sequence[SSAValue]:
    return (*op.operands, *op.captured()) if isinstance(op, ControlOp) else op.operands
