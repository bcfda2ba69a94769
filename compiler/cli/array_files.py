"""The formats that `opc run` reads its inputs from, and writes its results in."""

from __future__ import annotations

import io
import re
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
import safetensors.numpy

from opc.runtime.errors import Error
from opc.runtime.system import files
from opc.runtime.types import byte_order, dtypes

SUFFIXES = ".npy", ".npz", ".safetensors"

_ADVICE = "give a .npy, .npz or .safetensors file, or a number"
_DAMAGED = (ValueError, EOFError, SyntaxError, TypeError, tokenize.TokenError, OverflowError)
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, RuntimeError)


def read(path: str, key: str | None = None) -> Any:
    """An array, or with no key an archive's arrays by name."""
    try:
        with _seekable(path) as file:
            suffix = _format_of(file, path)
            if suffix == ".safetensors":
                return _read_safetensors(file, path, key)
            if suffix == ".npz" or key is not None:
                return _read_npz(file, path, key)
            return _read_npy(file, path)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}; {_ADVICE}") from None


@contextmanager
def _seekable(path: str) -> Iterator[IO[bytes]]:
    with open(path, "rb") as file:
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


def _format_of(file: IO[bytes], path: str) -> str:
    """By its first bytes, since a pipe has no suffix. A damaged file goes by its suffix."""
    start, suffix = file.read(10), Path(path).suffix.lower()
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        suffix = ".npy"
    elif start[8:] == b'{"':
        suffix = ".safetensors"
    elif start.startswith(b"PK") and _holds_arrays(file):  # PyTorch's files are zips too.
        suffix = ".npz"
    file.seek(0)
    if suffix not in SUFFIXES:
        raise Error(f"{path} is in no format that opc reads; {_ADVICE}")
    return suffix


def _holds_arrays(file: IO[bytes]) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return any(name.endswith(".npy") for name in archive.namelist())
    except (*_DAMAGED, *_DAMAGED_ARCHIVE):
        return False


def _chosen(path: str, key: str | None, keys: Collection[str], get: Callable[[str], Any]) -> Any:
    if key is None:
        return {each: get(each) for each in keys}
    if key not in keys:
        raise Error(f"{path} has no {key}; it holds {', '.join(keys) or 'nothing'}")
    return get(key)


def _read_npy(file: IO[bytes], name: str) -> Any:
    try:
        array = np.lib.format.read_array(file, allow_pickle=False)
    except (*_DAMAGED, MemoryError) as error:
        raise Error(
            f"{name} is not a whole .npy file of numbers ({error}); write it with numpy.save"
        ) from None
    if array.dtype == np.dtype("V2"):  # How NumPy saves bfloat16, which it does not know.
        return array.view(dtypes.BF16.numpy)
    return byte_order.native(array)


def _read_npz(file: IO[bytes], path: str, key: str | None) -> Any:
    try:
        with zipfile.ZipFile(file) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}

            def get(key: str) -> Any:
                with archive.open(members[key]) as member:
                    array = _read_npy(member, f"{key} in {path}")
                    member.read()  # Reaching its end is what tests its checksum.
                    return array

            return _chosen(path, key, members, get)
    except (*_DAMAGED, *_DAMAGED_ARCHIVE) as error:
        raise Error(
            f"{path} is not a whole .npz file ({error}); write it with numpy.savez"
        ) from None


def _read_safetensors(file: IO[bytes], path: str, key: str | None) -> Any:
    try:
        # The package takes only a path, and only one that is UTF-8.
        with safetensors.safe_open(f"/proc/self/fd/{file.fileno()}", "numpy") as archive:

            def get(key: str) -> Any:
                if archive.get_slice(key).get_dtype() == "BF16":
                    _ = dtypes.BF16.numpy  # The package asks NumPy for it by name.
                try:
                    return archive.get_tensor(key)
                except (AttributeError, TypeError):  # NumPy has no dtype of that name.
                    raise Error(
                        f"{key} in {path} has the dtype {archive.get_slice(key).get_dtype()}, "
                        "which opc lacks; save it as a float of 16 bits or more"
                    ) from None

            return _chosen(path, key, archive.keys(), get)
    except safetensors.SafetensorError as error:
        raise Error(
            f"{path} is not a whole .safetensors file ({error}); download or save it again"
        ) from None


def write(path: Path, suffix: str, arrays: Mapping[str, Any]) -> None:
    """Writes all of the file, in the format of that suffix, or none of it."""
    content = io.BytesIO()
    if suffix == ".safetensors":
        content = io.BytesIO(_as_safetensors(arrays))
    elif suffix == ".npz":
        _write_npz(content, arrays)
    elif len(arrays) == 1:
        np.save(content, next(iter(arrays.values())), allow_pickle=False)
    else:
        raise Error(
            f"there are {len(arrays)} results, and a .npy file holds one; use -o {path.stem}.npz"
        )
    with files.whole(path) as file:
        file.write(content.getvalue())


def _write_npz(file: IO[bytes], arrays: Mapping[str, Any]) -> None:
    """As `numpy.savez`, which would take a result named `file` for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            if re.search(r"[\0\ud800-\udfff]", name):
                raise Error(f"a .npz file cannot hold a result named {name!r}; rename its key")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _as_safetensors(arrays: Mapping[str, Any]) -> bytes:
    # The package reads each array's memory in C order, whatever its strides.
    dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    for name, array in dense.items():
        if re.search(r"^__metadata__\Z|[\ud800-\udfff]", name):
            raise Error(f"a .safetensors file cannot hold a result named {name!r}; rename its key")
        if (dtype := dtypes.from_numpy(array.dtype)).is_custom or dtype is dtypes.C128:
            raise Error(f"a .safetensors file cannot hold {name}, a {dtype}; use a .npz file")
    return safetensors.numpy.save(dense)
