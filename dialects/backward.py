"""Reverse-mode differentiation: a backward pass that chains each operation's own `gradients`.

Outside loops it saves nothing, and reads the forward values where they are. Whether such a value is
stored or recomputed is then fusion's choice, like that for any other. A loop is given more results,
which hold what its backward pass reads. `reverse/` has the parts.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, var_operand_def, var_result_def

from opc.dialects.attributes import ArrayType, array_of
from opc.dialects.base import PureOp, statements
from opc.dialects.builder import Builder, Value
from opc.dialects.control import BindOp, ControlOp, with_facts
from opc.dialects.expr import Condition, equal
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp, fresh_names
from opc.dialects.reverse.activity import active_values, flow_of
from opc.dialects.reverse.barrier import BarrierOp
from opc.dialects.reverse.cotangents import Cotangents, narrowed
from opc.dialects.reverse.notes import Notes
from opc.dialects.reverse.peaks import cancelled_peaks
from opc.dialects.reverse.saving import Rewinder
from opc.dialects.reverse.sweep import Sweep
from opc.dialects.reverse.windows import narrow_updates


def pull_back(
    seeds: Sequence[tuple[Value, Value]],
    inputs: Sequence[Value],
    facts: Facts,
    notes: Notes | None = None,
) -> list[Value]:
    """The gradient of each input, given pairs of an output and its gradient.

    It is built where the inputs' builder inserts. If that is in a loop, what the loop carries is
    held fixed.
    """
    if not inputs:
        return []
    builder, wanted = inputs[0].builder, {x.ssa for x in inputs}
    notes, ops = notes or Notes(fresh_names(builder.block)), _since(builder, wanted)
    for op in ops:
        if isinstance(op, BindOp):
            facts = op.facts_after(facts)
        elif isinstance(op, ControlOp):
            narrow_updates(op, facts, notes.rules)
    flow, outputs = flow_of(ops, notes.rules), [y.ssa for y, _ in seeds]
    for peak in list(cancelled_peaks(flow, outputs, notes.rules)):
        del flow[peak]
    active = active_values(flow, wanted, outputs)
    sums, location = Cotangents(builder, active, notes.rules), builder.location
    for output, seed in seeds:
        sums.add(output.ssa, seed)
    Sweep(sums, facts, notes, Rewinder(notes), wanted).run(ops)
    builder.location = location
    return [narrowed(sums.totals.get(x.ssa) or x.zeros(), x.ssa) for x in inputs]


def _since(builder: Builder, inputs: Iterable[SSAValue]) -> list[Operation]:
    """The operations from the first input's on, in the builder's block and in those around it."""
    block, op = builder.block, builder.last
    undefined, ops = set(inputs), []
    while undefined:
        if op is not None:
            undefined.difference_update(op.results)
            ops.append(op)
            op = op.prev_op
            continue
        undefined.difference_update(block.args)
        if (parent := block.parent_op()) and parent.parent:
            block, op = parent.parent, parent.prev_op
        elif undefined:
            block = _innermost(undefined)
            op = block.last_op
    return ops[::-1]


def _innermost(values: Collection[SSAValue]) -> Block:
    """A body that is still being traced has no parent. One trace's inputs are all in one block."""
    owner = next(iter(values)).owner
    block = owner if isinstance(owner, Block) else owner.parent
    assert block is not None
    return block


@irdl_op_definition
class VjpOp(PureOp):
    """`graph.vjp %y, %grad, %x, %w` is the gradient of `sum(y * grad)` in each of `x` and `w`.

    `grad` is held fixed.
    """

    name = "graph.vjp"
    y = operand_def(ArrayType)
    grad = operand_def(ArrayType)
    primals = var_operand_def(ArrayType)
    found = var_result_def(ArrayType)

    @property
    def since(self) -> int:
        return 1 if len(self.results) == 1 else 2

    def check(self) -> None:
        y, grad, *primals = self.inputs
        self.expect(0 < len(primals) == len(self.results), "it gives one result for each x")
        self.expect(all(x.dtype.is_inexact for x in (y, *primals)), "integers have no gradients")
        self.expect((y.dtype, y.rank) == (grad.dtype, grad.rank), "grad must have the type of y")
        for x, result in zip(primals, self.arrays, strict=True):
            alike = (x.dtype, x.rank) == (result.dtype, result.rank)
            self.expect(alike, "the result must have the type of x")

    def requirements(self) -> Iterator[Condition]:
        y, grad, *primals = self.inputs
        for a, b in zip((y, *primals), (grad, *self.arrays), strict=True):
            yield from map(equal, a.shape, b.shape)


def expand_vjps(func: FuncOp) -> None:
    """In order, so that a gradient of a gradient finds only operations that have rules."""
    if not any(isinstance(op, VjpOp) for op in statements(func.block)):
        return
    vjps = [pair for pair in with_facts(func.block, func.facts()) if isinstance(pair[0], VjpOp)]
    for op, facts in vjps:
        y, grad, *primals = Builder.replacing(op).wrap(op.operands)
        # Broadcasts carry on the requirement that the sizes agree on each axis.
        gradients = pull_back([(y, grad.broadcast(y.shape))], primals, facts)
        for result, found in zip(op.results, gradients, strict=True):
            result.replace_all_uses_with(found.broadcast(array_of(result).shape).alias().ssa)
        y.builder.block.erase_op(op)


OPERATIONS = (VjpOp, BarrierOp)
