"""Every rule keeps each bit of each result, except that powers are only as close as `pow` is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import BlockArgument
from xdsl.transforms.common_subexpression_elimination import cse

from opc.dialects.base import ArrayOp
from opc.dialects.builder import Builder, Value
from opc.dialects.custom import CustomOp
from opc.dialects.elementwise import CastOp, ElementwiseOp, PointwiseOp, WhereOp
from opc.dialects.function import FuncOp
from opc.dialects.sources import ConstantOp, FullOp, SizeOp
from opc.dialects.views import BroadcastOp, ConcatOp, ReshapeOp, SliceOp, TransposeOp, ViewOp
from opc.passes.analysis import costs
from opc.passes.base import FunctionPass, erase_unused, rewrite
from opc.runtime.types.dtypes import F32, F64, I32, I64


@dataclass(frozen=True)
class Simplify(FunctionPass):
    """Folds constants, removes identities, and merges repeated and drops unused operations."""

    name = "simplify"

    def run(self, func: FuncOp) -> None:
        rewrite(func, _simplify)
        erase_unused(func)
        cse(func)


def _simplify(op: ArrayOp, operands: list[Value]) -> Value | None:
    shorter = _fold_constant(op, operands)
    if shorter is None:
        match op:
            case ViewOp() if _is_identity(op):
                shorter = operands[0]
            case SliceOp():
                shorter = _one_slice(op, operands[0])
            case ConcatOp():
                shorter = _in_groups(op, operands) or _without_empty_pieces(op, operands)
            case CastOp():
                shorter = _without_cast(op, operands[0])
            case WhereOp() if (condition := _constant(operands[0])) is not None:
                shorter = operands[1 if condition else 2]
            case ElementwiseOp() if not operands[0].dtype.is_custom:
                shorter = next(_cheaper_arithmetic(op, operands), None)
    return None if shorter is None else shorter.broadcast(op.array.shape)


def _constant(value: Value) -> NDArray[Any] | None:
    return value.ssa.owner.scalar() if isinstance(value.ssa.owner, FullOp) else None


def _fold_constant(op: ArrayOp, operands: list[Value]) -> Value | None:
    dtype = op.array.dtype
    if dtype.is_custom or isinstance(op, CustomOp):
        is_idle = op.array.size == 0 and op.operands
        return Builder.replacing(op).blank(op.array) if is_idle else None
    scalars = [scalar for x in operands if (scalar := _constant(x)) is not None]
    if isinstance(op, FullOp) or (len(scalars) < len(operands) and op.array.size != 0):
        return None
    if op.array.size == 0:
        value = 0
    elif isinstance(op, SizeOp) and op.value.data.is_constant:
        value = op.value.data.offset
    elif isinstance(op, ViewOp):
        value = scalars[0].item()
    elif isinstance(op, PointwiseOp) and (isinstance(op, CastOp) or not dtype.is_half):
        with np.errstate(all="ignore"):
            value = op.compute(*scalars).item()
    else:
        return None
    return Builder.replacing(op).full(value, dtype, op.array.shape)


def _is_identity(op: ViewOp) -> bool:
    if op.array != op.inputs[0]:
        return False
    match op:
        case SliceOp():
            return all(s == 0 for s in op.start.data) and all(s == 1 for s in op.step.data)
        case TransposeOp():
            return op.axes.data == tuple(range(op.array.rank))
    return isinstance(op, ReshapeOp | BroadcastOp)


def _one_slice(op: SliceOp, operand: Value) -> Value | None:
    """A chain of slices would be followed again by each kernel that reads any link of it."""
    inner = operand.ssa.owner
    if not isinstance(inner, SliceOp) or any(step != 1 for step in inner.step.data):
        return None
    starts = [a + b for a, b in zip(inner.start.data, op.start.data, strict=True)]
    if not all(start.is_constant for start in starts):
        return None
    return Value(operand.builder, inner.source).slice(starts, op.step.data, op.array.shape)


def _without_empty_pieces(op: ConcatOp, operands: list[Value]) -> Value | None:
    kept = [piece for piece in operands if piece.shape[op.axis.data] != 0]
    if len(kept) == 1:
        return kept[0]
    return kept[0].builder.remake(op, kept, op.array) if 0 < len(kept) < len(operands) else None


def _in_groups(op: ConcatOp, operands: list[Value]) -> Value | None:
    """A concat too long for one kernel becomes a tree, whose branches fusion can store."""
    axis, step = op.axis.data, costs.KERNEL_PIECES // 2
    kept = [piece for piece in operands if piece.shape[axis] != 0]
    if len(kept) <= costs.KERNEL_PIECES:
        return None
    builder = kept[0].builder
    while len(kept) > costs.KERNEL_PIECES:
        kept = [builder.concat(kept[k : k + step], axis) for k in range(0, len(kept), step)]
    return builder.remake(op, kept, op.array)


def _without_cast(op: CastOp, operand: Value) -> Value | None:
    dtype, inner = op.array.dtype, operand.ssa.owner
    if isinstance(inner, CastOp) and not dtype.is_custom and inner.inputs[0].dtype is dtype:
        is_exact = operand.dtype.kind == dtype.kind and operand.dtype.size > dtype.size
        operand = Value(operand.builder, inner.args[0]) if is_exact else operand
    if operand.dtype is not dtype:
        return None
    # A 16-bit value that was computed holds more bits than its type, so a cast still rounds it.
    stored = isinstance(operand.ssa, BlockArgument)
    rounded = stored or isinstance(operand.ssa.owner, CastOp | ConstantOp)
    return operand if rounded or not dtype.is_half else None


def _cheaper_arithmetic(op: ElementwiseOp, operands: list[Value]) -> Iterator[Value]:
    x, name = operands[0], op.row.name
    if name == "multiply" and _constant(x) == 1:
        yield operands[1]
    if name in ("floor_divide", "remainder") and x.dtype.is_integer:
        # C compilers do well by a constant divisor, except on bytes.
        if x.dtype.size == 1 or (x.dtype.size < 8 and _constant(operands[1]) is None):
            yield _divided_as_floats(name, *operands)
    if len(operands) != 2 or (scalar := _constant(operands[1])) is None:
        return
    c, is_float = scalar.item(), x.dtype.kind == "f"
    if c == 1 and name in ("multiply", "divide", "pow"):
        yield x
    # Adding 0.0 turns -0.0 into 0.0, but adding -0.0 changes nothing.
    if c == 0 and name in ("add", "subtract"):
        if not is_float or (math.copysign(1, c) < 0) == (name == "add"):
            yield x
    if name == "divide" and abs(math.frexp(c)[0]) == 0.5 and 2.0**-100 < abs(c) < 2.0**100:
        yield x * (1 / c)
    if name == "pow":
        if c == 0:
            yield x.builder.full(1, x.dtype)
        if c in (2, 3, 4):
            square = x * x
            yield square if c == 2 else square * (x if c == 3 else square)
        if is_float and c == -1:
            yield 1 / x


def _divided_as_floats(name: str, a: Value, b: Value) -> Value:
    """No vector unit divides integers. A float with more bits than they have floors exactly."""
    real, whole = (F32, I32) if a.dtype.size < 4 else (F64, I64)
    quotient = (a.cast(real) / b.cast(real)).apply("floor").cast(whole).cast(a.dtype)
    return b.apply("not_equal", 0).where(
        quotient if name == "floor_divide" else a - quotient * b, 0
    )
