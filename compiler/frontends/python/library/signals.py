"""Sliding windows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import array, trace
from opc.dialects.builder import Value
from opc.dialects.expr import at_least
from opc.runtime.errors import ShapeError, TraceError


def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: Any = False, writeable: Any = False
) -> Value:
    name, t = "sliding_window_view", trace()
    if writeable:
        raise TraceError(f"{name} does not trace with writeable=True; assign to slices instead")
    value, widths = array(x), operands.shape(window_shape, name)
    given = range(value.rank) if axis is None else operands.listed(axis)
    axes = [operands.axis(k, value.rank, name) for k in given]
    if len(axes) != len(widths):
        raise ShapeError(f"{name}: window_shape has {len(widths)} sizes, for {len(axes)} axes")
    problem = f"a window of {t.show(widths)} does not fit in an array of {t.show(value.shape)}"
    for k, width in zip(axes, widths, strict=True):
        t.require(at_least(value.shape[k], width), name, problem)
        value = value.windows(k, value.shape[k] - width + 1, width)
    return value


VIEWS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.lib.stride_tricks.sliding_window_view: sliding_window_view
}
