"""An axis that holds two arrays: one after the other, or element by element in turn."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO, Expr, Shape
from opc.dialects.nn.base import Numbers


@dataclass(frozen=True)
class Halves:
    axis: int
    interleaved: bool

    def doubled(self, half: Shape) -> Shape:
        return with_size(half, self.axis, 2 * half[self.axis])

    def split(self, x: Value, half: Expr) -> list[Value]:
        if not self.interleaved:
            return [x.narrow(self.axis, start, half) for start in (ZERO, half)]
        steps = [2 if k == self.axis else 1 for k in range(x.rank)]
        origin, shape = (ZERO,) * x.rank, with_size(x.shape, self.axis, half)
        return [x.slice(with_size(origin, self.axis, start), steps, shape) for start in (ZERO, ONE)]

    def join(self, first: Value, second: Value) -> Value:
        if not self.interleaved:
            return first.builder.concat([first, second], self.axis)
        shape = (*first.shape[: self.axis + 1], ONE, *first.shape[self.axis + 1 :])
        pairs = first.builder.concat([first.reshape(shape), second.reshape(shape)], self.axis + 1)
        return pairs.reshape(self.doubled(first.shape))

    def numpy_split(self, x: Numbers) -> list[Numbers]:
        if not self.interleaved:
            return np.split(x, 2, self.axis)
        return [x.take(np.arange(start, x.shape[self.axis], 2), self.axis) for start in (0, 1)]

    def numpy_join(self, first: Numbers, second: Numbers) -> Numbers:
        joined = np.concatenate([first, second], self.axis)
        if not self.interleaved:
            return joined
        return np.stack([first, second], self.axis + 1).reshape(joined.shape)
