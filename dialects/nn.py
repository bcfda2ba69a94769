"""The `nn` dialect: named operators, each with its rules, meaning and decomposition."""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Dialect
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from opc.dialects.attributes import ArrayType, Int
from opc.dialects.base import ArrayOp, Sizes
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ZERO, Condition, Expr, Shape, equal


class NamedOp(ArrayOp, ABC):
    """An operator on floats that the `decompose` pass replaces with `graph` primitives."""

    def decompose(self, *operands: Value) -> Value:
        raise NotImplementedError

    def check(self) -> None:
        self.expect(self.array.dtype.kind == "f", "it is defined for floats")
        alike = all((x.dtype, x.rank) == (self.array.dtype, self.array.rank) for x in self.inputs)
        self.expect(alike, "the dtypes and ranks must agree")


def _same(a: Shape, b: Shape) -> Iterator[Condition]:
    return map(equal, a, b)


def _sigmoid(x: Value) -> Value:
    return 1 / (1 + (-x).apply("exp"))


def _numpy_sigmoid(x: NDArray[Any]) -> NDArray[Any]:
    return 1 / (1 + np.exp(-x))  # type: ignore[no-any-return]


@irdl_op_definition
class SigmoidOp(NamedOp):
    name = "nn.sigmoid"
    x = operand_def(ArrayType)

    def requirements(self) -> Iterator[Condition]:
        return _same(self.inputs[0].shape, self.array.shape)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        return _numpy_sigmoid(*operands)

    def decompose(self, *operands: Value) -> Value:
        return _sigmoid(*operands)


class _GatedOp(NamedOp, ABC):
    """An operator on an array whose two halves along `axis` are values and gates."""

    axis = prop_def(Int)

    def check(self) -> None:
        super().check()
        self.expect(0 <= self.axis.data < self.array.rank, "the axis is out of range")

    def doubled(self, half: Shape) -> Shape:
        return with_size(half, self.axis.data, 2 * half[self.axis.data])

    def halves(self, x: Value, half: Expr) -> tuple[Value, Value]:
        return x.narrow(self.axis.data, ZERO, half), x.narrow(self.axis.data, half, half)


@irdl_op_definition
class GluOp(_GatedOp):
    name = "nn.glu"
    x = operand_def(ArrayType)

    def requirements(self) -> Iterator[Condition]:
        return _same(self.inputs[0].shape, self.doubled(self.array.shape))

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        value, gate = np.split(operands[0], 2, self.axis.data)
        return value * _numpy_sigmoid(gate)  # type: ignore[no-any-return]

    def decompose(self, *operands: Value) -> Value:
        value, gate = self.halves(operands[0], self.array.shape[self.axis.data])
        return value * _sigmoid(gate)


@irdl_op_definition
class GluBackwardOp(_GatedOp):
    name = "nn.glu_backward"
    grad = operand_def(ArrayType)
    x = operand_def(ArrayType)

    def requirements(self) -> Iterator[Condition]:
        grad, x = self.inputs
        yield from _same(x.shape, self.doubled(grad.shape))
        yield from _same(x.shape, self.array.shape)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        grad, x = operands
        value, gate = np.split(x, 2, self.axis.data)
        s = _numpy_sigmoid(gate)
        return np.concatenate([grad * s, grad * s * value * (1 - s)], self.axis.data)

    def decompose(self, *operands: Value) -> Value:
        grad, x = operands
        value, gate = self.halves(x, grad.shape[self.axis.data])
        s = _sigmoid(gate)
        d_value = grad * s
        return x.builder.concat([d_value, d_value * value * (1 - s)], self.axis.data)


NN = Dialect("nn", [SigmoidOp, GluOp, GluBackwardOp])
