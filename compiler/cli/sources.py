"""Finds what a SOURCE argument names, and reads `--static`."""

from __future__ import annotations

import ast
import importlib
import io
import operator
import sys
from collections.abc import Container, Iterable
from inspect import Parameter
from pathlib import Path
from types import ModuleType
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from opc.compiler.api.compile import Imported, Source
from opc.compiler.api.jit import signature_of
from opc.dialects import text
from opc.dialects.function import functions
from opc.runtime import limits
from opc.runtime.errors import TraceError

_FORMS = "give file.py:function, module:function, file.mlir or file.onnx"
_AMBIGUOUS = {"i8": "int8", "u8": "uint8", "f16": "float16"}


def load(source: str, passes: Iterable[str] = ()) -> tuple[Source, list[Any]]:
    """The source and the passes. A file that holds several runs once, as it may register things."""
    files: dict[Path, ModuleType] = {}
    steps = [_find(step, files, "pass; give file.py:Name or module:Name") for step in passes]
    if source.lower().endswith(".mlir"):
        return read_ir(source), steps
    if source.lower().endswith(".onnx"):
        from opc.compiler.api.onnx import model

        return model.load(source), steps
    return _find(source, files, f"function; {_FORMS}"), steps


def _find(source: str, files: dict[Path, ModuleType], wanted: str) -> Any:
    place, colon, name = source.rpartition(":")
    if not (colon and place and name):
        raise TraceError(f"{source} names no {wanted}")
    if not place.lower().endswith(".py"):
        module = _import(place)
    elif (module := files.get(path := Path(place).resolve())) is None:  # type: ignore[assignment]
        module = files[path] = _run_file(Path(place))
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        own = [
            k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        ]
        known = f"; it defines {', '.join(own)}" if own else ""
        raise TraceError(f"{place} has no {name}{known}") from None


def file_of(source: str) -> str:
    """Of a SOURCE or a pass. That of a module is known once it is imported."""
    if source.lower().endswith((".mlir", ".onnx")):
        return source
    place = source.rpartition(":")[0]
    return getattr(sys.modules.get(place), "__file__", None) or place


def parameters_of(source: Source, static: Container[str]) -> dict[str, bool]:
    """Those that take the arguments, in order, and whether each must be given."""
    if isinstance(source, ModuleOp):
        return {p.name: True for func in functions(source) for p in func.parameters.data}
    if isinstance(source, Imported):
        return {name: True for name in source.inputs if name not in static}
    assert not isinstance(source, str)
    parameters = signature_of(source, ()).parameters.values()
    variadic = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
    return {
        p.name: p.default is p.empty
        for p in parameters
        if p.name not in static and p.kind not in variadic
    }


def read_ir(path: str) -> ModuleOp:
    """`-` is standard input."""
    try:
        if path == "-":
            raw = sys.stdin.buffer.read(limits.TEXT_BYTES + 1)
            limits.check_text(len(raw), "<stdin>")
        else:
            limits.check_text(Path(path).stat().st_size, path)
            raw = Path(path).read_bytes()
        encoding = "utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8"
        lines = io.TextIOWrapper(io.BytesIO(raw), encoding).read()  # Any line end becomes \n.
        return text.parse(lines, "<stdin>" if path == "-" else path)
    except OSError as error:
        raise TraceError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise TraceError(f"{path} is not UTF-8 text ({error}); save it as that") from None


def _import(name: str) -> ModuleType:
    if name.startswith("."):
        raise TraceError(f"{name} is a relative name; {_FORMS}")
    sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise TraceError(f"cannot import {name}: {error}; {_FORMS}") from None


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise TraceError(f"there is no file {path}; {_FORMS}")
    # Its own name might be that of a module which is already imported.
    module = sys.modules["__opc_source__"] = ModuleType("__opc_source__")
    module.__file__ = str(path)
    # As when it is run, it may import its neighbours.
    sys.path.insert(0, str(path.resolve().parent))
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module


def parse_static(settings: Iterable[str]) -> dict[str, Any]:
    """A value is a Python literal if it can be, and otherwise a string."""
    values = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise TraceError(f"--static {setting} has no value; write it like --static axis=0")
        if value.strip() in _AMBIGUOUS:
            raise TraceError(
                f"--static {setting}: NumPy counts bytes in that name, and a spec bits; "
                f"write {_AMBIGUOUS[value.strip()]} or the like"
            )
        values[name.strip()] = parse_literal(value)
    return values


def parse_literal(value: str) -> Any:
    try:
        return ast.literal_eval(value.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        words = {
            "true": True,
            "false": False,
            "inf": float("inf"),
            "-inf": -float("inf"),
            "nan": float("nan"),
        }
        return words.get(value.strip(), value)
