"""Reverse-mode differentiation: one sweep that chains each operation's own `gradients`.

The sweep only adds operations, and reads the forward values where they are. Whether such a value is
stored or recomputed is then fusion's choice, like that for any other.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def

from opc.dialects.attributes import ArrayType
from opc.dialects.base import ArrayOp, Backward, Gradients
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import Condition, equal
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.runtime.errors import TraceError


@dataclass(frozen=True, eq=False)
class CustomRule:
    """Takes the place of the gradients of the operations from `inputs` to `outputs`."""

    name: str
    inputs: Sequence[SSAValue]
    outputs: Sequence[SSAValue]
    """Defined by consecutive operations."""
    captured: Collection[SSAValue]
    """What else the outputs depend on. The rule says nothing about these."""
    gradients: Callable[[Sequence[Value]], Gradients]


def carries_gradient(op: Operation) -> bool:
    """A custom dtype does, so that a gradient which reaches one is an error and not zero."""
    return isinstance(op, ArrayOp) and op.array.dtype.kind in "fV" and not op.STOPS_GRADIENT


def pull_back(
    seeds: Iterable[tuple[Value, Value]],
    inputs: Sequence[Value],
    facts: Facts,
    rules: Mapping[SSAValue, CustomRule] | None = None,
) -> list[Value]:
    """The gradient of each input, given pairs of an output and its gradient.

    It is built where the inputs' builder inserts. `rules` has each rule under each of its outputs.
    """
    if not inputs:
        return []
    builder, rules = inputs[0].builder, rules or {}
    ops, active = _dependents(builder, [x.ssa for x in inputs], rules)
    totals: dict[SSAValue, Value] = {}

    def add(values: Iterable[SSAValue], gradients: Gradients) -> None:
        for value, grad in zip(builder.wrap(values), gradients, strict=True):
            if grad is not None and value.ssa in active:
                grad = grad.sum_to(value.shape)
                totals[value.ssa] = totals[value.ssa] + grad if value.ssa in totals else grad

    for output, seed in seeds:
        add([output.ssa], [seed])
    location = builder.location
    for op in reversed(ops):
        if op.result not in totals:
            continue
        builder.location = op.location
        if rule := rules.get(op.result):
            if not active.isdisjoint(rule.captured):
                raise TraceError(
                    f"custom_vjp: {rule.name} closes over a value that is being differentiated, "
                    "for which its rule gives no gradient; pass that value as an argument"
                )
            outputs = builder.wrap(rule.outputs)
            given = [totals.pop(y.ssa) if y.ssa in totals else y.zeros() for y in outputs]
            add(rule.inputs, rule.gradients(given))
        elif custom := [x.dtype for x in op.inputs if x.dtype.is_custom]:
            raise TraceError(
                f"a gradient cannot pass through the custom dtype {custom[0]}; put the part of the "
                "function that uses it under opc.custom_vjp or opc.stop_gradient"
            )
        else:
            last = builder.last
            result, *operands = builder.wrap((op.result, *op.operands))
            add(op.operands, op.gradients(Backward(totals[op.result], result, operands, facts)))
            _erase_unused(builder, last, {totals[x].ssa for x in op.operands if x in totals})
    builder.location = location
    return [totals.get(x.ssa) or x.zeros() for x in inputs]


def _dependents(
    builder: Builder, inputs: Collection[SSAValue], rules: Mapping[SSAValue, CustomRule]
) -> tuple[list[ArrayOp], set[SSAValue]]:
    """The operations that a gradient can pass through to the inputs, in order, and their values."""
    active, undefined, later = set(inputs), set(inputs), []
    for op in builder.inserted_after(None):
        if not undefined:
            break
        undefined.difference_update(op.results)
        later.append(op)
    ops = []
    for op in reversed(later):
        if isinstance(op, ArrayOp) and carries_gradient(op) and op.result not in active:
            rule = rules.get(op.result)
            if not active.isdisjoint((*rule.inputs, *rule.captured) if rule else op.operands):
                active.add(op.result)
                ops.append(op)
    return ops, active


def _erase_unused(builder: Builder, last: Operation | None, kept: Collection[SSAValue]) -> None:
    """Rules build every operand's gradient, which keeps them simple, but few are wanted."""
    for op in builder.inserted_after(last):
        if isinstance(op, ArrayOp) and not op.result.uses and op.result not in kept:
            builder.block.erase_op(op)


@irdl_op_definition
class VjpOp(ArrayOp):
    """`graph.vjp %y, %grad, %x` is the gradient of `sum(y * grad)` in `x`, for a fixed `grad`."""

    name = "graph.vjp"
    y = operand_def(ArrayType)
    grad = operand_def(ArrayType)
    x = operand_def(ArrayType)

    def check(self) -> None:
        y, grad, x = self.inputs
        self.expect(y.dtype.kind == x.dtype.kind == "f", "only floats have gradients")
        self.expect((y.dtype, y.rank) == (grad.dtype, grad.rank), "grad must have the type of y")
        alike = (x.dtype, x.rank) == (self.array.dtype, self.array.rank)
        self.expect(alike, "the result must have the type of x")

    def requirements(self) -> Iterator[Condition]:
        y, grad, x = self.inputs
        return map(equal, (*y.shape, *x.shape), (*grad.shape, *self.array.shape))


def expand_vjps(func: FuncOp) -> None:
    """In order, so that a gradient of a gradient finds only operations that have rules."""
    vjps = [op for op in func.block.ops if isinstance(op, VjpOp)]
    facts = func.facts()
    for op in vjps:
        builder = Builder.replacing(op)
        y, grad, x = builder.wrap(op.operands)
        # Broadcasts carry on the requirement that the sizes agree on each axis.
        (found,) = pull_back([(y, grad.broadcast(y.shape))], [x], facts)
        op.result.replace_all_uses_with(found.broadcast(op.array.shape).alias().ssa)
        func.block.erase_op(op)


OPERATIONS = (VjpOp,)
