"""The object that a traced function sees in place of each array."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from opc.compiler.frontends.python import context, operands, orders
from opc.compiler.frontends.python.computed import size
from opc.compiler.frontends.python.context import Trace, owned
from opc.compiler.frontends.python.dispatch.numpy_functions import FUNCTIONS, VIEWS
from opc.compiler.frontends.python.dispatch.ufuncs import MATMULS, ufunc_function
from opc.compiler.frontends.python.locations import user_location
from opc.compiler.frontends.python.memory import Place, Stored, keeps_c_order
from opc.compiler.frontends.python.operations import (
    arithmetic,
    einsum,
    indexing,
    reinterpreting,
    updates,
)
from opc.compiler.frontends.python.operations.masks import Masked
from opc.compiler.frontends.python.scalars import Symbolic, is_known_to_be
from opc.dialects.builder import Value
from opc.dialects.expr import product
from opc.runtime import limits, tree
from opc.runtime.errors import DeviceError, DTypeError, TraceError
from opc.runtime.types import byte_order, dtypes

_MAKE_ARRAYS: tuple[Callable[..., Any], ...] = (
    *(np.array, np.copy, np.where, np.select, np.full, np.full_like),
    *(np.zeros, np.zeros_like, np.ones, np.ones_like, np.empty, np.empty_like),
    *(np.cov, np.cross, np.block, np.pad, np.resize),
)
"""The NumPy functions that give a 0-d array where the others give a scalar."""

_WIDEN_TO_OUT: tuple[Callable[..., Any], ...] = (
    *(np.sum, np.prod, np.mean, np.trace),
    *(np.cumsum, np.cumprod, np.cumulative_sum, np.cumulative_prod),
    *(np.nansum, np.nanprod, np.nanmean, np.nancumsum, np.nancumprod),
)
"""Those that compute in a dtype as wide as that of `out=`."""

_BROADCAST_TO_OUT: tuple[Callable[..., Any], ...] = (np.clip, np.round, np.around)
"""Those that NumPy builds on a ufunc. The others need an `out=` of the result's own shape."""


