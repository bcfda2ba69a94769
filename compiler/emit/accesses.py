"""Loads, stores and indices in C."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import SSAValue

from opc.compiler.emit import custom
from opc.compiler.emit.body import Body, VectorStep
from opc.compiler.emit.vectors import Vector, carrier, number
from opc.dialects.attributes import array_of
from opc.dialects.expr import ZERO, Expr
from opc.dialects.kernel import (
    PANEL,
    AccessOp,
    IndexOp,
    LoadOp,
    MoveOp,
    StoreOp,
    TransposeOp,
    is_scratch,
)
from opc.dialects.sources import NEAR, SizeOp
from opc.runtime.targets import Feature
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import I64, DType

_FEW = (2, 3, 4)
"""Steps between elements at which shuffling whole vectors beats going lane by lane."""


def in_memory(op: AccessOp, lanes: int) -> Vector:
    """A vector of the buffer's elements as they are stored, for naming helpers."""
    return Vector("", carrier(op.element.dtype), lanes)


def pointee(buffer: SSAValue) -> DType:
    """What a GPU's kernel takes a buffer for an array of. A CPU's takes any alignment, so bytes."""
    return carrier(array_of(buffer).dtype.real)


def address(body: Body, op: AccessOp, offset: Expr) -> str:
    """A pointer to the element that lies `offset` bytes into the buffer."""
    if body.target.is_gpu:
        return _place(body, op, offset).pointer
    name = body.out.names[op.buffer]
    return name if (text := body.out.operand(offset)) == "0" else f"{name} + {text}"


class _Place(NamedTuple):
    """An element on a GPU, spelled both ways."""

    pointer: str
    lvalue: str


def _place(body: Body, op: AccessOp, offset: Expr) -> _Place:
    out, one = body.out, in_memory(op, 1)
    array = out.names[op.buffer]
    if one.element is not pointee(op.buffer):
        array = f"((const {one.type} *){array})"
    index, rest = out.known(offset).split_multiples(Expr.of(one.element.size))
    if rest != 0:
        pointer = one.call("offset", array, out.expr(offset)).text
        return _Place(pointer, f"{pointer}[0]")
    if isinstance(op, StoreOp) and op.swizzled:
        # The pattern repeats, so steps of whole periods can share the rest of the index.
        periods, rest = index.split_multiples(period := Expr.of(8 * PANEL))
        lvalue = f"{array}[{out.expr(periods * period)} + opc_swizzle({out.expr(rest)})]"
        return _Place(f"&{lvalue}", lvalue)
    is_global, lvalue = not is_scratch(op.buffer), f"{array}[{out.expr(index)}]"
    # In one sum that may wrap, the steps could not share an address, and each would hold its own.
    start = index.substitute(dict.fromkeys(body.unrolled, 0))
    if is_global and start not in (index, ZERO) and (index - start).names <= body.unrolled:
        first, step = f"&{array}[{out.expr(start)}]", index - start
        return _Place(f"{first} + {out.operand(step)}", f"({first})[{out.expr(step)}]")
    is_scaled = not index.is_constant and one.element.size > 1
    if is_global and is_scaled and out.index == "i32" and body.target.has(Feature.HIP):
        lvalue = f"OPC_AT({array}, {out.expr(index)})"
    return _Place(array if index == 0 else f"&{lvalue}", lvalue)


def _load_one(body: Body, op: AccessOp, offset: Expr) -> Vector:
    one = in_memory(op, 1)
    if body.target.is_gpu:
        return replace(one, text=_place(body, op, offset).lvalue)
    return one.call("load", address(body, op, offset))


def _store_one(body: Body, op: AccessOp, offset: Expr, value: str) -> str:
    one = in_memory(op, 1)
    if body.target.is_gpu:
        return f"{_place(body, op, offset).lvalue} = {value};"
    return f"{one.call('store', address(body, op, offset), one.splat(value))};"


def size(body: Body, op: SizeOp) -> None:
    expr, out, is_near = op.value.data, body.out, op.array.dtype is not I64
    vector = Vector("", op.array.dtype, body.step.lanes if body.varies(expr) else 1)
    parts = None if expr.names & body.by_lane else expr.linear_in(body.step.variable)

    def scalar(value: Expr) -> str:
        is_clamped = is_near and out.index != "i32"
        return f"opc_near({out.expr(value)})" if is_clamped else out.expr(value)

    # What the lanes add must not change the sign of a start that `opc_near` has moved.
    if parts and (not is_near or (parts[0].is_constant and abs(parts[0].offset) < NEAR >> 8)):
        vector = vector.splat(scalar(expr))
        if parts[0] != 0:
            ramp = vector.call("lanes")
            vector = vector.combined(
                "+", ramp if parts[0] == 1 else ramp.combined("*", out.operand(parts[0]))
            )
    else:
        with body.lane_by_lane(op.result, vector) as vector:
            out.line(f"{vector.lane(body.lane)} = {scalar(body.in_lane(expr))};")
    body.define(op.result, vector)


