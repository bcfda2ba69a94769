"""The times of the programs in one run, beside the goals."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from rich import box
from rich.table import Table

from benchmarks.programs import GOALS, PROGRAMS
from benchmarks.programs.engine import Timing


@dataclass(frozen=True)
class Results:
    timings: dict[str, dict[str, Timing]]
    """By program, and then by engine."""

    def ratio(self, name: str) -> float | None:
        """The fastest peer's time over opc's, if both were taken."""
        times = {engine: timing.median for engine, timing in self.timings[name].items()}
        own, peer = times.pop("opc", math.inf), min(times.values(), default=math.inf)
        return peer / own if max(own, peer) < math.inf else None

    def table(self) -> Table:
        engines = list(next(iter(self.timings.values())))
        table = Table("program", box=box.MARKDOWN)
        for heading in (*engines, "ratio", "opc's first call, s"):
            table.add_column(heading, justify="right")
        for name in self.timings:
            table.add_row(*self.row(name))
        return table

    def row(self, name: str) -> list[str]:
        medians = (_cell(1e3 * timing.median) for timing in self.timings[name].values())
        first_call = self.timings[name].get("opc", Timing()).first_call
        return [name, *medians, _cell(self.ratio(name)), _cell(first_call)]

    def failures(self) -> Iterator[tuple[str, str, str]]:
        """The program, the engine and the reason."""
        for name, timings in self.timings.items():
            yield from ((name, e, t.failure) for e, t in timings.items() if t.failure)

    def goals(self) -> Table:
        table = Table("measure", "goal", "measured", box=box.MARKDOWN)
        for group in GOALS:
            names = [name for name in self.timings if PROGRAMS[name].group == group]
            for row in self._goals(group, names):
                table.add_row(*row)
        return table

    def _goals(self, group: str, names: list[str]) -> Iterator[tuple[str, str, str]]:
        goal = GOALS[group]
        if ratios := {name: ratio for name in names if (ratio := self.ratio(name))}:
            worst = min(ratios, key=ratios.__getitem__)
            mean = statistics.geometric_mean(ratios.values())
            yield (
                f"{group}, over the fastest peer",
                f"{goal.mean}x, least {goal.least}x",
                f"{mean:.2f}x on {len(ratios)} of {len(names)}, "
                f"least {ratios[worst]:.2f}x ({worst})",
            )
        own = {name: self.timings[name].get("opc", Timing()).first_call for name in names}
        if firsts := {name: seconds for name, seconds in own.items() if seconds < math.inf}:
            worst = max(firsts, key=firsts.__getitem__)
            found = f"at most {firsts[worst]:.2f} s ({worst})"
            yield f"{group}, first call, cold cache", f"under {goal.first_call} s", found


def _cell(value: float | None) -> str:
    if value is None or value == math.inf:
        return "-"
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"
