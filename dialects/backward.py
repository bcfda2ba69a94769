"""Reverse-mode differentiation: a backward pass that chains each operation's own `gradients`.

The backward pass only adds operations, and saves nothing: it reads the forward values where they
are. Whether such a value is stored or recomputed is then fusion's choice, like that for any other.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, var_operand_def, var_result_def

from opc.dialects import faults
from opc.dialects.attributes import ArrayType, array_of
from opc.dialects.base import Backward, Gradients, PureOp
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
    return isinstance(op, PureOp) and not op.STOPS_GRADIENT and any(map(_has_gradient, op.results))


def _has_gradient(value: SSAValue) -> bool:
    return array_of(value).dtype.kind in "fV"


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
        if not any(result in totals for result in op.results):
            continue
        builder.location = op.location
        if rule := rules.get(op.results[0]):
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
            grads = [totals.get(result) for result in op.results]
            at = Backward(grads, builder.wrap(op.results), builder.wrap(op.operands), facts)
            with faults.own_work(f"the gradient of {op.name}"):
                add(op.operands, op.gradients(at))
            _erase_unused(builder, last, {totals[x].ssa for x in op.operands if x in totals})
    builder.location = location
    return [totals.get(x.ssa) or x.zeros() for x in inputs]


def _dependents(
    builder: Builder, inputs: Collection[SSAValue], rules: Mapping[SSAValue, CustomRule]
) -> tuple[list[PureOp], set[SSAValue]]:
    """The operations that a gradient can pass through to the inputs, in order, and their values."""
    active, undefined, later = set(inputs), set(inputs), []
    for op in builder.inserted_after(None):
        if not undefined:
            break
        undefined.difference_update(op.results)
        later.append(op)
    ops = []
    for op in reversed(later):
        if isinstance(op, PureOp) and carries_gradient(op):
            rule = rules.get(op.results[0])
            if not active.isdisjoint((*rule.inputs, *rule.captured) if rule else op.operands):
                active.update(filter(_has_gradient, op.results))
                ops.append(op)
    return ops, active


def _erase_unused(builder: Builder, last: Operation | None, kept: set[SSAValue]) -> None:
    """Rules build every operand's gradient, which keeps them simple, but few are wanted."""
    for op in builder.inserted_after(last):
        if isinstance(op, PureOp) and op.is_unused and kept.isdisjoint(op.results):
            builder.block.erase_op(op)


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
        self.expect(all(x.dtype.kind == "f" for x in (y, *primals)), "only floats have gradients")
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
    vjps = [op for op in func.block.ops if isinstance(op, VjpOp)]
    facts = func.facts()
    for op in vjps:
        y, grad, *primals = Builder.replacing(op).wrap(op.operands)
        # Broadcasts carry on the requirement that the sizes agree on each axis.
        gradients = pull_back([(y, grad.broadcast(y.shape))], primals, facts)
        for result, found in zip(op.results, gradients, strict=True):
            result.replace_all_uses_with(found.broadcast(array_of(result).shape).alias().ssa)
        func.block.erase_op(op)


OPERATIONS = (VjpOp,)
