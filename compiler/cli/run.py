"""`opc run`: arguments from files, and results to them."""

from __future__ import annotations

import io
import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from opc.compiler.api.compile import Imported, Source, compile_for
from opc.compiler.api.user_passes import Passes
from opc.compiler.cli.sources import parameter_names, parse_literal
from opc.dialects.signature import fresh_name
from opc.runtime import tree
from opc.runtime.calls.arguments import is_data
from opc.runtime.calls.program import Program
from opc.runtime.errors import Error
from opc.runtime.system import files
from opc.runtime.targets import Target
from opc.runtime.types import dtypes

_DAMAGED = (ValueError, EOFError, SyntaxError, TypeError, tokenize.TokenError, OverflowError)
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, RuntimeError)


def run_on_files(
    source: Source,
    inputs: Iterable[str],
    output: Path,
    static: Mapping[str, Any],
    passes: Passes,
    target: Target,
) -> None:
    values = read_arguments(inputs, parameter_names(source, static))
    if isinstance(source, Imported):
        values, static = source._for_one_call(values, static)
    program = compile_for(target, source, values, static, passes)
    _write_results(output, _call(program, values))


def read_arguments(words: Iterable[str], parameters: Sequence[str]) -> list[Any]:
    """An archive's arrays go to the parameters that they are named for, and the rest in order."""
    in_order: list[Any] = []
    by_name: dict[str, Any] = {}
    for word in words:
        found = _read(word)
        if not isinstance(found, dict):
            in_order.append(found)
            continue
        numbered = [f"arr_{k}" for k in range(len(found))]
        in_order += [found.pop(key) for key in numbered if key in found and key not in parameters]
        if len(found) == len(numbered) == 1 and found.keys().isdisjoint(parameters):
            in_order.append(found.popitem()[1])
        for key in (key for key in found if key not in parameters or key in by_name):
            raise Error(
                f"{word} holds {key}, and the function takes {', '.join(parameters) or 'no names'}"
                f"{', each once' * (key in by_name)}; choose its arrays one by one, as {word}:{key}"
            )
        by_name |= found
    values = []
    for name in parameters:
        if not by_name:
            break
        if name not in by_name and not in_order:
            raise Error(f"no input gives {name}; add one, or a value with --static")
        values.append(by_name.pop(name) if name in by_name else in_order.pop(0))
    return values + in_order


def _read(word: str) -> Any:
    """A number that is written out, an array, or an archive's arrays by name."""
    path, key = word, None
    if not os.path.exists(word):
        if isinstance(number := parse_literal(word), int | float):
            return number
        if member := re.fullmatch(r"(.*?\.npz):(.*)", word, re.IGNORECASE | re.DOTALL):
            path, key = member.groups()
    try:
        with open(path, "rb") as opened:
            file = opened if opened.seekable() else io.BytesIO(opened.read())
            is_archive = file.read(2) == b"PK" or key is not None
            file.seek(0)
            return _read_archive(file, path, key) if is_archive else _read_array(file, path)
    except OSError as error:
        raise Error(
            f"cannot read {path}: {error.strerror or error}; give a .npy or .npz file, or a number"
        ) from None


def _read_archive(file: IO[bytes], path: str, key: str | None) -> Any:
    try:
        with zipfile.ZipFile(file) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}

            def read(key: str) -> Any:
                if key not in members:
                    raise Error(f"{path} has no {key}; it holds {', '.join(members) or 'nothing'}")
                with archive.open(members[key]) as member:
                    array = _read_array(member, f"{key} in {path}")
                    member.read()  # Reaching its end is what tests its checksum.
                    return array

            return {each: read(each) for each in members} if key is None else read(key)
    except (*_DAMAGED, *_DAMAGED_ARCHIVE) as error:
        raise Error(
            f"{path} is not a whole .npz file ({error}); write it with numpy.savez"
        ) from None


def _read_array(file: IO[bytes], name: str) -> Any:
    try:
        array = np.lib.format.read_array(file, allow_pickle=False)
    except (*_DAMAGED, MemoryError) as error:
        raise Error(
            f"{name} is not a whole .npy file of numbers ({error}); write it with numpy.save"
        ) from None
    if array.dtype == np.dtype("V2"):  # How NumPy saves bfloat16, which it does not know.
        return array.view(dtypes.BF16.numpy)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _call(program: Program, values: list[Any]) -> dict[str, Any]:
    """Runs a program on the values that it was compiled with, however its function takes them.

    Gives its results, and then the arguments that it updated, by name.
    """
    data = [value for value in values if is_data(value)]
    for k, port in enumerate(program._interface.inputs[: len(data)]):
        # IR may ask for C order, and how a file was laid out is nothing to the user.
        if not port.strided and isinstance(data[k], np.ndarray):
            data[k] = np.asarray(data[k], order="C")
    arrays: dict[str, Any] = {}
    for place, leaf in tree.leaves(program._call_flat(data)):
        name = "_".join(map(str, place if place and isinstance(place[0], str) else ("arr", *place)))
        if name in arrays:
            raise Error(f"two results would both be named {name} in the file; rename one's key")
        if leaf is not None:
            arrays[name] = leaf
    for k in program._interface.updated:
        name = program._interface.inputs[k].name
        arrays[fresh_name(name, arrays)] = data[k]
    return arrays


def _write_results(path: Path, arrays: dict[str, Any]) -> None:
    """Writes all of the file, or none of it."""
    is_archive = path.suffix.lower() == ".npz"
    if len(arrays) != 1 and not is_archive:
        raise Error(
            f"there are {len(arrays)} results, and a .npy file holds one; use -o {path.stem}.npz"
        )
    content = io.BytesIO()
    if is_archive:
        _write_archive(content, arrays)
    else:
        np.save(content, next(iter(arrays.values())), allow_pickle=False)
    with files.whole(path) as file:
        file.write(content.getbuffer())


def _write_archive(file: Any, arrays: dict[str, Any]) -> None:
    """As `numpy.savez`, which would take a result named `file` for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            if re.search(r"[\0\ud800-\udfff]", name):
                raise Error(f"a .npz file cannot hold a result named {name!r}; rename its key")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
