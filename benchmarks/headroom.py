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
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Barrier

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

import opc
from benchmarks import workloads
from benchmarks.engine import Arrays, Run, check, side_by_side, times
from benchmarks.workloads import SIZES, WORKLOADS, Workload
from opc.runtime import tree
from opc.runtime.system import threads

_GROUPS = "elementwise", "reduction"
_CACHED = 64
"""Rows of size L's length that stay in the cache."""

_ROUNDS, _ROUND_SECONDS = 3, 0.15


@dataclass(frozen=True)
class Headroom:
    symbolic: dict[str, float] = field(default_factory=dict)
    shared: dict[str, float] = field(default_factory=dict)
    """Both are ratios of times, by case."""
    of_a_copy: dict[str, float] = field(default_factory=dict)
    in_cache: dict[str, float] = field(default_factory=dict)
    """Both are shares of a large copy's speed, by workload."""
    bandwidths: list[float] = field(default_factory=list)

    def limited_by_memory(self) -> dict[str, float]:
        """The others would be slower than a copy even if they never waited for memory."""
        return {name: share for name, share in self.of_a_copy.items() if self.in_cache[name] >= 1}

    def table(self) -> Table:
        headings = "symbolic, S", "M", "L", "of a copy, L", "in cache", "two processes, S", "M", "L"
        table = Table("workload", *headings, box=box.MARKDOWN)
        for name, share in self.of_a_copy.items():
            symbolic, shared = (
                [f"{ratios[f'{name}:{size}']:.2f}" for size in "SML"]
                for ratios in (self.symbolic, self.shared)
            )
            table.add_row(name, *symbolic, f"{share:.0%}", f"{self.in_cache[name]:.0%}", *shared)
        return table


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


def _reading(copies: list[Run], copied: int) -> float:
    """The speed of reading alone, over a copy's. It bounds a kernel that mostly reads."""
    source = np.ones(SIZES["L"], "i4")
    reading, *copying = side_by_side(partial(opc.jit(np.max), source), *copies)
    return source.nbytes / reading / (copied / min(copying))


def _bytes(arrays: Arrays, run: Run) -> int:
    return sum(x.nbytes for _, x in tree.leaves([arrays, run()]))


def _time_case(found: Headroom, name: str, size: str, copies: list[Run], copied: int) -> None:
    workload = WORKLOADS[name]
    arrays = workload.inputs(*SIZES[size])
    runs = [_jitted(workload, arrays, is_symbolic) for is_symbolic in (False, True)]
    check(runs[1](), workload, arrays)
    if size == "L":
        few = workload.inputs(_CACHED, SIZES[size][1])
        in_cache = _jitted(workload, few)
        static, symbolic, cached, *copying = side_by_side(*runs, in_cache, *copies)
        bandwidth = copied / min(copying)
        found.bandwidths.append(bandwidth)
        found.of_a_copy[name] = _bytes(arrays, runs[0]) / static / bandwidth
        found.in_cache[name] = _bytes(few, in_cache) / cached / bandwidth
    else:
        static, symbolic = side_by_side(*runs)
    found.symbolic[f"{name}:{size}"] = symbolic / static


def _rival(cases: list[tuple[str, str]], barrier: Barrier, leads: bool, out: Queue[float]) -> None:
    """Means, since a median would hide the calls during which the other process had the cores."""
    for name, size in cases:
        run = _jitted(WORKLOADS[name], WORKLOADS[name].inputs(*SIZES[size]))
        for _ in range(_ROUNDS):
            barrier.wait()
            if leads:
                run()
                out.put(statistics.mean(times(run, _ROUND_SECONDS, 3)))
            barrier.wait()
            out.put(statistics.mean(times(run, 2 * _ROUND_SECONDS, 3)))


def _beside_another_process(cases: list[tuple[str, str]]) -> Iterator[float]:
    """The time of the slower of two processes, over that of one alone, in the median round."""
    context = multiprocessing.get_context("spawn")
    barrier, out = context.Barrier(2), context.Queue()
    pair = [
        context.Process(target=_rival, args=(cases, barrier, k, out), daemon=True) for k in (0, 1)
    ]
    for process in pair:
        process.start()
    for _ in cases:
        rounds = [[out.get(timeout=120) for _ in range(3)] for _ in range(_ROUNDS)]
        yield statistics.median(max(together) / alone for alone, *together in rounds)


def main(*names: str) -> Headroom:
    cases, found = workloads.cases(names or _GROUPS, "SML"), Headroom()
    with _copies() as (copies, copied):
        for name, size in cases:
            _time_case(found, name, size, copies, copied)
        reading = _reading(copies, copied)
    for (name, size), ratio in zip(cases, _beside_another_process(cases), strict=True):
        found.shared[f"{name}:{size}"] = ratio
    bandwidth = statistics.median(found.bandwidths)
    console = Console(width=120, highlight=False)
    console.print(found.table(), f"A copy reads and writes {bandwidth / 1e9:.1f} GB/s.")
    console.print(f"Reading alone has {reading:.0%} of that speed.")
    return found


if __name__ == "__main__":
    main(*sys.argv[1:])
