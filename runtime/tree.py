"""Nested tuples, lists and dicts. `native/call.c` visits leaves in the same order."""

from __future__ import annotations

import contextlib
import copyreg
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from types import SimpleNamespace
from typing import Any

Path = tuple[Hashable, ...]
"""The indices and keys that lead to a leaf."""


def _children(tree: object) -> list[tuple[Hashable, object]] | None:
    if isinstance(tree, dict):
        return list(tree.items())
    return list(enumerate(tree)) if isinstance(tree, tuple | list) else None


def leaves(tree: object, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    children = _children(tree)
    if children is None:
        yield path, tree
    for key, child in children or ():
        yield from leaves(child, (*path, key))


def map_leaves(
    change: Callable[[Path, Any], object],
    tree: Any,
    path: Path = (),
    *,
    is_leaf: Callable[[Any], bool] | None = None,
) -> Any:
    """A tree of the same containers, with each leaf changed."""
    children = None if is_leaf and is_leaf(tree) else _children(tree)
    if children is None:
        return change(path, tree)
    items = {k: map_leaves(change, child, (*path, k), is_leaf=is_leaf) for k, child in children}
    if isinstance(tree, dict):
        return like(tree, items)
    return getattr(type(tree), "_make", type(tree))(items.values())


def like(mapping: dict[Any, Any], items: dict[Any, Any]) -> dict[Any, Any]:
    """A dict of the same kind, with these items."""
    if isinstance(mapping, defaultdict):
        return defaultdict(mapping.default_factory, items)
    return Fields(mapping.kind, items) if isinstance(mapping, Fields) else type(mapping)(items)


def outline(tree: object, of_key: Callable[[Any], Hashable] = type) -> tuple[Any, ...] | None:
    """Equal for trees with the same containers and keys. `of_key` tells equal keys apart."""
    children = _children(tree)
    if children is None:
        return None
    describe = of_key if isinstance(tree, dict) else type
    return (type(tree), *((describe(key), key, outline(child, of_key)) for key, child in children))


def show(path: Path) -> str:
    """As Python would spell it, where the first step is a name."""
    return str(path[0]) + "".join(f"[{key!r}]" for key in path[1:])


class Fields(dict[str, Any]):
    """Stands for a record where its fields must nest."""

    def __init__(self, kind: Any, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.kind = kind

    def __reduce__(self) -> tuple[Any, ...]:
        return Fields, (self.kind, dict(self))


def is_python_class(kind: type) -> bool:
    heap, immutable = 1 << 9, 1 << 8
    return kind.__flags__ & (heap | immutable) == heap


def _allocates(kind: type) -> bool:
    """Whether it has a native `__new__`, as `random.Random`'s base has for its hidden state."""
    return getattr(vars(kind).get("__new__"), "__self__", None) is kind


def is_record(value: object) -> bool:
    """Whether it is a dataclass or a plain object: one that is only its class and its fields."""
    kind = type(value)
    bases = (base for base in kind.__mro__ if not is_python_class(base) or _allocates(base))
    is_plain = all(x in (object, SimpleNamespace) or x.__name__ == "Generic" for x in bases)
    is_other = hasattr(kind, "_member_map_") or kind.__module__.startswith("opc.")
    return is_plain and kind is not object and not is_other


def fields_of(record: object) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in ("__dict__", *copyreg._slotnames(type(record))):  # type: ignore[attr-defined]
        with contextlib.suppress(AttributeError):
            value = object.__getattribute__(record, name)
            found |= value if name == "__dict__" else {name: value}
    return found


def new_record(kind: Any) -> Any:
    return (SimpleNamespace if issubclass(kind, SimpleNamespace) else object).__new__(kind)


def filled(record: Any, /, **fields: Any) -> Any:
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    return record


def opened(tree: Any) -> Any:
    """With `Fields` in place of each record, unless that is an array by one of the protocols."""

    def open_(_: Path, leaf: Any) -> Any:
        if not is_record(leaf) or hasattr(type(leaf), "__dlpack__"):
            return leaf
        if hasattr(leaf, "__array__"):
            return leaf.__array__()
        return Fields(type(leaf), opened(fields_of(leaf)))

    return map_leaves(open_, tree)


def closed(
    tree: Any, make: Callable[[Any, dict[str, Any]], Any] = lambda k, f: filled(new_record(k), **f)
) -> Any:
    """Undoes `opened`."""

    def close(_: Path, leaf: Any) -> Any:
        return make(leaf.kind, closed(dict(leaf), make)) if type(leaf) is Fields else leaf

    return map_leaves(close, tree, is_leaf=lambda node: type(node) is Fields)
