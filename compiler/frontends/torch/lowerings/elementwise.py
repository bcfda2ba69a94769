"""Operators of one element at a time."""

from __future__ import annotations

import math
from collections.abc import Callable

from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx.node import map_arg

from opc.compiler.frontends.torch import tensors
from opc.compiler.frontends.torch.lowerings.table import (
    LoweringContext,
    Number,
    Operand,
    lowers,
    static,
)
from opc.compiler.frontends.torch.tensors import Unsupported
from opc.dialects.builder import Value
from opc.dialects.nn.activations import GELU, GELU_TANH, RELU, SIGMOID, SILU, leaky_relu
from opc.runtime.types.dtypes import BOOL, F32

Formula = Callable[..., Value]


def _row(name: str) -> Formula:
    return lambda x, *others: x.apply(name, *others)


def _rounding(name: str) -> Formula:
    return lambda x: x.apply(name) if x.dtype.kind == "f" else x


def _ignoring_nan(name: str) -> Formula:
    return lambda a, b: _is_nan(a).where(b, _is_nan(b).where(a, a.apply(name, b)))


def _is_nan(x: Value) -> Value:
    return x.apply("not_equal", x)


def _sign(x: Value) -> Value:
    """It is 0 for NaN."""
    return x.apply("greater", 0).cast(x.dtype) - x.apply("less", 0).cast(x.dtype)


def _elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return x.apply("greater", 0).where(x * scale, (x * input_scale).apply("expm1") * alpha * scale)


_SAME_NAME = (
    "abs acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp exp2 expm1 hypot log log10 "
    "log1p log2 logaddexp maximum minimum sin sinh sqrt tan tanh"
)
_IN_RESULT_DTYPE: dict[str, Formula] = {
    **{name: _row(name) for name in _SAME_NAME.split()},
    **{name: _rounding(name) for name in ("ceil", "floor", "round", "trunc")},
    **{
        f"bitwise_{name}.Tensor bitwise_{name}.Scalar": _row(f"bitwise_{name}")
        for name in ("and", "or", "xor")
    },
    **{
        f"bitwise_{side}_shift.Tensor bitwise_{side}_shift.Tensor_Scalar "
        f"__{side[0]}shift__.Tensor __{side[0]}shift__.Scalar": _row(f"bitwise_{side}_shift")
        for side in ("left", "right")
    },
    "copysign.Tensor copysign.Scalar": _row("copysign"),
    "elu": _elu,
    "fmax": _ignoring_nan("maximum"),
    "fmin": _ignoring_nan("minimum"),
    "hardtanh": lambda x, low, high: x.apply("maximum", low).apply("minimum", high),
    "leaky_relu": leaky_relu,
    "neg": _row("negative"),
    "pow.Tensor_Tensor pow.Scalar": _row("pow"),
    "reciprocal": lambda x: 1 / x,
    "relu": RELU.build,
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "sigmoid": SIGMOID.build,
    "sign": _sign,
    "silu": SILU.build,
    "silu_backward": SILU.chain,
}
_IN_COMMON_DTYPE = {
    "eq": "equal",
    "ge": "greater_equal",
    "gt": "greater",
    "le": "less_equal",
    "lt": "less",
    "ne": "not_equal",
}
_OF_TRUTHS = {
    "logical_and": "bitwise_and",
    "logical_not": "bitwise_invert",
    "logical_or": "bitwise_or",
    "logical_xor": "bitwise_xor",
}


def _in_result_dtype(formula: Formula) -> Formula:
    return lambda at, *operands: formula(*map(at.operand, operands))


def _comparison(name: str) -> Formula:
    def lowering(at: LoweringContext, a: Operand, b: Operand) -> Value:
        _, common = elementwise_dtypes(
            *map_arg(at.node.args, tensors.fake),
            type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT,
        )
        dtype = tensors.dtype_of(common)
        return at.operand(a, dtype).apply(name, at.operand(b, dtype))

    return lowering


def _logical(name: str) -> Formula:
    return lambda at, *operands: _row(name)(*(x.promote(BOOL) for x in operands))


def _float_test(name: str) -> Formula:
    return lambda at, x: (x if x.dtype.kind == "f" else x.cast(F32)).apply(name)


for _names, _formula in _IN_RESULT_DTYPE.items():
    lowers(_names)(_in_result_dtype(_formula))
for _name, _meaning in _IN_COMMON_DTYPE.items():
    lowers(f"{_name}.Tensor {_name}.Scalar")(_comparison(_meaning))
for _name, _meaning in _OF_TRUTHS.items():
    lowers(_name)(_logical(_meaning))
for _name in ("isinf", "isnan", "signbit"):
    lowers(_name)(_float_test(_name))


