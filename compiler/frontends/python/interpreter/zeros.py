"""Leaves a large result to `np.zeros` if the function writes little or nothing into it.

The system clears a page only when it is first touched, so NumPy pays for no other.
"""

from __future__ import annotations

import math

import numpy as np
from xdsl.ir import SSAValue

from opc.compiler.frontends.python.interpreter import returned_views
from opc.compiler.frontends.python.interpreter.recorder import Register
from opc.compiler.frontends.python.interpreter.values import session
from opc.dialects.builder import Value
from opc.dialects.elementwise import CastOp
from opc.dialects.expr import dense_strides, dot, product
from opc.dialects.indexed import ScatterOp
from opc.dialects.sources import FullOp
from opc.dialects.views import UpdateSliceOp, ViewOp

LARGE = 128 << 10
"""Bytes. No allocator maps fresh pages for less."""

_PAGE = 4096
_FAULT = 4
"""A fresh page costs about this many times as much as clearing one from the pool."""

_Update = UpdateSliceOp | ScatterOp


def from_numpy(value: Value) -> Register | None:
    """The step that gives this result, unless the program had better make it."""
    s, root, updates = session(), value.ssa, list[_Update]()
    budget = s.trace.likely(product(value.shape)) * value.dtype.size
    if budget < LARGE or value.dtype.is_custom or s.trace.varies(*value.shape):
        return None
    while budget > 0 and isinstance(op := root.owner, _Update):
        root, budget = op.operands[0], budget - _FAULT * _touched(op)
        updates.append(op)
    # A call that raises may be put back to its start, which no large update can be.
    if budget <= 0 or not _is_zero(root) or (updates and s.control.may_raise):
        return None
    with s.recorder.adding(is_late=not updates):
        made = s.recorder.derive(np.zeros, returned_views.shape_of(value.shape), value.dtype.numpy)
    if updates:
        binding = s.parameters.add_fresh(made, "zeros", updates[0].array)
        updates[-1].operands[0], binding.value.place.latest = binding.argument, value
    return made


def _is_zero(value: SSAValue) -> bool:
    while isinstance(op := value.owner, ViewOp | CastOp) and not op.inputs[0].dtype.is_custom:
        value = op.operands[0]
    return isinstance(op, FullOp) and not any(op.scalar().tobytes())


def _touched(update: _Update) -> int:
    """A bound on the bytes in the pages that it writes."""
    likely, size = session().trace.likely, update.array.dtype.size
    if isinstance(update, ScatterOp):
        last = max(update.axes.data) + 1
        runs, run = (likely(product(x)) for x in (update.walked[:last], update.walked[last:]))
        return runs * (run * size + _PAGE)
    lengths, steps = update.inputs[1].shape, update.step.data
    reach = [(n - 1) * abs(step) for n, step in zip(lengths, steps, strict=True)]
    strides = dense_strides(update.array.shape, size)
    return min(
        math.prod(map(likely, lengths[:axis])) * (likely(dot(reach[axis:], strides[axis:])) + _PAGE)
        for axis in range(len(lengths) + 1)
    )
