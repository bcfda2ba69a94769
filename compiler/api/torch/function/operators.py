"""A function of tensors, and its gradient, tangent and batch, each of which is one too."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake

from opc.compiler.api.jit import Jitted
from opc.compiler.api.transforms.batching import vmap
from opc.compiler.api.transforms.forward import jvp
from opc.compiler.api.transforms.pullbacks import vjp
from opc.compiler.frontends.python.function import title_of
from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.tracer import Tracer
from opc.compiler.frontends.python.transforms import tape
from opc.runtime import tree
from opc.runtime.calls import convention
from opc.runtime.errors import DTypeError, TraceError
from opc.runtime.system import forks
from opc.runtime.tree import Path

_CLASS, _ITSELF = "opc's class", "opc_itself"
"""These mark a dict that stands for a record, and a namespace that holds a caller's own object."""

SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool

Arguments = dict[str, Any]
Tensors = Sequence[torch.Tensor]
TensorType = tuple[Sequence[Any], torch.dtype]


def _prepared(
    value: Any, is_wanted: Callable[[torch.Tensor], bool], around: Sequence[int] = ()
) -> Any:
    """An argument with its tensors as leaves. What has none that is wanted stays the caller's."""
    if isinstance(value, (torch.Tensor, *SYMBOLS)) or id(value) in around:
        return value

    def prepared(x: Any) -> Any:
        return _prepared(x, is_wanted, (*around, id(value)))

    if tree.is_record(value):
        fields = {name: prepared(x) for name, x in tree.fields_of(value).items()}
        is_opened = any(map(is_wanted, tensors_in(fields).values()))
        return {_CLASS: type(value), **fields} if is_opened else value
    if not isinstance(value, tuple | list | dict):
        return value
    made = tree.map_leaves(lambda _, x: prepared(x), value, is_leaf=lambda x: x is not value)
    is_opened = isinstance(value, tuple) or bool(tensors_in(made))
    return made if is_opened else SimpleNamespace(**{_ITSELF: value})


def _is_fake_state(x: torch.Tensor) -> bool:
    return is_fake(x) and not (x.requires_grad and torch.is_grad_enabled())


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


def tensors_in(nested: Any) -> dict[Path, torch.Tensor]:
    return {path: x for path, x in tree.leaves(nested) if isinstance(x, torch.Tensor)}


def placed(nested: Any, paths: Iterable[Path], values: Iterable[Any]) -> Any:
    """With these in place of some of its leaves."""
    return tree.map_leaves(dict(zip(paths, values, strict=True)).get, nested)


@dataclass(frozen=True)
class Call:
    """All of a call but its tensors."""

    operator: Operator
    others: Arguments
    """The arguments, with None at each of `paths`, where the tensors go."""
    paths: tuple[Path, ...]
    keywords: frozenset[str]
    types: Sequence[TensorType] | None = None
    """Those of the results, if these are known to be a list of tensors."""

    def arguments(self, tensors: Iterable[Any]) -> Arguments:
        """For the operator's `forward`, and the first for what is derived from it."""
        data, static = placed(self.others, self.paths, tensors), self.operator.jitted._static
        fixed = {name: data.pop(name) for name in list(data) if name in static}
        return {"data": data, "fixed": fixed, "keywords": self.keywords}

    def backward(
        self, tensors: Tensors, wanted: Sequence[bool], grads: Mapping[Path, torch.Tensor]
    ) -> tuple[Call, Tensors]:
        """The call that takes these results' gradients to those of the wanted tensors."""
        chosen = {p: x for p, x, flag in zip(self.paths, tensors, wanted, strict=True) if flag}
        more = {"inputs": tuple(chosen), "outputs": tuple(grads), "seeds": list(grads.values())}
        types = [(x.shape, x.dtype) for x in chosen.values()]
        return self.operator.backward.call(self.arguments(tensors) | more, types=types)

    def tangent(
        self,
        tensors: Tensors,
        tangents: Sequence[torch.Tensor | None],
        results: Mapping[Path, TensorType],
    ) -> tuple[Call, Tensors]:
        """The call that gives these results' tangents."""
        given = {p: x for p, x in zip(self.paths, tangents, strict=True) if x is not None}
        more = {"inputs": tuple(given), "outputs": tuple(results), "seeds": list(given.values())}
        types = list(results.values())
        return self.operator.tangent.call(self.arguments(tensors) | more, types=types)

    def batched(
        self, tensors: Tensors, axes: Sequence[int | None], size: int
    ) -> tuple[Call, Tensors]:
        """The call whose tensors have a batch along these axes, and its results along the first."""
        mapped = {p: axis for p, axis in zip(self.paths, axes, strict=True) if axis is not None}
        more = {"inputs": tuple(mapped), "axes": tuple(mapped.values())}
        types = self.types and [((size, *shape), dtype) for shape, dtype in self.types]
        return self.operator.batched.call(self.arguments(tensors) | more, types=types)


