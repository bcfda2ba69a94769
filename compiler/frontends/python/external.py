"""A user's Python function that a program calls between its kernels."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opc.compiler.frontends.python import context, inputs, operands
from opc.compiler.frontends.python.constants import on_host
from opc.compiler.frontends.python.function import title_of
from opc.compiler.frontends.python.recording import record
from opc.dialects.attributes import Array
from opc.dialects.builder import Value
from opc.dialects.expr import Expr, Shape, at_least, equal
from opc.dialects.gufunc import GufuncOp
from opc.dialects.signature import fresh_name
from opc.runtime import foreign
from opc.runtime.errors import DeviceError, DTypeError, ShapeError
from opc.runtime.types import dtypes
from opc.runtime.types.arrays import is_on_device
from opc.runtime.types.dtypes import DType

_CORE = r"\(((?:[^()]|\([^()]*\))*)\)"
_SIDE = re.compile(rf"\s*{_CORE}\s*(?:,\s*{_CORE}\s*)*")
_NUMBERS = int, float, complex


class External:
    """What `opc.external` gives. On plain arrays it makes the same calls and checks."""

    def __init__(self, fn: Callable[..., Any], signature: str, dtype: Any, batched: bool) -> None:
        if not callable(fn):
            raise DTypeError(f"opc.external takes a function, not a {type(fn).__name__}")
        self._fn, self._signature, self.__name__ = fn, signature, title_of(fn)
        self._takes, self._gives = _parse(signature)
        self._is_batched = batched or isinstance(fn, np.ufunc)
        given = dtype if isinstance(dtype, tuple | list) else [dtype] * len(self._gives)
        if len(given) != len(self._gives):
            raise DTypeError(f"{self!r} needs one dtype, or one for each result")
        self._dtypes = [x if x is None else dtypes.dtype_info(x) for x in given]

    def __repr__(self) -> str:
        return f"opc.external({self.__name__}, {self._signature!r})"

    def __call__(self, *args: Any) -> Any:
        if len(args) != len(self._takes):
            raise DTypeError(f"{self!r} takes {len(self._takes)} operand(s), not {len(args)}")
        if context.current() is None:
            results = foreign.call_python(self._compute, *args)
        else:
            results = record(self._trace, *args)
        return results if len(results) > 1 else results[0]

    def _trace(self, *args: Any) -> tuple[Value, ...]:
        trace, name = operands.trace(), repr(self)
        given = list(map(operands.operand, args))
        values = list(map(operands.array, given))
        leading, sizes, rules = self._match([x.shape for x in values], trace.show)
        for size, wanted, problem in rules:
            trace.require(equal(size, wanted), name, problem)
        placeholders = [trace.builder.full(False, dtypes.BOOL, shape) for shape in leading]
        batch = operands.common_shape([x.shape for x in operands.broadcast(name, placeholders)])
        shapes = [(*batch, *(n.substitute(sizes) for n in core)) for core in self._gives]
        for size in (size for shape in shapes for size in shape):
            trace.require(at_least(size, 0), name, "a result would have a negative size")
        names = {function: own for own, function in trace.functions.items()}
        named = names.get(self._fill) or fresh_name(self.__name__, trace.functions)
        trace.functions[named] = self._fill
        core = tuple(map(len, (*self._takes, *self._gives)))
        kinds = [x.dtype if isinstance(x, Value) else x for x in given]
        arrays, weak = map(Array, self._result_dtypes(kinds), shapes), _weak(kinds) or None
        return tuple(
            trace.builder.make_all(GufuncOp, values, arrays, named=named, core=core, options=weak)
        )

    def _compute(self, *args: Any) -> tuple[Any, ...]:
        if any(map(is_on_device, args)):
            raise DeviceError(f"{self!r} runs on the CPU; copy its operands there with .numpy()")
        arrays = [on_host(x, f"an operand of {self!r}") for x in args]
        kinds = [
            x if type(x) in _NUMBERS else dtypes.from_numpy(array.dtype)
            for x, array in zip(args, arrays, strict=True)
        ]
        leading, sizes, rules = self._match(
            [tuple(map(Expr.of, x.shape)) for x in arrays],
            lambda shape: str(tuple(size.offset for size in shape)),
        )
        for problem in (problem for size, wanted, problem in rules if size != wanted):
            raise ShapeError(f"{self!r}: {problem}")
        try:
            batch = np.broadcast_shapes(*([size.offset for size in shape] for shape in leading))
            results = [
                np.empty((*batch, *(size.substitute(sizes).offset for size in core)), dtype.numpy)
                for core, dtype in zip(self._gives, self._result_dtypes(kinds), strict=True)
            ]
        except ValueError as error:
            raise ShapeError(f"{self!r}: {error}") from None
        self._fill(*arrays, *results, *_weak(kinds))
        return tuple(x[()] for x in results)

    def _match(
        self, shapes: Sequence[Shape], show: Callable[[Shape], str]
    ) -> tuple[list[Shape], Mapping[str, Expr], list[tuple[Expr, Expr, str]]]:
        """Each operand's leading axes, the size for each name, and the sizes that must be equal."""
        leading, sizes, pairs = list[Shape](), dict[str, Expr](), list[tuple[Expr, Expr]]()
        problem = f"the shapes {', '.join(map(show, shapes))} do not fit the signature"
        for shape, core in zip(shapes, self._takes, strict=True):
            if (count := len(shape) - len(core)) < 0:
                raise ShapeError(f"{self!r}: {problem}")
            leading.append(shape[:count])
            pairs += zip(shape[count:], core, strict=True)
        for size, wanted in pairs:
            if wanted.name:
                sizes.setdefault(wanted.name, size)
        return leading, sizes, [(size, wanted.substitute(sizes), problem) for size, wanted in pairs]

    def _result_dtypes(self, kinds: Sequence[Any]) -> list[DType]:
        """Each operand is given as its dtype, or as itself if it is a Python number."""
        usual = [operands.result_type(kinds)] * len(self._gives)
        if isinstance(fn := self._fn, np.ufunc) and (fn.nin, fn.nout) == (len(kinds), len(usual)):
            own = [x.numpy if isinstance(x, DType) else x.__class__ for x in kinds]
            found = fn.resolve_dtypes((*own, *[None] * fn.nout))
            usual = list(map(dtypes.from_numpy, found[fn.nin :]))
        return [asked or dtype for asked, dtype in zip(self._dtypes, usual, strict=True)]

    def _fill(self, *args: Any) -> None:
        """The routine that a program calls. Its options say which operands are Python numbers."""
        arity, count = len(self._takes), len(self._takes) + len(self._gives)
        given, results, weak = args[:arity], args[arity:count], args[count:]
        batch = results[0].shape[: results[0].ndim - len(self._gives[0])]
        if self._is_batched or not batch:
            self._call(given, results, weak)
            return
        given = tuple(
            np.broadcast_to(x, (*batch, *x.shape[x.ndim - len(core) :]))
            for x, core in zip(given, self._takes, strict=True)
        )
        for index in np.ndindex(batch):
            self._call([x[index] for x in given], [x[(*index, ...)] for x in results], weak)

    def _call(
        self, given: Sequence[NDArray[Any]], results: Sequence[NDArray[Any]], weak: Sequence[int]
    ) -> None:
        # The function may keep or overwrite its operands, and a program's memory allows neither.
        copies = (
            x.copy("K") if x.ndim else x.item() if k in weak else x[()] for k, x in enumerate(given)
        )
        returned = self._fn(*copies)
        if len(results) == 1:
            returned = [returned]
        elif not isinstance(returned, tuple | list) or len(returned) != len(results):
            raise DTypeError(f"{self!r} must return a tuple of {len(results)} results")
        for result, x in zip(results, returned, strict=True):
            array = np.asarray(x)
            dtype = np.result_type(x, result) if type(x) in _NUMBERS else array.dtype
            if dtype.newbyteorder("=") != result.dtype:
                what = f"a {type(x).__name__}" if dtype.kind in "OSU" else dtype
                raise DTypeError(
                    f"{self!r} returned {what}, where {result.dtype} was expected; convert it, or "
                    "give opc.external the right dtype="
                )
            if array.shape != result.shape:
                raise ShapeError(
                    f"{self!r} returned the shape {array.shape}, where its signature gives "
                    f"{result.shape}"
                )
            result[...] = x if array.ndim == 0 else array


def _weak(kinds: Sequence[Any]) -> tuple[int, ...]:
    return tuple(k for k, kind in enumerate(kinds) if not isinstance(kind, DType))


def _parse(signature: Any) -> tuple[list[Shape], list[Shape]]:
    """The core shapes of the operands, and of the results."""
    wrong = ShapeError(
        f"{signature!r} is not a signature; write one such as '(m,n),(n)->(m)', in which each "
        "name is the whole size of some operand's axis"
    )
    sides = signature.split("->") if isinstance(signature, str) else []
    if len(sides) != 2 or not all(map(_SIDE.fullmatch, sides)):
        raise wrong
    try:
        takes, gives = (
            [
                inputs.from_spec("x", f"f64[{x}]").parameter.array.shape
                for x in re.findall(_CORE, side)
            ]
            for side in sides
        )
    except ShapeError:
        raise wrong from None
    known = {size.name for core in takes for size in core}
    if not all(size.names <= known for core in (*takes, *gives) for size in core):
        raise wrong
    return takes, gives
