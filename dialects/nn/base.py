"""What the named operators share."""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from numpy.typing import NDArray
from xdsl.irdl import irdl_op_definition, operand_def

from opc.dialects.attributes import Array, ArrayType, Number
from opc.dialects.base import ArrayOp, Backward, Gradients, PureOp, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.builder import Value
from opc.dialects.expr import Condition, Shape, equal

Numbers = NDArray[Any]


class CompositeOp(PureOp, ABC):
    """An operator on floats that the `decompose` pass replaces with `graph` primitives."""

    def decompose_all(self, *operands: Value) -> Sequence[Value]:
        raise NotImplementedError

    def differentiable(self, *operands: Value) -> Sequence[Value]:
        """A decomposition that has the right derivatives too."""
        return self.decompose_all(*operands)

    def expand(self, operands: Sequence[Value]) -> list[Value]:
        return self._as_results(self.decompose_all(*operands))

    def _as_results(self, values: Sequence[Value]) -> list[Value]:
        """With the sizes spelled as its own results have them."""
        pairs = zip(values, self.arrays, strict=True)
        return [value.reshape(array.shape) for value, array in pairs]

    def check(self) -> None:
        first = self.arrays[0]
        self.expect(first.dtype.kind == "f", "it is defined for floats")
        kinds = {(x.dtype, x.rank) for x in (*self.inputs, *self.arrays)}
        self.expect(len(kinds) == 1, "the dtypes and ranks must agree")

    def check_axes(self, axes: Sequence[int]) -> None:
        self.expect(set(axes) <= set(range(self.arrays[0].rank)), "the axis is out of range")
        self.expect(0 < len(axes) == len(set(axes)), "it needs distinct axes")

    def check_floats(self, *numbers: Number) -> None:
        are_floats = all(isinstance(number.value, float) for number in numbers)
        self.expect(are_floats, "its numbers must be floats, written with a point")

    def gradients(self, at: Backward) -> Gradients:
        """Those of the decomposition. An operator overrides them with any shorter or stabler."""
        from opc.dialects.backward import pull_back  # Most programs have no gradient.

        operands = [x.alias() if x.dtype.kind == "f" else x for x in at.operands]
        floats = [x for x in operands if x.dtype.kind == "f"]
        seeds = zip(self._as_results(self.differentiable(*operands)), at.grads, strict=True)
        found = iter(pull_back([(y, grad) for y, grad in seeds if grad], floats, at.facts))
        return [next(found) if x.dtype.kind == "f" else None for x in operands]


class NamedOp(CompositeOp, ArrayOp, ABC):
    """One with a single result."""

    def decompose(self, *operands: Value) -> Value:
        raise NotImplementedError

    def decompose_all(self, *operands: Value) -> Sequence[Value]:
        return [self.decompose(*operands)]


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

    def batched(self, at: Batch) -> Batched:
        return at.along(self)


@irdl_op_definition
class StopGradientOp(UnaryOp):
    """Its operand, which differentiation takes for a constant."""

    name = "nn.stop_gradient"
    STOPS_GRADIENT: ClassVar[bool] = True

    def check(self) -> None:
        if self.array.dtype.kind not in "cV" or self.inputs[0] != self.array:
            super().check()

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        return operands[0]

    def decompose(self, *operands: Value) -> Value:
        return operands[0]


OPERATIONS = (StopGradientOp,)
