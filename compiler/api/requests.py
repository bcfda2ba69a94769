"""A jitted call that no route takes: which specialisation serves it, or why none does."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opc.compiler.api.specializations import Specialization
from opc.compiler.frontends.python import context, inputs
from opc.compiler.frontends.python.constants import Constants
from opc.compiler.frontends.python.interpreter.attempts import Attempts
from opc.compiler.frontends.python.interpreter.entry import Invocation
from opc.compiler.frontends.python.scalars import Symbolic
from opc.compiler.frontends.python.tracer import Tracer
from opc.runtime import _native, foreign, tree
from opc.runtime.calls import placement
from opc.runtime.calls.arguments import identity
from opc.runtime.calls.convention import Call, Reference
from opc.runtime.calls.program import Route
from opc.runtime.errors import DTypeError, TraceError
from opc.runtime.targets import Target
from opc.runtime.tree import Path
from opc.runtime.types import registry
from opc.runtime.types.arrays import checked_descriptor, descriptor, is_array


def check_compile_time(path: Path, value: Any) -> None:
    """A value that is compiled in must be one that a later call's can be compared with."""
    if isinstance(value, Tracer | Symbolic):
        context.owned(value._trace)
    try:
        hash(value)
        if foreign.is_tensor(value):  # A tensor's hash is of its identity.
            raise TypeError
    except TypeError:
        raise DTypeError(
            f"the static argument {tree.show(path)} is a {type(value).__name__}, which could "
            "change unnoticed; pass something hashable, or do not make it static"
        ) from None


class _ArrayKind(NamedTuple):
    kind: type
    dtype: np.dtype[Any]
    ones: tuple[bool, ...]
    layout: Hashable


class Request:
    def __init__(
        self,
        call: Call,
        static: frozenset[str],
        keywords: frozenset[str],
        target: Target | None,
        attempts: Attempts,
    ) -> None:
        """`keywords` are the arguments that the function must be given by name."""
        self.call, self.attempts, self.data = call, attempts, call.data(static)
        self._static, self._keywords = static, keywords
        self._roots = [path for path, _ in tree.leaves(call.arguments) if path in self.data]
        self._objections: dict[Specialization, str] = {}
        placed = list(call.placed(static))
        self.target = placement.of_device(placement.target_for(target, placed))
        attempts.is_for_gpu = self.target.is_gpu
        attempts.device = placement.device_of(placed, None)
        if not any(isinstance(x, np.ndarray) and x.ndim for _, x in placed):
            attempts.takes_device = lambda device: target is None or device._runs(target)
        self.kinds = self._kinds()

    def _kinds(self) -> dict[Path, Hashable]:
        """What a specialisation must have been made for, besides what its own checks cover."""
        call = self.call
        kinds: dict[Path, Any] = {
            ("the nesting",): tree.outline(call.arguments, identity),
            ("the registry",): registry.generation,
            ("the set of keywords",): self._keywords,
            ("the use of out=",): call.out is not None,
            ("the target",): (self.target, self.attempts.device),
        }
        for path, leaf in tree.leaves(call.arguments):
            if type(leaf) is Reference:
                if foreign.is_foreign(leaf.value) and path[0] not in ("self", "cls"):
                    check_compile_time(path, leaf.value)
                kinds[path] = type(leaf.value)
            elif path not in self.data:
                check_compile_time(path, leaf)
                kinds[path] = identity(leaf)
            elif is_array(leaf):
                array = checked_descriptor(leaf, f"the argument {tree.show(path)}")
                ones, layout = tuple(n == 1 for n in array.shape), _native.describe_layout(array)
                kinds[path] = _ArrayKind(type(leaf), array.dtype, ones, layout)
            else:
                kinds[path] = type(leaf)
        for path, given in tree.leaves(call.out, ("out=",)):
            if isinstance(out := descriptor(given), np.ndarray):
                kinds[path] = _native.describe_layout(out)
        return kinds

    def invocation(
        self, function: Callable[..., Any], signature: inspect.Signature, constants: Constants
    ) -> Invocation:
        given = {p: self.data[p] for p in self._roots if type(self.data[p]) is not Reference}
        described = [
            self.attempts.history.describe(path, name, given[path], path)
            for path, name in inputs.names_for(given).items()
        ]
        return Invocation(
            *(function, signature, self.call.arguments),
            dict(zip(given, inputs.with_distinct_symbols(described), strict=True)),
            *(constants, self._keywords, self._static),
        )

    def find(self, entries: Iterable[Specialization]) -> Specialization | None:
        for entry in entries:
            if (objection := self._objection(entry)) is None:
                return entry
            self._objections[entry] = objection
        return None

    def reason(self) -> str | None:
        """Why none has served. The nearest says the most."""

        def likeness(entry: Specialization) -> int:
            return sum(entry.kinds.get(path) == kind for path, kind in self.kinds.items())

        nearest = max(reversed(self._objections), key=likeness, default=None)
        return None if nearest is None else self._objections[nearest]

    def _objection(self, entry: Specialization) -> str | None:
        for path in self.kinds | entry.kinds:
            if (kind := self.kinds.get(path)) != entry.kinds.get(path):
                aspect = "dtype, rank or layout" if type(kind) is _ArrayKind else "value or type"
                return f"{tree.show(path)} changed in {aspect}"
        if entry.scripted.refuses_tensors and self.attempts.has_tensors:
            return "it was given tensors"
        if isinstance(given := self._inputs(entry), str):
            return given
        need = entry.program._refusal(given)
        return need and f"the last program needs {need}"

    def roots(self) -> list[Any]:
        """The arguments, as a script takes them."""
        return [_as_root(self.data[path]) for path in self._roots]

    def _inputs(self, entry: Specialization) -> Sequence[Any] | str:
        """Those of its program, or else what its script has found changed."""
        scripted, roots = entry.scripted, self.roots()
        roots += [x for _, x in tree.leaves(self.call.out) if x is not None] * scripted.takes_outs
        found = scripted.assembled.script.begin(tuple(roots), self.attempts.record)
        if isinstance(found, int):
            if found < 0:
                return "the call took another path after an effect"
            return f"{scripted.assembled.guards[found] or 'something that it reads'} changed"
        return found[: len(scripted.sources)]

    def route(self, entry: Specialization) -> Route:
        program, scripted, given = entry.program, entry.scripted, self._inputs(entry)
        if isinstance(given, str):
            raise TraceError(f"{given} while the call was being traced; call it again")
        self.attempts.record.commit()
        shapes, _ = program._plan(given)
        program._check_updated(given, scripted.sources)
        positions = {path: k for k, path in enumerate(self.data)}
        order, outs = [positions[path] for path in self._roots], list[int]()
        if not scripted.raises:
            outs = program._outs(self.call, len(order), program._convention.results, shapes)
        written = (*outs, *(order[k] for k in scripted.written_roots))
        if scripted.takes_outs or scripted.raises:
            count = sum(x is not None for _, x in tree.leaves(self.call.out))
            order, outs = [*order, *range(len(order), len(order) + count)], []
        executable = program._executable_for(given, self.call.out)
        if scripted.streams:
            executable = foreign.OnStreams(executable, len(given))
        script, tensors = scripted.assembled.script, scripted.refuses_tensors
        return Route(executable, (*order, *outs), len(order), None, written, script, tensors)


def _as_root(leaf: Any) -> Any:
    """As the dispatcher hands it to a script."""
    if isinstance(leaf, np.generic):
        (array := np.asarray(leaf).view()).flags.writeable = False
        return array
    return leaf.value if type(leaf) is Reference else leaf
