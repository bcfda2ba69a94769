"""What a jitted function keeps: its specialisations, and the programs that they share."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from opc.compiler import driver
from opc.compiler.api import user_passes
from opc.compiler.frontends.python import inputs
from opc.compiler.frontends.python.constants import Constants
from opc.compiler.frontends.python.context import Input
from opc.compiler.frontends.python.function import Scripted, Traced, trace_function
from opc.compiler.frontends.python.interpreter.attempts import Choices
from opc.compiler.frontends.python.interpreter.entry import Invocation
from opc.runtime import tree
from opc.runtime.calls.arguments import is_data
from opc.runtime.calls.convention import Reference, with_optional
from opc.runtime.calls.program import Program
from opc.runtime.calls.script import Keys
from opc.runtime.errors import DTypeError, TraceError
from opc.runtime.system import forks
from opc.runtime.targets import Target
from opc.runtime.tree import Path
from opc.runtime.types import registry

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

_MOST_ITEMS, _DEEPEST = 1000, 8
"""Of a list or a dict whose outline is worth keeping. It may hold itself, or be a long log."""


@dataclass(eq=False)
class Specialization:
    program: Program
    built: Program
    """The first of those with the same code."""
    scripted: Scripted
    kinds: dict[Path, Hashable]
    """What it is specialised on for each argument, besides what its own checks cover."""
    choices: Choices
    history: inputs.History
    """With these, a trace makes the same steps again."""
    watchers: list[weakref.ref[Any]] = field(default_factory=list)

    @property
    def keys(self) -> Keys:
        return self.scripted.assembled.script.keys


class Builds:
    """Traces that differ only in their scripts come to the same graph, which is compiled once."""

    def __init__(self, keeps: int = 0) -> None:
        """It `keeps` that many programs for functions that are yet to be made."""
        self.constants, self.lock = Constants(), forks.Lock()
        self._programs = weakref.WeakValueDictionary[Hashable, Program]()
        self._kept = deque[Program](maxlen=keeps)

    def build(self, traced: Traced, target: Target) -> Program:
        graph = driver.graph_of(traced, target, may_call_numpy=True)
        key = (
            graph.text,
            target,
            registry.generation,
            graph.functions,
            *map(id, graph.constants.values()),
        )
        if (program := self._programs.get(key)) is None:
            bare = replace(traced, convention=replace(traced.convention, fixed={}, results=None))
            program = self._programs[key] = driver.build(bare, target, graph)
            self._kept.append(program)
        return program


class Part(Program):
    """The compiled part of a function that has a script. To run or store it takes a snapshot."""

    _take_snapshot: Callable[[], Program]

    @forks.cached_property
    def _snapshot(self) -> Program:
        return self._take_snapshot()

    def workspace_size(self, *args: Any, **kwargs: Any) -> int:
        return self._snapshot.workspace_size(*args, **kwargs)

    def save(self, path: str | PathLike[str]) -> None:
        self._snapshot.save(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._snapshot.__reduce__()

    def _route(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None, *_: Any) -> tuple[Any]:
        return (self._snapshot(*args, **(kwargs or {})),)

    def _call_foreign(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None, *_: Any) -> Any:
        return self._route(args, kwargs)[0]


def program_of(built: Program, traced: Traced, snapshot: Callable[[], Program] | None) -> Program:
    parts = built._interface, built._executable, built._graph, traced.convention, built._compiled
    if snapshot is None:
        return Program(*parts)
    part = Part(*parts)
    part._take_snapshot = snapshot
    return part


@dataclass(frozen=True)
class _Weak:
    reference: Callable[[], Any]


class Snapshot:
    """Compiles a call's function as a Program. It keeps none of its arrays and objects alive."""

    def __init__(
        self, invocation: Invocation, passes: Sequence[ModulePass], target: Target
    ) -> None:
        def outline_of(path: Path, leaf: Any) -> Any:
            if type(leaf) is Reference:
                return _outline(path, leaf.value, is_static=path[0] in invocation.static)
            return invocation.inputs.get(path, leaf)

        arguments = tree.map_leaves(outline_of, invocation.arguments)
        self._outline = replace(invocation, arguments=arguments, inputs={})
        self._passes, self._target = passes, target

    def __call__(self) -> Program:
        invocation = _recalled(self._outline)
        traced = user_passes.apply(self._passes, trace_function(invocation))
        convention = with_optional(traced.convention, invocation.static | {"self", "cls"})
        return driver.build(replace(traced, convention=convention), self._target)


def _outline(path: Path, value: Any, *, is_static: bool) -> Any:
    if (
        isinstance(value, tuple | list | dict)
        and len(value) <= _MOST_ITEMS
        and len(path) < _DEEPEST
    ):
        item = functools.partial(_outline, is_static=is_static)
        with contextlib.suppress(TypeError):  # A subclass may not be made from its items.
            return tree.map_leaves(item, value, path, is_leaf=lambda x: x is not value)
    if is_data(value) and not is_static:
        with contextlib.suppress(DTypeError):
            return inputs.from_example(path, inputs.names_for([path])[path], value)
    if type(value) in (type(None), bool, int, float, complex, str):
        return value
    try:
        return _Weak(weakref.ref(value))
    except TypeError:
        return _Weak(lambda: None)


def _recalled(kept: Invocation) -> Invocation:
    def recall(path: Path, leaf: Any) -> Any:
        if type(leaf) is _Weak and (leaf := leaf.reference()) is None:
            raise TraceError(
                f"this program was made for one value of {tree.show(path)}, which it does not "
                "keep; use opc.compile to get a Program that stands alone"
            )
        return leaf

    arguments = tree.map_leaves(recall, kept.arguments)
    given = {path: x for path, x in tree.leaves(arguments) if type(x) is Input}
    return replace(kept, arguments=arguments, inputs=given)
