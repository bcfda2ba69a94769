"""Times whole programs beside NumPy and Numba: `python -m benchmarks.programs`."""

from __future__ import annotations

import itertools
import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from rich.console import Console
from rich.progress import Progress

from benchmarks.engine import environment
from benchmarks.programs import PROGRAMS, select
from benchmarks.programs.engine import ENGINES, Timing
from benchmarks.programs.report import Results
from benchmarks.report import machine


def _measure(engine: str, name: str) -> Timing:
    command = [sys.executable, "-m", "benchmarks.programs.engine", engine, name]
    with TemporaryDirectory() as cache:
        settings = environment(engine) | {"OPC_CACHE_DIR": cache}
        process = subprocess.run(command, env=settings, stdout=subprocess.PIPE)
    if process.returncode:
        return Timing(failure=f"ended with status {process.returncode}")
    return Timing(**json.loads(process.stdout))


def _best(one: Timing, other: Timing) -> Timing:
    """A failure in any round stands."""
    if other.failure:
        return other
    return Timing(min(one.median, other.median), min(one.first_call, other.first_call))


@click.command()
@click.argument("names", nargs=-1)
@click.option(
    "--engine",
    "engines",
    multiple=True,
    default=list(ENGINES),
    type=click.Choice(list(ENGINES)),
    help="Run only this one. May be repeated.",
)
@click.option("--rounds", default=2, show_default=True, type=click.IntRange(1))
@click.option("--out", default="build/bench", show_default=True, type=click.Path(path_type=Path))
def main(names: tuple[str, ...], engines: tuple[str, ...], rounds: int, out: Path) -> None:
    """Times the programs or groups in NAMES, by default all of them."""
    if unknown := [name for name in names if not select([name])]:
        raise click.UsageError(f"no {unknown[0]}; the programs are {', '.join(PROGRAMS)}")
    timings = {name: dict.fromkeys(engines, Timing()) for name in select(names)}
    runs = list(itertools.product(range(rounds), timings, engines))
    with Progress(auto_refresh=False, transient=True) as progress:
        task = progress.add_task("", total=len(runs))
        for done, (_, name, engine) in enumerate(runs):
            progress.update(task, description=f"{name}, {engine}", completed=done, refresh=True)
            if not timings[name][engine].failure:
                timings[name][engine] = _best(timings[name][engine], _measure(engine, name))

    results, where = Results(timings), machine(("numpy", "numba"))
    out.mkdir(parents=True, exist_ok=True)
    record = {"machine": where, "timings": timings}
    (out / "programs.json").write_text(json.dumps(record, indent=1, default=asdict))
    console = Console(width=120, highlight=False, markup=False)
    console.print(f"Milliseconds per call on {where}", results.table(), results.goals())
    for name, engine, reason in results.failures():
        console.print(f"{name}, {engine}: {reason}")
    if any(engine == "opc" for _, engine, _ in results.failures()):
        raise click.ClickException("opc did not run every program")


if __name__ == "__main__":
    main()
