"""`kernel.sort` in C."""

from __future__ import annotations

from opc.compiler.emit.accesses import address, in_memory
from opc.compiler.emit.body import Body
from opc.dialects.kernel import SortOp, ViewOp


def sort(body: Body, op: SortOp) -> None:
    assert op.lanes is not None and op.keys is not None
    out, source, target = body.out, op.source, op.target

    def start(view: ViewOp) -> str:
        return address(body, view, view.offset.data)

    def run(view: ViewOp) -> str:
        return f"{start(view)}, {out.expr(view.strides.data[0])}"

    ranks = [f".first = {out.expr(op.start.data)}"]
    ranks.append(f".last = {out.expr(op.start.data + target.shape[0])}")
    if op.ranks:
        ranks.append(f"{run(op.ranks)}, {out.expr(op.ranks.shape[0])}")
    part, parts = map(out.expr, op.part.data) if op.part else (0, 1)
    row = out.names.define((op, "row"), "row")
    out.line(f"opc_row {row} = {{{run(source)}, {out.expr(source.shape[0])}, {run(target)},")
    out.line(f"    {{{', '.join(ranks)}}}, .part = {part}, .parts = {parts}}};")
    helper = "argsort" if op.indices else "sort"
    out.line(f"{in_memory(source, op.lanes.data).call(helper, f'&{row}', start(op.keys))};")
