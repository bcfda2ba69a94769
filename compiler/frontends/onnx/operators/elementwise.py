"""Arithmetic, logic, casts and activations."""

from __future__ import annotations

import functools
from typing import Literal

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.graph import DTYPES
from opc.compiler.frontends.onnx.operators.common import apply, scalar, where
from opc.compiler.frontends.onnx.operators.table import operator
from opc.dialects.builder import Value
from opc.dialects.nn import activations
from opc.runtime.errors import DTypeError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import BOOL, F64, U8

_NAMESAKES = """
    Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Exp Expm1 Floor Greater IsNaN Less
    Log1p Round Sign Sin Sinh Sqrt Tan Tanh
"""
_PRIMITIVES = {name: name.lower() for name in _NAMESAKES.split()} | {
    "And": "bitwise_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_invert",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "bitwise_invert",
    "Or": "bitwise_or",
    "Sub": "subtract",
    "Xor": "bitwise_xor",
}
for _name, _primitive in _PRIMITIVES.items():
    operator(_name, _primitive)(apply)
operator("Where")(where)


@operator("Max", "maximum")
@operator("Min", "minimum")
@operator("Sum", "add")
def _variadic(primitive: str, *inputs: Value) -> Value:
    return functools.reduce(functools.partial(apply, primitive), inputs)


@operator("Mean")
def _mean(*inputs: Value) -> Value:
    return _variadic("add", *inputs) / len(inputs)


@operator("Equal")
def _equal(a: Value, b: Value) -> Value:
    return apply("equal", *(x.cast(U8) if x.dtype is BOOL else x for x in (a, b)))


@operator("Div")
def _div(a: Value, b: Value) -> Value:
    if a.dtype.kind == "i":  # It rounds towards 0.
        a = apply("subtract", a, apply("fmod", a, b))
    return apply("divide" if a.dtype.kind == "f" else "floor_divide", a, b)


@operator("Mod")
def _mod(a: Value, b: Value, *, fmod: Literal[0, 1]) -> Value:
    return apply("fmod" if fmod else "remainder", a, b)


@operator("Pow")
def _pow(x: Value, y: Value) -> Value:
    if x.dtype is y.dtype:
        return apply("pow", x, y)
    if x.dtype.is_integer and y.dtype.is_integer and y.dtype.limits[1] <= x.dtype.limits[1]:
        return apply("pow", x, y.cast(x.dtype))
    exponents = known.peek(y)
    if exponents is not None and exponents.dtype != object:
        if all(n in range(-128, 128) for n in exponents.flat):  # Every dtype of x holds these.
            return apply("pow", x, y.cast(x.dtype))
    return apply("pow", x.promote(F64), y.promote(F64)).promote(x.dtype)


@operator("BitShift")
def _bit_shift(x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return apply(f"bitwise_{direction.lower()}_shift", x, y)


@operator("Reciprocal")
def _reciprocal(x: Value) -> Value:
    return 1 / x


@operator("Erf")
def _erf(x: Value) -> Value:
    return x.apply("erf") if x.dtype.kind == "f" else x.cast(F64).apply("erf").cast(x.dtype)


@operator("IsInf")
def _is_inf(x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    is_negative, infinite = x.apply("signbit"), x.apply("isinf")
    wanted = (infinite.like(bool(flag)) for flag in (detect_negative, detect_positive))
    return infinite & is_negative.where(*wanted)


@operator("Clip")
def _clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = x if low is None else x.apply("maximum", scalar(low))
    return x if high is None else x.apply("minimum", scalar(high))


@operator("Cast")
def _cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """The last two are only for 8-bit floats."""
    if to not in DTYPES:
        raise DTypeError("its attribute `to` names no dtype")
    return x.promote(DTYPES[to])


@operator("CastLike")
def _cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return x.promote(like.dtype)


@operator("BitCast")
def _bit_cast(x: Value, *, to: int) -> Value:
    if (dtype := DTYPES.get(to)) is None or dtype.size != x.dtype.size:
        raise DTypeError(f"its attribute `to` must name a dtype of {x.dtype.size} byte(s)")
    if BOOL in (x.dtype, dtype):  # Kernels take a bool to be 0 or 1.
        return x.promote(dtype)
    return x.bitcast(dtypes.integer(dtype.size)).bitcast(dtype)


@operator("Identity")
def _identity(x: Value) -> Value:
    return x


@operator("Relu")
def _relu(x: Value) -> Value:
    return activations.ReluOp.of(x) if x.dtype.kind == "f" else x.apply("maximum", 0)


@operator("Sigmoid")
def _sigmoid(x: Value) -> Value:
    return activations.SigmoidOp.of(x)


@operator("Gelu")
def _gelu(x: Value, *, approximate: Literal["none", "tanh"]) -> Value:
    return activations.GeluOp.of(x, tanh=approximate == "tanh" or None)


@operator("Celu")
def _celu(x: Value, *, alpha: float) -> Value:
    """ONNX's own definition gives a scalar an axis, and is wrong for a negative `alpha`."""
    below = (x.apply("minimum", 0) / alpha).apply("expm1") * alpha
    return x.apply("greater_equal", 0).where(x, below)


@operator("Shrink")
def _shrink(x: Value, *, bias: float, lambd: float) -> Value:
    """ONNX's own definition would round the attributes to an integer input's dtype."""
    real = x if x.dtype.kind == "f" else x.cast(F64)
    above = real.apply("greater", lambd).where(real - bias, 0)
    return real.apply("less", -lambd).where(real + bias, above).promote(x.dtype)


@operator("Softplus")
def _softplus(x: Value) -> Value:
    """ONNX's own formula would overflow."""
    return x.apply("logaddexp", 0)
