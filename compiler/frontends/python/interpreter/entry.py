"""How a call enters the interpreter: its function and its arguments become values."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opc.compiler.frontends.python.constants import Constants
from opc.compiler.frontends.python.context import Input
from opc.compiler.frontends.python.interpreter import (
    arrays,
    heap,
    objects,
    values,
)
from opc.compiler.frontends.python.interpreter.overlap import Buffer
from opc.compiler.frontends.python.interpreter.recorder import Register
from opc.compiler.frontends.python.interpreter.session import Session
from opc.compiler.frontends.python.interpreter.values import ATOMS, Proxy, has_type
from opc.compiler.frontends.python.tracer import Tracer
from opc.runtime import foreign, tree
from opc.runtime.calls.convention import Reference, invoke
from opc.runtime.calls.script import Action
from opc.runtime.errors import TraceError
from opc.runtime.foreign.library import ANY
from opc.runtime.tree import Path


@dataclass(frozen=True)
class Invocation:
    function: Callable[..., Any]
    signature: inspect.Signature
    arguments: dict[str, Any]
    inputs: Mapping[Path, Input]
    """Describes the leaves of `arguments` that are data."""
    constants: Constants = field(default_factory=Constants)
    keywords: frozenset[str] = frozenset()
    static: frozenset[str] = frozenset()


def enter(s: Session, invocation: Invocation) -> Any:
    """Runs the function, and gives what it returns."""
    arguments = _arguments(s, invocation)
    before = dict(tree.leaves(arguments))
    function = functools.partial(values.call, _callee(s, invocation.function))
    returned = invoke(function, invocation.signature, arguments, invocation.keywords)
    if s.refusal:
        raise s.refusal
    s.control.iterators.finish()
    s.check_argument_containers()
    if not s.attempts.may_take_references:
        _refuse_lost_items(before, arguments, returned)
    return returned


def _callee(s: Session, function: Any) -> Any:
    """The jitted function itself. Unlike what it calls, it is the same on each call."""
    if type(function) is types.MethodType:
        return types.MethodType(_callee(s, function.__func__), _callee(s, function.__self__))
    if values.is_routine(function) or values.is_opcs(function):
        return function
    if has_type(function, types.FunctionType | type):
        return heap.constant(function)
    return heap.observe(s.recorder.act(Action.COPY_OF, function), "self")


def _arguments(s: Session, invocation: Invocation) -> dict[str, Any]:
    found: dict[Path, Any] = {}
    for path, leaf in tree.leaves(invocation.arguments):
        if type(leaf) is Reference:
            found[path] = s.recorder.root(leaf.value)
        elif path in invocation.inputs:
            found[path] = s.recorder.root(
                np.asarray(leaf) if isinstance(leaf, np.generic) else leaf
            )
    for path in invocation.inputs:
        found[path] = _data(s, found[path], tree.show(path))
    arguments = {name: _argument(s, x, (name,), found) for name, x in invocation.arguments.items()}
    for name, parameter in invocation.signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:  # That dict is the call's own.
            s.argument_containers.pop(id(arguments.get(name)), None)
    return arguments


def _argument(s: Session, value: Any, path: Path, found: Mapping[Path, Any]) -> Any:
    if path in found:
        is_object = type(value) is Reference
        return heap.observe(found[path], tree.show(path)) if is_object else found[path]
    if isinstance(value, dict):
        fields = {heap.held(key): _argument(s, x, (*path, key), found) for key, x in value.items()}
        if type(value) is tree.Fields:
            return objects.new_instance(value.kind, fields)
        return s.copy_of_argument(tree.like(value, fields))
    if isinstance(value, tuple | list):
        items = (_argument(s, x, (*path, k), found) for k, x in enumerate(value))
        made = getattr(type(value), "_make", type(value))(items)
        return made if isinstance(value, tuple) else s.copy_of_argument(made)
    if s.is_snapshot and not has_type(value, ATOMS):
        return heap.observe(s.recorder.root(value), tree.show(path))
    return heap.adopt(value)


def _data(s: Session, root: Register, source: str) -> Any:
    value = s.parameters.bind_argument(root, source)
    if type(value) is not Tracer or s.is_snapshot:
        return value
    proxy = Proxy(root.example, root, source, is_fresh=False)
    if not value.place.is_scalar:
        s.overlap.buffers.append(buffer := Buffer(root, source))
        value = Tracer(s.trace, arrays.place_of_twin(buffer) or value.place)
        buffer.place = value.place
        s.heap.proxies.setdefault(id(root.example), proxy)
    proxy.replacement, s.origins[id(value)] = value, proxy
    return value


def library_of(s: Session, invocation: Invocation) -> Any:
    """That of the arrays which are an argument's fields or items, as they would be if nested."""
    names = invocation.arguments.keys() - invocation.static - {"self", "cls"}
    for proxy in s.borrowed.values():
        if proxy.source.partition(".")[0].partition("[")[0] in names:
            return foreign.library_of(proxy.example)
    return ANY


def _refuse_lost_items(before: Mapping[Path, Any], arguments: Any, returned: Any) -> None:
    """The function has copies of the lists and dicts, so the caller sees only what it returns."""
    kept, after = set(map(id, values.leaves(returned))), dict(tree.leaves(arguments))
    kept.update(id(leaf) for _, leaf in tree.leaves(returned))
    changed = [p for p, x in after.items() if before.get(p, p) is not x and id(x) not in kept]
    for path in changed or [p for p in before if p not in after]:
        raise TraceError(
            f"the function changes {tree.show(path)}, but here it has only a copy of its caller's "
            "list or dict; return the new item, update an array with [...] =, or use opc.jit"
        )
