"""Runs compilers and other tools, a core each, and leaves none of them behind."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from opc.compiler import progress
from opc.runtime.errors import ToolchainError
from opc.runtime.system import threads

Command = Sequence[str | Path]
Finished = subprocess.CompletedProcess[str]

PATIENCE_SECONDS = 300.0
"""A tool that takes longer hangs, since kernels and files are kept to a size that takes seconds."""


def run(command: Command) -> Finished:
    return run_all([command])[0]


def run_all(commands: Sequence[Command], folder: Path | None = None) -> list[Finished]:
    """Runs tools with no input, and gives what they printed, in the order in which they end.

    One that fails is the last, and stops the others.
    """
    waiting, cores = deque(commands), threads.available_cores()
    running: list[_Process] = []
    finished: list[Finished] = []
    try:
        while waiting or running:
            while waiting and len(running) < cores:
                running.append(process := _Process(waiting.popleft()))
                process.start(folder)
            progress.report(f"{len(finished)} of {len(commands)} C files")
            time.sleep(min(max(running[-1].seconds / 100, 0.001), 0.05))
            for process in list(running):
                if outcome := process.outcome():
                    process.close()
                    running.remove(process)
                    finished.append(outcome)
                    if outcome.returncode:
                        return finished
        return finished
    finally:
        for process in running:
            process.close()


def ending(finished: Finished) -> str:
    """How a tool failed, to follow its name."""
    if (status := finished.returncode) > 0:
        return f"failed with status {status}"
    return f"crashed with signal {-status} ({signal.strsignal(-status)})"


class _Process:
    """It has a process group, so that what it starts can be stopped with it."""

    def __init__(self, command: Command) -> None:
        self._command, self._start = command, time.monotonic()
        self._process: subprocess.Popen[bytes] | None = None
        # Unlike pipes, files need no reader, and a child that outlives the tool cannot hold us up.
        self._outputs = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115

    def start(self, folder: Path | None) -> None:
        self._process = subprocess.Popen(
            self._command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=self._outputs[0],
            stderr=self._outputs[1],
            process_group=0,
        )

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def outcome(self) -> Finished | None:
        assert self._process is not None
        if (status := self._process.poll()) is not None:
            for file in self._outputs:
                file.seek(0)
            printed = (file.read().decode(errors="replace") for file in self._outputs)
            return subprocess.CompletedProcess(self._command, status, *printed)
        if self.seconds > PATIENCE_SECONDS:
            raise ToolchainError(
                f"{self._command[0]} did not finish in {PATIENCE_SECONDS:g} s, and was stopped; "
                "check that it can compile a small file, or set CC to another compiler"
            )
        return None

    def close(self) -> None:
        # One that succeeded may have left a server on purpose, as compiler caches do.
        if self._process and self._process.returncode != 0:
            try:
                # Asked first, a compiler deletes its temporary files.
                _signal(self._process, signal.SIGTERM)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(0.25)
            finally:
                _signal(self._process, signal.SIGKILL)
                self._process.wait()
        for file in self._outputs:
            file.close()


def _signal(leader: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # The whole group has gone.
        os.killpg(leader.pid, number)
