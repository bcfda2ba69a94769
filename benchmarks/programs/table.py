"""What a program is: a plain NumPy function that knows nothing of opc, and its arguments."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

Arguments = tuple[Any, ...]
Make = Callable[[np.random.Generator], Arguments]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Program:
    group: str
    function: Callable[..., Any]
    """It may update its arguments."""
    make: Make
    make_small: Make

    def arguments(self, *, small: bool = False) -> Arguments:
        """The benchmark's, or small ones for tests. Each call gives equal new ones."""
        return (self.make_small if small else self.make)(np.random.default_rng(7))

    def check(
        self, compiled: Callable[..., Any], arguments: Arguments, *, dtypes: bool = True
    ) -> None:
        """Raises `AssertionError` unless the results and the updated arguments are NumPy's."""
        given, expected = copy.deepcopy(arguments), copy.deepcopy(arguments)
        compare((compiled(*given), given), (self.function(*expected), expected), dtypes)


PROGRAMS: dict[str, Program] = {}


def select(names: Collection[str]) -> list[str]:
    """The programs that are named, or whose group is. No names means all."""
    return [
        name
        for name, program in PROGRAMS.items()
        if not names or name in names or program.group in names
    ]


def program(group: str, make: Make, small: Make) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        assert function.__name__ not in PROGRAMS, "two programs have one name"
        PROGRAMS[function.__name__] = Program(group, function, make, small)
        return function

    return register


def compare(found: Any, wanted: Any, dtypes: bool) -> None:
    """Raises `AssertionError` unless they are equal, to the rounding of a long sum."""
    if isinstance(wanted, tuple | list):
        assert len(found) == len(wanted), f"{len(found)} values, not {len(wanted)}"
        for one, other in zip(found, wanted, strict=True):
            compare(one, other, dtypes)
        return
    if isinstance(wanted, np.random.Generator):
        assert found.bit_generator.state == wanted.bit_generator.state, "other draws were made"
        return
    wanted = np.asarray(wanted)
    found = np.asarray(found, None if dtypes else wanted.dtype)
    if wanted.dtype.kind not in "fc":
        np.testing.assert_array_equal(found, wanted, strict=True)
        return
    # A sum's rounding error grows with its terms, which the largest result stands for.
    tolerance = 1e-4 if np.finfo(wanted.dtype).bits == 32 else 1e-9
    floor = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    np.testing.assert_allclose(found, wanted, tolerance, floor, strict=True)
