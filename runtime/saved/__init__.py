"""The file of a saved program: its graph, its calling convention, and the code made from them."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opc.runtime import targets
from opc.runtime.compiled.interface import ABI, RUNNABLE_ABIS, Compiled, Graph, Interface
from opc.runtime.saved import container
from opc.runtime.types import dtypes


class Contents(NamedTuple):
    graph: Graph
    convention: dict[str, Any]
    """As JSON."""
    compiled: Compiled | None
    """None if the file's code is for another ABI."""


def write(path: Path, contents: Contents) -> None:
    graph, convention, compiled = contents
    assert compiled is not None
    manifest = {
        "target": str(graph.target),
        "convention": convention,
        "constants": {
            key: [dtypes.from_numpy(data.dtype).spelling, data.shape]
            for key, data in graph.constants.items()
        },
        "abi": ABI,
    }
    sections: dict[str, container.Bytes] = {
        "graph": graph.text.encode(),
        "interface": compiled.interface.to_json().encode(),
        "library": compiled.library,
        "device_code": compiled.code,
    }
    for key, data in graph.constants.items():
        sections[f"constant {key}"] = data.reshape(-1).view(np.uint8)
    container.write(path, manifest, sections)


def read(path: Path) -> Contents:
    manifest, sections = container.read(path)
    constants = {
        key: sections[f"constant {key}"].view(dtypes.spelled(dtype).numpy).reshape(shape)
        for key, (dtype, shape) in manifest["constants"].items()
    }
    graph = Graph(
        sections["graph"].tobytes().decode(), constants, targets.parse(manifest["target"])
    )
    compiled = None
    if manifest["abi"] in RUNNABLE_ABIS:
        library, code, interface = (
            sections[name].tobytes() for name in ("library", "device_code", "interface")
        )
        compiled = Compiled(library, code, Interface.from_json(interface))
        packed = {each.key: each.source for each in compiled.interface.panels}
        if missing := {packed.get(k, k) for k in compiled.interface.constants} - constants.keys():
            raise KeyError(*missing)
    return Contents(graph, manifest["convention"], compiled)
