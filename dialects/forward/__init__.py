"""Forward-mode differentiation: each operation's tangent is built right after it.

No operation has a rule for that. Its `gradients` are linear in the cotangent, so their own gradient
in the cotangent is the transpose of a transpose, which is the derivative. A loop carries its
tangents beside its values, and so keeps nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import Block, Operation, SSAValue

from opc.dialects import faults
from opc.dialects.attributes import array_of
from opc.dialects.backward import pull_back
from opc.dialects.base import Backward, Gradients, Op, PureOp
from opc.dialects.builder import Value
from opc.dialects.companions import Companions
from opc.dialects.control import ControlOp
from opc.dialects.facts import Facts
from opc.dialects.forward.linearity import is_linear
from opc.dialects.loops import building
from opc.dialects.reverse.activity import active_values, flow_of
from opc.dialects.reverse.editing import liveness, prune
from opc.dialects.reverse.notes import CustomRule, Notes
from opc.dialects.reverse.sweep import require_built_in, require_closed
from opc.runtime.errors import TraceError


def push_forward(
    ops: Sequence[Operation],
    tangents: Mapping[SSAValue, Value],
    outputs: Sequence[Value],
    facts: Facts,
    notes: Notes,
) -> list[Value]:
    """The tangent of each output, given those of some values from before the operations."""
    if not outputs:
        return []
    active = active_values(flow_of(ops, notes.rules), tangents, (y.ssa for y in outputs))
    sweep = _Tangents(outputs[0].builder, notes, dict(tangents), active)
    sweep.run(ops, facts)
    return [sweep.of(y.ssa) for y in outputs]


@dataclass
class _Tangents(Companions):
    active: Collection[SSAValue] = ()

    def default(self, value: Value) -> Value:
        return value.zeros()

    def run(self, ops: Sequence[Operation], facts: Facts) -> None:
        for op in ops:
            assert isinstance(op, Op)
            if op.results and (rule := self.notes.rules.get(op.results[0])):
                if op.results[0] is rule.outputs[-1] and self._any_active(rule.outputs):
                    with self.beside(op, after=True):
                        self._rule(rule, facts)
            elif isinstance(op, ControlOp):
                if self._any_active(op.results):
                    self.pass_on(op, self.active, facts)
            elif self._any_active(op.results) and not self.found.keys().isdisjoint(op.operands):
                assert isinstance(op, PureOp)
                require_built_in(op)
                with self.beside(op, after=True), faults.own_work(f"the tangent of {op.name}"):
                    self._linear(op) if op.is_linear else self._pure(op, op.facts_after(facts))
            facts = op.facts_after(facts)

    def _any_active(self, values: Sequence[SSAValue]) -> bool:
        return any(x in self.active for x in values)

    def _linear(self, op: PureOp) -> None:
        """Transposing twice would do, but an update would then cost its whole array."""
        operands = self.builder.wrap(op.operands)
        operands = [x if x.dtype.kind in "biu" else self.of(x.ssa) for x in operands]
        found = self.builder.remake_all(op, operands, op.arrays)
        self.found.update(zip(op.results, found, strict=True))

    def _pure(self, op: PureOp, facts: Facts) -> None:
        outputs = [y for y in op.results if y in self.active]

        def gradients(given: Sequence[Value]) -> Gradients:
            grads = dict(zip(outputs, given, strict=True))
            results, operands = self.builder.wrap(op.results), self.builder.wrap(op.operands)
            return op.gradients(
                Backward(list(map(grads.get, op.results)), results, operands, facts)
            )

        draft, tangents = self._transposed(gradients, op.operands, outputs, facts)
        ops = list(draft.ops)
        prune(ops, liveness(ops, tangents, replace(self.notes, is_last=True)))
        self._insert(draft)

    def _rule(self, rule: CustomRule, facts: Facts) -> None:
        require_closed(rule, self.active)

        def gradients(given: Sequence[Value]) -> Gradients:
            found = rule.gradients(given)
            wanted = [
                g.ssa for x, g in zip(rule.inputs, found, strict=True) if g and x in self.found
            ]
            if not is_linear(list(self.builder.block.ops), {x.ssa for x in given}, wanted):
                raise TraceError(
                    f"jvp: the backward rule of {rule.name} is not linear in its cotangent, or opc "
                    "cannot see that it is, so it defines no tangent; use opc.vjp, opc.grad or "
                    "opc.jacobian"
                )
            return found

        with self.notes.sealed(f"the backward rule of {rule.name}, which jvp transposes,"):
            draft, _ = self._transposed(gradients, rule.inputs, rule.outputs, facts)
        self._insert(draft)

    def _transposed(
        self,
        gradients: Callable[[Sequence[Value]], Gradients],
        inputs: Sequence[SSAValue],
        outputs: Sequence[SSAValue],
        facts: Facts,
    ) -> tuple[Block, list[SSAValue]]:
        """A block that computes the outputs' tangents, and those."""
        builder = self.builder
        with building(builder, draft := Block()):
            given = [builder.full(1, y.dtype, y.shape).alias() for y in builder.wrap(outputs)]
            seeds = [
                (grad.sum_to(array_of(x).shape), self.found[x])
                for x, grad in zip(inputs, gradients(given), strict=True)
                if grad and x in self.found
            ]
            tangents = pull_back(seeds, given, facts, self.notes) if seeds else []
        self.found.update(zip(outputs, tangents, strict=False))
        return draft, [x.ssa for x in tangents]

    def _insert(self, draft: Block) -> None:
        for op in list(draft.ops):
            self.builder.insert(draft.detach_op(op))
