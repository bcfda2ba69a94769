"""What `explain`, hooks and profiles say of each kernel, which is gathered between the passes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue

from opc.compiler.reports.traffic import Traffic, buffer_uses, traffic_by_title
from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.base import source_line, statements
from opc.dialects.expr import ZERO, Application, Expr, apply
from opc.dialects.function import FuncOp, FusionOp, functions
from opc.dialects.kernel import LaunchOp
from opc.dialects.signature import MEASURED, Binding, bindings
from opc.passes.base import FunctionPass
from opc.passes.cpu.matmul.tile import TileMatmuls
from opc.passes.cpu.schedule_sorts import ScheduleSorts
from opc.passes.gpu.schedule import ScheduleGpu
from opc.passes.loops.coalesce import Coalesce
from opc.passes.loops.fold_views import FoldViews
from opc.runtime.compiled.interface import FORMULA_AXES, FORMULA_CODES, Formula, Kernel, Operand
from opc.runtime.system import forks


class KernelInfo:
    """Give `observe` to `pipeline.lower`. The rest is for when that has reached stage `kernel`."""

    def __init__(self, module: ModuleOp) -> None:
        (self.func,) = functions(module)
        self._names: dict[SSAValue, str] = {}
        self._lines: dict[str, str] = {}
        """The user's line that gives each computed buffer its value."""
        self._by_title: dict[str, Traffic] = {}

    def observe(self, coming: FunctionPass) -> None:
        func = self.func
        if isinstance(coming, FoldViews):
            self._lines = {name: line_of(value) for value, name in buffer_names(func).items()}
        elif isinstance(coming, Coalesce):
            self._names = buffer_names(func)
        elif isinstance(coming, TileMatmuls | ScheduleGpu):
            for launch in kernel.launches(func):  # Chaining may have added some partial sums.
                for k, buffer in enumerate(x for x in buffer_uses(launch) if x not in self._names):
                    self._names[buffer] = f"{launch.title.data}_sums{k or ''}"
            # Tiles and variants would only obscure the count.
            self._by_title = traffic_by_title(kernel.launches(func), func, self._names)
        elif isinstance(coming, ScheduleSorts):  # Tiling may have added some that pack weights.
            new = [x for x in kernel.launches(func) if x.title.data not in self._by_title]
            for launch in new:
                for buffer in kernel.buffers(launch):
                    self._names.setdefault(buffer, f"{launch.title.data}_packed")
            self._by_title |= traffic_by_title(new, func, self._names)

    @forks.cached_property
    def traffic(self) -> dict[LaunchOp, Traffic]:
        return {launch: self._by_title[launch.title.data] for launch in kernel.launches(self.func)}

    def describe(self, kernels: tuple[Kernel, ...]) -> tuple[Kernel, ...]:
        """The emitter's kernels, with what hooks and profiles need to know of each."""
        func = self.func
        names = self._names | kernel.constants(func)
        passed = [*func.block.args, *kernel.constants(func), *func.returns.operands]
        positions = {buffer: k for k, buffer in enumerate(passed)}
        bound = {binding.name: binding for binding in bindings(func.parameters.data)}

        likely = func.likely_values()
        typical = {name: likely[name] for name in func.inner_names()}

        def is_described(buffer: SSAValue) -> bool:
            """Where buffers are shared, a temporary has no one value, and may have no one place."""
            is_fixed = buffer in positions and not any(
                typical.keys() & n.names for n in array_of(buffer).shape
            )
            return is_fixed or not func.returns.in_place

        def formula(expr: Expr) -> Formula:
            return tuple(
                word for step in _postfix(expr.substitute(typical), bound) for word in step
            )

        def operand(buffer: SSAValue, stores: set[bool]) -> Operand:
            name, array, alloc = names[buffer], array_of(buffer), buffer.owner
            access = False in stores, True in stores, self._lines.get(name, "")
            if buffer in positions:
                return Operand(name, *access, positions[buffer])
            assert isinstance(alloc, kernel.AllocOp) and alloc.offset
            where = formula(alloc.offset.data), tuple(map(formula, array.shape))
            return Operand(name, *access, None, array.dtype.spelling, *where)

        return tuple(
            replace(
                emitted,
                moved=formula(apply("max", traffic.bytes, ZERO)),
                operands=tuple(
                    operand(*use) for use in buffer_uses(launch).items() if is_described(use[0])
                ),
            )
            for emitted, (launch, traffic) in zip(kernels, self.traffic.items(), strict=True)
        )


def buffer_names(func: FuncOp) -> dict[SSAValue, str]:
    """Stage `fused` and the start of stage `kernel` give the same names."""
    described = zip(
        (*func.block.args, *func.returns.operands),
        (*func.parameters.data, *func.outputs()),
        strict=True,
    )
    names = {value: parameter.name for value, parameter in described}
    names |= kernel.constants(func)
    others = [value for op in statements(func.block) for value in op.results if value not in names]
    return names | {value: f"temporary_{k}" for k, value in enumerate(others)}


def inside(value: SSAValue) -> SSAValue:
    """What a fusion yields for one of its results; any other value is itself."""
    if isinstance(value, OpResult) and isinstance(value.op, FusionOp):
        return value.op.yielded[value.index]
    return value


def line_of(value: SSAValue) -> str:
    """The user's line for a value, or for its source if a pass made it."""
    while isinstance(op := inside(value).owner, Operation):
        if source_line(op) or not op.operands:
            return source_line(op)
        value = op.operands[0]
    return ""


def _postfix(
    expr: Expr, bound: dict[str, Binding], measured: tuple[int, int] = (0, 0)
) -> Iterator[tuple[int, int]]:
    """`measured` is the step that stands for `MEASURED`."""
    code = FORMULA_CODES.index
    for k, (monomial, scale) in enumerate(expr.terms or [((), 0)]):
        yield code("number"), max(min(scale, 1 << 62), -(1 << 62))  # The plan refuses more.
        for factor in monomial:
            if isinstance(factor, Application):
                for arg in factor.args:
                    yield from _postfix(arg, bound, measured)
                yield from [(code(factor.function), 0)] * (len(factor.args) - 1)
            elif factor == MEASURED:
                yield measured
            else:
                source = bound[factor].source
                step = code(source.of), source.position * FORMULA_AXES + source.axis
                yield from _postfix(bound[factor].value, bound, step)
            yield code("multiply"), 0
        if k:
            yield code("add"), 0
