"""Windows that slide over an array's last axes, which convolutions and pools share."""

from __future__ import annotations

import itertools
from abc import ABC
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.irdl import prop_def

from opc.dialects.attributes import Exprs, Ints
from opc.dialects.base import Sizes
from opc.dialects.builder import Scalar, Value, with_size
from opc.dialects.expr import ZERO, Condition, Expr, Shape, at_least, ceil_div
from opc.dialects.facts import Facts
from opc.dialects.nn.base import NamedOp, Numbers


@dataclass(frozen=True)
class Window:
    """Along one axis, tap `k` of window `i` is at `i*stride + k*dilation - padding`.

    Whatever that puts outside the array is padding, at either end.
    """

    count: Expr
    taps: int
    stride: int = 1
    dilation: int = 1
    padding: Expr = ZERO

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def end(self) -> Expr:
        """Just beyond the last tap of the last window."""
        return (self.count - 1) * self.stride + self.span - self.padding

    def starts(self, like: Value, axis: int) -> Value:
        """Where each window has its first tap, along that axis of an array of this rank."""
        number = like.filler(0, axis, self.count).coordinates(axis)
        return number * self.stride - like.builder.size(self.padding)

    def taps_before(self, like: Value, axis: int, limit: Expr) -> Value:
        """How many of each window's taps lie before that index."""
        distance = like.builder.size(limit) - self.starts(like, axis)
        taps = (distance + (self.dilation - 1)).apply("floor_divide", self.dilation)
        return taps.apply("maximum", 0).apply("minimum", self.taps)


def count_windows(
    facts: Facts, size: Expr, window: Window, after: Expr, *, rounds_up: bool = False
) -> Expr:
    """How many fit, with that much padding `after`. With `rounds_up`, the last may overhang."""
    overhang = (window.stride - 1) * rounds_up
    spare = window.padding + size + after + overhang - window.span
    count = facts.floordiv(spare, window.stride) + 1
    if overhang:  # But it must start before the padding at the end.
        count = facts.minimum(count, ceil_div(window.padding + size, window.stride))
    return count


def _fitted(x: Value, axis: int, window: Window, fill: Scalar) -> Value:
    """Padded or cut, so that it starts with the first tap and has the last."""
    before, beyond = window.padding, window.end - x.shape[axis]
    cut = -before if before.is_constant and before.offset < 0 else ZERO
    x = x.pad(axis, before + cut, Facts(signed=beyond.names).maximum(beyond, 0), fill)
    return x if cut == 0 else x.narrow(axis, cut, x.shape[axis] - cut)


def patches(x: Value, first: int, windows: Sequence[Window], fill: Scalar) -> Value:
    """A view of the windows on the axes from `first` on. Their taps are new last axes."""
    for axis, window in enumerate(windows, first):
        x = _fitted(x, axis, window, fill)
    for axis, window in enumerate(windows, first):
        x = x.windows(axis, window.count, Expr.of(window.taps), window.stride, window.dilation)
    return x


def spread_out(x: Value, axis: int, step: int) -> Value:
    """With `step - 1` zeros after each element."""
    shape = x.shape
    x = x.reshape((*shape[: axis + 1], Expr.of(1), *shape[axis + 1 :]))
    x = x.pad(axis + 1, ZERO, Expr.of(step - 1), 0)
    return x.reshape(with_size(shape, axis, shape[axis] * step))


def settings(windows: Sequence[Window]) -> dict[str, object]:
    """As a `SlidingOp` takes them."""
    names = "stride", "dilation", "padding"
    return {name: tuple(getattr(window, name) for window in windows) for name in names}


class SlidingOp(NamedOp, ABC):
    """Its types give the number of windows, and so the padding at each axis's end."""

    stride = prop_def(Ints)
    dilation = prop_def(Ints)
    padding = prop_def(Exprs)

    @property
    def since(self) -> int:
        return 6

    def check_windows(self, taps: Shape) -> None:
        steps = *self.stride.data, *self.dilation.data
        lengths = {len(taps), *(len(x.data) for x in (self.stride, self.dilation, self.padding))}
        self.expect(
            lengths != {0} and len(lengths) == 1, "each setting needs a number for each axis"
        )
        self.expect(all(n.is_constant and n.offset > 0 for n in taps), "the taps must be static")
        self.expect(min(steps) > 0, "its steps must be positive")

    def requirements(self) -> Iterator[Condition]:
        return (at_least(width, 0) for width in self.padding.data)

    def slide(self, counts: Shape, taps: Shape) -> list[Window]:
        steps = self.stride.data, self.dilation.data, self.padding.data
        return list(map(Window, counts, (n.offset for n in taps), *steps))


def numpy_taps(
    x: Numbers, windows: Sequence[Window], sizes: Sizes
) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]]]:
    """For each tap, three indices: its own; of the windows that have it inside `x`; and there."""
    for taps in itertools.product(*(range(window.taps) for window in windows)):
        places = [
            np.arange(window.count.evaluate(sizes)) * window.stride
            + (tap * window.dilation - window.padding).evaluate(sizes)
            for window, tap in zip(windows, taps, strict=True)
        ]
        ends = x.shape[-len(windows) :]
        inside = [np.flatnonzero((at >= 0) & (at < n)) for at, n in zip(places, ends, strict=True)]
        found = map(np.take, places, inside)
        yield (..., *taps), (..., *np.ix_(*inside)), (..., *np.ix_(*found))
