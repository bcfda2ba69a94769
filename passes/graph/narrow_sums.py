"""A sum of truth values or small integers is wide only for the sake of its total.

A short run of them fits in fewer bits, of which a vector holds more. `split_reductions.py` makes
long sums into such runs.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.attributes import Array, array_of
from opc.dialects.builder import Builder, Value
from opc.dialects.elementwise import CastOp, PointwiseOp, working_dtype
from opc.dialects.function import FuncOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.views import ReshapeOp
from opc.passes.base import FunctionPass, apply_patterns, replace_with
from opc.runtime.types.dtypes import BOOL, I16, I32, U16

_FURTHEST = 16
"""Operations to look back through for the widest type."""

_FEWEST_TERMS = 16


@dataclass(frozen=True)
class NarrowSums(FunctionPass):
    """Takes a sum of narrow integers in the narrowest type that is sure to hold it."""

    name = "narrow-sums"

    def run(self, func: FuncOp) -> None:
        apply_patterns(func, _NarrowSum())


class _NarrowSum(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReduceOp, rewriter: PatternRewriter) -> None:
        cast, dtype, (axis, *others) = op.source.owner, op.array.dtype, op.axes.data
        cast = cast.source.owner if isinstance(cast, ReshapeOp) else cast
        if op.kind.data != "sum" or others or not isinstance(cast, CastOp):
            return
        length, given = op.inputs[0].shape[axis], cast.inputs[0].dtype
        count = op.run or (length.offset if length.is_constant else 0)
        if count < _FEWEST_TERMS or dtype.kind not in "iuf" or given.kind not in "biu":
            return
        low, high = (count * x for x in ((0, 1) if given is BOOL else given.limits))
        widest = _widest(cast.args[0])
        for narrow in (U16, I16, I32):
            holds = narrow.limits[0] <= low and high <= narrow.limits[1]
            if holds and widest <= narrow.size < dtype.size:
                x = Value(builder := Builder.replacing(op, rewriter), cast.args[0])
                terms = x.cast(narrow).reshape(op.inputs[0].shape)
                total = builder.remake(op, [terms], Array(narrow, op.array.shape))
                replace_with(op, total.cast(dtype), rewriter)
                return


def _widest(value: SSAValue) -> int:
    """The size of the widest type that it is computed from. That sets the lanes in any case."""
    found = [value]
    for x in found:
        if isinstance(x.owner, PointwiseOp) and len(found) < _FURTHEST:
            found += (operand for operand in x.owner.operands if array_of(operand).size != 1)
    return max(working_dtype(array_of(x).dtype).size for x in found)
