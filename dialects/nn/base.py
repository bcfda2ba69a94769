"""What the named operators share."""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from numpy.typing import NDArray
from xdsl.irdl import irdl_op_definition, operand_def

from opc.dialects.attributes import Array, ArrayType, Number
from opc.dialects.backward import pull_back
from opc.dialects.base import ArrayOp, Backward, Gradients, Sizes
from opc.dialects.builder import Value
from opc.dialects.expr import Condition, Shape, equal

Numbers = NDArray[Any]


class NamedOp(ArrayOp, ABC):
    """An operator on floats that the `decompose` pass replaces with `graph` primitives."""

    def decompose(self, *operands: Value) -> Value:
        raise NotImplementedError

    def check(self) -> None:
        self.expect(self.array.dtype.kind == "f", "it is defined for floats")
        alike = all((x.dtype, x.rank) == (self.array.dtype, self.array.rank) for x in self.inputs)
        self.expect(alike, "the dtypes and ranks must agree")

    def check_axes(self, axes: Sequence[int]) -> None:
        self.expect(set(axes) <= set(range(self.array.rank)), "the axis is out of range")
        self.expect(0 < len(axes) == len(set(axes)), "it needs distinct axes")

    def check_floats(self, *numbers: Number) -> None:
        are_floats = all(isinstance(number.value, float) for number in numbers)
        self.expect(are_floats, "its numbers must be floats, written with a point")

    def gradients(self, at: Backward) -> Gradients:
        """Those of the decomposition. An operator overrides them with any shorter or stabler."""
        operands = [x.alias() if x.dtype.kind == "f" else x for x in at.operands]
        floats = [x for x in operands if x.dtype.kind == "f"]
        result = self.decompose(*operands).reshape(self.array.shape)
        found = iter(pull_back([(result, at.grad)], floats, at.facts))
        return [next(found) if x.dtype.kind == "f" else None for x in operands]


def same(a: Shape, b: Shape) -> Iterator[Condition]:
    return map(equal, a, b)


class UnaryOp(NamedOp, ABC):
    """An operator whose result has the type of its one operand."""

    x = operand_def(ArrayType)

    @classmethod
    def of(cls, x: Value, **properties: object) -> Value:
        return x.builder.make(cls, [x], Array(x.dtype, x.shape), **properties)

    def requirements(self) -> Iterator[Condition]:
        return same(self.inputs[0].shape, self.array.shape)


@irdl_op_definition
class StopGradientOp(UnaryOp):
    """Its operand, which differentiation takes for a constant."""

    name = "nn.stop_gradient"
    STOPS_GRADIENT: ClassVar[bool] = True

    def check(self) -> None:
        if not self.array.dtype.is_custom or self.inputs[0] != self.array:
            super().check()

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        return operands[0]

    def decompose(self, *operands: Value) -> Value:
        return operands[0]


OPERATIONS = (StopGradientOp,)
