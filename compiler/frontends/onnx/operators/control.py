"""Branches and loops. A graph has neither, so they are decided and unrolled while tracing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.operators.common import axis_of, require
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python import indexing, manipulation
from opc.compiler.frontends.python.operands import trace
from opc.dialects.builder import Value
from opc.runtime.errors import LimitError
from opc.runtime.types.dtypes import BOOL, I64

Body = Callable[..., list[Value]]
_T = TypeVar("_T")

_MOST_STEPS = 256


def check_steps(count: int) -> None:
    if count > _MOST_STEPS:
        raise LimitError(f"opc unrolls loops, and only up to {_MOST_STEPS} steps; run it in pieces")


@operator("If")
def _if(condition: Value, *, then_branch: Body, else_branch: Body) -> list[Value]:
    return then_branch() if known.number(condition) else else_branch()


@operator("Loop")
def _loop(
    most: Value | None = None,
    condition: Value | None = None,
    *state: Value,
    body: Body,
    outputs: int,
) -> list[Value]:
    builder, steps = trace().builder, list[list[Value]]()
    count, going = known.number(most) if most else _MOST_STEPS + 1, condition
    while len(steps) < count and (condition is None or (going and known.number(going))):
        check_steps(len(steps) + 1)
        results = body(builder.full(len(steps), I64), going or builder.full(True, BOOL), *state)
        require(len(results) > max(len(state), outputs), "its body gives too few outputs")
        going, state = results[0], tuple(results[1 : 1 + len(state)])
        steps.append(results[1 + len(state) :])
    require(bool(steps) or outputs <= len(state), "with no steps, its outputs have no shape")
    return [*state, *(manipulation.stack(column) for column in zip(*steps, strict=True))]


@operator("Scan")
def _scan(
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    outputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    require(0 < num_scan_inputs <= len(inputs), "num_scan_inputs is out of range")
    state, steps = list(inputs[:-num_scan_inputs]), []
    scanned = [
        (x.flip(axis_of(x, axis)) if backwards else x, axis_of(x, axis))
        for x, axis, backwards in _with_settings(
            inputs[len(state) :], scan_input_axes, scan_input_directions
        )
    ]
    count, *others = {known.fixed(x.shape[axis]) for x, axis in scanned}
    require(not others, "its inputs differ in length")
    require(count > 0 or outputs <= len(state), "with no steps, its outputs have no shape")
    check_steps(count)
    for step in range(count):
        items = (indexing.getitem(x, (*[slice(None)] * axis, step)) for x, axis in scanned)
        results = body(*state, *items)
        require(len(results) >= len(state), "its body gives too few outputs")
        state = results[: len(state)]
        steps.append(results[len(state) :])
    columns = _with_settings(
        list(zip(*steps, strict=True)), scan_output_axes, scan_output_directions
    )
    return [
        *state,
        *(manipulation.stack(x[::-1] if back else x, axis) for x, axis, back in columns),
    ]


def _with_settings(
    items: Sequence[_T], axes: Sequence[int], directions: Sequence[int]
) -> list[tuple[_T, int, int]]:
    zeros = [0] * len(items)
    require({len(axes), len(directions)} <= {0, len(items)}, "an attribute has the wrong length")
    return list(zip(items, axes or zeros, directions or zeros, strict=True))
