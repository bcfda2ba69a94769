"""Whole files: helpers, kernels and the host plan. A GPU's kernels have a file to themselves.

A long source for a CPU is also emitted in parts, which the toolchain compiles side by side.
"""

from __future__ import annotations

import heapq
import re
from collections.abc import Hashable
from dataclasses import replace
from functools import cache
from importlib import resources

from opc.compiler.emit import calls, control, host, library, run
from opc.compiler.emit.bodies import Bodies
from opc.compiler.emit.kernels import declare_struct, emit_kernel, fields, operations
from opc.compiler.emit.vectors import spelled_for
from opc.compiler.emit.writer import Names, Writer
from opc.compiler.source_map import by_line
from opc.compiler.toolchain import SEMANTIC_FLAGS
from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.base import statements
from opc.dialects.function import FuncOp
from opc.dialects.signature import Parameter
from opc.passes.analysis.deduplication import structural_key
from opc.runtime import targets
from opc.runtime.compiled.interface import Interface, Kernel, Port
from opc.runtime.targets import Feature, Target
from opc.runtime.types.c_text import comment

_PART_LENGTH = 24_000
"""Of the kernels in one part. They take ten times as long to compile as an empty file."""

_HIDDEN = '__attribute__((visibility("hidden")))'

LINKED_KERNEL = re.compile(rf"^{re.escape(_HIDDEN)} opc_kernel (\w+);$", re.MULTILINE)
"""Finds, in the first of a program's parts, the kernels that the others define."""


def emit(func: FuncOp, target: Target) -> Interface:
    """The source of a function at stage `kernel`, with what the runtime needs to call it."""
    names, facts = _global_names(func), func.facts()
    distinct = _distinct(func, names)
    bodies = Bodies(func, target)
    failures = control.failures(func)
    with spelled_for(target):
        kernels = {
            names[x]: emit_kernel(x, func, names, facts, target, bodies, failures) for x in distinct
        }
    definitions = bodies.definitions()
    code = [*bodies.declarations, *kernels.values()]
    plan, checks = host.emit_plan(func, names)
    running, header, host_source = run.emit_run(func, names, target), _header(func, target), ""
    parts: list[str] = []

    def structs() -> str:
        out = Writer(names, facts)
        for launch in distinct:
            declare_struct(out, names[launch,], fields(launch, func, names))
        return out.text()

    if target.is_gpu:
        source = _file(header, _vendor(target), [], [*code, *definitions], target)
        host_source = _file(header, "", [_abi()], [structs(), plan, running], targets.GENERIC)
    else:
        source = _file(header, "", [_abi()], [*code, plan, running, *definitions], target)
        if len(groups := _groups(kernels, target.cores)) > 1:
            linked = "\n".join(f"{_HIDDEN} opc_kernel {name};" for name in kernels)
            parts.append(_file(header, "", [_abi()], [structs(), linked, plan, running], target))
            for group in groups:
                code = [_linked(name, kernels[name]) for name in group]
                parts.append(
                    _file("", "", [_abi()], [*bodies.declarations, *code, *definitions], target)
                )
    outputs = list(map(_port, func.outputs(), (value.owner for value in func.returns.operands)))
    returned = len(func.returns.returned)
    return Interface(
        name=func.title.data,
        target=target,
        inputs=tuple(map(_port, func.parameters.data)),
        results=tuple(
            replace(port, is_late=host.is_late(array_of(value).shape, func))
            for port, value in zip(outputs, func.returns.returned, strict=False)
        ),
        updates=tuple(
            replace(port, argument=position, prefilled=bool(func.returns.in_place))
            for port, position in zip(outputs[returned:], func.returns.updated, strict=True)
        ),
        constants=tuple(kernel.constants(func).values()),
        panels=tuple(host.panels(func)),
        kernels=tuple(
            Kernel(launch.title.data, tuple(filter(None, by_line(operations(launch)))))
            for launch in kernel.launches(func)
        ),
        checks=tuple(checks),
        source=source,
        host_source=host_source,
        entries=tuple(names[launch] for launch in distinct if target.is_gpu),
        steps=tuple(calls.steps(func)),
        failures=tuple(failures),
        unbounded=tuple(run.unbounded(func)),
        has_loops=len(func.blocks()) > 1 or any(x.inlined for x in kernel.launches(func)),
        parts=tuple(parts),
    )


def _file(header: str, prelude: str, types: list[str], code: list[str], target: Target) -> str:
    helpers = library.helpers_for("\n".join(code), target)
    return "\n\n".join(filter(None, (header, prelude, helpers.strip(), *types, *code))) + "\n"


