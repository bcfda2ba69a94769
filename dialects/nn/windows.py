"""Convolution and pooling. What one tap of a sliding window sees is a strided slice."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO, Expr, product
from opc.dialects.reductions import COMBINERS

_MOST_TAPS = 16
"""A longer window is gathered, since the code for slices grows with their number."""


@dataclass(frozen=True)
class Window:
    """How a window slides along one axis. Its methods take a value that is padded already."""

    axis: int
    """Counted from the end, so that axes can be added in front."""
    taps: int
    stride: int
    dilation: int
    count: Expr
    """How many places it takes."""
    before: Expr = ZERO
    after: Expr = ZERO
    overhang: int = 0
    """How far the last window may reach beyond the padding."""

    @property
    def reach(self) -> Expr:
        """Where the last window ends, from the start of the padding."""
        return (self.count - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def tap(self, x: Value, number: int) -> Value:
        k = x.rank + self.axis
        starts = with_size((ZERO,) * x.rank, k, Expr.of(number * self.dilation))
        steps = [self.stride if n == k else 1 for n in range(x.rank)]
        return x.slice(starts, steps, with_size(x.shape, k, self.count))

    def stacked(self, x: Value, axis: int) -> Value:
        """Every tap, along a new axis."""
        x = x.reshape((*x.shape[:axis], ONE, *x.shape[axis:]))
        if self.taps <= _MOST_TAPS:
            return x.builder.concat([self.tap(x, n) for n in range(self.taps)], axis)
        k = x.rank + self.axis
        starts = x.filler(0, k, self.count).coordinates(k) * self.stride
        offsets = x.filler(0, axis, Expr.of(self.taps)).coordinates(axis) * self.dilation
        return x.gather({k: starts + offsets})

    def reduce(self, kind: str, x: Value) -> Value:
        if self.taps > _MOST_TAPS:
            return (reduced := self.stacked(x, 0).reduce(kind, [0])).reshape(reduced.shape[1:])
        taps = (self.tap(x, n) for n in range(self.taps))
        return functools.reduce(lambda a, b: a.apply(COMBINERS[kind], b), taps)


def convolution(
    x: Value, w: Value, windows: Sequence[Window], groups: Expr, filters: Expr
) -> Value:
    """Of padded `[batch, channels, ...]`. Each group has `filters` of the rows of `w`."""
    batch, depth, counts = x.shape[0], w.shape[1], [window.count for window in windows]
    x = x.reshape((batch, groups, depth, *x.shape[2:]))
    if depth == 1 and all(window.taps <= _MOST_TAPS for window in windows):
        y = _depthwise(x, w.reshape((groups, filters, *w.shape[2:])), windows)
    else:
        for k, window in enumerate(windows):
            x = window.stacked(x, 3 + k)
        terms = product(w.shape[1:])
        patches = x.reshape((batch, groups, terms, product(counts)))
        y = w.reshape((ONE, groups, filters, terms)) @ patches
    return y.reshape((batch, filters * groups, *counts))


def _depthwise(x: Value, w: Value, windows: Sequence[Window]) -> Value:
    """With one channel to a group, a matmul would be too shallow to pay."""
    terms = []
    for taps in itertools.product(*(range(window.taps) for window in windows)):
        seen, weight = x, w
        for window, tap in zip(windows, taps, strict=True):
            seen, weight = (
                window.tap(seen, tap),
                weight.narrow(w.rank + window.axis, Expr.of(tap), ONE),
            )
        terms.append(seen * weight)
    return sum(terms[1:], terms[0])
