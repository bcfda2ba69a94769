"""What the runtime asks of the compiler, as `runtime/compiled/compiler.py` lists it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp

from opc.compiler import driver
from opc.compiler.api.compile import compile_for
from opc.compiler.api.jit import Jitted
from opc.compiler.driver import compile_source, explain, ir, rebuild
from opc.runtime.calls.program import Program
from opc.runtime.compiled.interface import About
from opc.runtime.system import forks

if TYPE_CHECKING:
    from opc.compiler.reports.blame import Blame
    from opc.runtime.gpu.arrays import DeviceArray

__all__ = ["assign", "blame", "compile_source", "explain", "ir", "rebuild", "reduce"]

_fused: weakref.WeakKeyDictionary[About, ModuleOp] = weakref.WeakKeyDictionary()


def reduce(pickled: Program) -> tuple[Any, ...]:
    with forks.importing("opc.compiler"):
        from opc.compiler.api import pickling

    return pickling.reduce_program(pickled)


def blame(about: About, inputs: Sequence[Any]) -> Blame:
    from opc.compiler.reports.blame import Blame

    if about not in _fused:
        _fused[about] = driver.lowered(about.graph, "fused")
    compile_ = functools.partial(compile_for, about.graph.target)
    return Blame(_fused[about], inputs, compile_, about.graph.functions)


def assign(destination: DeviceArray, source: DeviceArray) -> None:
    """A copy from one layout to another takes a kernel."""
    _copier()(source, out=destination)


@functools.cache
def _copier() -> Jitted:
    def copy(x: Any) -> Any:
        return x

    return Jitted(copy, None, frozenset(), warns=False)
