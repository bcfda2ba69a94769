"""One line on a terminal that says how a long compilation is getting on, and is then erased."""

from __future__ import annotations

import contextlib
import shutil
import sys
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

QUIET_SECONDS = 2.0
"""A compilation that is over by then shows nothing."""


@dataclass
class _Line:
    title: str
    start: float
    shown: str = ""

    def show(self, text: str) -> None:
        if text != self.shown:
            with contextlib.suppress(OSError, ValueError):  # The terminal has gone.
                sys.stderr.write(f"\r{text:{len(self.shown)}}\r")
                sys.stderr.flush()
            self.shown = text


_line: ContextVar[_Line | None] = ContextVar("line", default=None)


@contextlib.contextmanager
def showing(title: str) -> Iterator[None]:
    """Lets `report` write within it, if standard error is a terminal."""
    if not _is_terminal():
        yield
        return
    token = _line.set(line := _Line(title, time.monotonic()))
    try:
        yield
    finally:
        _line.reset(token)
        line.show("")


def report(step: str) -> None:
    if (line := _line.get()) and (seconds := time.monotonic() - line.start) >= QUIET_SECONDS:
        text = f"opc is compiling {line.title}: {step} ({seconds:.0f} s)"
        # A line that wraps could not be erased.
        line.show(text[: shutil.get_terminal_size().columns - 1])


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # It may be None, or closed.
        return False
