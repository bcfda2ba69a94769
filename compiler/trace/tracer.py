"""The object that a traced function sees in place of each array."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from opc.compiler.trace import context, indexing, manipulation, operands
from opc.compiler.trace.context import Trace, owned
from opc.compiler.trace.numpy_functions import FUNCTIONS, VIEWS
from opc.compiler.trace.operands import Traced
from opc.compiler.trace.scalars import Symbolic, size
from opc.compiler.trace.ufuncs import ufunc_function
from opc.dialects.builder import Value
from opc.dialects.expr import product
from opc.runtime import dtypes, tree
from opc.runtime.errors import DTypeError, TraceError


def record(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls one of the tracing functions for the user's line, and wraps the arrays it gives."""
    trace = context.current()
    if trace is None:
        leaves = (leaf for _, leaf in tree.leaves((args, kwargs)))
        trace = owned(next(x._trace for x in leaves if isinstance(x, Tracer | Symbolic)))
    trace.builder.location = context.user_location()
    result = function(*args, **kwargs)
    return tree.map_leaves(lambda _, x: Tracer(trace, x) if isinstance(x, Value) else x, result)


def record_view(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Like `record`, where NumPy's result would share memory with the argument."""
    result = record(function, *args, **kwargs)
    for _, leaf in tree.leaves((args, kwargs, result)):
        if isinstance(leaf, Tracer):
            leaf._is_shared = True
    return result


def assign(out: Any, result: Tracer, operation: str) -> Tracer:
    """`out[...] = result`, as for a ufunc's `out=`."""
    if not isinstance(out, Tracer) or out._is_shared:
        raise TraceError(
            f"{operation} cannot update an argument, a view or a NumPy array in place; "
            "write y = y + z in place of y += z, and return the new value"
        )
    source, target = result.value.dtype, out.value.dtype
    if "buif".index(source.kind) > "buif".index(target.kind):
        raise DTypeError(
            f"{operation} gives {source}, which cannot be stored in {target}; use astype"
        )
    out._value = manipulation.spread(result.value.promote(target), out.value.shape, operation)
    return out


def _apply_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    name = f"np.{ufunc.__name__}" + ("" if method == "__call__" else f".{method}")
    function = ufunc_function(ufunc, method) or _unsupported(name)
    if method in ("reduce", "accumulate") or ufunc is np.vecdot:
        result = record(function, *inputs, **{k: v for k, v in kwargs.items() if k != "out"})
        return assign(kwargs["out"][0], result, name) if "out" in kwargs else result
    if unknown := kwargs.keys() - {"out", "dtype"}:
        raise TraceError(f"{name} does not trace with {min(unknown)}=; use np.where and astype")
    if kwargs.get("dtype") is not None:
        inputs = [record(_in_dtype, x, kwargs["dtype"]) for x in inputs]
    result = record(function, *inputs)
    if "out" not in kwargs:
        return result
    if ufunc.nout == 1:
        return assign(kwargs["out"][0], result, name)
    return tuple(
        x if out is None else assign(out, x, name)
        for out, x in zip(kwargs["out"], result, strict=True)
    )


def _in_dtype(x: Any, dtype: Any) -> Value:
    return operands.as_dtype(operands.operand(x), dtypes.from_numpy(dtype))


Symbolic.apply_ufunc = _apply_ufunc


def _unsupported(name: str) -> NoReturn:
    raise TraceError(
        f"{name} does not trace; call it outside the jitted function, "
        "or write it with the functions that docs/functions.md lists"
    )


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self.__array_function__(
        function, (), (self, *args), kwargs
    )


class Tracer(Traced, NDArrayOperatorsMixin):
    """An array of which only the dtype and the shape are known."""

    __slots__ = ("_is_shared", "_trace", "_value")

    def __init__(self, trace: Trace, value: Value, *, is_shared: bool = False) -> None:
        self._trace = trace
        self._value = value
        self._is_shared = is_shared

    @property
    def value(self) -> Value:
        owned(self._trace)
        return self._value

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype.numpy

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(size(self._trace, length) for length in self._value.shape)

    @property
    def ndim(self) -> int:
        return self._value.rank

    @property
    def size(self) -> Any:
        return size(self._trace, product(self._value.shape))

    @property
    def itemsize(self) -> int:
        return self._value.dtype.size

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    device = "cpu"
    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))
    real = property(_method(np.real))
    imag = property(_method(np.imag))
    astype = _method(np.astype)
    clip = _method(np.clip)
    copy = __copy__ = _method(np.copy)
    ravel = _method(np.ravel)
    round = _method(np.round)
    squeeze = _method(np.squeeze)
    swapaxes = _method(np.swapaxes)
    sum = _method(np.sum)
    prod = _method(np.prod)
    min = _method(np.min)
    max = _method(np.max)
    mean = _method(np.mean)
    var = _method(np.var)
    std = _method(np.std)
    any = _method(np.any)
    all = _method(np.all)
    argmin = _method(np.argmin)
    argmax = _method(np.argmax)
    cumsum = _method(np.cumsum)
    cumprod = _method(np.cumprod)
    take = _method(np.take)
    repeat = _method(np.repeat)

    def conj(self) -> Any:
        return self.copy()

    conjugate = conj

    def flatten(self, order: str = "C") -> Any:
        return record(VIEWS[np.ravel], self, order)

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return _method(np.reshape)(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return _method(np.transpose)(self, axes[0] if len(axes) == 1 else axes or None)

    def __pow__(self, exponent: Any) -> Any:
        # NumPy's operator takes this short cut, which for bools has another dtype.
        is_square = type(exponent) is int and exponent == 2
        return np.square(self) if is_square else np.power(self, exponent)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return _apply_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        name = f"{function.__module__.replace('numpy', 'np', 1)}.{function.__name__}"
        traced = VIEWS.get(function) or FUNCTIONS.get(function) or _unsupported(name)
        try:
            inspect.signature(traced).bind(*args, **kwargs)
        except TypeError as error:
            raise TraceError(f"{name} does not trace with these arguments: {error}") from None
        return (record_view if function in VIEWS else record)(traced, *args, **kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        return importlib.import_module("opc")

    def __getitem__(self, key: Any) -> Any:
        return record_view(indexing.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TraceError(
            "assigning to part of an array does not trace; use opc.where or opc.concat"
        )

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("an array with no axes has no len()")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "Python cannot branch on an array's values while it is traced; use "
            "opc.where(mask, a, b) for if, opc.maximum for max, and & | ~ for and, or, not"
        )

    def _no_number(self, *args: Any) -> NoReturn:
        raise TraceError(
            "an array has no values while it is traced, so it cannot become a number or a list; "
            "keep it an array, and use np or opc functions in place of math's"
        )

    __int__ = __float__ = __complex__ = __index__ = item = tolist = __contains__ = _no_number

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError(
            "a traced array cannot become a NumPy array, as in np.asarray(x), np.array([x, y]) or "
            "assigning into np.zeros(n); use x itself, opc.asarray, np.stack, np.zeros_like, "
            "like=x or opc.zeros"
        )

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise _MissingAttribute(
                f"an array's .{name} does not trace; use it outside the jitted function, "
                "or write it with the functions that docs/functions.md lists"
            )
        raise AttributeError(f"an array has no attribute {name!r}")

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy()

    def __repr__(self) -> str:
        return f"<traced {self._value.dtype} array of shape {self._trace.show(self._value.shape)}>"


class _MissingAttribute(TraceError, AttributeError):
    """An AttributeError too, so that `hasattr` works."""
