"""The NumPy functions that trace, each under NumPy's own signature."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python import library, operands
from opc.compiler.frontends.python.computed import size
from opc.compiler.frontends.python.library import filtering
from opc.compiler.frontends.python.memory import Stored
from opc.compiler.frontends.python.operands import array
from opc.compiler.frontends.python.operations import (
    arithmetic,
    creation,
    indexing,
    manipulation,
    matmuls,
    reductions,
    selection,
    updates,
    vectors,
)
from opc.compiler.frontends.python.operations.numpy_reductions import REDUCTIONS, refuse_out
from opc.compiler.frontends.python.scalars import Symbolic
from opc.dialects.builder import Value
from opc.dialects.expr import product
from opc.runtime.errors import ShapeError, TraceError
from opc.runtime.types import dtypes


def _only(function: str, keyword: str, value: Any, *allowed: Any) -> None:
    if value not in allowed:
        raise TraceError(
            f"np.{function} does not trace with {keyword}={value!r}; use {allowed[0]!r}"
        )


def _reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Value:
    _only("reshape", "order", order, "C", "F")
    if order == "C":
        return manipulation.reshape(a, shape)
    return manipulation.permute_dims(
        manipulation.reshape(manipulation.permute_dims(a), operands.listed(shape)[::-1])
    )


def _ravel(a: Any, order: str = "C") -> Value:
    if order in ("K", "A"):
        order = _memory_order(a, order)
    _only("ravel", "order", order, "C", "F")
    return _reshape(a, -1, order)


def _memory_order(a: Any, asked: str) -> str:
    if array(a).rank < 2:
        return "C"
    if isinstance(a, Stored):
        if a.place.is_contiguous():
            return "C"
        if (view := a.place.view(manipulation.permute_dims(a))) and view.is_contiguous():
            return "F"
    raise TraceError(
        f"ravel and flatten with order={asked!r} follow an array's layout in memory, and this "
        "one is not known to be contiguous; use 'C' or 'F'"
    )


def _joined(join: Callable[..., Value]) -> Callable[..., Value]:
    def function(*args: Any, dtype: Any = None, **kwargs: Any) -> Value:
        joined = join(*args, **kwargs)
        return (
            joined
            if dtype is None
            else operands.same_kind("a join", joined, dtypes.from_numpy(dtype))
        )

    return function


def _stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Value:
    return _joined(manipulation.stack)(arrays, axis, dtype=dtype)


def _hstack(tup: Any) -> Value:
    values = [manipulation.at_least_rank(x, 1) for x in manipulation.pieces(tup, "hstack")]
    return manipulation.concat(values, min(values[0].rank - 1, 1))


def _column_stack(tup: Any) -> Value:
    values = manipulation.pieces(tup, "column_stack")
    return manipulation.concat(
        [x if x.rank > 1 else manipulation.reshape(x, (-1, 1)) for x in values], 1
    )


def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return filtering.nonzero(condition)
    if len(choices) != 2:
        raise ShapeError("where: give both choices, or neither")
    return arithmetic.where(condition, *choices)


def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Value:
    return arithmetic.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Value:
    _only("nan_to_num", "copy", copy, True)
    return arithmetic.nan_to_num(x, nan, posinf, neginf)


def _filled(number: int) -> Callable[..., Value]:
    def function(shape: Any, dtype: Any = None, order: str = "C", device: None = None) -> Value:
        return creation.full(shape, number, float if dtype is None else dtype)

    return function


def _filled_like(number: int) -> Callable[..., Value]:
    def function(
        a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
    ) -> Value:
        return creation.full_like(a, number, dtype, shape)

    return function


def _size(a: Any, axis: Any = None) -> Any:
    value = array(a)
    axes = operands.axes(axis, value.rank, "size")
    return size(operands.trace(), product(value.shape[k] for k in axes))


def _result_type(*items: Any) -> Any:
    zeros: dict[type, Any] = {float: 0.0, complex: 0j}
    items = tuple(zeros.get(x.__class__, 0) if isinstance(x, Symbolic) else x for x in items)
    return np.result_type(*(x.dtype if isinstance(x, operands.TracedArray) else x for x in items))


def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Value:
    refuse_out("take", out)
    return selection.take(a, indices, axis, mode)


def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
    *,
    device: None = None,
) -> Any:
    points, step = creation.linspace(start, stop, num, endpoint, dtype)
    points = manipulation.moveaxis(points, 0, axis) if axis else points
    return (points, step) if retstep else points


def _meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: str = "xy") -> Any:
    _only("meshgrid", "copy", copy, True)
    return creation.meshgrid(xi, indexing, sparse)


VIEWS: dict[Callable[..., Any], Callable[..., Any]] = {
    **library.VIEWS,
    np.reshape: _reshape,
    np.ravel: _ravel,
    np.transpose: lambda a, axes=None: manipulation.permute_dims(a, axes),
    np.matrix_transpose: lambda x: manipulation.swapaxes(x, -1, -2),
    np.linalg.matrix_transpose: lambda x, /: manipulation.swapaxes(x, -1, -2),
    np.diagonal: lambda a, offset=0, axis1=0, axis2=1: selection.diagonal(a, offset, axis1, axis2),
    np.swapaxes: lambda a, axis1, axis2: manipulation.swapaxes(a, axis1, axis2),
    np.moveaxis: lambda a, source, destination: manipulation.moveaxis(a, source, destination),
    np.flip: lambda m, axis=None: manipulation.flip(m, axis),
    np.flipud: lambda m: manipulation.flip(m, 0),
    np.fliplr: lambda m: manipulation.flip(m, 1),
    np.squeeze: lambda a, axis=None: manipulation.squeeze(a, axis),
    np.expand_dims: lambda a, axis: manipulation.expand_dims(a, axis),
    np.atleast_1d: lambda a: manipulation.at_least_rank(a, 1),
    np.atleast_2d: lambda a: manipulation.at_least_rank(a, 2),
    np.broadcast_to: lambda array, shape: manipulation.broadcast_to(array, shape),
    np.broadcast_arrays: manipulation.broadcast_arrays,
    np.split: lambda ary, indices_or_sections, axis=0: manipulation.split(
        ary, indices_or_sections, axis
    ),
    np.array_split: lambda ary, indices_or_sections, axis=0: manipulation.split(
        ary, indices_or_sections, axis, evenly=False
    ),
    np.vsplit: lambda ary, indices_or_sections: manipulation.split(ary, indices_or_sections, 0),
    np.hsplit: lambda ary, indices_or_sections: manipulation.split(
        ary, indices_or_sections, min(array(ary).rank - 1, 1)
    ),
    np.unstack: lambda x, axis=0: manipulation.unstack(x, axis),
    np.real: lambda val: indexing.getitem(val, ...).real,
    np.asarray: lambda a, dtype=None: creation.asarray(a, dtype),
    np.diff: lambda a, n=1, axis=-1, prepend=None, append=None: selection.diff(
        a, n, axis, prepend, append
    ),
}
"""Those whose result can share memory with their argument, as `diff`'s does at order 0."""

FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.concatenate: _joined(lambda arrays, axis=0: manipulation.concat(arrays, axis)),
    np.stack: _stack,
    np.vstack: _joined(
        lambda tup: manipulation.concat(
            [manipulation.at_least_rank(x, 2) for x in manipulation.pieces(tup, "vstack")]
        )
    ),
    np.hstack: _joined(_hstack),
    np.column_stack: _column_stack,
    np.append: lambda arr, values, axis=None: manipulation.concat(
        [array(arr), array(values)], axis
    ),
    np.roll: lambda a, shift, axis=None: manipulation.roll(a, shift, axis),
    np.where: _where,
    np.select: lambda condlist, choicelist, default=0: arithmetic.select(
        condlist, choicelist, default
    ),
    np.isclose: arithmetic.isclose,
    np.clip: _clip,
    np.round: lambda a, decimals=0: arithmetic.round_(a, decimals),
    np.around: lambda a, decimals=0: arithmetic.round_(a, decimals),
    np.nan_to_num: _nan_to_num,
    np.isposinf: lambda x: arithmetic.apply("equal", operands.real(x, "isposinf"), np.inf),
    np.isneginf: lambda x: arithmetic.apply("equal", operands.real(x, "isneginf"), -np.inf),
    np.fix: lambda x: arithmetic.apply("trunc", x),
    np.imag: lambda val: arithmetic.imag(val),
    np.astype: lambda x, dtype, order="K", *, copy=True: arithmetic.astype(x, dtype),
    np.copyto: updates.copyto,
    np.copy: lambda a, order="K": array(a),
    np.array: lambda object, dtype=None: creation.asarray(object, dtype),
    np.arange: creation.arange,
    np.zeros: _filled(0),
    np.empty: _filled(0),
    np.ones: _filled(1),
    np.full: lambda shape, fill_value, dtype=None, order="C", device=None: creation.full(
        shape, fill_value, dtype
    ),
    np.zeros_like: _filled_like(0),
    np.empty_like: _filled_like(0),
    np.ones_like: _filled_like(1),
    np.full_like: lambda a, fill_value, dtype=None, order="K", *, shape=None: creation.full_like(
        a, fill_value, dtype, shape
    ),
    **REDUCTIONS,
    **library.FUNCTIONS,
    np.take: _take,
    np.repeat: lambda a, repeats, axis=None: selection.repeat(a, repeats, axis),
    np.tile: lambda A, reps: selection.tile(A, reps),
    np.tril: lambda m, k=0: selection.triangle("tril", m, k),
    np.triu: lambda m, k=0: selection.triangle("triu", m, k),
    np.bincount: selection.bincount,
    np.outer: lambda a, b: vectors.outer(a, b),
    np.dot: lambda a, b: matmuls.dot(a, b),
    np.inner: lambda a, b, /: matmuls.inner(a, b),
    np.vdot: lambda a, b, /: matmuls.vdot(a, b),
    np.tensordot: lambda a, b, axes=2: matmuls.tensordot(a, b, axes),
    np.linalg.tensordot: lambda x1, x2, /, *, axes=2: matmuls.tensordot(x1, x2, axes),
    np.linalg.matmul: lambda x1, x2, /: matmuls.matmul(x1, x2),
    np.trace: lambda a, offset=0, axis1=0, axis2=1, dtype=None: reductions.reduce(
        "sum", selection.diagonal(a, offset, axis1, axis2), -1, dtype
    ),
    np.linspace: _linspace,
    np.meshgrid: _meshgrid,
    np.eye: lambda N, M=None, k=0, dtype=None, order="C", device=None: creation.eye(N, M, k, dtype),
    np.identity: lambda n, dtype=None: creation.eye(n, dtype=dtype),
    np.take_along_axis: lambda arr, indices, axis=-1: selection.take_along_axis(arr, indices, axis),
    np.shape: lambda a: manipulation.shape_of(a),
    np.ndim: lambda a: array(a).rank,
    np.size: _size,
    np.result_type: _result_type,
    np.iscomplexobj: lambda x: operands.array(x).dtype.numpy.kind == "c",
    np.isrealobj: lambda x: operands.array(x).dtype.numpy.kind != "c",
}
