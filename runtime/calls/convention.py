"""How a Python call maps to a program's flat inputs, and its flat results back to Python."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from opc.runtime import _native, tree
from opc.runtime.calls.arguments import is_data
from opc.runtime.calls.script import References
from opc.runtime.errors import DTypeError
from opc.runtime.tree import Path
from opc.runtime.types.arrays import is_on_device

_Kind = inspect.Parameter


@dataclass(frozen=True, eq=False)
class Reference:
    """Stands for an argument that a script reads from, so that it is a leaf whatever it holds."""

    value: Any


@dataclass(frozen=True)
class Call:
    """The arguments of one call, by parameter. Omitted ones are not here."""

    arguments: dict[str, Any]
    written: list[Path]
    """The path of each argument, in the order in which the caller wrote them."""
    out: Any
    keywords: frozenset[str] = frozenset()

    @classmethod
    def bind(
        cls,
        name: str,
        signature: inspect.Signature,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
    ) -> Call:
        keywords = dict(kwargs or {})
        out = None if "out" in signature.parameters else keywords.pop("out", None)
        # Binding each argument's position in place of its value shows where it went.
        values = [*args, *keywords.values()]
        try:
            bound = signature.bind(
                *range(len(args)), **{k: n for n, k in enumerate(keywords, len(args))}
            )
        except TypeError as error:
            raise DTypeError(f"{name}{signature}: {error}") from None
        places = {position: path for path, position in tree.leaves(bound.arguments)}
        arguments = tree.map_leaves(lambda _, position: values[position], dict(bound.arguments))
        written = [places[position] for position in range(len(values))]
        return cls(arguments, written, out, frozenset(keywords))

    def by_reference(self, static: frozenset[str], references: References) -> Call:
        """As a dispatcher with these rules sees it."""

        def marked(value: Any, is_static: bool) -> Any:
            def is_reference(node: Any) -> bool:
                return _native.is_reference(node, is_static, references)

            return tree.map_leaves(
                lambda _, x: Reference(x) if is_reference(x) else x, value, is_leaf=is_reference
            )

        arguments: dict[Any, Any] = dict(self.arguments)
        for name, *place in self.written:
            whole, is_static = arguments[name], name in static
            if not place:
                arguments[name] = marked(whole, is_static)
                continue
            # The container of `*args` or `**kwargs` is the call's own.
            items = dict(whole if type(whole) is dict else enumerate(whole))
            items[place[0]] = marked(items[place[0]], is_static)
            arguments[name] = items if type(whole) is dict else tuple(items.values())
        return replace(self, arguments=arguments)

    def leaves_as_written(self) -> Iterator[tuple[Path, Any]]:
        for path in self.written:
            value = self.arguments[path[0]]  # type: ignore[index]
            yield from tree.leaves(value[path[1]] if path[1:] else value, path)

    def data(self, static: frozenset[str] = frozenset()) -> dict[Path, Any]:
        """The leaves that are passed at run time, in the order in which the dispatcher met them."""
        return {
            path: leaf
            for path, leaf in self.leaves_as_written()
            if type(leaf) is Reference or (is_data(leaf) and path[0] not in static)
        }

    def placed(self, static: frozenset[str]) -> Iterator[tuple[Path, Any]]:
        """The leaves that decide where it runs."""
        yield from self.data(static).items()
        yield from tree.leaves(self.out, ("out=",))


def invoke(
    function: Callable[..., Any],
    signature: inspect.Signature,
    arguments: dict[str, Any],
    keywords: frozenset[str] = frozenset(),
) -> Any:
    """Passes by position whatever can be, except for `keywords`."""
    either = {p.name for p in signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD}
    named = {name: value for name, value in arguments.items() if name in keywords & either}
    arguments = {name: value for name, value in arguments.items() if name not in named}
    bound = signature.bind_partial()
    bound.arguments.update(arguments)
    # A default is passed only to hold the place of an argument that cannot go by keyword.
    positional = [p for p in signature.parameters.values() if p.kind <= p.VAR_POSITIONAL]
    unnamed = (k for k, p in enumerate(positional) if p.name in arguments.keys() - either)
    skipped = (p for p in positional[: max(unnamed, default=0)] if p.name not in arguments)
    bound.arguments.update({p.name: p.default for p in skipped})
    return function(*bound.args, **named, **bound.kwargs)


@dataclass(frozen=True)
class Slot:
    """Stands for one of the program's results."""

    position: int
    as_number: bool = False
    """The function returned a Python number here, such as a size."""

    def fill(self, arrays: Sequence[NDArray[Any]]) -> Any:
        array = arrays[self.position]
        return (array.numpy() if is_on_device(array) else array).item() if self.as_number else array


@dataclass(frozen=True)
class Convention:
    signature: inspect.Signature
    inputs: tuple[Path, ...]
    """Where in the arguments each of the program's inputs is."""
    fixed: dict[Path, Any]
    """The values that were compiled in."""
    results: Any
    """What the function returned, with a `Slot` in place of each array."""
    state: tuple[str, ...] = ()
    """For `explain`: what the function reads and writes besides its arguments, in words."""

    @classmethod
    def flat(cls, inputs: Sequence[str], results: int) -> Convention:
        """For a program that never was a Python function."""
        # A name such as `in` is fine in IR, but cannot be a keyword argument.
        names = [f"{name}_" if keyword.iskeyword(name) else name for name in inputs]
        signature = inspect.Signature([_Kind(name, _Kind.POSITIONAL_OR_KEYWORD) for name in names])
        slots = tuple(map(Slot, range(results)))
        return cls(
            signature, tuple((name,) for name in names), {}, slots[0] if results == 1 else slots
        )

    def rebuilder(self) -> Callable[[tuple[Any, ...]], Any] | None:
        """The dispatcher runs no Python for None, the only array, nor for `tuple`, all of them."""
        results = self.results
        if isinstance(results, Slot) and not results.as_number:
            return None
        if type(results) is tuple and all(
            type(r) is Slot and r == Slot(k) for k, r in enumerate(results)
        ):
            return tuple
        return self.rebuild

    def rebuild(self, arrays: tuple[Any, ...]) -> Any:
        """The flat results, nested as the function returned them."""
        return tree.closed(
            tree.map_leaves(lambda _, x: x.fill(arrays) if isinstance(x, Slot) else x, self.results)
        )


def with_optional(convention: Convention, static: frozenset[str]) -> Convention:
    """Lets a Program's caller leave out static arguments, whose values it already has."""
    parameters = list(convention.signature.parameters.values())
    data = [
        k
        for k, p in enumerate(parameters)
        if p.kind <= p.VAR_POSITIONAL and any(path[0] == p.name for path in convention.inputs)
    ]
    needed = [
        k
        for k, p in enumerate(parameters)
        if p.kind < p.VAR_POSITIONAL and p.name not in static and p.default is p.empty
    ]
    last = max((*data, *needed), default=-1)
    for k, p in enumerate(parameters):
        if p.name in static and p.kind is not p.VAR_POSITIONAL:
            # One that comes before an input gives up its position.
            parameters[k] = p.replace(default=None, kind=p.KEYWORD_ONLY if k < last else p.kind)
    signature = inspect.Signature(sorted(parameters, key=lambda p: p.kind))
    return replace(convention, signature=signature)
