"""Variables, loops and branches inside a kernel.

In a vector loop each lane may go its own way. `Body.mask` then has the lanes that are on this one,
and only those are stored.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from opc.compiler.emit import control
from opc.compiler.emit.body import Body
from opc.compiler.emit.vectors import Vector, carrier
from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.runtime.types import dtypes
from opc.runtime.types.c_text import comment
from opc.runtime.types.dtypes import BOOL, DType

FUEL = 1 << 21
"""The work between two looks for an interrupt."""


def _mask_type(body: Body) -> DType:
    return dtypes.integer(body.target.vector_bytes // body.step.lanes)


def declare(body: Body, op: kernel.ScratchOp) -> None:
    """A lone value is a C scalar, since GCC would keep a vector of one lane in memory."""
    dtype, lanes = array_of(op.buffer).dtype, body.step.lanes
    name = body.out.names.define(op.buffer, op.buffer.name_hint or "t", numbered=True)
    element = carrier(dtype) if dtype is not BOOL else _mask_type(body) if lanes > 1 else dtypes.I32
    body.values[op.buffer] = variable = Vector(name, element, lanes * (lanes > 1), dtype is BOOL)
    kind, zero = (variable.type, "{0}") if lanes > 1 else (element.name, "0")
    body.out.line(f"OPC_UNUSED {kind} {name} = {zero};")


def read(body: Body, op: kernel.LoadOp) -> None:
    variable = body.values[op.buffer]
    body.define(op.result, variable.spread(variable.lanes or 1))


def write(body: Body, op: kernel.StoreOp) -> None:
    variable, value = body.values[op.buffer], body.values[op.value]
    if variable.lanes and variable.is_mask:
        value = body.arithmetic.mask(value, variable.element, variable.lanes)
    elif not variable.is_mask and value.element is not variable.element:  # A search's index.
        value = body.arithmetic.cast(value, variable.element)
    if not variable.lanes:
        body.out.line(f"{variable} = {value.lane(0) if value.lanes else value};")
        return
    value = value.spread(variable.lanes)
    if body.mask is not None:
        mask = body.arithmetic.mask(
            body.mask, dtypes.integer(variable.element.size), variable.lanes
        )
        value = value.call("select", mask, value, variable)
    body.out.line(f"{variable} = {value.bare()};")


def _lanes_in_use(body: Body) -> Vector | None:
    if body.mask is not None or not body.step.is_partial:
        return body.mask
    lanes = Vector("", _mask_type(body), body.step.lanes)
    return lanes.call("lanes").compared("<", lanes.call("splat", "count"))


@contextmanager
def _masked(body: Body, key: object, flags: Vector) -> Iterator[Vector]:
    """Narrows the lanes to those that have their flag set."""
    outer, in_use = body.mask, _lanes_in_use(body)
    name = body.out.names.define((key, "mask"), "active", numbered=True)
    both = flags if in_use is None else flags.combined("&", in_use)
    body.out.line(f"{flags.type} {name} = {both.bare()};")
    body.mask = replace(flags, text=name)
    yield body.mask
    body.mask = outer


def _repeat(body: Body, op: kernel.RepeatOp) -> None:
    parts_ways = any(
        isinstance(x, kernel.BreakUnlessOp) and body.values[x.cell].lanes for x in op.block.ops
    )
    with ExitStack() as scope:
        if parts_ways:
            everyone = Vector("-1", _mask_type(body), 0, is_mask=True).spread(body.step.lanes)
            scope.enter_context(_masked(body, op, everyone))
        scope.enter_context(control.repeat(body.out, op))
        if not any(isinstance(x, kernel.BreakUnlessOp) for x in op.block.ops):
            _poll(body, op)
        body.block(op.block)


def _poll(body: Body, op: kernel.RepeatOp) -> None:
    if op.work:
        with body.out.block(f"if (__builtin_expect((fuel -= {op.work.data}) < 0, 0))"):
            body.out.lines(["if (runtime->poll(runtime)) return;", f"fuel = {FUEL};"])


def _break_unless(body: Body, op: kernel.BreakUnlessOp) -> None:
    if (flag := body.values[op.cell]).lanes:
        body.out.line(f"{body.mask} &= {flag};")
        flag = flag.call("any", body.mask)
    body.out.line(f"if (!{flag}) break;")
    # Not before, or the C compiler could not jump straight from the loop's test to its exit.
    loop = op.parent_op()
    assert isinstance(loop, kernel.RepeatOp)
    _poll(body, loop)


def _branch(body: Body, op: kernel.BranchOp) -> None:
    flag = body.values[op.cell[0]] if op.cell else None
    if flag is None or not flag.lanes:
        control.branch(body.out, op, flag.text if flag else "", body.block)
        return
    name = body.out.names.define((op, "flags"), "taken", numbered=True)
    body.out.line(f"const {flag.type} {name} = {flag};")
    for block, text in ((op.yes.block, name), (op.no.block, f"(~{name})")):
        if block.ops:
            with (
                _masked(body, block, replace(flag, text=text)) as mask,
                body.out.block(f"if ({mask.call('any', mask)})"),
            ):
                body.block(block)


def emit(body: Body, op: kernel.Statement) -> None:
    match op:
        case kernel.RepeatOp():
            _repeat(body, op)
        case kernel.BreakUnlessOp():
            _break_unless(body, op)
        case kernel.BranchOp():
            _branch(body, op)
        case kernel.BindOp():
            control.bind(body.out, op, body.values[op.value].text)
        case kernel.RaiseOp():
            fault = body.failures[control.failure(op)]
            body.out.line(f"opc_raise(fault, {fault}); /* {comment(op.error.data)} */")
            body.out.line("return;")
        case kernel.StopAtFaultOp():
            body.out.line("if (opc_has_fault(fault)) return;")
        case _:
            raise NotImplementedError(f"{op.name} inside a kernel")
