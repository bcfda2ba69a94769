"""Describes to the tracer a call on tensors with no memory, whose sizes may be symbolic."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils._python_dispatch import _disable_current_modes

from opc.compiler.api.requests import Request
from opc.compiler.api.torch.function.operators import SYMBOLS, Call, Tensors, TensorType, placed
from opc.compiler.frontends.python.constants import Constants
from opc.compiler.frontends.python.interpreter.attempts import Attempts
from opc.compiler.frontends.python.interpreter.entry import Invocation
from opc.compiler.frontends.torch.tensors import Unsupported, hint
from opc.dialects.function import FuncOp
from opc.dialects.signature import Parameter
from opc.runtime import tree
from opc.runtime.calls.convention import Slot
from opc.runtime.calls.script import References
from opc.runtime.errors import DTypeError, ShapeError, TraceError
from opc.runtime.tree import Path
from opc.runtime.types import dtypes

_DTYPES = {getattr(torch, each.long_name): each for each in (*dtypes.REAL, dtypes.C64, dtypes.C128)}
_TORCH_DTYPES = {ours: theirs for theirs, ours in _DTYPES.items()}


def specialised(x: Any) -> Any:
    """A symbolic number becomes its value, which PyTorch then guards."""
    return guard_scalar(x) if isinstance(x, SYMBOLS) else x


def with_symbols_apart(call: Call, *kinds: type) -> tuple[Call, list[list[Any]]]:
    """The call takes its symbols of each kind after its tensors. Any other becomes a constant."""
    static = call.operator.jitted._static
    leaves = {path: x for path, x in tree.leaves(call.others) if path[0] not in static}
    groups = [{path: x for path, x in leaves.items() if isinstance(x, kind)} for kind in kinds]
    paths = [path for group in groups for path in group]
    others = tree.map_leaves(lambda p, x: None if p in paths else specialised(x), call.others)
    symbols = [list(group.values()) for group in groups]
    return replace(call, others=others, paths=(*call.paths, *paths)), symbols


@contextlib.contextmanager
def outside_pytorch() -> Iterator[None]:
    """So that what a trace does with a captured tensor goes into none of PyTorch's graphs."""
    with (
        _disable_current_modes(),
        temporarily_clear_interpreter_stack(),
        torch._C.DisableTorchFunction(),
    ):
        yield


def describe(
    call: Call, values: Sequence[Any], attempts: Attempts
) -> tuple[Request, Invocation, dict[Path, Any]]:
    """With empty arrays for the tensors. Also gives each of `values` by its path."""
    jitted = call.operator.in_graph
    given = {("data", *path): x for path, x in zip(call.paths, values, strict=True)}
    for path, x in given.items():
        if isinstance(x, torch.Tensor):
            fixed = tuple(n if isinstance(n, int) else None for n in x.shape)
            attempts.history.seen[path, x.ndim] = fixed
    arguments = call.arguments(_example(call, x) for x in values)
    bound = jitted._bind((), arguments).by_reference(jitted._static, References.OBJECTS)
    request = Request(bound, jitted._static, frozenset(), None, attempts)
    return request, request.invocation(jitted.__wrapped__, jitted._signature, Constants()), given


def _example(call: Call, x: torch.Tensor | torch.SymInt | torch.SymFloat) -> Any:
    if isinstance(x, torch.SymFloat):
        return float(x.node.hint or 0)
    try:
        if not isinstance(x, torch.Tensor):
            return hint(x)
        if x.dtype not in _DTYPES:
            raise DTypeError(f"{call.operator.name} is given {x.dtype}, which opc lacks")
        return np.empty([hint(size) for size in x.shape], _DTYPES[x.dtype].numpy)
    except Unsupported:
        raise TraceError(
            f"{call.operator.name} is given a size that depends on data; pad the tensor"
        ) from None


def sizes_of(parameters: Sequence[Parameter], inputs: Sequence[Any]) -> dict[str, Any]:
    """The value of each name in their shapes and integers."""
    found: dict[str, Any] = {}
    for parameter, x in zip(parameters, inputs, strict=True):
        if parameter.symbol:
            found[parameter.symbol] = x
        sizes = zip(parameter.array.shape, getattr(x, "shape", ()), strict=True)
        found.update((size.name, value) for size, value in sizes if size.name)
    return found


def result_types(func: FuncOp, sizes: dict[str, Any]) -> list[TensorType]:
    """Each guard that is evaluated here on symbolic sizes becomes one of PyTorch's."""
    name = func.title.data
    if func.returns.updated:
        raise TraceError(f"{name} updates an array that it has captured; return the new one")
    for condition in func.guards():
        if condition.slack.names <= sizes.keys() and not condition.holds(sizes):
            raise ShapeError(f"{name} needs {condition}, which these sizes do not meet")
    arrays = [result.array for result in func.outputs()]
    if not all(size.names <= sizes.keys() for array in arrays for size in array.shape):
        raise TraceError(f"a result of {name} has a size that depends on data; pad it")
    if custom := {array.dtype for array in arrays} - _TORCH_DTYPES.keys():
        raise DTypeError(f"{name} gives {custom.pop()}, which no tensor can hold")
    return [([n.evaluate(sizes) for n in x.shape], _TORCH_DTYPES[x.dtype]) for x in arrays]


def slots_of(name: str, outline: Any) -> list[Path]:
    """Where each of a program's results goes in what the function returns."""
    slots = {path: x for path, x in tree.leaves(outline) if isinstance(x, Slot)}
    for path in (path for path, slot in slots.items() if slot.as_number):
        raise TraceError(
            f"{name} computes the Python number {tree.show(('result', *path))}; return an array"
        )
    return sorted(slots, key=lambda path: slots[path].position)


def filled(name: str, outline: Any, results: Tensors) -> Any:
    return placed(outline, slots_of(name, outline), results)
