"""Times single functions with and without `opc.jit`: `python -m benchmarks.functions`.

Each engine has a process of its own, and each case keeps its best median of the rounds. Both
have the peers' allocator, since opc leaves some of the work to NumPy.
"""

from __future__ import annotations

import itertools
import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.engine import SAMPLES, environment
from benchmarks.functions import Case, cases
from benchmarks.programs.table import Arguments, compare
from benchmarks.report import machine

MOST = 1.2
"""The goal: opc's time over NumPy's, at worst, besides a case's slack."""

_ENGINES = "opc", "NumPy"
_WARM_UP_SECONDS, _SECONDS = 0.03, 0.1


def _median(function: Callable[..., Any], arguments: Arguments, seconds: float) -> float:
    found: list[float] = []
    end = time.perf_counter() + seconds
    while len(found) < SAMPLES or time.perf_counter() < end:
        start = time.perf_counter()
        function(*arguments)
        found.append(time.perf_counter() - start)
    return statistics.median(found)


def _arguments(case: Case) -> Arguments:
    return case.make(np.random.default_rng(7))


def _seconds(function: Callable[..., Any], case: Case) -> float:
    function(*(arguments := _arguments(case)))
    _median(function, arguments, _WARM_UP_SECONDS)
    return _median(function, arguments, _SECONDS)


def _outcome(function: Callable[..., Any], case: Case) -> Any:
    results = function(*(arguments := _arguments(case)))
    return arguments if results is None else case.canonical(results)


def _times(engine: str, chosen: dict[str, Case]) -> dict[str, float]:
    """Results are compared last, since NumPy's BLAS keeps its threads spinning after a call."""
    if engine == "NumPy":
        return {name: _seconds(case.peer or case.function, case) for name, case in chosen.items()}
    jitted = {name: import_module("opc").jit(case.function) for name, case in chosen.items()}
    seconds = {name: _seconds(jitted[name], case) for name, case in chosen.items()}
    for name, case in chosen.items():
        if case.peer is None:
            compare(_outcome(jitted[name], case), _outcome(case.function, case), dtypes=True)
    return seconds


def _measure(engine: str, names: Sequence[str]) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.functions", "--engine", engine, *names]
    done = subprocess.run(command, env=environment("NumPy"), stdout=subprocess.PIPE)
    if done.returncode:
        raise click.ClickException(f"{engine} failed with status {done.returncode}")
    return dict(json.loads(done.stdout))


def _report(seconds: dict[str, dict[str, float]], chosen: dict[str, Case], where: str) -> None:
    ratios = {name: times["opc"] / times["NumPy"] for name, times in seconds.items()}
    table = Table("function", *_ENGINES, "opc's time over NumPy's", box=box.MARKDOWN)
    for name, times in seconds.items():
        table.add_row(name, *(f"{1e6 * times[e]:,.1f}" for e in _ENGINES), f"{ratios[name]:.2f}")
    goals = Table("family", "cases", "geometric mean", "goal", "misses", box=box.MARKDOWN)
    for family, group in itertools.groupby(chosen, lambda name: name.partition(".")[0]):
        names = list(group)
        slack = max(chosen[name].slack for name in names)
        misses = [
            f"{name.partition('.')[2]} {ratios[name]:.2f}"
            for name in names
            if seconds[name]["opc"] > MOST * seconds[name]["NumPy"] + chosen[name].slack
        ]
        mean = statistics.geometric_mean(ratios[name] for name in names)
        goal = f"{MOST}x" + f" + {1e6 * slack:g} us" * bool(slack)
        goals.add_row(family, str(len(names)), f"{mean:.2f}", goal, ", ".join(misses) or "none")
    console = Console(width=110, highlight=False, markup=False)
    console.print(f"Microseconds per call on {where}", table, goals)


@click.command()
@click.argument("names", nargs=-1)
@click.option("--engine", type=click.Choice(_ENGINES), help="Print only this one's times, as JSON.")
@click.option("--rounds", default=3, show_default=True, type=click.IntRange(1))
@click.option("--out", default="build/bench", show_default=True, type=click.Path(path_type=Path))
def main(names: tuple[str, ...], engine: str | None, rounds: int, out: Path) -> None:
    """Times the cases or families in NAMES, by default all of them."""
    chosen = {
        name: case
        for name, case in cases().items()
        if not names or name in names or name.partition(".")[0] in names
    }
    if not chosen:
        raise click.UsageError(f"nothing matches; the cases are {', '.join(cases())}")
    if engine:
        print(json.dumps(_times(engine, chosen)))
        return
    seconds = {name: dict.fromkeys(_ENGINES, math.inf) for name in chosen}
    for engine in _ENGINES * rounds:
        for name, taken in _measure(engine, list(chosen)).items():
            seconds[name][engine] = min(seconds[name][engine], taken)
    where = machine(("numpy", "scipy"))
    out.mkdir(parents=True, exist_ok=True)
    (out / "functions.json").write_text(
        json.dumps({"machine": where, "seconds": seconds}, indent=1)
    )
    _report(seconds, chosen, where)


if __name__ == "__main__":
    main()
