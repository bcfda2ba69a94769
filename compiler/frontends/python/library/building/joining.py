"""Joins whose pieces are spelled out: nested lists of blocks, and `np.r_[...]`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.library.building.grids import spaced
from opc.compiler.frontends.python.library.building.rearranging import atleast_3d
from opc.compiler.frontends.python.operands import array, as_dtype, operand
from opc.compiler.frontends.python.operations import indexing, manipulation
from opc.dialects.builder import Value
from opc.runtime import tree
from opc.runtime.errors import DTypeError, ShapeError, TraceError


def block(arrays: Any) -> Value:
    depth, leaves = _depth(arrays), [array(x) for _, x in tree.leaves(arrays)]
    rank, dtype = max(depth, *(x.rank for x in leaves)), operands.result_type(leaves)

    def joined(items: Any, axis: int) -> Value:
        if axis == rank:
            return manipulation.at_least_rank(items, rank).promote(dtype)
        return manipulation.concat([joined(item, axis + 1) for item in items], axis)

    return joined(arrays, rank - depth)


def _depth(blocks: Any) -> int:
    if isinstance(blocks, tuple):
        raise DTypeError("block: only lists can arrange the blocks; use one in place of the tuple")
    if not isinstance(blocks, list):
        return 0
    if len(depths := set(map(_depth, blocks))) != 1:
        raise ShapeError("block: each list needs items, and all must be nested equally deep")
    return depths.pop() + 1


def along_axis(key: Any, *, axis: int = 0, rank: int = 1, place: int = -1) -> Value:
    """`np.r_[key]`. A piece gets at least `rank` axes, and `place` says where its own go."""
    items = indexing.items_of(key)
    if items and isinstance(items[0], str):
        axis, rank, place = _directive(items.pop(0), (axis, rank, place))
    if not items or any(isinstance(item, str) for item in items):
        raise ShapeError("np.r_ and np.c_ take at least one piece, and a directive only before it")
    pieces = [spaced(item) if isinstance(item, slice) else operand(item) for item in items]
    dtype, ready = operands.result_type(pieces), []
    for item, piece in zip(items, pieces, strict=True):
        own = array(piece).rank
        value = manipulation.at_least_rank(as_dtype(piece, dtype), rank)
        if 0 < own < rank and place != -1:
            added = rank - own
            if isinstance(item, slice):
                value = manipulation.swapaxes(value, -1, place)
            else:
                start = place + (added + 1) * (place < 0)
                value = manipulation.permute_dims(
                    value, [*range(start), *range(added, rank), *range(start, added)]
                )
        ready.append(value)
    return manipulation.concat(ready, axis)


def _directive(text: str, defaults: tuple[int, ...]) -> tuple[int, ...]:
    if text in ("r", "c"):
        raise TraceError(f"the directive {text!r} gives an np.matrix, which does not trace")
    try:
        given = tuple(map(int, text.split(",")))[:3]
    except ValueError:
        raise ShapeError(f"np.r_ and np.c_ have no directive {text!r}") from None
    return given + defaults[len(given) :]


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.block: block,
    np.dstack: lambda tup: manipulation.concat(
        list(map(atleast_3d, manipulation.pieces(tup, "dstack"))), 2
    ),
}
