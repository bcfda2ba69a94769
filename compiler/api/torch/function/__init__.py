"""`opc.torch.function`: an opc function as an operator of PyTorch's.

`operators.py` derives what each of PyTorch's transforms needs, and `autograd.py` hands that to
them. A call on tensors with no memory becomes a node of a graph: by `dynamo.py` under
`torch.compile`, and otherwise by `export.py`.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy

from opc.compiler.api.jit import jit
from opc.compiler.api.torch import threads
from opc.compiler.api.torch.function import autograd, dynamo, export
from opc.compiler.api.torch.function.operators import Operator
from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.interpreter import follow
from opc.runtime import tree
from opc.runtime.errors import TraceError
from opc.runtime.foreign.torch import is_transformed


def function(
    fn: Callable[..., Any] | None = None, *, static: Iterable[str] = ()
) -> Callable[..., Any]:
    """Makes `fn`, jitted or not, a differentiable function of tensors, with `opc.vjp` as backward.

    It saves only the arguments, and a copy of what the function reads from outside or draws, and
    recomputes the rest. It works under `torch.func`, `torch.compile` and `torch.export`. `static`
    is as for `opc.jit`. Without `fn`, gives a decorator.
    """
    if fn is None:
        return functools.partial(function, static=static)
    operator = Operator(jit(fn, static=static))  # type: ignore[arg-type]

    def call(*args: Any, **kwargs: Any) -> Any:
        return _call(fn, operator, args, kwargs)

    # Dynamo keeps what it compiles with the code, and only so many for each.
    call.__code__ = call.__code__.replace(co_name=operator.name)
    wrapper: Any = functools.update_wrapper(call, fn, updated=())
    wrapper._opc_inlines = weakref.ref(wrapper)  # A trace goes straight to what it wraps.
    return wrapper  # type: ignore[no-any-return]


def _call(fn: Any, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return dynamo.call(operator, args, kwargs)
    if context.current():
        return follow.call(fn, *args, **kwargs)
    if torch._C._is_tracing():
        raise TraceError(f"torch.jit.trace cannot record {operator.name}; use torch.export")
    is_traced = export.is_tracing()
    if is_traced or autograd.is_transforming() or torch.is_grad_enabled():
        arguments, bound = operator.bind(
            args, kwargs, lambda x: is_traced or x.requires_grad or is_transformed(x)
        )
        arguments = operator.with_fake_state(arguments) if is_traced else arguments
        tensors = [x for _, x in tree.leaves(arguments) if isinstance(x, torch.Tensor)]
        if tensors and (is_traced or autograd.is_followed(tensors)):
            runner = export.Snapshots() if is_traced else autograd.Eager()
            return tree.closed(autograd.apply(*operator.call(arguments, bound), runner))
    with threads.borrowed():
        return operator.jitted._call_with(args, kwargs, None, None)


# Dynamo traces into it, but after a graph break leaves it alone, with all that it calls.
set_code_exec_strategy(_call.__code__, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
