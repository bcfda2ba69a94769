"""How close each workload comes to its own best: `python -m benchmarks.headroom [NAME...]`.

That is its time with static sizes, the time to copy as many bytes, and its time on an idle machine.
"""

from __future__ import annotations

import multiprocessing
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Barrier

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

import opc
from benchmarks import workloads
from benchmarks.engine import SECONDS, Arrays, Run, best_of_rounds, check, times
from benchmarks.workloads import SIZES, WORKLOADS, Workload
from opc.runtime import threads, tree

_GROUPS = "elementwise", "reduction"


def _jitted(workload: Workload, arrays: Arrays, after_other_sizes: bool = False) -> Run:
    function = opc.jit(partial(workload.formula, opc))
    if after_other_sizes:  # Which makes `jit` take both the rows and the columns as symbolic.
        function(*workload.inputs(48, 384))
    function(*arrays)
    return partial(function, *arrays)


@contextmanager
def _copies() -> Iterator[tuple[list[Run], int]]:
    """The C library's copy on every core, and opc's own. Each reads and writes that many bytes."""
    source, to, cores = np.ones(SIZES["L"], "f4"), np.ones(SIZES["L"], "f4"), threads.configure()
    parts = np.array_split(to, cores), np.array_split(source, cores)
    with ThreadPoolExecutor(cores) as pool:
        own = partial(opc.jit(np.copy), source)
        yield [lambda: list(pool.map(np.copyto, *parts)), own], 2 * source.nbytes


def _symbolic_and_bandwidth(name: str, size: str, copies: list[Run], copied: int) -> list[str]:
    workload = WORKLOADS[name]
    arrays = workload.inputs(*SIZES[size])
    runs = [_jitted(workload, arrays, is_symbolic) for is_symbolic in (False, True)]
    check(results := runs[1](), workload, arrays)
    static, symbolic, *copying = best_of_rounds(*runs, *copies * (size == "L"), rounds=2)
    moved = sum(x.nbytes for _, x in tree.leaves([arrays, results]))
    shares = [f"{moved / static / (copied / min(copying)):.0%}"] if copying else []
    return [f"{symbolic / static:.2f}", *shares]


def _rival(cases: list[tuple[str, str]], turn: Barrier, leads: bool, out: Queue[float]) -> None:
    """Means, since a median would hide the calls during which the other process had the cores."""
    for name, size in cases:
        run = _jitted(WORKLOADS[name], WORKLOADS[name].inputs(*SIZES[size]))
        turn.wait()
        if leads:
            times(run, SECONDS / 2, 2)
            out.put(statistics.mean(times(run, SECONDS, 5)))
        turn.wait()
        out.put(statistics.mean(times(run, SECONDS, 5)))


def _beside_another_process(cases: list[tuple[str, str]]) -> Iterator[float]:
    """The time of the slower of two processes, over that of one alone."""
    context = multiprocessing.get_context("spawn")
    turn, out = context.Barrier(2), context.Queue()
    pair = [context.Process(target=_rival, args=(cases, turn, k, out), daemon=True) for k in (0, 1)]
    for process in pair:
        process.start()
    for _ in cases:
        alone, *together = (out.get(timeout=120) for _ in range(3))
        yield max(together) / alone


def main(*names: str) -> None:
    cases = workloads.cases(names or _GROUPS, "SML")
    rows: dict[str, list[str]] = {name: [] for name, _ in cases}
    with _copies() as (copies, copied):
        bandwidth = copied / min(best_of_rounds(*copies))
        for name, size in cases:
            rows[name] += _symbolic_and_bandwidth(name, size, copies, copied)
    for (name, _), ratio in zip(cases, _beside_another_process(cases), strict=True):
        rows[name].append(f"{ratio:.2f}")
    headings = "symbolic / static, S", "M", "L", "of a copy, L", "shared / alone, S", "M", "L"
    table = Table("workload", *headings, box=box.MARKDOWN)
    for name, cells in rows.items():
        table.add_row(name, *cells)
    console = Console(width=120, highlight=False)
    console.print(table, f"A copy reads and writes {bandwidth / 1e9:.1f} GB/s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
