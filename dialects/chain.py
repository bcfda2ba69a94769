"""The chain rule's arithmetic, in which a cotangent of 0 gives 0 whatever the local derivative is.

A `where` would do that too, but its derivative in the cotangent would then be 0 at 0, and second
derivatives wrong. So these are operations of their own until nothing is left to differentiate.
"""

from __future__ import annotations

from abc import ABC
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from xdsl.irdl import irdl_op_definition

from opc.dialects.base import Backward, Gradients
from opc.dialects.elementwise import PointwiseOp
from opc.dialects.reductions import ReduceOp

if TYPE_CHECKING:
    from opc.dialects.builder import Value


class ChainOp(PointwiseOp, ABC):
    """The first operand is the cotangent."""

    @property
    def arity(self) -> int:
        return 2

    @property
    def since(self) -> int:
        return 3

    def check(self) -> None:
        super().check()
        self.expect(self.array.dtype.is_inexact, "it is defined for floats and complex numbers")
        self.expect(all(x.dtype is self.array.dtype for x in self.inputs), "the dtypes must agree")

    def decompose(self, grad: Value, other: Value) -> Value:
        raise NotImplementedError


def _either_may_be_zero(a: Value, b: Value) -> Value:
    """The product of two cotangents."""
    return b.apply("equal", 0).where(b.times(a), a.times(b))


@irdl_op_definition
class ChainMultiplyOp(ChainOp):
    name = "graph.chain_multiply"

    def compute(self, *operands: NDArray[Any]) -> NDArray[Any]:
        grad, factor = operands
        return np.where(grad == 0, 0, grad * factor)

    def decompose(self, grad: Value, other: Value) -> Value:
        counts = grad.apply("not_equal", 0)
        # The multiply need not wait for a mask on its result, but a sum fuses only a bare one.
        if any(isinstance(use.operation, ReduceOp) for use in self.result.uses):
            return grad * counts.where(other, 0)
        return counts.where(grad * other, 0)

    def gradients(self, at: Backward) -> Gradients:
        grad, factor = (x.conj() for x in at.operands)
        return [at.grad.times(factor), _either_may_be_zero(at.grad, grad)]


@irdl_op_definition
class ChainDivideOp(ChainOp):
    name = "graph.chain_divide"

    def compute(self, *operands: NDArray[Any]) -> NDArray[Any]:
        grad, divisor = operands
        return np.where(grad == 0, 0, grad / divisor)

    def decompose(self, grad: Value, other: Value) -> Value:
        return grad.apply("not_equal", 0).where(grad / other, 0)

    def gradients(self, at: Backward) -> Gradients:
        quotient = at.grad.over(at.operands[1].conj())
        return [quotient, -_either_may_be_zero(quotient, at.result.conj())]


OPERATIONS = (ChainMultiplyOp, ChainDivideOp)
