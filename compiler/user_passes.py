"""Runs a user's own xDSL passes on stage `graph`.

They run before the cache is asked, and its key is the IR that they leave. So editing one, or
anything that it reads, cannot bring back an old kernel.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp

from opc.compiler.trace.function import Traced
from opc.dialects import text
from opc.dialects.attributes import Array, array_of
from opc.dialects.base import ArrayOp
from opc.dialects.custom import BodyOp, DTypeOp
from opc.dialects.expr import Expr
from opc.dialects.function import FuncOp, GuardOp, GuardScalarOp, ReturnOp, functions
from opc.dialects.sources import ResourceOp, resources
from opc.runtime import dtypes
from opc.runtime.errors import DTypeError, TraceError

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

Passes: TypeAlias = "Iterable[ModulePass | type[ModulePass]]"


def checked(passes: Passes) -> tuple[ModulePass, ...]:
    if not isinstance(passes, Iterable) or isinstance(passes, str):
        raise DTypeError("passes must be a list of xDSL passes, as in passes=[MyPass()]")
    found = []
    for step in passes:
        from xdsl.passes import ModulePass  # It is slow to import, and most callers give no pass.

        if isinstance(step, type) and issubclass(step, ModulePass):
            try:
                step = step()
            except TypeError as error:
                raise DTypeError(f"a pass needs its arguments: {error}") from None
        if not isinstance(step, ModulePass):
            raise DTypeError(f"{step!r} is not a pass; subclass xdsl.passes.ModulePass")
        found.append(step)
    return tuple(found)


def apply(passes: Iterable[ModulePass], traced: Traced) -> Traced:
    if not passes:
        return traced
    module, signature = traced.module, _signature(traced.module)
    add_resources(module, traced.constants)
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


def add_resources(module: ModuleOp, constants: Mapping[str, NDArray[Any]]) -> None:
    for key, data in constants.items():
        array = Array(dtypes.from_numpy(data.dtype), tuple(map(Expr.of, data.shape)))
        module.body.block.add_op(ResourceOp.make(key=key, type=array, data=data.tobytes()))


def check_stage(module: ModuleOp, name: str = "<IR>") -> None:
    """Whether IR that opc did not make is fit to compile."""
    try:
        text.verify(module, name)
    except (AssertionError, AttributeError, LookupError, ValueError) as error:
        # Verifiers take for granted what the parser ensures, such as opc's own types.
        raise TraceError(f"invalid IR in {name}: {error!r}; build it with opc's types") from None
    kinds = FuncOp | ResourceOp | DTypeOp | BodyOp
    if len(functions(module)) != 1 or not all(isinstance(op, kinds) for op in module.ops):
        raise TraceError(
            f"{name} must hold exactly one graph.func, and otherwise only resources and definitions"
        )
    (func,) = functions(module)
    for op in func.block.ops:
        if not isinstance(op, ArrayOp | GuardOp | GuardScalarOp | ReturnOp):
            raise TraceError(
                f"{op.name} in {name} is not part of stage graph, which is the one that can be "
                "compiled; print that stage with `opc emit --stage graph`"
            )
    if func.returns.prefilled:
        raise TraceError("prefilled is not part of stage graph; leave it out of graph.return")


def _signature(module: ModuleOp) -> object:
    """Results' sizes are left out, since one size has many spellings."""
    (func,) = functions(module)
    results = [(x.dtype, x.rank) for x in map(array_of, func.returns.operands)]
    return func.parameters, results, func.returns.updates
