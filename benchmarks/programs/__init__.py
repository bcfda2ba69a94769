"""Whole programs, as NumPy users write them. Importing a module of them adds them to the table."""

from typing import NamedTuple

from benchmarks.programs import library, loops, unseen
from benchmarks.programs.table import PROGRAMS, Program, select


class Goal(NamedTuple):
    mean: float
    """The geometric mean of the fastest peer's time over opc's."""
    least: float
    first_call: float
    """In seconds, with a cold cache."""


GOALS = {
    "loops": Goal(2.5, 0.8, 3),
    "unseen_loops": Goal(2.0, 0.8, 3),
    "library": Goal(2.5, 0.9, 5),
}

__all__ = ["GOALS", "PROGRAMS", "Program", "library", "loops", "select", "unseen"]
