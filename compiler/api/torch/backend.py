"""From Dynamo's graph to a function that calls opc's regions and PyTorch's operators in turn."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node
from torch.fx.graph import _BoxedCodeGen

from opc.compiler import driver
from opc.compiler.api.torch import calls, report
from opc.compiler.api.torch.report import Fallback, Report
from opc.compiler.frontends.torch import decompositions, layouts, regions, support, tensors
from opc.compiler.frontends.torch.lowerings import is_item
from opc.compiler.frontends.torch.partition import Partition, Region, partition
from opc.compiler.frontends.torch.symbols import Symbol, derive_sizes, fix_windows, symbols_of
from opc.runtime.calls import placement
from opc.runtime.calls.program import Program
from opc.runtime.errors import TraceError
from opc.runtime.observe import events
from opc.runtime.targets import Target
from opc.runtime.types import registry


@dataclass(frozen=True)
class _CompiledRegion:
    program: Program
    """It takes the region's inputs and then `sizes`. Each result has its axes in memory order."""
    sizes: tuple[str, ...]


def backend(module: GraphModule, examples: Sequence[Any], **options: Any) -> Callable[..., Any]:
    """What `torch.compile(model, backend="opc")` calls for each graph."""
    if options:
        raise TraceError(
            f"the backend opc takes no {' or '.join(options)}; leave that out of torch.compile"
        )
    report.publish_breaks()
    compiler = aot_autograd(
        inference_compiler=partial(_compile, "inference"),
        fw_compiler=partial(_compile, "forward"),
        bw_compiler=partial(_compile, "backward"),
        decompositions=decompositions.table(),
        partition_fn=_split_backward,
        keep_inference_input_mutations=True,
    )
    return compiler(module, examples)


def _split_backward(*args: Any, **kwargs: Any) -> tuple[GraphModule, GraphModule]:
    """Saves the fewest bytes for the backward graph, and no views: in a region those are free."""
    with config.patch(recompute_views=True):
        forward, backward = min_cut_rematerialization_partition(*args, **kwargs)
    layouts.save_channels_last(forward.graph, backward.graph, kwargs["num_fwd_outputs"])
    forward.recompile()
    backward.recompile()
    return forward, backward


def _compile(name: str, module: GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    fix_windows(module.graph)
    symbols = symbols_of(module.graph)
    derive_sizes(module.graph, symbols)
    plan = partition(module.graph, support.refusals(module.graph, symbols))
    generation, linked = registry.generation, _build(name, module, plan, symbols)

    def run(arguments: list[Any]) -> Any:
        nonlocal generation, linked
        if (current := registry.generation) != generation:  # An operator has been replaced.
            linked, generation = _build(name, module, plan, symbols), current
        return linked.forward(arguments)

    # The list is emptied, so that each saved tensor is freed after its last use.
    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _build(
    name: str, module: GraphModule, plan: Partition, symbols: Mapping[str, Symbol]
) -> GraphModule:
    parts = [step for step in plan.steps if isinstance(step, Region)]
    made_by_opc = {node for region in parts for node in region.outputs}
    compiled = {part: _compile_region(part, name, symbols, made_by_opc) for part in parts}
    linked = GraphModule(module, _link(plan, compiled, symbols))
    programs = tuple(each.program for each in compiled.values())
    linked.meta["report"] = Report(name, programs, _fallbacks(plan))
    report.publish(linked.meta["report"])
    return linked


def _compile_region(
    region: Region, title: str, symbols: Mapping[str, Symbol], made_by_opc: Container[Node]
) -> _CompiledRegion:
    with events.compiling(title, lambda: "torch.compile gave opc a new graph"):
        traced, sizes = regions.lower(region, title, symbols, made_by_opc)
        return _CompiledRegion(driver.build(traced, target_of(region.device)), sizes)


def target_of(device: torch.device) -> Target:
    if device.type == "cpu":
        return placement.target_for(None, ())
    from opc.runtime.gpu.devices import find

    return find("hip" if torch.version.hip else "cuda", device.index)._target


def _link(
    plan: Partition, compiled: Mapping[Region, _CompiledRegion], symbols: Mapping[str, Symbol]
) -> Graph:
    graph = Graph()
    graph.set_codegen(_BoxedCodeGen())
    copies: dict[Node, Node] = {}
    for step in plan.steps:
        if isinstance(step, Node):
            copies[step] = graph.node_copy(step, copies.__getitem__)
            continue
        arguments = [copies[node] for node in step.inputs]
        if regions.lacks_tensors(step):
            place: dict[str, Any] = {"dtype": torch.bool, "device": step.device}
            arguments.append(graph.call_function(torch.empty, (1,), place))
        for symbol in (symbols[name] for name in compiled[step].sizes):
            arguments.append(symbol.read(graph, copies[symbol.source]))
        results = graph.call_function(calls.caller(compiled[step].program, step), tuple(arguments))
        for position, node in enumerate(step.outputs):
            copies[node] = graph.call_function(operator.getitem, (results, position))
    return graph


def _fallbacks(plan: Partition) -> tuple[Fallback, ...]:
    """Arithmetic on sizes is not worth a mention."""
    return tuple(
        Fallback(
            str(step.target), plan.reasons[step], ":".join(map(str, tensors.source_of(step) or ()))
        )
        for step in plan.steps
        if isinstance(step, Node) and step in plan.reasons and not is_item(step)
        if tensors.tensors_of(step)
    )
