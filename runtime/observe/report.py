"""A profile as text."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from opc.runtime.formatting import show_bytes, show_time, table
from opc.runtime.observe.events import HOST
from opc.runtime.observe.recording import Buffers, Recording, grouped

_MOST_ROWS = 8
"""In each section but the kernels'."""


def summary(recording: Recording) -> str:
    sections = [_work(recording), _compilations(recording), *_memory(recording)]
    if recording.dropped:
        kept = len(recording.events) + len(recording.tags)
        warning = f"{recording.dropped:,} events were dropped: all but the leaks above cover only "
        sections.append([f"{warning}the first {kept:,}. Raise the profile's limit to keep more."])
    return "\n\n".join("\n".join(section) for section in sections if section)


def _work(recording: Recording) -> list[str]:
    work = (event for event in recording.events if event.kind in ("kernel", "copy"))
    groups = grouped(work, lambda event: (event.kind, event.name, event.device, event.lines))
    rows = []
    for (kind, name, device, lines), group in groups.items():
        seconds, moved = sum(x.duration for x in group), sum(x.bytes for x in group)
        title = (name if kind == "kernel" else f"({name})") + f" on {device}" * (device != HOST)
        rate = f"{moved / seconds / 1e9:.1f}" if seconds else ""
        figures = f"{sum(x.count for x in group):,}", show_time(seconds), show_bytes(moved), rate
        rows.append((seconds, [title, *figures, _span(lines)]))
    if not rows:
        return ["No kernel ran."]
    headings = ["kernel", "calls", "time", "moved", "GB/s", "source"]
    return table("<>>>><", [headings, *(row for _, row in sorted(rows, reverse=True))])


def _compilations(recording: Recording) -> list[str]:
    found = [event for event in recording.events if event.kind == "compile"]
    if not found:
        return []
    rows = [[x.name, show_time(x.duration), x.reason] for x in found]
    return _section(
        f"{len(found)} compiled in {show_time(sum(x.duration for x in found))}", "<><", rows
    )


def _memory(recording: Recording) -> Iterator[list[str]]:
    for device, peak in recording.peaks().items():
        if peak.bytes:
            yield _buffers(f"{show_bytes(peak.bytes)} live at the peak on {device}", peak.buffers)
    if leaks := recording.leaks:
        yield _buffers(f"{show_bytes(sum(leak.bytes for leak in leaks))} leaked", leaks)


def _buffers(title: str, buffers: Sequence[Buffers]) -> list[str]:
    rows = [[show_bytes(x.bytes), f"{x.count:,} x", x.name, _short(x.line)] for x in buffers]
    return _section(title, ">><<", rows)


def _section(title: str, alignments: str, rows: Sequence[Sequence[str]]) -> list[str]:
    rest = [f"and {len(rows) - _MOST_ROWS:,} more"] * (len(rows) > _MOST_ROWS)
    return [title, *(f"  {row}" for row in (*table(alignments, rows[:_MOST_ROWS]), *rest))]


def _short(line: str) -> str:
    return os.path.basename(line)


def _span(lines: Sequence[str]) -> str:
    """As `file:first-last` for each file."""
    numbers: dict[str, list[int]] = {}
    for file, _, number in (_short(line).rpartition(":") for line in lines):
        numbers.setdefault(file, []).append(int(number))
    return ", ".join(
        f"{file}:{min(found)}" + f"-{max(found)}" * (min(found) != max(found))
        for file, found in numbers.items()
    )
