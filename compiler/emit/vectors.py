"""C expressions for scalar operations, on vectors of any number of lanes.

A value that does not change along the vector loop is a vector of one lane, so the same routine
computes it and it has the same bits. On a GPU that is written as a plain scalar. A bool is a mask,
all ones or all zeros, as wide as whatever was compared to make it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opc.compiler.emit import library
from opc.dialects.elementwise import (
    BitcastOp,
    CastOp,
    ElementwiseOp,
    PointwiseOp,
    TemplateOp,
    WhereOp,
)
from opc.runtime.targets import GENERIC, Feature, Target
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import BF16, BOOL, F32, F64, I32, U8, DType

_TARGET = ContextVar("target", default=GENERIC)


@contextmanager
def spelled_for(target: Target) -> Iterator[None]:
    """Chooses how a vector of one lane is written."""
    token = _TARGET.set(target)
    try:
        yield
    finally:
        _TARGET.reset(token)


@dataclass(frozen=True)
class Vector:
    """A C expression that needs no parentheses, or a scalar literal if `lanes` is 0."""

    text: str
    element: DType
    """For a mask, the signed integer of its width."""
    lanes: int
    is_mask: bool = False
    ordering: tuple[str, Vector, Vector] | None = field(default=None, compare=False)
    """For a mask that says whether one float is `less` than another, or `at_most` that: the two."""

    @property
    def is_scalar(self) -> bool:
        return self.lanes == 1 and _TARGET.get().is_gpu

    @property
    def _hides_width(self) -> bool:
        """Whether it is a scalar that goes through the helpers for narrow integers in `cuda.h`."""
        is_narrow = self.element.is_integer and self.element.size <= 2 and not self.is_mask
        return is_narrow and self.is_scalar and _TARGET.get().has(Feature.CUDA)

    @property
    def type(self) -> str:
        return self.element.name if self.is_scalar else f"{self.element.name}x{self.lanes}"

    def lane(self, k: object) -> str:
        """One element, which may be assigned to."""
        return self.text if self.is_scalar else f"{self}{'.lanes' * self.element.is_custom}[{k}]"

    def pick(self, k: object) -> Vector:
        """One element, as a value of its own."""
        one = Vector(self.lane(k), self.element, 1)
        return one if one.is_scalar else one.splat(one.text)

    def spread(self, lanes: int) -> Vector:
        if lanes == self.lanes:
            return self
        return replace(self, lanes=lanes).splat(self.lane(0) if self.lanes else self.text)

    def splat(self, scalar: object) -> Vector:
        """A vector like this one, with a C expression in every lane."""
        if not self.is_scalar:
            return self.call("splat", scalar)
        text = str(scalar) if re.fullmatch(r"[\w.]+(\(.?.?\))?", str(scalar)) else f"({scalar})"
        is_typed = not text.isdigit() if self.element in (F32, F64) else self.element.is_custom
        return replace(self, text=text if is_typed else f"(({self.type}){text})")

    def call(self, helper: str, *arguments: object, to: DType | None = None) -> Vector:
        """`opc_<helper>_V` for this vector's type."""
        texts = (x.bare() if isinstance(x, Vector) else str(x) for x in arguments)
        text = f"opc_{helper}_{self.type}({', '.join(texts)})"
        return replace(self, text=text, element=to or self.element)

    def viewed_as(self, element: DType, *, is_mask: bool = False) -> Vector:
        viewed = Vector(self.text, element, self.lanes, is_mask)
        if element is self.element:
            return replace(self, is_mask=is_mask)
        if self.is_scalar and {element, self.element} & {F32, F64}:
            return replace(viewed, text=f"__builtin_bit_cast({viewed.type}, {self.bare()})")
        return replace(viewed, text=f"(({viewed.type}){self})")

    def compared(self, operator: str, other: object) -> Vector:
        mask = Vector("", dtypes.integer(self.element.size), self.lanes, is_mask=True)
        cast = f"({mask.type})" * (mask.type != "i32")
        left = f"opc_word({self.bare()})" if self._hides_width and operator[0] in "<>" else self
        return replace(mask, text=f"({cast}{'-' * self.is_scalar}({left} {operator} {other}))")

    def combined(self, operator: str, other: object) -> Vector:
        if self.is_scalar and self.element.is_integer:
            if operator in "+-*" and (self.element.kind == "i" or self.element.size < 4):
                return self._wrapping(f"{self} {operator} {other}")
            if not isinstance(other, Vector):
                return replace(self, text=f"(({self.type})({self} {operator} {other}))")
        return replace(self, text=f"({self} {operator} {other})")

    def prefixed(self, operator: str) -> Vector:
        if self.is_scalar and self.element.is_integer and not self.is_mask:
            return self._wrapping(self.text, operator)
        return replace(self, text=f"({operator}{self})")

    def _wrapping(self, expression: str, prefix: str = "") -> Vector:
        """C would promote a narrow scalar, and NVRTC assumes that a signed one never overflows."""
        unsigned = "u64" if self.element.size == 8 else "u32"
        return self.converted(f"({prefix}({unsigned}){expression})")

    def converted(self, scalar: str) -> Vector:
        """A C expression, as this scalar's type."""
        if self._hides_width:
            return self.call("cut", replace(self, text=scalar))
        return replace(self, text=f"(({self.type}){scalar})")

    def bare(self) -> str:
        """The text, without parentheses that enclose all of it."""
        depths = accumulate((char == "(") - (char == ")") for char in self.text[:-1])
        return self.text[1:-1] if self.text.startswith("(") and all(depths) else self.text

    def __str__(self) -> str:
        return self.text


