"""C text: indentation, identifiers, comments and integer expressions."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from itertools import count

from opc.compiler.emit import library
from opc.dialects.expr import Application, Condition, Expr
from opc.dialects.facts import Facts
from opc.runtime.types.c_text import KEYWORDS

_OWN = """
    main memcpy memmove memset
    apart args arrays chunks count cutoff end fault first fuel item lane last packed passes phase
    runtime shapes status step threads tile warp workspace
"""
"""The names that compilers call, and the emitter's locals."""

_RESERVED = KEYWORDS.union(_OWN.split())

_MACRO = re.compile(r"[A-Z][A-Z0-9_]{2,}|(?:hip|cuda)[A-Z]\w*")
"""What a GPU compiler's built-in header may have defined."""


class Names:
    """Gives each thing an identifier that is close to its name, and is nothing else's."""

    def __init__(self, outer: Names | None = None) -> None:
        """`outer` has none of its own, and gains no more names."""
        self._given: dict[Hashable, str] = {}
        self._taken: set[str] = set()
        self._outer_given: dict[Hashable, str] = outer._given if outer else {}
        self._outer_taken: set[str] = outer._taken if outer else set()
        self._suffixes: dict[str, Iterator[int]] = {}

    def define(self, thing: Hashable, wanted: str, *, numbered: bool = False) -> str:
        if thing not in self._given and thing not in self._outer_given:
            base = re.sub(r"\W", "_", wanted, flags=re.ASCII)
            if not base[:1].isalpha() or library.is_reserved(base) or _MACRO.fullmatch(base):
                base = f"the_{base}"
            name = "" if numbered else base
            while not name or not self._is_free(name):
                number = next(self._suffixes.setdefault(base, count()))
                name = f"{base}{number}" if len(base) == 1 and numbered else f"{base}_{number}"
            self._given[thing] = name
            self._taken.add(name)
        return self[thing]

    def _is_free(self, name: str) -> bool:
        is_taken = name in self._taken or name in self._outer_taken or name in _RESERVED
        return not is_taken and not library.is_reserved(name)

    def alias(self, thing: Hashable, text: str) -> None:
        self._given[thing] = text

    def __getitem__(self, thing: Hashable) -> str:
        return self._given.get(thing) or self._outer_given[thing]


class Writer:
    """Collects lines, and knows what holds of the names at the current one."""

    def __init__(self, names: Names, facts: Facts) -> None:
        self.names = names
        self.facts = facts
        self.index = "i64"
        """The type of sizes and indices."""
        self._values: dict[str, Expr] = {}
        self._lines: list[str] = []
        self._depth = 0

    def text(self) -> str:
        return "\n".join(self._lines)

    def line(self, text: str = "") -> None:
        margin = "    " * self._depth
        self._lines.append(
            textwrap.indent(text, margin) if "\n" in text else text and margin + text
        )

    def lines(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.line(text)

    @contextmanager
    def block(self, opening: str, facts: Facts | None = None, closing: str = "}") -> Iterator[None]:
        outside = self.facts
        self.line(f"{opening} {{".lstrip())
        self._depth, self.facts = self._depth + 1, facts or outside
        yield
        self._depth, self.facts = self._depth - 1, outside
        self.line(closing)

    @contextmanager
    def narrowed(self) -> Iterator[None]:
        self.index = "i32"
        yield
        self.index = "i64"

    @contextmanager
    def knowing(self, values: dict[str, Expr]) -> Iterator[None]:
        """Prints these in place of their names."""
        outside, self._values = self._values, self._values | values
        yield
        self._values = outside

    def known(self, expr: Expr) -> Expr:
        return expr.substitute(self._values)

    def expr(self, expr: Expr) -> str:
        expr = self.known(expr)
        if expr == -(1 << 63):
            return "-__INT64_MAX__ - 1"
        return expr.format(self.factor, " * ")

    def operand(self, expr: Expr) -> str:
        """An expression that may stand beside any operator."""
        text, expr = self.expr(expr), self.known(expr)
        return text if expr.factor or (expr.is_constant and expr.offset >= 0) else f"({text})"

    def unproved(self, expr: Expr) -> str:
        """An expression whose names have not been checked yet, and may have any sign."""
        outside, self.facts = self.facts, Facts(signed=expr.names)
        text, self.facts = self.expr(expr), outside
        return text

    def factor(self, factor: str) -> str:
        if not isinstance(factor, Application):
            return self.names[factor]
        helper = f"opc_{factor.function}{'32' * (self.index == 'i32')}"
        if factor.function != "floordiv":
            return reduce(f"{helper}({{}}, {{}})".format, map(self.expr, factor.args))
        a, b = factor.args
        if self.facts.nonnegative(a) and self.facts.nonnegative(b - 1):
            return f"({self.operand(a)} / {self.operand(b)})"
        return f"{helper}({self.expr(a)}, {self.expr(b)})"

    def all_of(self, conditions: Iterable[Condition]) -> str:
        return " && ".join(map(self._condition, conditions))

    def _condition(self, condition: Condition) -> str:
        left, right = map(self.expr, (condition.left, condition.right))
        if condition.left.is_constant and condition.relation == ">=":
            return f"{right} <= {left}"
        return f"{left} {condition.relation} {right}"
