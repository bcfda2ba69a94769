"""Traces: Chrome's JSON format, with what `docs/profiling.md` says that opc puts in it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from opc.runtime.errors import Error
from opc.runtime.observe.events import HOST, Event
from opc.runtime.observe.recording import Recording
from opc.runtime.system import files

VERSION = 1

_FORMAT = "opc-trace"

Json = dict[str, Any]


def write(recording: Recording, path: Path) -> None:
    header = {
        "format": _FORMAT,
        "version": VERSION,
        "dropped": recording.dropped,
        "peaks": {device: peak.bytes for device, peak in recording.peaks().items()},
        "leaks": list(map(asdict, recording.leaks)),
    }
    with files.whole(path) as file:
        file.write(b'{"displayTimeUnit":"ns","otherData":%b,"traceEvents":[' % _encoded(header))
        for index, entry in enumerate(_entries(recording)):
            file.write(b"," * bool(index) + b"\n" + _encoded(entry))
        file.write(b"\n]}\n")


def _encoded(value: Json) -> bytes:
    """A lone surrogate, as from a file's name that is not UTF-8, becomes JSON's own escape."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def track_of(event: Event, recording: Recording) -> tuple[str, str]:
    """The device, and the stream or the thread, on whose row it belongs."""
    if event.stream is not None:
        return event.device, f"stream {event.stream:#x}" if event.stream else "null stream"
    return HOST, recording.thread_names.get(event.thread) or f"thread {event.thread:#x}"


def _entries(recording: Recording) -> Iterator[Json]:
    def nanoseconds(time: float) -> int:
        return max(round((time - recording.start) * 1e9), 0)

    processes = {HOST: 1}
    tracks: dict[tuple[str, int], tuple[int, str]] = {}
    for event, live in (*((tag, 0) for tag in recording.tags), *recording.with_live_bytes()):
        device, title = track_of(event, recording)
        key = device, event.thread if event.stream is None else event.stream
        start, end = nanoseconds(event.start), nanoseconds(event.end)
        is_instant = event.kind in ("alloc", "free") or (event.kind == "tag" and not event.duration)
        yield {
            "name": event.name,
            "cat": event.kind,
            **({"ph": "i", "s": "t"} if is_instant else {"ph": "X", "dur": (end - start) / 1e3}),
            "ts": start / 1e3,
            "pid": processes.setdefault(device, len(processes) + 1),
            "tid": tracks.setdefault(key, (len(tracks) + 1000, title))[0],
            "args": _details(event, live),
        }
    for device, curve in recording.curves().items():
        counter = {
            "name": "memory",
            "ph": "C",
            "pid": processes.setdefault(device, len(processes) + 1),
        }
        for time, live in curve:
            yield {**counter, "ts": nanoseconds(time) / 1e3, "args": {"live": live}}
    for device, process in processes.items():
        yield {"name": "process_name", "ph": "M", "pid": process, "args": {"name": device}}
    for (device, _), (track, title) in tracks.items():
        where = {"pid": processes[device], "tid": track}
        yield {"name": "thread_name", "ph": "M", **where, "args": {"name": title}}


def _details(event: Event, live: int) -> Json:
    details: Json = {"thread": event.thread, "lines": event.lines}
    if event.kind not in ("compile", "tag"):
        details |= {"device": event.device, "bytes": event.bytes, "live": live}
    if event.count > 1:
        details["count"] = event.count
    optional = {name: getattr(event, name) for name in ("stream", "buffer", "reason", "checksums")}
    return details | {name: value for name, value in optional.items() if value not in (None, "")}


def is_other_file(path: Path) -> bool:
    """Whether it holds something that does not start as a trace does."""
    try:
        with open(path, "rb") as file:
            start = file.read(256)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    return bool(start) and json.dumps(_FORMAT).encode() not in start


def read(path: Path) -> tuple[Json, list[Json]]:
    """The header, and the entries."""
    try:
        trace = json.loads(path.read_bytes())
        header, entries = trace["otherData"], trace["traceEvents"]
        if header["format"] != _FORMAT:
            raise ValueError
        is_later = header["version"] > VERSION
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        why = f" ({error})" if isinstance(error, json.JSONDecodeError) else ""
        message = f"{path} is not a whole opc trace{why}; write one with `opc profile -o`"
        raise Error(message) from None
    if is_later:
        raise Error(
            f"{path} is a trace of version {header['version']}, and this opc reads up to "
            f"{VERSION}; upgrade opc"
        )
    return header, entries