def carrier(dtype: DType) -> DType:
    """The element of the vectors that hold a dtype as memory does. A custom one is only bits."""
    if dtype is BOOL or (dtype.is_custom and dtype.fits_lane):
        return dtypes.integer(dtype.size, signed=False)
    return library.record(dtype.size) if dtype.is_custom else dtype


def literal(value: NDArray[Any], dtype: DType) -> Vector:
    if dtype is BOOL:
        return Vector("-1" if value else "0", dtypes.I8, 0, is_mask=True)
    if dtype.is_half:
        return Vector(hex(value.astype(dtype.numpy).view(np.uint16).item()), dtype, 0)
    return Vector(number(value.item(), dtype), dtype, 0)


def number(value: float, dtype: DType) -> str:
    """A C constant of the type, with the fewest digits that give exactly this value."""
    if dtype.is_integer:
        if value == -(1 << 63):
            return "(-__INT64_MAX__ - 1)"
        return f"{value}u" if value >= 1 << 63 else str(value)
    suffix = "f" if dtype is F32 else ""
    if math.isnan(value):
        return f'__builtin_nan{suffix}("")'
    if math.isinf(value):
        return f"{'-' * (value < 0)}__builtin_inf{suffix}()"
    return f"{dtype.numpy.type(value)!s}{suffix}"


