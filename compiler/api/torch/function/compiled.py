"""For `torch.compile`: a call becomes `opc::function`, which calls the function as the graph runs.

So the function reads its state on each call, as it does outside. The forward pass gives one more
tensor, a token, by which the backward pass finds what was read.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opc.compiler.api.torch.function import examples, export, hazards
from opc.compiler.api.torch.function.autograd import Eager
from opc.compiler.api.torch.function.operators import Call, Tensors, TensorType, tensors_in
from opc.compiler.frontends.python.function import trace_call
from opc.compiler.frontends.python.interpreter.attempts import Attempts
from opc.dialects.function import GuardScalarOp, functions
from opc.runtime import tree
from opc.runtime.errors import ShapeError, TraceError

_LIBRARY = torch.library.Library("opc", "FRAGMENT")  # type: ignore[no-untyped-call]
_LIBRARY.define(  # type: ignore[no-untyped-call]
    "function(int site, Tensor[] tensors, SymInt[] sizes, Tensor[] floats, Tensor? token, "
    "bool saves, str dtypes, int[] ranks, SymInt[] shapes) -> Tensor[]"
)


class _Site:
    """A call in a graph. It lasts as long as its operator, and keeps no caller's object alive."""

    def __init__(self, call: Call) -> None:
        self._call = replace(call, others={})
        self._others = tree.map_leaves(lambda _, x: hazards.held(x), call.others)

    def call(self) -> Call:
        return replace(self._call, others=tree.map_leaves(lambda _, x: x(), self._others))


class _Token(np.ndarray[Any, Any]):
    """Its one element is its key. The tensor that shows it keeps it alive."""

    runner: Eager
    call: Call
    """It keeps the caller's objects alive for the backward pass."""


_sites: weakref.WeakValueDictionary[int, _Site] = weakref.WeakValueDictionary()
_tokens: weakref.WeakValueDictionary[int, _Token] = weakref.WeakValueDictionary()
_numbers = itertools.count()


@dataclass(frozen=True)
class Compiled:
    token: torch.Tensor | None = None

    def run(self, call: Call, tensors: Tensors, *, saves: bool) -> tuple[Any, Any]:
        if not export.is_tracing():  # The backend runs Dynamo's graph as it is.
            return Eager().run_with(call.operator.in_graph, call, tensors, saves=saves)
        call, (sizes, floats) = examples.with_symbols_apart(call, torch.SymInt, torch.SymFloat)
        outline, types = None, call.types
        if types is None:
            values = [*tensors, *sizes, *floats]
            outline, types = _traced(call, values, saves or torch.is_grad_enabled())
        # PyTorch keeps a float symbolic only if all that is done with it is arithmetic.
        floats = [torch.ones((), dtype=torch.float64, device="cpu") * x for x in floats]
        _sites[key := next(_numbers)] = site = _Site(replace(call, types=None))
        call.operator.sites.append(site)
        results = torch.ops.opc.function(
            *(key, tensors, sizes, floats, self.token, saves),
            " ".join(str(dtype).removeprefix("torch.") for _, dtype in types),
            [len(shape) for shape, _ in types],
            [size for shape, _ in types for size in shape],
        )
        after = Compiled(results.pop()) if saves else self
        if call.types is None:
            return examples.filled(call.operator.name, outline, results), after
        return results, after


def _traced(call: Call, values: Sequence[Any], has_gradients: bool) -> tuple[Any, list[TensorType]]:
    """The outline of the results, and the types of their tensors."""
    name, attempts = call.operator.name, Attempts(reads := hazards.Reads(), has_tensors=True)
    with examples.outside_pytorch(), torch.set_grad_enabled(has_gradients):
        request, invocation, given = examples.describe(call, values, attempts)
        try:
            traced, scripted = trace_call(invocation, attempts, gives_new_arrays=True)
        except hazards.Effect:
            attempts.take_back()
        except Exception as error:  # Outside the graph, the call raises it if it should.
            raise TraceError(f"{name} raises {type(error).__name__}: {error}") from error
        if reads.has_effects or scripted.has_effects or scripted.raises:
            raise TraceError(f"{name} has an effect, such as a draw, a write, a print or an error")
        (func,) = functions(traced.module)
        state = hazards.State(scripted, request.roots(), func, len(invocation.inputs))
    inputs = [given.get(path, request.data[path]) for path in invocation.inputs]
    for argument, x in zip(func.block.args, inputs, strict=False):
        if any(isinstance(use.operation, GuardScalarOp) for use in argument.uses):
            examples.specialised(x)
    sizes = examples.sizes_of(func.parameters.data[: len(inputs)], inputs)
    types = examples.result_types(func, sizes | state.sizes)
    if hazards.is_in_dynamo():
        hazards.watch(name, [*reads.touched, *request.roots()], state)
    return traced.convention.results, types


def _types(dtypes: str, ranks: Sequence[int], shapes: Sequence[Any]) -> list[TensorType]:
    sizes = iter(shapes)
    return [
        (tuple(itertools.islice(sizes, rank)), getattr(torch, name))
        for name, rank in zip(dtypes.split(), ranks, strict=True)
    ]


def _runner_of(token: torch.Tensor, name: str) -> Eager:
    if (saved := _tokens.get(int(token))) is None:
        raise TraceError(
            f"{name} has lost what its forward pass read, since a hook has saved copies of the "
            "graph's tensors; have the hook leave int64 tensors as they are"
        )
    return saved.runner


@torch.library.impl(_LIBRARY, "function", "CompositeExplicitAutograd")
def _run(
    site: int,
    tensors: Tensors,
    sizes: Sequence[int],
    floats: Tensors,
    token: torch.Tensor | None,
    saves: bool,
    *types: Any,
) -> list[torch.Tensor]:
    call = _sites[site].call()
    runner = Eager() if token is None else _runner_of(token, call.operator.name)
    numbers = *sizes, *map(float, floats)
    nested, after = runner.run_with(call.operator.in_graph, call, tensors, *numbers, saves=saves)
    results = [y.contiguous() for y in tensors_in(nested).values()]
    if (found := [(y.shape, y.dtype) for y in results]) != (expected := _types(*types)):
        raise ShapeError(
            f"{call.operator.name} gives {found}, but torch.compile has traced it to give "
            f"{expected}; call torch.compiler.reset()"
        )
    if saves:
        saved = np.array([key := next(_numbers)], np.int64).view(_Token)
        _tokens[key] = saved
        saved.runner, saved.call = after, call
        results.append(torch.from_numpy(saved))
    return results


@torch.library.register_fake("opc::function")  # type: ignore[untyped-decorator]
def _(
    site: int, tensors: Tensors, sizes: Any, floats: Any, token: Any, saves: bool, *types: Any
) -> list[torch.Tensor]:
    results = [tensors[0].new_empty(shape, dtype=dtype) for shape, dtype in _types(*types)]
    return results + [torch.empty(1, dtype=torch.int64, device="cpu")] * saves
