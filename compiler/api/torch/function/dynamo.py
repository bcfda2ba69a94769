"""Takes a call from the code that Dynamo traces into its graph, and the results back.

Only tensors and numbers can cross. All else crosses in an outline, which is a tree of constants.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import OrderedDict
from collections.abc import Iterator
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from opc.compiler.api.torch.function import autograd, export, hazards
from opc.compiler.api.torch.function.compiled import Compiled
from opc.compiler.api.torch.function.examples import specialised
from opc.compiler.api.torch.function.operators import SYMBOLS, Operator, tensors_in
from opc.runtime import tree
from opc.runtime.errors import Error, TraceError

Outline = tuple[Any, ...]
"""A kind, and then what that needs: for a container, its class, its keys and their outlines."""

_LEAVES = torch.Tensor, np.ndarray, int, float, *SYMBOLS

_returned: list[Outline] = []
_classes: dict[str, Any] = {}
"""Those of results. Dynamo can call a class only if it can guard it, as it can a global."""


def call(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Dynamo traces this function, `_outline` and `_filled`."""
    leaves: list[Any] = []
    own = (("kept", _keep(args[0])),) if operator.is_method and args else ()
    others = tuple(_outline(x, leaves) for x in args[len(own) :])
    named = tuple((name, _outline(x, leaves)) for name, x in kwargs.items())
    results = _in_graph(_keep(operator), own + others, named, *leaves)
    return _filled(_last_returned(), results)


def _outline(value: Any, leaves: list[Any]) -> Outline:
    if isinstance(value, _LEAVES):
        leaves.append(torch.as_tensor(value) if isinstance(value, np.ndarray) else value)
        return ("leaf",)
    if callable(value):
        is_closure = isinstance(value, FunctionType) and (value.__closure__ or value.__defaults__)
        if is_closure or isinstance(value, (MethodType, functools.partial)):
            # Dynamo would not tell it from another with the same code.
            torch._dynamo.graph_break("an opc.torch.function is given a closure or a method")
        return "kept", _keep(value)
    items: dict[Any, Any]
    if isinstance(value, (tuple, list)):
        kind, items = "sequence", dict(enumerate(value))
    elif isinstance(value, dict):
        if type(value) not in (dict, OrderedDict):
            torch._dynamo.graph_break("an opc.torch.function is given a subclass of dict")
        kind, items = "dict", value
    elif not (isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(value)):
        return "kept", _keep(value)
    elif hasattr(value, "__dict__"):
        kind, items = "record", vars(value)
    else:
        fields = dataclasses.fields(value)  # type: ignore[arg-type]
        kind, items = "record", {x.name: getattr(value, x.name) for x in fields}
    children = tuple(_outline(x, leaves) for x in items.values())
    return kind, _keep(type(value)), tuple(items), children


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep(value: Any) -> int:
    """Dynamo guards that later calls have the same one."""
    return hazards.keep(value)


def _built(outline: Outline, leaves: Iterator[Any], is_argument: bool = True) -> Any:
    match outline:
        case ("leaf",):
            return next(leaves) if is_argument else specialised(next(leaves))
        case "kept", key:
            return hazards.kept(key)
    kind, key, names, children = outline
    cls = hazards.kept(key)
    items = [_built(x, leaves, is_argument and cls is tuple) for x in children]
    if kind == "sequence":
        return getattr(cls, "_make", cls)(items)
    fields = dict(zip(names, items, strict=True))
    return cls(fields) if kind == "dict" else tree.filled(tree.new_record(cls), **fields)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _in_graph(
    key: int, given: tuple[Outline, ...], named: tuple[tuple[str, Outline], ...], *leaves: Any
) -> tuple[torch.Tensor, ...]:
    """Dynamo runs it on fake tensors, and so do most backends."""
    operator, rest = hazards.kept(key), iter(leaves)
    args, kwargs = [_built(x, rest) for x in given], {name: _built(x, rest) for name, x in named}
    is_dynamo = hazards.is_in_dynamo()
    runner = export.Snapshots() if torch.compiler.is_exporting() and not is_dynamo else Compiled()
    try:
        # An object that is kept stays whole, since its tensors are not the graph's.
        bound = operator.bind(args, kwargs, lambda x: any(x is leaf for leaf in leaves))
        call, tensors = operator.call(*bound)
        if not tensors:
            raise TraceError(f"{operator.name} is given no tensor")
        nested = autograd.apply(call, tensors, runner)
    except Error as error:
        if is_dynamo:
            hazards.break_graph(operator.name, str(error))
        raise
    if is_dynamo:
        _returned[:] = [_result_outline(nested, iter(range(len(tensors_in(nested)))))]
    return tuple(tensors_in(nested).values())


def _result_outline(value: Any, positions: Iterator[int]) -> Outline:
    if isinstance(value, torch.Tensor):
        return "leaf", next(positions)
    if not isinstance(value, tuple | list | dict):
        return "constant", value
    kind, items = (
        ("dict", value) if isinstance(value, dict) else ("sequence", dict(enumerate(value)))
    )
    kind, cls = ("record", value.kind) if type(value) is tree.Fields else (kind, type(value))
    _classes[key := str(id(cls))] = cls
    return kind, key, tuple(items), tuple(_result_outline(x, positions) for x in items.values())


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _last_returned() -> Outline:
    return _returned.pop()


def _filled(outline: Outline, results: tuple[torch.Tensor, ...]) -> Any:
    if outline[0] == "leaf":
        return results[outline[1]]
    if outline[0] == "constant":
        return outline[1]
    kind, key, names, children = outline
    cls, items = _classes[key], [_filled(x, results) for x in children]
    if kind == "sequence":
        return cls(*items) if hasattr(cls, "_make") else cls(items)
    if kind == "dict":
        return cls(zip(names, items, strict=True))
    record = SimpleNamespace() if cls is SimpleNamespace else object.__new__(cls)
    for name, item in zip(names, items, strict=True):
        object.__setattr__(record, name, item)
    return record
