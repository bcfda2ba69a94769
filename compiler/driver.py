"""Takes a traced function to a loaded Program, and a graph to any of its stages.

Passes and emitters are imported only when they run, so a cache hit loads neither them nor networkx.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from opc.compiler import binding, cache, modules, progress, source_map
from opc.compiler.frontends.python.function import Traced
from opc.compiler.toolchain import Toolchain
from opc.dialects import faults, text
from opc.dialects.base import statements
from opc.dialects.function import functions, set_stage
from opc.dialects.gufunc import Delegating
from opc.runtime import targets
from opc.runtime.calls import placement, program
from opc.runtime.calls.convention import Convention
from opc.runtime.calls.program import Program
from opc.runtime.compiled.interface import Compiled, Graph, Interface
from opc.runtime.errors import DeviceError, ToolchainError
from opc.runtime.system import collector
from opc.runtime.targets import Target


def graph_of(traced: Traced, target: Target, *, may_call_numpy: bool = False) -> Graph:
    binding.bind(traced.module, target)
    set_stage(traced.module, "graph")
    ops = statements(functions(traced.module)[0].block) if may_call_numpy else ()
    calls_numpy = not target.is_gpu and any(isinstance(op, Delegating) for op in ops)
    return Graph(text.show(traced.module), traced.constants, target, calls_numpy, traced.functions)


def build(traced: Traced, target: Target, graph: Graph | None = None) -> Program:
    """Uses up `traced.module`. A program for another machine can be read, but has no library."""
    runs_here = target.runs_here
    if target.is_gpu:
        with contextlib.suppress(DeviceError):
            target, runs_here = placement.of_device(target), True
    graph = graph or graph_of(traced, target)
    if not runs_here:
        return Program(generate(traced.module, target), None, graph, traced.convention)
    toolchain = Toolchain.find()
    compilers = [toolchain.identity()]
    if target.is_gpu:
        from opc.compiler.toolchain import device_toolchains

        compilers.append(device_toolchains.find(target).identity())

    if graph.calls_numpy:
        compilers.append("NumPy")
    lines = source_map.lines_of(traced.module)

    def compile_() -> Compiled:
        (func,) = functions(traced.module)
        with progress.showing(func.title.data), binding.blaming_bodies(traced.module):
            return compile_source(_generate(traced.module, target, calls_numpy=graph.calls_numpy))

    def open_(library: Path, compiled: Compiled) -> Program:
        compiled = compiled._replace(interface=source_map.restore(compiled.interface, lines))
        executable = program.load(library, compiled.interface, graph, compiled.code)
        return Program(compiled.interface, executable, graph, traced.convention, compiled)

    key = cache.key(source_map.without_locations(graph.text), target, *compilers)
    try:
        return cache.load(key, compile_, open_)
    except OSError as error:
        raise ToolchainError(
            f"the library that {toolchain.command[0]} made cannot be loaded ({error}); "
            "check that CC compiles for this machine"
        ) from None


def rebuild(graph: Graph, convention: Convention) -> Program:
    """For a saved program whose code does not suit this machine."""
    modules.check_stage(module_of(graph), "the saved graph")
    module = text.parse(graph.text, check=False)
    traced = Traced(module, graph.constants, convention, functions=graph.functions)
    bound = graph_of(traced, graph.target, may_call_numpy=graph.calls_numpy)
    return build(traced, graph.target, bound)


def compile_source(interface: Interface) -> Compiled:
    target, toolchain = interface.target, Toolchain.find()
    if not target.is_gpu:
        library = toolchain.build(interface.parts or interface.source, target)
        return Compiled(library, b"", dataclasses.replace(interface, parts=()))
    from opc.compiler.toolchain import device_toolchains

    plan = toolchain.build(interface.host_source, targets.GENERIC)
    return Compiled(
        plan, device_toolchains.find(target).build(interface.source, target).code, interface
    )


def generate(module: ModuleOp, target: Target, may_allocate: bool = True) -> Interface:
    """Lowers the module in place, and emits it."""
    binding.bind(module, target)
    lines = source_map.lines_of(module)
    return source_map.restore(_generate(module, target, may_allocate), lines)


@collector.less_often()
def _generate(
    module: ModuleOp, target: Target, may_allocate: bool = True, *, calls_numpy: bool = False
) -> Interface:
    """What it gives has numbers in place of source lines, and so can be cached."""
    from opc.compiler import pipeline
    from opc.compiler.emit.source import emit
    from opc.compiler.reports.kernel_info import KernelInfo

    source_map.number_locations(module)
    info = KernelInfo(module)
    pipeline.lower(
        module, target, may_allocate=may_allocate, calls_numpy=calls_numpy, before=info.observe
    )
    progress.report("writing source")
    with faults.own_work("the emitter"):
        interface = emit(info.func, target)
        return dataclasses.replace(interface, kernels=info.describe(interface.kernels))


def module_of(graph: Graph) -> ModuleOp:
    """A new module at stage `graph`, with its constants' data."""
    module = text.parse(graph.text, check=False)
    modules.add_resources(module, graph.constants)
    return module


def lowered(graph: Graph, stage: str) -> ModuleOp:
    from opc.compiler import pipeline

    pipeline.lower(module := module_of(graph), graph.target, stage, calls_numpy=graph.calls_numpy)
    return module


def ir(graph: Graph, stage: str) -> str:
    return text.show(lowered(graph, stage))


def explain(graph: Graph, state: Sequence[str] = ()) -> str:
    from opc.compiler.reports.explain import report

    found = report(module_of(graph), graph.target, calls_numpy=graph.calls_numpy)
    return str(dataclasses.replace(found, state=state))
