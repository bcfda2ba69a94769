"""Building `graph` operations by formula. Dtypes must already agree: promotion is the tracer's."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Operation, SSAValue

from opc.dialects import (
    chain,
    complex_parts,
    custom,
    elementwise,
    indexed,
    matmul,
    order,
    reductions,
    sources,
    views,
)
from opc.dialects.attributes import Array, Number, array_of, array_type
from opc.dialects.base import ArrayOp, PureOp
from opc.dialects.elementwise import broadcast_shape
from opc.dialects.expr import ONE, ZERO, Expr, Shape, product, reduced_shape, total
from opc.dialects.operators import ROWS
from opc.runtime import limits
from opc.runtime.errors import DTypeError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import DType

if TYPE_CHECKING:
    from xdsl.pattern_rewriter import PatternRewriter

Scalar = bool | int | float | complex

REPEATING_MODES = "edge", "reflect", "symmetric", "wrap"


@dataclass
class Builder:
    """Adds operations to a block: at its end, or in front of `before`."""

    block: Block
    before: Operation | None = None
    location: LocationAttr | None = None
    rewriter: PatternRewriter | None = None
    """It is told of each new operation, so that patterns can match those too."""
    inserted: int = 0

    @classmethod
    def replacing(cls, op: Operation, rewriter: PatternRewriter | None = None) -> Builder:
        """For what is to take the place of `op`, and so has its source location."""
        assert op.parent is not None
        return cls(op.parent, op, op.location, rewriter)

    @property
    def last(self) -> Operation | None:
        """The operation that the next one will follow."""
        return self.block.last_op if self.before is None else self.before.prev_op

    def inserted_after(self, last: Operation | None) -> Iterator[Operation]:
        """Those between `last` and the next one, newest first. Each may be erased as it comes."""
        op = self.last
        while op is not None and op is not last:
            previous = op.prev_op
            yield op
            op = previous

    def insert(self, op: Operation) -> None:
        self.inserted += 1
        limits.check_operations(self.inserted)
        if self.before is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.before)
        if self.rewriter:
            self.rewriter.handle_operation_insertion(op)

    def make(
        self, kind: type[ArrayOp], operands: Iterable[Value], array: Array, /, **properties: object
    ) -> Value:
        limits.check_rank(array.rank, kind.name)
        return self.make_all(kind, operands, [array], **properties)[0]

    def make_all(
        self,
        kind: type[PureOp],
        operands: Iterable[Value],
        arrays: Iterable[Array],
        /,
        **properties: object,
    ) -> list[Value]:
        """As `make`, for an operation with several results."""
        values = [operand.ssa for operand in operands]
        self.insert(op := kind.make(values, arrays, at=self.location, body=None, **properties))
        return self.wrap(op.results)

    def remake(self, op: ArrayOp, operands: Iterable[Value], array: Array) -> Value:
        """An operation with the kind and properties of `op`."""
        return self.remake_all(op, operands, [array])[0]

    def remake_all(
        self, op: PureOp, operands: Iterable[Value], arrays: Iterable[Array]
    ) -> list[Value]:
        copy = type(op).create(
            operands=[operand.ssa for operand in operands],
            result_types=list(map(array_type, arrays)),
            properties=op.properties,
            location=op.location,
        )
        self.insert(copy)
        return self.wrap(copy.results)

    def wrap(self, values: Iterable[SSAValue]) -> list[Value]:
        return [Value(self, value) for value in values]

    def full(self, value: Scalar, dtype: DType, shape: Shape = ()) -> Value:
        if dtype.is_custom:
            if isinstance(value, complex) and dtype.numpy.kind == "c":
                return self.bits(np.array(value, dtype).tobytes(), Array(dtype)).broadcast(shape)
            source = custom.number_dtype(dtype, is_whole=isinstance(value, int))
            if source is None and value == 0:
                return self.blank(Array(dtype, shape))
            source = dtypes.C128 if isinstance(value, complex) else source or dtypes.F64
            return self.full(value, source).cast(dtype).broadcast(shape)
        if isinstance(value, complex):
            if not dtype.is_complex:
                return self.full(value, dtypes.C128, shape).cast(dtype)
            if value.imag or math.copysign(1, value.imag) < 0:
                real, imag = (self.full(x, dtype.real, shape) for x in (value.real, value.imag))
                return real.complex(imag)
            value = value.real
        exact = (
            float(value) if dtype.is_inexact else int(value) if dtype.is_integer else bool(value)
        )
        return self.make(sources.FullOp, (), Array(dtype, shape), value=Number.spell(exact))

    def bits(self, data: bytes, array: Array) -> Value:
        return self.make(sources.BitsOp, (), array, data=data)

    def blank(self, array: Array) -> Value:
        """An array whose bytes are all 0."""
        if array.dtype.is_custom:
            return self.bits(bytes(array.dtype.size), array)
        return self.full(0, array.dtype, array.shape)

    def iota(self, length: Expr) -> Value:
        return self.make(sources.IotaOp, (), Array(dtypes.I64, (length,)), axis=0)

    def size(self, value: Expr) -> Value:
        return self.make(sources.SizeOp, (), Array(dtypes.I64), value=value)

    def concat(self, pieces: Sequence[Value], axis: int, length: Expr | None = None) -> Value:
        """`length` is another spelling of the sum of the pieces' lengths."""
        if length is None:
            length = total(piece.shape[axis] for piece in pieces)
        array = Array(pieces[0].dtype, with_size(pieces[0].shape, axis, length))
        return self.make(views.ConcatOp, pieces, array, axis=axis)


