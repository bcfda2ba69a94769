"""Branches and loops. Each becomes one operation with regions, unless `unrolling.py` says not."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from xdsl.ir import SSAValue

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.dependence import is_settled
from opc.compiler.frontends.onnx.evaluation import fixed
from opc.compiler.frontends.onnx.graph import Graph, ValueInfo
from opc.compiler.frontends.onnx.operators.common import axis_of, require, row, scalar
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.onnx.unrolling import Site
from opc.compiler.frontends.python.operands import LONGEST, trace
from opc.compiler.frontends.python.operations import manipulation
from opc.compiler.frontends.python.scopes import Scope
from opc.dialects import control
from opc.dialects.attributes import Array, array_of
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Expr, at_least, equal
from opc.dialects.function import YieldOp
from opc.runtime.errors import LimitError, ShapeError, TraceError
from opc.runtime.types.dtypes import BOOL, DType

_T = TypeVar("_T")

_Step = Callable[[Expr, Sequence[Value]], list[Value]]
"""From an iteration's number and the carried values, to the next ones and then the scan outputs."""


@dataclass(frozen=True)
class Body:
    graph: Graph
    run: Callable[..., list[Value]]
    """Traces it once more, from its inputs to its outputs."""
    site: Site
    """That of its node."""
    when_empty: dict[SSAValue, Array]
    """For `as_output`: the type of a row of each scan output, after a `Loop` of no steps."""

    def number(self, x: Value) -> int:
        """A condition or a count that must be known now, since the node has no regions."""
        try:
            return int(known.number(x))
        except TraceError as error:
            if self.site.reason:
                error.args = (f"{error}\n  it cannot wait for run time: {self.site.reason}",)
            raise


def _array(x: Value, outside: Scope) -> Array:
    """The type of a body's output, as it is seen from outside."""
    t = trace()
    shape = tuple(map(t.facts.simplify, x.shape))
    require(t.sees(*shape, scope=outside), "the shape of its body's output varies")
    return Array(x.dtype, shape)


def _are_equal(a: Expr, b: Expr) -> bool:
    """A difference leaves no guard, since the node is then unrolled or decided, for any sizes."""
    t, condition = trace(), equal(a, b)
    may_hold = t.facts.decide(condition) or t.varies(a, b) or t.likely(a) == t.likely(b)
    return bool(may_hold and t.settle(condition, "for a body's output"))


def _yield(values: Sequence[Value], arrays: Sequence[Array]) -> None:
    t, given = trace(), []
    for x, array in zip(values, arrays, strict=True):
        is_alike = (x.dtype, x.rank) == (array.dtype, array.rank)
        if not (is_alike and all(map(_are_equal, x.shape, array.shape))):
            found, wanted = (f"{y.dtype}{t.show(y.shape)}" for y in (x, array))
            raise ShapeError(f"one of its values is {wanted} in one place and {found} in another")
        given.append(x.corner(array.shape))
    t.builder.insert(YieldOp.make([x.ssa for x in given]))


@operator("If")
def _if(condition: Value, *, then_branch: Body, else_branch: Body, outputs: int) -> list[Value]:
    t, site = trace(), then_branch.site
    if site.reason or is_settled(condition):
        return (then_branch if then_branch.number(condition) else else_branch).run()
    flag, outside = scalar(condition).ssa, t.scope
    yes, no = t.branch_bodies(flag)
    with site.tracing(yes.block, no.block):
        with t.inside(yes):
            results = then_branch.run()[:outputs]
            _yield(results, arrays := [_array(x, outside) for x in results])
        with t.inside(no):
            results = else_branch.run()[:outputs]
            require(len(results) == len(arrays), "its branches give unequally many outputs")
            _yield(results, arrays)
    t.builder.insert(op := control.make_if(flag, yes.block, no.block, at=t.builder.location))
    return t.builder.wrap(op.results)


def _compiled(
    site: Site, step: _Step, limit: Expr | None, state: Sequence[Value], *, is_conditional: bool
) -> list[Value]:
    """The last state, and the stacked scan outputs. A condition is the first of the state."""
    t = trace()
    index, outside, carried = t.new_name("i", limit), t.scope, [array_of(x.ssa) for x in state]
    body = t.loop_body(index, limit, carried)
    site.own(index)
    with site.tracing(body.block), t.inside(body):
        results = step(Expr.of(index), t.builder.wrap(body.block.args))
        _yield(results, [*carried, *(_array(x, outside) for x in results[len(state) :])])
        is_conditional = is_conditional and not (_is_true(state[0]) and _is_true(results[0]))
    if limit is None and not is_conditional:
        raise LimitError("it has no count, and no condition that can end it")
    counted = t.new_name("count") if is_conditional and len(results) > len(state) else None
    initial, at = [x.ssa for x in state], t.builder.location
    op = control.make_loop(
        index, limit, initial, body.block, is_conditional=is_conditional, counted=counted, at=at
    )
    t.builder.insert(op)
    if counted:
        site.own(counted)
        t.define_count(counted, limit)
    return t.builder.wrap(op.results)


def _is_true(flag: Value) -> bool:
    found = known.peek(flag)
    return found is not None and found.dtype == bool and bool(found)


def _unrolled(
    step: _Step, goes_on: Callable[[int, Sequence[Value]], bool], state: Sequence[Value]
) -> list[Value]:
    """As `_compiled`, but with no steps it has no scan outputs."""
    rows: list[list[Value]] = []
    while goes_on(len(rows), state):
        results = step(Expr.of(len(rows)), state)
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return [*state, *(manipulation.stack(column) for column in zip(*rows, strict=True))]


