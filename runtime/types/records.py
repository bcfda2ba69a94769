"""The layout of a custom dtype, as text that is the same for the same bytes.

It is a Python literal: a NumPy name such as `'int16'`, or a list of `(field, layout)` and
`(field, layout, shape)`, in which a field with no name is padding.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

import numpy as np

from opc.runtime.errors import DTypeError
from opc.runtime.system import forks


def members(record: np.dtype[Any]) -> Iterator[tuple[str, np.dtype[Any], int]]:
    """Each name, dtype and offset in order, with the padding."""
    end = 0
    for name in record.names or ():
        assert record.fields is not None
        dtype, offset, *title = record.fields[name]
        if offset < end or title:
            problem = "has a title" if title else "overlaps, or lies before, the one ahead of it"
            raise DTypeError(f"the field {name} {problem}; use np.lib.recfunctions.repack_fields")
        if offset > end:
            yield "", np.dtype(f"V{offset - end}"), end
        yield name, dtype, offset
        end = offset + dtype.itemsize
    if end < record.itemsize:
        yield "", np.dtype(f"V{record.itemsize - end}"), end


def spell(layout: np.dtype[Any]) -> str:
    return repr(_literal(layout))


def _literal(layout: np.dtype[Any]) -> Any:
    if layout.hasobject or layout.kind == "T":
        raise DTypeError(f"dtype {layout} holds references, which a kernel cannot; use numbers")
    if not layout.isnative:
        raise DTypeError(f"dtype {layout} is not in this machine's byte order; use newbyteorder")
    if not layout.itemsize or layout.subdtype or layout.names == ():
        raise DTypeError(f"dtype {layout} is empty or is an array; give it a field that has a size")
    if layout.names is None:
        return layout.str[1:] if issubclass(layout.type, np.flexible) else layout.name
    return [
        (name, _literal(dtype.base), *[dtype.shape] * bool(dtype.shape))
        for name, dtype, _ in members(layout)
    ]


def read(text: str) -> np.dtype[Any]:
    try:
        return _dtype(ast.literal_eval(text))
    except (
        MemoryError,
        OverflowError,
        RecursionError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise DTypeError(
            f"{text} is not a layout ({error}); write it like 'int16' or [('v', 'f4'), ('d', 'f4')]"
        ) from None


def _dtype(literal: Any) -> np.dtype[Any]:
    if isinstance(literal, str):
        try:
            return np.dtype(literal)
        except TypeError:
            forks.import_module("ml_dtypes")  # It teaches NumPy the names of its types.
            return np.dtype(literal)
    names, formats, offsets, end = [], [], [], 0
    for name, inner, *shape in literal:
        member = np.dtype((_dtype(inner), shape[0] if shape else ()))
        if name:
            names.append(name)
            formats.append(member)
            offsets.append(end)
        end += member.itemsize
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": end})
