"""Parallel, serial, vector and reduction loops in C."""

from __future__ import annotations

from contextlib import ExitStack

from opc.compiler.emit.accesses import address, in_memory
from opc.compiler.emit.accumulators import Accumulator, emit_step
from opc.compiler.emit.body import Body, VectorStep
from opc.compiler.emit.searches import Search, Settling
from opc.dialects.kernel import AccumulateOp, CancelOp, ForOp, LoopOp, ParallelOp, ReduceOp, StoreOp
from opc.runtime.types.dtypes import BOOL


def _variables(body: Body, loop: LoopOp) -> list[str]:
    return [body.out.names.define(name, name) for name in loop.extents]


def named(body: Body, loop: LoopOp, variable: str, noun: str) -> str:
    """A loop's extent as one word, so that it is computed, and read, only once."""
    extent = loop.extents[variable]
    if extent.is_constant or extent.name:
        return body.out.expr(extent)
    name = body.out.names.define((loop, variable), f"{variable}_{noun}")
    body.out.line(f"const {body.out.index} {name} = {body.out.expr(extent)};")
    return name


def _poll(body: Body, loop: LoopOp, index: str, step: int = 1) -> None:
    if loop.polls:
        period = loop.polls.data
        is_due = f"({index} & {period - 1}) < {step} && " if period > step else ""
        body.out.line(f"if ({is_due}runtime->poll(runtime)) return;")


def parallel(body: Body, loop: ParallelOp) -> None:
    """The tiles are numbered, and this call takes its share of the numbers."""
    if not loop.slots:
        _share(body, loop, "first", "last", "chunks")
        return
    out, ((variable, extent),) = body.out, loop.slots.data
    slot, slots = out.names.define(variable, variable), out.operand(extent)
    start, end = (f"{slots} * {end} / chunks" for end in ("first", "last"))
    with out.block(f"for (i64 {slot} = {start}; {slot} < {end}; {slot}++)"):
        _share(body, loop, slot, f"({slot} + 1)", slots)


def _counter(body: Body, loop: ParallelOp) -> str:
    variables = _variables(body, loop)
    return variables[0] if len(variables) == 1 else "tile"


def cancel(body: Body, op: CancelOp) -> None:
    loop = op.parent_op()
    assert isinstance(loop, ParallelOp)
    flag = body.values[op.flag].lane(0)
    body.out.line(f"if ({flag}) opc_cancel_after(cutoff, {_counter(body, loop)});")


def _share(body: Body, loop: ParallelOp, begin: str, stop: str, shares: str) -> None:
    out, variables = body.out, _variables(body, loop)
    counts = [named(body, loop, name, "count") for name in loop.extents]
    counter = _counter(body, loop)
    first, last = (f"{' * '.join([*counts, end])} / {shares}" for end in (begin, stop))
    start = [f"{counter} = {first}", f"end = {last}"]
    carry = ""
    for k, name in enumerate(variables if counter == "tile" else ()):
        start.append(f"{name} = {' / '.join(['tile', *counts[k + 1 :]])}")
        start[-1] += f" % {counts[k]}" if k else ""
        # Counting saves a division for each tile.
        carry = f"if (++{name} == {counts[k]}) {{ {name} = 0; {carry} }}" if k else f"{name}++;"
    declared = f",\n{' ' * 9}".join(filter(None, map(", ".join, (start[:2], start[2:]))))
    opening = f"for (i64 {declared}; {counter} < end; {counter}++)"
    with out.block(opening, out.facts.inside(loop.extents)):
        if any(isinstance(op, CancelOp) for op in loop.block.ops):
            out.line(f"if (opc_is_cancelled(cutoff, {counter})) break;")
        _poll(body, loop, counter)
        body.block(loop.block)
        if carry:
            out.line(carry)
    if any(isinstance(op, StoreOp) and op.stream for op in loop.walk()):
        out.line("opc_finish_streaming();")


def serial(body: Body, loop: ForOp) -> None:
    axes = list(zip(_variables(body, loop), loop.extents.items(), strict=True))
    with ExitStack() as nested:
        for name, (variable, extent) in axes[:-1] if loop.lanes else axes:
            opening = f"for (i64 {name} = 0; {name} < {body.out.expr(extent)}; {name}++)"
            facts = body.out.facts.inside({variable: extent})
            if loop.unroll:
                body.out.line(f"#pragma GCC unroll {loop.unroll.data}")
            nested.enter_context(body.out.block(opening, facts))
            _poll(body, loop, name)
        if loop.lanes:
            _vector_loop(body, loop, loop.lanes.data)
        else:
            body.block(loop.block)


def _accumulator(body: Body, op: AccumulateOp) -> Accumulator:
    return (Settling if op.dtype is BOOL else Search if op.is_search else Accumulator)(body, op)


