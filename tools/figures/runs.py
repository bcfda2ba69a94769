"""The rows of docs/performance.md, from the files that the benchmarks write."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import click

from benchmarks import report
from benchmarks.functions import cases
from benchmarks.functions.__main__ import MOST
from benchmarks.models import onnx_models
from benchmarks.programs import report as programs_report
from benchmarks.programs import select
from benchmarks.programs.engine import Timing
from benchmarks.workloads import BESIDE_BLAS, SIZES
from benchmarks.workloads import cases as workload_cases

Tables = Iterator[tuple[str, list[list[str]]]]
"""Each heading, with the rows of its table."""

_FORMULAS = {
    "Elementwise": ["elementwise"],
    "Reductions": ["reduction"],
    "New formulas": ["unseen"],
    "16-bit floats": ["16-bit"],
    "Matmuls": ["matmul", BESIDE_BLAS],
}
_PROGRAMS = {
    "Programs with loops": "loops",
    "More programs with loops": "unseen_loops",
    "The wider library": "library",
}


def tables(folder: Path) -> Tables:
    """Only those of which a run has every case, so that no table mixes two runs."""
    readers: dict[str, Callable[[Any], Tables]] = {
        "times.json": _formulas,
        "programs.json": _programs,
        "functions.json": _functions,
        "onnx.json": _models,
    }
    for name, read in readers.items():
        if (path := folder / name).exists():
            record = json.loads(path.read_text())
            click.echo(f"{path}: {record['machine']}")
            yield from read(record)


def _formulas(record: Any) -> Tables:
    results = report.Results(record["seconds"])
    for heading, groups in _FORMULAS.items():
        wanted = [f"{name}:{size}" for name, size in workload_cases(groups, "".join(SIZES))]
        if set(wanted) <= set(results.seconds):
            yield heading, list(map(results.row, wanted))


def _programs(record: Any) -> Tables:
    timings = record["timings"].items()
    results = programs_report.Results(
        {name: {engine: Timing(**x) for engine, x in each.items()} for name, each in timings}
    )
    for heading, group in _PROGRAMS.items():
        if set(wanted := select([group])) <= set(results.timings):
            yield heading, list(map(results.row, wanted))


def _functions(record: Any) -> Tables:
    seconds, wanted = record["seconds"], cases()
    if not set(wanted) <= set(seconds):
        return
    ratios = {name: seconds[name]["opc"] / seconds[name]["NumPy"] for name in wanted}

    def row(family: str) -> list[str]:
        names = [name for name in wanted if name.startswith(f"{family}.")]
        mean, worst = (
            geometric_mean(map(ratios.__getitem__, names)),
            max(names, key=ratios.__getitem__),
        )
        slow = sum(seconds[x]["opc"] > MOST * seconds[x]["NumPy"] + wanted[x].slack for x in names)
        slowest = f"{ratios[worst]:.2f}, `{worst.partition('.')[2]}`"
        return [f"`{family}`", str(len(names)), f"{mean:.2f}", slowest, str(slow)]

    yield "Single functions", list(map(row, sorted({name.partition(".")[0] for name in wanted})))


def _models(record: Any) -> Tables:
    seconds = record["seconds"]
    if set(onnx_models.MODELS) <= set(seconds):
        batches = onnx_models.BATCHES
        rows = [
            onnx_models.row(name, batch, seconds[name]) for name in seconds for batch in batches
        ]
        yield "Whole ONNX models", rows
