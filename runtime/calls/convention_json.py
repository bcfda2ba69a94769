"""A program's calling convention as JSON, for a saved file, as `docs/deployment.md` gives it."""

from __future__ import annotations

import inspect
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from typing import Any

import numpy as np

from opc.runtime import tree
from opc.runtime.calls.convention import Convention, Slot
from opc.runtime.errors import DTypeError
from opc.runtime.types import dtypes

_SEQUENCES = {"tuple": tuple, "list": list}
_MAPPINGS = {"dict": dict, "OrderedDict": OrderedDict}
_TYPES = {"bool": bool, "int": int, "float": float, "complex": complex}


@dataclass(frozen=True, repr=False)
class _Omitted:
    """Stands for a compile-time value that is not data, such as a function."""

    kind: str

    def __repr__(self) -> str:
        return f"<a {self.kind}, which must be left out now that the program has been saved>"


def to_json(convention: Convention) -> dict[str, Any]:
    parameters = convention.signature.parameters
    with_inputs = {path[0] for path in convention.inputs}

    def fixed(path: tree.Path, value: Any) -> Any:
        parameter = parameters[str(path[0])]
        try:
            return _encode(value, tree.show(path))
        except DTypeError:
            if parameter.default is parameter.empty or path[0] in with_inputs:
                raise
            return {"omitted": type(value).__name__}

    return {
        "parameters": [
            [p.name, p.kind.name, p.default is not p.empty] for p in parameters.values()
        ],
        "inputs": [_encode(path, f"a key in {tree.show(path)}") for path in convention.inputs],
        "fixed": [
            [_encode(path, f"a key in {tree.show(path)}"), fixed(path, value)]
            for path, value in convention.fixed.items()
        ],
        "results": _encode(convention.results, "the result"),
    } | ({"state": convention.state} if convention.state else {})


def from_json(record: dict[str, Any]) -> Convention:
    fixed = {_decode(path): _decode(value) for path, value in record["fixed"]}
    empty = inspect.Parameter.empty
    parameters = [
        inspect.Parameter(
            name,
            getattr(inspect.Parameter, kind),
            default=fixed.get((name,)) if optional else empty,
        )
        for name, kind, optional in record["parameters"]
    ]
    inputs = tuple(map(_decode, record["inputs"]))
    names = {parameter.name for parameter in parameters}
    for path in (*inputs, *fixed):
        if not isinstance(path, tuple) or path[0] not in names:
            raise ValueError(f"{path} is not part of an argument")
    if len({*inputs, *fixed}) != len(inputs) + len(fixed):
        raise ValueError("an argument is listed twice")
    results, state = _decode(record["results"]), tuple(map(str, record.get("state", ())))
    return Convention(inspect.Signature(parameters), inputs, fixed, results, state)


def _encode(value: Any, what: str) -> Any:
    kind, name = type(value), type(value).__name__
    if value is None or kind in (bool, int, str):
        return value
    if kind in (float, bytes):
        return {name: value.hex()}
    if kind is complex:
        return {name: [value.real.hex(), value.imag.hex()]}
    if kind is Slot:
        return {"number" if value.as_number else "array": value.position}
    if kind is _Omitted:
        return {"omitted": value.kind}
    if kind in _SEQUENCES.values():
        return {name: [_encode(item, what) for item in value]}
    if kind in _MAPPINGS.values():
        return {name: [[_encode(part, what) for part in item] for item in value.items()]}
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return {"namedtuple": [name, kind._fields, [_encode(item, what) for item in value]]}
    if kind is type and value in _TYPES.values():
        return {"type": value.__name__}
    if kind is dtypes.DType:
        return {"opc_dtype": value.spelling}
    if isinstance(value, np.dtype):
        return {"dtype": dtypes.from_numpy(value).spelling}
    if kind is type and issubclass(value, np.generic):
        return {"scalar_type": dtypes.from_numpy(value).spelling}
    if isinstance(value, np.generic):
        return {"scalar": [dtypes.from_numpy(value.dtype).spelling, value.tobytes().hex()]}
    raise DTypeError(
        f"{what} has a {name}, which a saved file cannot hold; use numbers, strings, dtypes and "
        "None, in tuples, lists and dicts, or give a compile-time value in static="
    )


def _decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    match tuple(*value.items()):
        case "float", text:
            return float.fromhex(text)
        case "complex", [real, imag]:
            return complex(float.fromhex(real), float.fromhex(imag))
        case "bytes", text:
            return bytes.fromhex(text)
        case ("array" | "number") as tag, position if type(position) is int:
            return Slot(position, as_number=tag == "number")
        case "omitted", kind:
            return _Omitted(kind)
        case tag, items if tag in _SEQUENCES:
            return _SEQUENCES[tag](map(_decode, items))
        case tag, items if tag in _MAPPINGS:
            return _MAPPINGS[tag]((_decode(key), _decode(item)) for key, item in items)
        case "namedtuple", [name, fields, items]:
            return namedtuple(name, fields, rename=True)(*map(_decode, items))
        case "type", name:
            return _TYPES[name]
        case "opc_dtype", name:
            return dtypes.spelled(name)
        case "dtype", name:
            return dtypes.spelled(name).numpy
        case "scalar_type", name:
            return dtypes.spelled(name).numpy.type
        case "scalar", [name, text]:
            return np.frombuffer(bytes.fromhex(text), dtypes.spelled(name).numpy)[0]
    raise ValueError(f"{value} is not a value")
