"""Gated linear units: one half of an axis times an activation of the other, and their gradients."""

from __future__ import annotations

import operator
from abc import ABC
from collections.abc import Iterator, Sequence
from typing import ClassVar, TypeVar

import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def

from opc.dialects.attributes import ArrayType, Flag, Int, Text
from opc.dialects.base import Backward, Gradients, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.builder import Value
from opc.dialects.expr import Condition
from opc.dialects.nn.activations import GELU, GELU_TANH, RELU, SIGMOID, SILU, Activation, Multiply
from opc.dialects.nn.base import NamedOp, Numbers, same
from opc.dialects.nn.halves import Halves

T = TypeVar("T")
GATES = ("first", "second")


class _GatedOp(NamedOp, ABC):
    """An operator on an array whose two halves along `axis` are values and gates."""

    axis = prop_def(Int)

    def activation(self) -> Activation:
        raise NotImplementedError

    def halves(self) -> Halves:
        return Halves(self.axis.data, interleaved=False)

    def ordered(self, pair: Sequence[T]) -> Sequence[T]:
        """Takes the halves to (value, gate), and back."""
        return pair

    def check(self) -> None:
        super().check()
        self.check_axes([self.axis.data])

    def batched(self, at: Batch) -> Batched:
        return at.along(self)


class _ForwardOp(_GatedOp, ABC):
    x = operand_def(ArrayType)
    BACKWARD: ClassVar[type[BackwardOp]]

    def requirements(self) -> Iterator[Condition]:
        return same(self.inputs[0].shape, self.halves().doubled(self.array.shape))

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        value, gate = self.ordered(self.halves().numpy_split(*operands))
        return value * self.activation().numpy(gate)  # type: ignore[no-any-return]

    def decompose(self, *operands: Value) -> Value:
        half = self.array.shape[self.axis.data]
        value, gate = self.ordered(self.halves().split(operands[0], half))
        return value * self.activation().build(gate)

    def gradients(self, at: Backward) -> Gradients:
        same_options = {key: getattr(self, key).data for key in self.properties}
        operands = [at.grad, *at.operands]
        return [
            at.grad.builder.make(
                self.BACKWARD, operands, self.inputs[0], chain=True, **same_options
            )
        ]


class BackwardOp(_GatedOp, ABC):
    """With `chain`, it is 0 wherever `grad` is, as a gradient must be."""

    grad = operand_def(ArrayType)
    x = operand_def(ArrayType)
    chain = opt_prop_def(Flag)

    @property
    def since(self) -> int:
        return 3 if self.chain else 1

    def requirements(self) -> Iterator[Condition]:
        grad, x = self.inputs
        yield from same(x.shape, self.halves().doubled(grad.shape))
        yield from same(x.shape, self.array.shape)

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        (grad, x), activation = operands, self.activation()
        value, gate = self.ordered(self.halves().numpy_split(x))
        both = [grad * activation.numpy(gate), grad * value * activation.numpy_slope(gate)]
        if self.chain:
            both = [np.where(grad == 0, 0, y) for y in both]
        return self.halves().numpy_join(*self.ordered(both))

    def decompose(self, *operands: Value) -> Value:
        if not self.chain:
            return self._joined(*operands, times=operator.mul)
        counts = operands[0].apply("not_equal", 0)  # One test serves for all the steps.
        return self._joined(*operands, times=lambda a, b: counts.where(a * b, 0))

    def differentiable(self, *operands: Value) -> Sequence[Value]:
        return [self._joined(*operands, times=Value.times)]

    def _joined(self, grad: Value, x: Value, *, times: Multiply) -> Value:
        value, gate = self.ordered(self.halves().split(x, grad.shape[self.axis.data]))
        return self.halves().join(*self.ordered(self.to_value_and_gate(grad, value, gate, times)))

    def to_value_and_gate(
        self, grad: Value, value: Value, gate: Value, times: Multiply
    ) -> list[Value]:
        activation = self.activation()
        to_value = times(grad, activation.build(gate))
        return [to_value, activation.chain(times(grad, value), gate, times)]


class _Glu(_GatedOp, ABC):
    def activation(self) -> Activation:
        return SIGMOID


class _ConfigurableGatedOp(_GatedOp, ABC):
    """Models differ in which half is the gate, and in how the halves are laid out."""

    gate = prop_def(Text)
    interleaved = opt_prop_def(Flag)

    def halves(self) -> Halves:
        return Halves(self.axis.data, self.interleaved is not None)

    def ordered(self, pair: Sequence[T]) -> Sequence[T]:
        return pair[::-1] if self.gate.data == "first" else pair

    def check(self) -> None:
        super().check()
        self.expect(self.gate.data in GATES, 'the gate is "first" or "second"')


class _Swiglu(_ConfigurableGatedOp, ABC):
    def activation(self) -> Activation:
        return SILU


class _Reglu(_ConfigurableGatedOp, ABC):
    def activation(self) -> Activation:
        return RELU


class _Geglu(_ConfigurableGatedOp, ABC):
    tanh = opt_prop_def(Flag)

    def activation(self) -> Activation:
        return GELU_TANH if self.tanh else GELU


@irdl_op_definition
class GluBackwardOp(_Glu, BackwardOp):
    name = "nn.glu_backward"

    def to_value_and_gate(
        self, grad: Value, value: Value, gate: Value, times: Multiply
    ) -> list[Value]:
        s = SIGMOID.build(gate)
        to_value = times(grad, s)
        return [to_value, times(times(to_value, value), 1 - s)]


@irdl_op_definition
class GluOp(_Glu, _ForwardOp):
    name = "nn.glu"
    BACKWARD: ClassVar[type[BackwardOp]] = GluBackwardOp


@irdl_op_definition
class SwigluBackwardOp(_Swiglu, BackwardOp):
    name = "nn.swiglu_backward"


@irdl_op_definition
class SwigluOp(_Swiglu, _ForwardOp):
    name = "nn.swiglu"
    BACKWARD: ClassVar[type[BackwardOp]] = SwigluBackwardOp


@irdl_op_definition
class RegluBackwardOp(_Reglu, BackwardOp):
    name = "nn.reglu_backward"


@irdl_op_definition
class RegluOp(_Reglu, _ForwardOp):
    name = "nn.reglu"
    BACKWARD: ClassVar[type[BackwardOp]] = RegluBackwardOp


@irdl_op_definition
class GegluBackwardOp(_Geglu, BackwardOp):
    name = "nn.geglu_backward"


@irdl_op_definition
class GegluOp(_Geglu, _ForwardOp):
    name = "nn.geglu"
    BACKWARD: ClassVar[type[BackwardOp]] = GegluBackwardOp


OPERATIONS = tuple(
    kind for forward in (GluOp, SwigluOp, RegluOp, GegluOp) for kind in (forward, forward.BACKWARD)
)
