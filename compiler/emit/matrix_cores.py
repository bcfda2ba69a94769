"""`kernel.warp_matmul` in HIP and CUDA, as calls of `clib/gpu/matrix_cores.h`."""

from __future__ import annotations

from opc.compiler.emit.accesses import address, in_memory
from opc.compiler.emit.body import Body
from opc.dialects.expr import ZERO, Expr, dot, product
from opc.dialects.kernel import TILE, PairSumsOp, ViewOp, WarpMatmulOp
from opc.runtime.targets import Feature


def _steps(view: ViewOp) -> list[Expr]:
    """Its strides, in elements."""
    return [stride // view.element.dtype.size for stride in view.strides.data]


def pair_sums(body: Body, op: PairSumsOp) -> None:
    start, count = address(body, op.sums, op.sums.offset.data), product(op.sums.shape)
    body.out.line(f"opc_pair_sums({start}, {count});")


def warp_matmul(body: Body, op: WarpMatmulOp) -> None:
    """Each fragment is loaded once, and serves a whole row or column of tiles."""
    out, target, (left, right, sums) = body.out, body.target, op.matrices
    has_cores = left.element.dtype.is_half
    is_nvidia = has_cores and target.has(Feature.MMA_SYNC)
    is_whole_row = target.has(Feature.WMMA_GFX11) or not has_cores
    fragment = in_memory(left, TILE if is_whole_row else TILE * TILE // target.warp)
    across = right.shape[0].offset // TILE
    own_columns = sums.shape[1].offset // across
    own_rows = TILE * TILE // target.warp // own_columns
    down = sums.shape[0].offset // own_rows
    m, n = (out.names.define(name, name) for name in ("row_tile", "column_tile"))
    lefts, rights = (out.names.define((op, name), name) for name in ("left", "right"))

    def at(view: ViewOp, row: Expr, column: Expr = ZERO) -> str:
        return address(body, view, view.offset.data + dot((row, column), view.strides.data))

    row, column = map(Expr.of, ("row_tile", "column_tile"))
    if op.owns_left:
        pitch = _steps(left)[:is_nvidia]
        loaded = fragment.call("own_left", at(left, row * own_rows), *pitch)
    else:
        strides = _steps(left)[: 1 + is_nvidia]
        loaded = fragment.call("load_left", at(left, row * TILE), *strides)
    tile, steps = at(right, column * TILE), _steps(right)
    total = at(sums, row * own_rows, column * own_columns), *_steps(sums)[:is_nvidia]

    with out.block(""):
        out.line(f"{fragment.type} {lefts}[{down}];")
        out.line(f"OPC_UNROLL({down})")
        out.line(f"for (int {m} = 0; {m} < {down}; {m}++) {lefts}[{m}] = {loaded};")
        out.line(f"OPC_UNROLL({across})")
        with out.block(f"for (int {n} = 0; {n} < {across}; {n}++)"):
            if has_cores:
                loaded = fragment.call("load_right", tile, *steps[: 1 + is_nvidia])
                out.line(f"const {fragment.type} {rights} = {loaded};")
            factors = f"{lefts}[{m}]", *((rights,) if has_cores else (tile, *steps))
            out.line(f"OPC_UNROLL({down})")
            with out.block(f"for (int {m} = 0; {m} < {down}; {m}++)"):
                out.line(f"{fragment.call('multiply_tiles', *total, *factors)};")
