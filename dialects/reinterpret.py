"""An array's bytes as another dtype, as `ndarray.view` gives them on a little-endian machine."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.irdl import irdl_op_definition, operand_def

from opc.dialects.attributes import Array, ArrayType
from opc.dialects.base import Backward, Gradients, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.builder import Value
from opc.dialects.elementwise import convert
from opc.dialects.expr import ONE, ZERO, Condition, Expr, equal
from opc.dialects.nn.base import NamedOp, same
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import BOOL, U8, DType


@irdl_op_definition
class ReinterpretOp(NamedOp):
    """The last axis keeps its bytes, and so changes its length if the dtypes differ in size."""

    name = "graph.reinterpret"
    source = operand_def(ArrayType)

    @classmethod
    def of(cls, x: Value, array: Array) -> Value:
        return x.builder.make(cls, [x], array)

    @property
    def since(self) -> int:
        return 5

    @property
    def resizes(self) -> bool:
        return self.array.dtype.size != self.inputs[0].dtype.size

    @property
    def hides_bits(self) -> bool:
        """A bool is only true or false, and a 16-bit NaN passes through float32."""
        return self.array.dtype.is_half or self.array.dtype is BOOL

    def check(self) -> None:
        old, new = self.inputs[0], self.array
        self.expect(not (old.dtype.is_custom or new.dtype.is_custom), "it takes built-in dtypes")
        self.expect(old.rank == new.rank, "it keeps the rank")
        self.expect(new.rank > 0 or not self.resizes, "one element keeps its size")

    def requirements(self) -> Iterator[Condition]:
        old, new = self.inputs[0], self.array
        yield from same(old.shape[:-1], new.shape[:-1])
        if new.rank:
            yield equal(old.shape[-1] * old.dtype.size, new.shape[-1] * new.dtype.size)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        stored = np.array(convert(operands[0], self.inputs[0].dtype), order="C")
        dtype = self.array.dtype
        return stored.view(np.uint8) != 0 if dtype is BOOL else stored.view(dtype.numpy)

    def decompose(self, *operands: Value) -> Value:
        (x,), dtype = operands, self.array.dtype
        shape = self.array.shape or (ONE,)
        x = x.reshape(x.shape or (ONE,))
        if x.dtype.is_complex:
            parts = [part.reshape((*x.shape, ONE)) for part in (x.real, x.imag)]
            x = x.builder.concat(parts, x.rank).reshape((*x.shape[:-1], 2 * x.shape[-1]))
        if not dtype.is_complex:
            return _as_real(x, dtype, shape[-1])
        pairs = _as_real(x, dtype.real, 2 * shape[-1]).reshape((*shape, Expr.of(2)))
        return pairs.narrow(x.rank, ZERO, ONE).complex(pairs.narrow(x.rank, ONE, ONE))

    def gradients(self, at: Backward) -> Gradients:
        """Only a complex number and its parts are functions of one another."""
        is_smooth = self.inputs[0].dtype.real is self.array.dtype.real
        return [self.of(at.grad, self.inputs[0]) if is_smooth else None]

    def batched(self, at: Batch) -> Batched:
        return at.along(self)


def _as_real(x: Value, dtype: DType, length: Expr) -> Value:
    if x.dtype is dtype:
        return x
    bits = x.cast(U8) if x.dtype is BOOL else x.bitcast(_unsigned(x.dtype))
    if dtype.size < x.dtype.size:
        bits = _split(bits, _unsigned(dtype))
    elif dtype.size > x.dtype.size:
        bits = _joined(bits, _unsigned(dtype), length)
    bits = bits.reshape((*x.shape[:-1], length))
    return bits.cast(BOOL) if dtype is BOOL else bits.bitcast(dtype)


def _unsigned(dtype: DType) -> DType:
    return dtypes.integer(dtype.size, signed=False)


def _split(x: Value, narrow: DType) -> Value:
    """Each element's pieces, along a new last axis."""
    bits, count = x.builder.iota(Expr.of(8 * x.dtype.size)), x.dtype.size // narrow.size
    shifts = bits.slice([ZERO], [8 * narrow.size], (Expr.of(count),))
    # Cast at full size, they stay an expression of the index, which `narrow-loads` can read.
    shifts = shifts.broadcast((*x.shape, *shifts.shape))
    return (
        x.reshape((*x.shape, ONE)).apply("bitwise_right_shift", shifts.cast(x.dtype)).cast(narrow)
    )


def _joined(x: Value, wide: DType, length: Expr) -> Value:
    count = wide.size // x.dtype.size
    groups = x.reshape((*x.shape[:-1], length, Expr.of(count)))
    pieces = (
        groups.narrow(x.rank, Expr.of(k), ONE).cast(wide) * (1 << 8 * x.dtype.size * k)
        for k in range(count)
    )
    return functools.reduce(Value.__or__, pieces)


OPERATIONS = (ReinterpretOp,)
