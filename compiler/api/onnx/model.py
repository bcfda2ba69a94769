"""A loaded model: decides which inputs are compiled in, and when a call needs a new program."""

from __future__ import annotations

import os
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import numpy as np
import onnx

from opc.compiler import driver
from opc.compiler.api.compile import Imported
from opc.compiler.api.jit import RECOMPILATIONS
from opc.compiler.frontends.onnx import known, reading, support
from opc.compiler.frontends.onnx.draws import Keys, NeedsKey
from opc.compiler.frontends.onnx.evaluation import SMALL
from opc.compiler.frontends.onnx.graph import Document
from opc.compiler.frontends.onnx.signature import Signature
from opc.compiler.frontends.onnx.tracing import only_own_errors, trace_document
from opc.compiler.frontends.python import context, operands
from opc.compiler.frontends.python.constants import Constants
from opc.compiler.frontends.python.context import Input
from opc.compiler.frontends.python.function import Traced, trace_function
from opc.compiler.frontends.python.interpreter.entry import Invocation
from opc.compiler.frontends.python.recording import record_array
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.base import PureOp
from opc.dialects.function import functions
from opc.dialects.sources import ConstantOp
from opc.runtime import foreign, targets
from opc.runtime.calls import placement
from opc.runtime.calls.convention import Convention
from opc.runtime.calls.program import Program
from opc.runtime.errors import TraceError
from opc.runtime.observe import events
from opc.runtime.system import forks
from opc.runtime.targets import Target
from opc.runtime.types import registry
from opc.runtime.types.arrays import is_on_device

_REMEMBERED = 4096
"""For how many kinds of call the choice of a program is kept."""


def load(path: str | os.PathLike[str] | onnx.ModelProto, *, target: str | None = None) -> Model:
    """Reads an ONNX model, and checks that opc has all it needs. The first call compiles it.

    With no `target`, it runs where its inputs are.
    """
    chosen = targets.parse_optional(target)
    with only_own_errors():
        support.check(document := reading.read(path))
    return Model(document, chosen)


@dataclass(frozen=True)
class _Specialization:
    program: Program
    kind: Hashable
    """What it is specialised on, besides what its own checks cover."""
    inputs: tuple[str, ...]
    """Those that are passed at run time."""


