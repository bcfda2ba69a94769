"""Random expressions over a fixed cast of variables, each of a known shape.

Unless a function is smooth, every expression has NumPy's exact bits in opc, so that both take the
same branches: a sum is only ever of small whole numbers.
"""

from dataclasses import dataclass, field, replace
from random import Random
from typing import NamedTuple

MATRICES = "a", "b", "c"
"""Of `n` rows and `m` columns."""

VECTORS = {"n": ("x", "y", "z"), "m": ("w", "v"), "3": ("r", "u")}
"""By their length."""


class Span(NamedTuple):
    """Part of an axis."""

    extent: str
    slices: tuple[str, ...] = (":", ":", ":", ":", "::-1")
    """They are all equally long, and most of them overlap."""


@dataclass(frozen=True)
class Expressions:
    """What may be written at one place in a function."""

    rng: Random
    is_single: bool
    """Its floats are float32. No Python float is then left bare, since its dtype could vary."""
    is_smooth: bool
    indices: tuple[tuple[str, str], ...] = ()
    """Each loop variable, with the extent that it stays below. The innermost is last."""
    floats: tuple[str, ...] = ("s", "t")
    rows: tuple[tuple[str, str], ...] = ()
    """Vectors that the function has named, with their lengths."""
    count: list[int] = field(default_factory=lambda: [0])

    def one(self, *choices):
        """Of texts, or of functions that give them."""
        return chosen() if callable(chosen := self.rng.choice(choices)) else chosen

    def chance(self, probability):
        return self.rng.random() < probability

    def new_name(self, letter):
        self.count[0] += 1
        return f"{letter}{self.count[0]}"

    def having(self, **more):
        return replace(self, **{key: (*getattr(self, key), x) for key, x in more.items()})

    def extent(self):
        own = [extent for _, extent in self.indices]
        return self.one("n", "n", "n", "m", "m", "3", *own[-1:] * 2)

    def _variable(self, extent):
        own = [name for name, bound in self.indices if bound == extent]
        return self.one(*own, *own[-1:] * 2) if own else None

    def index(self, extent):
        """From -1 up to the extent, and never out of range."""
        if not (i := self._variable(extent)) or self.chance(0.08):
            from_data = [f"at[{self.one(0, -1)}]"] * (extent == "n")
            return self.one("0", "-1", f"p % {extent}", f"k % {extent}", *from_data)
        if self.chance(0.7):
            return i
        shifted = f"{i} - 1", f"{extent} - 1 - {i}", f"({i} + 1) % {extent}", f"{i} // 2"
        return self.one(*shifted, *[f"at[{i}]"] * 2 * (extent == "n"))

    def span(self, extent):
        fixed = [
            ("1:", ":-1"),
            ("1:-1", "2:", ":-2"),
            ("::2", "::-2"),
            (":k",),
            (f"p % {extent}:",),
        ]
        if not (i := self._variable(extent)) or self.chance(0.2):
            return Span(extent, self.one(*fixed)) if self.chance(0.6) else Span(extent)
        j = self._variable(extent)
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

    def name(self, extent):
        return self.one(*VECTORS[extent], *(name for name, n in self.rows if n == extent))

    def element(self):
        if (extent := self.extent()) != "3" and self.chance(0.45):
            return f"{self.one(*MATRICES)}[{self.index('n')}, {self.index('m')}]"
        return f"{self.name(extent)}[{self.index(extent)}]"

    def view(self, span):
        part, extent = self.one(*span.slices), span.extent
        if extent == "3" or self.chance(0.6):
            return f"{self.name(extent)}[{part}]".removesuffix("[:]")
        key = f"{part}, {self.index('m')}" if extent == "n" else f"{self.index('n')}, {part}"
        return f"{self.one(*MATRICES)}[{key.removesuffix(', :')}]"

    def block(self, rows, columns):
        key = f"{self.one(*rows.slices)}, {self.one(*columns.slices)}"
        return f"{self.one(*MATRICES)}[{key}]".removesuffix("[:, :]")

    def as_float(self, text):
        return f"np.float32({text})" if self.is_single else text

    def number(self):
        return self.as_float(self.one("0.5", "0.25", "-0.75", "1.0", "0.1", "h"))

    def _mixed(self, first, second, where):
        """Arithmetic on two operands that grows slowly, so that few loops overflow."""
        return self.one(
            lambda: f"({first()} + {second()})",
            lambda: f"({second()} - {first()})",
            lambda: f"({first()} * {self.number()} + {second()})",
            lambda: f"({first()} * {self.number()} - {second()} * {self.number()})",
            lambda: f"({first()} / (abs({second()}) + 1))",
            lambda: f"({first()} * np.clip({second()}, -1, 1))",
            lambda: f"np.{self.one('maximum', 'minimum')}({first()}, {second()})",
            lambda: f"np.{'tanh' if self.is_smooth else 'floor'}({first()})",
            where,
        )

    def _whole(self, text):
        return text if self.is_smooth else f"np.rint(np.clip({text}, -5, 5))"

    def _reduction(self):
        span = self.span(self.extent())

        def terms():
            return self._whole(self.vector(span, 1))

        return self.one(
            lambda: f"np.sum({terms()})",
            lambda: f"({terms()} * {terms()}).sum()",
            lambda: f"({terms()} @ {terms()})",
            lambda: f"np.{self.one('max', 'min')}({self.vector(Span(span.extent), 1)})",
            lambda: f"np.abs({self.matrix(Span('n'), Span('m'), 1)}).max()",
        )

    def scalar(self, depth=2):
        if depth == 0 or self.chance(0.25):
            return self.one(self.element, self.element, lambda: self.one(*self.floats))

        def part():
            return self.scalar(depth - 1)

        def mixed():
            return self._mixed(part, part, lambda: f"({part()} if {self.test(0)} else {part()})")

        return self.one(
            *[mixed] * 6,
            *[self._reduction] * 2,
            lambda: f"{self.one('max', 'min')}({part()}, {part()})",
            lambda: f"({part()} + {self.as_float(self.integer(0))})",
            lambda: self.as_float(f"math.sqrt(abs({part()}) + 1)"),
            lambda: f"first_above({self.name(self.extent())}, {part()})",
        )

    def vector(self, span, depth=2):
        if depth == 0 or self.chance(0.25):
            if span.extent == "n" and self.chance(0.12):
                return f"{self.name('n')}[at[{self.one(*span.slices)}]]"
            return self.view(span)

        def part():
            return self.vector(span, depth - 1)

        def other():
            return part() if self.chance(0.6) else self.scalar(depth - 1)

        def mixed():
            return self._mixed(part, other, lambda: f"np.where({part()} > 0, {other()}, {part()})")

        if span != Span(span.extent) or self.chance(0.75):
            return mixed()
        if span.extent == "3":
            return f"np.array([{self.scalar(1)}, {self.scalar(0)}, {self.scalar(0)}])"
        matrix = self._whole(self.one(*MATRICES)) + ".T" * (span.extent == "m")
        across = self._whole(self.name("m" if span.extent == "n" else "n"))
        return self.one(
            f"({matrix} @ {across} / 8)",
            f"{matrix}.{self.one('sum', 'max')}(axis=1)",
            lambda: f"np.roll({part()}, 1)",
            lambda: f"np.cumsum({self._whole(part())})",
        )

    def matrix(self, rows, columns, depth=2):
        if depth == 0 or self.chance(0.25):
            return self.block(rows, columns)

        def part():
            return self.matrix(rows, columns, depth - 1)

        def other():
            return self.one(
                *[part] * 3,
                lambda: self.scalar(0),
                lambda: self.view(columns),
                lambda: f"{self.view(rows)}[:, None]",
            )

        return self._mixed(part, other, lambda: f"np.where({part()} > 0, {other()}, {part()})")

    def integer(self, depth=1):
        if depth == 0:
            own = [name for name, _ in self.indices]
            return self.one("p", "q", "k", lambda: f"at[{self.index('n')}]", *own * 2)
        first, second = self.integer(0), self.integer(0)
        return self.one(
            f"({first} + 1)",
            f"({first} * 3 + {second}) % 101",
            f"({first} - {second}) // 2",
            f"{self.one('min', 'max')}({first}, {second})",
            lambda: f"int({self.test(0)})",
            lambda: f"int(np.argmax({self.name(self.extent())}))",
            lambda: f"int(np.sum({self.view(self.span(self.extent()))} > 0))",
        )

    def test(self, depth=1):
        if depth and self.chance(0.25):
            first, second = self.test(0), self.test(0)
            return self.one(f"({first} and {second})", f"({first} or {second})", f"not {first}")
        relation = self.one("<", ">", "<=", ">=")
        return self.one(
            lambda: f"{self.scalar(depth)} {relation} {self.one('0.05', '0.6', '-0.9', '1.3')}",
            lambda: f"{self.scalar(0)} {relation} {self.scalar(0)}",
            lambda: f"{self.integer(0)} {self.one(relation, '==', '!=')} {self.integer(0)}",
            lambda: f"{self.integer(0)} % {self.one(2, 3)} == {self.one(0, 1)}",
            lambda: f"{self.integer(0)} {relation} {self.one(0, 1, 2, 4)}",
            lambda: f"({self.view(self.span(self.extent()))} > 0.9).{self.one('any', 'all')}()",
        )
