"""Matmuls."""

from __future__ import annotations

from opc.compiler.frontends.torch.lowerings.table import LoweringContext, Operand, lowers, static
from opc.compiler.frontends.torch.tensors import Unsupported
from opc.dialects.builder import Value


@lowers("mm bmm")
def _matmul(at: LoweringContext, a: Value, b: Value) -> Value:
    if not a.dtype is b.dtype is at.dtype:
        raise Unsupported("its operands differ in dtype")
    return at.operand(a) @ at.operand(b)


@lowers("addmm baddbmm")
def _affine(
    at: LoweringContext, bias: Value, a: Value, b: Value, beta: Operand, alpha: Operand
) -> Value:
    if not isinstance(alpha, Value) and alpha == 0:
        raise Unsupported("with alpha=0, whether a NaN in a factor shows depends on the BLAS")
    scaled = _matmul(at, a, b) * at.factor(alpha)
    # With a factor of 0, even a NaN in the bias is ignored.
    return scaled if static(beta) == 0 else scaled + at.operand(bias) * at.factor(beta)