class Model(Imported):
    """Takes inputs by position or by name, and gives an array, or a tuple for several outputs."""

    def __init__(self, document: Document, target: Target | None) -> None:
        self._document, self._target = document, target
        self._signature, self._keys = Signature(document), Keys(document)
        self._constants = Constants()
        self._lock = forks.Lock()
        self._entries: list[_Specialization] = []
        self._routes: dict[Hashable, _Specialization] = {}
        self._generation = registry.generation
        self._deciding: tuple[str, ...] = ()
        """The inputs whose values have been found to decide a shape."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of those that a call must give, in order."""
        return self._signature.required

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(port.name for port in self._document.graph.outputs)

    @property
    def programs(self) -> list[Program]:
        """Those compiled so far, oldest first."""
        return [entry.program for entry in self._entries]

    def __repr__(self) -> str:
        return f"<opc.onnx.Model {self._signature}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return forks.reduced(Model, self._document, self._target)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        signature = self._signature
        if named or len(args) != len(signature.required):
            given = signature.bind(args, named)
        else:
            given = dict(zip(signature.required, args, strict=True))
        if context.current():
            return record_array(self._inline, given)
        for name, x in given.items():
            if type(x) is not np.ndarray or not x.flags.c_contiguous:
                if foreign.is_foreign(x):
                    return foreign.call_python(lambda views: self(**views), given)
                given[name] = signature.as_array(name, x)
        if self._keys.are_needed and signature.key not in given:
            given[signature.key] = self._keys.take()
        is_current = self._generation == registry.generation
        entry = (is_current and self._routes.get(self._key(given))) or self._route(given)
        return entry.program(*[given[name] for name in entry.inputs])

    def _key(self, given: Mapping[str, Any]) -> Hashable:
        return tuple(
            (name, x.dtype, x.shape, x.device, name in self._deciding and _content(x))
            for name, x in given.items()
        )

    def _route(self, given: dict[str, Any]) -> _Specialization:
        target = placement.target_for(self._target, (((k,), x) for k, x in given.items()))
        target = placement.of_device(target)
        with self._lock:
            if self._generation != registry.generation:
                self._routes, self._entries, self._generation = {}, [], registry.generation
            kind = self._kind(given, target)
            for entry in self._entries:
                values = [given.get(name) for name in entry.inputs]
                if entry.kind == kind and not entry.program._refusal(values):
                    break
            else:
                with events.compiling(self._title, lambda: self._why(given, kind)):
                    entry = self._compile(given, target)
            if len(self._routes) >= _REMEMBERED:
                self._routes.clear()
            self._routes[self._key(given)] = entry
        return entry

    def _kind(self, given: Mapping[str, Any], target: Target) -> Hashable:
        return target, *(
            (name, x.dtype, x.ndim, name in self._deciding and (x.shape, _content(x)))
            for name, x in given.items()
        )

    def _why(self, given: Mapping[str, Any], kind: Hashable) -> str:
        for entry in reversed(self._entries):
            if entry.kind == kind:
                need = entry.program._refusal([given[name] for name in entry.inputs])
                return f"the last program needs {need}"
        if not self._entries:
            return "it was called for the first time"
        values = f"the value of {' or '.join(self._deciding)}, or " if self._deciding else ""
        return f"{values}the type or device of an input changed"

    def _specialised(
        self, given: dict[str, Any], static: Mapping[str, Any]
    ) -> tuple[Traced, dict[str, Any]]:
        """Traces again each time that an input turns out to decide a shape. Gives the others.

        `given` gains a key, if the model needs one.
        """
        while True:
            if self._keys.are_needed and self._signature.key not in {*given, *static}:
                given[self._signature.key] = self._keys.take()
            data = {name: x for name, x in given.items() if name not in self._deciding}
            fixed = {**static, **{name: x for name, x in given.items() if name not in data}}
            try:
                return self._trace(self._signature.describe(data), fixed), data
            except NeedsKey:
                self._keys.are_needed = True
            except known.NeedsInputs as needs:
                names = [list(data)[k] for k in needs.positions]
                shapes = (data[name].shape for name in names)
                if any(len(shape) > 1 or sum(shape) > SMALL for shape in shapes):
                    raise TraceError(*needs.args) from None
                self._deciding += tuple(names)

    def _compile(self, given: dict[str, Any], target: Target) -> _Specialization:
        traced, data = self._specialised(given, {})
        entry = _Specialization(
            driver.build(traced, target), self._kind(given, target), tuple(data)
        )
        why = self._why(given, entry.kind)
        self._entries.append(entry)
        if len(self._entries) == RECOMPILATIONS + 1:
            message = f"{self._signature.title} has been compiled {len(self._entries)} times"
            warnings.warn(f"{message}, this time because {why}", RuntimeWarning, stacklevel=4)
        return entry

    def _as_graph(self, args: Sequence[Any], static: Mapping[str, Any]) -> Traced:
        names = [name for name in self.inputs if name not in static]
        args, has_key = args or [None] * len(names), self._keys.are_needed
        given = self._signature.besides(static, args, has_key=has_key)
        if has_key and self._signature.key not in static:
            given.setdefault(self._signature.key, None)
        try:
            return self._trace(self._signature.describe(given, is_exact=True), static)
        except NeedsKey:
            self._keys.are_needed = True
            return self._as_graph(args, static)

    def _for_one_call(
        self, args: Sequence[Any], static: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        given = self._signature.besides(static, args, has_key=False)
        given = {name: self._signature.as_array(name, x) for name, x in given.items()}
        data = self._specialised(given, static)[1]
        return [*data.values()], {**static, **{k: x for k, x in given.items() if k not in data}}

    @property
    def _title(self) -> str:
        return PurePath(self._document.title).stem

    def _trace(self, described: Mapping[str, Input], static: Mapping[str, Any]) -> Traced:
        fixed = {name: self._signature.constant(name, x) for name, x in static.items()}

        def run(*tracers: Tracer) -> Any:
            return self._emit({**dict(zip(described, tracers, strict=True)), **fixed})

        run.__name__ = self._title
        convention = Convention.flat([x.parameter.name for x in described.values()], 0)
        signature = convention.signature
        inputs = dict(zip(convention.inputs, described.values(), strict=True))
        arguments = dict.fromkeys(signature.parameters)
        return _pruned(
            trace_function(Invocation(run, signature, arguments, inputs, self._constants))
        )

    def _inline(self, given: Mapping[str, Any]) -> Any:
        values = {}
        for name, x in given.items():
            if isinstance(x, Tracer):
                shape = [n.offset if n.is_constant else n for n in x.value.shape]
                self._signature.check(name, x.value.dtype, shape)
            values[name] = x if isinstance(x, Tracer) else self._signature.constant(name, x)
        return self._emit(values)

    def _emit(self, given: Mapping[str, Any]) -> Any:
        values = {name: x.value if isinstance(x, Tracer) else x for name, x in given.items()}
        results = trace_document(self._document, values)
        tracers = tuple(Tracer(operands.trace(), result) for result in results)
        return tracers[0] if len(tracers) == 1 else tracers


def _content(array: Any) -> bytes:
    return (array.numpy() if is_on_device(array) else array).tobytes()


def _pruned(traced: Traced) -> Traced:
    """Without the arithmetic that was folded into shapes, and the constants that it read."""
    (func,) = functions(traced.module)
    for op in reversed(list(func.walk())):
        if isinstance(op, PureOp) and op.is_unused and op.parent:
            op.parent.erase_op(op)
    keys = [op.key.data for op in func.walk() if isinstance(op, ConstantOp)]
    return replace(traced, constants={key: traced.constants[key] for key in keys})
