"""The host plan in C: `opc_plan` checks a call and sizes its results, and `opc_run` launches."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from opc.compiler.emit import overflow
from opc.compiler.emit.kernels import fields
from opc.compiler.emit.vectors import number
from opc.compiler.emit.writer import Names, Writer
from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.base import source_line
from opc.dialects.expr import Expr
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
from opc.runtime.compiled.interface import Check, Panels, Step
from opc.runtime.types.c_text import comment
from opc.runtime.types.dtypes import F64

T = TypeVar("T")

_FUNCTION_WEIGHT = 400
"""About the most values in a C function. Its stack grows with them, and GCC's time faster still."""

_PLAN = "const opc_array *arrays, __INTPTR_TYPE__ *shapes, i64 *workspace"
_RUN = "opc_runtime *runtime, const opc_array *arrays, char *workspace"


def panels(func: FuncOp) -> Iterator[Panels]:
    for value, key in kernel.constants(func).items():
        if isinstance(op := value.owner, kernel.PanelsOp):
            array, view = array_of(value), (op.offset.data, op.shape.data, op.strides.data)
            yield Panels(key, op.source.data, *view, array.shape[-1].offset, array.dtype.spelling)


def steps(func: FuncOp) -> list[Step]:
    calls = filter(None, map(kernel.call_in, kernel.launches(func)))
    return list(dict.fromkeys(map(_step, calls)))


def _step(call: kernel.CallOp) -> Step:
    first, *_, result = (array_of(view).dtype.spelling for view in call.views)
    return Step(call.named.data, len(call.views) - 1, first, result)


@dataclass(frozen=True)
class _Test:
    test: str
    """In C."""
    check: Check


def emit_plan(func: FuncOp, names: Names) -> tuple[str, list[Check]]:
    """The function, and what each status that it can return means, from 1 up."""
    signs, every, known = func.signs(), bindings(func.parameters.data), func.names()
    out = Writer(Names(names), signs)
    workspace = next(op.bytes.data for op in func.block.ops if isinstance(op, kernel.WorkspaceOp))
    sizes = [size for output in func.outputs() for size in output.array.shape]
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
            _bind(out, every, (n for n in known if len(groups) == 1 or names[n] in words))
            out.lines([*some, "return 0;"])
        return out.text()

    groups = _grouped(statements, lambda _: 4)
    return _in_stages("opc_plan", _PLAN, groups, function), [each.check for each in checks]


def emit_run(func: FuncOp, names: Names) -> str:
    groups = _grouped(kernel.launches(func), lambda launch: 1 + len(kernel.buffers(launch)))
    return _in_stages("opc_run", _RUN, groups, _Run(func, names).function)


def _grouped(items: Iterable[T], weight: Callable[[T], int]) -> list[list[T]]:
    groups: list[list[T]] = [[]]
    held = 0
    for item in items:
        if held >= _FUNCTION_WEIGHT:
            groups.append([])
            held = 0
        groups[-1].append(item)
        held += weight(item)
    return groups