def _scaled(at: LoweringContext, x: Operand, alpha: Operand) -> Value:
    return at.operand(x) if alpha == 1 else at.operand(x) * at.factor(alpha)


@lowers("add.Tensor add.Scalar")
def _add(at: LoweringContext, a: Operand, b: Operand, alpha: Operand) -> Value:
    return at.operand(a) + _scaled(at, b, alpha)


@lowers("sub.Tensor sub.Scalar")
def _subtract(at: LoweringContext, a: Operand, b: Operand, alpha: Operand) -> Value:
    return at.operand(a) - _scaled(at, b, alpha)


@lowers("mul.Tensor mul.Scalar")
def _multiply(at: LoweringContext, a: Operand, b: Operand) -> Value:
    return at.operand(a) * at.factor(b)


def _divisor(at: LoweringContext, b: Operand) -> Value:
    if at.dtype.kind != "f" and (isinstance(b, Value) or not _is_never_zero(at, b)):
        raise Unsupported("an integer divisor of 0 is an error in PyTorch, and gives 0 in opc")
    return at.factor(b)


def _is_never_zero(at: LoweringContext, number: Number) -> bool:
    if isinstance(number, int | float):
        return number % (1 << 8 * at.dtype.size) != 0
    symbol = at.symbols.get(number.name or "")
    return at.dtype.size == 8 and symbol is not None and (symbol.least or 0) > 0


@lowers("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor")
def _divide(at: LoweringContext, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    is_lone = not isinstance(b, Value) or all(size == 1 for size in b.shape)
    a, b = at.operand(a), _divisor(at, b)
    if rounding_mode is None:
        return a / b
    if rounding_mode == "floor":
        return a.apply("floor_divide", b)
    if at.dtype.kind == "f":
        # PyTorch rounds a 16-bit quotient first, unless the divisor is a lone number.
        return (a / b if is_lone else at.operand(a / b)).apply("trunc")
    return (a - a.apply("fmod", b)).apply("floor_divide", b)


@lowers("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def _remainder(at: LoweringContext, a: Operand, b: Operand) -> Value:
    return at.operand(a).apply("remainder", at.operand(_divisor(at, b)))


@lowers("fmod.Tensor fmod.Scalar")
def _fmod(at: LoweringContext, a: Operand, b: Operand) -> Value:
    return at.operand(a).apply("fmod", at.operand(_divisor(at, b)))


@lowers("pow.Tensor_Scalar")
def _power(at: LoweringContext, x: Value, exponent: Operand) -> Value:
    if x.dtype is BOOL and isinstance(exponent, bool):
        raise Unsupported("PyTorch traces it as integers, but computes bools")
    x = at.operand(x)
    # Unlike pow, these make NaN of minus infinity.
    if exponent == 0.5:
        return x.apply("sqrt")
    if exponent == -0.5:
        return 1 / x.apply("sqrt")
    if at.dtype.kind != "f" and at.example(static(exponent)) < 0:
        raise Unsupported("a negative power of integers is an error in PyTorch")
    return 1 / (x * x) if exponent == -2 else x.apply("pow", at.operand(exponent))


@lowers("round.decimals")
def _round(at: LoweringContext, x: Value, decimals: int) -> Value:
    if at.dtype.kind != "f":
        raise Unsupported("it rounds integers")
    x, scale = at.operand(x), math.pow(10, abs(decimals))
    return (
        (x * scale).apply("round") / scale if decimals >= 0 else (x / scale).apply("round") * scale
    )


@lowers("bitwise_not")
def _invert(at: LoweringContext, x: Value) -> Value:
    return x.apply("bitwise_invert")


@lowers("clamp clamp.Tensor")
def _clamp(at: LoweringContext, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = at.operand(x)
    for name, limit in (("maximum", low), ("minimum", high)):
        if at.dtype.is_integer and isinstance(limit, int):
            least, most = at.dtype.limits
            if not least <= limit <= most:
                raise Unsupported(f"a limit is outside {at.dtype}")
        x = x if limit is None else x.apply(name, at.operand(limit))
    return x


@lowers("where.self")
def _where(at: LoweringContext, mask: Value, yes: Value, no: Value) -> Value:
    return mask.promote(BOOL).where(at.stored(yes), at.stored(no))


@lowers("gelu")
def _gelu(at: LoweringContext, x: Value, approximate: str) -> Value:
    return (GELU_TANH if approximate == "tanh" else GELU).build(at.operand(x))


@lowers("gelu_backward")
def _gelu_backward(at: LoweringContext, grad: Value, x: Value, approximate: str) -> Value:
    return (GELU_TANH if approximate == "tanh" else GELU).chain(at.operand(grad), at.operand(x))