def _call(function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> tuple[Trace, Any]:
    trace = context.current()
    if trace is None:
        leaves = (leaf for _, leaf in tree.leaves((args, kwargs)))
        trace = owned(next(x._trace for x in leaves if isinstance(x, Tracer | Symbolic)))
    trace.builder.location = user_location()
    return trace, function(*args, **kwargs)


def _wrapped(trace: Trace, result: Any, given: Any, *, is_scalar: bool) -> Any:
    """The values in `result`, as new arrays that were made from `given`."""
    in_order = all(keeps_c_order(leaf) for _, leaf in tree.leaves(given))

    def wrap(_: tree.Path, x: Any) -> Any:
        if isinstance(x, Value):
            return Tracer(trace, Place(x, in_order=in_order, is_scalar=is_scalar))
        return x

    return tree.map_leaves(wrap, result)


def record(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls one of the tracing functions for the user's line, and wraps the arrays it gives."""
    return _wrapped(*_call(function, args, kwargs), (args, kwargs), is_scalar=True)


def record_array(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Like `record`, where NumPy's result is an array even if it has no axes."""
    return _wrapped(*_call(function, args, kwargs), (args, kwargs), is_scalar=False)


def record_view(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Like `record`, where NumPy's result would share memory with the argument."""
    trace, result = _call(function, args, kwargs)
    given = [*args, *kwargs.values()]
    is_ravel = function is VIEWS[np.ravel]
    is_paired = function.__name__ in ("broadcast_arrays", "ix_")

    def wrap(path: tree.Path, x: Any) -> Any:
        source = given[int(str(path[0])) if is_paired else 0]
        if isinstance(x, Value) and isinstance(source, Tracer):
            # The pieces of an unstacked vector are scalars.
            if not x.rank and (source._place.is_scalar or (path and not is_paired)):
                return Tracer(trace, x)
            shares = not (source._place.is_scalar or kwargs.get("copy"))
            if shares and (place := source._place.view(x, is_ravel=is_ravel)):
                if kwargs.get("copy") is False:
                    place.refuse_copy()
                return Tracer(trace, place)
        made = _wrapped(trace, x, given, is_scalar=False)
        if function is VIEWS[np.broadcast_to]:  # Of a scalar, which has no views.
            made._place.read_only = True
        return made

    return tree.map_leaves(wrap, result)


def assign(out: Any, result: Any, operation: str, where: Any = True) -> Any:
    """`out[...] = result`, as for a ufunc's `out=`."""
    record(updates.store, out, result, operation, where)
    return out


def deliver(out: Any, result: Any, operation: str) -> Any:
    """The result, or `out` holding it, for a function that does not broadcast to its `out=`."""
    if out is None:
        return result
    record(updates.require_out_shape, out, result, operation)
    return assign(out, result, operation)


def record_einsum(*args: Any, out: Any = None, dtype: Any = None, **options: Any) -> Any:
    """Where NumPy's einsum only picks and reorders elements, its result is a view."""
    if unknown := options.keys() - {"optimize"}:
        raise TraceError(f"np.einsum does not trace with {min(unknown)}=; use dtype= and astype")
    _, source, *others = einsum.with_subscripts(args)
    if out is not None and dtype is None:
        dtype = record(updates.accumulator_dtype, out, [source, *others])
    trace, value = _call(einsum.einsum, args, {"dtype": dtype})
    view = source.place.view(value) if isinstance(source, Tracer) and value.rank else None
    place = view or Place(value, in_order=False, is_scalar=True)
    return deliver(out, Tracer(trace, place), "einsum")


def apply_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    prefix = "np." if getattr(np, ufunc.__name__, None) is ufunc else ""
    name = prefix + ufunc.__name__ + ("" if method == "__call__" else f".{method}")
    function = ufunc_function(ufunc, "__call__" if method == "at" else method) or _unsupported(name)
    if method == "at":
        return record(updates.at, ufunc, function, *inputs)
    if method in ("reduce", "accumulate") or ufunc in MATMULS:
        (out,) = kwargs.get("out", [None])
        if out is not None:  # First, since NumPy's own `@=` also passes keywords that do not trace.
            record(updates.place_of, out, name)
        options = {k: v for k, v in _given(kwargs).items() if k != "out"}
        if out is not None and ufunc not in MATMULS and options.get("dtype") is None:
            options["dtype"] = record(updates.accumulator_dtype, out, inputs)
        result = record(function, *inputs, **options)
        if ufunc not in MATMULS and "where" not in options:
            orders.follow_reduction(result, inputs[0], options.get("axis", 0))
        return deliver(out, result, name)
    outs = kwargs.get("out", (None,) * ufunc.nout)
    known = {"out", "dtype"} | (set() if any(out is None for out in outs) else {"where"})
    if unknown := kwargs.keys() - known:
        raise TraceError(f"{name} does not trace with {min(unknown)}=; use np.where and astype")
    given = inputs
    if kwargs.get("dtype") is not None:
        inputs = record(_in_dtype, name, inputs, dtypes.from_numpy(kwargs["dtype"]), ufunc)
    result = record(function, *inputs)
    found = result if ufunc.nout > 1 else [result]
    for x in found if method == "__call__" else ():
        orders.follow(x, given)
    if kwargs.get("dtype") is not None:
        if found[0].dtype != (wanted := dtypes.from_numpy(kwargs["dtype"])).numpy:
            raise DTypeError(f"{name} cannot give {wanted}; convert its result with astype")
    results = tuple(
        x if out is None else assign(out, x, name, kwargs.get("where", True))
        for out, x in zip(outs, found, strict=True)
    )
    return results if ufunc.nout > 1 else results[0]


def apply_function(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Traces one of NumPy's functions."""
    name = f"{function.__module__.replace('numpy', 'np', 1)}.{function.__name__}"
    if function is np.einsum:
        return record_einsum(*args, **kwargs)
    traced = VIEWS.get(function) or FUNCTIONS.get(function) or _unsupported(name)
    kwargs = _given(kwargs)
    out = kwargs.pop("out", None)
    try:
        bound = inspect.signature(traced).bind(*args, **kwargs)
    except TypeError as error:
        raise TraceError(f"{name} does not trace with these arguments: {error}") from None
    bound.arguments = _given(bound.arguments)
    first = bound.args[0] if bound.args and isinstance(bound.args[0], Tracer) else None
    if function is np.real and first is not None and first.value.dtype.is_custom:
        return record(arithmetic.real, first)
    if function in (np.real, np.imag) and first is not None and first.value.dtype.is_complex:
        return record_view(arithmetic.real if function is np.real else arithmetic.imag, first)
    if function in VIEWS:
        result = record_view(traced, *bound.args, **bound.kwargs)
        if function is np.diff and not bound.arguments.keys() & {"prepend", "append"}:
            orders.follow(result, bound.args)
        return result
    if function is np.astype and first is not None and not kwargs.get("copy", True):
        wanted = bound.args[1]
        is_swapped = byte_order.is_swapped_dtype(wanted)
        if (dtypes.from_numpy(wanted), is_swapped) == (first.value.dtype, first.place.is_swapped):
            first.place.round()
            return first
    if out is not None and function in _WIDEN_TO_OUT and bound.arguments.get("dtype") is None:
        bound.arguments["dtype"] = record(updates.accumulator_dtype, out, bound.args[:1])
    is_scalar = first is not None and first.place.is_scalar
    is_array = function in _MAKE_ARRAYS or (function is np.astype and not is_scalar)
    result = (record_array if is_array else record)(traced, *bound.args, **bound.kwargs)
    orders.follow_function(result, function, bound.arguments)
    if out is not None and function in _BROADCAST_TO_OUT:
        return assign(out, result, name)
    return deliver(out, result, name)


def _in_dtype(
    name: str, inputs: Sequence[Any], dtype: dtypes.DType, ufunc: np.ufunc
) -> Sequence[Any]:
    """A ufunc's `dtype=` is that of its result, which says nothing of a comparison's inputs."""
    if all(loop.endswith(("?", "O")) for loop in ufunc.types):
        if dtype is not dtypes.BOOL:
            raise DTypeError(f"{name} gives bool, not {dtype}; convert its result with astype")
        return inputs
    return [operands.same_kind(name, operands.operand(x), dtype) for x in inputs]


def _given(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Less those that hold NumPy's mark of an omitted argument, which wrappers pass on."""
    omitted = vars(np)["_NoValue"]
    return {name: value for name, value in arguments.items() if value is not omitted}


def _unsupported(name: str) -> NoReturn:
    raise TraceError(
        f"{name} does not trace; call it outside the jitted function or through opc.external, "
        "or write it with the functions that docs/functions.md lists"
    )


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return apply_function(function, args, kwargs)

    method.__name__ = function.__name__
    return method


def _in_place(name: str) -> Callable[..., Any]:
    """A scalar declines `+=`, so that Python binds the name to a new one."""
    update = getattr(NDArrayOperatorsMixin, f"__i{name}__")
    return lambda self, other: NotImplemented if self._place.is_scalar else update(self, other)


class Tracer(Stored, NDArrayOperatorsMixin):
    """An array of which only the dtype and the shape are known."""

    __slots__ = ("_place", "_trace")

    def __init__(self, trace: Trace, value: Value | Place) -> None:
        """A value becomes a new array in C order, or a scalar if it has no axes."""
        self._trace = trace
        self._place = value if isinstance(value, Place) else Place(value, is_scalar=True)

    @property
    def place(self) -> Place:
        owned(self._trace)
        return self._place

    @property
    def value(self) -> Value:
        return self.place.read()

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype = self._place.latest.dtype.numpy
        return dtype.newbyteorder() if self._place.is_swapped else dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(size(self._trace, length) for length in self._place.latest.shape)

    @property
    def ndim(self) -> int:
        return self._place.latest.rank

    @property
    def size(self) -> Any:
        return size(self._trace, product(self._place.latest.shape))

    @property
    def itemsize(self) -> int:
        return self._place.latest.dtype.size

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
    nonzero = _method(np.nonzero)
    repeat = _method(np.repeat)
    dot = _method(np.dot)
    diagonal = _method(np.diagonal)
    trace = _method(np.trace)
    argsort = _method(np.argsort)
    argpartition = _method(np.argpartition)
    searchsorted = _method(np.searchsorted)
    put = _method(np.put)

    __iadd__ = _in_place("add")
    __isub__ = _in_place("sub")
    __imul__ = _in_place("mul")
    __imatmul__ = _in_place("matmul")
    __itruediv__ = _in_place("truediv")
    __ifloordiv__ = _in_place("floordiv")
    __imod__ = _in_place("mod")
    __ipow__ = _in_place("pow")
    __ilshift__ = _in_place("lshift")
    __irshift__ = _in_place("rshift")
    __iand__ = _in_place("and")
    __ixor__ = _in_place("xor")
    __ior__ = _in_place("or")

    def copy(self, order: str = "C") -> Any:
        in_order = order == "C" or (order != "F" and self._place.in_order)
        place = Place(self.value, in_order=in_order, is_scalar=self._place.is_scalar)
        orders.follow_function(
            made := Tracer(self._trace, place), np.copy, {"a": self, "order": order}
        )
        return made

    def __copy__(self) -> Any:
        return self.copy("K")

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return apply_function(np.compress, (condition, self, *args), kwargs)

    def fill(self, value: Any) -> None:
        record(updates.fill, self, value)

    def sort(self, axis: Any = -1, *args: Any, **kwargs: Any) -> None:
        self[...] = np.sort(self, operands.integer(axis, "the axis of sort"), *args, **kwargs)

    def partition(self, kth: Any, axis: Any = -1, *args: Any, **kwargs: Any) -> None:
        axis = operands.integer(axis, "the axis of partition")
        self[...] = np.partition(self, kth, axis, *args, **kwargs)

    def conj(self) -> Any:
        return np.conjugate(self) if self.value.dtype.kind in "cV" else self

    conjugate = conj

    def view(self, *args: Any, **kwargs: Any) -> Any:
        return record_view(reinterpreting.view, self, *args, **kwargs)

    def choose(self, *choices: Any, **kwargs: Any) -> Any:
        return _method(np.choose)(self, choices[0] if len(choices) == 1 else choices, **kwargs)

    def to_device(self, device: Any, /, *, stream: None = None) -> Any:
        if device != self.device:
            raise DeviceError(f"a traced array stays on {self.device!r}; move the result instead")
        return self

    def flatten(self, order: str = "C") -> Any:
        return record(VIEWS[np.ravel], self, order)

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return _method(np.reshape)(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return _method(np.transpose)(self, axes[0] if len(axes) == 1 else axes or None)

    def __pow__(self, exponent: Any) -> Any:
        # NumPy's operator takes this short cut, which for bools has another dtype.
        is_square = exponent.__class__ is int and self.dtype == bool and is_known_to_be(exponent, 2)
        return np.square(self) if is_square else np.power(self, exponent)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return apply_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        return apply_function(function, args, kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        return importlib.import_module("opc")

    def __getitem__(self, key: Any) -> Any:
        trace, found = _call(indexing.select, (self.value, key), {})
        found = found.selected() if isinstance(found, Masked) else found
        items = indexing.items_of(key)
        if not found.rank and not any(item is Ellipsis for item in items):
            return Tracer(trace, found)
        copies = [indexing.is_advanced(x) and not _is_scalar_index(x) for x in items]
        if any(copies) or self._place.is_scalar:
            in_order = all(copies[:1]) and all(map(keeps_c_order, (self, *items)))
            made = Tracer(trace, Place(found, in_order=in_order))
            arrays = [k for k, item in enumerate(items) if type(item) is not slice]
            if len(arrays) == 1 and found.rank == self.ndim:
                orders.follow_gather(made, self, arrays[0])
            return made
        place = self._place.view(found)
        assert place is not None
        return Tracer(trace, place)

    def __setitem__(self, key: Any, value: Any) -> None:
        record(updates.setitem, self, key, value)

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("an array with no axes has no len()")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        limits.check_operations(len(self))
        return (self[k] for k in range(len(self)))

    def _refuse(self, message: str) -> NoReturn:
        self._trace.wanted = [self.value.ssa]
        raise TraceError(message)

    def __bool__(self) -> NoReturn:
        self._refuse(
            "Python cannot branch on an array's values here: a condition has one element, and is "
            "tested by the function's own code. Use .any() or .all(), opc.where(mask, a, b) for "
            "if, opc.maximum for max, and & | ~ for and, or, not"
        )

    def _no_number(self, *args: Any) -> NoReturn:
        self._refuse(
            "an array has no values while it is traced, so it cannot become a number or a list; "
            "keep it an array, and use np or opc functions in place of math's"
        )

    __round__ = _no_number
    __int__ = __float__ = __complex__ = __index__ = item = tolist = __contains__ = _no_number

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse(
            "native code needs the values of an array, which has none while it is traced; call "
            "it outside the jitted function or through opc.external, or use the functions that "
            "docs/functions.md lists"
        )

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            self._trace.wanted = [self.value.ssa]
            raise _MissingAttribute(
                f"an array's .{name} does not trace; use it outside the jitted function, "
                "or write it with the functions that docs/functions.md lists"
            )
        raise AttributeError(f"an array has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("real", "imag") and not self._place.is_scalar:
            if name == "imag" and not self.value.dtype.is_complex:
                raise DTypeError("an array that is not complex has no imaginary part to set")
            getattr(self, name)[...] = value
            return
        if not name.startswith("_"):
            raise _MissingAttribute(
                f"assigning to an array's .{name} does not trace; "
                "write x[...] = y, or bind the name to x.reshape(...) or x.astype(...)"
            )
        object.__setattr__(self, name, value)

    def __hash__(self) -> int:
        self._trace.wanted = [self.value.ssa]
        raise DTypeError("an array cannot be a key of a dict or a member of a set")

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy("K")

    def __repr__(self) -> str:
        value = self._place.latest
        return f"<traced {value.dtype} array of shape {self._trace.show(value.shape)}>"


def _is_scalar_index(item: Any) -> bool:
    """To NumPy, such as the result of argmax is an integer, and indexing with it gives a view."""
    return isinstance(item, Tracer) and item.place.is_scalar


class _MissingAttribute(TraceError, AttributeError):
    """An AttributeError too, so that `hasattr` works."""
