"""The times of one run, as a table and as a chart."""

from __future__ import annotations

import platform
import re
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from rich import box
from rich.table import Table

from benchmarks.workloads import BESIDE_BLAS, SIZES, WORKLOADS
from opc.runtime import targets
from opc.runtime.system import threads

_HEADLINE = "elementwise", "reduction", "matmul"


@dataclass(frozen=True)
class Results:
    seconds: dict[str, dict[str, float]]
    """By case, and then by engine."""

    def ratio(self, case: str) -> float:
        times = self.seconds[case]
        return min(time for engine, time in times.items() if engine != "opc") / times["opc"]

    def groups(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for case in self.seconds:
            groups.setdefault(WORKLOADS[case.split(":")[0]].group, []).append(case)
        return groups

    def score(self, group: str) -> str:
        if group == BESIDE_BLAS:
            times = {case: self.seconds[case] for case in self.groups()[group]}
            shares = (f"{case} {t['NumPy'] / t['opc']:.0%}" for case, t in times.items())
            return f"of the speed of NumPy's BLAS: {', '.join(shares)}"
        ratios = list(map(self.ratio, self.groups()[group]))
        mean = statistics.geometric_mean(ratios)
        return f"{group}: {mean:.2f}x the fastest peer (geometric mean), least {min(ratios):.2f}x"

    def table(self) -> Table:
        engines = list(next(iter(self.seconds.values())))
        table = Table("workload", "size", box=box.MARKDOWN)
        for heading in (*engines, "ratio"):
            table.add_column(heading, justify="right")
        for case in self.seconds:
            table.add_row(*self.row(case))
        return table

    def row(self, case: str) -> list[str]:
        microseconds = (f"{t * 1e6:,.{int(t < 1e-4)}f}" for t in self.seconds[case].values())
        return [*case.split(":"), *microseconds, f"{self.ratio(case):.2f}"]

    def chart(self, path: Path) -> None:
        """Of the workloads in the headline, or if none of those was run, of all."""
        groups = [group for group in self.groups() if group in _HEADLINE] or list(self.groups())
        names = list(dict.fromkeys(c.split(":")[0] for g in groups for c in self.groups()[g]))
        sizes = [size for size in SIZES if any(f"{name}:{size}" in self.seconds for name in names)]
        width = 0.84 / len(sizes)
        figure = import_module("matplotlib.figure").Figure((10, 4.5), layout="constrained")
        axes = figure.subplots()
        for k, size in enumerate(sizes):
            rows, columns = SIZES[size]
            shown = [
                (n, c) for n, name in enumerate(names) if (c := f"{name}:{size}") in self.seconds
            ]
            places, ratios = (
                [n + (k - (len(sizes) - 1) / 2) * width for n, _ in shown],
                [self.ratio(c) for _, c in shown],
            )
            bars = axes.bar(places, ratios, width, label=f"{size}: {rows} x {columns}")
            axes.bar_label(bars, fmt="%.1f", fontsize=7)
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set_xticks(range(len(names)), names, rotation=25, ha="right")
        axes.set_ylabel("fastest peer's time / opc's")
        axes.set_title("\n".join(map(self.score, groups)), fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
        figure.savefig(path, dpi=110)


def machine(libraries: Iterable[str] = ("numpy", "torch", "jax")) -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    packages = ", ".join(f"{name} {version(name)}" for name in libraries)
    processor = model[1] if model else platform.machine()
    return f"{processor} ({targets.host().name}), {threads.available_cores()} cores; {packages}"
