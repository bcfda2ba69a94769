"""Leaves no arithmetic on complex values, so that fusion and the schedules see only real numbers.

What an operation computed becomes `graph.complex` of two real values, which its users then take
apart at no cost. So a temporary is two real arrays. An array that is in memory anyway keeps NumPy's
layout: an argument, a result, a constant, or one that is updated or carried. Views of it stay
complex too, and `fold-views` reads and writes each part at its own offset.
"""

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.transforms.common_subexpression_elimination import cse

from opc.dialects.attributes import Array
from opc.dialects.base import ArrayOp, statements
from opc.dialects.builder import Value
from opc.dialects.complex_parts import ComplexOp, PartOp
from opc.dialects.elementwise import CastOp, ElementwiseOp, WhereOp
from opc.dialects.function import FuncOp, has_complex_values
from opc.dialects.indexed import GatherOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import ReduceOp, ScanOp
from opc.dialects.sources import FullOp
from opc.dialects.views import ConcatOp, ViewOp
from opc.passes.base import FunctionPass, apply_patterns, erase_unused, operands_of, replace_with
from opc.passes.graph.split_complex import arithmetic, elementary
from opc.passes.graph.split_complex.arithmetic import Pair
from opc.passes.graph.split_complex.reductions import ExpandReduction
from opc.runtime.types.dtypes import BOOL, DType

_FORMULAS = arithmetic.FORMULAS | elementary.FORMULAS


@dataclass(frozen=True)
class SplitComplex(FunctionPass):
    """Computes each complex value as two real ones."""

    name = "split-complex"

    def run(self, func: FuncOp) -> None:
        if any(map(has_complex_values, statements(func.block))):
            apply_patterns(func, ExpandReduction({*func.names(), *func.inner_names()}))
            apply_patterns(func, _Split())
            erase_unused(func)
            cse(func)


class _Split(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ArrayOp, rewriter: PatternRewriter) -> None:
        if has_complex_values(op) and (found := _split(op, operands_of(op, rewriter))):
            if isinstance(found, Pair):
                found = Value.complex(*(part.broadcast(op.array.shape) for part in found))
            replace_with(op, found, rewriter)


def _split(op: ArrayOp, operands: list[Value]) -> Pair | Value | None:
    """None leaves the operation to work on whole complex numbers in memory."""
    is_computed = any(isinstance(x.ssa.owner, ComplexOp) for x in operands)
    match op:
        case PartOp() if is_computed:
            return _parts(operands[0])[op.PART]
        case ViewOp() | ConcatOp() | GatherOp() if is_computed:
            return _on_each_part(op, operands)
        case WhereOp() | ReduceOp() | ScanOp():  # Only sums are left.
            return _on_each_part(op, operands)
        case CastOp():
            return _cast(operands[0], op.array.dtype)
        case ElementwiseOp():
            return _FORMULAS[op.row.name](*map(_parts, operands))
        case MatmulOp():
            (a, b), (c, d) = map(_parts, operands)
            return Pair(a @ c - b @ d, a @ d + b @ c)
    return None


def _parts(z: Value) -> Pair:
    match op := z.ssa.owner:
        case ComplexOp():
            return Pair(*(part.broadcast(z.shape) for part in z.builder.wrap(op.args)))
        case FullOp():
            real = z.builder.full(op.scalar().real.item(), z.dtype.real, z.shape)
            return Pair(real, real.zeros())
    return Pair(z.real, z.imag)


def _on_each_part(op: ArrayOp, operands: list[Value]) -> Pair:
    builder, array = operands[0].builder, Array(op.array.dtype.real, op.array.shape)
    sides = zip(*(_parts(x) if x.dtype.is_complex else (x, x) for x in operands), strict=True)
    return Pair(*(builder.remake(op, side, array) for side in sides))


def _cast(x: Value, dtype: DType) -> Pair | Value:
    if not x.dtype.is_complex:
        return Pair(real := x.promote(dtype.real), real.zeros())
    real, imag = _parts(x)
    if dtype.is_complex:
        return Pair(real.promote(dtype.real), imag.promote(dtype.real))
    return real.cast(BOOL) | imag.cast(BOOL) if dtype is BOOL else real.promote(dtype)
