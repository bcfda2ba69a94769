"""Keeps a 16-bit matmul's operands in 16 bits all the way to the matmul.

`widen` converts a value where it is first read. Matrix cores take it unconverted, so the conversion
moves past every view: what fusion then stores is narrow, and each factor ends in a cast.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.transforms.common_subexpression_elimination import cse

from opc.dialects.builder import Builder, Value
from opc.dialects.elementwise import CastOp
from opc.dialects.function import FuncOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.sources import FullOp
from opc.passes.analysis.movements import Movements
from opc.passes.base import FunctionPass, apply_patterns, erase_unused
from opc.runtime.types.dtypes import F32, DType


@dataclass(frozen=True)
class NarrowOperands(FunctionPass):
    """Converts the 16-bit operands of a matmul last, after their views."""

    name = "narrow-operands"

    def run(self, func: FuncOp) -> None:
        apply_patterns(func, pattern := _NarrowOperands())
        if pattern.has_matched:
            erase_unused(func)
            cse(func)


class _NarrowOperands(RewritePattern):
    has_matched = False

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: MatmulOp, rewriter: PatternRewriter) -> None:
        if op.array.dtype is not F32:
            return
        for k, operand in enumerate(op.operands):
            movements = Movements(operand)
            if dtype := _narrow_dtype(movements.sources):
                narrow = movements.repeated({x: _narrow(x, dtype) for x in movements.sources})
                op.operands[k] = Value(Builder.replacing(op), narrow).cast(F32).ssa
                self.has_matched = True


def _narrow_dtype(sources: list[SSAValue]) -> DType | None:
    """The 16-bit float that all were converted from, apart from any padding of zeros."""
    ops = [x.owner for x in sources if not _is_padding(x)]
    dtype, *others = {op.inputs[0].dtype if isinstance(op, CastOp) else F32 for op in ops} or {F32}
    return dtype if dtype.is_half and not others else None


def _is_padding(x: SSAValue) -> bool:
    return isinstance(x.owner, FullOp) and not any(x.owner.scalar().tobytes())


def _narrow(x: SSAValue, dtype: DType) -> SSAValue:
    op = x.owner
    assert isinstance(op, CastOp | FullOp)
    builder = Builder.replacing(op)
    if isinstance(op, FullOp):
        return builder.full(0, dtype, op.array.shape).ssa
    return Value(builder, op.args[0]).broadcast(op.array.shape).ssa
