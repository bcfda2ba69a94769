"""No vector unit divides integers, but a float with more bits than they have floors exactly."""

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.builder import Value
from opc.dialects.elementwise import ElementwiseOp
from opc.dialects.expr import ONE, product
from opc.dialects.function import FuncOp
from opc.dialects.sources import FullOp
from opc.dialects.views import BroadcastOp
from opc.passes.base import FunctionPass, apply_patterns, operands_of, replace_with
from opc.runtime.types.dtypes import F32, F64, I32, I64

_WORTH_A_RECIPROCAL = 64
"""Elements in a row that share a divisor."""


@dataclass(frozen=True)
class DivideAsFloats(FunctionPass):
    """Computes the quotients and remainders of integers under 64 bits in floating point."""

    name = "divide-as-floats"

    is_gpu: bool = False

    def run(self, func: FuncOp) -> None:
        apply_patterns(func, _Divide(func.likely_values(), self.is_gpu))


@dataclass
class _Divide(RewritePattern):
    likely: dict[str, int]
    is_gpu: bool

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ElementwiseOp, rewriter: PatternRewriter) -> None:
        name, dtype = op.row.name, op.array.dtype
        if name not in ("floor_divide", "remainder") or not dtype.is_integer or dtype.size == 8:
            return
        # C compilers do well by a constant divisor, except on a CPU's vectors of bytes.
        if isinstance(op.args[1].owner, FullOp) and (dtype.size > 1 or self.is_gpu):
            return
        # A CPU does better by a divisor that many neighbours share.
        if self.is_gpu or self._sharers(op) < _WORTH_A_RECIPROCAL:
            replace_with(op, _as_floats(name, *operands_of(op, rewriter)), rewriter)

    def _sharers(self, op: ElementwiseOp) -> int:
        """How many elements in a row have one divisor."""
        source, shape = op.args[1].owner, op.array.shape
        own = source.inputs[0].shape if isinstance(source, BroadcastOp) else op.inputs[1].shape
        own = () if isinstance(source, FullOp) else own
        own = (ONE,) * (len(shape) - len(own)) + own
        start = max((k + 1 for k, size in enumerate(own) if size != 1), default=0)
        return product(shape[start:]).evaluate(self.likely)


def _as_floats(name: str, a: Value, b: Value) -> Value:
    real, whole = (F32, I32) if a.dtype.size < 4 else (F64, I64)
    quotient = (a.cast(real) / b.cast(real)).apply("floor").cast(whole).cast(a.dtype)
    return b.apply("not_equal", 0).where(
        quotient if name == "floor_divide" else a - quotient * b, 0
    )
