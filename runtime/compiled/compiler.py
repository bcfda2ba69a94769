"""All that the runtime asks of the compiler, which it does not import."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from opc.runtime.compiled.interface import About, Compiled, Graph, Interface
from opc.runtime.system import forks

if TYPE_CHECKING:
    from opc.runtime.calls.convention import Convention
    from opc.runtime.calls.program import Program
    from opc.runtime.gpu.arrays import DeviceArray
    from opc.runtime.observe.numerics import Blame


class Compiler(Protocol):
    """`compiler/services.py` implements it."""

    def ir(self, graph: Graph, stage: str) -> str: ...

    def explain(self, graph: Graph, state: Sequence[str]) -> str: ...

    def compile_source(self, interface: Interface) -> Compiled: ...

    def rebuild(self, graph: Graph, convention: Convention) -> Program: ...

    def assign(self, destination: DeviceArray, source: DeviceArray) -> None: ...

    def reduce(self, pickled: Program) -> tuple[Any, ...]: ...

    def blame(self, about: About, inputs: Sequence[Any]) -> Blame: ...


_loader: Callable[[], Compiler]


def provide(loader: Callable[[], Compiler]) -> None:
    """Called by `opc/__init__.py`, which stands above both."""
    global _loader
    _loader = loader


def load() -> Compiler:
    with forks.importing("opc.compiler"):
        return _loader()
