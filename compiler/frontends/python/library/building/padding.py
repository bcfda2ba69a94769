"""`np.pad`. The axes are padded in turn, so a corner comes from the margins before it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.library import quantiles
from opc.compiler.frontends.python.operands import array, as_dtype, operand, trace
from opc.compiler.frontends.python.operations import manipulation, reductions
from opc.dialects.builder import Value, with_size
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, ZERO, Expr, at_least, equal, product
from opc.runtime.errors import ShapeError, TraceError

_STATISTICS: dict[str, Callable[[Value, int], Value]] = {
    "maximum": lambda x, k: reductions.reduce("max", x, k, keepdims=True),
    "minimum": lambda x, k: reductions.reduce("min", x, k, keepdims=True),
    "mean": lambda x, k: reductions.mean(x, k, keepdims=True),
    "median": lambda x, k: quantiles.FUNCTIONS[np.median](x, k, keepdims=True),
}

_OPTIONS: dict[str, str | None] = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(("empty", "edge", "wrap")),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
}
"""The one keyword that each mode takes."""

_Widths = tuple[Expr, ...]
"""Before an axis, and after it."""


def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Value:
    value = operands.array(array)
    if not isinstance(mode, str):
        raise TraceError("pad does not trace with a function for its mode; use np.concatenate")
    if mode not in _OPTIONS:
        raise ShapeError(f"pad: there is no mode {mode!r}; use one of {', '.join(_OPTIONS)}")
    if unknown := options.keys() - {_OPTIONS[mode]}:
        raise ShapeError(f"pad: mode={mode!r} does not take {min(unknown)}=")
    option = options.get(_OPTIONS[mode] or "")
    if isinstance(pad_width, dict):
        given = {operands.axis(k, value.rank, "pad"): width for k, width in pad_width.items()}
        pad_width = [operands.listed(given.get(k, 0)) for k in range(value.rank)]
    if mode in ("constant", "empty"):
        return manipulation.pad(value, pad_width, "constant", 0 if option is None else option)
    if mode in ("edge", "wrap", "reflect", "symmetric") and option != "odd":
        return manipulation.pad(value, pad_width, mode)

    rank, t = value.rank, trace()
    if mode == "linear_ramp":
        settings = _end_values(0 if option is None else option, rank)
    else:
        settings = manipulation.pairs(option, rank, "stat_length")
    for k, lengths in enumerate(manipulation.pairs(pad_width, rank, "pad_width")):
        widths = operands.shape(lengths, "pad")
        if not t.decide(at_least(widths[0] + widths[1], 1), "for pad"):
            continue
        problem = f"axis {k} is empty, so it can be extended only with mode='constant'"
        t.require(at_least(value.shape[k], 1), "pad", problem)
        if mode in _STATISTICS:
            value = _with_statistics(value, k, widths, mode, settings[k])
        elif mode == "linear_ramp":
            value = _with_ramps(value, k, widths, settings[k])
        else:
            value = _with_odd_reflections(value, k, widths, repeats_edge=mode == "symmetric")
    return value


def _end(value: Value, axis: int, side: int, length: Expr, gap: int = 0) -> Value:
    """That many elements from the start, for side 0, or else from the end; but `gap` further in."""
    return value.narrow(axis, value.shape[axis] - length - gap if side else ZERO + gap, length)


def _with_statistics(
    value: Value, axis: int, widths: _Widths, mode: str, lengths: list[Any]
) -> Value:
    def margin(side: int) -> Value:
        length = value.shape[axis]
        if lengths[side] is not None:
            length = trace().facts.minimum(length, *operands.shape(lengths[side], "pad"))
        found = _STATISTICS[mode](_end(value, axis, side, length), axis)
        if value.dtype.is_integer and not found.dtype.is_integer:
            found = found.apply("round")
        return found.promote(value.dtype).broadcast(with_size(value.shape, axis, widths[side]))

    return value.builder.concat([margin(0), value, margin(1)], axis)


def _end_values(given: Any, rank: int) -> list[list[Any]]:
    """NumPy keeps Python numbers weak only where each axis has its own."""
    ends = array(given)
    is_shared = product(ends.shape) in (1, 2) and ends.shape != (Expr.of(2), ONE)
    found = manipulation.pairs(given, rank, "end_values")
    if is_shared:
        return [[as_dtype(operand(x), ends.dtype) for x in pair] for pair in found]
    return [[x.item() if isinstance(x, np.generic) else x for x in pair] for pair in found]


def _with_ramps(value: Value, axis: int, widths: _Widths, ends: list[Any]) -> Value:
    def ramp(side: int) -> Value:
        """From the end value, to just short of the edge. It rounds as `np.linspace` does."""
        edge, end = _end(value, axis, side, ONE), operand(ends[side])
        dtype = working_dtype(operands.result_type([edge, end, 0.0]))
        start = as_dtype(end, dtype)
        rise = edge.promote(dtype) - start
        count = value.builder.size(trace().facts.maximum(widths[side], 1)).cast(dtype)
        steps = value.filler(0, axis, widths[side]).coordinates(axis).cast(dtype)
        is_flat = reductions.any_((rise / count).apply("equal", 0))
        points = is_flat.where(steps / count * rise, steps * (rise / count)) + start
        return (points.apply("floor") if value.dtype.is_integer else points).promote(value.dtype)

    return value.builder.concat([ramp(0), value, ramp(1).flip(axis)], axis)


def _with_odd_reflections(value: Value, axis: int, widths: _Widths, *, repeats_edge: bool) -> Value:
    """A margin that is longer than the array reflects the margins so far, in whole periods."""
    t, gap, dtype = trace(), int(not repeats_edge), value.dtype
    if t.decide(equal(value.shape[axis], 1), "for pad"):
        return value.continued(axis, widths[0], widths[1], "edge")
    period, remaining = value.shape[axis] - gap, list(widths)
    most = period
    while True:
        margins = []
        for side, width in enumerate(remaining):
            length = width if t.decide(at_least(most, width), "for pad") else most
            mirrored = _end(value, axis, side, length, gap).flip(axis)
            edge = _end(value, axis, side, ONE).promote(operands.result_type([dtype, 2]))
            margins.append((edge * 2 - mirrored.promote(edge.dtype)).promote(dtype))
            remaining[side] -= length
        value = value.builder.concat([margins[0], value, margins[1]], axis)
        if remaining == [ZERO, ZERO]:
            return value
        most = period * t.specialise(t.facts.floordiv(value.shape[axis] - gap, period))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {np.pad: pad}
