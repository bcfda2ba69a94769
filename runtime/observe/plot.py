"""A profile as a picture: a row for each thread and stream, over the memory curve."""

from __future__ import annotations

import io
import warnings
from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from opc.runtime.errors import Error
from opc.runtime.observe.events import HOST, Event
from opc.runtime.observe.recording import Recording, grouped
from opc.runtime.observe.trace import track_of
from opc.runtime.system import files

_NAMED_KERNELS, _NAMED_TAGS = 7, 24
_PLAIN = {"compile": "#d9d9d9", "copy": "#525252", "other kernels": "#969696"}


def draw(recording: Recording, path: Path) -> None:
    with rc_context({"text.parse_math": False, "font.size": 9}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A name in a script that the font lacks.
        work = [x for x in recording.events if x.kind in ("kernel", "copy", "compile")]
        rows = grouped(work, lambda event: track_of(event, recording))
        heights = 0.8 + 0.3 * min(len(rows), 60), 1.6
        figure = Figure((9, sum(heights) + 0.8), layout="constrained")
        timeline, memory = figure.subplots(2, sharex=True, height_ratios=heights)
        _draw_rows(timeline, rows, recording)
        _draw_tags(timeline, memory, recording)
        _draw_memory(memory, recording)
        if recording.dropped:
            figure.suptitle(f"{recording.dropped:,} later events were dropped")

        kind, known = path.suffix[1:].lower() or "png", figure.canvas.get_supported_filetypes()
        if kind not in known:
            raise Error(f"cannot draw a .{kind} file; end its name with one of {', '.join(known)}")
        figure.savefig(picture := io.BytesIO(), format=kind, dpi=100)
    with files.whole(path) as file:
        file.write(picture.getbuffer())


def _draw_rows(axes: Axes, rows: dict[tuple[str, str], list[Event]], recording: Recording) -> None:
    kernels = grouped((x for x in recording.events if x.kind == "kernel"), lambda x: x.name)
    longest = sorted(kernels, key=lambda name: -sum(x.duration for x in kernels[name]))
    colours = dict(zip(longest[:_NAMED_KERNELS], map(colormaps["tab10"], range(10)), strict=False))

    def label(event: Event) -> tuple[str, Any]:
        if event.kind == "kernel" and event.name in colours:
            return event.name, colours[event.name]
        name = "other kernels" if event.kind == "kernel" else event.kind
        return name, _PLAIN[name]

    legend = {}
    for row, events in enumerate(rows.values()):
        for (name, colour), group in grouped(events, label).items():
            spans = [(x.start - recording.start, x.duration) for x in group]
            axes.broken_barh(spans, (row - 0.35, 0.7), color=colour, linewidth=0.3)
            legend[name] = Patch(color=colour)
    titles = [title if device == HOST else f"{device}\n{title}" for device, title in rows]
    axes.set_yticks(range(len(rows)), titles)
    axes.set_ylim(max(len(rows), 1) - 0.4, -1)
    if legend:
        axes.legend(legend.values(), legend, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _draw_tags(timeline: Axes, memory: Axes, recording: Recording) -> None:
    starts = [tag.start - recording.start for tag in recording.tags]
    for axes in (timeline, memory):
        across = axes.get_xaxis_transform()
        axes.vlines(starts, 0, 1, "#bdbdbd", ":", linewidth=0.8, transform=across, zorder=0)
    if len(starts) <= _NAMED_TAGS:
        for tag, start in zip(recording.tags, starts, strict=True):
            depth = sum(x.start < tag.start < x.end for x in recording.tags)
            timeline.text(start, -0.9 + 0.25 * min(depth, 1), f" {tag.name}", size=7, va="top")


def _draw_memory(axes: Axes, recording: Recording) -> None:
    peaks, end = recording.peaks(), recording.end - recording.start
    for (device, curve), colour in zip(recording.curves().items(), cycle("kbrgm"), strict=False):
        times, sizes = [time - recording.start for time, _ in curve], [size for _, size in curve]
        last = times[-1] if recording.dropped else end
        axes.step([*times, last], [*sizes, sizes[-1]], colour, where="post", label=device, lw=1)
        axes.plot(peaks[device].time - recording.start, peaks[device].bytes, f"{colour}v")
    if peaks:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.set(xlim=(0, end), ylim=(0, None), ylabel="live memory")
    axes.xaxis.set_major_formatter(EngFormatter("s"))
    axes.yaxis.set_major_formatter(EngFormatter("B"))
