"""The disk cache of compiled programs. It may be deleted at any time.

An entry is one file: the shared library, any device code, the interface as JSON, the lengths of
those two, and a checksum of all of it. A loader ignores what follows a library, so the file is
loaded as it is.
"""

from __future__ import annotations

import functools
import hashlib
import os
import stat
import struct
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import platformdirs

from opc.runtime.interface import Compiled, Interface
from opc.runtime.targets import Target

T = TypeVar("T")

_LENGTHS, _CHECKSUM = struct.Struct("<QQ"), 32


def folder() -> Path:
    return Path(os.environ.get("OPC_CACHE_DIR") or platformdirs.user_cache_dir("opc")).absolute()


def key(graph_text: str, target: Target, *compilers: str) -> str:
    machine = target.name, target.flags, target.l1_bytes, target.l2_bytes, target.l3_bytes
    parts = graph_text, machine, compilers, _own_code()
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:40]


@functools.cache
def _own_code() -> str:
    digest = hashlib.sha256()
    for package in ("compiler", "passes", "dialects", "runtime"):
        for root, folders, files in os.walk(Path(__file__).parents[1] / package):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            for name in sorted(files):
                if name.endswith((".py", ".h")):
                    digest.update(Path(root, name).read_bytes())
    return digest.hexdigest()


def problem() -> str | None:
    """Why the folder cannot be trusted with code that will be run, if it cannot."""
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder().stat()
    except OSError as error:
        return f"it cannot be created ({error.strerror})"
    if status.st_uid != os.geteuid():
        return "it belongs to another user"
    return "others can write to it" if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) else None


def load(name: str, build: Callable[[], Compiled], open_: Callable[[Path, Compiled], T]) -> T:
    """Opens the entry of that name, after building it if it is missing or damaged."""
    path, trouble = folder() / f"{name}.so", problem()
    if not trouble and (found := _read(path)):
        try:
            return open_(path, found)
        except OSError:
            pass  # It was deleted just now, or cannot be loaded from there. Both are handled below.
    compiled = build()
    if not trouble:
        try:
            _write(path, compiled)
            return open_(path, compiled)
        except OSError as error:
            trouble = error.strerror or str(error)
    warnings.warn(
        f"opc is not caching in {folder()}: {trouble}. Set OPC_CACHE_DIR to a folder that only you "
        "can write to",
        RuntimeWarning,
        stacklevel=2,
    )
    with tempfile.TemporaryDirectory(prefix="opc-") as private:
        _write(path := Path(private, path.name), compiled)
        return open_(path, compiled)


def _read(path: Path) -> Compiled | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    content, checksum = entry[:-_CHECKSUM], entry[-_CHECKSUM:]
    if _checksum(path, content) != checksum:
        return None
    code, description = _LENGTHS.unpack_from(content, end := len(content) - _LENGTHS.size)
    middle = end - description
    interface = Interface.from_json(content[middle:end])
    return Compiled(content[: middle - code], content[middle - code : middle], interface)


def _write(path: Path, compiled: Compiled) -> None:
    library, code, interface = compiled
    description = interface.to_json().encode()
    content = library + code + description + _LENGTHS.pack(len(code), len(description))
    handle, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with open(handle, "wb") as file:
            file.write(content + _checksum(path, content))
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


def _checksum(path: Path, content: bytes) -> bytes:
    """It covers the name, so that one entry cannot pass for another."""
    return hashlib.sha256(path.name.encode() + content).digest()
