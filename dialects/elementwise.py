"""The operations that work element by element: each row of `operators.py`, `where` and casts.

A row's operands share one dtype, and broadcast along axes that are missing or of static size 1.
Inside a kernel the same operations work on scalars.
"""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from xdsl.irdl import irdl_op_definition, var_operand_def

from opc.dialects.attributes import ArrayType
from opc.dialects.base import ArrayOp, Backward, Gradients, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.expr import ONE, ZERO, Condition, Index, Shape, equal
from opc.dialects.operators import NOT_HOLOMORPHIC, NUMBER, ROWS, Row
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import DType

if TYPE_CHECKING:
    pass


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    padded = [(ONE,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((s for s in sizes if s != 1), ONE) for sizes in zip(*padded, strict=True))


def broadcast_index(index: Index, operand: Shape) -> Index:
    """Where an operand of this shape is read, for the result's element at `index`."""
    aligned = index[len(index) - len(operand) :]
    return tuple(ZERO if size == 1 else i for i, size in zip(aligned, operand, strict=True))


def broadcast_requirements(operand: Shape, result: Shape) -> Iterator[Condition]:
    for size, wanted in zip(reversed(operand), reversed(result), strict=False):
        if size != 1:
            yield equal(size, wanted)


class PointwiseOp(ArrayOp, ABC):
    """Each element of the result depends on the same element of each operand."""

    args = var_operand_def(ArrayType)

    @property
    def arity(self) -> int:
        return 1

    @property
    def cost(self) -> int:
        return 1

    @property
    def keeps_16_bits(self) -> bool:
        """Whether it is about 16-bit floats as they are stored, so that float32 will not do."""
        return False

    def check(self) -> None:
        self.expect(len(self.args) == self.arity, f"it takes {self.arity} operand(s)")
        self.expect(all(x.rank <= self.array.rank for x in self.inputs), "the rank is too low")

    def requirements(self) -> Iterator[Condition]:
        for operand in self.inputs:
            yield from broadcast_requirements(operand.shape, self.array.shape)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            result, shape = self.compute(*operands), self.concrete_shape(sizes)
        return result if result.shape == shape else np.broadcast_to(result, shape)

    def compute(self, *operands: NDArray[Any]) -> NDArray[Any]:
        raise NotImplementedError

    def batched(self, at: Batch) -> Batched:
        return at.remake(self, at.aligned(self.array.rank))


class TemplateOp(PointwiseOp, ABC):
    """One that kernels compute by a template of their library, on operands of its own dtype."""

    @property
    def template(self) -> str:
        """The `name` in `opc_<name>_V`."""
        raise NotImplementedError

    @property
    def since(self) -> int:
        return 5

    def check(self) -> None:
        super().check()
        self.expect(all(x.dtype is self.array.dtype for x in self.inputs), "the dtypes must agree")


class ElementwiseOp(PointwiseOp, ABC):
    @property
    def row(self) -> Row:
        return ROWS[self.name.removeprefix("graph.")]

    @property
    def arity(self) -> int:
        return self.row.ufunc.nin

    @property
    def cost(self) -> int:
        return self.row.cost

    @property
    def since(self) -> int:
        return self.row.since

    def check(self) -> None:
        super().check()
        dtype = self.inputs[0].dtype
        self.expect(all(x.dtype is dtype for x in self.inputs), "cast the operands to one dtype")
        self.expect(
            dtype.kind in self.row.kinds or dtype.is_custom, f"it is not defined for {dtype}"
        )
        wanted = self.row.result(dtype)
        self.expect(self.array.dtype is wanted, f"the result must be {wanted.name}")

    @property
    def keeps_16_bits(self) -> bool:
        return self.row.ufunc in (np.nextafter, np.isinf, np.isfinite)

    def compute(self, *operands: NDArray[Any]) -> NDArray[Any]:
        function = self.row.reference or self.row.ufunc
        if self.keeps_16_bits:
            exact = function(*(x.astype(self.inputs[0].dtype.numpy) for x in operands))
            return np.asarray(exact, working_dtype(self.array.dtype).numpy)
        return function(*operands)

    def gradients(self, at: Backward) -> Gradients:
        rule, values = self.row.grad, (at.result, *at.operands)
        if self.row.name not in NOT_HOLOMORPHIC:  # The conjugate slope is the slope there.
            values = tuple(x.conj() for x in values)
        return rule(at.grad, *values) if rule else super().gradients(at)


_defined: dict[str, type[ElementwiseOp]] = {}


def operation(name: str) -> type[ElementwiseOp]:
    """The class of a row. It is defined on first use, since most programs need only a few."""
    if name not in ROWS:
        raise KeyError(f"{name!r} is no elementwise operation; they are {', '.join(ROWS)}")
    if name not in _defined:
        kind = type(f"{name.title()}Op", (ElementwiseOp,), {"name": f"graph.{ROWS[name].name}"})
        _defined.setdefault(name, irdl_op_definition(kind))  # Another thread may have been first.
    return _defined[name]


@irdl_op_definition
class WhereOp(PointwiseOp):
    name = "graph.where"

    @property
    def arity(self) -> int:
        return 3

    def check(self) -> None:
        super().check()
        condition, *choices = self.inputs
        self.expect(condition.dtype is dtypes.BOOL, "the condition must be bool")
        self.expect(all(x.dtype is self.array.dtype for x in choices), "the dtypes must agree")

    def compute(self, *operands: NDArray[Any]) -> NDArray[Any]:
        condition, yes, no = operands
        return np.where(condition, yes, no)

    def gradients(self, at: Backward) -> Gradients:
        return [None, at.operands[0].where(at.grad, 0), at.grad.unless(at.operands[0], 0)]

    @property
    def is_linear(self) -> bool:
        return True


def working_dtype(dtype: DType) -> DType:
    """What values of a dtype are computed in."""
    return dtypes.F32 if dtype.is_half else dtype


def convert(x: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """NumPy's `astype`, except that floats saturate an integer type and NaN becomes 0."""
    if x.dtype.kind == "c" and dtype.kind in "iuf":
        x = x.real
    with np.errstate(all="ignore"):
        if x.dtype.kind != "f" or not dtype.is_integer:
            return x.astype(dtype.numpy, copy=False)
        low, high = (np.array(limit, dtype.numpy) for limit in dtype.limits)
        x = np.nan_to_num(x.astype(np.float64))
        return np.where(x >= float(high), high, np.where(x <= float(low), low, x.astype(low.dtype)))


@irdl_op_definition
class CastOp(PointwiseOp):
    """Converts each element. A cast to a 16-bit float rounds, even from that same type."""

    name = "graph.cast"

    @property
    def keeps_16_bits(self) -> bool:
        return True

    def compute(self, *operands: NDArray[Any]) -> NDArray[Any]:
        dtype = self.array.dtype
        return convert(operands[0], dtype).astype(working_dtype(dtype).numpy, copy=False)

    def gradients(self, at: Backward) -> Gradients:
        (x,) = at.operands
        return [at.grad.sum_to(x.shape).promote(x.dtype)]

    @property
    def is_linear(self) -> bool:
        return True


@irdl_op_definition
class DemoteOp(PointwiseOp):
    """Gives a float32 value a 16-bit type without rounding it, as for the 0.999 in `x * 0.999`."""

    name = "graph.demote"

    def check(self) -> None:
        super().check()
        narrows = self.inputs[0].dtype is dtypes.F32 and self.array.dtype.is_half
        self.expect(narrows, "it takes f32 to f16 or bf16")

    def compute(self, *operands: NDArray[Any]) -> NDArray[Any]:
        return operands[0]

    def gradients(self, at: Backward) -> Gradients:
        return [at.grad.cast(dtypes.F32)]

    @property
    def is_linear(self) -> bool:
        return True


@irdl_op_definition
class BitcastOp(PointwiseOp):
    """Each element's bits, as another dtype of that size. A 16-bit float is rounded first."""

    name = "graph.bitcast"

    @property
    def since(self) -> int:
        return 5

    @property
    def keeps_16_bits(self) -> bool:
        return True

    def check(self) -> None:
        super().check()
        old, new = self.inputs[0].dtype, self.array.dtype
        self.expect(old.kind in NUMBER and new.kind in NUMBER, "it takes integers and floats")
        self.expect(old.size == new.size, "the dtypes must have one size")
        self.expect(old.is_integer or new.is_integer, "one dtype must be an integer")

    def compute(self, *operands: NDArray[Any]) -> NDArray[Any]:
        bits = convert(operands[0], self.inputs[0].dtype).view(self.array.dtype.numpy)
        return bits.astype(working_dtype(self.array.dtype).numpy, copy=False)


OPERATIONS = (WhereOp, CastOp, DemoteOp, BitcastOp)
"""Besides those of the rows."""
