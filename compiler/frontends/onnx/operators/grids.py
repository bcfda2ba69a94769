"""Sampling grids."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.operators.common import require
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python import operands
from opc.dialects.builder import Value, with_size
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, ZERO, Expr, at_least
from opc.runtime.types.dtypes import F32, F64, I64


@operator("AffineGrid")
def _affine_grid(theta: Value, size: Value, *, align_corners: int) -> Value:
    """ONNX's own definition fails for a batch of 1, and gives NaN for an aligned axis of 1."""
    builder, sizes, dtype = theta.builder, known.sizes(size), working_dtype(theta.dtype)
    require(len(sizes) in (4, 5), "its size must have 4 or 5 numbers")
    rank = len(lengths := sizes[2:])
    operands.require_shape("theta", theta, (sizes[0], Expr.of(rank), Expr.of(rank + 1)))

    def column(k: int) -> Value:
        shape = (theta.shape[0], *(ONE,) * rank, theta.shape[1])
        return theta.narrow(2, Expr.of(k), ONE).reshape(shape).promote(dtype)

    terms: list[Value] = []
    for axis, length in reversed(list(enumerate(lengths, 1))):  # x is along the last axis.
        require(at_least(length, 0), "its size cannot be negative")
        count = builder.size(length)
        width = (count - 1).apply("maximum", 1) if align_corners else count
        at = (builder.iota(length) * 2 + 1 - count).cast(dtype) / width.cast(dtype)
        terms.append(column(len(terms)) * at.reshape(with_size((ONE,) * (rank + 2), axis, length)))
    return (sum(terms[1:], terms[0]) + column(rank)).promote(theta.dtype)


_Padding = Literal["zeros", "border", "reflection"]

_FARTHEST = 2.0**60
"""A coordinate beyond this would not fit an index."""

_CUBIC = -0.75


@operator("GridSample")
def _grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"],
    padding_mode: _Padding,
    version: int,
) -> Value:
    require(mode == "nearest" or mode.startswith("bi") == (version < 20), f"it has no mode {mode}")
    require(x.rank == grid.rank >= 3, "the grid must have as many axes as the input, at least 3")
    batch, *outputs, _ = grid.shape
    operands.require_shape("the grid", grid, (x.shape[0], *outputs, Expr.of(x.rank - 2)))
    dtype = working_dtype(x.dtype) if x.dtype.kind == "f" else F64
    real = F64 if F64 in (x.dtype, grid.dtype) else F32
    axes = []
    for axis, length in enumerate(x.shape[2:], 2):  # The grid has x, the last axis, first.
        require(at_least(length, 1), f"axis {axis} has no elements to sample")
        at = grid.narrow(grid.rank - 1, Expr.of(x.rank - 1 - axis), ONE).promote(real)
        at, size = at.reshape((batch, ONE, *outputs)) + 1, x.builder.size(length)
        at = at / 2 * (size - 1).cast(real) if align_corners else (at * size.cast(real) - 1) / 2
        taps = _taps(at.apply("maximum", -_FARTHEST).apply("minimum", _FARTHEST), mode)
        axes.append([(*_padded(i, size, padding_mode, align_corners), w) for i, w in taps])
    table = x.narrow(0, ZERO, batch)

    def interpolated(chosen: Mapping[int, Value]) -> Value:
        """Along the axes that have no index yet."""
        if len(chosen) == len(axes):
            return table.gather(chosen)
        terms = []
        for index, is_inside, weight in axes[len(chosen)]:
            term = interpolated({**chosen, 2 + len(chosen): index})
            term = is_inside.where(term, 0) if is_inside else term
            terms.append(term.promote(dtype) * weight.promote(dtype) if weight else term)
        return sum(terms[1:], terms[0])

    return interpolated({}).promote(x.dtype)


def _taps(at: Value, mode: str) -> list[tuple[Value, Value | None]]:
    """The indices around a coordinate, each with its weight."""
    if mode == "nearest":
        return [(at.apply("round").cast(I64), None)]
    below = at.apply("floor")
    index, share = below.cast(I64), at - below
    if mode.endswith("linear"):
        return [(index, 1 - share), (index + 1, share)]
    near = [((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1 for d in (share, 1 - share)]
    far = [(((d - 5) * d + 8) * d - 4) * _CUBIC for d in (1 + share, 2 - share)]
    return [(index + k, weight) for k, weight in enumerate([far[0], *near, far[1]], -1)]


def _padded(
    index: Value, size: Value, mode: _Padding, is_aligned: int
) -> tuple[Value, Value | None]:
    """An index that is in range, and whether to use what it finds, if not always."""
    if mode == "reflection":
        period = (2 * size - 2).apply("maximum", 1) if is_aligned else 2 * size
        index = index.apply("remainder", period)
        return index.apply("minimum", period - index - (1 - is_aligned)), None
    nearest = index.apply("maximum", 0).apply("minimum", size - 1)
    return nearest, nearest.apply("equal", index) if mode == "zeros" else None
