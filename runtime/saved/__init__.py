"""`Program.save` and `opc.load`."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import os
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from opc.runtime import targets, tree
from opc.runtime.calls import convention_json, program
from opc.runtime.calls.convention import Convention, Slot
from opc.runtime.calls.program import Graph, Program
from opc.runtime.compiled.interface import (
    Check,
    Compiled,
    Interface,
    Kernel,
    Operand,
    Panels,
    Port,
    Step,
)
from opc.runtime.errors import DeviceError, Error, ToolchainError
from opc.runtime.observe import events
from opc.runtime.saved import container
from opc.runtime.system import files
from opc.runtime.types import dtypes

_MALFORMED = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError),
    *(StopIteration, TypeError, ValueError),
)
"""What JSON of the wrong form raises in the code that takes it apart."""


def save(saved: Program, path: str | os.PathLike[str]) -> None:
    graph = saved._graph
    manifest = {
        "target": graph.target,
        "convention": convention_json.to_json(saved._convention),
        "constants": {
            key: [dtypes.from_numpy(data.dtype).spelling, data.shape]
            for key, data in graph.constants.items()
        },
        "abi": _abi(),
    }
    compiled = saved._compiled or Program._compiler().compile_source(saved._interface)
    sections: dict[str, container.Bytes] = {
        "graph": graph.text.encode(),
        "interface": compiled.interface.to_json().encode(),
        "library": compiled.library,
        "device_code": compiled.code,
    }
    for key, data in graph.constants.items():
        sections[f"constant {key}"] = data.reshape(-1).view(np.uint8)
    container.write(Path(path), manifest, sections)


def load(path: str | os.PathLike[str]) -> Program:
    """Reads what `Program.save` wrote. That runs code from the file, so load only what you trust.

    It needs a compiler only if the file's code does not suit this machine or this version of opc.
    """
    try:
        graph, convention, compiled = _parse(*container.read(Path(path)))
    except _MALFORMED as error:
        raise Error(f"{path} is malformed ({error!r}); save it again") from None

    target, reason = nearest(graph.target), "was saved by a version of opc that runs other code"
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
            graph = dataclasses.replace(graph, target=target)
            return _consistent(Program._compiler().rebuild(graph, convention), path)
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


def _abi() -> str:
    """Changes with what compiled code and the runtime expect of each other."""
    header = (resources.files("opc.runtime") / "native" / "abi.h").read_bytes()
    names = [
        f.name
        for kind in (Interface, Port, Kernel, Operand, Step, Check, Panels)
        for f in dataclasses.fields(kind)
    ]
    return hashlib.sha256(header + " ".join(names).encode()).hexdigest()[:16]


def _parse(
    manifest: dict[str, Any], sections: dict[str, Any]
) -> tuple[Graph, Convention, Compiled | None]:
    constants = {
        key: sections[f"constant {key}"].view(dtypes.spelled(dtype).numpy).reshape(shape)
        for key, (dtype, shape) in manifest["constants"].items()
    }
    graph = Graph(sections["graph"].tobytes().decode(), constants, manifest["target"])
    compiled = None
    if manifest["abi"] == _abi():
        library, code, interface = (
            sections[name].tobytes() for name in ("library", "device_code", "interface")
        )
        compiled = Compiled(library, code, Interface.from_json(interface))
        packed = {each.key: each.source for each in compiled.interface.panels}
        if missing := {packed.get(k, k) for k in compiled.interface.constants} - constants.keys():
            raise KeyError(*missing)
    return graph, convention_json.from_json(manifest["convention"]), compiled


def nearest(name: str) -> str:
    """The target itself, unless this machine has only another of its kind."""
    target = targets.resolve(name)
    if not target.is_gpu:
        return name if target.runs_here else "cpu"
    from opc.runtime.gpu.devices import devices

    for wanted in (name, target.platform):
        with contextlib.suppress(DeviceError):
            return devices(wanted)[0].target
    return name  # A call says what is missing.


def _open(compiled: Compiled, graph: Graph) -> program.Executable:
    with files.temporary_library(compiled.library) as library:
        return program.load(library, compiled.interface, graph, compiled.code)
