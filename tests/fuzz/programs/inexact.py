"""Expressions that may round differently from NumPy's, each with a bound on the difference.

`near(name, value, ulps, size)` is `value`. It says that the variable `name` may be off by that many
units in the last place of `size`, which by default is the value's own. No other line reads it.
"""

import ast
from collections import defaultdict

import numpy as np

from fuzz.programs import expressions
from fuzz.programs.cast import COMPLEX, FLOAT
from fuzz.programs.scope import Span, extents_of, full, require


def value(s, name, shape):
    """A float of that shape. A sum of n terms is off by at most n units of their sizes' sum."""
    s.afford(extents_of(shape), calls=20)
    require(s.iterations < 3000)

    def floats(shape):
        s.afford(extents_of(shape), calls=20)
        return expressions.value(s, FLOAT, shape, 0)

    def elementary():
        x = floats(shape)
        text = s.one(
            f"np.{s.word('tanh sin cos arctan')}({x})",
            f"np.exp(tame({x})) * {floats(shape)}",
            f"np.log1p(abs({x}))",
            f"1 / (1 + np.exp(-tame({x})))",
            f"abs({expressions.value(s, COMPLEX, shape, 0)})",
        )
        return f"{text}, 12"

    def reduction():
        require(len(shape) < 2)
        n, axis = s.extent(), s.rng.randint(0, len(shape))
        x = floats((*shape[:axis], Span(n), *shape[axis:]))
        top = f"{x}.max({axis}, keepdims=True)"
        return s.one(
            f"{x}.{(how := s.word('sum mean'))}({axis}), {n} + 2, abs({x}).{how}({axis})",
            f"{x}.var({axis}), 4 * {n} + 8, ({x} * {x}).mean({axis})",
            f"{x}.mean({axis}) - {x}.var({axis}), 4 * {n} + 8, ({x} * {x} + abs({x})).mean({axis})",
            f"np.linalg.norm({x}, axis={axis}), {n} + 4",
            f"np.exp({x} - {top}).sum({axis}), {n} + 32",
        )

    def matmul():
        n, left = s.extent(), s.rng.randint(0, 1) if len(shape) == 1 else len(shape) // 2
        require(s.count(extents_of(shape) + n) * s.iterations < 5e7)
        x, y = floats((*shape[:left], Span(n))), floats((Span(n), *shape[left:]))
        return f"{x} @ {y}, {n} + 2, abs({x}) @ abs({y})"

    def along_an_axis():
        require(shape)
        axis, x = s.rng.randrange(len(shape)), floats(shape)
        n, sizes = shape[axis].extent, f"abs({x}).sum({axis}, keepdims=True)"
        return s.one(
            f"softmax(tame({x}), {axis}), {n} + 32",
            f"np.cumsum({x}, {axis}), {n}, np.cumsum(abs({x}), {axis})",
            f"np.fft.fft({x}, axis={axis}).{s.word('real imag')}, 32, {sizes}",
        )

    return f"near({name!r}, {s.one(elementary, reduction, matmul, along_an_axis)})"


def anything(s, name):
    shape = full(s.extents())
    x, axis = expressions.value(s, FLOAT, shape, 0), s.rng.randrange(len(shape))

    def transform():
        z = s.one(x, lambda: expressions.value(s, COMPLEX, shape, 0))
        how = s.word("rfft fft ihfft" if z == x else "fft ifft")
        norm = "forward" if how.startswith("i") else "backward"
        sizes = f"abs({z}).sum({axis}, keepdims=True)"
        return f"near({name!r}, np.fft.{how}({z}, axis={axis}, norm={norm!r}), 32, {sizes})"

    def factorization():
        require(s.count(n := s.extent()) <= 40)
        u, v = (expressions.value(s, FLOAT, full(n), 0) for _ in range(2))
        how = s.word("inv cholesky eigvalsh")
        size = f"1 / {n}" if how == "inv" else f"16 * {n}"
        return f"near({name!r}, np.linalg.{how}(regular({u}, {v})), 8 * {n}, {size})"

    def gram():
        a = expressions.value(s, FLOAT, full("nm"), 0)
        require(s.count("nmm") < 5e7 and s.count("mm") < 400_000)
        return f"near({name!r}, {a}.T @ {a}, n + 2, abs({a}).T @ abs({a}))"

    return s.one(*[lambda: value(s, name, shape)] * 3, transform, factorization, gram)


class Bounds(defaultdict):
    """By name, how far each variable may be off. It is the plain function's `near`."""

    def __init__(self):
        super().__init__(float)
        self._totals = defaultdict(float)

    def __call__(self, name, value, ulps, size=None):
        kind, size = np.finfo(np.asarray(value).dtype), abs(value) if size is None else size
        # Each addition to a sink, which is a float64, rounds too.
        self._totals[name] = total = self._totals[name] + abs(value).astype(float)
        error = ulps * (float(kind.eps) * np.float64(size) + float(kind.tiny))
        self[name] = self[name] + error + total * np.finfo(float).eps
        return value


class WithoutBounds(ast.NodeTransformer):
    """Leaves the value in place of each `near`, so that what opc compiles has no part in it."""

    def visit_Call(self, node):
        self.generic_visit(node)
        return node.args[1] if getattr(node.func, "id", None) == "near" else node
