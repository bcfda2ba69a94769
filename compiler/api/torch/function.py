"""`opc.torch.function`: an opc function as an operator that PyTorch's autograd can go through."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from opc.compiler.api import gradients
from opc.compiler.api.jit import Jitted, jit
from opc.compiler.api.torch import threads
from opc.compiler.frontends.python import context, tape
from opc.compiler.frontends.python.function import title_of
from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.tracer import Tracer
from opc.runtime import tree
from opc.runtime.calls.convention import invoke
from opc.runtime.calls.script import Record
from opc.runtime.errors import DTypeError, TraceError
from opc.runtime.system import forks
from opc.runtime.tree import Path

_CLASS, _ITSELF = "opc's class", "opc_itself"
"""These mark a dict that stands for a record, and a namespace that holds a caller's own object."""


def function(
    fn: Callable[..., Any] | None = None, *, static: Iterable[str] = ()
) -> Callable[..., Any]:
    """Makes `fn`, jitted or not, a differentiable function of tensors, with `opc.vjp` as backward.

    It saves only the arguments, and a copy of what the function reads from outside or draws, and
    recomputes the rest. `static` is as for `opc.jit`. Without `fn`, gives a decorator.
    """
    if fn is None:
        return functools.partial(function, static=static)
    operator = _Differentiable(jit(fn, static=static))  # type: ignore[arg-type]

    @functools.wraps(fn, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return follow.call(fn, *args, **kwargs) if context.current() else operator(args, kwargs)

    wrapper = torch.compiler.disable(call)  # type: ignore[no-untyped-call]
    wrapper._opc_inlines = weakref.ref(wrapper)  # A trace goes straight to what it wraps.
    return wrapper  # type: ignore[no-any-return]


def _needs_gradient(nested: Any) -> bool:
    return any(getattr(x, "requires_grad", False) for _, x in tree.leaves(nested))


def _prepared(value: Any) -> Any:
    """An argument with its tensors as leaves. What has none for autograd stays the caller's own."""
    if tree.is_record(value):
        fields = {name: _prepared(x) for name, x in tree.fields_of(value).items()}
        return {_CLASS: type(value), **fields} if _needs_gradient(fields) else value
    if not isinstance(value, tuple | list | dict):
        return value
    made = tree.map_leaves(lambda _, x: _prepared(x), value, is_leaf=lambda x: x is not value)
    has_tensors = any(isinstance(x, torch.Tensor) for _, x in tree.leaves(made))
    return made if has_tensors or isinstance(value, tuple) else SimpleNamespace(**{_ITSELF: value})


def _restored(value: Any) -> Any:
    """Undoes `_prepared`, inside a trace."""
    if hasattr(follow.real(value), _ITSELF):
        return follow.call(getattr, value, _ITSELF)
    if not isinstance(value, tuple | list | dict):
        return value
    made = tree.map_leaves(lambda _, x: _restored(x), value, is_leaf=lambda x: x is not value)
    if isinstance(made, dict) and _CLASS in made:
        return follow.closed(tree.Fields(follow.real(made.pop(_CLASS)), made))
    return made


class _Differentiable:
    def __init__(self, jitted: Jitted) -> None:
        self.jitted, self.name = jitted, title_of(jitted.__wrapped__)

    def __call__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], record: Record | None = None
    ) -> Any:
        """A backward pass has the `record` of its forward pass."""
        before = threads.borrow()
        try:
            return self._call(args, kwargs, record)
        finally:
            threads.give_back(before)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], record: Record | None) -> Any:
        call, static = self.jitted._bind(args, kwargs), self.jitted._static | {"self", "cls"}
        is_own = self.jitted._options.owns_arguments
        arguments = (
            {
                name: x if is_own or name in static or name == self._keywords else _prepared(x)
                for name, x in call.arguments.items()
            }
            if torch.is_grad_enabled()
            else {}
        )
        if not _needs_gradient(arguments):
            return self.jitted._call_with(args, kwargs, record, None)
        if call.out is not None:
            raise DTypeError(f"{self.name}: out= cannot be differentiated; use what it returns")
        tensors = {p: x for p, x in tree.leaves(arguments) if isinstance(x, torch.Tensor)}
        # Autograd keeps the tensors, and notices if they change. Nothing would notice for an array.
        others = tree.map_leaves(
            lambda path, x: None if path in tensors else x.copy() if type(x) is np.ndarray else x,
            arguments,
        )
        nested: list[Any] = []
        saved = _Invocation(self, others, tuple(tensors), self.jitted._keywords(call), record)
        found = iter(_Node.apply(saved, nested, *tensors.values()))  # type: ignore[no-untyped-call]
        return tree.closed(
            tree.map_leaves(
                lambda _, y: next(found) if isinstance(y, torch.Tensor) else y, nested.pop()
            )
        )

    @property
    def _keywords(self) -> str | None:
        parameters = self.jitted._signature.parameters.values()
        return next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)

    def _run(self, given: dict[str, Any], keywords: frozenset[str]) -> Any:
        is_own = self.jitted._options.owns_arguments
        arguments = given if is_own else {name: _restored(x) for name, x in given.items()}
        before = dict(tree.leaves(follow.own(arguments)))
        values = {path: x.value.ssa for path, x in before.items() if isinstance(x, Tracer)}
        function = functools.partial(follow.call, self.jitted.__wrapped__)
        result = invoke(function, self.jitted._signature, arguments, keywords)
        after = dict(tree.leaves(follow.own(arguments)))
        for path in before | after:
            is_updated = path in values and before[path].value.ssa is not values[path]
            if is_updated or before.get(path, path) is not after.get(path, self):
                raise TraceError(
                    f"{self.name} updates {tree.show(path)} in place, which autograd cannot "
                    "follow; work on its .copy(), and return that"
                )
        return result

    def _compiled(
        self, traced: Callable[..., Any], name: str, *static: str, **options: bool
    ) -> Jitted:
        traced.__name__, jitted = name, self.jitted
        options |= {"owns_arguments": True}
        return Jitted(traced, jitted._target, frozenset(static), passes=jitted._passes, **options)

    @forks.cached_property
    def forward(self) -> Jitted:
        def forward(data: dict[str, Any], fixed: dict[str, Any], keywords: frozenset[str]) -> Any:
            with tape.differentiating():
                result = self._run(data | fixed, keywords)
            # Autograd takes each result for a new tensor.
            copy = lambda _, y: y.copy() if isinstance(y, Tracer) else y  # noqa: E731
            return follow.closed(tree.map_leaves(copy, follow.opened(result, every_record=False)))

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
                with follow.repeating():
                    result = self._run(arguments | fixed, keywords)
                results = dict(tree.leaves(follow.opened(result, every_record=False)))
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
    record: Record | None

    def split(self, tensors: Iterable[torch.Tensor]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments that are data, and those that are static."""
        data = tree.map_leaves(dict(zip(self.paths, tensors, strict=True)).get, self.others)
        static = self.operator.jitted._static
        return data, {name: data.pop(name) for name in list(data) if name in static}


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Invocation, nested: list[Any], *tensors: torch.Tensor) -> Any:
        record = gradients.saving_record(call.record)
        with torch.enable_grad():
            # So that a captured parameter, whose gradient would be lost, is an error.
            data, fixed = call.split(x.detach().resolve_conj() for x in tensors)
            result = call.operator.forward._call_with(
                (data, fixed, call.keywords), {}, record, None
            )
        nested.append(tree.opened(result))
        results = {p: y for p, y in tree.leaves(nested[0]) if isinstance(y, torch.Tensor)}
        ctx.call, ctx.results, ctx.record = call, tuple(results), record.saved
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return tuple(results.values())

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> Any:
        call: _Invocation = ctx.call
        needed = zip(call.paths, ctx.needs_input_grad[2:], strict=True)
        wanted = tuple(path for path, is_needed in needed if is_needed)
        # Some operators, such as sgn, give zeros that have no memory.
        pairs = zip(ctx.results, grads, strict=True)
        given = {path: g for path, g in pairs if g is not None and not g._is_zerotensor()}
        args = (
            *call.split(ctx.saved_tensors),
            call.keywords,
            wanted,
            [g.resolve_conj() for g in given.values()],
            tuple(given),
        )
        found = call.operator.backward(args, {}, ctx.record.copy())
        return None, None, *map(dict(zip(wanted, found, strict=True)).get, call.paths)
