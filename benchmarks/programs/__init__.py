"""Whole programs, as NumPy users write them. Importing a module of them adds them to the table."""

from benchmarks.programs import loops, unseen
from benchmarks.programs.table import PROGRAMS, Program, select

GOALS = {"loops": 2.5, "unseen_loops": 2.0}
"""For each group, the geometric mean of the fastest peer's time over opc's."""

__all__ = ["GOALS", "PROGRAMS", "Program", "loops", "select", "unseen"]
