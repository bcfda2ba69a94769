"""Which memory each kernel touches, and how many bytes of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue

from opc.compiler import pipeline, progress
from opc.dialects import kernel, text
from opc.dialects.attributes import array_of
from opc.dialects.base import source_line
from opc.dialects.expr import ZERO, Call, Expr, apply, product, total
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp, FusionOp, functions
from opc.dialects.kernel import LaunchOp
from opc.dialects.signature import MEASURED, Binding, bindings
from opc.passes.coalesce import Coalesce
from opc.passes.fold_views import FoldViews
from opc.passes.gpu.schedule import ScheduleGpu
from opc.passes.in_place import find_overwrites
from opc.passes.tile_products import TileProducts
from opc.runtime.interface import FORMULA_AXES, FORMULA_CODES, Formula, Kernel, Operand


class Traffic(NamedTuple):
    """In bytes, by buffer."""

    reads: dict[str, Expr]
    writes: dict[str, Expr]

    @property
    def bytes(self) -> Expr:
        return total((*self.reads.values(), *self.writes.values()))


@dataclass(frozen=True)
class Survey:
    func: FuncOp
    """At stage `kernel`."""
    names: dict[SSAValue, str]
    lines: dict[str, str]
    """The user's line that gives each computed buffer its value."""
    traffic: dict[LaunchOp, Traffic]

    def describe(self, kernels: tuple[Kernel, ...]) -> tuple[Kernel, ...]:
        """The emitter's kernels, with what hooks and profiles need to know of each."""
        func = self.func
        passed = [*func.block.args, *kernel.constants(func), *func.returns.operands]
        positions = {buffer: k for k, buffer in enumerate(passed)}
        bound = {binding.name: binding for binding in bindings(func.parameters.data)}

        def formula(expr: Expr) -> Formula:
            return tuple(word for step in _postfix(expr, bound) for word in step)

        def operand(buffer: SSAValue, stores: set[bool]) -> Operand:
            name, array, alloc = self.names[buffer], array_of(buffer), buffer.owner
            access = False in stores, True in stores, self.lines.get(name, "")
            if buffer in positions:
                return Operand(name, *access, positions[buffer])
            assert isinstance(alloc, kernel.AllocOp) and alloc.offset
            where = formula(alloc.offset.data), tuple(map(formula, array.shape))
            return Operand(name, *access, None, array.dtype.spelling, *where)

        return tuple(
            replace(
                emitted,
                moved=formula(apply("max", traffic.bytes, ZERO)),
                operands=tuple(operand(*use) for use in _uses(launch).items()),
            )
            for emitted, (launch, traffic) in zip(kernels, self.traffic.items(), strict=True)
        )


def lower(module: ModuleOp, target: str) -> Survey:
    """Takes a module from stage `graph` to stage `kernel`, and looks at it on the way."""
    (func,) = functions(module)
    context = text.context()
    for step in pipeline.passes(target):
        progress.report(step.name)
        if isinstance(step, FoldViews):
            lines = {name: line_of(value) for value, name in buffer_names(func).items()}
        if isinstance(step, Coalesce):
            names = buffer_names(func)
        # Tiles and variants would only obscure the count.
        if isinstance(step, TileProducts | ScheduleGpu):
            traffic = _traffic_by_title(func, names)
            copies: dict[SSAValue, SSAValue] = {}
            unscheduled = func.clone(copies) if func.returns.updated else func
        step.apply(context, module)

    # Of an update that is stored only in part, what would be put back is neither read nor written.
    if func.returns.prefilled:
        find_overwrites(unscheduled)
        if unscheduled.returns.prefilled == func.returns.prefilled:
            alike = {copies[value]: name for value, name in names.items() if value in copies}
            traffic |= _traffic_by_title(unscheduled, alike)
    names |= kernel.constants(func)
    return Survey(func, names, lines, {x: traffic[x.title.data] for x in kernel.launches(func)})


