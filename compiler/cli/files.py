"""`opc run`: arguments from files, and results to them."""

from __future__ import annotations

import io
import os
import tokenize
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from opc.compiler.cli.sources import parse_literal
from opc.dialects.signature import fresh_name
from opc.runtime import dtypes, files, tree
from opc.runtime.arguments import is_data
from opc.runtime.errors import Error
from opc.runtime.program import Program


def read_argument(argument: str) -> Any:
    """The array in a `.npy` file, or a number that is written out."""
    if not os.path.exists(argument) and isinstance(number := parse_literal(argument), int | float):
        return number
    try:
        with open(argument, "rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise Error(
            f"cannot read {argument}: {error.strerror or error}; give a .npy file or a number"
        ) from None
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError, MemoryError) as error:
        raise Error(
            f"{argument} is not a whole .npy file of numbers ({error}); write it with numpy.save"
        ) from None
    if array.dtype == np.dtype("V2"):  # How NumPy saves bfloat16, which it does not know.
        return array.view(dtypes.BF16.numpy)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def call(program: Program, values: list[Any]) -> dict[str, Any]:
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


def write_results(path: Path, arrays: dict[str, Any]) -> None:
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
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
