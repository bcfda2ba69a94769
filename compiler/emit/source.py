"""Whole files: helpers, kernels and the host plan. A GPU's kernels have a file to themselves."""

from __future__ import annotations

import re
from dataclasses import replace
from importlib import resources

from opc.compiler.emit import host, library
from opc.compiler.emit.bodies import Bodies
from opc.compiler.emit.kernels import declare_struct, emit_kernel, fields, operations_by_line
from opc.compiler.emit.writer import Names, Writer, comment
from opc.compiler.toolchain import SEMANTIC_FLAGS
from opc.dialects import kernel, text
from opc.dialects.function import FuncOp
from opc.dialects.signature import Parameter
from opc.runtime import targets
from opc.runtime.interface import Interface, Kernel, Port
from opc.runtime.targets import Target


def emit(func: FuncOp, target: Target) -> Interface:
    """The source of a function at stage `kernel`, with what the runtime needs to call it."""
    names, facts = _global_names(func), func.facts()
    distinct = _distinct(func, names)
    bodies = Bodies(func, target)
    kernels = [emit_kernel(launch, func, names, facts, target, bodies) for launch in distinct]
    definitions = bodies.definitions()
    kernels = [*bodies.declarations, *kernels]
    plan, checks = host.emit_plan(func, names)
    run, header, host_source = host.emit_run(func, names), _header(func, target), ""
    if target.is_gpu:
        structs = Writer(names, facts)
        for launch in distinct:
            declare_struct(structs, names[launch,], fields(launch, func, names))
        any_cpu = targets.NAMED["cpu:generic"]
        source = _file(header, _vendor(target), [], [*kernels, *definitions], target)
        host_source = _file(header, "", [_abi()], [structs.text(), plan, run], any_cpu)
    else:
        source = _file(header, "", [_abi()], [*kernels, plan, run, *definitions], target)
    outputs = list(map(_port, func.outputs(), (value.owner for value in func.returns.operands)))
    returned = len(func.returns.returned)
    prefilled = func.returns.prefilled.data if func.returns.prefilled else ()
    return Interface(
        name=func.title.data,
        target=target.name,
        inputs=tuple(map(_port, func.parameters.data)),
        results=tuple(outputs[:returned]),
        updates=tuple(
            replace(port, argument=position, prefilled=position in prefilled)
            for port, position in zip(outputs[returned:], func.returns.updated, strict=True)
        ),
        constants=tuple(op.key.data for op in host.constants(func)),
        kernels=tuple(
            Kernel(launch.title.data, tuple(filter(None, operations_by_line(launch))))
            for launch in kernel.launches(func)
        ),
        checks=tuple(checks),
        source=source,
        host_source=host_source,
        entries=tuple(names[launch] for launch in distinct if target.is_gpu),
        steps=tuple(host.steps(func)),
    )


def _file(header: str, prelude: str, types: list[str], code: list[str], target: Target) -> str:
    helpers = library.helpers_for("\n".join(code), target)
    return "\n\n".join(filter(None, (header, prelude, helpers.strip(), *types, *code))) + "\n"


def _distinct(func: FuncOp, names: Names) -> list[kernel.LaunchOp]:
    """One launch of each kernel. Those that differ only in their temporaries share its function."""
    first: dict[str, kernel.LaunchOp] = {}
    for launch in (launch for launch in kernel.launches(func) if not kernel.call_in(launch)):
        body = text.show(launch, locations=False).partition("{\n")[2]
        same = first.setdefault(body, launch)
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
    for name in func.names():
        names.define(name, name)
    described = (*func.parameters.data, *func.outputs())
    for value, parameter in zip((*func.block.args, *func.returns.operands), described, strict=True):
        names.define(value, parameter.name)
    for op in host.constants(func):
        names.define(op.result, op.key.data)
    for launch in kernel.launches(func):
        for test in (op for op in launch.block.ops if isinstance(op, kernel.TestOp)):
            names.define(test.named.data, test.named.data)
        for buffer in kernel.buffers(launch):
            names.define(buffer, "temporary", numbered=True)
    return names


def _header(func: FuncOp, target: Target) -> str:
    lines = [f"{func.title.data}, generated by opc for {target.name}.", ""]
    lines += [f"  in   {parameter.name}: {parameter}" for parameter in func.parameters.data]
    lines += [f"  out  {output.name}: {output}" for output in func.outputs()]
    prefilled = func.returns.prefilled.data if func.returns.prefilled else ()
    updates = zip(func.returns.updated, func.outputs()[len(func.returns.returned) :], strict=True)
    for position, new in updates:
        old = func.parameters.data[position].name
        start = f", and must start with the elements of {old}" if position in prefilled else ""
        lines.append(f"  {new.name} replaces {old}. It has the same strides{start}.")
    lines += [
        "",
        f"Compile with {'--fmad=false' if 'CUDA' in target.features else ' '.join(SEMANTIC_FLAGS)}",
        *filter(None, [" ".join(target.flags)]),
    ]
    return "/* " + "\n * ".join(map(comment, lines)).replace(" \n", "\n") + "\n */"


def _vendor(target: Target) -> str:
    name = "hip.h" if "HIP" in target.features else "cuda.h"
    return (resources.files(__package__) / "vendors" / name).read_text(encoding="utf-8").strip()


def _abi() -> str:
    """The runtime's own header, less its guard and the types that only the runtime uses."""
    header = (resources.files("opc.runtime") / "native" / "abi.h").read_text(encoding="utf-8")
    return re.split(r"#define OPC_ABI_H\n|/\* Checks the arguments", header)[1].strip()
