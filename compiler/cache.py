"""The disk cache of compiled programs. It may be deleted at any time.

An entry is one file: the shared library, any device code, the interface as JSON, the lengths of
those two, and a checksum of all of it. Its time of modification is when it was last used. Entries
are renamed into place, so processes share the folder without locks.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import stat
import struct
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import platformdirs

from opc.runtime.compiled.interface import Compiled, Interface
from opc.runtime.errors import Error
from opc.runtime.system import files
from opc.runtime.targets import Target

T = TypeVar("T")

_LENGTHS, _CHECKSUM = struct.Struct("<QQ"), 32
_OURS = re.compile(r"opc-[0-9a-f]{40}\.(so|\w+\.partial)")
"""The folder may hold a user's files too. Only those with such a name are counted or deleted."""

_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_DEFAULT_MEGABYTES = 500
_ABANDONED_SECONDS = 3600
"""A partial entry of this age was left by a process that was killed."""

_budgets: dict[tuple[Path, int], int] = {}
"""By folder and limit, the bytes that this process may add before it lists the folder again."""


class Entry(NamedTuple):
    last_used: float
    path: Path
    size: int

    @property
    def is_partial(self) -> bool:
        return self.path.suffix == ".partial"


def folder() -> Path:
    chosen = os.environ.get("OPC_CACHE_DIR") or platformdirs.user_cache_dir("opc")
    return Path(os.path.expanduser(chosen)).absolute()


def limit() -> int:
    """In bytes."""
    setting = os.environ.get("OPC_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
    if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", setting):
        raise Error(f"OPC_CACHE_MB={setting!r} is not a number of megabytes; set it like 500")
    return round(float(setting) * 1e6)


def key(graph_text: str, target: Target, *compilers: str) -> str:
    """Covers all that decides the code: the IR, the target, the compilers and opc's own source."""
    caches = target.l1_bytes, target.l2_bytes, target.l3_bytes
    machine = target.name, int(target.features), target.flags, caches, target.cores
    parts = graph_text, machine, compilers, _own_code()
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:40]


@functools.cache
def _own_code() -> str:
    digest = hashlib.sha256()
    for package in ("compiler", "passes", "dialects", "runtime"):
        for root, folders, names in os.walk(Path(__file__).parents[1] / package):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            for name in sorted(name for name in names if name.endswith((".py", ".h"))):
                # Every start reads hundreds of files, and a Path and a buffer would double that.
                with open(f"{root}/{name}", "rb", buffering=0) as file:
                    digest.update(file.read())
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
    return "others can write to it" if status.st_mode & _OTHERS_WRITE else None


def load(name: str, build: Callable[[], Compiled], open_: Callable[[Path, Compiled], T]) -> T:
    """Opens the entry of that name, after building it if it is missing or damaged."""
    path, most = folder() / f"opc-{name}.so", limit()
    if problem() or not (compiled := _read(path)):
        compiled = build()
        if trouble := problem() or _store(path, compiled, most):
            warnings.warn(
                f"opc is not caching in {path.parent}: {trouble}. Set OPC_CACHE_DIR to a folder "
                "that you, and only you, can write to",
                RuntimeWarning,
                stacklevel=2,
            )
    try:
        # Writing over a library that is loaded would crash the process, so it gets its own.
        with files.temporary_library(compiled.library) as copy:
            return open_(copy, compiled)
    except OSError:
        # The temporary folder may be full, or forbid code. A loader ignores what follows a library.
        if problem() or not _read(path):
            raise
        return open_(path, compiled)


def entries() -> list[Entry]:
    """The least recently used first."""
    found = []
    with contextlib.suppress(OSError), os.scandir(folder()) as listing:
        for item in (item for item in listing if _OURS.fullmatch(item.name)):
            with contextlib.suppress(FileNotFoundError):
                if _is_own_file(status := item.stat(follow_symlinks=False)):
                    found.append(Entry(status.st_mtime, Path(item.path), status.st_size))
    return sorted(found)


def clear() -> list[Entry]:
    """Gives what it deleted. Programs that are loaded keep working."""
    for entry in (found := entries()):
        try:
            entry.path.unlink(missing_ok=True)
        except OSError as error:
            raise Error(f"cannot delete {entry.path}: {error.strerror}") from None
    return found


def _is_own_file(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid()


def _read(path: Path) -> Compiled | None:
    try:
        # Someone else may have put it there at a time when the folder was open to them.
        if not _is_own_file(status := path.lstat()) or status.st_mode & _OTHERS_WRITE:
            return None
        entry = path.read_bytes()
    except OSError:
        return None
    content, checksum = entry[:-_CHECKSUM], entry[-_CHECKSUM:]
    if _checksum(path, content) != checksum:
        return None
    with contextlib.suppress(OSError):  # A cache that is read-only still serves.
        os.utime(path)
    code, description = _LENGTHS.unpack_from(content, end := len(content) - _LENGTHS.size)
    middle = end - description
    interface = Interface.from_json(content[middle:end])
    return Compiled(content[: middle - code], content[middle - code : middle], interface)


def _store(path: Path, compiled: Compiled, most: int) -> str | None:
    """Gives the reason if it cannot."""
    library, code, interface = compiled
    description = interface.to_json().encode()
    content = library + code + description + _LENGTHS.pack(len(code), len(description))
    if (size := len(content) + _CHECKSUM) > most:
        return None
    try:
        handle, partial = tempfile.mkstemp(".partial", f"{path.stem}.", path.parent)
        try:
            with open(handle, "wb") as file:
                file.write(content + _checksum(path, content))
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
        budget = _budgets.get((path.parent, most), 0) - size
        _budgets[path.parent, most] = budget if budget >= 0 else _evict(most, keep=path)
    except FileNotFoundError:
        pass  # The cache was deleted just now, as it may be.
    except OSError as error:
        return error.strerror or str(error)
    return None


def _evict(most: int, keep: Path) -> int:
    """Gives the bytes that may be added before the next look, which other processes share."""
    found, margin = entries(), most // 16
    total = sum(entry.size for entry in found)
    # Going below the limit spares the next compilations a listing each.
    wanted = most - margin if total > most else total
    for entry in found:
        is_abandoned = time.time() - entry.last_used > _ABANDONED_SECONDS
        if is_abandoned if entry.is_partial else total > wanted and entry.path != keep:
            entry.path.unlink(missing_ok=True)
            total -= entry.size
    return min(most - total, margin)


def _checksum(path: Path, content: bytes) -> bytes:
    """It covers the name, so that one entry cannot pass for another."""
    return hashlib.sha256(path.name.encode() + content).digest()
