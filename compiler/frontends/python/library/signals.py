"""Sliding windows, convolution, and the other functions of sampled signals."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import array, trace
from opc.compiler.frontends.python.operations import arithmetic, manipulation, reductions, selection
from opc.compiler.frontends.python.operations.arithmetic import apply
from opc.dialects.builder import Value
from opc.dialects.control import make_if
from opc.dialects.expr import ONE, ZERO, Expr, at_least
from opc.dialects.function import YieldOp
from opc.runtime.errors import ShapeError, TraceError

_MODES = "valid", "same", "full"
_WIDE_MARGIN, _BANDS = 512, 4


def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: Any = False, writeable: Any = False
) -> Value:
    name, t = "sliding_window_view", trace()
    if writeable:
        raise TraceError(f"{name} does not trace with writeable=True; assign to slices instead")
    value, widths = array(x), operands.shape(window_shape, name)
    given = range(value.rank) if axis is None else operands.listed(axis)
    axes = [operands.axis(k, value.rank, name) for k in given]
    if len(axes) != len(widths):
        raise ShapeError(f"{name}: window_shape has {len(widths)} sizes, for {len(axes)} axes")
    problem = f"a window of {t.show(widths)} does not fit in an array of {t.show(value.shape)}"
    for k, width in zip(axes, widths, strict=True):
        t.require(at_least(value.shape[k], width), name, problem)
        value = value.windows(k, value.shape[k] - width + 1, width)
    return value


def _sliding_sums(a: Value, v: Value, before: Expr = ZERO, after: Expr = ZERO) -> Value:
    """Of `v` times each window of `a`, where the windows overhang one end by that much."""
    (length,), (taps,) = a.shape, v.shape
    windows = a.pad(0, before, after, 0).windows(0, before + length + after - taps + 1, taps)

    def sums(start: Expr, count: Expr, *, meets_padding: bool) -> Value:
        terms = apply("multiply", windows.narrow(1, start, count), v.narrow(0, start, count))
        if meets_padding and terms.dtype.is_inexact:  # An infinite tap must not make NaN of it.
            places, size = terms.coordinates(0) + terms.coordinates(1), a.builder.size
            relation, end = ("greater_equal", before) if before != 0 else ("less", length)
            terms = places.apply(relation, size(end - start)).where(terms, 0)
        return reductions.reduce("sum", terms, 1, terms.dtype.numpy)

    overhang = before + after
    inner = taps - overhang
    if overhang == 0 or not (inner.is_constant and inner.offset >= _WIDE_MARGIN // _BANDS):
        return sums(ZERO, taps, meets_padding=overhang != 0)
    outer = sums(ZERO if before != 0 else inner, overhang, meets_padding=True)
    return apply("add", outer, sums(before, inner, meets_padding=False))


def _bands(overhang: Expr) -> list[tuple[int, Expr]]:
    """A wide margin is a triangle, so it is cut into bands, from the inside out.

    Each has a number of taps that only ever meet the padding, and the overhang of the others.
    """
    if not overhang.is_constant or overhang.offset < _WIDE_MARGIN:
        return [(0, overhang)] * (overhang != 0)
    cuts = [overhang.offset * k // _BANDS for k in range(_BANDS + 1)]
    return [(start + 1, Expr.of(stop - start - 1)) for start, stop in pairwise(cuts)]


def _in_pieces(a: Value, v: Value, mode: str, *, leans_back: bool = False) -> Value:
    """For a `v` that is no longer than `a`. Only the ends are padded."""
    reach, pieces = v.shape[0] - 1, [_sliding_sums(a, v)]
    before = after = reach if mode == "full" else ZERO
    if mode == "same":
        after = trace().facts.floordiv(reach + leans_back, 2)
        before = reach - after
    for skipped, most in _bands(before):
        taps = v.shape[0] - skipped
        head = a.narrow(0, ZERO, taps - (not skipped))
        pieces.insert(0, _sliding_sums(head, v.narrow(0, ONE * skipped, taps), before=most))
    for skipped, most in _bands(after):
        taps = v.shape[0] - skipped
        tail = a.narrow(0, a.shape[0] - taps + (not skipped), taps - (not skipped))
        pieces.append(_sliding_sums(tail, v.narrow(0, ZERO, taps), after=most))
    return a.builder.concat(pieces, 0)


def _correlated(a: Value, v: Value, mode: str, *, leans_back: bool) -> Value:
    """`leans_back` says which way the mode "same" rounds, if `v` is the longer."""
    t, (n,), (m,) = trace(), a.shape, v.shape

    def given(is_longer: bool) -> Value:
        if is_longer:
            return _in_pieces(a, v, mode)
        return _in_pieces(v.flip(0), a.flip(0), mode, leans_back=leans_back)

    test = at_least(n, m)
    if (known := t.foresee(test, "for which operand of a convolution is the longer")) is not None:
        return given(known)
    longer = t.facts.maximum(n, m)
    length = {"full": n + m - 1, "same": longer, "valid": longer * 2 - n - m + 1}[mode]
    arms = t.branch_bodies([test])
    for arm, is_longer in zip(arms, (True, False), strict=True):
        with t.inside(arm):
            t.builder.insert(YieldOp.make([given(is_longer).narrow(0, ZERO, length).ssa]))
    t.builder.insert(branch := make_if([test], *(x.block for x in arms), at=t.builder.location))
    t.sources[branch.results[0]] = [a.ssa, v.ssa]
    return Value(t.builder, branch.results[0])


def _signals(name: str, mode: Any, *given: Value) -> tuple[str, list[Value]]:
    if not isinstance(mode, str) and operands.integer(mode, "the mode") in range(len(_MODES)):
        mode = _MODES[mode]
    if mode not in _MODES:
        raise ShapeError(f"{name}: the mode is 'valid', 'same' or 'full', not {mode!r}")
    for x in given:
        if x.rank != 1:
            raise ShapeError(f"{name} takes vectors, not shape {trace().show(x.shape)}")
        trace().require(at_least(x.shape[0], 1), name, "a vector cannot be empty")
    return mode, [x.promote(operands.result_type(given)) for x in given]


def convolve(a: Any, v: Any, mode: Any = "full") -> Value:
    mode, (x, y) = _signals("convolve", mode, *(manipulation.at_least_rank(x, 1) for x in (a, v)))
    return _correlated(x, y.flip(0), mode, leans_back=False)


def correlate(a: Any, v: Any, mode: Any = "valid") -> Value:
    mode, (x, y) = _signals("correlate", mode, array(a), array(v))
    return _correlated(x, arithmetic.conj(y), mode, leans_back=True)


def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * math.pi) -> Value:
    phases = operands.real(p, "unwrap")
    k = operands.axis(axis, phases.rank, "unwrap")
    steps = selection.diff(phases, axis=k)
    dtype = operands.result_type([steps, operands.operand(period)])
    half = period // 2 if dtype.is_integer else period / 2
    least = apply("add", apply("remainder", apply("subtract", steps, -half), period), -half)
    # A step of just half a period keeps its direction.
    is_tie = apply("equal", least, -half) & apply("greater", steps, 0)
    if dtype.is_integer:
        is_tie &= apply("equal", apply("remainder", period, 2), 0)
    jumps = apply("subtract", arithmetic.where(is_tie, half, least), steps)
    is_smooth = apply("less", apply("abs", steps), period / 2 if discont is None else discont)
    shifts = reductions.scan("sum", arithmetic.where(is_smooth, 0, jumps), k, None, "unwrap")
    rest = apply("add", phases.narrow(k, ONE, steps.shape[k]), shifts)
    first = phases.narrow(k, ZERO, phases.shape[k] - steps.shape[k])
    return rest.builder.concat([x.promote(dtype) for x in (first, rest)], k, phases.shape[k])


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Value:
    flat = manipulation.reshape(ary, -1)
    length = trace().facts.maximum(flat.shape[0] - 1, 0)
    steps = apply("subtract", flat.narrow(0, ONE, length), flat.narrow(0, ZERO, length))
    pieces = (manipulation.reshape(x, -1) for x in (to_begin, steps, to_end) if x is not None)
    return manipulation.concat([operands.same_kind("ediff1d", x, flat.dtype) for x in pieces])


def sinc(x: Any) -> Value:
    angle = apply("multiply", math.pi, operands.built_in(x, "sinc"))
    # At 0 the series gives the value, and the derivatives too.
    return angle.apply("equal", 0).where(1 - angle * angle * (1 / 6), angle.apply("sin") / angle)


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.convolve: convolve,
    np.correlate: correlate,
    np.unwrap: unwrap,
    np.ediff1d: ediff1d,
    np.sinc: sinc,
}

VIEWS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.lib.stride_tricks.sliding_window_view: sliding_window_view
}
