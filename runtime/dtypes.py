"""The element types, and their NumPy counterparts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from opc.runtime.errors import DTypeError

Kind = Literal["b", "i", "u", "f"]


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. There is one instance of each, so they compare by identity."""

    name: str
    """As specs, IR and C spell it."""
    long_name: str
    """As NumPy spells it."""
    kind: Kind
    size: int

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is BF16:
            import ml_dtypes  # Slow to import, so only users of bfloat16 pay for it.

            return np.dtype(ml_dtypes.bfloat16)  # type: ignore[no-any-return]
        return np.dtype(self.long_name)

    @property
    def is_half(self) -> bool:
        return self.kind == "f" and self.size == 2

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        count = 1 << (8 * self.size)
        return (-count // 2, count // 2 - 1) if self.kind == "i" else (0, count - 1)

    def __str__(self) -> str:
        return self.long_name


BOOL = DType("bool", "bool", "b", 1)
I8 = DType("i8", "int8", "i", 1)
I16 = DType("i16", "int16", "i", 2)
I32 = DType("i32", "int32", "i", 4)
I64 = DType("i64", "int64", "i", 8)
U8 = DType("u8", "uint8", "u", 1)
U16 = DType("u16", "uint16", "u", 2)
U32 = DType("u32", "uint32", "u", 4)
U64 = DType("u64", "uint64", "u", 8)
F16 = DType("f16", "float16", "f", 2)
BF16 = DType("bf16", "bfloat16", "f", 2)
F32 = DType("f32", "float32", "f", 4)
F64 = DType("f64", "float64", "f", 8)

ALL = (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64)
BY_NAME = {name: dtype for dtype in ALL for name in (dtype.name, dtype.long_name)}


def integer(size: int, *, signed: bool = True) -> DType:
    """The integer type that is `size` bytes wide."""
    return BY_NAME[f"{'i' if signed else 'u'}{8 * size}"]


def from_numpy(like: Any) -> DType:
    """The dtype for anything that `numpy.dtype` accepts."""
    if isinstance(like, str) and like == BF16.long_name:
        return BF16
    try:
        given = np.dtype(like)
    except (TypeError, ValueError):
        raise DTypeError(f"{like!r} is not a dtype; use one such as opc.float32") from None
    dtype = BY_NAME.get(given.name)
    if dtype is None:
        known = ", ".join(map(str, ALL))
        raise DTypeError(f"dtype {given} is not supported; convert with astype to one of {known}")
    if not given.isnative:
        raise DTypeError(
            f"dtype {given.str} is not in this machine's byte order; "
            f"convert it with .astype('{dtype}')"
        )
    return dtype
