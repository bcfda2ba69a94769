"""The pieces from which a CPU's tiles of a matmul are built."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from xdsl.ir import Block, SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import Array, array_of
from opc.dialects.builder import Builder, with_size
from opc.dialects.expr import ZERO, Expr, apply, ceil_div, dot
from opc.dialects.facts import Facts
from opc.dialects.signature import fresh_name
from opc.runtime.types.dtypes import DType

_MANY_BLOCKS = 16
"""Beside so many, a short last one leaves no thread idle for long."""


@dataclass(frozen=True)
class Span:
    """The part of an axis that one step of a loop over blocks covers."""

    variable: str
    start: Expr
    length: Expr
    most: int

    @property
    def axis(self) -> tuple[str, Expr]:
        return self.variable, self.length

    def shifted(self, distance: Expr | int) -> Span:
        return replace(self, start=self.start + distance)

    def substituted(self, values: Mapping[str, Expr]) -> Span:
        start, length = (x.substitute(values) for x in (self.start, self.length))
        return replace(self, start=start, length=length)


@dataclass(frozen=True)
class Terms:
    """A block of a matmul's terms, which lie together. It is some whole runs, or a part of one."""

    flat: Span
    runs: Span | None = None
    within: Span | None = None

    @property
    def spans(self) -> tuple[Span, ...]:
        return (self.runs, self.within) if self.runs and self.within else (self.flat,)


def absolute_indices(*spans: Span) -> dict[str, Expr]:
    """Each variable's index on the whole axis, now that it counts from its span's start."""
    return {span.variable: span.start + Expr.of(span.variable) for span in spans}


@dataclass(frozen=True)
class View:
    buffer: SSAValue
    offset: Expr
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]

    @staticmethod
    def of(access: kernel.AccessOp, *spans: Span) -> View:
        """The block that an access covers. It must have a stride along each of the spans."""
        offset = access.offset.data.substitute({span.variable: span.start for span in spans})
        strides = tuple(access.stride(span.variable) or ZERO for span in spans)
        return View(access.buffer, offset, tuple(span.length for span in spans), strides)

    def at(self, *index: Expr | str) -> Expr:
        return self.offset + dot(map(Expr.of, index), self.strides)

    def grouped(self, count: int) -> View:
        """With that many neighbours on axis 1, the terms, taken as one."""
        if count == 1:
            return self
        shape = with_size(self.shape, 1, ceil_div(self.shape[1], count))
        return replace(
            self, shape=shape, strides=with_size(self.strides, 1, self.strides[1] * count)
        )

    def add_to(self, block: Block) -> SSAValue:
        array = Array(array_of(self.buffer).dtype, self.shape)
        op = kernel.ViewOp.make([self.buffer], [array], offset=self.offset, strides=self.strides)
        block.add_op(op)
        return op.result


def fewest(extent: Expr) -> int:
    """Its value for a batch of one."""
    return max(extent.evaluate(dict.fromkeys(extent.names, 1)), 1)


def pitch(elements: int, dtype: DType) -> int:
    """The bytes of a row of scratch: an odd number of cache lines, so that rows do not collide."""
    return (math.ceil(elements * dtype.size / 64) | 1) * 64


def looped(block: Block, loops: Mapping[str, Expr]) -> Block:
    """The body of these loops, which are added to the block."""
    if not loops:
        return block
    block.add_op(loop := kernel.ForOp.make(body=(), over=tuple(loops.items())))
    return loop.block


@dataclass
class LaunchScope:
    """The names and the scratch of one launch, which its matmuls use one after another."""

    launch: kernel.LaunchOp
    taken: set[str]
    home: Block | None = None
    """The body of its outermost nest."""
    _scratch: dict[tuple[str, DType], kernel.ScratchOp] = field(default_factory=dict)

    def fresh(self, wanted: str) -> str:
        self.taken.add(name := fresh_name(wanted, self.taken))
        return name

    def cut(
        self, variable: str, extent: Expr, most: int, facts: Facts, *, evenly: bool = False
    ) -> tuple[Span, dict[str, Expr]]:
        """A block of the axis, and the loop over those unless one is enough.

        With `evenly`, those of an extent that is not static are alike, if they may be few.
        """
        if facts.nonnegative(most - extent):
            return Span(variable, ZERO, extent, most), {}
        number, count = Expr.of(name := self.fresh(f"{variable}_block")), ceil_div(extent, most)
        if evenly and not extent.is_constant and fewest(extent) < _MANY_BLOCKS * most:
            start, end = (k * extent // count for k in (number, number + 1))
            return Span(variable, start, end - start, most), {name: count}
        is_even = extent.is_constant and extent.offset % most == 0
        length = Expr.of(most) if is_even else apply("min", extent - number * most, Expr.of(most))
        return Span(variable, number * most, length, most), {name: count}

    def scratch(self, purpose: str, dtype: DType, size: int) -> SSAValue:
        """At least that many bytes. What it gave before for that purpose may be replaced."""
        old = self._scratch.get((purpose, dtype))
        if old is None or array_of(old.buffer).bytes.offset < size:
            assert self.home is not None
            new = kernel.ScratchOp.make(results=[Array(dtype, (Expr.of(size // dtype.size),))])
            new.buffer.name_hint = purpose
            Builder(self.home, self.home.first_op).insert(new)
            if old is not None:
                old.buffer.replace_all_uses_with(new.buffer)
                self.home.erase_op(old)
            self._scratch[purpose, dtype] = new
        return self._scratch[purpose, dtype].buffer


def load_in_runs(ops: Iterable[object], *spans: Span) -> tuple[kernel.LoadOp, Span, Span] | None:
    """A load that covers a block in contiguous runs; the span across those, and the one along."""
    data = {op.named.data for op in ops if isinstance(op, kernel.IndexOp)}
    for load in (op for op in ops if isinstance(op, kernel.LoadOp)):
        strides = [load.stride(span.variable) for span in spans]
        is_plain = not load.mask and data.isdisjoint(load.offset.data.names)
        if is_plain and all(stride is not None and stride != 0 for stride in strides):
            for across, along in (spans, spans[::-1]):
                if load.stride(along.variable) == load.element.dtype.size:
                    return load, across, along
    return None
