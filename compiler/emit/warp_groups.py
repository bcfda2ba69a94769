"""`kernel.group_matmul` and the copies that feed it, as calls of `clib/gpu/warp_groups.h`."""

from __future__ import annotations

import math

from opc.compiler.emit.accesses import address, in_memory
from opc.compiler.emit.body import Body
from opc.dialects.kernel import PANEL, TILE, GroupMatmulOp, LoadOp, StoreOp, ViewOp

_LANES_IN_ROW = 4


def copy(body: Body, op: StoreOp) -> None:
    load = op.value.owner
    assert isinstance(load, LoadOp)
    to, source = (address(body, each, each.offset.data) for each in (op, load))
    exists = body.out.all_of(load.mask.data) if load.mask else "1"
    body.out.line(f"opc_start_copy({to}, {source}, {exists});")


def _element(body: Body, view: ViewOp, index: int) -> str:
    return address(body, view, view.offset.data + index * view.element.dtype.size)


def _pitch(view: ViewOp) -> int:
    return view.strides.data[0].offset // view.element.dtype.size


class _Panels:
    """A factor in shared memory."""

    def __init__(self, body: Body, factor: ViewOp, noun: str) -> None:
        self.is_across = int(_pitch(factor) == 1)
        """Whether its lines go across the terms."""
        self.size = factor.shape[self.is_across].offset * PANEL
        self.name = body.out.names.define((factor, noun), noun)
        body.out.line(
            f"const u64 {self.name} = opc_panels({_element(body, factor, 0)}, {self.size});"
        )

    def part(self, first: int, term: int) -> str:
        """The arguments for the one that starts at that row or column, and that term."""
        line, place = (term, first) if self.is_across else (first, term)
        index = place // PANEL * self.size + line * PANEL + place % PANEL
        return f"opc_descriptor({self.name}, {index}), {self.is_across}"


def _own_tiles(body: Body, left: ViewOp, terms: range) -> list[str]:
    """The arguments for each tile of a left factor that is in registers."""
    name = body.out.names.define((left, "left"), "left")
    fragment = in_memory(left, TILE * TILE // body.target.warp)
    body.out.line(f"u32x4 {name}[{len(terms)}];")
    for k, term in enumerate(terms):
        start = _element(body, left, term // _LANES_IN_ROW)
        body.out.line(f"{name}[{k}] = {fragment.call('group_left', start, _pitch(left))};")
    return [f"{name}[{k}]" for k in range(len(terms))]


def matmul(body: Body, op: GroupMatmulOp) -> None:
    """All of the instructions are issued before any is waited for."""
    out, (left, right, sums) = body.out, op.matrices
    dtype, (columns, depth) = left.element.dtype.name, (size.offset for size in right.shape)
    terms, own = range(0, depth, TILE), sums.shape[0].offset * _pitch(sums)
    with out.block(""):
        if op.owns_left:
            width, form, tiles = PANEL, "OWN", _own_tiles(body, left, terms)
        else:
            # Each instruction reads its left factor again, so it should serve many columns.
            width, lefts = math.gcd(columns, 2 * PANEL), _Panels(body, left, "left")
            form, tiles = str(width), [lefts.part(0, term) for term in terms]
        rights = _Panels(body, right, "right")
        out.line(f"opc_begin_group({_element(body, sums, 0)}, {own});")
        for term, tile in zip(terms, tiles, strict=True):
            for column in range(0, columns, width):
                total = f"{_element(body, sums, column // _LANES_IN_ROW)}, {_pitch(sums)}"
                out.line(
                    f"OPC_WGMMA_{form}({dtype}, {total}, {tile}, {rights.part(column, term)});"
                )
        out.line(f"opc_end_group({_element(body, sums, 0)}, {own});")
