"""The programs in a library: for each target, one for contiguous calls and one for strided."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from xdsl.dialects.builtin import ModuleOp

from opc.compiler import driver
from opc.compiler.export.external_kernels import Linked, linked
from opc.dialects import kernel
from opc.dialects.attributes import Array, Ints, array_of
from opc.dialects.base import source_line, statements
from opc.dialects.expr import Expr, dense_strides
from opc.dialects.function import FuncOp, ReturnOp, functions
from opc.dialects.signature import Hints, Parameter, Parameters, own_strides
from opc.passes.base import map_expressions
from opc.runtime.compiled.interface import Interface
from opc.runtime.errors import LimitError, TraceError
from opc.runtime.targets import Feature, Target

_MOST_ARGUMENTS = 500
"""A launch carries 4096 bytes. More would have to be copied, which would break stream capture."""


@dataclass(frozen=True)
class Emitted:
    """One host plan with its kernels."""

    label: str
    """Unique in a library, and fit for a file's name."""
    target: Target
    interface: Interface
    func: FuncOp
    """At stage `kernel`."""
    external_kernels: Sequence[Linked]


@dataclass(frozen=True)
class Variant:
    is_strided: bool
    graph: Emitted
    staged: tuple[int, ...]
    """The updated arguments that its kernels cannot write in place. Their new elements follow the
    graph's own results, and wait in the workspace."""
    copy: Emitted | None
    """Takes those to the arguments."""

    @property
    def programs(self) -> list[Emitted]:
        return [self.graph, *filter(None, [self.copy])]


def takes_any_strides(parameter: Parameter) -> bool:
    return parameter.layout == own_strides(parameter.name, parameter.array.rank)


def has_strided_variant(func: FuncOp) -> bool:
    return any(map(takes_any_strides, (*func.parameters.data, *func.outputs())))


def variants_of(module: ModuleOp, chosen: Sequence[Target]) -> list[Variant]:
    layouts = (False, True) if has_strided_variant(functions(module)[0]) else (False,)
    return [_variant(module, target, is_strided) for target in chosen for is_strided in layouts]


def _variant(module: ModuleOp, target: Target, is_strided: bool) -> Variant:
    label = "sim" * target.has(Feature.SIMULATED) + target.architecture + "-strided" * is_strided
    staged: tuple[int, ...] = ()
    while True:  # Staging one update may change how the others are fused.
        (func,) = functions(clone := module.clone())
        (_free_results if is_strided else _make_contiguous)(func)
        _stage(func, staged)
        graph = _emit(clone, target, label)
        _refuse_allocation(graph.interface, *functions(module))
        updates = zip(graph.interface.updated, graph.interface.updates, strict=True)
        if not (more := [k for k, port in updates if k not in port.may_overwrite]):
            break
        staged += tuple(more)
    copy = _emit(_copier(func, staged), target, f"{label}-copy") if staged else None
    return Variant(is_strided, graph, staged, copy)


def _emit(module: ModuleOp, target: Target, label: str) -> Emitted:
    interface = driver.generate(module, target, may_allocate=False)
    (func,) = functions(module)
    for launch in kernel.launches(func) if target.is_gpu else ():
        count = len(kernel.buffers(launch)) + len(kernel.free_names(launch))
        if count > _MOST_ARGUMENTS:
            raise LimitError(
                f"the kernel {launch.title.data} takes {count} arrays, sizes and strides, and a "
                f"GPU library can pass {_MOST_ARGUMENTS}; stack the arguments, or fix their sizes"
            )
    return Emitted(label, target, interface, func, linked(interface))


def _refuse_allocation(interface: Interface, func: FuncOp) -> None:
    """The function is at stage `graph`."""

    def refuse(what: str, line: str, remedy: str) -> NoReturn:
        raise TraceError(
            f"{interface.name} cannot be a C library, which never allocates: {what}"
            + f"\n  at {line}" * bool(line)
            + f"\n{remedy}, or use opc.compile and Program.save"
        )

    for port, value in zip(interface.results, func.returns.returned, strict=False):
        if port.is_late:
            names = {name for size in array_of(value).shape for name in size.names}
            lines = (source_line(op) for op in statements(func.block) if names & {*op.defines()})
            line = next(filter(None, lines), "")
            what = f"nothing bounds the shape of its result {port.name}, {port.spec}"
            remedy = (
                "Give it a limit, as with `minlength=n`, narrower counts or `for _ in range(n)`"
            )
            refuse(what, line, remedy)
    for line in interface.unbounded:
        what = "it needs a temporary whose size has no bound, as a `while` loop's gradient does"
        refuse(what, line, "Give the loop or the size a limit, as in `for _ in range(n)`")


def _free_results(func: FuncOp) -> None:
    results = range(len(func.returns.returned))
    func.returns.strided = Ints(tuple(results)) if results else None


def _make_contiguous(func: FuncOp) -> None:
    dense = {
        str(stride): usual
        for p in filter(takes_any_strides, func.parameters.data)
        for stride, usual in zip(
            p.strides, dense_strides(p.array.shape, p.array.dtype.size), strict=True
        )
    }
    func.parameters = Parameters(
        tuple(replace(p, layout=None) if takes_any_strides(p) else p for p in func.parameters.data)
    )
    func.returns.strided = None
    map_expressions(func, lambda expr: expr.substitute(dense))
    hints = tuple(h for h in (func.hints.data if func.hints else ()) if h[0] in func.names())
    func.hints = Hints(hints) if hints else None


def _stage(func: FuncOp, staged: Sequence[int]) -> None:
    returned, updated = func.returns.returned, func.returns.updated
    func.returns.operands = [*returned, *[updated.pop(k) for k in staged], *updated.values()]
    func.returns.updates = Ints(tuple(updated)) if updated else None


def _copier(func: FuncOp, staged: Sequence[int]) -> ModuleOp:
    """Being a graph like any other, the copy is vectorised and threaded, and runs on a GPU."""
    updated = [func.parameters.data[k] for k in staged]
    sources = []
    for p in updated:
        shape = (
            size if size.is_constant else Expr.of(f"{p.name}_len{axis}")
            for axis, size in enumerate(p.array.shape)
        )
        sources.append(Parameter(f"new_{p.name}", Array(p.array.dtype, tuple(shape))))
    copier = FuncOp.declare("copy_back", sources)
    strided = tuple(k for k, p in enumerate(updated) if p.layout)
    copier.block.add_op(ReturnOp.make(strided=strided or None))
    copier.returns.operands = copier.block.args
    return ModuleOp([copier])
