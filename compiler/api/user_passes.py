"""Runs a user's own xDSL passes on stage `graph`.

They run before the cache is asked, and its key is the IR that they leave. So editing one, or
anything that it reads, cannot bring back an old kernel.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from xdsl.dialects.builtin import ModuleOp

from opc.compiler.frontends.python.function import Traced
from opc.compiler.modules import add_resources, check_stage
from opc.dialects import faults, text
from opc.dialects.attributes import array_of
from opc.dialects.function import functions
from opc.dialects.sources import resources
from opc.runtime.errors import DTypeError, TraceError
from opc.runtime.system import forks

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

Passes: TypeAlias = "Iterable[ModulePass | type[ModulePass]]"


def checked(passes: Passes) -> tuple[ModulePass, ...]:
    if not isinstance(passes, Iterable) or isinstance(passes, str):
        raise DTypeError("passes must be a list of xDSL passes, as in passes=[MyPass()]")
    found = []
    for step in passes:
        with forks.importing("xdsl"):  # It is slow to import, and most callers give no pass.
            from xdsl.passes import ModulePass

        if isinstance(step, type) and issubclass(step, ModulePass):
            try:
                step = step()
            except TypeError as error:
                raise DTypeError(f"a pass needs its arguments: {error}") from None
        if not isinstance(step, ModulePass):
            raise DTypeError(f"{step!r} is not a pass; subclass xdsl.passes.ModulePass")
        found.append(step)
    return tuple(found)


def apply(passes: Sequence[ModulePass], traced: Traced) -> Traced:
    for name, wanted in traced.inlined_passes:
        if wanted not in passes:
            raise TraceError(
                f"{name} has the pass {type(wanted).__name__}, but is inlined into a function "
                "that lacks it; passes run on whole programs, so give it to the outer jit too"
            )
    if not passes:
        return traced
    module, signature = traced.module, _signature(traced.module)
    add_resources(module, traced.constants)
    with faults.own_work("the output of the front end"):  # Or else the first pass gets the blame.
        module.verify()
    own = {op.data: traced.constants[key] for key, op in resources(module).items()}
    for step in passes:
        what = f"the output of the pass {type(step).__name__}"
        step.apply(text.context(), module)
        check_stage(module, what)
        if _signature(module) != signature:
            raise TraceError(f"{what} has other arguments or results; a pass must keep them")
    constants = {}
    for key, op in resources(module).items():
        # The function's own copy is shared by its programs, so it is kept if it is unchanged.
        old, new = own.get(op.data), op.numpy()
        is_same = old is not None and (old.dtype, old.shape) == (new.dtype, new.shape)
        constants[key] = old if old is not None and is_same else new
        module.body.block.erase_op(op)
    return replace(traced, constants=constants)


def _signature(module: ModuleOp) -> object:
    """Results' sizes are left out, since one size has many spellings."""
    (func,) = functions(module)
    results = [(x.dtype, x.rank) for x in map(array_of, func.returns.operands)]
    return func.parameters, results, func.returns.updates