class Operator:
    def __init__(self, jitted: Jitted) -> None:
        self.jitted, self.name = jitted, title_of(jitted.__wrapped__)
        parameters = jitted._signature.parameters.values()
        rest = (p.name for p in parameters if p.kind is p.VAR_KEYWORD)
        self._left_whole = jitted._static.union(["self", "cls"], rest)
        self.is_method = next(iter(jitted._signature.parameters), None) in ("self", "cls")
        self.sites: list[object] = []
        """Its calls in PyTorch's graphs."""

    def bind(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        is_wanted: Callable[[torch.Tensor], bool],
    ) -> tuple[Arguments, convention.Call]:
        """A record becomes its fields, if a tensor among them is wanted."""
        bound = self.jitted._bind(args, kwargs)
        given = bound.arguments.items()
        return {k: x if k in self._left_whole else _prepared(x, is_wanted) for k, x in given}, bound

    def with_fake_state(self, arguments: Arguments) -> Arguments:
        """`torch.export` makes a module's tensors fake, so its method takes them as arguments."""
        if "self" in self.jitted._static or not tree.is_record(arguments.get("self")):
            return arguments
        return arguments | {"self": _prepared(arguments["self"], _is_fake_state)}

    def call(
        self,
        arguments: Arguments,
        bound: convention.Call | None = None,
        types: Sequence[TensorType] | None = None,
    ) -> tuple[Call, Tensors]:
        if bound and bound.out is not None:
            raise DTypeError(f"{self.name}: out= cannot be differentiated; use what it returns")
        tensors = tensors_in(arguments)
        # Autograd keeps the tensors, and notices if they change. Nothing would notice for an array.
        others = tree.map_leaves(
            lambda path, x: None if path in tensors else x.copy() if type(x) is np.ndarray else x,
            arguments,
        )
        keywords = self.jitted._keywords(bound) if bound else frozenset()
        return Call(self, others, tuple(tensors), keywords, types), list(tensors.values())

    # What follows is traced.

    def _run(self, given: Arguments, keywords: frozenset[str]) -> Any:
        is_own = self.jitted._options.owns_arguments
        arguments = given if is_own else {name: _restored(x) for name, x in given.items()}
        before = dict(tree.leaves(follow.own(arguments)))
        values = {path: x.value.ssa for path, x in before.items() if isinstance(x, Tracer)}
        function = functools.partial(follow.call, self.jitted.__wrapped__)
        result = convention.invoke(function, self.jitted._signature, arguments, keywords)
        after = dict(tree.leaves(follow.own(arguments)))
        for path in before | after:
            is_updated = path in values and before[path].value.ssa is not values[path]
            if is_updated or before.get(path, path) is not after.get(path, self):
                raise TraceError(
                    f"{self.name} updates {tree.show(path)} in place, which autograd cannot "
                    "follow; work on its .copy(), and return that"
                )
        return follow.opened(result, every_record=False)

    def _compiled(
        self, traced: Callable[..., Any], name: str, *static: str, **options: bool
    ) -> Jitted:
        traced.__name__, jitted = name, self.jitted
        names, options = (
            frozenset(["fixed", "keywords", *static]),
            {"owns_arguments": True} | options,
        )
        return Jitted(traced, jitted._target, names, passes=jitted._passes, **options)

    def _forward(self, **options: bool) -> Jitted:
        def forward(data: Arguments, fixed: Arguments, keywords: frozenset[str]) -> Any:
            with tape.differentiating():
                result = self._run(data | fixed, keywords)
            # Autograd takes each result for a new tensor.
            copy = lambda _, y: y.copy() if isinstance(y, Tracer) else y  # noqa: E731
            return follow.closed(tree.map_leaves(copy, result))

        return self._compiled(forward, self.name, **options)

    @forks.cached_property
    def forward(self) -> Jitted:
        return self._forward()

    @forks.cached_property
    def in_graph(self) -> Jitted:
        """As `forward`, but each array among its results is a new tensor, and none is an object."""
        return self._forward(gives_new_arrays=True)

    def _derivative(self, name: str, differentiate: Callable[..., Any]) -> Operator:
        """Of the results at `outputs` in the tensors at `inputs`, by running the function again."""

        def derivative(
            data: Arguments,
            fixed: Arguments,
            keywords: frozenset[str],
            inputs: Sequence[Path],
            outputs: Sequence[Path],
            seeds: Any,
        ) -> Any:
            def chosen(*primals: Any) -> list[Any]:
                with follow.repeating():
                    result = self._run(placed(data, inputs, primals) | fixed, keywords)
                results = dict(tree.leaves(result))
                return [results[path] for path in outputs]

            leaves = dict(tree.leaves(data))
            return list(differentiate(chosen, [leaves[path] for path in inputs], seeds))

        return Operator(self._compiled(derivative, f"{name}_{self.name}", "inputs", "outputs"))

    @forks.cached_property
    def backward(self) -> Operator:
        return self._derivative("pullback", lambda f, xs, grads: vjp(f, *xs)[1](grads))

    @forks.cached_property
    def tangent(self) -> Operator:
        return self._derivative("jvp", lambda f, xs, tangents: jvp(f, xs, tangents)[1])

    @forks.cached_property
    def batched(self) -> Operator:
        def batched(
            data: Arguments,
            fixed: Arguments,
            keywords: frozenset[str],
            inputs: Sequence[Path],
            axes: Sequence[int],
        ) -> Any:
            result: Any = None
            arrays: dict[Path, Tracer] = {}

            def member(*values: Any) -> list[Tracer]:
                nonlocal result, arrays
                result = self._run(placed(data, inputs, values) | fixed, keywords)
                arrays = {path: y for path, y in tree.leaves(result) if isinstance(y, Tracer)}
                return list(arrays.values())

            member.__name__, leaves = self.name, dict(tree.leaves(data))
            stacked = vmap(member, axes)(*(leaves[path] for path in inputs))
            return follow.closed(placed(result, arrays, stacked))

        return Operator(self._compiled(batched, f"vmap_{self.name}", "inputs", "axes"))