def _is_kept(buffer: SSAValue) -> bool:
    return not kernel.is_scratch(buffer) and not kernel.is_private(buffer)


def _uses(launch: LaunchOp) -> dict[SSAValue, set[bool]]:
    """For each buffer, whether its accesses write."""
    uses = defaultdict(set)
    for access in kernel.accesses(launch):
        if _is_kept(access.buffer):
            uses[access.buffer].add(kernel.is_write(access))
    return uses


def _traffic_by_title(func: FuncOp, names: dict[SSAValue, str]) -> dict[str, Traffic]:
    facts = func.facts()
    return {launch.title.data: _traffic(launch, names, facts) for launch in kernel.launches(func)}


def buffer_names(func: FuncOp) -> dict[SSAValue, str]:
    """Stage `fused` and the start of stage `kernel` give the same names."""
    described = zip(
        (*func.block.args, *func.returns.operands),
        (*func.parameters.data, *func.outputs()),
        strict=True,
    )
    names = {value: parameter.name for value, parameter in described}
    names |= kernel.constants(func)
    others = [value for op in func.block.ops for value in op.results if value not in names]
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


def _traffic(launch: LaunchOp, names: dict[SSAValue, str], facts: Facts) -> Traffic:
    """An element that is read again counts once."""
    touched: dict[tuple[bool, SSAValue], Expr] = defaultdict(lambda: ZERO)
    positions: set[str] = {op.named.data for op in launch.walk() if isinstance(op, kernel.IndexOp)}
    # Two variants of the loops do the same work, and the second is for unusual sizes.
    variants = [op for op in launch.block.ops if isinstance(op, kernel.IfOp)]
    footprints = {
        (kernel.is_write(access), access.buffer, *_footprint(access, positions)): None
        for access in kernel.accesses(variants[0] if variants else launch)
        if _is_kept(access.buffer)
    }
    for is_write, buffer, _, elements in footprints:
        touched[is_write, buffer] += elements * array_of(buffer).dtype.size
    reads, writes = (
        {
            names[b]: facts.minimum(n, array_of(b).bytes)
            for (is_store, b), n in touched.items()
            if is_store == wanted
        }
        for wanted in (False, True)
    )
    return Traffic(reads, writes)


def _footprint(access: kernel.AccessOp, positions: set[str]) -> tuple[Expr, Expr]:
    """Its offset, spelled alike in each sweep of a row, and how many elements it touches.

    At a position that is data, it may touch a new one each time.
    """
    if isinstance(access, kernel.ViewOp):
        return access.offset.data, array_of(access.result).size
    extents: dict[str, Expr] = {}
    op = access.parent_op()
    while op is not None:
        extents |= op.extents if isinstance(op, kernel.LoopOp) else {}
        op = op.parent_op()
    used = access.offset.data.names
    counted = {name: size for name, size in extents.items() if name in used or used & positions}
    for name, size in list(counted.items()):
        # A loop over blocks, and the one within a block, cover what is left before the first.
        if isinstance(call := size.factor, Call) and len(outer := size.names & counted.keys()) == 1:
            counted[name] = next(arg for arg in call.args if arg.names & outer)
            del counted[min(outer)]
    count = product(counted.values())
    # A loop whose length depends on an outer one is at its longest the first time.
    count = count.substitute(dict.fromkeys(extents, ZERO))
    by_depth = {name: Expr.of(f"<{k}>") for k, name in enumerate(x for x in extents if x in used)}
    return access.offset.data.substitute(by_depth), count


def _postfix(
    expr: Expr, bound: dict[str, Binding], measured: tuple[int, int] = (0, 0)
) -> Iterator[tuple[int, int]]:
    """`measured` is the step that stands for `MEASURED`."""
    code = FORMULA_CODES.index
    for position, (monomial, scale) in enumerate(expr.terms or [((), 0)]):
        yield code("number"), max(min(scale, 1 << 62), -(1 << 62))  # The plan refuses more.
        for factor in monomial:
            if isinstance(factor, Call):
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
        if position:
            yield code("add"), 0