def reduce(body: Body, loop: ReduceOp) -> None:
    out, (variable, extent) = body.out, loop.over.data[0]
    accumulators = [_accumulator(body, op) for op in loop.accumulators]
    if loop.is_scan and extent == 0:
        return
    for each in accumulators:
        each.declare()
    lanes, unroll = accumulators[0].lanes, accumulators[0].unroll
    j, end = out.names.define(variable, variable), named(body, loop, variable, "length")
    settled = " && ".join(each.is_settled for each in accumulators if isinstance(each, Settling))
    together = loop.interleave.data if loop.interleave else 1
    facts, stride = out.facts.inside({variable: extent}), loop.stride * together

    def step(slot: str, count: int = 1, *, is_partial: bool) -> None:
        own = VectorStep(variable, lanes, is_partial, prefetches=not is_partial)
        with body.stepping(own if lanes > 1 else body.step):
            emit_step(body, accumulators, slot, is_partial and lanes > 1, count)

    whole: int | str = f"({end} & -{stride})" if stride > 1 else end
    if extent.is_constant:
        whole = extent.offset // stride * stride
    if whole:
        start = j if unroll == 1 else out.names.define((loop, "start"), f"{j}_start")
        with out.block(f"for (i64 {start} = 0; {start} < {whole}; {start} += {stride})", facts):
            _poll(body, loop, start, stride)
            if unroll == 1:
                step("0", together, is_partial=False)
            else:
                u = out.names.define((loop, "u"), "u", numbered=True)
                out.line(f"#pragma GCC unroll {unroll}")
                with out.block(f"for (i64 {u} = 0; {u} < {unroll}; {u}++)"):
                    out.line(f"OPC_UNUSED const i64 {j} = {start} + {lanes} * {u};")
                    step(u, is_partial=False)
            for each in accumulators:
                each.flush(f"({start} + {stride})")
            if settled:
                out.line(f"if ({settled}) break;")
    if stride > 1 and not (extent.is_constant and whole == extent.offset):
        with out.block(f"for (i64 {j} = {whole}; {j} < {end}; {j} += {lanes})", facts):
            if settled:
                out.line(f"if ({settled}) break;")
            if lanes > 1:
                out.line(f"const i64 count = opc_min({lanes}, {end} - {j});")
            step("0", is_partial=True)
    for each in () if loop.is_scan else accumulators:
        body.define(each.op.final, each.result())


def _vector_loop(body: Body, loop: ForOp, lanes: int) -> None:
    out, (variable, extent) = body.out, loop.over.data[-1]
    i, end = out.names[variable], named(body, loop, variable, "length")
    facts = out.facts.inside({variable: extent})

    def copy(opening: str, *declarations: str, is_partial: bool, count: int = 1) -> None:
        step = VectorStep(variable, lanes, is_partial, prefetches=opening.startswith("for"))
        with out.block(opening, facts), body.stepping(step):
            for declaration in declarations:
                out.line(declaration)
            if step.prefetches:
                _poll(body, loop, i, lanes * count)
            body.steps(loop, count, lanes)

    head = _head(body, loop, lanes)
    if loop.interleave:
        together = loop.interleave.data
        stride = lanes * together
        main = f"{i} <= {end} - {stride}; {i} += {stride})"
        if head:  # The steps that go alone, at both ends, share one copy of the body.
            first = f"count = opc_min({head} % {lanes}, {end})"
            with out.block(
                f"for (i64 {i} = 0, {first}; {i} < {end}; count = opc_min({lanes}, {end} - {i}))"
            ):
                copy("if (count)", is_partial=True)
                copy(f"for ({i} += count; {main}", is_partial=False, count=together)
            return
        copy(f"for (i64 {i} = 0; {main}", is_partial=False, count=together)
        if extent % stride != 0:
            rest = f"for (i64 {i} = {end} & -{stride}; {i} < {end}; {i} += {lanes})"
            active = f"OPC_UNUSED const i64 count = opc_min({lanes}, {end} - {i});"
            copy(rest, active, is_partial=extent % lanes != 0)
        return
    if loop.predicated:
        steps = f"step = {head or lanes}; {i} < {end}; {i} += step, step = {lanes}"
        active = f"OPC_UNUSED const i64 count = opc_min(step, {end} - {i});"
        copy(f"for (i64 {i} = 0, {steps})", active, is_partial=True)
        return
    if head:  # The short steps at both ends share one copy of the body.
        first = f"count = opc_min({head} % {lanes}, {end})"
        with out.block(f"for (i64 {i} = 0, {first}; {i} < {end}; count = {end} - {i})"):
            copy("if (count)", is_partial=True)
            copy(f"for ({i} += count; {i} <= {end} - {lanes}; {i} += {lanes})", is_partial=False)
        return
    whole = extent.offset // lanes * lanes if extent.is_constant else f"({end} & -{lanes})"
    if whole:
        copy(f"for (i64 {i} = 0; {i} < {whole}; {i} += {lanes})", is_partial=False)
    if not extent.is_constant:
        tail = f"OPC_UNUSED const i64 {i} = {end} & -{lanes}, count = {end} - {i};"
        copy(f"if ({end} % {lanes})", tail, is_partial=True)
    elif count := extent.offset % lanes:
        copy("", f"OPC_UNUSED const i64 {i} = {whole}, count = {count};", is_partial=True)


def _head(body: Body, loop: ForOp, lanes: int) -> str | None:
    """A short first step aligns the first streamed store for the rest of the loop."""
    for op in loop.block.ops:
        if isinstance(op, StoreOp) and op.stream:
            start = op.offset.data.substitute({loop.over.data[-1][0]: 0})
            return str(in_memory(op, lanes).call("head", address(body, op, start)))
    return None
