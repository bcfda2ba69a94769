"""Runs each engine in turn, for several rounds, and keeps each one's best median."""

from __future__ import annotations

import itertools
import json
import math
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from rich.console import Console
from rich.progress import Progress

from benchmarks import goals, headroom, start_up, workloads
from benchmarks.engine import ENGINES, TARGET, environment
from benchmarks.report import Results, machine
from benchmarks.workloads import SIZES, WORKLOADS

_AVX2_ONLY = {
    TARGET: "cpu:x86-64-v3",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}

_OTHERS = "against_itself", "dual_numbers", "models.minilm", "on_dask", "programs", "functions"
"""The benchmarks that follow a whole run."""


def _measure(
    engine: str, cases: Sequence[str], shared: dict[str, str], checks: bool
) -> Iterator[tuple[str, float]]:
    mode = "checked" if checks else "unchecked"
    command = [sys.executable, "-m", "benchmarks.engine", engine, mode, *cases]
    settings = environment(engine) | shared
    with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE) as process:
        for line in process.stdout or ():
            record = json.loads(line)
            yield record["case"], record["seconds"]
    if process.returncode:
        raise click.ClickException(f"{engine} failed with status {process.returncode}")


@click.command()
@click.argument("names", nargs=-1)
@click.option("--sizes", default="".join(SIZES), show_default=True)
@click.option("--rounds", default=2, show_default=True, type=click.IntRange(1))
@click.option("--out", default="build/bench", show_default=True, type=click.Path(path_type=Path))
@click.option("--avx2", is_flag=True, help="Tell every engine not to use AVX-512.")
def main(names: tuple[str, ...], sizes: str, rounds: int, out: Path, avx2: bool) -> None:
    """Times the workloads or groups in NAMES, by default all of them."""
    cases = [f"{name}:{size}" for name, size in workloads.cases(names, sizes)]
    if not cases:
        raise click.UsageError(f"nothing matches; the workloads are {', '.join(WORKLOADS)}")
    environment("NumPy")
    seconds = {case: dict.fromkeys(ENGINES, math.inf) for case in cases}
    # The bar is drawn only between cases, since a thread that redrew it would disturb the timing.
    with Progress(auto_refresh=False, transient=True) as progress, TemporaryDirectory() as cache:
        # From a common cache, torch.compile reuses loops meant for vectors of another width.
        shared = {"TORCHINDUCTOR_CACHE_DIR": cache} | (_AVX2_ONLY if avx2 else {})
        task = progress.add_task("", total=rounds * len(ENGINES) * len(cases))
        for round_, engine in itertools.product(range(rounds), ENGINES):
            progress.update(task, description=engine, refresh=True)
            for case, time in _measure(engine, cases, shared, checks=round_ == 0):
                seconds[case][engine] = min(seconds[case][engine], time)
                progress.update(task, advance=1, refresh=True)

    results, console = Results(seconds), Console(width=110, highlight=False)
    where = machine() + "; limited to AVX2" * avx2
    out.mkdir(parents=True, exist_ok=True)
    (out / "times.json").write_text(json.dumps({"machine": where, "seconds": seconds}, indent=1))
    results.chart(out / "chart.png")
    console.print(f"Microseconds per call on {where}", results.table())
    console.print(*map(results.score, results.groups()), f"Chart: {out / 'chart.png'}", sep="\n")
    if names or avx2 or set(sizes) != set(SIZES):
        return
    console.print(goals.table(results, headroom.main(), start_up.main(), start_up.tiny_call()))
    for module in _OTHERS:
        subprocess.run([sys.executable, "-m", f"benchmarks.{module}"], check=True)


if __name__ == "__main__":
    main()
