"""Calls with the arrays of other libraries, which are borrowed and never copied.

Each becomes a view, so no later stage knows of it, and it shares the programs of NumPy's arrays.
A library is imported here only once one of its arrays has been passed, and so is loaded already.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, cast

import numpy as np

from opc.runtime import _native, tree
from opc.runtime.foreign.library import ANY, Library
from opc.runtime.tree import Path
from opc.runtime.types import byte_order
from opc.runtime.types.arrays import is_array, is_on_device

is_foreign = _native.is_foreign


def is_tensor(value: object) -> bool:
    """Whether it is an array by DLPack. Newer NumPy's scalars speak it too, and are not."""
    return hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic)


def library_of(value: object) -> Library:
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        from opc.runtime.foreign.torch import TORCH

        return TORCH
    if isinstance(value, getattr(sys.modules.get("jax"), "Array", ())):
        from opc.runtime.foreign.jax import JAX

        return JAX
    return ANY


def found_in(nested: Any) -> list[Any]:
    return [leaf for _, leaf in tree.leaves(nested) if is_foreign(leaf)]


class Loans(ExitStack):
    """Borrows some arrays for the length of a `with`, in which work goes on their stream."""

    def __init__(self, arrays: Iterable[Any], library: Library = ANY) -> None:
        super().__init__()
        self._lenders = {id(x): (x, library_of(x)) for x in arrays if x is not None}
        self._by_view: dict[int, tuple[Any, Any, Library]] = {}
        libraries = library, *(each for _, each in self._lenders.values())
        self.library = next((each for each in libraries if each is not ANY), ANY)
        """That of the results: the first whose arrays opc can make."""
        self.has_tensors = any(each.is_torch for each in libraries)
        self.arguments: tuple[Sequence[Any], Mapping[str, Any]] = (), {}
        """Those of the call, before anything was borrowed."""

    def __enter__(self) -> Loans:
        for library in {each for _, each in self._lenders.values()}:
            own = [x for x, each in self._lenders.values() if each is library]
            for stream in library.streams_of(own):
                self.enter_context(stream)
        return self

    def borrow(self, nested: Any, name: Callable[[Path], str], references: int = 0) -> Any:
        """What the dispatcher takes by reference is left as it is."""

        def view_of(path: Path, leaf: Any) -> Any:
            if id(leaf) not in self._lenders:
                return leaf
            library = self._lenders[id(leaf)][1]
            view = library.borrow(leaf, lambda: name(path))
            self._by_view[id(view)] = view, leaf, library
            return view

        def is_reference(node: Any) -> bool:
            return _native.is_reference(node, False, references)

        return tree.map_leaves(view_of, nested, is_leaf=is_reference)

    def ran(self, executable: Any, written: Iterable[Any]) -> None:
        for _, lender, library in filter(None, map(self._by_view.get, map(id, written))):
            library.mark_written(lender)
        # Nobody will synchronise through opc, which is where a device reports a bad index.
        if self.library is not ANY and executable.about.interface.defers_bad_index:
            on_device = (x for x, _, _ in self._by_view.values() if is_on_device(x))
            if device := next((x.device for x in on_device), None):
                device._context.queue().synchronize()

    def give_array(self, x: Any, is_callers: bool = False, is_scalar: bool = False) -> Any:
        """A result, as one of the library's arrays. One that the caller gave stays as it was."""
        if id(x) in self._by_view:
            return self._by_view[id(x)][1]
        if is_array(x) and not is_callers:
            x = x if self.library is ANY else self.library.give(byte_order.native(x))
        return x[()] if is_scalar and type(x) is np.ndarray else x


def call(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    record: Any,
    *arrays: Sequence[Any],
) -> Any:
    """Runs a jitted function or a Program. `arrays` are the foreign ones among its arguments."""
    loans = Loans(x for some in arrays for x in some)
    loans.arguments = args, kwargs or {}

    def name(path: Path) -> str:
        if path[0] == 0:
            place = (*function._bind(args, kwargs).written[path[1]], *path[2:])
        else:
            place = (list(kwargs or {})[cast(int, path[1])], *path[2:])
        return f"the argument {tree.show(place)}"

    def run() -> Any:
        with loans:
            given = tuple(args), tuple((kwargs or {}).values())
            views, values = loans.borrow(given, name, function._references)
            named = dict(zip(kwargs or {}, values, strict=True))
            return function._call_with(views, named, record, loans)

    return loans.library.untraced(run)


def call_python(
    function: Callable[..., Any], *args: Any, library: Library = ANY, gives: bool = True
) -> Any:
    """Runs a function of opc's that takes only its own arrays, and writes none of them.

    It `gives` its results as the library's arrays, or else keeps them as they are.
    """
    if not (arrays := found_in(args)) and library is ANY:
        return function(*args)
    with Loans(arrays, library) as loans:
        views = loans.borrow(args, lambda _: "an argument")
        return loans.library.untraced(
            lambda: tree.map_leaves(
                lambda _, x: loans.give_array(x) if gives else x, function(*views)
            )
        )


def copied(value: Any) -> Any:
    """A copy on the host, of an array that is to be compiled in."""
    with Loans([value]):
        view = captured(value)
        return view.numpy() if is_on_device(view) else view.copy()


def captured(value: Any) -> Any:
    """A view of an array that a function reads from outside."""
    library = library_of(value)
    library.check_captured(value)
    return library.borrow(value, lambda: "a captured array")


class OnStreams:
    """An executable whose inputs end with the device arrays, of other libraries, that it views."""

    def __init__(self, executable: Any, count: int) -> None:
        self._executable, self._count, self.about = executable, count, executable.about

    def __call__(self, inputs: tuple[Any, ...], outs: tuple[Any, ...]) -> Any:
        with Loans(inputs[self._count :]):
            results = self._executable(inputs[: self._count], outs)
            if self.about.interface.defers_bad_index:
                next(x for x in inputs if is_on_device(x)).device._context.queue().synchronize()
            return results


def examples(nested: Any) -> Any:
    """With a view in place of each foreign array, for those who read no elements."""

    def view_of(_: Path, leaf: Any) -> Any:
        if not is_foreign(leaf):
            return leaf
        library = library_of(leaf)
        return library.borrow(library.without_gradient(leaf), lambda: "an example")

    return tree.map_leaves(view_of, nested)
