"""Writes all of a file, or none of it."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from opc.runtime.errors import Error


@contextmanager
def whole(path: Path) -> Iterator[BinaryIO]:
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            with open(path, "wb") as file:
                yield file
            return
        target = path.resolve()
        partial = target.parent / f".{uuid.uuid4().hex}.partial"
        try:
            with open(partial, "wb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None
