"""Complex numbers from their two parts, and back.

A gradient follows PyTorch: that of a complex value holds the gradients of its two parts.
"""

from __future__ import annotations

from abc import ABC
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from xdsl.irdl import irdl_op_definition

from opc.dialects.base import Backward, Gradients
from opc.dialects.elementwise import PointwiseOp


@irdl_op_definition
class ComplexOp(PointwiseOp):
    """`graph.complex %real, %imag`. Unlike `real + 1j*imag`, it keeps infinities and zeros."""

    name = "graph.complex"

    @property
    def arity(self) -> int:
        return 2

    @property
    def cost(self) -> int:
        return 0

    def check(self) -> None:
        super().check()
        dtype = self.array.dtype
        are_parts = dtype.is_complex and all(x.dtype is dtype.real for x in self.inputs)
        self.expect(are_parts, "it takes two f32 to c64, or two f64 to c128")

    def compute(self, *operands: NDArray[Any]) -> NDArray[Any]:
        joined = np.empty(np.broadcast(*operands).shape, self.array.dtype.numpy)
        joined.real, joined.imag = operands
        return joined

    def gradients(self, at: Backward) -> Gradients:
        return [at.grad.real, at.grad.imag]


class PartOp(PointwiseOp, ABC):
    PART: ClassVar[int]
    """Its place in memory, and among the operands of `graph.complex`."""

    @property
    def cost(self) -> int:
        """The shuffle that picks it out of memory."""
        return 1

    def check(self) -> None:
        super().check()
        whole = self.inputs[0].dtype
        is_part = whole.is_complex and self.array.dtype is whole.real
        self.expect(is_part, "it takes c64 to f32, or c128 to f64")

    def compute(self, *operands: NDArray[Any]) -> NDArray[Any]:
        return (operands[0].real, operands[0].imag)[self.PART]

    def gradients(self, at: Backward) -> Gradients:
        zero = at.grad.like(0)
        return [zero.complex(at.grad) if self.PART else at.grad.complex(zero)]


@irdl_op_definition
class RealOp(PartOp):
    name = "graph.real"
    PART: ClassVar[int] = 0


@irdl_op_definition
class ImagOp(PartOp):
    name = "graph.imag"
    PART: ClassVar[int] = 1


OPERATIONS = (ComplexOp, RealOp, ImagOp)
