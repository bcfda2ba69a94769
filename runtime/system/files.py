"""Writes files so that nobody meets half of one."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from opc.runtime.errors import Error


@contextmanager
def whole(path: Path) -> Iterator[BinaryIO]:
    """Writes all of a file, or none of it."""
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            with open(path, "wb") as file:
                yield file
            return
        target = path.resolve()
        partial = target.parent / f".{os.urandom(16).hex()}.partial"
        try:
            with open(partial, "wb") as file:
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