def _groups(kernels: dict[str, str], cores: int) -> list[list[str]]:
    """The kernels' names, dealt to files of about equal length.

    Each file compiles its own copy of the templates, so there are only enough to keep cores busy.
    """
    count = min(sum(map(len, kernels.values())) // _PART_LENGTH, len(kernels), 2 * cores)
    groups: list[tuple[int, list[str]]] = [(0, []) for _ in range(max(count, 1))]
    for name in sorted(kernels, key=lambda name: -len(kernels[name])):
        length, group = groups[0]
        heapq.heapreplace(groups, (length + len(kernels[name]), [*group, name]))
    return [group for _, group in groups]


def _linked(name: str, definition: str) -> str:
    """A kernel that the host plan can reach from another file of the same library."""
    return definition.replace(f"\nstatic void {name}(", f"\n{_HIDDEN}\nvoid {name}(")


def _distinct(func: FuncOp, names: Names) -> list[kernel.LaunchOp]:
    """One launch of each kernel. Those that differ only in their buffers share its function."""
    first: dict[Hashable, kernel.LaunchOp] = {}
    for launch in (launch for launch in kernel.launches(func) if not kernel.call_in(launch)):
        same = first.setdefault(structural_key(launch), launch)
        names.alias(launch, names[same])
        names.alias((launch,), names[same,])
    return list(first.values())


def _port(parameter: Parameter, maker: object = None) -> Port:
    may_overwrite = maker.may_overwrite if isinstance(maker, kernel.AllocOp) else None
    return Port(
        name=parameter.name,
        spec=parameter.weak or str(parameter),
        dtype=parameter.array.dtype.spelling,
        rank=parameter.array.rank,
        weak=parameter.weak,
        strided=parameter.layout is not None,
        may_overwrite=may_overwrite.data if may_overwrite else (),
    )


def _global_names(func: FuncOp) -> Names:
    """Kernels choose first, as toolchains rely on their names; then sizes, which appear most."""
    names = Names()
    for launch in kernel.launches(func):
        entry = names.define(launch, f"{launch.title.data}_kernel")
        names.define((launch,), f"{entry if launch.threads else launch.title.data}_args")
    for name in (*func.names(), *func.inner_names()):
        names.define(name, name)
    described = (*func.parameters.data, *func.outputs())
    for value, parameter in zip((*func.block.args, *func.returns.operands), described, strict=True):
        names.define(value, parameter.name)
    for value, key in kernel.constants(func).items():
        names.define(value, key)
    for launch in kernel.launches(func):
        for test in (op for op in launch.block.ops if isinstance(op, kernel.TestOp)):
            names.define(test.named.data, test.named.data)
        for buffer in kernel.buffers(launch):
            names.define(buffer, "temporary", numbered=True)
    for op in (op for op in statements(func.block) if isinstance(op, kernel.AllocOp)):
        names.define(op.buffer, "temporary", numbered=True)
    return names


def _header(func: FuncOp, target: Target) -> str:
    lines = [f"{func.title.data}, generated by opc for {target.name}.", ""]
    lines += [f"  in   {parameter.name}: {parameter}" for parameter in func.parameters.data]
    lines += [f"  out  {output.name}: {output}" for output in func.outputs()]
    updates = zip(func.returns.updated, func.outputs()[len(func.returns.returned) :], strict=True)
    for position, new in updates:
        old = func.parameters.data[position].name
        start = f", and must start with the elements of {old}" if func.returns.in_place else ""
        lines.append(f"  {new.name} replaces {old}. It has the same strides{start}.")
    lines += [
        "",
        f"Compile with {'--fmad=false' if target.has(Feature.CUDA) else ' '.join(SEMANTIC_FLAGS)}",
        *filter(None, [" ".join(target.flags)]),
    ]
    return "/* " + "\n * ".join(map(comment, lines)).replace(" \n", "\n") + "\n */"


def _vendor(target: Target) -> str:
    header = resources.files(__package__) / "vendors" / f"{target.vendor}.h"
    return header.read_text(encoding="utf-8").strip()


@cache
def _abi() -> str:
    """The runtime's own header, less its guard and the types that only the runtime uses."""
    header = (resources.files("opc.runtime") / "native" / "abi.h").read_text(encoding="utf-8")
    return re.split(r"#define OPC_ABI_H\n|/\* Checks the arguments", header)[1].strip()
