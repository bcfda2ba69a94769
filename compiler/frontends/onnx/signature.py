"""Matches what a caller gives to a model's inputs, and describes those to the tracer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opc.compiler.frontends.onnx.draws import key_name
from opc.compiler.frontends.onnx.graph import Document, ValueInfo
from opc.compiler.frontends.python import inputs
from opc.compiler.frontends.python.context import Input
from opc.dialects.attributes import Array
from opc.dialects.expr import Expr
from opc.dialects.signature import Parameter, fresh_name
from opc.runtime.errors import DTypeError, ShapeError
from opc.runtime.types import dtypes
from opc.runtime.types.arrays import checked_descriptor, from_lists, is_array, is_on_device
from opc.runtime.types.byte_order import native
from opc.runtime.types.dtypes import DType


class Signature:
    def __init__(self, document: Document) -> None:
        self.title = document.title
        self.ports = {port.name: port for port in document.graph.inputs}
        self.required = tuple(name for name in self.ports if name not in document.graph.weights)
        """The others have defaults, and can be given only by name."""
        self.key = key_name(document)
        self.ports[self.key] = ValueInfo(self.key, dtypes.U64, ())

    def __str__(self) -> str:
        return f"{self.title}({', '.join(str(self.ports[name]) for name in self.required)})"

    def bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """By name, in the model's order."""
        if len(args) > len(self.required):
            raise DTypeError(f"{self} takes {len(self.required)} input(s), not {len(args)}")
        given = dict(zip(self.required, args, strict=False))
        problems = [f"has no input {name!r}" for name in named if name not in self.ports]
        problems += [f"was given {name!r} twice" for name in named if name in given]
        given.update(named)
        problems += [f"needs the input {name!r}" for name in self.required if name not in given]
        if problems:
            raise DTypeError(f"{self} {', and '.join(problems)}")
        return {name: given[name] for name in self.ports if name in given}

    def besides(
        self, static: Mapping[str, Any], args: Sequence[Any], *, has_key: bool
    ) -> dict[str, Any]:
        """The arguments go, in order, to the inputs that are not static."""
        names = [name for name in (*self.required, *[self.key] * has_key) if name not in static]
        if len(args) > len(names):
            raise DTypeError(f"{self} takes {len(names)} input(s), not {len(args)}")
        self.bind((), {**static, **(given := dict(zip(names, args, strict=False)))})
        return given

    def as_array(self, name: str, value: Any) -> Any:
        """In C order. Numbers and lists take the input's dtype, if they are of its kind."""
        what, dtype = f"the input {name!r}", self.ports[name].dtype
        if is_array(value):
            array = checked_descriptor(value, what)
            return value if is_on_device(value) else np.asarray(array, order="C")
        if not isinstance(value, list | tuple | int | float):
            raise DTypeError(
                f"{self} cannot take a {type(value).__name__} for {name!r}; pass an array"
            )
        array = from_lists(value, what)
        if isinstance(dtype, DType) and array.dtype.kind in "biuf":
            with np.errstate(all="ignore"):
                converted = array.astype(dtype.numpy)
            if dtype.kind == "f" or np.array_equal(converted, array):
                return converted
        return checked_descriptor(array, what)

    def check(self, name: str, dtype: DType, shape: Sequence[int | Expr]) -> None:
        port = self.ports[name]
        if port.dtype not in (None, dtype):
            raise DTypeError(f"{self} cannot take {dtype} for {name!r}; convert it with astype")
        if port.shape is not None and (
            len(shape) != len(port.shape)
            or any(isinstance(n, int) and n != m for n, m in zip(port.shape, shape, strict=True))
        ):
            raise ShapeError(f"{self} cannot take shape {tuple(shape)} for {name!r}")

    def constant(self, name: str, value: Any) -> NDArray[Any]:
        """A copy of an input that is to be compiled in."""
        array = self.as_array(name, value)
        array = native(np.array(array.numpy() if is_on_device(array) else array))
        self.check(name, dtypes.from_numpy(array.dtype), array.shape)
        array.flags.writeable = False
        return array

    def describe(self, given: Mapping[str, Any], *, is_exact: bool = False) -> dict[str, Input]:
        """Each is given as an array, as a spec, or as None for its declared type.

        The sizes that the model leaves open are names, unless an array's are to be taken exactly.
        """
        described, symbols = {}, _Symbols()
        for (name, value), own in zip(
            given.items(), inputs.names_for((name,) for name in given).values(), strict=True
        ):
            port = self.ports[name]
            if value is None:
                described[name] = symbols.declared(own, port)
            elif isinstance(value, str):
                described[name] = inputs.from_spec(own, value)
            elif is_exact:
                described[name] = inputs.from_example((name,), own, self.as_array(name, value))
            else:
                self.check(name, dtypes.from_numpy(value.dtype), value.shape)
                described[name] = symbols.like(own, port, value)
            if (parameter := described[name].parameter).weak:
                raise DTypeError(f"{self} takes arrays; write the spec of {name!r} like f32[]")
            self.check(name, parameter.array.dtype, parameter.array.shape)
        return described


class _Symbols:
    """Names for open sizes. Exporters reuse a name freely, so it is shared only where it fits."""

    def __init__(self) -> None:
        self._chosen: dict[tuple[str, int | None], str] = {}

    def _size(self, declared: int | str, otherwise: str, actual: int | None) -> Expr:
        if isinstance(declared, int):
            return Expr.of(declared)
        key = declared or otherwise, actual
        return Expr.of(self._chosen.setdefault(key, fresh_name(key[0], set(self._chosen.values()))))

    def declared(self, name: str, port: ValueInfo) -> Input:
        if port.shape is None or not isinstance(port.dtype, DType):
            raise ShapeError(f"the model does not declare the type of {port.name!r}; give a spec")
        shape = tuple(self._size(n, f"{name}_len{k}", None) for k, n in enumerate(port.shape))
        return Input(Parameter(name, Array(port.dtype, shape)))

    def like(self, name: str, port: ValueInfo, array: Any) -> Input:
        declared = ("",) * len(array.shape) if port.shape is None else port.shape
        shape = tuple(
            self._size(n, f"{name}_len{k}", array.shape[k]) for k, n in enumerate(declared)
        )
        examples = {size.name: n for size, n in zip(shape, array.shape, strict=True) if size.name}
        hints = {symbol: inputs.hint_for(n) for symbol, n in examples.items()}
        return Input(Parameter(name, Array(dtypes.from_numpy(array.dtype), shape)), examples, hints)
