"""Brings matmuls to the forms that kernels have.

A matmul with one row or one column, or a tiny one, reuses too little to gain by tiles. It becomes a
reduction, or with few terms a formula, which fuses and vectorises like any other. Bytes are
multiplied as they are, and their zero points are taken from the sums.
"""

from dataclasses import dataclass
from functools import partial

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.builder import Value
from opc.dialects.elementwise import CastOp, operation
from opc.dialects.expr import ONE, ZERO, Expr, product
from opc.dialects.function import FuncOp
from opc.dialects.matmul import MatmulOp, as_one_matrix, is_one_matrix, off_centre
from opc.dialects.reverse.barrier import BarrierOp
from opc.dialects.sources import ConstantOp
from opc.dialects.views import WindowOp
from opc.passes.analysis.decoding import decoding
from opc.passes.analysis.layouts import back_to_windows, neighbour_along
from opc.passes.base import FunctionPass, apply_patterns, operands_of, replace_with
from opc.runtime.types.dtypes import I8, I32, U8

_TINY = 8
"""A right operand with no more rows and columns than this fills too little of a tile."""

_NARROW = 16
"""With fewer columns, a row of the right operand is too short for vectors."""

_THIN_BYTES = 16

_LONG = 256
"""A sum with this many terms hides the time that it takes to add up a vector's lanes."""

_DEEP = 4096
"""So long a sum is worth sharing among threads, which the tiles of a tiny result cannot do."""


@dataclass(frozen=True)
class ArrangeMatmuls(FunctionPass):
    """Stacks the rows that share one right operand, and turns thin matmuls into sums."""

    name = "arrange-products"

    packs_constants: bool = True
    """Whether the target does, which makes a constant worth a matmul kernel even for one row."""

    def run(self, func: FuncOp) -> None:
        apply_patterns(func, _Arrange(func, self.packs_constants))


