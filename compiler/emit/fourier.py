"""`kernel.fft` and `kernel.fft_plan` in C."""

from __future__ import annotations

from opc.compiler.emit.accesses import address
from opc.compiler.emit.body import Body
from opc.compiler.emit.vectors import Vector
from opc.dialects.attributes import array_of
from opc.dialects.kernel import FftOp, FftPlanOp, ViewOp


def _start(body: Body, view: ViewOp) -> str:
    return address(body, view, view.offset.data)


def _call(body: Body, op: FftOp | FftPlanOp, name: str, *arguments: str) -> None:
    assert op.lanes is not None and op.part is not None
    vector = Vector("", op.part.data.dtype, op.lanes.data)
    body.out.line(f"{vector.call(name + '_any' * bool(op.any_length), *arguments)};")


def plan(body: Body, op: FftPlanOp) -> None:
    *scratch, tables = (_start(body, view) for view in op.views)
    _call(body, op, "fft_plan", tables, body.out.expr(op.length.data), str(op.short.data), *scratch)


def transform(body: Body, op: FftOp) -> None:
    out, (tables, scratch, source, target) = body.out, op.views
    count, length = map(out.expr, target.shape)
    rows = [out.names.define((op, name), name) for name in ("to", "from")]
    scale = {0: "1", 0.5: f"1 / opc_fft_root({length})", 1: f"1.0 / ({length})"}[op.power.value]
    with out.block(""):
        for name, view in zip(rows, (target, source), strict=True):
            apart, step = map(out.expr, view.strides.data)
            is_real = not array_of(view.result).dtype.is_complex
            fields = f"(char *){_start(body, view)}, {step}, {apart}, {is_real:d}"
            out.line(f"const opc_fft_rows {name} = {{{fields}}};")
        how = _start(body, tables), "-1" if op.inverse else "1", scale, _start(body, scratch)
        if op.half:
            _call(body, op, "fft_half", *rows, *how, *map(out.expr, op.half.data))
        else:
            _call(body, op, "fft", *rows, count, *how)
