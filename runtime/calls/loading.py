"""`opc.load`: a Program from a saved file, with the file's own code if that can run here."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from opc.runtime import _native, saved, tree
from opc.runtime.calls import convention_json, program
from opc.runtime.calls.convention import Slot
from opc.runtime.calls.placement import nearest
from opc.runtime.calls.program import Program
from opc.runtime.compiled import compiler
from opc.runtime.compiled.interface import Compiled, Graph
from opc.runtime.errors import Error, ToolchainError
from opc.runtime.observe import events
from opc.runtime.system import files

_MALFORMED = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError),
    *(StopIteration, TypeError, ValueError),
)
"""What JSON of the wrong form raises in the code that takes it apart."""


def load(path: str | os.PathLike[str]) -> Program:
    """Reads what `Program.save` wrote. That runs code from the file, so load only what you trust.

    It needs a compiler only if the file's code does not suit this machine or this version of opc.
    """
    try:
        graph, record, compiled = saved.read(Path(path))
        convention = convention_json.from_json(record)
    except _MALFORMED as error:
        raise Error(f"{path} is malformed ({error!r}); save it again") from None

    reason = "was saved by a version of opc that runs other code"
    if compiled:
        interface = compiled.interface
        reason = f"holds code for {interface.target}, which cannot run here"
        if nearest(interface.target) == interface.target:
            try:
                loaded = Program(interface, _open(compiled, graph), graph, convention, compiled)
                return _consistent(loaded, path)
            except OSError as error:
                reason = f"holds code that cannot be loaded here ({error})"
    try:
        with events.compiling(Path(path).name, lambda: f"the file {reason}"):
            graph = dataclasses.replace(graph, target=nearest(graph.target))
            return _consistent(compiler.load().rebuild(graph, convention), path)
    except ToolchainError as error:
        raise ToolchainError(
            f"{path} {reason}, so it must be compiled again, but {error}"
        ) from None


def _consistent(loaded: Program, path: str | os.PathLike[str]) -> Program:
    interface, convention = loaded._interface, loaded._convention
    slots = [x.position for _, x in tree.leaves(convention.results) if isinstance(x, Slot)]
    if len(convention.inputs) != len(interface.inputs) or slots != [*range(len(interface.results))]:
        raise Error(f"{path} is malformed (its convention does not fit its graph); save it again")
    return loaded


def _open(compiled: Compiled, graph: Graph) -> _native.Executable:
    with files.temporary_library(compiled.library) as library:
        return program.load(library, compiled.interface, graph, compiled.code)
