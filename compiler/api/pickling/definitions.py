"""What users have added to the registry, as a pickle takes it to another process."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opc.runtime.errors import DTypeError
from opc.runtime.types import dtypes, records, registry
from opc.runtime.types.dtypes import DType
from opc.runtime.types.registry import Implementation, Key, Operator

Packed = tuple[bytes, ...]

_installed: dict[object, tuple[bytes, object]] = {}
"""For each dtype, operator and key that a pickle has defined: those bytes, and the definition."""


def pack(dumps: Callable[[Any], bytes]) -> Packed:
    """A C function cannot go, nor Python that does not pickle. Using one there is an error."""
    with registry.lock:
        items: list[Any] = [dtype for dtype in dtypes.BY_NAME.values() if dtype.is_custom]
        items += [operator for operator in registry.operators.values() if not operator.is_built_in]
        items += [
            (key, found)
            for key, found in registry.implementations.items()
            if not found.is_built_in and not found.address
        ]
    packed = []
    for item in items:
        with contextlib.suppress(DTypeError):
            packed.append(dumps(item))
    return tuple(packed)


def install(packed: Packed, loads: Callable[[bytes], Any]) -> None:
    """A later pickle replaces what an earlier one defined, but never this process's own."""
    known = {data for name, (data, found) in list(_installed.items()) if _current(name) is found}
    for data in (data for data in packed if data not in known):
        item = loads(data)
        with registry.lock:
            name, new = item if isinstance(item, tuple) else ((type(item), item.name), item)
            old = _current(name)
            if old is not None and old is not _installed.get(name, (b"", None))[1]:
                if _is_same(old, new):
                    continue
                if not getattr(old, "is_built_in", False):
                    raise DTypeError(
                        f"a pickle defines {name if isinstance(name, Key) else new.name} in one "
                        "way, and this process in another; start its workers again, or pickle it "
                        "again after the last change"
                    )
            _define(name, new)
            _installed[name] = data, _current(name)


def _current(name: Any) -> object:
    if isinstance(name, Key):
        return registry.implementations.get(name)
    return (
        dtypes.BY_NAME.get(name[1].lower()) if name[0] is DType else registry.operators.get(name[1])
    )


def _is_same(old: Any, new: Any) -> bool:
    """A copy of a Python function is not equal to it, so its code stands in."""

    def code(function: Any) -> object:
        found = getattr(function, "__code__", None)
        return (found and (found.co_code, found.co_names)) or type(function).__name__

    def comparable(item: Any) -> object:
        if isinstance(item, Operator):
            return replace(item, gradient=None), code(item.gradient)
        return (
            replace(item, same_as=code(item.kernel)) if isinstance(item, Implementation) else item
        )

    return comparable(old) == comparable(new)


def _define(name: Any, new: DType | Operator | Implementation) -> None:
    if isinstance(new, DType):
        dtypes.register_dtype(new.name, records.read(new.layout), replace=True)
    elif isinstance(new, Implementation):
        registry.implement(name, new, replace=True)
    else:
        old, registry.operators[new.name] = registry.operators.get(new.name), new
        if old:
            registry.supersede()
