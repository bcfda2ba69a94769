"""Constants of custom dtypes, and calls of users' bodies, inside a kernel."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from opc.compiler.emit.body import Body
from opc.compiler.emit.vectors import Vector, carrier, number
from opc.dialects.custom import CustomOp
from opc.dialects.elementwise import PointwiseOp
from opc.runtime.types.dtypes import DType
from opc.runtime.types.registry import Key


def constant(body: Body, owner: Hashable, data: bytes, dtype: DType) -> Vector:
    element = carrier(dtype)
    if not element.is_custom:
        return Vector(number(int.from_bytes(data, "little"), element), element, 0)
    # C++ has no compound literals, so it needs a name.
    name = body.out.names.define((owner, "bits"), "bits", numbered=True)
    words = np.frombuffer(data, f"u{min(dtype.size & -dtype.size, 4)}")
    body.out.line(f"const {element.name} {name} = {{{{{', '.join(map(hex, words))}}}}};")
    return Vector(name, element, 0)


def apply(body: Body, op: PointwiseOp, key: Key) -> None:
    """A body may divide, so it runs only in the lanes that hold elements."""
    mask = op.mask if isinstance(op, CustomOp) else None
    given = [body.values[operand] for operand in op.operands]
    is_wide = any(x.lanes > 1 for x in given) or (mask and body.varies(*mask.expressions()))
    lanes = body.step.lanes if is_wide else 1
    operands = [body.arithmetic.to_memory(x, lanes) for x in given]
    if mask is None or lanes == 1:
        count = body.out.all_of(mask.data) if mask else body.step.count if is_wide else 1
        fields, call = body.bodies.call(key, operands, count)
        name = body.out.names.define(op.result, "v", numbered=True)
        body.out.line(f"const {fields.name} {name} = {call};")
        result = fields.joined(name)
    else:
        with body.lane_by_lane(op.result, Vector("", carrier(op.array.dtype), lanes)) as result:
            elements = [x.pick(body.lane) for x in operands]
            holds = body.out.all_of(c.map(body.in_lane) for c in mask.data)
            element = body.bodies.apply(key, elements, holds).lane(0)
            body.out.line(f"{result.lane(body.lane)} = {element};")
    body.values[op.result] = body.arithmetic.from_memory(result, op.array.dtype)
