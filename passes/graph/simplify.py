"""Every rule keeps each bit of each result, except that powers are only as close as `pow` is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.transforms.common_subexpression_elimination import cse

from opc.dialects.base import ArrayOp
from opc.dialects.builder import Builder, Value
from opc.dialects.custom import CustomOp
from opc.dialects.elementwise import BitcastOp, CastOp, ElementwiseOp, PointwiseOp, WhereOp
from opc.dialects.expr import ZERO, Expr, reduced_shape
from opc.dialects.function import FuncOp
from opc.dialects.indexed import GatherOp
from opc.dialects.sources import FullOp, SizeOp
from opc.dialects.special import SpecialOp
from opc.dialects.views import (
    BroadcastOp,
    ConcatOp,
    ReshapeOp,
    SliceOp,
    TransposeOp,
    UpdateSliceOp,
    ViewOp,
)
from opc.passes.analysis import costs
from opc.passes.base import FunctionPass, apply_patterns, erase_unused, operands_of, replace_with
from opc.runtime.types.dtypes import BOOL


@dataclass(frozen=True)
class Simplify(FunctionPass):
    """Folds constants, removes identities, and merges repeated and drops unused operations."""

    name = "simplify"

    def run(self, func: FuncOp) -> None:
        apply_patterns(
            func,
            FoldConstants(),
            DropIdentityView(),
            DropIdleUpdate(),
            MergeSlices(),
            MergeTransposes(),
            FoldConstantIndex(),
            GroupLongConcat(),
            DropEmptyPieces(),
            DropCast(),
            DropBitcasts(),
            FoldConstantCondition(),
            FoldSelection(),
            FoldCount(),
            ReduceStrength(),
        )
        erase_unused(func)
        cse(func)


def _constant(value: SSAValue) -> NDArray[Any] | None:
    return value.owner.scalar() if isinstance(value.owner, FullOp) else None


class FoldConstants(RewritePattern):
    """An operation on constants, or one with no elements, becomes a constant."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ArrayOp, rewriter: PatternRewriter) -> None:
        if op.array.dtype.is_custom or isinstance(op, CustomOp):
            if op.array.size == 0 and op.operands:
                replace_with(op, Builder.replacing(op, rewriter).blank(op.array), rewriter)
        elif (value := self._value(op)) is not None:
            full = Builder.replacing(op, rewriter).full(value, op.array.dtype, op.array.shape)
            replace_with(op, full, rewriter)

    def _value(self, op: ArrayOp) -> Any:
        # A normal draw has the kernel's bits, whether or not its key is a constant.
        if isinstance(op, FullOp | SpecialOp):
            return None
        if op.array.size == 0:
            return 0
        fills = [x.owner for x in op.operands if isinstance(x.owner, FullOp)]
        if len(fills) < len(op.operands):
            return None
        scalars = [fill.scalar() for fill in fills]
        if isinstance(op, SizeOp) and op.value.data.is_constant:
            return op.value.data.offset
        if isinstance(op, ViewOp):
            return scalars[0].item()
        if isinstance(op, BitcastOp) and np.isnan(op.compute(*scalars)):
            return None  # A constant would not keep its payload.
        if isinstance(op, PointwiseOp) and (isinstance(op, CastOp) or not op.array.dtype.is_half):
            with np.errstate(all="ignore"):
                return op.compute(*scalars).item()
        return None


class DropIdentityView(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ViewOp, rewriter: PatternRewriter) -> None:
        if op.array == op.inputs[0] and self._keeps_order(op):
            rewriter.replace(op, (), [op.source])

    def _keeps_order(self, op: ViewOp) -> bool:
        match op:
            case SliceOp():
                return all(s == 0 for s in op.start.data) and all(s == 1 for s in op.step.data)
            case TransposeOp():
                return op.axes.data == tuple(range(op.array.rank))
        return isinstance(op, ReshapeOp | BroadcastOp)


class DropIdleUpdate(RewritePattern):
    """One of no elements, or of all of them in order."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: UpdateSliceOp, rewriter: PatternRewriter) -> None:
        if op.inputs[1].size == 0:
            rewriter.replace(op, (), [op.whole])
        elif op.inputs[1] == op.array and set(op.step.data) <= {1}:
            rewriter.replace(op, (), [op.part])


class MergeSlices(RewritePattern):
    """A chain of slices would be followed again by each kernel that reads any link of it."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: SliceOp, rewriter: PatternRewriter) -> None:
        inner = op.source.owner
        if not isinstance(inner, SliceOp) or any(step != 1 for step in inner.step.data):
            return
        starts, steps = op.after(inner.start.data, inner.step.data)
        if all(start.is_constant for start in starts):
            source = Value(Builder.replacing(op, rewriter), inner.source)
            replace_with(op, source.slice(starts, steps, op.array.shape), rewriter)


class MergeTransposes(RewritePattern):
    """Fusion might store the first of two that undo each other."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: TransposeOp, rewriter: PatternRewriter) -> None:
        if isinstance(inner := op.source.owner, TransposeOp):
            source = Value(Builder.replacing(op, rewriter), inner.source)
            axes = [inner.axes.data[axis] for axis in op.axes.data]
            replace_with(op, source if axes == sorted(axes) else source.transpose(axes), rewriter)


class FoldConstantIndex(RewritePattern):
    """A gather at one index, which is known to be in range, is a slice."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: GatherOp, rewriter: PatternRewriter) -> None:
        (table, *_), places = operands_of(op, rewriter), {}
        for axis, index in zip(op.axes.data, map(_constant, op.indices), strict=True):
            length = table.shape[axis]
            if index is None or not (
                length.is_constant and -length.offset <= index < length.offset
            ):
                return
            places[axis] = Expr.of(int(index) % length.offset)
        starts = [places.get(axis, ZERO) for axis in range(table.rank)]
        found = table.slice(starts, (1,) * table.rank, reduced_shape(table.shape, places))
        replace_with(op, found, rewriter)


