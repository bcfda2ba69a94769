"""What a rule is, and the table of them all."""

from collections.abc import Callable
from typing import NamedTuple


class Near(NamedTuple):
    text: str
    scale: str = "size(exact)"
    """What its rounding error is in proportion to."""


class Gradient(NamedTuple):
    """Of half the sum of the squares of `function(t)`."""

    function: str
    at: str

    @property
    def text(self):
        return f"grad(lambda t: {self.function}, {self.at})"


class Rule(NamedTuple):
    write: Callable
    weight: int
    is_mappable: bool
    """Whether it suits `vmap`: no shape depends on values."""
    takes_complex: bool
    """If not, it sees only real arrays, and `complex_arithmetic` takes its turn at any other."""
    needs_numpy: bool
    """Then it runs only on this machine's CPU, and from no C library."""


RULES = {}


def rule(weight, *, is_mappable=True, takes_complex=False, needs_numpy=False):
    def add(write):
        made = Rule(write, weight, is_mappable, takes_complex, needs_numpy)
        return RULES.setdefault(write.__name__, made)

    return add
