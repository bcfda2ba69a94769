"""Calls with the arrays of other libraries, which are borrowed and never copied.

Each becomes a view, so no later stage knows of it, and it shares the programs of NumPy's arrays.
A library is imported here only once one of its arrays has been passed, and so is loaded already.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from opc.runtime import _native, tree
from opc.runtime.foreign.library import ANY, Library
from opc.runtime.tree import Path
from opc.runtime.types.arrays import is_array, is_on_device

is_foreign = _native.is_foreign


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

    def __enter__(self) -> Loans:
        for library in {each for _, each in self._lenders.values()}:
            own = [x for x, each in self._lenders.values() if each is library]
            for stream in library.streams_of(own):
                self.enter_context(stream)
        return self

    def borrow(self, nested: Any, name: Callable[[Path], str]) -> Any:
        def view_of(path: Path, leaf: Any) -> Any:
            if id(leaf) not in self._lenders:
                return leaf
            library = self._lenders[id(leaf)][1]
            view = library.borrow(leaf, lambda: name(path))
            self._by_view[id(view)] = view, leaf, library
            return view

        return tree.map_leaves(view_of, nested)

    def mark_written(self, views: Iterable[Any]) -> None:
        for _, lender, library in filter(None, map(self._by_view.get, map(id, views))):
            library.mark_written(lender)

    def give(self, results: Any, written: Sequence[Any] = ()) -> Any:
        """The results as the library's arrays. One that `out=` gave is the caller's own."""
        own = set(map(id, written))

        def convert(_: Path, x: Any) -> Any:
            if id(x) in self._by_view:
                return self._by_view[id(x)][1]
            return self.library.give(x) if is_array(x) and id(x) not in own else x

        return tree.map_leaves(convert, results)


def call(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None, *arrays: Sequence[Any]
) -> Any:
    """Runs a jitted function or a Program. `arrays` are the foreign ones among its arguments."""
    loans = Loans(x for some in arrays for x in some)

    def name(path: Path) -> str:
        place = path[1:]
        if path[0] == 0:
            written = function._bind(args, kwargs).written
            place = (*written[path[1]], *path[2:])
        return f"the argument {tree.show(place)}"

    def run() -> Any:
        with loans:
            views, named = loans.borrow((args, kwargs or {}), name)
            result, executable, written = function._call_reporting(*views, **named)
            loans.mark_written(written)
            # Nobody will synchronise through opc, which is where a device reports a bad index.
            if loans.library is not ANY and executable.about.interface.defers_bad_index:
                on_device = (x for _, x in tree.leaves((views, named)) if is_on_device(x))
                if device := next((x.device for x in on_device), None):
                    from opc.runtime.gpu import faults

                    faults.synchronize(device._queue())
            return loans.give(result, written)

    return loans.library.untraced(run)


def call_python(function: Callable[..., Any], *args: Any, library: Library = ANY) -> Any:
    """Runs a function of opc's that takes only its own arrays, and writes none of them."""
    if not (arrays := found_in(args)) and library is ANY:
        return function(*args)
    with Loans(arrays, library) as loans:
        views = loans.borrow(args, lambda _: "an argument")
        return loans.library.untraced(lambda: loans.give(function(*views)))


def copied(value: Any) -> Any:
    """A copy on the host, of an array that a traced function captures."""
    library_of(value).check_constant(value)
    with Loans([value]) as loans:
        view = loans.borrow(value, lambda _: "a captured array")
        return view.numpy() if is_on_device(view) else view.copy()


def examples(nested: Any) -> Any:
    """With a view in place of each foreign array, for those who read no elements."""

    def view_of(_: Path, leaf: Any) -> Any:
        if not is_foreign(leaf):
            return leaf
        library = library_of(leaf)
        return library.borrow(library.without_gradient(leaf), lambda: "an example")

    return tree.map_leaves(view_of, nested)
