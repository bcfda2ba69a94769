"""The operators of `opc.nn`: their argument checks, and the `nn` operation that each records."""

from __future__ import annotations

from typing import Any

from opc.compiler.functions import computed
from opc.compiler.trace import operands
from opc.compiler.trace.operands import trace
from opc.dialects import nn
from opc.dialects.attributes import Array
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import Shape, equal
from opc.runtime.dtypes import F16
from opc.runtime.errors import DTypeError


def _floats(operation: str, *arrays: Any) -> list[Value]:
    values = [operands.array(x) for x in arrays]
    dtype = operands.result_type(values)
    if dtype.kind != "f":
        raise DTypeError(f"{operation} is defined for floats, not {dtype}; convert with astype")
    return [value.promote(dtype) for value in values]


def _halved(operation: str, x: Value, axis: int) -> Shape:
    t, length = trace(), x.shape[axis]
    problem = f"axis {axis} of shape {t.show(x.shape)} is odd; choose one that splits in halves"
    t.require(equal(t.facts.mod(length, 2), 0), operation, problem)
    return with_size(x.shape, axis, t.facts.floordiv(length, 2))


@computed()
def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`. Integers become floats, as for `exp`."""
    value = operands.array(x)
    value = value if value.dtype.kind == "f" else value.cast(operands.result_type([value, F16]))
    return value.builder.make(nn.SigmoidOp, [value], Array(value.dtype, value.shape))


@computed("axis")
def glu(x: Any, axis: int = -1) -> Any:
    """The gated linear unit: `a * sigmoid(b)`, for the halves `a` and `b` of `x` on `axis`."""
    (value,) = _floats("glu", x)
    k = operands.axis(axis, value.rank, "glu")
    return value.builder.make(
        nn.GluOp, [value], Array(value.dtype, _halved("glu", value, k)), axis=k
    )


@computed("axis")
def glu_backward(grad: Any, x: Any, axis: int = -1) -> Any:
    """The gradient of `glu` with respect to `x`, given `grad`, the gradient of its result.

    With `s = sigmoid(b)`, it is `concat([grad * s, grad * s * a * (1 - s)], axis)`.
    """
    gradient, value = _floats("glu_backward", grad, x)
    k = operands.axis(axis, value.rank, "glu_backward")
    half, t = _halved("glu_backward", value, k), trace()
    problem = (
        f"grad has shape {t.show(gradient.shape)}, but must be {t.show(half)}: "
        f"that of x, {t.show(value.shape)}, with axis {k} halved"
    )
    operands.require_shape("glu_backward", gradient, half, problem)
    return value.builder.make(
        nn.GluBackwardOp, [gradient, value], Array(value.dtype, value.shape), axis=k
    )
