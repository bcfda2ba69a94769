"""Elementwise functions, with NumPy 2's promotion. NumPy is asked which loop it would run."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.numpy_versions import RECIPROCAL_OF_0_IS_INFINITE
from opc.compiler.frontends.python.operands import (
    Computed,
    Operand,
    array,
    as_dtype,
    broadcast,
    operand,
    trace,
)
from opc.compiler.frontends.python.operations import formulas
from opc.compiler.frontends.python.scalars import SymbolicFloat, is_known_to_be
from opc.dialects.builder import Value
from opc.dialects.elementwise import broadcast_shape
from opc.dialects.expr import at_least, product
from opc.dialects.operators import OPERATORS, ROWS, Row
from opc.runtime.errors import DTypeError, ShapeError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import BOOL, F16, F32, F64, U8, U64, DType

_KEEP_FLOAT32 = frozenset({"add", "subtract", "multiply", "divide", "pow"})
"""Where a Python number beside a 16-bit float is not rounded to 16 bits."""


def _loop(ufunc: np.ufunc, args: Sequence[Operand], name: str) -> list[DType]:
    """The dtypes that NumPy would give each operand, and then the result."""
    if custom := operands.custom_dtype(args):
        return [custom] * (len(args) + ufunc.nout)
    asked, renamed = operands.numpy_kinds(args)
    try:
        found = ufunc.resolve_dtypes((*asked, *[None] * ufunc.nout))
    except TypeError:
        given = " and ".join(
            str(x.dtype) if isinstance(x, Value) else x.__class__.__name__ for x in args
        )
        raise DTypeError(f"{name} is not defined for {given}; convert with astype first") from None
    if found[0].kind == "O":  # Two Python integers.
        return [dtypes.I64] * len(args) + [BOOL]
    return [renamed.get(dtype) or dtypes.from_numpy(dtype) for dtype in found]


def apply(name: str, *inputs: Any) -> Value:
    """The elementwise operation of that name in the dialect."""
    row, args = ROWS[name], [operand(x) for x in inputs]
    if row.predicate and any(isinstance(x, Value) and x.dtype.is_integer for x in args):
        # Integers compare by value, so one that the program has need not fit the other's dtype.
        args = [x.value if isinstance(x, Computed) and isinstance(x, int) else x for x in args]
    *wanted, result = _loop(row.ufunc, args, name)
    dtype = wanted[0]
    if row.predicate and len(args) == 2 and all(d.is_integer for d in wanted):
        if exact := _compare_beyond_range(row, args, wanted):
            return exact
    if name == "pow" and not isinstance(args[1], Value):
        # NumPy's short cuts. They are exact, and the first differs from pow at -0.0 and -inf.
        if dtype.is_inexact and isinstance(args[0], Value):
            short_cut = next((c for c in (0.5, 2, -1) if is_known_to_be(args[1], c)), None)
            if short_cut == 0.5:
                return as_dtype(args[0], dtype).apply("sqrt")
            if short_cut == -1 and dtype.is_complex:
                return _reciprocal(as_dtype(args[0], dtype))
            args[1] = short_cut or args[1]
        if dtype.is_integer:
            nonnegative = at_least(operands.expr(args[1], "the exponent"), 0)
            problem = "an integer cannot be raised to a negative integer power; make one a float"
            trace().require(nonnegative, name, problem, DTypeError)

    def converted(x: Operand) -> Value:
        unrounded = dtype.is_half and name in _KEEP_FLOAT32 and not isinstance(x, Value)
        return as_dtype(x, F32).demote(dtype) if unrounded else as_dtype(x, dtype)

    first, *rest = broadcast(name, [converted(x) for x in args])
    if name == "pow" and dtype in (F32, F64) and _may_be_a_root(*args):
        return _power_or_root(first, *rest)
    if dtype.kind in row.kinds or dtype.kind in "cV":
        return first.apply(name, *rest)
    if dtype is BOOL and "u" in row.kinds:
        return first.cast(U8).apply(name, *(x.cast(U8) for x in rest)).promote(result)
    # What is left asks about fractions, infinity or NaN, of which an integer has none.
    return trace().builder.full(name == "isfinite", BOOL, first.shape) if row.predicate else first


def _may_be_a_root(base: Operand, exponent: Operand) -> bool:
    """NumPy looks for 0.5 in an exponent that is one number for many elements."""
    if not isinstance(base, Value) or product(base.shape) == 1:
        return False
    if isinstance(exponent, Value):
        return exponent.dtype.kind == "f" and product(exponent.shape) == 1
    if isinstance(exponent, Computed):
        return isinstance(exponent, float)
    return isinstance(exponent, SymbolicFloat) and not exponent.can_be_guarded


def _power_or_root(x: Value, y: Value) -> Value:
    """A factor gives a square root's special values, and keeps the gradients of a power."""
    at_root = x.apply("signbit").where(x.apply("equal", 0).where(x.like(-1), math.nan), 1)
    return x.apply("pow", y) * y.apply("equal", 0.5).where(at_root, 1)