def _in_stages(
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


class _Run:
    def __init__(self, func: FuncOp, names: Names) -> None:
        self.func, self.names, self.facts = func, names, func.facts()
        self.bindings, self.steps = bindings(func.parameters.data), steps(func)
        inputs = [*func.block.args, *kernel.constants(func)]
        self.positions = {value: k for k, value in enumerate([*inputs, *func.returns.operands])}
        generated = dict.fromkeys(names[x] for x in kernel.launches(func) if not kernel.call_in(x))
        self.entries = {name: k for k, name in enumerate(generated)}
        # An update has its argument's strides, which are bound with the argument.
        results = func.outputs()[: len(func.returns.returned)]
        self.result_strides = [
            (stride.name, f"arrays[{position}].strides[{axis}]")
            for position, output in enumerate(results, len(inputs))
            for axis, stride in enumerate(output.layout or ())
        ]

    def function(self, head: str, launches: Sequence[kernel.LaunchOp]) -> str:
        out, names = Writer(Names(self.names), self.facts), self.names
        used = dict.fromkeys(buffer for launch in launches for buffer in kernel.buffers(launch))
        offsets = {
            b: b.owner.offset.data
            for b in used
            if isinstance(b.owner, kernel.AllocOp) and b.owner.offset
        }
        chunks = [launch.chunks.data if launch.chunks else Expr.of(1) for launch in launches]
        needed = {name for expr in (*offsets.values(), *chunks) for name in expr.names}
        tests = [op for x in launches for op in x.block.ops if isinstance(op, kernel.TestOp)]
        needed.update(name for test in tests for expr in test.expressions() for name in expr.names)
        needed.update(*map(kernel.free_names, launches))

        with out.block(head):
            out.line("(void)runtime, (void)arrays, (void)workspace;")
            _bind(out, self.bindings, needed)
            out.lines(
                f"const i64 {names[n]} = {at};" for n, at in self.result_strides if n in needed
            )
            for buffer in used:
                if buffer in offsets:
                    address = f"workspace + {out.operand(offsets[buffer])}"
                else:
                    address = f"arrays[{self.positions[buffer]}].data"
                out.line(f"char *const {names[buffer]} = {address};")
            for launch, count in zip(launches, chunks, strict=True):
                self._launch(out, launch, count)
            out.line("return 0;")
        return out.text()

    def _launch(self, out: Writer, launch: kernel.LaunchOp, chunks: Expr) -> None:
        if call := kernel.call_in(launch):
            _call_out(out, call, self.steps.index(_step(call)))
            return
        name, members = self.names[launch], fields(launch, self.func, self.names)
        packed = f"{{{', '.join(field.value for field in members)}}}"
        if launch.threads:
            _launch_grid(out, launch, self.entries[name], packed, chunks)
        else:
            packed = f"&({self.names[launch,]}){packed}"
            out.line(f"runtime->launch(runtime, {name}, {packed}, {out.expr(chunks)});")


def _call_out(out: Writer, call: kernel.CallOp, entry: int) -> None:
    """An external kernel is a launch of its own, which the runtime makes."""

    def numbers(values: Iterable[Expr]) -> str:
        return f"(const i64[]){{{', '.join(map(out.expr, values)) or 0}}}"

    views = [view.owner for view in call.views if isinstance(view.owner, kernel.ViewOp)]
    data = (f"{out.names[view.buffer]} + {out.operand(view.offset.data)}" for view in views)
    array = array_of(views[-1].result)
    with out.block(f"/* {comment(call.named.data)} */"):
        with out.block("const opc_step step =", closing="};"):
            out.line(f"{entry}, {len(views)}, {array.rank},")
            out.line(f"(void *const[]){{{', '.join(data)}}},")
            out.line(
                f"(const i64 *const[]){{{', '.join(numbers(v.strides.data) for v in views)}}},"
            )
            out.line(f"{numbers(array.shape)}, {out.expr(array.size)},")
        out.line("const int status = runtime->call_out(runtime, &step);")
        out.line("if (status) return status;")


def _launch_grid(
    out: Writer, launch: kernel.LaunchOp, entry: int, packed: str, blocks: Expr
) -> None:
    assert launch.threads is not None
    with out.block(f"/* {out.names[launch]} */"):
        out.line(f"const i64 chunks = {out.expr(blocks)};")
        needed = kernel.free_names(launch)
        for test in (op for op in launch.block.ops if isinstance(op, kernel.TestOp)):
            if test.named.data in needed:
                out.line(f"const i64 {out.names[test.named.data]} = {_test(out, test, launch)};")
        out.line(f"const {out.names[launch,]} args = {packed};")
        grid = f"{entry}, &args, sizeof args, chunks, {launch.threads.data}"
        out.line(f"const int status = runtime->launch_grid(runtime, {grid});")
        out.line("if (status) return status;")


def _test(out: Writer, test: kernel.TestOp, launch: kernel.LaunchOp) -> str:
    parts = [out.all_of(test.that.data)] if test.that else []
    if test.aligned is not None:
        vectors = {access.buffer for access in kernel.accesses(launch) if access.aligned}
        words = [f"(u64){out.names[b]}" for b in kernel.buffers(launch) if b in vectors]
        parts.append(
            f"({' | '.join([*words, *map(out.operand, test.aligned.data)]) or 0}) % 16 == 0"
        )
    if test.small:
        parts.append(f"{overflow.magnitude(out, test.small.data)} < 0x1p31")
    return " && ".join(parts) or "1"


def _measure(source: Measurement) -> str:
    array = f"arrays[{source.position}]"
    if source.of == "value":
        return f"*(const i64 *){array}.data"
    return f"{array}.{source.of}[{source.axis}]"


def _bind(out: Writer, every: Sequence[Binding], wanted: Iterable[str]) -> None:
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
    scalar, value = f"*(const f64 *)arrays[{position}].data", number(op.value.value, F64)
    text = f"opc_identical({scalar}, {value})" if test == "is" else f"{scalar} {test} {value}"
    need = f"`{func.parameters.data[position].name} {test} {op.value.data}` to be {op.outcome.data}"
    return _Test(text if op.outcome.value else f"!({text})", Check("value", need + where))
