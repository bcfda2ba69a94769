"""What became of each graph that `torch.compile` gave to opc, and what it never gave."""

from __future__ import annotations

import itertools
import logging
import weakref
from collections import Counter
from dataclasses import dataclass

from opc.compiler.api.torch import breaks
from opc.runtime.calls.program import Program


@dataclass(frozen=True)
class Fallback:
    """One call of an operator that PyTorch runs, or one place where Dynamo left it to Python."""

    operator: str
    reason: str
    line: str
    """The `file:line` that it came from, if PyTorch knows."""


@dataclass(frozen=True, eq=False)
class Report:
    name: str
    """`inference`, `forward` or `backward`; or `python`, for what never reached the backend."""
    programs: tuple[Program, ...]
    """One for each region, in the order in which they run."""
    fallbacks: tuple[Fallback, ...]

    def __str__(self) -> str:
        kernels = sum(len(program.kernels) for program in self.programs)
        lines = [
            f"python: {len(self.fallbacks)} place(s) that never reached opc"
            if self.name == "python"
            else f"{self.name}: {kernels} kernel(s) in {len(self.programs)} region(s), "
            f"and {len(self.fallbacks)} call(s) left to PyTorch"
        ]
        for each, count in Counter(self.fallbacks).items():
            where = f" at {each.line}" if each.line else ""
            lines.append(f"  {count} x {each.operator}{where}: {each.reason}")
        return "\n".join(lines)


_live: weakref.WeakValueDictionary[int, Report] = weakref.WeakValueDictionary()
_numbers = itertools.count()
_told: dict[int, tuple[object, Report]] = {}
"""Each of Dynamo's records by its id, with the report that names it and lasts as long."""


def publish(report: Report) -> None:
    _live[next(_numbers)] = report
    logging.getLogger("opc.torch").info("%s", report)


def publish_breaks() -> None:
    """Dynamo calls no backend for them, so they are looked for whenever there is a chance."""
    global _told
    noted = [(record, Fallback(*about)) for record, *about in breaks.noted()]
    new = dict.fromkeys(each for record, each in noted if id(record) not in _told)
    latest = Report("python", (), tuple(new))
    _told = {id(record): _told.get(id(record), (record, latest)) for record, _ in noted}
    if new:
        publish(latest)


def reports() -> list[Report]:
    """One for each graph that opc has compiled and PyTorch still holds, oldest first.

    A backward graph is compiled when it first runs. Between them are reports of what Dynamo left
    to Python: graph breaks, skipped frames and recompile limits.
    """
    publish_breaks()
    return list(_live.values())