class _Arrange(RewritePattern):
    def __init__(self, func: FuncOp, packs_constants: bool) -> None:
        self.func, self.likely, self.packs_constants = func, func.likely_values(), packs_constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: MatmulOp, rewriter: PatternRewriter) -> None:
        left, right = _with_one_depth(*operands_of(op, rewriter))
        (a, p), (b, q) = _bytes_and_zero_point(left, -1), _bytes_and_zero_point(right, -2)
        if not (a and b and (p or q)):
            replace_with(op, self._arranged(left, right), rewriter)
            return
        last, depth = a.rank - 1, a.shape[-1]

        def down_columns() -> Value:
            """As a matmul, it reads a constant's panels, and needs no other copy of it."""
            ones = a.builder.full(1, a.dtype, (*[ONE] * last, depth))
            return self._arranged(ones.cast(I32), b.cast(I32))

        sums, along_rows = (
            self._arranged(a.cast(I32), b.cast(I32)),
            partial(a.cast(I32).reduce, "sum", [last]),
        )
        replace_with(op, off_centre(sums, depth, p, q, along_rows, down_columns), rewriter)

    def _arranged(self, left: Value, right: Value) -> Value:
        batch, rows, columns = _batch(left, right), left.shape[-2], right.shape[-1]
        if _merges_taps(left):
            # Only a left operand is read by runs, and one column would make it the right one.
            wide = right.broadcast((*right.shape[:-1], Expr.of(2))) if columns == 1 else right
            return (left @ wide).narrow(left.rank - 1, ZERO, columns)
        if is_one_matrix(right):
            left = as_one_matrix(left)
        found = (
            self._multiply(right.mT, left.mT).mT if columns == 1 else self._multiply(left, right)
        )
        return found.reshape((*batch, rows, columns))

    def _multiply(self, left: Value, right: Value) -> Value:
        depth, columns = right.shape[-2:]
        if left.dtype.is_custom or _at_most(product(left.shape), 0):
            return _by_dots(left, right)
        if _at_most(depth, _TINY if _at_most(columns, _TINY) else _TINY // 2):
            return _term_by_term(left, right)
        is_deep = depth.evaluate(self.likely) >= _DEEP
        if is_deep and _at_most(left.shape[-2] * columns, _TINY + 1):
            return _by_dots(left, right)
        if left.shape[-2] != 1:
            return self._with_few_columns(left, right) or left @ right
        down = neighbour_along(self.func, right.ssa, right.rank - 2, self.likely)
        if _at_most(columns, _NARROW - 1):
            return _by_dots(left, right)
        is_constant = isinstance(down.source.owner, ConstantOp) or decoding(right.ssa, self.likely)
        if self.packs_constants and is_constant:
            return left @ right
        if down.is_next:
            return _by_dots(left, right)
        return (left.mT * right).reduce("sum", [left.rank - 2])

    def _with_few_columns(self, left: Value, right: Value) -> Value | None:
        """They would fill little of a CPU's vectors, which can run along the left operand."""
        columns, axis = right.shape[-1], left.rank - 2
        is_thin = columns != 0 and _at_most(columns * left.dtype.size, _THIN_BYTES)
        is_long = min(size.evaluate(self.likely) for size in left.shape[axis:]) >= _LONG
        if not (self.packs_constants and is_thin and is_long and left.dtype.kind == "f"):
            return None
        is_in_rows = neighbour_along(self.func, left.ssa, axis + 1, self.likely).is_next
        if not (is_in_rows or columns == 2):
            return None
        rows = [right.mT.narrow(axis, Expr.of(k), ONE) for k in range(columns.offset)]
        if is_in_rows:  # Each dot product needs its column in one piece.
            return _by_dots(left, BarrierOp.of(left.builder.concat(rows, axis)).mT)
        sums = [(row.mT * left.mT).reduce("sum", [axis]) for row in rows]
        return left.builder.concat(sums, axis).mT


def _bytes_and_zero_point(x: Value, axis: int) -> tuple[Value | None, Value | None]:
    """If it is bytes as `i32`, less something that is the same along that axis."""
    zero, op = None, x.ssa.owner
    if x.dtype is not I32:
        return None, None
    if isinstance(op, operation("subtract")):
        x, zero = x.builder.wrap(op.operands)
        if x.shape != op.array.shape or (ONE, ONE, *zero.shape)[axis] != 1:
            return None, None
    if isinstance(op := x.ssa.owner, CastOp) and op.inputs[0].dtype in (I8, U8):
        return Value(x.builder, op.args[0]), zero
    return None, None


def _merges_taps(left: Value) -> bool:
    """Whether it holds windows whose taps and channels together make its rows or its terms."""
    owners = [x.owner for x in back_to_windows(left.ssa)]
    windows = next((op.array for op in owners if isinstance(op, WindowOp)), None)
    if windows is None or left.dtype.is_custom or _at_most(product(left.shape), 0):
        return False
    return sum(size != 1 for size in windows.shape) > sum(size != 1 for size in left.shape)


def _with_one_depth(left: Value, right: Value) -> tuple[Value, Value]:
    """A guard has made the two depths equal, but only one of them may be spelled as a number."""
    own, other = left.shape[-1], right.shape[-2]
    if own.is_constant == other.is_constant:
        return left, right
    if own.is_constant:
        return left, right.narrow(right.rank - 2, ZERO, own)
    return left.narrow(left.rank - 1, ZERO, other), right


def _batch(left: Value, right: Value) -> list[Expr]:
    return [b if a == 1 else a for a, b in zip(left.shape[:-2], right.shape[:-2], strict=True)]


def _at_most(size: Expr, limit: int) -> bool:
    return size.is_constant and size.offset <= limit


def _term_by_term(left: Value, right: Value) -> Value:
    """It starts from 0, as any sum does, so that no result is -0."""
    total = left.builder.full(0, left.dtype)
    for k in map(Expr.of, range(left.shape[-1].offset)):
        total += left.narrow(left.rank - 1, k, ONE) * right.narrow(left.rank - 2, k, ONE)
    return total


def _by_dots(left: Value, right: Value) -> Value:
    rows = left.reshape((*left.shape[:-1], ONE, left.shape[-1]))
    columns = right.mT.reshape((*right.shape[:-2], ONE, *right.mT.shape[-2:]))
    sums = (rows * columns).reduce("sum", [left.rank])
    return sums.reshape(sums.shape[:-1])
