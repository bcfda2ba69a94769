"""Writes files so that nobody meets half of one."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from opc.runtime.errors import Error

_DESCRIPTORS = "/dev/std", "/dev/fd/", "/proc/"


def is_descriptor(path: Path) -> bool:
    """Whether it names a file that is open already, as `/dev/stdout` does."""
    return path.is_symlink() and os.path.abspath(path).startswith(_DESCRIPTORS)


@contextmanager
def whole(path: Path) -> Iterator[BinaryIO]:
    """Writes all of a file, or none of it."""
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            with open(path, "wb") as file:
                yield file
            return
        if is_descriptor(path):  # Whoever opened it would never see a new file of that name.
            with open(path, "ab") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        if is_there := os.path.lexists(target):
            os.close(os.open(target, os.O_WRONLY))  # Renaming would pass over its protection.
        partial = target.parent / f".{os.urandom(16).hex()}.partial"
        try:
            with open(partial, "wb") as file:
                if is_there:
                    shutil.copymode(target, partial)
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def temporary_library(content: bytes) -> Iterator[Path]:
    """A file to load code from, which nobody else can change."""
    with tempfile.TemporaryDirectory(prefix="opc-") as folder:
        # The loader knows a library by its path, so another's must not come up again.
        (library := Path(folder, f"{os.urandom(16).hex()}.so")).write_bytes(content)
        yield library
