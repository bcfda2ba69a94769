"""`opc.torch.function`: an opc function as an operator that PyTorch's autograd can go through."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from opc.compiler.api import gradients
from opc.compiler.api.jit import Jitted, check_compile_time, is_receiver, jit
from opc.compiler.api.torch import threads
from opc.compiler.frontends.python import captured, context, operands
from opc.compiler.frontends.python.captured import Watch
from opc.compiler.frontends.python.function import title_of
from opc.compiler.frontends.python.tracer import Tracer
from opc.runtime import foreign, tree
from opc.runtime.calls.arguments import is_data
from opc.runtime.calls.convention import Call, invoke
from opc.runtime.errors import DTypeError, TraceError
from opc.runtime.system import forks
from opc.runtime.tree import Path


def function(
    fn: Callable[..., Any] | None = None, *, static: Iterable[str] = ()
) -> Callable[..., Any]:
    """Makes `fn`, jitted or not, a differentiable function of tensors, with `opc.vjp` as backward.

    Only the arguments are saved for that, and it recomputes what it needs from them. `static` is as
    for `opc.jit`. Without `fn`, gives a decorator.
    """
    if fn is None:
        return functools.partial(function, static=static)
    operator = _Differentiable(jit(fn, static=static))  # type: ignore[arg-type]

    @functools.wraps(fn, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return fn(*args, **kwargs) if context.current() else operator(*args, **kwargs)

    return torch.compiler.disable(call)  # type: ignore[no-any-return,no-untyped-call]


class _Differentiable:
    def __init__(self, jitted: Jitted) -> None:
        self.jitted, self.name = jitted, title_of(jitted.__wrapped__)
        self.variables = [watch[:2] for watch in captured.watches(jitted.__wrapped__)]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        before = threads.borrow()
        try:
            return self._call(args, kwargs)
        finally:
            threads.give_back(before)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = self.jitted._bind(args, kwargs)
        self._check_arguments(call)
        tensors = {p: x for p, x in tree.leaves(call.arguments) if isinstance(x, torch.Tensor)}
        if not torch.is_grad_enabled() or not any(x.requires_grad for x in tensors.values()):
            return self.jitted(*args, **kwargs)
        if call.out is not None:
            raise DTypeError(f"{self.name}: out= cannot be differentiated; use what it returns")
        # Autograd keeps the tensors, and notices if they change. Nothing would notice for an array.
        others = tree.map_leaves(
            lambda path, x: None if path in tensors else x.copy() if type(x) is np.ndarray else x,
            call.arguments,
        )
        nested: list[Any] = []
        saved = _Invocation(self, others, tuple(tensors), self.jitted._keywords(call))
        found = iter(_Node.apply(saved, nested, *tensors.values()))  # type: ignore[no-untyped-call]
        return tree.map_leaves(
            lambda _, y: next(found) if isinstance(y, torch.Tensor) else y, nested.pop()
        )

    def _check_arguments(self, call: Call) -> None:
        """Here, and not in a pass, where each argument has another name."""
        static = self.jitted._static
        for path, leaf in tree.leaves(call.arguments):
            if path[0] not in static and (is_data(leaf) or foreign.is_foreign(leaf)):
                continue
            if is_receiver(path, leaf):
                raise DTypeError(
                    f"{self.name} is a method, and autograd cannot see its object's tensors; "
                    "make it a plain function, and pass them as arguments"
                )
            check_compile_time(path, leaf, is_declared=path[0] in static)

    def _run(self, arguments: dict[str, Any], keywords: frozenset[str]) -> Any:
        arrays = [(p, x, x.value.ssa) for p, x in tree.leaves(arguments) if isinstance(x, Tracer)]
        operands.trace().watch(captured.watches(self.jitted))
        result = invoke(self.jitted.__wrapped__, self.jitted._signature, arguments, keywords)
        for path, x, before in arrays:
            if x.value.ssa is not before:
                raise TraceError(
                    f"{self.name} updates {tree.show(path)} in place, which autograd cannot "
                    "follow; work on its .copy(), and return that"
                )
        return result

    def _compiled(self, traced: Callable[..., Any], name: str, *static: str) -> Jitted:
        traced.__name__, jitted = name, self.jitted
        return Jitted(traced, jitted._target, frozenset(static), passes=jitted._passes)

    @forks.cached_property
    def forward(self) -> Jitted:
        def forward(data: dict[str, Any], fixed: dict[str, Any], keywords: frozenset[str]) -> Any:
            return self._run(data | fixed, keywords)

        return self._compiled(forward, self.name, "fixed", "keywords")

    @forks.cached_property
    def backward(self) -> _Differentiable:
        """An operator too, for gradients of gradients."""

        def backward(
            data: dict[str, Any],
            fixed: dict[str, Any],
            keywords: frozenset[str],
            wanted: Any,
            grads: Any,
            given: Any,
        ) -> Any:
            def outputs(*primals: Any) -> list[Any]:
                arguments = tree.map_leaves(dict(zip(wanted, primals, strict=True)).get, data)
                results = dict(tree.leaves(self._run(arguments | fixed, keywords)))
                return [results[path] for path in given]

            leaves = dict(tree.leaves(data))
            return gradients.vjp(outputs, *(leaves[path] for path in wanted))[1](grads)

        name = f"pullback_{self.name}"
        return _Differentiable(
            self._compiled(backward, name, "fixed", "keywords", "wanted", "given")
        )


class _Invocation(NamedTuple):
    operator: _Differentiable
    others: dict[str, Any]
    """The arguments, with None at each of `paths`, where the tensors go."""
    paths: tuple[Path, ...]
    keywords: frozenset[str]

    def split(self, tensors: Iterable[torch.Tensor]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments that are data, and those that are static."""
        data = tree.map_leaves(dict(zip(self.paths, tensors, strict=True)).get, self.others)
        static = self.operator.jitted._static
        return data, {name: data.pop(name) for name in list(data) if name in static}


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Invocation, nested: list[Any], *tensors: torch.Tensor) -> Any:
        with torch.enable_grad():
            # So that a captured parameter, whose gradient would be lost, is an error.
            data, fixed = call.split(x.detach() for x in tensors)
            nested.append(call.operator.forward(data, fixed, call.keywords))
        results = {p: y for p, y in tree.leaves(nested[0]) if isinstance(y, torch.Tensor)}
        ctx.call, ctx.results = call, tuple(results)
        ctx.watches = [Watch.of(*variable) for variable in call.operator.variables]
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return tuple(results.values())

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> Any:
        call: _Invocation = ctx.call
        for watch in ctx.watches:
            if not watch.is_unchanged():
                raise TraceError(
                    f"the variable {watch.name} was rebound between the forward and backward "
                    f"passes of {call.operator.name}; pass it as an argument"
                )
        needed = zip(call.paths, ctx.needs_input_grad[2:], strict=True)
        wanted = tuple(path for path, is_needed in needed if is_needed)
        # Some operators, such as sgn, give zeros that have no memory.
        pairs = zip(ctx.results, grads, strict=True)
        given = {path: g for path, g in pairs if g is not None and not g._is_zerotensor()}
        data, fixed = call.split(ctx.saved_tensors)
        found = call.operator.backward(
            data, fixed, call.keywords, wanted, [*given.values()], tuple(given)
        )
        return None, None, *map(dict(zip(wanted, found, strict=True)).get, call.paths)
