"""The host plan's `opc_plan`, which checks a call and sizes its results. `run.py` has the rest."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from opc.compiler.emit import overflow
from opc.compiler.emit.vectors import number
from opc.compiler.emit.writer import Names, Writer
from opc.dialects import kernel
from opc.dialects.base import source_line
from opc.dialects.expr import ZERO, Expr, Shape
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp, GuardOp, GuardScalarOp
from opc.dialects.signature import (
    MEASURED,
    Binding,
    Measurement,
    Parameter,
    bindings,
    measurements,
    own_strides,
)
from opc.runtime.compiled.interface import Check, Panels
from opc.runtime.types.c_text import comment
from opc.runtime.types.dtypes import F64

T = TypeVar("T")

_FUNCTION_WEIGHT = 400
"""About the most values in a C function. Its stack grows with them, and GCC's time faster still."""

_PLAN = "const opc_array *arrays, __INTPTR_TYPE__ *shapes, i64 *workspace"


def panels(func: FuncOp) -> Iterator[Panels]:
    for value, key in kernel.constants(func).items():
        if isinstance(op := value.owner, kernel.PanelsOp):
            view = op.source.data, op.offset.data, op.shape.data, op.strides.data
            axes, group = op.axes.data if op.axes else (1, 1), op.group.data if op.group else 1
            width = op.array.shape[-1].offset // group
            yield Panels(key, *view, width, op.array.dtype.spelling, axes, group)


@dataclass(frozen=True)
class _Test:
    test: str
    """In C."""
    check: Check


def is_late(shape: Shape, func: FuncOp) -> bool:
    """Whether a result has a shape that only running the program can tell."""
    return bool(func.returns.in_place) and any(size.names - func.names().keys() for size in shape)


def emit_plan(func: FuncOp, names: Names) -> tuple[str, list[Check]]:
    """The function, and what each status that it can return means, from 1 up."""
    signs, every, known = func.signs(), bindings(func.parameters.data), func.names()
    out = Writer(Names(names), signs)
    workspace = next(op.bytes.data for op in func.block.ops if isinstance(op, kernel.WorkspaceOp))
    shapes = [output.array.shape for output in func.outputs()]
    sizes = [ZERO if is_late(shape, func) else size for shape in shapes for size in shape]
    checks = list(_checks(out, func, workspace))
    statements = [
        f"/* It needs {comment(each.check.need.partition(';')[0])}. */\n"
        f"if (!({each.test})) return {status};"
        for status, each in enumerate(checks, 1)
    ]
    statements += [f"shapes[{k}] = {out.expr(size)};" for k, size in enumerate(sizes)]
    statements.append(f"*workspace = {out.expr(workspace)};")

    def function(head: str, some: Sequence[str]) -> str:
        out = Writer(Names(names), signs)
        with out.block(head):
            out.line(f"(void)arrays, (void)shapes{', (void)workspace' * (len(groups) > 1)};")
            words = set(re.findall(r"\w+", " ".join(some)))
            bind(out, every, (n for n in known if len(groups) == 1 or names[n] in words))
            out.lines([*some, "return 0;"])
        return out.text()

    groups = grouped(statements, lambda _: 4)
    return in_stages("opc_plan", _PLAN, groups, function), [each.check for each in checks]


def grouped(items: Iterable[T], weight: Callable[[T], int]) -> list[list[T]]:
    groups: list[list[T]] = [[]]
    held = 0
    for item in items:
        if held >= _FUNCTION_WEIGHT:
            groups.append([])
            held = 0
        groups[-1].append(item)
        held += weight(item)
    return groups