def index(body: Body, op: IndexOp) -> None:
    out, value, named = body.out, body.values[op.value], op.named.data
    name, mask = out.names.define((op, "index"), named), op.mask.data if op.mask else ()
    is_masked_by_lane = op.mask is not None and body.varies(*op.mask.expressions())
    by_lane = value.lanes > 1 or is_masked_by_lane
    checked = out.all_of(c.map(body.in_lane) if by_lane else c for c in mask) or "1"
    given = value.lane(body.lane if value.lanes > 1 else 0) if value.lanes else str(value)
    resolved = f"opc_checked_index({given}, {out.expr(op.bound.data)}, {checked}, fault)"
    if op.clamps:
        resolved = f"opc_min(opc_max({given}, 0), {out.expr(op.bound.data)})"
    (body.by_lane.add if by_lane else body.by_lane.discard)(named)
    widened = "(i64)" * (array_of(op.value).dtype is not I64)
    out.names.alias(named, f"{widened}{name}[{body.lane}]" if by_lane else name)
    body.index_vectors.pop(named, None)
    is_vector = value.lanes > 1 and value.element is array_of(op.value).dtype
    if is_vector and not (is_masked_by_lane or op.clamps or body.target.is_gpu):
        bound = out.expr(op.bound.data)
        indices = value.call("checked_indices", value, bound, checked, body.step.count, "fault")
        out.line(f"OPC_UNUSED const {value.type} {name} = {indices};")
        body.index_vectors[named] = replace(value, text=name), op.bound.data
    elif by_lane:
        out.line(f"OPC_UNUSED {out.index} {name}[{body.step.lanes}] = {{0}};")
        with body.each_lane():
            out.line(f"{name}[{body.lane}] = {resolved};")
    else:
        out.line(f"OPC_UNUSED const {out.index} {name} = {resolved};")


def _pattern(
    body: Body, step: VectorStep, op: AccessOp, stride: Expr, verb: str
) -> tuple[str, list[str]]:
    """The helper for an access of this stride, and its arguments after address and value."""
    elements, uneven = stride.split_multiples(Expr.of(op.element.dtype.size))
    if body.target.is_gpu:
        # A thread's own scratch has room for whole vectors.
        if op.aligned and (is_scratch(op.buffer) or not step.is_partial):
            return verb, []
        if op.aligned:
            return f"{verb}_first", [step.count]
        helper = "gather" if verb == "load" else "scatter"
        if uneven == 0:
            return helper, [body.out.expr(elements), step.count]
        return f"{helper}_pitched", [body.out.expr(stride), step.count]
    if step.lanes == 1 or (elements == 1 and uneven == 0):
        return (f"{verb}_first", [step.count]) if step.is_partial and not op.aligned else (verb, [])
    if not op.element.dtype.fits_lane:
        pass
    elif uneven == 0 and elements == 2 and op.is_of_complex and verb == "load":
        return "load_part", [str(op.part), step.count]
    elif uneven == 0 and elements == 2 and isinstance(op, LoadOp) and op.half is not None:
        return "load_part", [str(op.half.data), step.count]
    elif uneven == 0 and elements in _FEW:
        return f"{verb}_every", [str(elements), step.count]
    elif elements == -1 and uneven == 0 and verb == "load":
        return "load_reversed", [step.count]
    elif -elements in _FEW and uneven == 0 and verb == "load":
        return "load_every_reversed", [str(-elements), step.count]
    return "gather" if verb == "load" else "scatter", [body.out.expr(stride), step.count]


def _taken(body: Body, op: LoadOp) -> Vector | None:
    """The load, if its lanes differ only by one vector of indices, which its mask bounds above."""
    offset, mask = op.offset.data, op.mask.data if op.mask else ()
    named = next((name for name in sorted(offset.names) if name in body.index_vectors), None)
    if named is None or named not in body.by_lane or not op.element.dtype.fits_lane:
        return None
    (indices, length), parts = body.index_vectors[named], offset.linear_in(named)
    if parts is None or body.varies(*parts):
        return None
    for condition in mask:
        slope, most = condition.slack.linear_in(named) or (ZERO, ZERO)
        if condition.relation != ">=" or slope != -1 or body.varies(most):
            return None
        length = body.out.facts.minimum(length, most + 1)
    (stride, start), vector = parts, in_memory(op, body.step.lanes)
    sizes = map(body.out.expr, (stride, length))
    return vector.call(
        f"take_by_{8 * indices.element.size}", address(body, op, start), *sizes, indices
    )


