"""What may be written at one place in a function: its variables, indices and views."""

import itertools
import math
from dataclasses import dataclass, field, replace
from random import Random
from typing import NamedTuple

from fuzz.programs.cast import Variable

_MOST_ELEMENTS = 400_000
_MOST_WORK = 5_000_000
_A_CALL = 1500
"""What one of NumPy's calls costs, in elements. These keep the plain function quick."""


class Unfit(Exception):
    """A rule does not suit this place, so another is drawn."""


def require(condition):
    if not condition:
        raise Unfit


class Span(NamedTuple):
    """Part of an axis. A shape is a tuple of these."""

    extent: str
    slices: tuple[str, ...] = (":", ":", ":", ":", ":", "::-1")
    """They are all equally long, and most of them overlap."""

    @property
    def is_full(self):
        return ":" in self.slices


def full(extents):
    return tuple(map(Span, extents))


def extents_of(shape):
    return "".join(span.extent for span in shape)


@dataclass(frozen=True)
class Scope:
    rng: Random
    sizes: tuple[tuple[int, int, int], ...]
    variables: tuple[Variable, ...]
    has_state: bool
    indices: tuple[tuple[str, str], ...] = ()
    """Each loop variable, with the extent that it stays below. The innermost is last."""
    iterations: int = 1
    """How often this place runs, at most."""
    depth: int = 0
    """How many loops, branches and helpers are around it."""
    focus: Variable | None = None
    """It is read more often than the others, so that updates overlap their reads."""
    tastes: dict[object, int] = field(default_factory=dict)
    names: itertools.count = field(default_factory=lambda: itertools.count(1))

    def one(self, *choices):
        """Of values, or of functions that give one unless they are `Unfit`."""
        for chosen in self.rng.sample(choices, len(choices)):
            try:
                return chosen() if callable(chosen) else chosen
            except Unfit:
                continue
        raise Unfit

    def weighted(self, weights):
        """Rules, each as often as its weight. A function favours a few, so that rare ones meet."""
        for rule in weights:
            self.tastes.setdefault(rule, self.rng.choice([1, 1, 1, 1, 1, 6]))
        return [rule for rule, weight in weights.items() for _ in range(weight * self.tastes[rule])]

    def word(self, words):
        return self.rng.choice(words.split())

    def chance(self, probability):
        return self.rng.random() < probability

    def new_name(self, stem):
        return f"{stem}{next(self.names)}"

    def having(self, *variables):
        return replace(self, variables=(*self.variables, *variables))

    def focused(self, variable):
        return replace(self, focus=variable)

    def inside(self, iterations=1, index=None):
        indices = (*self.indices, *[index] * bool(index))
        times = self.iterations * iterations
        return replace(self, indices=indices, iterations=times, depth=self.depth + 1)

    def count(self, extents):
        """The most elements that an array of those extents has."""
        lengths = (dict(zip("nmd3", (*size, 3), strict=True)) for size in self.sizes)
        return max(math.prod(map(length.get, extents)) for length in lengths)

    def afford(self, extents, calls=1):
        work = self.iterations * calls * (self.count(extents) + _A_CALL)
        require(self.count(extents) <= _MOST_ELEMENTS and (not extents or work <= _MOST_WORK))

    def extent(self):
        return self.one(*"nnnnmmmd3", *[extent for _, extent in self.indices[-1:]] * 2)

    def extents(self):
        def affordable():
            self.afford(extents := self.one("n", "n", "m", "m", "d", "3", *["nm"] * 3, "mn", "nd"))
            return extents

        return self.one(*[affordable] * 4)

    def loop_variable(self, extent):
        own = [name for name, bound in self.indices if bound == extent]
        return self.one(*own, *own[-1:] * 2) if own else None

    def index(self, extent):
        """From -1 up to the extent, and never out of range."""
        if not (i := self.loop_variable(extent)) or self.chance(0.05):
            from_data = [f"at[{self.one(0, -1)}]"] * (extent == "n")
            return self.one("0", "0", "-1", "-1", f"p % {extent}", f"k % {extent}", *from_data)
        if self.chance(0.7):
            return i
        shifted = (
            f"{i} - 1",
            f"{i} - 1",
            f"{extent} - 1 - {i}",
            f"({i} + 1) % {extent}",
            f"{i} // 2",
        )
        return self.one(*shifted, *[f"at[{i}]"] * 2 * (extent == "n"))

    def span(self, extent):
        fixed = [
            *[("1:", ":-1"), ("1:-1", "2:", ":-2")] * 2,
            ("::2", "::-2"),
            (":k",),
            (f"p % {extent}:",),
        ]
        if not (i := self.loop_variable(extent)) or self.chance(0.2):
            return Span(extent, self.one(*fixed)) if self.chance(0.4) else Span(extent)
        j = self.loop_variable(extent)
        moving = [
            (f":{i}", f":{i}", f"{extent} - {i}:", f"1:{i} + 1"),
            (f":{i} + 1", f"{i}::-1"),
            (f"{i}:", f"{i}:", f":{extent} - {i}"),
            (f"{i} + 1:", f"{i}:-1"),
            (f"{i}:{i} + 3",),
            (f"{j}:{i}",),
            (f"max({i} - 2, 0):{i}",),
            (f"{i} % 2::2",),
        ]
        from_data = [(f"at[{i}]:{i}",), (f"at[{i} - 1]:at[{i}]",)] * (extent == "n")
        return Span(extent, self.one(*moving, *from_data))

    def variable(self, suits):
        """The later that one was defined, the likelier it is, so that lines build on each other."""
        require(found := list(filter(suits, self.variables)))
        if self.focus in found and self.chance(0.4):
            return self.focus
        return self.rng.choices(found, [1 + 4 * x.name[-1].isdigit() for x in found])[0]

    def covering(self, kind, shape, *, writable=False):
        """A variable that has a view of that shape."""
        wanted = extents_of(shape)
        return self.variable(
            lambda x: (
                x.kind == kind
                and not (writable and x.is_fixed)
                and all(wanted.count(extent) <= x.extents.count(extent) for extent in wanted)
            )
        )

    def view(self, kind, shape, *, writable=False):
        return self.view_of(self.covering(kind, shape, writable=writable), shape)

    def view_of(self, variable, shape):
        """It indexes the axes that the shape lacks."""
        left, key, order = dict(enumerate(shape)), [], []
        for extent in variable.extents:
            axis = next((k for k, span in left.items() if span.extent == extent), None)
            key.append(self.index(extent) if axis is None else self.one(*left.pop(axis).slices))
            order += [axis] * (axis is not None)
        while key[-1:] == [":"]:
            key.pop()
        return variable.name + f"[{', '.join(key)}]" * bool(key) + ".T" * (order == [1, 0])
