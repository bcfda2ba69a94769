"""The element types, and their NumPy counterparts."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal

import numpy as np

from opc.runtime.errors import DTypeError
from opc.runtime.system import forks
from opc.runtime.types import c_text, plugins, records, registry

Kind = Literal["b", "i", "u", "f", "c", "V"]

MOST_BYTES = 256
"""Of a custom dtype. Its values live in registers and on the stack."""


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. There is one instance of each, so they compare by identity."""

    name: str
    """As specs, IR and C spell it."""
    long_name: str
    """As NumPy spells it."""
    kind: Kind
    """`V` for a custom dtype, of which nothing numeric may be assumed."""
    size: int
    id: int = -1
    """A custom dtype's may differ between processes."""
    layout: str = ""
    """Of a custom dtype, as `records.py` spells it."""

    @forks.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is BF16:
            # Slow to import, so only users of bfloat16 pay for it.
            return np.dtype(forks.import_module("ml_dtypes").bfloat16)  # type: ignore[no-any-return]
        return _of_arrays(self.name, self.layout) if self.layout else np.dtype(self.long_name)

    @property
    def dtype(self) -> np.dtype[Any]:
        """By this name, NumPy takes it wherever it takes a dtype."""
        return self.numpy

    @property
    def spelling(self) -> str:
        """All of its definition, for `spelled`."""
        return f"{self.name} = {self.layout}" if self.layout else self.name

    @property
    def is_custom(self) -> bool:
        return self.kind == "V"

    @property
    def lane_size(self) -> int:
        """The size of the integer that takes as many lanes of a vector as this does."""
        return min(1 << (self.size - 1).bit_length(), 8)

    @property
    def fits_lane(self) -> bool:
        """If not, vector instructions cannot move it, and it goes an element at a time."""
        return self.size == self.lane_size

    @property
    def is_half(self) -> bool:
        return self.kind == "f" and self.size == 2

    @property
    def is_complex(self) -> bool:
        return self.kind == "c"

    @property
    def is_inexact(self) -> bool:
        return self.kind in "fc"

    @property
    def real(self) -> DType:
        """That of each part of a complex number. Any other dtype is its own."""
        return F32 if self is C64 else F64 if self is C128 else self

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

    def __repr__(self) -> str:
        return f"<opc dtype {self.spelling}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return spelled, (self.spelling,)


BOOL = DType("bool", "bool", "b", 1, id=0)
I8 = DType("i8", "int8", "i", 1, id=1)
I16 = DType("i16", "int16", "i", 2, id=2)
I32 = DType("i32", "int32", "i", 4, id=3)
I64 = DType("i64", "int64", "i", 8, id=4)
U8 = DType("u8", "uint8", "u", 1, id=5)
U16 = DType("u16", "uint16", "u", 2, id=6)
U32 = DType("u32", "uint32", "u", 4, id=7)
U64 = DType("u64", "uint64", "u", 8, id=8)
F16 = DType("f16", "float16", "f", 2, id=9)
BF16 = DType("bf16", "bfloat16", "f", 2, id=10)
F32 = DType("f32", "float32", "f", 4, id=11)
F64 = DType("f64", "float64", "f", 8, id=12)
C64 = DType("c64", "complex64", "c", 8, id=13)
C128 = DType("c128", "complex128", "c", 16, id=14)

REAL = (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64)
"""The built-in ones that kernels compute in."""
COMPLEX = (C64, C128)
ALL = (*REAL, *COMPLEX)
"""The built-in ones."""

_BUILT_IN = {name: dtype for dtype in ALL for name in (dtype.name, dtype.long_name)}

BY_NAME = registry.dtypes_by_name
BY_NAME.update(_BUILT_IN)
registry.dtypes_by_id.update({dtype.id: dtype for dtype in ALL})

_custom_ids = itertools.count(1000)


def integer(size: int, *, signed: bool = True) -> DType:
    """The integer type that is `size` bytes wide."""
    return BY_NAME[f"{'i' if signed else 'u'}{8 * size}"]


def complex_of(dtype: DType) -> DType:
    """The narrowest that has the precision of a float, or else `C128`."""
    return C64 if dtype.is_inexact and dtype.real.size <= 4 else C128


def named(name: str) -> DType | None:
    return plugins.look_up(lambda: BY_NAME.get(name.lower()))


def names() -> str:
    """For messages."""
    return ", ".join(dict.fromkeys(dtype.name for dtype in list(BY_NAME.values())))


@lru_cache(256)
def _name_of(given: np.dtype[Any]) -> str:
    """NumPy works it out anew each time, in Python."""
    return given.name


def built_in(given: np.dtype[Any]) -> DType | None:
    """Among `REAL`. A custom dtype may take a complex layout, and then has those arrays."""
    found = _BUILT_IN.get(_name_of(given))
    return None if found is None or found.is_complex else found


def is_complex_taken() -> bool:
    """Whether a custom dtype has a complex dtype's arrays, or its name."""
    return any(from_numpy(x.numpy) is not x or BY_NAME[x.name] is not x for x in COMPLEX)


