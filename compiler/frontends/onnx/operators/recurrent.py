"""RNN, GRU and LSTM: for each direction, one matmul of the whole input, and then a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from opc.compiler.frontends.onnx.operators.common import repeat, require, row
from opc.compiler.frontends.onnx.operators.table import operator
from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.operations import manipulation, reductions
from opc.dialects.builder import Value
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, ZERO, Expr, Shape, equal
from opc.dialects.nn.activations import ReluOp, SigmoidOp
from opc.runtime.errors import ShapeError
from opc.runtime.types.dtypes import I64

_Direction = Literal["forward", "reverse", "bidirectional"]
_Name = Literal[
    "Affine",
    "Elu",
    "HardSigmoid",
    "LeakyRelu",
    "Relu",
    "ScaledTanh",
    "Sigmoid",
    "Softplus",
    "Softsign",
    "Tanh",
    "ThresholdedRelu",
]
_Activation = Callable[[Value], Value]

_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float | None, ...]]] = {
    "Affine": (lambda x, alpha, beta: x * alpha + beta, (None, None)),
    "Elu": (lambda x, alpha: _from(x, 0, x.apply("minimum", 0).apply("expm1") * alpha), (1.0,)),
    "HardSigmoid": (lambda x, alpha, beta: _between(x * alpha + beta, 0, 1), (0.2, 0.5)),
    "LeakyRelu": (lambda x, alpha: _from(x, 0, x * alpha), (0.01,)),
    "Relu": (ReluOp.of, ()),
    "ScaledTanh": (lambda x, alpha, beta: (x * beta).apply("tanh") * alpha, (None, None)),
    "Sigmoid": (SigmoidOp.of, ()),
    "Softplus": (lambda x: x.apply("logaddexp", 0), ()),
    "Softsign": (lambda x: x / (x.apply("abs") + 1), ()),
    "Tanh": (lambda x: x.apply("tanh"), ()),
    "ThresholdedRelu": (lambda x, alpha: x.apply("greater", alpha).where(x, 0), (1.0,)),
}
"""Each with the defaults of its alpha and its beta, if it takes them."""


def _from(x: Value, least: float, below: Value) -> Value:
    return x.apply("greater_equal", least).where(x, below)


def _between(x: Value, low: float, high: float) -> Value:
    return x.apply("maximum", low).apply("minimum", high)


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[_Activation]:
    """Only those that take an alpha or a beta use one up."""
    given = iter(alphas), iter(betas)
    for name in names:
        function, defaults = _ACTIVATIONS[name]
        numbers = [next(each, default) for each, default in zip(given, defaults, strict=False)]
        require(None not in numbers, f"{name} needs an activation_alpha and an activation_beta")
        yield lambda x, function=function, numbers=numbers: function(x, *numbers)  # type: ignore[misc]


@dataclass(frozen=True)
class _Cell:
    """The weights and activations of one direction. A gate is a number, in ONNX's order."""

    recurrence: Value
    """`[hidden, gates * hidden]`"""
    bias: Value | None
    """That of the recurrence, as a row."""
    activations: Sequence[_Activation]
    clip: float | None
    direction: int

    def gate(self, x: Value, number: int) -> Value:
        hidden = self.recurrence.shape[0]
        return x.narrow(x.rank - 1, hidden * number, hidden)

    def linear(self, h: Value, number: int) -> Value:
        """A matmul for each gate gives one kernel all that an element of the next state needs."""
        product = h @ self.gate(self.recurrence, number)
        return product + self.gate(self.bias, number) if self.bias else product

    def activate(self, which: int, x: Value) -> Value:
        return self.activations[which](
            x if self.clip is None else _between(x, -self.clip, self.clip)
        )


_Step = Callable[..., list[Value]]
"""From a cell, one step's projected input and the states, to the next states."""


