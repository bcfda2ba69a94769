"""What became of each graph that `torch.compile` gave to opc."""

from __future__ import annotations

import itertools
import logging
import weakref
from collections import Counter
from dataclasses import dataclass

from opc.runtime.calls.program import Program


@dataclass(frozen=True)
class Fallback:
    """One call of an operator that PyTorch runs."""

    operator: str
    reason: str
    line: str
    """The `file:line` that it came from, if PyTorch knows."""


@dataclass(frozen=True, eq=False)
class Report:
    name: str
    """`inference`, `forward` or `backward`."""
    programs: tuple[Program, ...]
    """One for each region, in the order in which they run."""
    fallbacks: tuple[Fallback, ...]

    def __str__(self) -> str:
        kernels = sum(len(program.kernels) for program in self.programs)
        lines = [
            f"{self.name}: {kernels} kernel(s) in {len(self.programs)} region(s), "
            f"and {len(self.fallbacks)} call(s) left to PyTorch"
        ]
        for each, count in Counter(self.fallbacks).items():
            where = f" at {each.line}" if each.line else ""
            lines.append(f"  {count} x {each.operator}{where}: {each.reason}")
        return "\n".join(lines)


_live: weakref.WeakValueDictionary[int, Report] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def publish(report: Report) -> None:
    _live[next(_numbers)] = report
    logging.getLogger("opc.torch").info("%s", report)


def reports() -> list[Report]:
    """One for each graph that opc has compiled and PyTorch still holds, oldest first.

    A backward graph is compiled when it first runs.
    """
    return list(_live.values())
