"""Operations that make an array from nothing but sizes and stored data."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import IRNode
from xdsl.irdl import irdl_op_definition, prop_def
from xdsl.utils.exceptions import VerifyException

from opc.dialects.attributes import Array, ArrayType, Blob, Int, Number, Size, Text
from opc.dialects.base import STAGES, ArrayOp, Op, Sizes, Stage
from opc.dialects.elementwise import convert, working_dtype
from opc.runtime.types import dtypes

NEAR = 1 << 29
"""The magnitude up to which a `graph.size` of type `i32` is exact."""


@irdl_op_definition
class FullOp(ArrayOp):
    """One real value everywhere, rounded to the dtype."""

    name = "graph.full"
    value = prop_def(Number)

    def check(self) -> None:
        value, dtype = self.value.value, self.array.dtype
        self.expect(not dtype.is_custom, "a custom dtype takes graph.bits, or a cast")
        if dtype.is_inexact:
            fits = isinstance(value, float) or abs(value) < 1 << 1023
        else:
            low, high = (0, 1) if dtype is dtypes.BOOL else dtype.limits
            fits = isinstance(value, int) and low <= value <= high
        self.expect(fits, f"{value} is not a value of {dtype}")

    def scalar(self) -> NDArray[Any]:
        """The value in its working dtype."""
        value, dtype = self.value.value, self.array.dtype
        exact = np.array(value, np.float64 if dtype.is_inexact else dtype.numpy)
        return convert(exact, dtype).astype(working_dtype(dtype).numpy)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        return np.broadcast_to(self.scalar(), self.concrete_shape(sizes))


@irdl_op_definition
class BitsOp(ArrayOp):
    """One element of a custom dtype everywhere, given by its bytes."""

    name = "graph.bits"
    data = prop_def(Blob)

    def check(self) -> None:
        dtype = self.array.dtype
        self.expect(dtype.is_custom, "a built-in dtype takes graph.full")
        self.expect(len(self.data.data) == dtype.size, f"it needs {dtype.size} bytes")

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        element = np.frombuffer(self.data.data, self.array.dtype.numpy).reshape(())
        return np.broadcast_to(element, self.concrete_shape(sizes))


@irdl_op_definition
class IotaOp(ArrayOp):
    """Each element's own index along an axis."""

    name = "graph.iota"
    axis = prop_def(Int)

    def check(self) -> None:
        self.expect(self.array.dtype is dtypes.I64, "the result must be i64")
        self.expect(0 <= self.axis.data < self.array.rank, "the axis is out of range")

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        return np.indices(self.concrete_shape(sizes), np.int64)[self.axis.data, ...]


@irdl_op_definition
class SizeOp(ArrayOp):
    """The value of an expression: over sizes, and inside a kernel over loop variables too.

    A kernel may ask for an `i32`. Beyond `NEAR`, that keeps only the sign.
    """

    name = "graph.size"
    value = prop_def(Size)

    def check(self) -> None:
        is_near = self.array == Array(dtypes.I32) and self.is_in_kernel
        self.expect(is_near or self.array == Array(dtypes.I64), "the result must be i64[]")

    @property
    def is_in_kernel(self) -> bool:
        parent = self.parent_op()
        return parent is not None and parent.name.startswith("kernel.")

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        return np.array(self.value.data.evaluate(sizes), np.int64)


@irdl_op_definition
class ConstantOp(ArrayOp):
    """An array whose elements are in the `graph.resource` with the same key."""

    name = "graph.constant"
    STAGES: ClassVar[tuple[Stage, ...]] = STAGES
    key = prop_def(Text)

    def check(self) -> None:
        self.expect(all(size.is_constant for size in self.array.shape), "its sizes must be static")


@irdl_op_definition
class ResourceOp(Op):
    """The elements of a constant. Resources follow the function, at the end of the module."""

    name = "graph.resource"
    key = prop_def(Text)
    type = prop_def(ArrayType)
    data = prop_def(Blob)

    def numpy(self) -> NDArray[Any]:
        """A read-only array over the same bytes."""
        array = self.type.data
        shape = [size.offset for size in array.shape]
        return np.frombuffer(self.data.data, array.dtype.numpy).reshape(shape)

    def verify_(self) -> None:
        if self.type.data.bytes != len(self.data.data):
            raise VerifyException(
                f"resource {self.key.bare()} has {len(self.data.data)} bytes, "
                f"but {self.type.data} needs {self.type.data.bytes}"
            )


def resources(module: IRNode) -> dict[str, ResourceOp]:
    assert isinstance(module, ModuleOp)
    return {op.key.data: op for op in module.ops if isinstance(op, ResourceOp)}


OPERATIONS = (FullOp, BitsOp, IotaOp, SizeOp, ConstantOp, ResourceOp)