def load(body: Body, op: LoadOp) -> None:
    out, offset, mask = body.out, op.offset.data, op.mask.data if op.mask else ()
    tests = op.mask.expressions() if op.mask else []
    step = body.step if body.varies(offset, *tests) else VectorStep()
    vector, stride = in_memory(op, step.lanes), op.stride(step.variable)
    fill = op.fill and number(op.fill.value, op.element.dtype)
    if taken := not fill and _taken(body, op):
        vector = taken
    elif stride is None or body.varies(*tests) or offset.names & body.by_lane:
        with body.lane_by_lane(op.result, vector) as vector:
            element = _load_one(body, op, body.in_lane(offset))
            check = f"if ({out.all_of(c.map(body.in_lane) for c in mask)}) " if mask else ""
            out.line(f"{check}{vector.lane(body.lane)} = {element.lane(0)};")
            if fill:
                out.line(f"else {vector.lane(body.lane)} = {fill};")
    else:
        if op.prefetch and step.prefetches:
            # Complex numbers fill two vectors, which may be a cache line each.
            for line in range(0, step.lanes * array_of(op.buffer).dtype.size, 64)[
                : 1 + op.is_of_complex
            ]:
                out.line(
                    f"__builtin_prefetch({address(body, op, offset + op.prefetch.data + line)});"
                )
        if step.lanes == 1:
            vector = _load_one(body, op, offset)
        else:
            helper, arguments = _pattern(body, step, op, stride, "load")
            vector = vector.call(helper, address(body, op, offset), *arguments)
        if mask:
            dtype, zero = op.element.dtype, fill or "0"
            if dtype.is_custom:
                zero = custom.constant(body, op, bytes(dtype.size), dtype).text
            vector = replace(vector, text=f"({out.all_of(mask)} ? {vector} : {vector.splat(zero)})")
    loaded = body.arithmetic.from_memory(vector, op.element.dtype)
    body.define(op.result, loaded, like=out.names[op.buffer])


def store(body: Body, op: StoreOp) -> None:
    step, stride = body.step, op.stride(body.step.variable)
    vector = body.arithmetic.to_memory(body.values[op.value], step.lanes)
    if op.next:
        second = body.arithmetic.to_memory(body.values[op.next], step.lanes)
        to = address(body, op, op.offset.data)
        body.out.line(
            f"{vector.call('store_pairs', to, vector.bare(), second.bare(), step.count)};"
        )
        return
    if op.adds:
        body.out.line(
            f"{vector.call('add_atomically', address(body, op, op.offset.data), vector)};"
        )
        return
    if vector.is_scalar:
        body.out.line(_store_one(body, op, op.offset.data, vector.bare()))
        return
    is_narrow = op.element.dtype is I64 and vector.element is not I64  # A search's indices.
    is_dense = stride == op.element.dtype.size and not is_narrow
    if body.mask is not None and is_dense:  # An idle lane's element is its own too.
        assert stride is not None
        helper, arguments = _pattern(body, step, op, stride, "load")
        old = vector.call(helper, address(body, op, op.offset.data), *arguments)
        mask = body.arithmetic.mask(body.mask, dtypes.integer(vector.element.size), step.lanes)
        vector = vector.call("select", mask, vector, old)
    elif stride is None or is_narrow or body.mask is not None:
        offset = body.in_lane(op.offset.data)
        with body.each_lane():
            test = "" if body.mask is None else f"if ({body.mask.lane(body.lane)}) "
            body.out.line(test + _store_one(body, op, offset, vector.lane(body.lane)))
        return
    helper, arguments = (
        ("stream", [step.count]) if op.stream else _pattern(body, step, op, stride, "store")
    )
    body.out.line(
        f"{vector.call(helper, address(body, op, op.offset.data), vector.bare(), *arguments)};"
    )


def move(body: Body, op: MoveOp) -> None:
    source, target = (address(body, view, view.offset.data) for view in op.ends)
    size = body.out.expr(array_of(op.views[0]).bytes)
    body.out.line(f"__builtin_memmove({target}, {source}, {size});")


def transpose(body: Body, op: TransposeOp) -> None:
    (row, rows), (column, columns) = op.over.data
    scratch, stride = array_of(op.scratch), op.stride(column)
    assert stride is not None
    start = address(body, op, op.offset.data.substitute({row: 0, column: 0}))
    offset, pitch = op.into.data if op.into else (ZERO, scratch.shape[1] * scratch.dtype.size)
    to = body.out.names[op.scratch] + f" + {body.out.operand(offset)}" * (offset != 0)
    sizes = map(body.out.expr, (rows, columns) if op.packed else (stride, rows, columns))
    helper = "transpose" + "".join(f"_{x}" for x in ("packed", "back", "ahead") if getattr(op, x))
    copy = in_memory(op, op.lanes.data).call(helper, to, pitch, start, *sizes)
    body.out.line(f"{copy};")