def in_stages(
    name: str, parameters: str, groups: list[list[T]], function: Callable[[str, list[T]], str]
) -> str:
    """One function, or else one for each group and another that calls them until one fails."""
    if len(groups) == 1:
        return function(f"int {name}({parameters})", groups[0])
    stages = {f"{name}_stage{k}": group for k, group in enumerate(groups)}
    passed = ", ".join(parameter.rpartition("*")[2] for parameter in parameters.split(","))
    out = Writer(Names(), Facts())
    with out.block(f"int {name}({parameters})"):
        out.line("int status = 0;")
        out.lines(f"if (!status) status = {stage}({passed});" for stage in stages)
        out.line("return status;")
    apart = "static __attribute__((noinline)) int"
    texts = (function(f"{apart} {stage}({parameters})", group) for stage, group in stages.items())
    return "\n\n".join([*texts, out.text()])


def _measure(source: Measurement) -> str:
    array = f"arrays[{source.position}]"
    if source.of == "value":
        return f"*(const i64 *){array}.data"
    return f"{array}.{source.of}[{source.axis}]"


def bind(out: Writer, every: Sequence[Binding], wanted: Iterable[str]) -> None:
    """Defines the wanted names, and those that they are found from."""
    needed, steps = set(wanted), []
    for binding in reversed(every):
        if binding.name in needed:
            needed |= binding.value.names
            steps.append(binding)
    for binding in reversed(steps):
        out.names.alias(MEASURED, _measure(binding.source))
        out.line(f"OPC_UNUSED const i64 {out.names[binding.name]} = {out.unproved(binding.value)};")


def _checks(out: Writer, func: FuncOp, workspace: Expr) -> Iterator[_Test]:
    parameters = func.parameters.data
    sources = set()
    for binding in bindings(parameters):
        if binding.value.name == MEASURED:
            sources.add(binding.source)
        elif binding.source.of == "shape":
            yield _Test(f"{out.names[binding.name]} >= 0", Check("size", f"{binding.name} >= 0"))

    for source in measurements(parameters):
        parameter = parameters[source.position]
        if source.of == "shape" and source not in sources:
            need = f"axis {source.axis} of {parameter.name} to have length {source.expected}"
            yield _Test(f"{_measure(source)} == {out.expr(source.expected)}", Check("size", need))
    for position, parameter in enumerate(parameters):
        if parameter.strides != own_strides(parameter.name, parameter.array.rank):
            yield _stride_check(out, position, parameter)

    if test := overflow.none_in(out, func, workspace):
        yield _Test(test, Check("limit", "sizes whose arithmetic fits in 64 bits"))

    strides = {binding.name for binding in bindings(parameters) if binding.source.of == "strides"}
    for op in func.block.ops:
        where = f" at {line}" if (line := source_line(op)) else ""
        if isinstance(op, GuardOp):
            why = f" {op.why.data}" if op.why else ""
            need = f"{' and '.join(map(str, op.that.data))}{why}{where}"
            on_strides = any(strides & condition.slack.names for condition in op.that.data)
            yield _Test(out.all_of(op.that.data), Check("stride" if on_strides else "size", need))
        elif isinstance(op, GuardScalarOp):
            yield _scalar_check(op, func, where)


def _stride_check(out: Writer, position: int, parameter: Parameter) -> _Test:
    array, strides = f"arrays[{position}]", ", ".join(map(out.expr, parameter.strides))
    wanted = f"{parameter.array.rank}, (const i64[]){{{strides}}}"
    layout = "contiguous in C order" if parameter.layout is None else f"laid out as {parameter}"
    need = f"{parameter.name} to be {layout}; a spec that ends in :strided takes any layout"
    test = f"opc_has_strides({array}.shape, {array}.strides, {wanted})"
    return _Test(test, Check("stride", need))


def _scalar_check(op: GuardScalarOp, func: FuncOp, where: str) -> _Test:
    position, test = func.block.args.index(op.scalar), op.test.data
    data, value = f"(const f64 *)arrays[{position}].data", number(op.value.value, F64)
    scalar = f"({data})[1]" if op.imag else f"*{data}"
    text = f"opc_identical({scalar}, {value})" if test == "is" else f"{scalar} {test} {value}"
    name = func.parameters.data[position].name + op.attribute
    need = f"`{name} {test} {op.value.data}` to be {op.outcome.data}"
    return _Test(text if op.outcome.value else f"!({text})", Check("value", need + where))
