"""Resize. The indices and weights are worked out while tracing, so the sizes must be known."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.evaluation import fixed
from opc.compiler.frontends.onnx.operators.common import axes_of, require, unless_empty
from opc.compiler.frontends.onnx.operators.table import operator
from opc.dialects.builder import Value
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ZERO
from opc.runtime.errors import DTypeError, LimitError

Reals = NDArray[np.float64]

_Transformation = Literal[
    "align_corners",
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
]

_MOST_INDICES = 1 << 26
"""For one axis. They are compiled in."""

_HALVES_IN_FLOAT32 = 1 << 22
"""On a longer axis, float32 could not tell which element is nearest."""

_ROUNDINGS: dict[str, Any] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
}


@operator("Resize")
def _resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    coordinate_transformation_mode: _Transformation,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    mode: Literal["nearest", "linear", "cubic"],
    nearest_mode: Literal["ceil", "floor", "round_prefer_ceil", "round_prefer_floor"],
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
) -> Value:
    if mode != "nearest" and x.dtype.kind != "f":
        raise DTypeError(f"ONNX does not say how to round {mode} interpolation; cast to a float")
    scales, sizes = unless_empty(scales), unless_empty(sizes)
    y = x if mode == "nearest" else x.promote(working_dtype(x.dtype))
    for axis, length, scale in _changes(
        x, axes_of(x, axes or None), scales, sizes, keep_aspect_ratio_policy
    ):
        size = fixed(x.shape[axis])
        if length == 0:
            y = y.filler(0, axis, ZERO)
            continue
        require(size > 0 and length > 0, f"axis {axis} cannot be resized to {length}")
        stretch = min(float(scale), 1) if antialias else 1
        radius = 0 if mode == "nearest" else math.ceil((1 if mode == "linear" else 2) / stretch)
        if length * max(2 * radius, 1) > _MOST_INDICES:
            raise LimitError(
                f"resizing axis {axis} to {length} needs over {_MOST_INDICES:,} indices; "
                "resize it in pieces"
            )
        # 0.1 is a little more in float32, so exact division would take index 9 in place of 10.
        is_rounded = mode == "nearest" and scales is not None and size <= _HALVES_IN_FLOAT32
        at = _sources(coordinate_transformation_mode, size, length, scale, is_rounded)
        if mode == "nearest":
            y = _taken(y, axis, _ROUNDINGS[nearest_mode](at), size)
            continue
        taps = np.floor(at) + np.arange(1 - radius, radius + 1)[:, None]
        with np.errstate(all="ignore"):
            weights = _weights(mode, np.abs(taps - at) * stretch, cubic_coeff_a)
            weights *= ((taps >= 0) & (taps < size)) | (not exclude_outside)
            weights = (weights / weights.sum(0)).astype(y.dtype.numpy)
        terms = [
            _taken(y, axis, tap, size) * _placed(weight, axis, y.rank)
            for tap, weight in zip(taps, weights, strict=True)
        ]
        y = sum(terms[1:], terms[0])
    return y.promote(x.dtype)


def _changes(
    x: Value, axes: Sequence[int], scales: Value | None, sizes: Value | None, policy: str
) -> list[tuple[int, int, Fraction]]:
    """Each axis that changes, with its new length and its scale. The others may stay symbolic."""
    require((scales is None) != (sizes is None), "it needs either scales or sizes")
    given: list[Any] = known.numbers(scales) if scales else known.sizes(sizes or ())
    require(len(given) == len(axes), f"it needs {len(axes)} scales or sizes")
    pairs = list(zip(axes, given, strict=True))
    if scales:
        require(all(0 < s < 2**40 for s in given), "a scale is out of range")
        # The product is rounded to float32, so that 10 times 0.7 is 7.
        return [
            (k, math.floor(np.float32(fixed(x.shape[k]) * s)), Fraction(s))
            for k, s in pairs
            if s != 1
        ]
    if policy == "stretch":
        pairs = [(k, size) for k, size in pairs if size != x.shape[k]]
    lengths = [(k, fixed(x.shape[k]), fixed(size)) for k, size in pairs]
    ratios = [Fraction(max(new, 1), max(old, 1)) for _, old, new in lengths]
    if policy == "stretch":
        return [(k, new, ratio) for (k, _, new), ratio in zip(lengths, ratios, strict=True)]
    scale = (min if policy == "not_larger" else max)(ratios, default=Fraction(1))
    return [(k, math.floor(old * scale + Fraction(1, 2)), scale) for k, old, _ in lengths]


def _sources(
    transformation: str, size: int, length: int, scale: Fraction, is_rounded: bool
) -> Reals:
    """Where in the input each element of the output lies. `is_rounded` divides in float32."""
    at = np.arange(length, dtype=np.float64)
    # Dividing last keeps a coordinate that is a whole number, or halfway, exactly that.
    over, under = float(scale.denominator), float(scale.numerator)
    starts, centres = (
        (x * over / under).astype(np.float32 if is_rounded else np.float64).astype(np.float64)
        for x in (at, at + 0.5)
    )
    match transformation:
        case "align_corners":
            return at * (size - 1) / max(length - 1, 1)
        case "asymmetric":
            return starts
        case "tf_half_pixel_for_nn":
            return centres
        case "half_pixel_symmetric":
            return size / 2 * (1 - length / float(scale * size)) + centres - 0.5
        case "pytorch_half_pixel" if length == 1:
            return at
    return centres - 0.5


def _weights(mode: str, distance: Reals, a: float) -> Reals:
    if mode == "linear":
        return np.maximum(1 - distance, 0)
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _placed(vector: NDArray[Any], axis: int, rank: int) -> Value:
    return known.constant(vector.reshape([len(vector) if k == axis else 1 for k in range(rank)]))


def _taken(x: Value, axis: int, at: Reals, size: int) -> Value:
    return x.gather({axis: _placed(np.clip(at, 0, size - 1).astype(np.int64), axis, x.rank)})
