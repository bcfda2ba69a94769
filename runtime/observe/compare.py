"""What changed between two traces."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from opc.runtime.errors import Error
from opc.runtime.formatting import show_bytes, show_time, table
from opc.runtime.observe import trace


@dataclass
class _Totals:
    calls: int = 0
    events: int = 0
    """Fewer than its calls, if it is in a loop."""
    seconds: float = 0
    moved: int = 0
    live: int = 0
    """The most on its device at any of its launches."""


@dataclass
class _Run:
    path: Path
    dropped: int
    peaks: dict[str, int]
    leaked: int
    kernels: defaultdict[str, _Totals] = field(default_factory=lambda: defaultdict(_Totals))
    outputs: dict[tuple[str, int, str], tuple[str, str]] = field(default_factory=dict)
    """The checksum and the lines, by kernel, call and array, in the order of the launches."""

    @classmethod
    def read(cls, path: Path) -> _Run:
        header, entries = trace.read(path)
        try:
            peaks = {device: int(size) for device, size in header["peaks"].items()}
            run = cls(
                path, int(header["dropped"]), peaks, sum(int(x["bytes"]) for x in header["leaks"])
            )
            for entry in (entry for entry in entries if entry.get("cat") == "kernel"):
                run._add(str(entry["name"]), entry["dur"] / 1e6, entry["args"])
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise Error(f"{path} is malformed ({error!r}); record it again") from None
        return run

    def _add(self, name: str, seconds: float, details: trace.Json) -> None:
        totals = self.kernels[name]
        totals.calls += int(details.get("count", 1))
        totals.events += 1
        totals.seconds += seconds
        totals.moved += int(details["bytes"])
        totals.live = max(totals.live, int(details["live"]))
        for array, checksum in details.get("checksums", {}).items():
            self.outputs[name, totals.events, array] = checksum, ", ".join(details["lines"])


def compare(first: Path, second: Path) -> str:
    a, b = _Run.read(first), _Run.read(second)
    pairs = [(name, a.kernels[name], b.kernels[name]) for name in list(a.kernels | b.kernels)]
    pairs.sort(key=lambda pair: -abs(pair[1].seconds - pair[2].seconds))
    rows = [
        [
            name,
            _both(x.calls, y.calls, "{:,}".format),
            _both(x.seconds, y.seconds, show_time),
            _ratio(x, y),
            _both(x.moved, y.moved, show_bytes),
            _both(x.live, y.live, show_bytes),
        ]
        for name, x, y in pairs
    ]
    lines = [f"{first} -> {second}", ""]
    lines += [*table("<>>>>>", [["kernel", "calls", "time", "change", "moved", "live"], *rows]), ""]
    for device in a.peaks | b.peaks:
        sizes = a.peaks.get(device, 0), b.peaks.get(device, 0)
        lines.append(f"peak on {device}: {_both(*sizes, show_bytes)}")
    lines += [f"leaked: {_both(a.leaked, b.leaked, show_bytes)}", _first_difference(a, b)]
    lines += [f"{run.path} dropped {run.dropped:,} events" for run in (a, b) if run.dropped]
    return "\n".join(lines)


def _both(a: float, b: float, show: Callable[..., str]) -> str:
    return show(a) if a == b else f"{show(a)} -> {show(b)}"


def _ratio(a: _Totals, b: _Totals) -> str:
    if not (a.calls and b.calls):
        return "gone" if a.calls else "new"
    return f"{b.seconds / a.seconds - 1:+.0%}" if a.seconds else ""


def _first_difference(a: _Run, b: _Run) -> str:
    if lacking := [str(run.path) for run in (a, b) if not run.outputs]:
        return f"outputs: no checksums in {' or '.join(lacking)}; record with --checksums"
    shared = [key for key in b.outputs if key in a.outputs]
    for key in shared:
        (old, _), (new, lines), (name, call, array) = a.outputs[key], b.outputs[key], key
        if old != new:
            where = f"\n  at {lines}" * bool(lines)
            return f"first output to differ: {array} of {name}, call {call}: {old} -> {new}{where}"
    alone = len(a.outputs) + len(b.outputs) - 2 * len(shared)
    return f"outputs: {len(shared):,} agree" + f", and {alone:,} are in one run only" * bool(alone)
