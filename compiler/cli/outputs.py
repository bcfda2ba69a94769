"""Refuses an output that would replace what a command reads, or have another format's suffix."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from opc.runtime.errors import Error

_FILE_SUFFIXES = (
    ".a .c .cpp .dll .dylib .gz .h .json .mlir .npy .npz .o .onnx .opc .py .safetensors .so .tar "
    ".tgz .whl .zip"
)
"""What a user who takes the `-o` of `opc build` for a file may give it."""


def format_of(path: Path, suffixes: Sequence[str], what: str) -> str:
    """The suffix that says how to write it. A name with none, as of a pipe, gets the first."""
    if path.name.lower() in (*suffixes, *_FILE_SUFFIXES.split()):
        raise Error(f"{path} is only a suffix; give -o a name too, as in out{path.name}")
    names = [name for name in (path, Path(os.path.realpath(path))) if name.suffix]
    for name in names:
        where = f"{path}, which leads to {name}," if name is not path else path
        if name.suffix.lower() not in suffixes:
            raise Error(
                f"{where} would not be a {name.suffix} file: opc writes {what} as "
                f"{', '.join(suffixes[:-1])} or {suffixes[-1]}; give -o one of those suffixes"
            )
        if name.suffix.lower() != names[0].suffix.lower():
            raise Error(f"{where} has two formats' suffixes; choose another name for -o")
    return names[0].suffix.lower() if names else suffixes[0]


def check_folder(path: Path) -> None:
    if path.suffix.lower() in _FILE_SUFFIXES.split() and not path.is_dir():
        raise Error(
            f"{path} would be a folder, with the library and its header in it; give -o a name "
            f"without {path.suffix}"
        )


def _identity(file: str | Path | int) -> tuple[int, int] | None:
    """The same for each spelling of a regular file, and for each link to it."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def protect(read: Iterable[str | Path], output: Path) -> None:
    if written := _identity(output):
        for path in (path for path in read if _identity(path) == written):
            raise Error(
                f"writing {output} would replace {path}, which this command reads; "
                "choose another name for -o"
            )


def protect_from_printing(path: str) -> None:
    """The shell has opened standard output already, but after `>>` nothing is lost yet."""
    if (written := _identity(1)) and _identity(path) == written:
        raise Error(f"standard output goes to {path}, which this command reads; send it elsewhere")


@contextmanager
def protecting_reads(output: Path) -> Iterator[None]:
    """Raises, at its end, if the output is among the files that were opened meanwhile.

    Only so is it known what belongs to a SOURCE: a model's external data, or a script's weights.
    """
    opened: list[str] = []
    is_listening = _identity(output) is not None

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and is_listening:
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & os.O_WRONLY:
                opened.append(os.path.abspath(os.fsdecode(path)))

    if is_listening:  # A hook slows Python a little, and cannot be removed.
        sys.addaudithook(note)
    try:
        yield
    finally:
        is_listening = False
    protect(opened, output)
