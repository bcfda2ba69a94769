"""Custom dtypes in C: a struct for one element, and one for a vector's lanes taken apart."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opc.compiler.emit.vectors import Arithmetic, Vector, carrier
from opc.compiler.emit.writer import Names, Writer
from opc.dialects.facts import Facts
from opc.runtime.targets import Target
from opc.runtime.types import dtypes, records
from opc.runtime.types.dtypes import BOOL, DType

_MOST_FIELDS = 8
"""With more, taking a vector apart costs more than it saves."""


@dataclass(frozen=True)
class Fields:
    """A vector taken apart into one for each field, on which C compilers can vectorise a body."""

    name: str
    whole: Vector
    parts: tuple[tuple[int, DType], ...]
    """The offset and the bits of each."""

    def of(self, vector: Vector) -> str:
        """What one body gives goes to the next as it is."""
        if vector.text.startswith(joining := f"{self.name}_join(") and vector.text.endswith(")"):
            return vector.text[len(joining) : -1]
        return f"{self.name}_split({vector.bare()})"

    def joined(self, fields: str) -> Vector:
        return Vector(f"{self.name}_join({fields})", self.whole.element, self.whole.lanes)

    def members(self, variable: str) -> Iterator[tuple[int, Vector, str]]:
        """For each field: its offset, its vector, and a name for an array of its lanes."""
        for at, bits in self.parts:
            yield at, Vector(f"{variable}.at{at}", bits, self.whole.lanes), f"{variable}{at}"


class Structs:
    """Declares each when it is first asked for."""

    def __init__(self, target: Target, declarations: list[str]) -> None:
        self._target, self._declarations = target, declarations
        self._types: dict[str, str] = {}
        self._fields: dict[object, Fields] = {}

    def element(self, dtype: DType) -> str:
        if dtype.is_custom:
            return self._layout(records.read(dtype.layout), dtype.name)
        if dtype is BOOL and "bool" not in self._types:
            self._types["bool"] = "bool"
            self._declarations.append(
                "#if !defined __cplusplus && __STDC_VERSION__ < 202311\ntypedef _Bool bool;\n#endif"
            )
        return dtype.name

    def _layout(self, layout: np.dtype[Any], wanted: str) -> str:
        if number := _c_number(layout):
            return number.name
        if (text := records.spell(layout)) not in self._types:
            is_loose, lines = False, []
            for name, member, offset in records.members(_as_record(layout)):
                sizes = "".join(f"[{n}]" for n in member.shape)
                if not name:
                    lines.append(f"u8 opc_padding{offset}[{member.itemsize}];")
                    continue
                lines.append(f"{self._layout(member.base, name)} {name}{sizes};")
                alignment = max(size for _, size in _numbers(member.base))
                is_loose |= (offset | layout.itemsize) % alignment != 0
            self._types[text] = name = f"opc_{wanted}_type{len(self._types)}"
            out = new_writer()
            opening = f"typedef struct{' __attribute__((packed))' * is_loose}"
            with out.block(opening, closing=f"}} {name};"):
                out.lines(lines)
            self._declarations.append(out.text())
        return self._types[text]

    def fields(self, dtype: DType, lanes: int) -> Fields:
        whole = Vector("whole", carrier(dtype), lanes)
        parts: tuple[tuple[int, DType], ...] = ((0, whole.element),)
        is_wide = dtype.is_custom and lanes > 1 and not self._target.is_gpu
        if is_wide and len(numbers := list(_numbers(records.read(dtype.layout)))) <= _MOST_FIELDS:
            parts = tuple((at, dtypes.integer(size, signed=False)) for at, size in numbers)
        if (whole, parts) not in self._fields:
            name = f"opc_{dtype.name}_fields{len(self._fields)}"
            self._fields[whole, parts] = fields = Fields(name, whole, parts)
            self._declarations.append(self._declare(fields))
        return self._fields[whole, parts]

    def _declare(self, fields: Fields) -> str:
        out, arithmetic = new_writer(), Arithmetic(self._target)
        name, whole = fields.name, fields.whole
        members = [(at, vector) for at, vector, _ in fields.members("fields")]
        is_record = whole.element.is_custom and members[0][1].element is not whole.element
        with out.block("typedef struct", closing=f"}} {name};"):
            out.lines(f"{vector.type} at{at};" for at, vector in members)
        with out.block(f"\nOPC_UNUSED OPC_INLINE {name} {name}_split({whole.type} whole)"):
            out.line(f"{name} fields;")
            if is_record:
                _rearrange(out, fields, splits=True)
            for at, vector in () if is_record else members:
                shifted = whole.combined(">>", 8 * at) if at else whole
                out.line(f"{vector} = {arithmetic.cast(shifted, vector.element).bare()};")
            out.line("return fields;")
        with out.block(f"\nOPC_UNUSED OPC_INLINE {whole.type} {name}_join({name} fields)"):
            if is_record:
                out.line(f"{whole.type} whole = {{}};")
                _rearrange(out, fields, splits=False)
                out.line("return whole;")
            else:
                wide = ((at, arithmetic.cast(vector, whole.element)) for at, vector in members)
                terms = (str(x.combined("<<", 8 * at) if at else x) for at, x in wide)
                out.line(f"return {' | '.join(terms)};")
        return out.text()


def _rearrange(out: Writer, fields: Fields, *, splits: bool) -> None:
    """Where shifts cannot reach the fields, it takes a loop, which becomes shuffles."""
    with out.block(f"for (int k = 0; k < {fields.whole.lanes}; k++)"):
        for at, vector, _ in fields.members("fields"):
            size = vector.element.size
            ends = f"(char *)&{vector} + {size} * k", f"(char *)&{fields.whole.lane('k')} + {at}"
            out.line(f"__builtin_memcpy({', '.join(ends[:: 1 if splits else -1])}, {size});")


def new_writer() -> Writer:
    return Writer(Names(), Facts())


def _as_record(layout: np.dtype[Any]) -> np.dtype[Any]:
    """The fields that C sees. What it has no arithmetic for must not pass for a number."""
    if layout.names:
        return layout
    if layout.kind == "c" and layout.itemsize <= 16:
        return np.dtype([(part, f"f{layout.itemsize // 2}") for part in ("real", "imag")])
    if layout.itemsize <= 2 and not issubclass(layout.type, np.flexible):
        return np.dtype([("bits", f"u{layout.itemsize}")])
    return np.dtype([("bytes", "u1", (layout.itemsize,))])


def _numbers(layout: np.dtype[Any], start: int = 0) -> Iterator[tuple[int, int]]:
    """The offset and the size of each number that C sees in it."""
    if _c_number(layout):
        yield start, layout.itemsize
        return
    for name, member, offset in records.members(_as_record(layout)):
        for step in range(0, member.itemsize if name else 0, member.base.itemsize):
            yield from _numbers(member.base, start + offset + step)


def _c_number(layout: np.dtype[Any]) -> DType | None:
    number = dtypes.I64 if layout.kind in "mM" else dtypes.built_in(layout)
    return None if number is None or number.is_half else carrier(number)
