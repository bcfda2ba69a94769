"""Prints tests/interface.txt, which pins all that is public: `python -m tools.list_interface`."""

from __future__ import annotations

import dis
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import click

import opc
from opc.compiler.api.jit import Jitted
from opc.compiler.api.torch.report import Fallback, Report
from opc.compiler.cli import main
from opc.runtime.compiled.interface import Kernel
from opc.runtime.gpu.devices import Device
from opc.runtime.observe.calls import Launch
from opc.runtime.observe.events import Event
from opc.runtime.observe.hooks import Hooks
from opc.runtime.observe.memory import MemoryStats
from opc.runtime.observe.profile import Profile
from opc.runtime.observe.recording import Buffers, Peak
from opc.runtime.observe.watch import Change, Watch
from opc.runtime.types.dtypes import DType

ROOT = Path(__file__).parents[1]

_RETURNED = (
    *(Buffers, Change, Device, DType, Event, Fallback, Hooks, Jitted, Kernel, Launch),
    *(MemoryStats, Peak, Profile, Report, Watch),
)
"""Users are given these. Their members are public, and their names and constructors are not."""

_MADE_BY_OPC = "DeviceArray", "Model", "Program"
_SHARED_WITH_THE_COMPILER: dict[type, set[str]] = {
    DType: {"dtype", "id", "name", "size"},
    Kernel: {"lines", "name"},
}
"""Of their members, only these are public."""


def _signature(function: Any) -> str:
    """Without annotations, which may be refined without breaking a caller."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return re.sub(
        r"<class '([\w.]+)'>|mappingproxy\((.*?)\)", r"\1\2", str(inspect.Signature(bare))
    )


def _members(cls: type) -> Iterator[str]:
    names: set[str] = set()
    for base in (base for base in cls.__mro__ if base.__module__.startswith("opc.")):
        names |= {*vars(base), *inspect.get_annotations(base)}
        if inspect.isfunction(made := vars(base).get("__init__")):
            names |= _assigned(made)
    for name in sorted(_SHARED_WITH_THE_COMPILER.get(cls, names)):
        if not name.startswith("_"):
            member = getattr(cls, name, None)
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            yield f"    .{name}{_signature(member) if is_method else ''}"


def _assigned(function: Any) -> set[str]:
    return {step.argval for step in dis.get_instructions(function) if step.opname == "STORE_ATTR"}


def _names(module: ModuleType) -> Iterator[str]:
    for name in sorted(module.__all__):
        value, title = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.isfunction(value):
            yield title + _signature(value)
        elif not (inspect.isclass(value) and value.__module__.startswith("opc.")):
            yield title
        else:
            if issubclass(value, Exception):
                yield f"{title} is {' and '.join(base.__name__ for base in value.__bases__)}"
            else:
                yield title + ("" if name in _MADE_BY_OPC else _signature(value))
            yield from _members(value)


def _command(title: str, command: click.Command) -> Iterator[str]:
    yield title
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            words = [
                ", ".join(parameter.opts),
                *["VALUE"] * parameter.nargs * (not parameter.is_flag),
            ]
        else:
            words = [str(parameter.name).upper()]
        words += ["(repeats)"] * (parameter.multiple or parameter.nargs < 0)
        words += ["(required)"] * parameter.required
        yield f"    {' '.join(words)}"


def commands() -> Iterator[str]:
    yield from _command("opc", main)
    for name, command in sorted(main.commands.items()):
        yield from _command(f"opc {name}", command)


def variables() -> list[str]:
    """Those that the source reads from the environment."""
    reading = re.compile(r'(?:environ\.get\(|environ\[|getenv\()"(\w+)"')
    folders = "compiler", "passes", "dialects", "runtime"
    files = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    sources = (path.read_text() for path in files if path.suffix in (".py", ".c", ".h"))
    return sorted({name for source in sources for name in reading.findall(source)})


def text() -> str:
    sections = {
        "Names": [
            line
            for m in (opc, opc.linalg, opc.nn, opc.random, opc.onnx, opc.torch)
            for line in _names(m)
        ],
        "What they return": [line for cls in _RETURNED for line in (cls.__name__, *_members(cls))],
        "Commands": list(commands()),
        "Environment variables": variables(),
    }
    return "\n".join(f"# {title}\n" + "\n".join(lines) + "\n" for title, lines in sections.items())


if __name__ == "__main__":
    print(text(), end="")