def from_numpy(like: Any) -> DType:
    """The dtype for a custom dtype's name, or all that `numpy.dtype` takes, in any byte order."""
    if isinstance(like, DType):
        return like
    if isinstance(like, str) and (found := BY_NAME.get(like)):
        if found.is_custom or like == BF16.long_name:
            return found
    try:
        given = np.dtype(like)
    except (TypeError, ValueError):
        if isinstance(like, str) and (found := named(like)) and found.is_custom:
            return found
        raise DTypeError(f"{like!r} is not a dtype; use one such as opc.float32") from None
    native = given if given.isnative else given.newbyteorder("=")
    dtype = built_in(native) or plugins.look_up(lambda: _with_layout(native))
    dtype = dtype or _BUILT_IN.get(_name_of(native))
    if dtype is None:
        raise DTypeError(
            f"dtype {given} is not supported; convert with astype to one of "
            f"{', '.join(map(str, ALL))}, or make it known with opc.register_dtype"
        )
    return dtype


def _with_layout(given: np.dtype[Any]) -> DType | None:
    try:
        return registry.dtypes_by_layout.get(records.spell(given))
    except DTypeError:
        return None


def _of_arrays(name: str, layout: str) -> np.dtype[Any]:
    """Over a built-in dtype it is one field, so that neither opc nor NumPy can take it for that."""
    given = records.read(layout)
    return np.dtype([(name, given)]) if built_in(given) else given


def _check_fields(layout: np.dtype[Any]) -> None:
    for name, member, _ in records.members(layout) if layout.names else ():
        if name:
            c_text.check_name(name, "a field")
        if c_text.is_reserved(name):
            raise DTypeError(f"the field {name} has a name that C, C++ or opc reserves; rename it")
        _check_fields(member.base)


@cache
def _instance(name: str, layout: str) -> DType:
    given = records.read(layout)
    _check_fields(given)
    if given.itemsize > MOST_BYTES:
        raise DTypeError(
            f"{name} takes {given.itemsize} bytes, and a dtype may take {MOST_BYTES}; "
            "make its largest field an axis"
        )
    dtype = DType(name, name, "V", given.itemsize, next(_custom_ids), layout)
    registry.dtypes_by_id[dtype.id] = dtype
    return dtype


def _defined(name: str, layout: np.dtype[Any]) -> DType:
    """The one instance of a definition. The registry must be locked."""
    c_text.check_name(name, "a dtype")
    if name.lower() in ("float", "int") or _BUILT_IN.get(name.lower()) in REAL:
        raise DTypeError(f"{name} is built in, and cannot be replaced; choose another name")
    return _instance(name, records.spell(layout))


def declared(name: str, layout: str) -> DType:
    """One that IR or a saved program defines. That makes its arrays known, but not its name.

    Complex arrays are known already, and keep their meaning elsewhere.
    """
    with registry.lock:
        dtype = _defined(name, records.read(layout))
        if _name_of(dtype.numpy) not in _BUILT_IN:
            registry.dtypes_by_layout.setdefault(records.spell(dtype.numpy), dtype)
    return dtype


@cache
def spelled(spelling: str) -> DType:
    name, _, layout = spelling.partition(" = ")
    return declared(name, layout) if layout else _BUILT_IN[name]


def register_dtype(name: str, numpy_dtype: Any, *, replace: bool = False) -> DType:
    """Makes a custom dtype, with the layout of a structured or a plain NumPy dtype.

    NumPy takes the result as a dtype. Over a built-in dtype, its arrays have one field of that
    name: `raw.view(fixed)` makes one, and `x.view(raw.dtype)` goes back.
    """
    try:
        if numpy_dtype is None:
            raise TypeError
        layout = BF16.numpy if numpy_dtype is BF16 else np.dtype(numpy_dtype)
    except (TypeError, ValueError):
        raise DTypeError(
            f"{numpy_dtype!r} is not a NumPy dtype; use one such as np.dtype([('v', 'f4')])"
        ) from None
    with registry.lock:
        new = _defined(name, layout)
        arrays = records.spell(new.numpy)
        holders = BY_NAME.get(name.lower()), registry.dtypes_by_layout.get(arrays)
        olds = [old for old in holders if old and old.is_custom and old is not new]
        for old in (old for old in olds if not replace and old in BY_NAME.values()):
            if old is holders[0]:
                raise registry.refuse(f"the dtype {name}")
            raise DTypeError(
                f"the dtype {old} has this layout already, and an array could not say which of "
                f"them it is; give {name} other field names, or pass replace=True"
            )
        for old in olds:
            _remove(old)
        hides_complex = new not in holders and not _BUILT_IN.keys().isdisjoint(
            (name.lower(), _name_of(new.numpy))
        )
        BY_NAME[name.lower()] = registry.dtypes_by_layout[arrays] = new
        registry.dtypes_by_id[new.id] = new
        if olds or hides_complex:
            registry.supersede()
    return new


def _remove(old: DType) -> None:
    tables: tuple[dict[Any, DType], ...] = BY_NAME, registry.dtypes_by_layout, registry.dtypes_by_id
    for table in tables:
        for key in [key for key, dtype in table.items() if dtype is old]:
            del table[key]
    BY_NAME.update(_BUILT_IN | BY_NAME)
    registry.discard(lambda key, found: old in (key.dtype, found.result))
    spelled.cache_clear()


def dtype_info(key: Any) -> DType:
    """The dtype with this id, name or NumPy dtype. It has `.id`, `.name` and `.size`."""
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        if found := plugins.look_up(lambda: registry.dtypes_by_id.get(int(key))):
            return found
        raise DTypeError(f"no dtype has the id {key}; the names are {names()}")
    if key is None:
        raise DTypeError("None is not a dtype; give an id, a name or a NumPy dtype")
    return (isinstance(key, str) and BY_NAME.get(key.lower())) or from_numpy(key)