@dataclass(frozen=True)
class _Layer:
    """What the three operators share."""

    gates: int
    direction: _Direction
    hidden_size: int | None
    layout: int
    activations: Sequence[_Activation]
    clip: float | None

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def run(
        self,
        step: _Step,
        x: Value,
        w: Value,
        r: Value,
        b: Value | None,
        lengths: Value | None,
        *initial: Value | None,
    ) -> list[Value]:
        """The first state at every step, and each state at the last."""
        require(x.rank == w.rank == r.rank == 3, "X, W and R must have three axes")
        require(self.clip is None or self.clip > 0, "its clip must be positive")
        dtype, x = x.dtype, self._by_layout(x.promote(working_dtype(x.dtype)))
        (steps, batch, _), directions, hidden = x.shape, Expr.of(self.directions), r.shape[2]
        if self.hidden_size is not None:
            require(equal(hidden, self.hidden_size), "its hidden_size differs from that of R")
            hidden = Expr.of(self.hidden_size)
        features, width = w.shape[2], hidden * self.gates
        x = _shaped("X", x, (steps, batch, features))
        w = _shaped("W", w, (directions, width, features))
        r = _shaped("R", r, (directions, width, hidden))
        b = b and _shaped("B", b, (directions, 2 * width))
        lengths = lengths and _checked(lengths, batch, steps)
        states = [
            _shaped("an initial state", self._by_layout(given), (directions, batch, hidden))
            if given
            else x.builder.full(0, x.dtype, (directions, batch, hidden))
            for given in initial
        ]

        def one_direction(k: int) -> list[Value]:
            projected = x @ row(w, k).mT.reshape((ONE, features, width))
            if b:
                projected += row(b, k).narrow(0, ZERO, width)
            bias, count = b and row(b, k).narrow(0, width, width), len(self.activations)
            own = self.activations[k * count // self.directions :]
            cell = _Cell(row(r, k).mT, bias, own, self.clip, k)
            is_reversed = k == 1 or self.direction == "reverse"
            first = [row(state, k) for state in states]
            return _run(step, cell, projected, first, lengths, is_reversed=is_reversed)

        ys, *lasts = zip(*map(one_direction, range(self.directions)), strict=True)
        y = manipulation.stack(ys, 1)
        results = [y.transpose([2, 0, 1, 3]) if self.layout else y]
        results += [self._by_layout(manipulation.stack(last)) for last in lasts]
        return [result.promote(dtype) for result in results]

    def _by_layout(self, x: Value) -> Value:
        require(x.rank == 3, "an initial state must have three axes")
        return x.transpose([1, 0, 2]) if self.layout else x


def _shaped(name: str, x: Value, shape: Shape) -> Value:
    """In the dtype that it is computed in, and with its sizes spelled as in `shape`."""
    operands.require_shape(name, x, shape)
    return x.corner(shape).promote(working_dtype(x.dtype))


def _checked(lengths: Value, batch: Expr, steps: Expr) -> Value:
    """As a column."""
    lengths = _shaped("sequence_lens", lengths, (batch,)).promote(I64)
    fits = lengths.apply("greater_equal", 0) & lengths.apply(
        "less_equal", lengths.builder.size(steps)
    )
    problem = "each of sequence_lens must be from 0 to the length of the sequence"
    trace().check(reductions.all_(fits).ssa, ShapeError, problem)
    return lengths.reshape((batch, ONE))


def _run(
    step: _Step,
    cell: _Cell,
    projected: Value,
    first: Sequence[Value],
    lengths: Value | None,
    *,
    is_reversed: bool,
) -> list[Value]:
    """A row keeps its states through the steps beyond its length, and gives zeros there."""
    builder, steps = projected.builder, projected.shape[0]

    def body(number: Expr, *states: Value) -> list[Value]:
        time = steps - 1 - number if is_reversed else number
        following = step(cell, row(projected, time), *states)
        if lengths is None:
            return [*following, following[0]]
        is_live = lengths.apply("greater", builder.size(time))
        kept = (is_live.where(new, old) for new, old in zip(following, states, strict=True))
        return [*kept, is_live.where(following[0], 0)]

    *lasts, y = repeat(steps, body, *first)
    # As in ONNX Runtime, an empty sequence ends in zeros, and not in its initial states.
    is_empty = (lengths or builder.size(steps)).apply("equal", 0)
    return [y.flip(0) if is_reversed else y, *(last.unless(is_empty, 0) for last in lasts)]


def _named(given: Sequence[str], direction: _Direction, *usual: str) -> Sequence[str]:
    usual *= 2 if direction == "bidirectional" else 1
    require(len(given) in (0, len(usual)), f"it needs {len(usual)} activation(s)")
    return given or usual


@operator("RNN")
def _rnn(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    activations: Sequence[_Name],
    direction: _Direction,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
) -> list[Value]:
    def step(cell: _Cell, given: Value, h: Value) -> list[Value]:
        return [cell.activate(0, given + cell.linear(h, 0))]

    if direction != "bidirectional" and len(activations) == 2:  # As ONNX's default has.
        activations = activations[:1]
    names = _named(activations, direction, "Tanh")
    functions = list(_activations(names, activation_alpha, activation_beta))
    return _Layer(1, direction, hidden_size, layout, functions, clip).run(
        step, x, w, r, b, lengths, h
    )


@operator("GRU")
def _gru(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    direction: _Direction,
    linear_before_reset: int,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[_Name] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
) -> list[Value]:
    def step(cell: _Cell, given: Value, h: Value) -> list[Value]:
        update, reset = (cell.activate(0, cell.gate(given, k) + cell.linear(h, k)) for k in (0, 1))
        past = reset * cell.linear(h, 2) if linear_before_reset else cell.linear(reset * h, 2)
        return [(1 - update) * cell.activate(1, cell.gate(given, 2) + past) + update * h]

    names = _named(activations, direction, "Sigmoid", "Tanh")
    functions = list(_activations(names, activation_alpha, activation_beta))
    return _Layer(3, direction, hidden_size, layout, functions, clip).run(
        step, x, w, r, b, lengths, h
    )


@operator("LSTM")
def _lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    peepholes: Value | None = None,
    *,
    direction: _Direction,
    input_forget: Literal[0, 1],
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[_Name] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
) -> list[Value]:
    def step(cell: _Cell, given: Value, h: Value, c: Value) -> list[Value]:
        def total(k: int) -> Value:
            return cell.gate(given, k) + cell.linear(h, k)

        def gate(k: int, seen: Value) -> Value:
            if peepholes is None:
                return cell.activate(0, total(k))
            return cell.activate(0, total(k) + cell.gate(row(peepholes, cell.direction), k) * seen)

        let_in = gate(0, c)
        c = (1 - let_in if input_forget else gate(2, c)) * c + let_in * cell.activate(1, total(3))
        return [gate(1, c) * cell.activations[2](c), c]  # As in ONNX Runtime, `c` is not clipped.

    names = _named(activations, direction, "Sigmoid", "Tanh", "Tanh")
    functions = list(_activations(names, activation_alpha, activation_beta))
    layer = _Layer(4, direction, hidden_size, layout, functions, clip)
    if peepholes and r.rank:
        peepholes = _shaped("P", peepholes, (Expr.of(layer.directions), 3 * r.shape[-1]))
    return layer.run(step, x, w, r, b, lengths, h, c)