def in_common(operation: str, inputs: Sequence[Any]) -> list[Value]:
    """The operands, with one dtype and one shape."""
    dtype = operands.result_type(args := [operand(x) for x in inputs])
    values = broadcast(operation, [as_dtype(x, dtype) for x in args])
    return [x.broadcast(broadcast_shape([y.shape for y in values])) for x in values]


def apply_named(name: str, *inputs: Any) -> Value:
    """Any operator in the registry."""
    if name in OPERATORS:
        return apply(name, *inputs)
    dtype = operands.result_type(args := [operand(x) for x in inputs])
    first, *rest = broadcast(name, [as_dtype(x, dtype) for x in args])
    return first.apply(name, *rest, is_custom=True)


def _compare_beyond_range(row: Row, args: list[Operand], wanted: list[DType]) -> Value | None:
    """NumPy compares integers by value, even where no one dtype holds both."""
    for side, x in enumerate(args):
        other = args[1 - side]

        def outcome(sign: int, side: int = side) -> bool:
            return bool(row.ufunc(*(sign, 0)[:: 1 - 2 * side]))

        if not isinstance(x, Value) and not operands.fits(x, wanted[side]):
            return trace().builder.full(
                outcome(-1 if operands.is_negative(x) else 1), BOOL, array(other).shape
            )
        if wanted[side].kind == "i" and wanted[1 - side] is U64:
            a, b = broadcast(row.name, [as_dtype(y, d) for y, d in zip(args, wanted, strict=True)])
            unsigned = a.promote(U64).apply(row.name, b.promote(U64))
            return (a, b)[side].apply("greater_equal", 0).where(unsigned, outcome(-1))
    return None


def where(condition: Any, x1: Any, x2: Any, /) -> Value:
    choices = [operand(x1), operand(x2)]
    dtype = operands.result_type(choices)
    values = [array(condition).promote(BOOL), *(as_dtype(x, dtype) for x in choices)]
    mask, yes, no = broadcast("where", values)
    return mask.where(yes, no)


def select(conditions: Any, choices: Any, default: Any = 0) -> Value:
    masks, options = [array(x) for x in conditions], [operand(x) for x in (*choices, default)]
    if not 0 < len(masks) == len(options) - 1:
        raise ShapeError("select: give one choice for each condition, and at least one")
    if other := [mask.dtype for mask in masks if mask.dtype is not BOOL]:
        raise DTypeError(f"select: the conditions must be bool, not {other[0]}; compare with 0")
    dtype = operands.result_type(options)
    *values, found = (as_dtype(x, dtype) for x in options)
    for mask, value in zip(masks[::-1], values[::-1], strict=True):
        mask, value, found = broadcast("select", [mask, value, found])
        found = mask.where(value, found)
    return found


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Value:
    def step(name: str, in_python: Callable[..., Any], *args: Any) -> Any:
        """Python numbers alone give a Python number, which stays weak."""
        return apply(name, *args) if any(isinstance(x, Value) for x in args) else in_python(*args)

    x, y = operand(a), step("multiply", operator.mul, operand(b), 1.0)
    relative = step("multiply", operator.mul, operand(rtol), step("abs", abs, y))
    limit = step("add", operator.add, operand(atol), relative)
    is_near = apply("less_equal", apply("abs", apply("subtract", x, y)), limit)
    found = apply(
        "bitwise_or", apply("bitwise_and", is_near, apply("isfinite", y)), apply("equal", x, y)
    )
    if equal_nan:
        return apply(
            "bitwise_or", found, apply("bitwise_and", apply("isnan", x), apply("isnan", y))
        )
    return found


def astype(x: Any, dtype: Any) -> Value:
    return array(x).cast(dtypes.from_numpy(dtype))


def clip(x: Any, low: Any = None, high: Any = None) -> Value:
    value = array(x)
    bounds = {
        name: operand(b) for name, b in (("maximum", low), ("minimum", high)) if b is not None
    }
    value = value.promote(operands.result_type([value, *bounds.values()]))
    for name, bound in bounds.items():
        # A Python integer beyond the dtype's range on its own side limits nothing.
        is_weak_integer = isinstance(bound, int) and value.dtype.is_integer
        if (
            is_weak_integer
            and not operands.fits(bound, value.dtype)
            and operands.is_negative(bound) == (name == "maximum")
        ):
            continue
        value = apply(name, bound, value)  # Of two zeros this keeps the second, as NumPy does.
    return value


def round_(x: Any, decimals: Any = 0) -> Value:
    value, places = array(x), operands.integer(decimals, "decimals")
    if value.dtype.is_integer and places >= 0:
        return value
    if places == 0:
        return apply("round", value)
    if value.dtype.is_complex:
        return round_(value.real, places).complex(round_(value.imag, places))
    scale = 10.0 ** abs(places) if abs(places) <= sys.float_info.max_10_exp else math.inf
    there, back = ("multiply", "divide")[:: 1 if places > 0 else -1]
    return apply(back, apply("round", apply(there, value, scale)), scale).promote(value.dtype)


