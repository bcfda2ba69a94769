"""Reads functions whose annotations name what only a type checker imports.

From Python 3.14, asking for a function's signature or annotations evaluates them.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations


def signature(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        return inspect.signature(
            function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
        )
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def with_forward_references(function: FunctionType) -> FunctionType:
    """A copy whose annotations can be read."""
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    for name in ("name", "qualname", "module", "doc", "defaults", "kwdefaults", "dict"):
        setattr(copy, f"__{name}__", getattr(function, f"__{name}__"))
    if sys.version_info >= (3, 14):
        copy.__annotations__ = get_annotations(function, format=Format.FORWARDREF)
    else:
        copy.__annotations__ = function.__annotations__
    return copy
