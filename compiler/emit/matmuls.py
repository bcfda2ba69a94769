"""`kernel.multiply`, `kernel.locate` and `kernel.multiply_add` in C."""

from __future__ import annotations

from collections.abc import Iterable

from opc.compiler.emit.accesses import address, in_memory
from opc.compiler.emit.body import Body
from opc.compiler.emit.vectors import number
from opc.dialects.expr import ONE, Expr, ceil_div
from opc.dialects.kernel import LocateOp, MultiplyAddOp, MultiplyOp, ViewOp

_UNROLLED = 16
"""Up to this many runs, each one's place in the window is worked out by the C compiler."""


def multiply(body: Body, op: MultiplyOp) -> None:
    out, (left, right, sums) = body.out, op.matrices

    def listed(numbers: Iterable[Expr]) -> str:
        return ", ".join(out.expr(out.facts.simplify(number)) for number in numbers)

    def start(view: ViewOp) -> str:
        return address(body, view, view.offset.data)

    (rows, depth), (left_row, left_step), runs = left.shape, left.strides.data, ONE
    if op.run:
        runs, depth, left_step = depth, op.run.data, Expr.of(sums.element.dtype.size)
    panel, right_step, _ = right.strides.data
    adds = out.all_of(op.adds.data) if op.adds else "0"
    sizes = listed((sums.strides.data[0], left_row, left_step, right_step, runs, depth))
    layout, ahead = (out.names.define((op, name), name) for name in ("layout", "ahead"))
    kind = "_".join(("multiply", *(op.bytes.data if op.bytes else ())))
    with out.block(""):
        out.line(f"const opc_layout {layout} = {{{sizes}, {int(bool(op.run))}, {adds}}};")
        if view := op.prefetched:
            runs, length = view.shape[0], view.shape[1] * view.element.dtype.size
            where = f"{start(view)}, {listed((length, view.strides.data[0]))}"
            lines = listed([runs * ceil_div(length, 64)])
            out.line(f"opc_ahead {ahead} = {{{where}, .lines = {lines}}};")
        else:
            out.line(f"opc_ahead {ahead} = {{0}};")
        call = in_memory(sums, op.lanes.data).call(
            f"{kind}_by_{right.shape[2].offset // op.lanes.data}",
            *["runtime->features"] * bool(op.bytes),
            *map(start, (sums, left, right)),
            listed((panel, rows, sums.shape[1])),
            f"&{layout}",
            f"&{ahead}",
        )
        out.line(f"{call};")


def locate(body: Body, op: LocateOp) -> None:
    out, dtype, ((_, rows), (_, runs)) = body.out, op.element.dtype, op.over.data
    row, run = (out.names.define(name, name) for name in op.variables())
    padding, facts = (
        out.names.define((op, "padding"), "padding"),
        out.facts.inside(dict(op.over.data)),
    )
    if op.mask:
        last = op.length.data - 1
        fill = f"[0 ... {last}] = {number(op.fill.value, dtype)}" if op.fill else "0"
        out.line(f"static const {dtype.name} {padding}[{last + 1}] = {{{fill}}};")
    with out.block(f"for (i64 {row} = 0; {row} < {out.expr(rows)}; {row}++)"):
        if runs.is_constant and runs.offset <= _UNROLLED:
            out.line(f"#pragma GCC unroll {runs}")
        with out.block(f"for (i64 {run} = 0; {run} < {out.expr(runs)}; {run}++)", facts):
            found = address(body, op, op.offset.data)
            if op.mask:
                found = f"{out.all_of(op.mask.data)} ? {found} : (const char *){padding}"
            place = f"(const char **)({out.names[op.table]} + {op.pitch.data} * {row})"
            out.line(f"({place})[{run}] = {found};")


def multiply_add(body: Body, op: MultiplyAddOp) -> None:
    lanes = max(1, *(body.values[x].lanes for x in op.operands))
    a, b, total = (body.values[x].spread(lanes) for x in op.operands)
    if total.element.kind == "f":
        total = total.call("fma", a, b, total)
    else:
        total = total.combined("+", a.combined("*", b))
    body.define(op.result, total, "sum" if body.target.is_gpu else "v")
