"""`kernel.sort` and `kernel.merge_sort` in C."""

from __future__ import annotations

from opc.compiler.emit.accesses import address, in_memory
from opc.compiler.emit.body import Body
from opc.dialects.kernel import MergeSortOp, SortOp, ViewOp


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


def merge_sort(body: Body, op: MergeSortOp) -> None:
    out, source, target = body.out, op.views[0], op.views[-1]
    key = in_memory(source, 1)

    def start(view: ViewOp) -> str:
        return address(body, view, view.offset.data)

    halves = [*map(start, op.halves), "0", "0"][:2]
    ranks = map(out.expr, (op.length.data, op.start.data, target.shape[0]))
    row = out.names.define((op, "row"), "row")
    out.line(f"const opc_sorted_row {row} = {{{start(target)}, {out.expr(target.strides.data[0])},")
    out.line(f"    {', '.join([*halves, *ranks])}, {int(bool(op.indices))}}};")
    shared = [*(out.names[x] for x in op.shared), "0"][:2]
    team = row, *shared, op.team.data, out.expr(op.tile.data)
    if op.level:
        out.line(f"{key.call('merge_runs', *team, out.expr(op.level.data))};")
    else:
        out.line(
            f"{key.call('sort_tile', *team, start(source), out.expr(source.strides.data[0]))};"
        )
