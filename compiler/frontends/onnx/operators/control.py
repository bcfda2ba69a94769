"""Branches and loops. A graph has neither, so they are decided and unrolled while tracing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.graph import Graph
from opc.compiler.frontends.onnx.operators.common import axis_of, require, scalar
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python import indexing, manipulation
from opc.compiler.frontends.python.operands import trace
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Expr
from opc.runtime.errors import LimitError
from opc.runtime.types.dtypes import BOOL, I64, DType

_T = TypeVar("_T")

_MOST_STEPS = 256


@dataclass(frozen=True)
class Body:
    graph: Graph
    run: Callable[..., list[Value]]
    """Traces it once more, from its inputs to its outputs."""


def check_steps(count: int) -> None:
    if count > _MOST_STEPS:
        raise LimitError(f"opc unrolls loops, and only up to {_MOST_STEPS} steps; run it in pieces")


@operator("If")
def _if(condition: Value, *, then_branch: Body, else_branch: Body) -> list[Value]:
    return (then_branch if known.number(condition) else else_branch).run()


@operator("Loop")
def _loop(
    most: Value | None = None,
    condition: Value | None = None,
    *state: Value,
    body: Body,
    outputs: int,
) -> list[Value]:
    given, steps = len(body.graph.outputs) - 1, list[list[Value]]()
    require(given >= max(len(state), outputs), "its body gives too few outputs")
    count, going = known.number(most) if most else _MOST_STEPS + 1, condition
    while len(steps) < count and (condition is None or (going and known.number(going))):
        check_steps(len(steps) + 1)
        results = _step(body, len(steps), going, state)
        going, state = results[0], tuple(results[1 : 1 + len(state)])
        steps.append(results[1 + len(state) :])
    if not steps:
        return [*state, *(_with_no_steps(body, k, state) for k in range(len(state), outputs))]
    return [*state, *(manipulation.stack(column) for column in zip(*steps, strict=True))]


def _step(body: Body, number: int, going: Value | None, state: Sequence[Value]) -> list[Value]:
    builder = trace().builder
    leading = [builder.full(number, I64), scalar(going) if going else builder.full(True, BOOL)]
    for k, port in enumerate(body.graph.inputs[:2]):
        if port.shape:  # Some exporters declare these two as vectors, and use them so.
            leading[k] = leading[k].reshape((ONE,))
    results = body.run(*leading, *state)
    require(results[0].dtype is BOOL, "its body's first output must be a bool")
    return results


def _with_no_steps(body: Body, output: int, state: Sequence[Value]) -> Value:
    """As in ONNX Runtime, it has the type that the body declares, with 0 for each open size."""
    port, builder = body.graph.outputs[1 + output], trace().builder
    if isinstance(port.dtype, DType):
        sizes = (Expr.of(n) if isinstance(n, int) else ZERO for n in port.shape or ())
        return builder.full(0, port.dtype, (ZERO, *sizes))
    item = _step(body, 0, None, state)[1 + output]
    return builder.full(0, item.dtype, (ZERO, *item.shape))


@operator("Scan")
def _scan(
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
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
    require(len(body.graph.outputs) >= len(state), "its body gives too few outputs")
    check_steps(count)
    for step in range(count):
        items = (indexing.getitem(x, (*[slice(None)] * axis, step)) for x, axis in scanned)
        results = body.run(*state, *items)
        state = results[: len(state)]
        steps.append(results[len(state) :])
    if not count:  # One step on zeros gives the shapes of the outputs.
        zeros = (
            x.builder.full(0, x.dtype, x.shape[:axis] + x.shape[axis + 1 :]) for x, axis in scanned
        )
        steps.append(body.run(*state, *zeros)[len(state) :])
    for column, axis, backwards in _with_settings(
        list(zip(*steps, strict=True)), scan_output_axes, scan_output_directions
    ):
        y = manipulation.stack(column[::-1] if backwards else column, axis)
        state.append(y if count else y.filler(0, axis_of(y, axis), ZERO))
    return state


def _with_settings(
    items: Sequence[_T], axes: Sequence[int], directions: Sequence[int]
) -> list[tuple[_T, int, int]]:
    zeros = [0] * len(items)
    require({len(axes), len(directions)} <= {0, len(items)}, "an attribute has the wrong length")
    require({*directions} <= {0, 1}, "a direction must be 0 or 1")
    return list(zip(items, axes or zeros, directions or zeros, strict=True))
