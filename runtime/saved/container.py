"""The container of a saved program: a header, a JSON manifest, sections of bytes and a checksum."""

from __future__ import annotations

import hashlib
import json
import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opc.runtime.errors import Error
from opc.runtime.system import files

VERSION = 1

_MAGIC = b"\x89OPC\r\n\x1a\n"
_HEADER = struct.Struct("<8sQQ")
"""The magic, the version, and the bytes in the manifest."""
_ALIGNMENT, _CHECKSUM = 64, 32

Bytes = bytes | NDArray[np.uint8]


def write(path: Path, manifest: Mapping[str, Any], sections: Mapping[str, Bytes]) -> None:
    """Writes all of the file, or none of it."""
    lengths = [[name, len(data)] for name, data in sections.items()]
    described = json.dumps({**manifest, "sections": lengths}).encode()
    parts = _HEADER.pack(_MAGIC, VERSION, len(described)) + described, *sections.values()
    checksum = hashlib.sha256()
    with files.whole(path) as file:
        for piece in _padded(parts):
            checksum.update(piece)
            file.write(piece)
        file.write(checksum.digest())


def _padded(parts: Iterable[Bytes]) -> Iterator[bytes | memoryview]:
    for part in parts:
        yield part if isinstance(part, bytes) else part.data
        yield bytes(-len(part) % _ALIGNMENT)


def read(path: Path) -> tuple[dict[str, Any], dict[str, NDArray[np.uint8]]]:
    """The sections are aligned views of one read-only copy of the file."""
    try:
        with open(path, "rb") as file:
            if not (header := file.read(_HEADER.size)).startswith(_MAGIC):
                raise Error(f"{path} is not a saved opc program; Program.save writes those")
            _, version, length = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
            if version > VERSION:
                raise Error(
                    f"{path} has format version {version}, and this opc reads up to {VERSION}; "
                    "upgrade opc"
                )
            size = file.seek(0, os.SEEK_END)
            memory = np.zeros(size + _ALIGNMENT, np.uint8)
            content = memory[-memory.ctypes.data % _ALIGNMENT :][:size]
            file.seek(0)
            file.readinto(content.data)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    if hashlib.sha256(content[:-_CHECKSUM].data).digest() != content[-_CHECKSUM:].tobytes():
        raise Error(f"{path} is damaged: its checksum is wrong; copy or save it again")

    content.flags.writeable = False
    manifest = json.loads(content[_HEADER.size : (end := _HEADER.size + length)].tobytes())
    sections = {}
    for name, length in manifest.pop("sections"):
        start = end + -end % _ALIGNMENT
        sections[name] = content[start : (end := start + length)]
        if len(sections[name]) != length:
            raise ValueError(f"the section {name} does not have {length} bytes")
    if end + -end % _ALIGNMENT != size - _CHECKSUM:
        raise ValueError("its sections do not add up to its size")
    return manifest, sections
