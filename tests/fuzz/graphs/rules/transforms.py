"""Rules for gradients, tangents and batches."""

import re

import numpy as np

from fuzz.graphs.rules.pieces import (
    MATRIX_SIZES,
    convolved,
    some_axes,
    some_key,
    some_windows,
)
from fuzz.graphs.rules.table import RULES, Gradient, Near, rule


def _smooth(s, dtype):
    """An analytic function of `t`, which has the shape of `s.x`, with results of the order of 1."""
    axis, mean = s.axis, f"t.mean({s.axis}, keepdims=True)"
    length, root = s.shape[axis], f"{s.shape[-1] or 1}**0.5"
    # Near a tie, float32 may choose another side than the check does.
    kinks = ["np.where(t > 0.1, t, t * t)", "np.maximum(t, 0.3)", f"t.max({some_axes(s)})"]
    return s.one(
        f"np.{s.word('sin cos tanh arctan arcsinh')}(t)",
        s.one("t / (1 + t * t)", "np.sqrt(1 + t * t)", "np.exp(-t * t)", "np.log(2 + t * t) ** 2"),
        s.one(f"t * np.flip(t, {axis})", f"t * {mean} + t", f"t.mean({some_axes(s)})"),
        s.one(f"t[{some_key(s)}]", "t.T", "t.reshape(2, -1)", f"np.roll(t, 3, {axis})"),
        s.one(f"np.concatenate([t, np.sin(t)], {axis})", "np.pad(t, 1)", "np.stack([t, -t], -1)"),
        s.one(f"np.tanh(t.cumsum({axis}) / 8)", f"(1 + np.sin(t) / {length}).cumprod({axis})"),
        s.one(f"(1 + np.sin(t) / {length}).prod({axis})", "checkpoint(np.sin)(t * t)"),
        s.one(f"nn.softmax(np.sin(t), {axis}) + t", "nn.layer_norm(t, eps=0.5)"),
        s.one("nn.silu(np.sin(t))", f"nn.glu(np.sin(t), {axis})", "nn.rms_norm(t, eps=0.5)"),
        lambda: some_windows(s, "t"),
        f"linear(lambda t: np.fft.{s.word('fft rfft')}(t, None, {axis}, 'ortho')"
        f".{s.word('real imag')}, t)",
        lambda: f"np.take(t, {s.indices([s.size()], length)}, {axis})",
        lambda: f"put(t, np.s_[{(key := some_key(s))}], np.flip(t[{key}]) * 2)",
        lambda: f"t @ {s.smooth([s.shape[-1], s.size(MATRIX_SIZES)], dtype)} / {root}",
        f"t @ t.mT / {s.shape[-1] or 1}",
        lambda: (
            convolved(s, "t", lambda shape: s.smooth(shape, dtype)) + " / 16" if s.rank > 2 else "t"
        ),
        s.one(*kinks) if dtype == "float64" else "t",
    )


def _differentiable(s):
    """A function of `t`, and where to differentiate it."""
    dtype = s.one("float32", "float64") if np.prod(s.shape) < 2000 else "float64"
    s.x = at = s.smooth(s.shape, dtype)
    function = "t"
    for _ in range(s.rng.randint(1, 3)):
        outer = _smooth(s, dtype)
        function = outer if function == "t" else f"(lambda t: {outer})({function})"
        s.x = f"(lambda t: {function})({at})"
        if np.prod(s.shape) > 2**22:  # The judge computes it in complex numbers.
            return None
        if not s.rank or not 0 < np.prod(s.shape) <= 100_000:
            break
    return function, at


@rule(3)
def gradient(s):
    return (found := _differentiable(s)) and Gradient(*found)


@rule(2)
def tangent(s):
    if not (found := _differentiable(s)):
        return None
    (function, at), point = found, s.value(found[1])
    text = f"jvp(lambda t: {function}, {at}, {s.smooth(point.shape, point.dtype.name)})"
    return Near(text, "256 * (1 + size(exact).max(initial=0))")


@rule(4, is_mappable=False)
def mapped(s):
    """Another rule's line, for a batch of some of its operands."""
    others = [x for x in RULES.values() if x.is_mappable]
    line = s.rng.choices(others, [x.weight for x in others])[0].write(s)
    if not isinstance(line, str | Near):
        return None
    text = getattr(line, "text", line)
    names = sorted(set(re.findall(r"\b[xv]\d+", text)))
    names, count = s.rng.sample(names, s.rng.randint(1, len(names))), s.one(1, 2, 3, 3, 17)
    axes = [s.rng.randint(0, s.value(name).ndim) for name in names]
    out = s.rng.randint(0, s.value(text).ndim)
    given = ", ".join(f"batch({x}, {count}, {axis})" for x, axis in zip(names, axes, strict=True))
    text = f"vmap(lambda {', '.join(names)}: {text}, {axes}, {out})({given})"
    if isinstance(line, str):
        return text
    scale = f"lambda exact, {', '.join(names)}: {line.scale} + np.zeros(exact.shape)"
    return Near(text, f"vmap({scale}, {[out, *axes]}, {out})(exact, {given})")
