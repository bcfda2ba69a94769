"""The object that a traced function sees in place of each array."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from opc.compiler.frontends.python import operands, orders
from opc.compiler.frontends.python.computed import size
from opc.compiler.frontends.python.dispatch.calls import apply_function, apply_ufunc, record_view
from opc.compiler.frontends.python.dispatch.numpy_functions import VIEWS
from opc.compiler.frontends.python.memory import Place, Stored, keeps_c_order
from opc.compiler.frontends.python.operations import indexing, reinterpreting, updates
from opc.compiler.frontends.python.operations.masks import Masked
from opc.compiler.frontends.python.recording import call, record
from opc.compiler.frontends.python.scalars import is_known_to_be
from opc.dialects.expr import product
from opc.runtime import limits
from opc.runtime.errors import DeviceError, DTypeError, TraceError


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
        trace, found = call(indexing.select, (self.value, key), {})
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
