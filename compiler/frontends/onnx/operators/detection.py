"""Operators on boxes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from opc.compiler.frontends.onnx.operators.common import (
    repeat,
    require,
    row,
    scalar,
    unless_empty,
)
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python import computed, operands
from opc.compiler.frontends.python.library import filtering
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.operations import manipulation, masks
from opc.dialects.builder import Value
from opc.dialects.control import UNBOUNDED
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, Expr, at_least
from opc.dialects.nn.positions import from_start
from opc.runtime.errors import ShapeError
from opc.runtime.types.dtypes import F32, I64

_FOUR = Expr.of(4)


@operator("NonMaxSuppression")
def _non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    threshold: Value | None = None,
    *,
    center_point_box: Literal[0, 1],
) -> Value:
    """The candidates of all classes make one list, in which each class is a run, best first."""
    t, builder = trace(), scores.builder
    require(scores.rank == 3, "its scores must have three axes")
    batch, classes, count = scores.shape
    operands.require_shape("the boxes", boxes, (batch, count, _FOUR))
    most, overlap = (
        _optional(most) or builder.full(0, I64),
        _optional(overlap) or builder.full(0, F32),
    )
    is_share = overlap.apply("greater_equal", 0) & overlap.apply("less_equal", 1)
    computed.require(is_share, ShapeError, "the iou_threshold must be from 0 to 1")

    scores, is_wanted = filtering.flat(scores), most.apply("greater", 0)
    if threshold := _optional(threshold):
        is_wanted &= scores.apply("greater", threshold)
    places = masks.true_indices(is_wanted.broadcast(scores.shape))
    runs = places.apply("floor_divide", builder.size(count))
    by_score = (-scores.gather({0: places})).argsort(0)
    places = places.gather({0: by_score.gather({0: runs.gather({0: by_score}).argsort(0)})})
    (length,), image = places.shape, runs.apply("floor_divide", builder.size(classes))
    box = places - runs * builder.size(count)
    numbers = boxes.gather(
        {0: image.reshape((length, ONE, ONE)), 1: box.reshape((length, ONE, ONE))}
    )
    sides = _sides(
        manipulation.unstack(numbers.reshape((length, boxes.shape[2])), 1), center_point_box
    )
    starts, ends = runs.searchsorted(runs), runs.searchsorted(runs, "right")

    def step(i: Expr, alive: Value, taken: Value) -> list[Value]:
        """A box that is still alive is taken, and suppresses those after it in its run."""
        is_taken, is_first = row(alive, i), row(starts, i).apply("equal", builder.size(i))
        taken = taken.unless(is_first, 0) + is_taken.cast(I64)
        rest = t.bind(is_taken.where(row(ends, i) - builder.size(i + 1), 0), length - 1 - i)
        own, others = [row(x, i) for x in sides], [x.narrow(0, i + 1, rest) for x in sides]
        is_out = _overlaps(own, others, overlap) | taken.apply("greater_equal", most)
        return [
            alive.updated(alive.narrow(0, i + 1, rest).unless(is_out, False), [i + 1], [1]),
            taken,
        ]

    kept, _ = repeat(
        length, step, is_wanted.builder.full(True, is_wanted.dtype, (length,)), most.zeros()
    )
    columns = image, runs - image * builder.size(classes), box
    return manipulation.stack([filtering.along(x, 0, kept) for x in columns], 1)


def _optional(x: Value | None) -> Value | None:
    return (given := unless_empty(x)) and scalar(given)


def _sides(numbers: Sequence[Value], is_centred: int) -> list[Value]:
    """The low and the high end on one axis, and then on the other."""
    pairs = (numbers[0], numbers[2]), (numbers[1], numbers[3])
    if is_centred:
        return [x for centre, size in pairs for x in (centre - size / 2, centre + size / 2)]
    return [a.apply(end, b) for a, b in pairs for end in ("minimum", "maximum")]


def _overlaps(a: Sequence[Value], b: Sequence[Value], most: Value) -> Value:
    """Whether the intersection over the union exceeds that. Boxes of no area overlap nothing."""
    height, width = (
        (a[k + 1].apply("minimum", b[k + 1]) - a[k].apply("maximum", b[k])).apply("maximum", 0)
        for k in (0, 2)
    )
    first, second = ((x[1] - x[0]) * (x[3] - x[2]) for x in (a, b))
    shared = height * width
    return (shared / (first + second - shared)).apply("greater", most)


@dataclass(frozen=True)
class _Bins:
    """How one region is sampled along one axis."""

    starts: Value
    size: Value
    samples: Expr
    """In each bin."""
    length: Expr
    """Of the image."""

    def taps(self, sample: Expr) -> tuple[list[tuple[Value, Value]], Value]:
        """The index and the weight of the pixel on each side, and whether it is near the image."""
        size, dtype = self.size.builder.size, self.size.dtype
        at = self.starts + (size(sample).cast(dtype) + 0.5) * self.size / size(self.samples).cast(
            dtype
        )
        last = size(self.length - 1)
        is_outside = at.apply("less", -1) | at.apply("greater", size(self.length).cast(dtype))
        at = at.apply("maximum", 0).apply("minimum", last.cast(dtype))
        low = at.cast(I64).apply("maximum", 0).apply("minimum", last)
        share = at - low.cast(dtype)
        return [(low, 1 - share), ((low + 1).apply("minimum", last), share)], is_outside


@operator("RoiAlign")
def _roi_align(
    x: Value,
    regions: Value,
    images: Value,
    *,
    mode: Literal["avg", "max"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal[
        "half_pixel", "output_half_pixel"
    ] = "output_half_pixel",
) -> Value:
    """Each region has its own number of samples, so those are loops, and need no storage."""
    t, builder, dtype = trace(), x.builder, working_dtype(x.dtype)
    require(x.rank == 4 and images.rank == 1, "it needs four axes, and a vector of batch indices")
    require(min(output_height, output_width) > 0, "its output must have a positive size")
    require(sampling_ratio >= 0, "its sampling_ratio cannot be negative")
    operands.require_shape("the regions", regions, (images.shape[0], _FOUR))
    for length in x.shape[2:]:
        require(at_least(length, 1), "its images have no pixels")
    is_shifted = coordinate_transformation_mode == "half_pixel"
    corners = regions.promote(dtype) * spatial_scale - 0.5 * is_shifted
    images = from_start(images, x.shape[0])
    shape = (ONE, x.shape[1], Expr.of(output_height), Expr.of(output_width))
    blank = builder.full(0, dtype, shape)

    def bins(region: Value, axis: int) -> _Bins:
        start, end = row(region, 3 - axis), row(region, 5 - axis)  # x comes first.
        size = (end - start if is_shifted else (end - start).apply("maximum", 1)) / shape[
            axis
        ].offset
        samples = Expr.of(sampling_ratio)
        if not sampling_ratio:
            samples = t.bind(size.apply("ceil").cast(I64), Expr.of(UNBOUNDED))
        return _Bins(
            start + blank.coordinates(axis).cast(dtype) * size, size, samples, x.shape[axis]
        )

    def pooled(number: Expr) -> list[Value]:
        image = row(images, number).reshape((ONE,) * 4)
        down, across = (bins(row(corners, number), axis) for axis in (2, 3))

        def with_sample(i: Expr, j: Expr, total: Value) -> list[Value]:
            (rows, is_above), (columns, is_beside) = down.taps(i), across.taps(j)
            terms = (
                (a * b) * x.gather({0: image, 2: y, 3: z}).promote(dtype)
                for (y, a), (z, b) in itertools.product(rows, columns)
            )
            sample = functools.reduce(combined, terms).unless(is_above | is_beside, 0)
            return [combined(total, sample)]

        def with_line(i: Expr, total: Value) -> list[Value]:
            return repeat(across.samples, functools.partial(with_sample, i), total)

        (total,) = repeat(down.samples, with_line, blank if mode == "avg" else blank - math.inf)
        count = builder.size(down.samples).cast(dtype) * builder.size(across.samples).cast(dtype)
        total = total / count if mode == "avg" else total
        return [total.unless(count.apply("equal", 0), 0).reshape(shape[1:])]

    def combined(a: Value, b: Value) -> Value:
        return a.apply("add" if mode == "avg" else "maximum", b)

    return repeat(images.shape[0], pooled)[0].promote(x.dtype)
