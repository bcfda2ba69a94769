"""For `torch.export` and `make_fx`: a call becomes `opc::program`, whose first argument is its IR.

As in a Program, all that the function reads from outside is compiled in. So the graph stands alone.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, get_proxy_mode

from opc.compiler import driver, modules
from opc.compiler.api import user_passes
from opc.compiler.api.compile import compile_for
from opc.compiler.api.torch import threads
from opc.compiler.api.torch.backend import target_of
from opc.compiler.api.torch.function import autograd, examples
from opc.compiler.api.torch.function.operators import Call, Tensors, tensors_in
from opc.compiler.frontends.python.function import trace_function
from opc.compiler.frontends.python.interpreter.attempts import Attempts
from opc.dialects import text
from opc.dialects.function import FuncOp, functions
from opc.runtime.calls.program import Program
from opc.runtime.errors import Error, TraceError

_LIBRARY = torch.library.Library("opc", "FRAGMENT")  # type: ignore[no-untyped-call]
_LIBRARY.define(  # type: ignore[no-untyped-call]
    "program(str ir, str pullback, Tensor[] tensors, SymInt[] sizes) -> Tensor[]",
    tags=torch.Tag.pt2_compliant_tag,
)

_KEPT = 256
"""How many graphs are remembered by their text."""


def is_tracing() -> bool:
    """Whether tensors have no memory, or what is done with them is being recorded."""
    fake_mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    return fake_mode is not None or get_proxy_mode() is not None


class Snapshots:
    def run(self, call: Call, tensors: Tensors, *, saves: bool) -> tuple[Any, Snapshots]:
        ir, outline, sizes = _snapshot(call, tensors)
        pullback = ""
        if call.types is None:
            pullback = _pullback(call, tensors, outline, ir, sizes)
        results = torch.ops.opc.program(ir, pullback, tensors, sizes)
        return examples.filled(call.operator.name, outline, results), self


def _snapshot(call: Call, tensors: Tensors) -> tuple[str, Any, list[torch.SymInt]]:
    """IR that takes the tensors and then the sizes, and the outline of its results."""
    call, (sizes,) = examples.with_symbols_apart(call, torch.SymInt)
    with examples.outside_pytorch():
        _, invocation, given = examples.describe(call, [*tensors, *sizes], Attempts())
        inputs = {path: invocation.inputs[path] for path in given}
        traced = trace_function(replace(invocation, inputs=inputs))
        traced = user_passes.apply(call.operator.jitted._passes, traced)
    if traced.functions:
        raise TraceError(f"{call.operator.name} calls opc.external, which a graph cannot hold")
    driver.graph_of(traced, target_of(tensors[0].device))
    modules.add_resources(traced.module, traced.constants)
    return text.show(traced.module), traced.convention.results, sizes


def _pullback(call: Call, tensors: Tensors, outline: Any, ir: str, sizes: Sequence[Any]) -> str:
    """IR from the inexact results' gradients to the inexact tensors'; or a comment on why not."""
    with disable_proxy_modes_tracing():
        results = _fake(ir, "", tensors, sizes)
    results = tensors_in(examples.filled(call.operator.name, outline, results))
    grads = {path: y for path, y in results.items() if _is_inexact(y)}
    try:
        return _snapshot(*call.backward(tensors, list(map(_is_inexact, tensors)), grads))[0]
    except Error as error:
        return f"// {error}"


def _is_inexact(x: torch.Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


@functools.lru_cache(_KEPT)
def _parsed(ir: str) -> FuncOp:
    return functions(text.parse(ir))[0]


@functools.lru_cache(_KEPT)
def _compiled(ir: str, device: torch.device) -> Program:
    return compile_for(target_of(device), ir)


@torch.library.impl(_LIBRARY, "program", "CompositeExplicitAutograd")
@torch.compiler.disable  # type: ignore[untyped-decorator]
def _run(ir: str, pullback: str, tensors: Tensors, sizes: Sequence[int]) -> list[torch.Tensor]:
    program = _compiled(ir, tensors[0].device)
    with threads.borrowed():
        found = program(*(x.detach().resolve_conj().contiguous() for x in tensors), *sizes)
    return list(tensors_in(found).values())


@torch.library.register_fake("opc::program")  # type: ignore[untyped-decorator]
def _fake(ir: str, pullback: str, tensors: Tensors, sizes: Sequence[Any]) -> list[torch.Tensor]:
    func = _parsed(ir)
    types = examples.result_types(func, examples.sizes_of(func.parameters.data, [*tensors, *sizes]))
    return [tensors[0].new_empty(shape, dtype=dtype) for shape, dtype in types]


@torch.library.impl(_LIBRARY, "program", "Autograd")
def _follow(ir: str, pullback: str, tensors: Tensors, sizes: Sequence[Any]) -> Any:
    """With `register_autograd` instead, forward mode would get tangents of 0 and no error."""
    has_gradients = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    if autograd.has_tangents(tensors) or (has_gradients and autograd.is_in_torch_func()):
        raise TraceError(
            "an exported opc.torch.function has no derivative in forward mode or under torch.func; "
            "use torch.autograd.grad, or transform the function before it is exported"
        )
    if has_gradients:
        return _Node.apply(ir, pullback, sizes, *tensors)  # type: ignore[no-untyped-call]
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.opc.program(ir, pullback, tensors, sizes)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ir: str, pullback: str, sizes: Any, *tensors: torch.Tensor) -> Tensors:
        results = torch.ops.opc.program(ir, pullback, tensors, sizes)
        ctx.pullback, ctx.sizes, ctx.are_inexact = pullback, sizes, list(map(_is_inexact, results))
        ctx.save_for_backward(*tensors)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        if not ctx.pullback or ctx.pullback.startswith("// "):
            why = ctx.pullback.removeprefix("// ") or "it holds only the first derivative"
            raise TraceError(f"an exported opc.torch.function has no gradient here, since {why}")
        tensors, given = ctx.saved_tensors, itertools.compress(grads, ctx.are_inexact)
        found = iter(torch.ops.opc.program(ctx.pullback, "", [*tensors, *given], ctx.sizes))
        return None, None, None, *(next(found) if _is_inexact(x) else None for x in tensors)
