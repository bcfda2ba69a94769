"""A report that can be sent in. It is written line by line, so it outlives any failure."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

import click

ROOT = Path(__file__).resolve().parents[1]

_FOLDERS = re.compile(r"(?<![\w.)\]%])(?:~|\.\.)?/(?:[\w.+@~=-]+/)+")
_PUBLIC = ("/usr/", "/lib/", "/lib64/", "/opt/rocm")

_GRACE_SECONDS = 5
"""For a step that is stopped to print what it has found."""


def without_private_paths(line: str) -> str:
    """Paths in the checkout become relative. Any other, but the system's, keeps its last name."""
    line = line.replace(f"{ROOT}/", "").replace(str(ROOT), ".")
    if len(home := os.path.expanduser("~")) > 1:
        line = re.sub(rf"{re.escape(home)}\b", "~", line)
    line = re.sub(r"pytest-of-[\w.@-]+", "pytest", line)
    return _FOLDERS.sub(lambda found: found[0] if found[0].startswith(_PUBLIC) else ".../", line)


class Report:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.outcomes: dict[str, str] = {}
        self.lines: list[str] = []
        """What the steps have printed."""

    def write(self, line: str = "") -> None:
        print(without_private_paths(line), file=self._file, flush=True)
        with contextlib.suppress(OSError):  # The terminal may have gone.
            click.echo(line)

    def step(self, title: str, arguments: Sequence[str], seconds: float, noise: str = "") -> bool:
        """Runs Python, in a process that may crash or hang, and says whether that passed.

        Lines that match `noise` are left out.
        """
        self.write(f"\n== {title}")
        self.outcomes[title], start = "interrupted", time.monotonic()
        with subprocess.Popen(
            [sys.executable, "-u", *arguments],
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            process_group=0,
        ) as process:
            assert process.stdout is not None
            (timer := threading.Timer(seconds, _stop, [process])).start()
            try:
                self._copy(process.stdout, noise)
                status = process.wait()
            except KeyboardInterrupt:
                _stop(process)
                self._copy(process.stdout, noise)
                raise
            finally:
                timer.cancel()
        taken = time.monotonic() - start
        if status == 0:
            outcome = "passed"
        elif taken >= seconds:
            outcome = "STOPPED at its time limit"
        else:
            outcome = f"FAILED with {'status' if status > 0 else 'signal'} {abs(status)}"
        self.outcomes[title] = f"{outcome}, after {taken:.0f} s"
        return status == 0

    def _copy(self, lines: Iterable[str], noise: str) -> None:
        for line in map(str.rstrip, lines):
            if not (noise and re.fullmatch(noise, line)):
                self.write(line)
                self.lines.append(line)


def _stop(leader: subprocess.Popen[str]) -> None:
    with contextlib.suppress(ProcessLookupError):
        try:
            os.killpg(leader.pid, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                leader.wait(_GRACE_SECONDS)
        finally:
            os.killpg(leader.pid, signal.SIGKILL)
