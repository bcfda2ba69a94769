"""`kernel.multiply` in C."""

from __future__ import annotations

from collections.abc import Iterable

from opc.compiler.emit.accesses import address, in_memory
from opc.compiler.emit.body import Body
from opc.dialects.expr import Expr, ceil_div
from opc.dialects.kernel import MultiplyOp, ViewOp


def multiply(body: Body, op: MultiplyOp) -> None:
    out, (left, right, sums) = body.out, op.matrices

    def listed(numbers: Iterable[Expr]) -> str:
        return ", ".join(out.expr(out.facts.simplify(number)) for number in numbers)

    def start(view: ViewOp) -> str:
        return address(body, view, view.offset.data)

    (rows, depth), (panel, right_step, _) = left.shape, right.strides.data
    adds = out.all_of(op.adds.data) if op.adds else "0"
    strides = sums.strides.data[0], *left.strides.data, right_step
    layout, ahead = (out.names.define((op, name), name) for name in ("layout", "ahead"))
    with out.block(""):
        out.line(f"const opc_layout {layout} = {{{listed((*strides, depth))}, {adds}}};")
        if view := op.prefetched:
            runs, length = view.shape[0], view.shape[1] * view.element.dtype.size
            where = f"{start(view)}, {listed((length, view.strides.data[0]))}"
            lines = listed([runs * ceil_div(length, 64)])
            out.line(f"opc_ahead {ahead} = {{{where}, .lines = {lines}}};")
        else:
            out.line(f"opc_ahead {ahead} = {{0}};")
        call = in_memory(sums, op.lanes.data).call(
            f"multiply_by_{right.shape[2].offset // op.lanes.data}",
            *map(start, (sums, left, right)),
            listed((panel, rows, sums.shape[1])),
            f"&{layout}",
            f"&{ahead}",
        )
        out.line(f"{call};")