def _nonempty_pieces(op: ConcatOp, rewriter: PatternRewriter) -> list[Value]:
    return [piece for piece in operands_of(op, rewriter) if piece.shape[op.axis.data] != 0]


class GroupLongConcat(RewritePattern):
    """A concat too long for one kernel becomes a tree, whose branches fusion can store."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ConcatOp, rewriter: PatternRewriter) -> None:
        if len(pieces := _nonempty_pieces(op, rewriter)) <= costs.KERNEL_PIECES:
            return
        builder, axis, step = pieces[0].builder, op.axis.data, costs.KERNEL_PIECES // 2
        while len(pieces) > costs.KERNEL_PIECES:
            starts = range(0, len(pieces), step)
            pieces = [builder.concat(pieces[k : k + step], axis) for k in starts]
        replace_with(op, builder.remake(op, pieces, op.array), rewriter)


class DropEmptyPieces(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ConcatOp, rewriter: PatternRewriter) -> None:
        pieces = _nonempty_pieces(op, rewriter)
        if len(pieces) == 1:
            replace_with(op, pieces[0], rewriter)
        elif 0 < len(pieces) < len(op.operands):
            replace_with(op, pieces[0].builder.remake(op, pieces, op.array), rewriter)


class DropCast(RewritePattern):
    """One to the same dtype, or back from a wider one."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: CastOp, rewriter: PatternRewriter) -> None:
        (x,), dtype, inner = operands_of(op, rewriter), op.array.dtype, op.args[0].owner
        if isinstance(inner, CastOp) and not dtype.is_custom and inner.inputs[0].dtype is dtype:
            if x.dtype.kind == dtype.kind and x.dtype.size > dtype.size:
                x = Value(x.builder, inner.args[0])
        if x.dtype is dtype and x.is_rounded:
            replace_with(op, x, rewriter)


class DropBitcasts(RewritePattern):
    """There and back."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: BitcastOp, rewriter: PatternRewriter) -> None:
        if isinstance(inner := op.args[0].owner, BitcastOp) and inner.inputs[0] == op.array:
            rewriter.replace(op, (), [inner.args[0]])


class FoldConstantCondition(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: WhereOp, rewriter: PatternRewriter) -> None:
        if (condition := _constant(op.args[0])) is not None:
            replace_with(op, operands_of(op, rewriter)[1 if condition else 2], rewriter)


class FoldSelection(RewritePattern):
    """A choice of the lesser or the greater of two integers, or of one truth value or the other."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: WhereOp, rewriter: PatternRewriter) -> None:
        (mask, yes, no), test = operands_of(op, rewriter), op.args[0].owner
        if op.array.dtype is BOOL and {_truth(yes), _truth(no)} == {False, True}:
            replace_with(op, mask if _truth(yes) else mask.apply("bitwise_invert"), rewriter)
        elif isinstance(test, ElementwiseOp) and op.array.dtype.is_integer:
            relation = test.row.name.removesuffix("_equal")
            if relation in ("less", "greater") and {*test.operands} == {yes.ssa, no.ssa}:
                is_least = (relation == "less") == (test.operands[0] is yes.ssa)
                replace_with(op, yes.apply("minimum" if is_least else "maximum", no), rewriter)


class FoldCount(RewritePattern):
    """`n + k if c else n` adds a term that does not depend on `n`, so a loop can take any order."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: WhereOp, rewriter: PatternRewriter) -> None:
        mask, *sides = operands_of(op, rewriter)
        for (more, same), order in ((sides, 1), (sides[::-1], -1)):
            step = more.ssa.owner
            if isinstance(step, ElementwiseOp) and step.row.name == "add" and not op.array.rank:
                if (
                    op.array.dtype.is_integer
                    and same.ssa in step.operands
                    and more.ssa.has_one_use()
                ):
                    term = Value(same.builder, step.operands[step.operands[0] is same.ssa])
                    replace_with(op, same + mask.where(*(term, term.zeros())[::order]), rewriter)
                    return


def _truth(x: Value) -> bool | None:
    return None if (scalar := _constant(x.ssa)) is None else bool(scalar)


class ReduceStrength(RewritePattern):
    """Drops arithmetic that changes nothing, and makes divisions and powers cheaper."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ElementwiseOp, rewriter: PatternRewriter) -> None:
        if len(op.operands) == 2 and op.inputs[0].dtype.kind not in "cV":
            if cheaper := next(_cheaper_arithmetic(op.row.name, *operands_of(op, rewriter)), None):
                replace_with(op, cheaper, rewriter)


def _cheaper_arithmetic(name: str, x: Value, y: Value) -> Iterator[Value]:
    if name == "multiply" and _constant(x.ssa) == 1:
        yield y
    if (scalar := _constant(y.ssa)) is None:
        return
    c, is_float = scalar.item(), x.dtype.kind == "f"
    if x.dtype.is_integer and c > 0 and c & (c - 1) == 0:
        if name == "floor_divide":
            yield x.apply("bitwise_right_shift", c.bit_length() - 1)
        if name == "remainder":
            yield x.apply("bitwise_and", c - 1)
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
