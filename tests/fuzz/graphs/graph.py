"""A recipe as lines of NumPy code, with their inputs, and the judge of any results for them."""

import contextlib
import functools
import hashlib
import math
import random
import re
import warnings
from typing import NamedTuple

import numpy as np

from fuzz.graphs import recipes
from fuzz.graphs.rules import RULES, Gradient, Near
from fuzz.graphs.vocabulary import NUMPY, TRACED, widened
from opc.runtime.types import dtypes
from support import assert_same
from support.arrays import LAYOUTS, SIZES, array, relaid

MOST_ELEMENTS = 100_000

EPSILONS = 64
"""The error that a `Near` line may have, in proportion to its scale."""

_REFUSALS = (ValueError, TypeError, IndexError, ArithmeticError, MemoryError, Warning)
_WIDER = {np.dtype(np.float32): np.float64, np.dtype(np.float64): np.longdouble}


@contextlib.contextmanager
def _strictly():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error")
        yield


@functools.lru_cache(1024)
def _code(text):
    return compile(text, "<graph>", "eval")


def _footprint(shape):
    """Even an empty array takes memory, when it is a strided view of a larger one."""
    return math.prod(max(n, 1) for n in shape)


class Input(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    layout: str
    seed: int
    values: str | int = "any"
    """Or "smooth", or the length of the axis that they are indices into."""

    def make(self, sizes):
        """`sizes` gives the lengths to use in place of some."""
        rng, shape = random.Random(self.seed), [sizes.get(n, n) for n in self.shape]
        numbers = np.random.default_rng(self.seed)
        if self.values == "any":
            x = array(rng, shape, self.dtype)
        elif self.values == "smooth":
            x = numbers.standard_normal(shape)
        else:
            length = min(sizes.get(self.values, self.values), np.iinfo(self.dtype).max)
            x = numbers.integers(-length * (self.dtype[0] == "i"), length, shape)
        return relaid(rng, np.asarray(x, self.dtype), self.layout)

    def __str__(self):
        return f"{self.dtype}{list(self.shape)}, {self.layout}"


class Site:
    """Where a rule writes its line. It may ask for more inputs, and for lines before its own."""

    def __init__(self, graph, x, rng, takes_complex=True):
        self.graph, self.x, self.rng, self.takes_complex = graph, x, rng, takes_complex
        self.inputs, self.constants, self.numbers, self.lines = {}, {}, {}, {}
        self.values = dict(graph.values)
        self.has_halves = any("float16" in name for name in graph.recipe.dtypes)
        self.value = functools.cache(lambda text: np.asarray(eval(_code(text), self.values)))

    shape = property(lambda self: self.value(self.x).shape)
    rank = property(lambda self: len(self.shape))
    is_float = property(lambda self: self.value(self.x).dtype.kind == "f")
    axis = property(lambda self: self.rng.randrange(max(self.rank, 1)))

    def chance(self, probability):
        return self.rng.random() < probability

    def one(self, *choices):
        """Of values, or of functions that give them."""
        return chosen() if callable(chosen := self.rng.choice(choices)) else chosen

    def word(self, words):
        return self.rng.choice(words.split())

    def size(self, sizes=SIZES):
        return self.rng.choice(sizes)

    def dtype(self):
        name = self.rng.choice(self.graph.recipe.dtypes)
        return name if self.takes_complex else str(dtypes.from_numpy(name).real)

    @property
    def y(self):
        """An operand that broadcasts with `x`."""
        fitting = [name for name in self.graph.arrays if self._broadcasts(self.values[name].shape)]
        fitting = [x for x in fitting if self.takes_complex or np.isrealobj(self.values[x])]
        if fitting and self.chance(0.6):
            return self.rng.choice(fitting)
        shape = [self.one(n, n, n, n, 1) for n in self.shape]
        return self.input(shape[self.one(0, 0, self.axis) :])

    def _broadcasts(self, shape):
        pairs = zip(reversed(shape), reversed(self.shape), strict=False)
        return len(shape) <= self.rank and all(a in (1, b) for a, b in pairs)

    def _define(self, table, letter, meaning, value):
        table[name := f"{letter}{len(self.values) - len(NUMPY)}"] = meaning
        self.values[name] = value
        return name

    def input(self, shape, dtype=None, values="any", *, layout=None, may_be_constant=True):
        if _footprint(shape) > 4 * MOST_ELEMENTS:
            raise ValueError("too large")
        # Equal elements would make ties, where a gradient cannot be checked.
        layout = layout or self.rng.choice(LAYOUTS[:-1] if values == "smooth" else LAYOUTS)
        given = Input(dtype or self.dtype(), tuple(shape), layout, self.rng.getrandbits(32), values)
        is_constant = may_be_constant and self.chance(0.2) and not self.has_halves
        table, letter = (self.constants, "c") if is_constant else (self.inputs, "x")
        return self._define(table, letter, given, widened(given.make({})))

    def smooth(self, shape, dtype):
        return self.input(shape, dtype, "smooth", may_be_constant=False)

    def indices(self, shape, length):
        return self.input(shape, self.word("int64 int32 int8 uint16"), length)

    def number(self):
        """One that every 16-bit float holds, if the graph has those."""
        number = self.one(0, 1, 2, 3, -1, 0.5, -0.0, 4.0, True, 0.25 if self.has_halves else 0.1)
        if number is not True and self.chance(0.3):
            return self._define(self.numbers, "k", number, number)
        return repr(number)

    def floats(self):
        """The operand, after a cast if it needs one."""
        if not self.is_float:
            text = f"cast({self.x}, {self.word('float32 float64')!r})"
            self.x = self._define(self.lines, "v", text, self.value(text))
        return self.x

    def commit(self, line=None):
        if line is not None:
            value = self.value(getattr(line, "text", line))
            is_worthwhile = value.size or self.chance(0.2) or not self.value(self.x).size
            # NumPy gives float16 for a root of int8, and rounds it.
            if (
                _footprint(value.shape) > MOST_ELEMENTS
                or value.ndim > 5
                or value.dtype == np.float16
            ):
                raise ValueError("unfit")
            if not is_worthwhile:
                raise ValueError("empty")
            self._define(self.lines, "v", line, value)
        for table in ("inputs", "constants", "numbers", "lines", "values"):
            getattr(self.graph, table).update(getattr(self, table))


class Graph:
    """Calling it with tracers for its `arguments` traces it.

    The value of a line that is not exact is also a result. The judge checks it against a bound, and
    then goes on from that value, so that every later line can again be held to NumPy's bits.
    """

    def __init__(self, recipe):
        self.recipe, self.values = recipe, dict(NUMPY)
        self.inputs, self.constants, self.numbers, self.lines = {}, {}, {}, {}
        rng, shape = random.Random(recipe.seed), list(recipe.shape)
        while _footprint(shape) > MOST_ELEMENTS:
            shape[rng.randrange(len(shape))] = rng.choice(SIZES[1:6])
        with _strictly():
            site = Site(self, None, rng)
            site.input(shape, recipe.dtypes[0], layout=recipe.layout, may_be_constant=False)
            site.commit()
            for step in recipe.steps:
                self._add(step)
        texts = [getattr(line, "text", line) for line in self.lines.values()]
        used = set(re.findall(r"\w+", " ".join(texts)))
        self.results = [
            name
            for name, line in self.lines.items()
            if name not in used or not isinstance(line, str) or rng.random() < 0.1
        ] or self.arrays[:1]
        self.update = self._choose_update(rng) if recipe.updates else None

    @classmethod
    def of(cls, seed):
        """For tests of what takes any graph."""
        return max(map(cls, recipes.draw(seed, recipes.SHORT_AND_WIDE)[:4]), key=len)

    def __len__(self):
        return len(self.lines)

    def fingerprint(self):
        return hashlib.sha256(str(self).encode()).digest()[:8]

    @property
    def arrays(self):
        """The names of those that are traced, oldest first."""
        return [name for name in self.values if name in self.lines or name in self.inputs]

    def _add(self, step):
        rng = random.Random(f"{self.recipe.seed} {step.seed} {step.rule}")
        operands = [name for name in self.arrays if name in self.lines or name == self.arrays[0]]
        x = operands[max(len(operands) - 1 - step.back, 0)]
        for attempt in range(6):
            operand, rule = x if attempt < 3 else rng.choice(operands), RULES[step.rule]
            if np.iscomplexobj(self.values[operand]) and not rule.takes_complex:
                rule = RULES["complex_arithmetic"]
            site = Site(self, operand, rng, rule.takes_complex)
            with contextlib.suppress(*_REFUSALS):
                if line := rule.write(site):
                    site.commit(line)
                    return

    def _choose_update(self, rng):
        """An argument to assign to, the part of it, and the value. Failing all else, its own."""
        parts = {
            x: rng.choice(["...", "..., ::2", "1:"][: 1 + 2 * bool(given.shape)])
            for x, given in self.inputs.items()
            if given.layout != "broadcast"
        }
        choices = [
            (x, part, v)
            for x, part in parts.items()
            for v in self.lines
            if (self.values[v].dtype, self.values[v].shape)
            == (self.inputs[x].dtype, self.inputs[x].shape)
        ] or [(x, part, f"{x}.astype({x}.dtype)") for x, part in parts.items()]
        return rng.choice(choices) if choices else None

    def arguments(self, sizes=None):
        with _strictly():
            arrays = [given.make(sizes or {}) for given in self.inputs.values()]
        return [*arrays, *self.numbers.values()]

    def other_arguments(self):
        """Of other sizes, which NumPy accepts too, if a few tries find any."""
        rng = random.Random(self.recipe.seed)
        lengths = sorted({n for given in self.inputs.values() for n in given.shape} - {0, 1})
        for _ in range(3):
            sizes = {n: rng.choice([n, n, n + 2, n + 1, min(2 * n, n + 64), 2, 0]) for n in lengths}
            with contextlib.suppress(*_REFUSALS):
                self.expected(arguments := self.arguments(sizes))
                yield arguments

    def _scope(self, vocabulary, arguments):
        given = dict(zip((*self.inputs, *self.numbers), arguments, strict=True))
        return vocabulary | {name: self.values[name] for name in self.constants} | given

    def __call__(self, *arguments):
        scope = self._scope(TRACED, arguments)
        for name, line in self.lines.items():
            scope[name] = eval(_code(getattr(line, "text", line)), scope)
        # The judge needs all the bits of a value that it goes on from.
        results = [
            scope[name].astype(self.values[name].dtype)
            if not isinstance(self.lines.get(name, ""), str)
            else scope[name].copy()
            for name in self.results
        ]
        self._assign(scope)
        return results

    def _assign(self, scope):
        if self.update:
            exec("{0}[{1}] = {2}[{1}]".format(*self.update), scope)

    def with_updates(self, results, arguments):
        """The results of a call, and then the argument that it updated."""
        updated = [arguments[list(self.inputs).index(self.update[0])]] if self.update else []
        return [*results, *updated]

    def expected(self, arguments, found=None):
        """By name. Values that are not exact are checked and taken from `found`, if it is given."""
        copies = [widened(x).copy() if isinstance(x, np.ndarray) else x for x in arguments]
        scope = self._scope(NUMPY, copies)
        with _strictly():
            for name, line in self.lines.items():
                value = np.asarray(eval(_code(getattr(line, "text", line)), scope))
                if found and not isinstance(line, str):
                    actual = found[name]
                    assert (actual.dtype, actual.shape) == (value.dtype, value.shape), name
                    check = _check_gradient if isinstance(line, Gradient) else _check_near
                    check(name, line, value := actual, scope)
                scope[name] = value
        results = {name: scope[name].copy() for name in self.results}
        self._assign(scope)
        return results | ({"the update": scope[self.update[0]]} if self.update else {})

    def judge(self, arguments, found):
        """`found` is as `with_updates` gives it, and `arguments` are as they were before."""
        expected = self.expected(arguments, dict(zip(self.results, found, strict=False)))
        for (name, wanted), actual in zip(expected.items(), found, strict=True):
            if actual.dtype.name in self.recipe.dtypes and widened(actual).dtype == wanted.dtype:
                with _strictly():
                    wanted = wanted.astype(actual.dtype)
            assert_same(actual, wanted, name)

    def __str__(self):
        lines = [f"{name}: {given}" for name, given in (self.inputs | self.constants).items()]
        lines += [f"{name} = {number}" for name, number in self.numbers.items()]
        lines += [f"{name} = {getattr(x, 'text', x)}" for name, x in self.lines.items()]
        lines += ["{0}[{1}] = {2}[{1}]".format(*self.update)] if self.update else []
        sizes = " with symbolic sizes" * self.recipe.is_symbolic
        return "\n".join([*lines, f"return {', '.join(self.results)}{sizes}"])


def _check_near(name, line: Near, actual, scope):
    def widest(x):
        is_inexact = isinstance(x, np.ndarray | np.generic) and x.real.dtype in _WIDER
        wider = _WIDER[actual.real.dtype]
        return x.astype(np.result_type(wider, 1j if np.iscomplexobj(x) else 0)) if is_inexact else x

    wide = {
        key: widest(x)
        for key in re.findall(r"\b[xcv]\d+", line.text)
        if (x := scope.get(key)) is not None
    }
    exact = np.asarray(eval(_code(line.text), scope := scope | wide))
    scale, info = eval(_code(line.scale), scope | {"exact": exact}), np.finfo(actual.dtype)
    if actual.dtype.kind == "c":
        actual, exact = (np.stack([z.real, z.imag]) for z in (actual, exact))
    error = abs(np.clip(actual, info.min, info.max) - np.clip(exact, info.min, info.max))
    is_right = error <= EPSILONS * info.eps * scale + info.smallest_normal
    is_right = np.where(np.isfinite(exact), is_right, (actual == exact) | np.isnan(actual + exact))
    # Whether a partial sum overflows depends on the order.
    is_right = is_right & (np.isnan(actual) == np.isnan(exact)) | (scale > info.max / 4)
    wrong = np.argwhere(~np.atleast_1d(is_right))
    assert not len(wrong), (
        f"{name} has {len(wrong)} wrong, first at {wrong[0]}: "
        f"{actual[~is_right][:4]} and not {exact[~is_right][:4]}"
    )


def _check_gradient(name, line: Gradient, actual, scope):
    """Along a random direction, by a step along the imaginary axis, in which nothing cancels."""
    step, direction = 1e-30, np.random.default_rng(0).standard_normal(actual.shape)
    moved = scope[line.at] + 1j * step * direction
    y = np.asarray(eval(_code(line.function), scope | {"t": moved}))
    wanted, terms = y.real * y.imag / step, actual * direction
    scale = np.linalg.norm(wanted.ravel()) + np.linalg.norm(terms.ravel()) + actual.size**0.5
    tolerance = np.finfo(actual.dtype).eps ** 0.5 * scale
    assert abs(terms.sum() - wanted.sum()) <= tolerance, (
        f"{name} gives a slope of {terms.sum()}, and not {wanted.sum()}"
    )
