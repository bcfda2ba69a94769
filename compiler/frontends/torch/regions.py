"""Lowers one region to a function at stage `graph`."""

from __future__ import annotations

from collections.abc import Container, Mapping

import torch
from torch.fx import Node
from xdsl.dialects.builtin import ModuleOp

from opc.compiler.frontends.python.function import Traced
from opc.compiler.frontends.python.inputs import rough
from opc.compiler.frontends.torch import layouts, lowerings, support, tensors
from opc.compiler.frontends.torch.partition import Region
from opc.compiler.frontends.torch.symbols import Symbol
from opc.compiler.frontends.torch.tensors import fake
from opc.dialects.attributes import Array, ArrayType, Ints
from opc.dialects.base import Op
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import ONE, Expr, at_least
from opc.dialects.function import FuncOp, GuardOp, ReturnOp
from opc.dialects.signature import Hints, Parameter, Parameters, bindings, unbound_names
from opc.runtime.calls.convention import Convention
from opc.runtime.types import dtypes


def lacks_tensors(region: Region) -> bool:
    """Its Program then takes one after its inputs, only to learn where its results belong."""
    return not any(map(tensors.tensors_of, region.inputs))


def lower(
    region: Region, title: str, symbols: Mapping[str, Symbol], made_by_opc: Container[Node]
) -> tuple[Traced, tuple[str, ...]]:
    """Also gives the symbols that no tensor's shape reveals, which it takes after its inputs."""
    parameters = [
        _parameter(f"x{k}", node, node in made_by_opc) for k, node in enumerate(region.inputs)
    ]
    if lacks_tensors(region):
        parameters.append(Parameter("place", Array(dtypes.BOOL, (ONE,))))
    func = FuncOp.declare(title, parameters)
    _fill(func, region, symbols)
    sizes = _declare_symbols(func, symbols)
    names = [parameter.name for parameter in func.parameters.data]
    return Traced(ModuleOp([func]), {}, Convention.flat(names, len(region.outputs))), sizes


def _parameter(name: str, node: Node, is_packed: bool) -> Parameter:
    if not isinstance(tensor := fake(node), torch.Tensor):
        return Parameter.scalar(name, "float")
    layout = tensors.layout_of(tensor, packed=is_packed)
    return Parameter(name, tensors.array_of(tensor), layout=layout)


def _fill(func: FuncOp, region: Region, symbols: Mapping[str, Symbol]) -> None:
    builder = Builder(func.block)
    inputs = zip(region.inputs, builder.wrap(func.block.args), strict=False)
    values: dict[Node, lowerings.Lowered] = {node: _as_stored(x, node) for node, x in inputs}
    lowerings.lower_all(region.nodes, builder, values, symbols)

    def tensor(node: Node) -> Value:
        value = values[node]
        assert isinstance(value, Value)
        return value

    results = [tensor(x).transpose(tensors.memory_order(fake(x))) for x in region.outputs]
    updates = {
        region.inputs.index(node.all_input_nodes[0]): tensor(node)
        for node in filter(support.writes, region.nodes)
    }
    builder.insert(ReturnOp.make([value.ssa for value in (*results, *updates.values())]))
    func.returns.updates = Ints(tuple(updates)) if updates else None


def _as_stored(x: Value, node: Node) -> Value:
    """Tells `choose-layouts` of an input that is channels-last."""
    if x.rank < 3 or (order := tensors.memory_order(fake(node))) != layouts.channels_last(x.rank):
        return x
    return x.transpose(order).transpose(tensors.inverse(order), layout=True)


def _declare_symbols(func: FuncOp, symbols: Mapping[str, Symbol]) -> tuple[str, ...]:
    """Tells opc what PyTorch knows of each, and adds a parameter for any that needs one."""
    parameters = func.parameters.data
    sizes = [size for op in func.walk() if isinstance(op, Op) for size in op.expressions()]
    names = sorted({name for size in sizes for name in size.names})
    revealed = {b.name for b in bindings(parameters) if b.source.of == "shape"}
    revealed -= unbound_names(parameters)
    passed = tuple(name for name in names if name not in revealed)
    for name in passed:
        func.block.insert_arg(ArrayType(Array(dtypes.I64)), len(func.block.args)).name_hint = name
    func.parameters = Parameters((*parameters, *(Parameter.scalar(n, "int", n) for n in passed)))
    if names:
        func.hints = Hints(tuple((name, max(rough(symbols[name].example), 64)) for name in names))
    limits = {name: least for name in names if (least := symbols[name].least) is not None}
    if limits:
        that = tuple(at_least(Expr.of(name), least) for name, least in limits.items())
        assert func.block.first_op
        func.block.insert_op_before(GuardOp.make(that=that), func.block.first_op)
    return passed
