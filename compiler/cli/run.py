"""`opc run`: arguments from files, and results to them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from opc.compiler.api.compile import Imported, Source, bind_arguments, compile_for
from opc.compiler.api.jit import signature_of
from opc.compiler.api.user_passes import Passes
from opc.compiler.cli import array_files, outputs, sources
from opc.dialects.signature import fresh_name
from opc.runtime import tree
from opc.runtime.calls.arguments import is_data
from opc.runtime.calls.program import Program
from opc.runtime.errors import Error
from opc.runtime.targets import Target


def run_on_files(
    source: str,
    inputs: Sequence[str],
    output: Path,
    static: Mapping[str, Any],
    passes: Sequence[str],
    target: Target,
) -> None:
    named = [*map(sources.file_of, (source, *passes)), *(_place(word)[0] for word in inputs)]
    outputs.protect(named, output)
    suffix = outputs.format_of(output, array_files.SUFFIXES, "results")
    output = output.absolute()  # The source may change folder.
    with outputs.protecting_reads(output):
        function, steps = sources.load(source, passes)
        results = _call(*_compile(function, inputs, static, steps, target))
    array_files.write(output, suffix, results)


def _compile(
    source: Source, inputs: Iterable[str], static: Mapping[str, Any], passes: Passes, target: Target
) -> tuple[Program, list[Any]]:
    """The program, and a value for each of its inputs."""
    parameters = sources.parameters_of(source, static)
    values, named = read_arguments(inputs, list(parameters))
    unnamed = [name for name in parameters if name not in named]
    for name in (name for name in unnamed[len(values) :] if named and parameters[name]):
        raise Error(f"no input gives {name}; add one, or a value with --static")
    if isinstance(source, Imported | ModuleOp | str):
        if named:
            values = [named[k] if k in named else values.pop(0) for k in parameters] + values
        if isinstance(source, Imported):
            values, static = source._for_one_call(values, static)
        return compile_for(target, source, values, static, passes), [*filter(is_data, values)]
    program = compile_for(target, source, values, static, passes, named)
    arguments = bind_arguments("", signature_of(source, static), values, {**static, **named})
    given = dict(tree.leaves(arguments))
    return program, [given[path] for path in program._convention.inputs]


def read_arguments(
    words: Iterable[str], parameters: Sequence[str]
) -> tuple[list[Any], dict[str, Any]]:
    """Those that go in order, and an archive's arrays that are named for parameters."""
    in_order: list[Any] = []
    by_name: dict[str, Any] = {}
    for word in words:
        found = _read(word)
        if not isinstance(found, dict):
            in_order.append(found)
            continue
        if not found:
            raise Error(f"{word} holds no arrays")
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
    return in_order, by_name


def _read(word: str) -> Any:
    """A number that is written out, an array, or an archive's arrays by name."""
    if not os.path.exists(word) and isinstance(
        number := sources.parse_literal(word), int | float | complex
    ):
        return number
    return array_files.read(*_place(word))


def _place(word: str) -> tuple[str, str | None]:
    """The file, and the name of the array that is chosen from it."""
    for colon in re.finditer(":", word) if not os.path.exists(word) else ():
        path = word[: colon.start()]
        if os.path.isfile(path) or path.lower().endswith(array_files.SUFFIXES):
            return path, word[colon.end() :]
    return word, None


def _call(program: Program, data: list[Any]) -> dict[str, Any]:
    """Gives the results, and then the arguments that it updated, by name."""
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