def conj(x: Value) -> Value:
    return x.apply("conj") if x.dtype.is_custom else x.conj()


def squared_length(x: Value) -> Value:
    real, imag = x.real, x.imag if x.dtype.is_complex else None
    return real * real + imag * imag if imag else real * real


def real(x: Any) -> Value:
    return value.apply("real") if (value := array(x)).dtype.is_custom else value.real


def imag(x: Any) -> Value:
    return value.apply("imag") if (value := array(x)).dtype.is_custom else value.imag


def nan_to_num(x: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Value:
    value = operands.built_in(x, "nan_to_num")
    if value.dtype.is_complex:
        return Value.complex(
            *(nan_to_num(x, nan, posinf, neginf) for x in (value.real, value.imag))
        )
    if value.dtype.kind != "f":
        return value
    largest = float(
        np.nextafter(np.array(np.inf, value.dtype.numpy), np.zeros((), value.dtype.numpy))
    )
    value = value.rounded()  # That may overflow.
    fixed = where(apply("isnan", value), nan, value)
    for infinity, given in ((math.inf, posinf), (-math.inf, neginf)):
        replacement = math.copysign(largest, infinity) if given is None else given
        fixed = where(apply("equal", value, infinity), replacement, fixed)
    return fixed.promote(value.dtype)


def promoted(ufunc: np.ufunc, formula: Callable[..., Any]) -> Callable[..., Any]:
    """A ufunc that is a formula over operands of the dtype that NumPy would choose."""

    def traced(*inputs: Any) -> Any:
        args = [operand(x) for x in inputs]
        wanted = _loop(ufunc, args, ufunc.__name__)
        return formula(*broadcast(ufunc.__name__, list(map(as_dtype, args, wanted))))

    return traced


def _logical(name: str) -> Callable[..., Value]:
    return lambda *inputs: apply(name, *(array(x).promote(BOOL) for x in inputs))


def _reciprocal(x: Value) -> Value:
    if x.dtype.is_complex:  # NumPy's formula, which differs from `1 / x` at 0 and in overflow.
        is_wide = x.imag.apply("abs").apply("less_equal", x.real.apply("abs"))
        large, small = is_wide.where(x.real, x.imag), is_wide.where(x.imag, x.real)
        ratio = small / large
        below = large + small * ratio
        real = ratio.unless(is_wide, 1) / below
        if RECIPROCAL_OF_0_IS_INFINITE:
            real = real.unless(x.apply("equal", 0), math.inf)
        return real.complex(-is_wide.where(ratio, 1) / below)
    return 1 / x if x.dtype.kind in "fV" else x.apply("abs").apply("equal", 1).where(x, 0)


def _bitwise_count(x: Value) -> Value:
    unsigned = dtypes.from_numpy(f"u{operands.built_in(x, 'bitwise_count').dtype.size}")
    return x.apply("abs").promote(unsigned).apply("bitwise_count").promote(U8)


def _float_power(a: Value, b: Value) -> Value:
    dtype = dtypes.C128 if a.dtype.is_complex else F64
    return a.promote(dtype).apply("pow", b.promote(dtype))


def _skipping_nan(name: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: where(apply("isnan", b), a, where(apply("isnan", a), b, apply(name, a, b)))


def _named(name: str) -> Callable[..., Value]:
    return lambda *inputs: apply(name, *inputs)


def _nextafter(*inputs: Any) -> Value:
    stepped = apply("nextafter", *inputs)
    # Between equal zeros of float16, NumPy gives the first; from version 2.6, C's answer.
    if stepped.dtype is F16 and np.signbit(np.nextafter(np.float16(0.0), np.float16(-0.0))):
        start, goal = broadcast("nextafter", [as_dtype(operand(x), F16) for x in inputs])
        both_zero = start.apply("equal", 0).apply("bitwise_and", goal.apply("equal", 0))
        return both_zero.where(stepped.apply("copysign", goal), stepped)
    return stepped


_FORMULAS: dict[np.ufunc, Callable[..., Any]] = {
    **formulas.FORMULAS,
    np.positive: lambda x: x,
    np.conjugate: conj,
    np.square: lambda x: x * x,
    np.reciprocal: _reciprocal,
    np.fabs: lambda x: x.apply("abs"),
    np.fmax: _skipping_nan("maximum"),
    np.fmin: _skipping_nan("minimum"),
    np.float_power: _float_power,
    np.divmod: lambda a, b: (a.apply("floor_divide", b), a.apply("remainder", b)),
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: x * (180 / math.pi)),
}

UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    **{row.ufunc: _named(row.name) for row in reversed(ROWS.values())},
    **{ufunc: promoted(ufunc, formula) for ufunc, formula in _FORMULAS.items()},
    np.nextafter: _nextafter,
    np.bitwise_count: promoted(np.bitwise_count, _bitwise_count),
    np.logical_and: _logical("bitwise_and"),
    np.logical_or: _logical("bitwise_or"),
    np.logical_xor: _logical("bitwise_xor"),
    np.logical_not: _logical("bitwise_invert"),
}
