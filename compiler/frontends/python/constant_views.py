"""Reads a constant that was a view of another, as `w.T` is of `w`, from that one's elements.

NumPy takes such views before the tracer meets them, so each arrives as a constant of its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opc.compiler.frontends.python.constants import Origin, TraceConstants
from opc.dialects.attributes import Array
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import Expr
from opc.dialects.function import FuncOp
from opc.dialects.sources import ConstantOp

_SMALL = 4096
"""Fewer bytes than this are better kept as a dense copy."""


@dataclass(frozen=True)
class _View:
    """A reshape, a slice, another reshape and a transpose, in that order."""

    whole: tuple[int, ...]
    parts: tuple[range, ...]
    shape: tuple[int, ...]
    order: Sequence[int]
    """The axes of the result, as they come before the transpose."""

    def is_right(self, source: NDArray[Any], wanted: NDArray[Any]) -> bool:
        """Addresses only suggest a view: memory may have been reused, or written in between."""
        if not all(
            0 <= part[k] < n
            for part, n in zip(self.parts, self.whole, strict=True)
            for k in (0, -1)
        ):
            return False
        slices = (slice(p.start, p.stop if p.stop >= 0 else None, p.step) for p in self.parts)
        found = source.reshape(self.whole)[tuple(slices)]
        return found.tobytes() == wanted.transpose(self.order).tobytes()

    def of(self, source: Value) -> Value:
        part = source.reshape(_sizes(self.whole)).slice(
            _sizes([p.start for p in self.parts]),
            [p.step for p in self.parts],
            _sizes([len(p) for p in self.parts]),
        )
        part = part.reshape(_sizes([self.shape[k] for k in self.order]))
        return part.transpose(np.argsort(self.order).tolist())


def share_memory(func: FuncOp, constants: TraceConstants) -> dict[str, NDArray[Any]]:
    """Gives the constants that `func` still needs."""
    arrays, views = constants.by_key, dict(_views(constants))
    for op in [op for op in func.walk() if isinstance(op, ConstantOp) and op.key.data in views]:
        (key, view), builder = views[op.key.data], Builder.replacing(op)
        source = builder.make(
            ConstantOp, (), Array(op.array.dtype, _sizes(arrays[key].shape)), key=key
        )
        op.result.replace_all_uses_with(view.of(source).ssa)
        builder.block.erase_op(op)
    return {key: array for key, array in arrays.items() if key not in views}


def _views(constants: TraceConstants) -> Iterator[tuple[str, tuple[str, _View]]]:
    arrays = constants.by_key
    large = [(key, at) for key, at in constants.origins.items() if arrays[key].nbytes >= _SMALL]
    # Each then follows the one that holds it. Of two with the same bounds, C order comes first.
    large.sort(key=lambda x: (x[1].low, -x[1].high, -arrays[x[0]].size, x[1].strides[::-1]))
    outer: tuple[str, Origin] | None = None
    for key, origin in large:
        if outer is None or origin.high > outer[1].high:
            outer = key, origin
            continue
        source, wanted = arrays[outer[0]], arrays[key]
        if source.dtype == wanted.dtype and _runs_forward(source, outer[1]):
            for view in _guesses(source, outer[1], wanted.shape, origin):
                if view.is_right(source, wanted):
                    yield key, (outer[0], view)
                    break


def _runs_forward(array: NDArray[Any], origin: Origin) -> bool:
    return all(n == 1 or stride > 0 for n, stride in zip(array.shape, origin.strides, strict=True))


def _guesses(
    source: NDArray[Any], outer: Origin, shape: tuple[int, ...], origin: Origin
) -> Iterator[_View]:
    """First that each axis walks along one of the source's, and then that it is a reshape."""
    offset = rest = origin.first - outer.first
    axes = sorted((k for k, n in enumerate(source.shape) if n > 1), key=lambda k: -outer.strides[k])
    parts, along = [range(1)] * source.ndim, {}
    for axis in axes:
        start, rest = divmod(rest, outer.strides[axis])
        parts[axis] = range(start, start + 1)
        for k, stride in enumerate(origin.strides):
            step, remainder = divmod(stride, outer.strides[axis])
            if shape[k] > 1 and k not in along and step and not remainder:
                parts[axis], along[k] = range(start, start + step * shape[k], step), axis
                break
    ranks = range(len(shape))
    yield _View(source.shape, tuple(parts), shape, sorted(ranks, key=lambda k: along.get(k, 0)))
    run = range(start := offset // source.itemsize, start + int(np.prod(shape)))
    yield _View((source.size,), (run,), shape, sorted(ranks, key=lambda k: -origin.strides[k]))


def _sizes(numbers: Sequence[int]) -> tuple[Expr, ...]:
    return tuple(map(Expr.of, numbers))