def with_size(shape: Shape, axis: int, size: Expr) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


@dataclass(frozen=True, eq=False)
class Value:
    """An SSA value, with the means to compute more from it."""

    builder: Builder
    ssa: SSAValue

    @property
    def dtype(self) -> DType:
        return array_of(self.ssa).dtype

    @property
    def shape(self) -> Shape:
        return array_of(self.ssa).shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def like(self, other: Value | Scalar) -> Value:
        """`other` as an operand beside this value. Beside a 16-bit float it stays unrounded."""
        if isinstance(other, Value):
            return other
        return self.builder.full(other, elementwise.working_dtype(self.dtype)).demote(self.dtype)

    def apply(self, name: str, *others: Value | Scalar, is_custom: bool = False) -> Value:
        """The elementwise operation `name`, with this value as its first operand.

        With `is_custom` it is a user's operator, even if a row has that name.
        """
        operands = [self, *map(self.like, others)]
        row = None if is_custom else ROWS.get(name)
        shape = broadcast_shape([x.shape for x in operands])
        if row and self.dtype.is_complex and "c" not in row.kinds:
            raise DTypeError(f"{name} is not defined for {self.dtype}; use .real, .imag or abs")
        dtype = usual = row.result(self.dtype) if row else self.dtype
        if row is None or self.dtype.is_custom:
            dtype = custom.result_dtype(name, self.dtype) or usual
        if row is None or dtype is not usual:
            return self.builder.make(custom.CustomOp, operands, Array(dtype, shape), named=name)
        return self.builder.make(elementwise.operation(name), operands, Array(dtype, shape))

    def times(self, factor: Value) -> Value:
        """For a cotangent: the product, which is 0 where this is, even beside infinity or NaN."""
        if math.isfinite(factor._constant()):
            return self * factor
        return self._chained(chain.ChainMultiplyOp, factor)

    def over(self, divisor: Value) -> Value:
        """For a cotangent: the quotient, which is 0 where this is, even over 0 or NaN."""
        if abs(divisor._constant()) > 0:
            return self / divisor
        return self._chained(chain.ChainDivideOp, divisor)

    def _chained(self, kind: type[chain.ChainOp], other: Value) -> Value:
        shape = broadcast_shape([self.shape, other.shape])
        return self.builder.make(kind, [self, other], Array(self.dtype, shape))

    def _constant(self) -> float:
        """Every element, if the graph says so outright; or else NaN."""
        op = self.ssa.owner
        op = op.args[0].owner if isinstance(op, elementwise.DemoteOp) else op
        return float(op.scalar().real) if isinstance(op, sources.FullOp) else math.nan

    @property
    def real(self) -> Value:
        return self._part(complex_parts.RealOp) if self.dtype.is_complex else self

    @property
    def imag(self) -> Value:
        return self._part(complex_parts.ImagOp) if self.dtype.is_complex else self.zeros()

    def _part(self, kind: type[complex_parts.PartOp]) -> Value:
        return self.builder.make(kind, [self], Array(self.dtype.real, self.shape))

    def complex(self, imag: Value) -> Value:
        """With this as the real part. Both are float32, or both float64."""
        array = Array(dtypes.complex_of(self.dtype), broadcast_shape([self.shape, imag.shape]))
        return self.builder.make(complex_parts.ComplexOp, [self, imag], array)

    def conj(self) -> Value:
        return self.real.complex(-self.imag) if self.dtype.is_complex else self

    def root(self, order: float = 2) -> Value:
        """Of a norm's sum of powers. At 0, where a norm has no derivative, its gradient is 0."""
        root = self.apply("sqrt") if order == 2 else self.apply("pow", 1 / order)
        return root.unless(self.apply("equal", 0), 0) if order > 0 else root

    def unless(self, mask: Value, other: Scalar) -> Value:
        """This value, with `other` in its place where the mask holds."""
        return mask.where(self.like(other), self)

    def where(self, yes: Value, no: Value | Scalar) -> Value:
        operands = [self, yes, yes.like(no)]
        shape = broadcast_shape([operand.shape for operand in operands])
        return self.builder.make(elementwise.WhereOp, operands, Array(yes.dtype, shape))

    def cast(self, dtype: DType) -> Value:
        return self.builder.make(elementwise.CastOp, [self], Array(dtype, self.shape))

    def bitcast(self, dtype: DType) -> Value:
        """The same bits as another dtype of that size. One of the two is an integer."""
        if dtype is self.dtype:
            return self
        return self.builder.make(elementwise.BitcastOp, [self], Array(dtype, self.shape))

    @property
    def is_rounded(self) -> bool:
        """A 16-bit value that was computed holds more bits than its type."""
        sure = elementwise.CastOp | elementwise.BitcastOp | sources.ConstantOp | views.UpdateSliceOp
        owner = self.ssa.owner
        return not self.dtype.is_half or isinstance(owner, sure) or not isinstance(owner, PureOp)

    def rounded(self) -> Value:
        """As memory would hold it."""
        return self if self.is_rounded else self.cast(self.dtype)

    def promote(self, dtype: DType) -> Value:
        """A cast that is left out if the dtype is already right, and so does not round."""
        if self.dtype.is_custom and dtype is not self.dtype:
            raise DTypeError(f"{self.dtype} never becomes {dtype} unasked; convert it with astype")
        return self if dtype is self.dtype else self.cast(dtype)

    def demote(self, dtype: DType) -> Value:
        """From the dtype that `dtype` is computed in, to `dtype` itself. It does not round."""
        if not dtype.is_half:
            return self
        return self.builder.make(elementwise.DemoteOp, [self], Array(dtype, self.shape))

    def _view(self, kind: type[views.ViewOp], shape: Shape, **properties: object) -> Value:
        return self.builder.make(kind, [self], Array(self.dtype, shape), **properties)

    def slice(self, start: Sequence[Expr], step: Sequence[int], shape: Shape) -> Value:
        return self._view(views.SliceOp, shape, start=tuple(start), step=tuple(step))

    def windows(
        self, axis: int, count: Expr, taps: Expr, stride: int = 1, dilation: int = 1
    ) -> Value:
        """`count` windows along the axis, each with its taps along a new last axis."""
        shape = (*with_size(self.shape, axis, count), taps)
        return self._view(views.WindowOp, shape, axis=axis, stride=stride, dilation=dilation)

    def updated(self, part: Value, start: Sequence[Expr], step: Sequence[int]) -> Value:
        """With `part` in place of the slice that has its shape."""
        properties = {"start": tuple(start), "step": tuple(step)}
        return self.builder.make(
            views.UpdateSliceOp, [self, part], array_of(self.ssa), **properties
        )

    def narrow(self, axis: int, start: Expr, length: Expr) -> Value:
        starts = with_size((ZERO,) * self.rank, axis, start)
        return self.slice(starts, (1,) * self.rank, with_size(self.shape, axis, length))

    def corner(self, shape: Shape) -> Value:
        """The start of each axis. Where the sizes are equal, it only spells them as in `shape`."""
        if shape == self.shape:
            return self
        return self.slice((ZERO,) * self.rank, (1,) * self.rank, shape)

    def flip(self, axis: int) -> Value:
        starts = with_size((ZERO,) * self.rank, axis, self.shape[axis] - 1)
        return self.slice(starts, [-1 if k == axis else 1 for k in range(self.rank)], self.shape)

    def alias(self) -> Value:
        """The same elements as another SSA value, whose uses have a gradient of their own."""
        return self._view(views.ReshapeOp, self.shape)

    def zeros(self) -> Value:
        return self.builder.full(0, self.dtype, self.shape)

    def filler(self, fill: Scalar, axis: int, length: Expr) -> Value:
        """A constant that can be joined to this value along an axis."""
        return self.builder.full(fill, self.dtype, with_size(self.shape, axis, length))

    def pad(
        self, axis: int, before: Expr, after: Expr, fill: Value | Scalar, length: Expr | None = None
    ) -> Value:
        """With that many of `fill` at each end. `length` is another spelling of the new length."""

        def margin(width: Expr) -> Value:
            if isinstance(fill, Value):
                return fill.broadcast(with_size(self.shape, axis, width))
            return self.filler(fill, axis, width)

        head, tail = ([] if width == 0 else [margin(width)] for width in (before, after))
        return self.builder.concat([*head, self, *tail], axis, length) if head or tail else self

    def continued(self, axis: int, before: Expr, after: Expr, mode: str) -> Value:
        """Padded with its own elements, by one of `np.pad`'s `REPEATING_MODES`. It needs some."""
        size, length = self.builder.size, self.shape[axis]

        def margin(start: Expr, width: Expr, edge: Expr) -> Value:
            if mode == "edge":
                return self.narrow(axis, edge, ONE).broadcast(with_size(self.shape, axis, width))
            period = {"wrap": length, "reflect": 2 * length - 2, "symmetric": 2 * length}[mode]
            at = self.filler(0, axis, width).coordinates(axis) + size(start)
            at = at.apply("remainder", size(period))
            if mode != "wrap":
                at = at.apply("minimum", size(period - (mode == "symmetric")) - at)
            return self.gather({axis: at})

        pieces = [margin(-before, before, ZERO), self, margin(length, after, length - 1)]
        return self.builder.concat(pieces, axis)

    def coordinates(self, axis: int) -> Value:
        """Each element's index along an axis. The other axes have size 1."""
        shape = with_size((ONE,) * self.rank, axis, self.shape[axis])
        return self.builder.make(sources.IotaOp, (), Array(dtypes.I64, shape), axis=axis)

    def transpose(self, axes: Sequence[int], *, layout: bool = False) -> Value:
        shape = tuple(self.shape[k] for k in axes)
        return self._view(views.TransposeOp, shape, axes=tuple(axes), layout=layout or None)

    @property
    def mT(self) -> Value:
        return self.transpose([*range(self.rank - 2), self.rank - 1, self.rank - 2])

    def reshape(self, shape: Shape) -> Value:
        return self if shape == self.shape else self._view(views.ReshapeOp, shape)

    def with_rank(self, rank: int, first: int | None = None) -> Value:
        """With axes of size 1 around its own, which start at `first` or else come last."""
        first = rank - self.rank if first is None else first
        return self.reshape((*(ONE,) * first, *self.shape, *(ONE,) * (rank - self.rank - first)))

    def broadcast(self, shape: Shape) -> Value:
        return self if shape == self.shape else self._view(views.BroadcastOp, shape)

    def reduce(self, kind: str, axes: Sequence[int]) -> Value:
        """Each of the axes stays, with size 1."""
        if not axes:
            return self
        shape = reduced_shape(self.shape, axes)
        array = Array(dtypes.I64 if kind in reductions.SEARCHES else self.dtype, shape)
        return self.builder.make(reductions.ReduceOp, [self], array, kind=kind, axes=tuple(axes))

    def mean(self, axes: Sequence[int]) -> Value:
        count = self.builder.size(product(self.shape[k] for k in axes))
        count = count.cast(elementwise.working_dtype(self.dtype))
        return self.reduce("sum", axes) / count.demote(self.dtype)

    def sum_to(self, shape: Shape) -> Value:
        """Sums over the axes along which an array of that shape is broadcast to this one's."""
        padded = (ONE,) * (self.rank - len(shape)) + shape
        axes = [k for k, size in enumerate(self.shape) if padded[k] == 1 and size != 1]
        return self.reduce("sum", axes).reshape(shape)

    def scan(self, kind: str, axis: int) -> Value:
        return self.builder.make(
            reductions.ScanOp, [self], array_of(self.ssa), kind=kind, axis=axis
        )

    def scan_back(self, kind: str, axis: int) -> Value:
        """From the last element to the first."""
        return self.flip(axis).scan(kind, axis).flip(axis)

    def sort(self, axis: int) -> Value:
        return self.builder.make(order.SortOp, [self], array_of(self.ssa), axis=axis)

    def argsort(self, axis: int) -> Value:
        return self.builder.make(order.ArgsortOp, [self], Array(dtypes.I64, self.shape), axis=axis)

    def partition(self, ranks: Value, axis: int) -> Value:
        return self.builder.make(order.PartitionOp, [self, ranks], array_of(self.ssa), axis=axis)

    def argpartition(self, ranks: Value, axis: int) -> Value:
        array = Array(dtypes.I64, self.shape)
        return self.builder.make(order.ArgpartitionOp, [self, ranks], array, axis=axis)

    def searchsorted(self, values: Value, side: str = "left") -> Value:
        """In these rows, or in this one vector for values of any shape."""
        rows = values.reshape(values.shape or (ONE,))
        table = self.with_rank(rows.rank)
        array = Array(dtypes.I64, rows.shape)
        found = self.builder.make(order.SearchsortedOp, [table, rows], array, side=side)
        return found.reshape(values.shape)

    def shifted(self, axis: int, fill: Scalar) -> Value:
        """Each element moves one place on, and `fill` takes the first."""
        return self.pad(axis, ONE, ZERO, fill).narrow(axis, ZERO, self.shape[axis])

    def merged(self, axes: Sequence[int]) -> Value:
        """With these axes as one, which is the last. The first of them varies slowest."""
        kept = [k for k in range(self.rank) if k not in axes]
        shape = (*(self.shape[k] for k in kept), product(self.shape[k] for k in axes))
        return self.transpose([*kept, *axes]).reshape(shape)

    def gather(self, indices: Mapping[int, Value]) -> Value:
        """This table's elements at the indices given for some of its axes."""
        own = reduced_shape(self.shape, indices)
        array = Array(self.dtype, broadcast_shape([own, *(at.shape for at in indices.values())]))
        operands = [self, *indices.values()]
        return self.builder.make(indexed.GatherOp, operands, array, axes=tuple(indices))

    def scatter(self, kind: str, values: Value, indices: Mapping[int, Value]) -> Value:
        """`values` has the shape that `gather` would give for these indices."""
        operands, array = [self, values, *indices.values()], array_of(self.ssa)
        return self.builder.make(indexed.ScatterOp, operands, array, axes=tuple(indices), kind=kind)

    def __matmul__(self, other: Value) -> Value:
        """Both have one dtype and one rank, which is at least 2."""
        batch = broadcast_shape([self.shape[:-2], other.shape[:-2]])
        array = Array(self.dtype, (*batch, self.shape[-2], other.shape[-1]))
        return self.builder.make(matmul.MatmulOp, [self, other], array)

    def __and__(self, other: Value) -> Value:
        return self.apply("bitwise_and", other)

    def __or__(self, other: Value) -> Value:
        return self.apply("bitwise_or", other)

    def __add__(self, other: Value | Scalar) -> Value:
        return self.apply("add", other)

    def __sub__(self, other: Value | Scalar) -> Value:
        return self.apply("subtract", other)

    def __mul__(self, other: Value | Scalar) -> Value:
        return self.apply("multiply", other)

    def __truediv__(self, other: Value | Scalar) -> Value:
        return self.apply("divide", other)

    def __radd__(self, other: Scalar) -> Value:
        return self.like(other) + self

    def __rsub__(self, other: Scalar) -> Value:
        return self.like(other) - self

    def __rmul__(self, other: Scalar) -> Value:
        return self.like(other) * self

    def __rtruediv__(self, other: Scalar) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return self.apply("negative")