class Arithmetic:
    def __init__(self, target: Target) -> None:
        # Without AVX-512, GCC changes an integer's width by more than double one lane at a time.
        self._in_steps = not (target.has(Feature.AVX512) or target.is_gpu)
        self._has_mask_registers = target.has(Feature.AVX512)
        self._widens_at_once = self._blends_scalars = target.has(Feature.AVX2)

    def apply(self, op: PointwiseOp, operands: list[Vector], lanes: int) -> Vector:
        if isinstance(op, CastOp) and op.array.dtype.is_custom:  # From itself.
            return operands[0].spread(lanes)
        if isinstance(op, CastOp):
            return self.cast(operands[0].spread(lanes), op.array.dtype)
        if isinstance(op, BitcastOp):
            return operands[0].spread(lanes).viewed_as(op.array.dtype)
        if isinstance(op, WhereOp):
            condition, *choices = operands
            yes, no = self._alike(choices, lanes)
            if yes.is_scalar:
                return replace(yes, text=f"({condition} ? {yes} : {no})")
            if lanes == 1 and condition.ordering and condition.ordering[1].element is yes.element:
                relation, *sides = condition.ordering
                if relation == "less" and [yes, no] in (sides, sides[::-1]):
                    return yes.call("smaller" if yes == sides[0] else "larger", yes, no)
                return yes.call(f"select_{relation}", *sides, yes, no)
            mask = self.mask(condition, dtypes.integer(yes.element.lane_size), lanes)
            if self._has_mask_registers and 0 < condition.lanes < lanes:
                mask = mask.compared("!=", 0)  # GCC then keeps it in one, and selects for nothing.
            return yes.call("select", mask, yes, no)
        if isinstance(op, TemplateOp):
            vectors = self._alike(operands, lanes)
            return vectors[0].call(op.template, *vectors)
        assert isinstance(op, ElementwiseOp)
        row, vectors = op.row, self._alike(operands, lanes)
        x = vectors[0]
        if row.operator is None:
            result = x.call(row.name, *vectors)
            mask_type = dtypes.integer(x.element.size)
            return replace(result, element=mask_type, is_mask=True) if row.predicate else result
        if len(vectors) == 1:
            return x.prefixed(row.operator)
        pairs = list(zip(operands, vectors, strict=True))
        if row.predicate and x.element.is_integer and x.is_scalar:
            limits = [number(limit, x.element) for limit in x.element.limits]
            vectors = [v.call("limit", o) if o.text in limits else v for o, v in pairs]
        if row.predicate and x.element.is_integer and x == vectors[1]:  # Compilers warn of these.
            vectors[1] = x.combined("+", 0)
        # C spreads a lone float by itself, which reads better.
        if x.element.kind == "f" and any(operand.lanes == lanes for operand in operands):
            vectors = [
                replace(v, text=o.text) if not o.lanes or o.is_scalar else v for o, v in pairs
            ]
        join = Vector.compared if row.predicate else Vector.combined
        return join(vectors[0], row.operator, vectors[1])

    def ordering(
        self, op: PointwiseOp, operands: list[Vector]
    ) -> tuple[str, Vector, Vector] | None:
        """What a lone comparison says, where a selection can make it again for less."""
        operator = op.row.operator if isinstance(op, ElementwiseOp) else None
        if operator not in ("<", "<=", ">", ">=") or not self._blends_scalars:
            return None
        if op.inputs[0].dtype not in (F32, F64) or any(x.lanes > 1 for x in operands):
            return None
        low, high = (x.spread(1) for x in operands[:: 1 if "<" in operator else -1])
        return "at_most" if "=" in operator else "less", low, high

    def _alike(self, operands: list[Vector], lanes: int) -> list[Vector]:
        if not operands[0].is_mask:
            return [operand.spread(lanes) for operand in operands]
        # A mask from outside the loop may be wider than anything inside it.
        width = next((mask.element for mask in operands if mask.lanes == lanes), dtypes.I8)
        return [self.mask(operand, width, lanes) for operand in operands]

    def mask(self, mask: Vector, width: DType, lanes: int) -> Vector:
        if mask.lanes < lanes:
            scalar = mask.lane(0) if mask.lanes else mask.text
            return Vector(scalar, width, 0, is_mask=True).spread(lanes)
        return replace(self._resize(mask, width), is_mask=True)

    def from_memory(self, x: Vector, dtype: DType) -> Vector:
        """NumPy takes any byte but 0 for true."""
        return x.compared("!=", 0) if dtype is BOOL else x

    def to_memory(self, x: Vector, lanes: int) -> Vector:
        (x,) = self._alike([x], lanes)
        return self.cast(x, U8) if x.is_mask else x

    def cast(self, x: Vector, dtype: DType) -> Vector:
        if x.is_mask:
            if dtype is BOOL:
                return x
            if dtype.is_half:
                return self.cast(self.cast(x, F32), dtype)
            bits = self._resize(x, dtypes.integer(dtype.size))
            one = np.ones((), dtype.numpy).view(bits.element.numpy).item()
            return bits.combined("&", hex(one)).viewed_as(dtype)
        if x.element is dtype:
            return x
        if x.element.is_half:
            return self.cast(x.call("widen", x, to=F32), dtype)
        if dtype is BOOL:
            return x.compared("!=", 0)
        if dtype.is_half:
            is_exact = x.element is F32 or x.element.size < 4
            x = self.cast(x, F32) if is_exact else x.call("to_odd_f32", x, to=F32)
            return x.call("to_bf16" if dtype is BF16 else "to_f16", x, to=dtype)
        if x.element.is_integer and dtype.is_integer:
            return self._resize(x, dtype)
        if x.element.is_integer:
            return self._to_float(self._resize(x, I32) if x.element.size < 4 else x, dtype)
        return self._saturate(x, dtype) if dtype.is_integer else self._to_float(x, dtype)

    def _is_widened(self, x: Vector, dtype: DType) -> bool:
        return self._widens_at_once and x.lanes > 1 and x.element.size < dtype.size

    def _to_float(self, x: Vector, dtype: DType) -> Vector:
        is_widened = self._is_widened(x, dtype) and x.element.kind != "u"
        return x.call("as_f64", x, to=dtype) if is_widened else _convert(x, dtype)

    def _resize(self, x: Vector, dtype: DType) -> Vector:
        if self._is_widened(x, dtype):
            wide = dtypes.integer(dtype.size)
            return x.call(f"as_{wide.name}", x, to=wide).viewed_as(dtype)
        is_long_step = x.element.size >= 4 * dtype.size and x.lanes * x.element.size >= 16
        if self._has_mask_registers and is_long_step and not x.is_mask:
            narrow = dtypes.integer(dtype.size)
            return x.call(f"truncate_by_{8 * dtype.size}", x, to=narrow).viewed_as(dtype)
        while (size := x.element.size) != dtype.size:
            step = (size * 2 if size < dtype.size else size // 2) if self._in_steps else dtype.size
            x = _convert(x, dtypes.integer(step, signed=x.element.kind == "i"))
        return x.viewed_as(dtype)

    def _saturate(self, x: Vector, dtype: DType) -> Vector:
        low, high = dtype.limits
        real = x.element.numpy.type
        # The greatest integer may not be a float. Then clamp below it, and mend what was above.
        top = real(high) if int(real(high)) == high else np.nextafter(real(high), real(0))
        bounds = [number(float(bound), x.element) for bound in (low, top)]
        clamped = x.call("clamp", x, *bounds)
        result = self._resize(_convert(clamped, I32 if dtype.size < 4 else dtype), dtype)
        if int(top) != high:
            above = self._resize(x.compared(">", bounds[1]), dtype)
            result = result.combined("|", above.combined("&", number(high, dtype)))
        if x.lanes > 1 or dtype.size < 4:
            return result
        # A lone number is often an index, which should not wait for all that.
        fits = f"__builtin_expect({x.lane(0)} > {bounds[0]} && {x.lane(0)} < {bounds[1]}, 1)"
        return replace(result, text=f"({fits} ? {_convert(x, dtype)} : {result})")


def _convert(x: Vector, element: DType) -> Vector:
    to = Vector("", element, x.lanes)
    if x.is_scalar and x.element.is_integer and x.element.size > element.size and not x.is_mask:
        return to.converted(x.text)
    text = f"(({to.type}){x})" if x.is_scalar else f"__builtin_convertvector({x}, {to.type})"
    return replace(to, text=text)
