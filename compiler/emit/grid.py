"""Loops, barriers and reductions for a grid of GPU threads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from opc.compiler.emit import loops
from opc.compiler.emit.accesses import pointee
from opc.compiler.emit.accumulators import emit_step
from opc.compiler.emit.body import Body, VectorStep
from opc.compiler.emit.teams import TeamAccumulator
from opc.dialects.attributes import array_of
from opc.dialects.elementwise import PointwiseOp
from opc.dialects.expr import ZERO, Application, Expr, at_least, product
from opc.dialects.kernel import (
    AccessOp,
    BarrierOp,
    ForOp,
    IfOp,
    LaunchOp,
    ParallelOp,
    ReduceOp,
    ScratchOp,
    StoreOp,
    free_names,
    names_in,
)
from opc.dialects.sources import FullOp
from opc.runtime.targets import Feature, Target

_SIMDS = 4
"""In one of NVIDIA's processors."""


def specifiers(launch: LaunchOp, target: Target) -> str:
    """What stands before a kernel's name."""
    assert launch.threads is not None
    threads = launch.threads.data
    if not launch.waves:
        return f"OPC_KERNEL({threads})"
    if target.has(Feature.HIP):
        return f"OPC_KERNEL({threads}) __attribute__((amdgpu_waves_per_eu({launch.waves.data})))"
    return f"OPC_KERNEL({threads}, {launch.waves.data * _SIMDS * target.warp // threads})"


def wide_names(launch: LaunchOp) -> set[str]:
    """Those that are used in 64 bits."""
    nests = (op for op in launch.walk() if isinstance(op, ParallelOp) and op.narrow)
    narrow = {op for nest in nests for op in nest.walk()}
    return names_in(op for op in launch.block.walk() if op not in narrow)


def parallel(body: Body, loop: ParallelOp) -> None:
    """The iterations are numbered, and each thread takes one from every grid's worth."""
    out = body.out
    with ExitStack() as scope:
        if loop.narrow:
            scope.enter_context(out.narrowed())
            if sizes := free_names(loop):
                # These hide the wide ones, so they need a scope that holds nothing else.
                if loop.prev_op or loop.next_op or not isinstance(loop.parent_op(), IfOp):
                    scope.enter_context(out.block(""))
                values = (f"{out.names[size]} = args.{out.names[size]}" for size in sizes)
                out.line(f"const i32 {', '.join(values)};")
        unsigned, extents = out.index.replace("i", "u"), list(loop.extents.values())
        count = product(extents)
        end = str(count) if count.is_constant else f"({unsigned}){out.operand(count)}"
        opening = f"for ({unsigned} item = first; item < {end}; item += args.threads)"
        with out.block(opening, out.facts.inside(loop.extents)):
            used = names_in(loop.block.walk())
            for k, name in ((k, name) for k, name in enumerate(loop.extents) if name in used):
                faster = product(extents[k + 1 :])
                value = "item" if faster == 1 else f"item / {out.operand(faster)}"
                value += f" % {out.operand(extents[k])}" if k else ""
                out.line(f"const {out.index} {out.names.define(name, name)} = {value};")
            body.block(loop.block)


@contextmanager
def _steps(body: Body, loop: ForOp | ReduceOp) -> Iterator[None]:
    """Opens the loops of all the axes but a vector's."""
    out = body.out
    with ExitStack() as nested:
        for variable, extent in loop.over.data[: -1 if loop.lanes else None]:
            end = loops.named(body, loop, variable, "count")
            name = out.names.define(variable, variable)
            if loop.unroll and (loop.unroll.data > 1 or extent != 1):
                out.line(f"OPC_UNROLL({loop.unroll.data})")
            opening = f"for ({out.index} {name} = 0; {name} < {end}; {name}++)"
            nested.enter_context(out.block(opening, out.facts.inside({variable: extent})))
            if loop.unroll and extent == loop.unroll.data:
                body.unrolled.add(variable)
                nested.callback(body.unrolled.discard, variable)
        yield


@contextmanager
def _vector(body: Body, loop: ForOp | ReduceOp) -> Iterator[None]:
    """Enters a loop's one vector, unless that is past the end."""
    if loop.lanes is None:
        yield
        return
    out, lanes, (variable, count) = body.out, loop.lanes.data, loop.over.data[-1]
    vectors, rest = count.split_multiples(Expr.of(lanes))
    is_partial, facts = rest != 0, out.facts.inside({variable: count})
    left = count if is_partial else vectors
    call = left.factor
    terms = call.args if isinstance(call, Application) and call.function == "min" else (left,)
    unsure = [term for term in terms if not out.facts.decide(at_least(term, 1))]
    is_plain = all(isinstance(op, AccessOp | PointwiseOp | FullOp) for op in loop.block.ops)
    may_clash = (is_partial or not is_plain) and (loop.prev_op or loop.next_op)
    with ExitStack() as scope:
        if unsure and len(loop.over.data) > 1 and _never_grow(terms, loop.over.data[-2][0]):
            # A compiler then knows that each step follows the one before, and has its loads.
            out.line(f"if ({' || '.join(f'{out.expr(term)} <= 0' for term in unsure)}) break;")
            out.facts = facts
        elif unsure:
            scope.enter_context(out.block(f"if ({out.expr(left)} > 0)", facts))
        elif len(loop.over.data) == 1 and may_clash:
            scope.enter_context(out.block("", facts))
        if is_partial:
            out.line(f"OPC_UNUSED const int count = {out.expr(count)};")
        scope.enter_context(out.knowing({variable: ZERO}))
        scope.enter_context(
            body.stepping(VectorStep(variable, lanes, is_partial) if lanes > 1 else body.step)
        )
        yield


def _never_grow(terms: Sequence[Expr], variable: str) -> bool:
    lines = [term.linear_in(variable) for term in terms]
    return all(line and line[0].is_constant and line[0].offset <= 0 for line in lines)


def serial(body: Body, loop: ForOp) -> None:
    with _steps(body, loop), _vector(body, loop):
        body.block(loop.block)


def scratch(body: Body, op: ScratchOp) -> None:
    name = body.out.names.define(
        op.buffer, op.buffer.name_hint or ("tile" if op.shared else "kept")
    )
    place = "OPC_SHARED" if op.shared else "OPC_REGISTERS"
    if any(isinstance(x := use.operation, StoreOp) and x.swizzled for use in op.buffer.uses):
        place = "OPC_PANELS"
    element = pointee(op.buffer)
    length = array_of(op.buffer).bytes // element.size
    body.out.line(f"{place}({element.name}, {name}, {length});")


def barrier(body: Body, op: BarrierOp) -> None:
    is_warp = op.width.data <= body.target.warp
    body.out.line(f"opc_warp_barrier({op.width.data});" if is_warp else "opc_block_barrier();")


def reduce(body: Body, loop: ReduceOp) -> None:
    (op,), (variable, extent) = loop.accumulators, loop.over.data[0]
    accumulator = TeamAccumulator(body, op)
    if op.is_scan and extent == 0:
        return
    accumulator.declare()
    with _steps(body, loop):
        with _vector(body, loop):
            emit_step(body, [accumulator], "0", accumulator.lanes > 1 and body.step.is_partial)
        if op.flush:
            accumulator.flush(f"({body.out.names[variable]} + 1)")
    if not op.is_scan:
        body.values[op.final] = accumulator.variable_for(op.kind.data, accumulator.result())