@operator("Loop")
def _loop(
    most: Value | None = None,
    condition: Value | None = None,
    *state: Value,
    body: Body,
    outputs: int,
) -> list[Value]:
    t, site, ports = trace(), body.site, body.graph.outputs[1 + len(state) : 1 + outputs]
    require(len(body.graph.outputs) > max(len(state), outputs), "its body gives too few outputs")

    def step(number: Expr, carried: Sequence[Value]) -> list[Value]:
        going = t.builder.full(True, BOOL) if condition else carried[0]
        leading = [t.builder.size(number), going]
        for k, port in enumerate(body.graph.inputs[:2]):
            if port.shape:  # Some exporters declare these two as vectors, and use them so.
                leading[k] = leading[k].reshape((ONE,))
        going, *results = body.run(*leading, *carried[1:])
        require(going.dtype is BOOL, "its body's first output must be a bool")
        return [scalar(going), *results[: len(state) + len(ports)]]

    def goes_on(number: int, carried: Sequence[Value]) -> bool:
        is_counted = most is None or number < body.number(most)
        return is_counted and (condition is None or bool(body.number(carried[0])))

    initial = [scalar(condition) if condition else t.builder.full(True, BOOL), *state]
    limit = _limit(most, site) if most and not site.reason else None
    if condition and limit and limit.is_constant and limit.offset >= LONGEST:
        limit = None  # It is how exporters write a `while`.
    if site.reason:
        _, *results = _unrolled(step, goes_on, initial)
    elif _takes_no_steps(limit, initial[0]):
        results = list(state)
    else:
        _, *results = _compiled(site, step, limit, initial, is_conditional=bool(condition))
        for x, port in zip(results[len(state) :], ports, strict=True):
            if declared := _declared(port):
                body.when_empty[x.ssa] = declared
    for k in range(len(results), outputs):
        array = _declared(ports[k - len(state)]) or array_of(step(ZERO, initial)[1 + k].ssa)
        results.append(t.builder.full(0, array.dtype, (ZERO, *array.shape)))
    return results


def _limit(most: Value, site: Site) -> Expr:
    t, most = trace(), scalar(most)
    if known.peek(most) is not None or is_settled(most):
        return t.facts.maximum(*known.sizes(most), 0)
    bound = t.bind(most)
    site.own(*bound.names)
    return t.facts.maximum(bound, 0)


def _takes_no_steps(limit: Expr | None, going: Value) -> bool:
    """Whether that is known now. Its body then need not make sense for these sizes."""
    t = trace()
    if limit is not None and t.example(limit) is not None:
        if not t.decide(at_least(limit, 1), "for a Loop"):
            return True
    return is_settled(going) and not known.number(going)


def _declared(port: ValueInfo) -> Array | None:
    """As in ONNX Runtime, a scan output of no steps has this type, with 0 for each open size."""
    if not isinstance(port.dtype, DType):
        return None
    sizes = (Expr.of(n) if isinstance(n, int) else ZERO for n in port.shape or ())
    return Array(port.dtype, tuple(sizes))


def as_output(x: Value, when_empty: Mapping[SSAValue, Array]) -> Value:
    """A scan output gets those sizes only as it leaves the model. Nodes need its real ones."""
    if (declared := when_empty.get(x.ssa)) is None or declared.rank != x.rank - 1:
        return x
    (count, *sizes), facts = x.shape, trace().facts
    pairs = zip(sizes, declared.shape, strict=True)
    shape = (count, *(n * facts.minimum(count, 1) if empty == 0 else n for n, empty in pairs))
    return x.corner(shape)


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
    state, scanned = inputs[:-num_scan_inputs], []
    require(len(body.graph.outputs) >= len(state), "its body gives too few outputs")
    for x, axis, backwards in _with_settings(
        inputs[len(state) :], scan_input_axes, scan_input_directions
    ):
        x = manipulation.moveaxis(x, axis_of(x, axis), 0)
        scanned.append(x.flip(0) if backwards else x)
        require(equal(x.shape[0], length := scanned[0].shape[0]), "its inputs differ in length")

    def step(number: Expr, carried: Sequence[Value]) -> list[Value]:
        return body.run(*carried, *(row(x, number) for x in scanned))

    if not (body.site.reason or length in (ZERO, ONE)):
        results = _compiled(body.site, step, length, state, is_conditional=False)
    elif count := fixed(length):
        results = _unrolled(step, lambda number, _: number < count, state)
    else:  # One step on zeros gives the shapes of the outputs.
        rows = body.run(*state, *(x.builder.full(0, x.dtype, x.shape[1:]) for x in scanned))
        empty = (y.builder.full(0, y.dtype, (ZERO, *y.shape)) for y in rows[len(state) :])
        results = [*state, *empty]
    stacks = _with_settings(results[len(state) :], scan_output_axes, scan_output_directions)
    return results[: len(state)] + [
        manipulation.moveaxis(y.flip(0) if backwards else y, 0, axis_of(y, axis))
        for y, axis, backwards in stacks
    ]


def _with_settings(
    items: Sequence[_T], axes: Sequence[int], directions: Sequence[int]
) -> list[tuple[_T, int, int]]:
    zeros = [0] * len(items)
    require({len(axes), len(directions)} <= {0, len(items)}, "an attribute has the wrong length")
    require({*directions} <= {0, 1}, "a direction must be 0 or 1")
    return list(zip(items, axes or zeros, directions or zeros, strict=True))
