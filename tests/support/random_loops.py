"""Random graphs of loops, branches and updates, with their gradients, for the evaluator."""

from __future__ import annotations

import itertools
import random
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp

from opc.dialects.attributes import Array
from opc.dialects.backward import VjpOp
from opc.dialects.builder import Builder, Value
from opc.dialects.control import make_check, make_if, make_loop, new_body
from opc.dialects.expr import ONE, ZERO, Expr, apply, at_least
from opc.dialects.function import FuncOp, ReturnOp, YieldOp
from opc.dialects.loops import bound, building
from opc.dialects.signature import Parameter
from opc.runtime.types.dtypes import F64, I64

N = Expr.of("n")


@dataclass(frozen=True)
class State:
    """A scalar, a vector and a square matrix, which statements replace; and indices below n."""

    s: Value
    v: Value
    a: Value
    indices: tuple[Expr, ...] = (ZERO, N - 1)

    @property
    def values(self) -> list[Value]:
        return [self.s, self.v, self.a]

    def having(self, values: list[Value]) -> State:
        return State(*values[:3], self.indices)


class Generator:
    def __init__(self, seed: int) -> None:
        self.random, self.numbers = random.Random(seed), itertools.count()
        arrays = {"s": (), "v": (N,), "a": (N, N), "w": (N, N)}
        parameters = [Parameter(name, Array(F64, shape)) for name, shape in arrays.items()]
        self.func = FuncOp.declare("f", [*parameters, Parameter("at", Array(I64, (N,)))])
        self.builder = Builder(self.func.block)
        *self.inputs, self.at = self.builder.wrap(self.func.block.args)

    def module(self, order: int) -> ModuleOp:
        """It gives a scalar and its gradients. A higher order starts from the last one's."""
        state = State(*self.inputs[:3])
        values = self.statements(self.loop(state, 1), 1).values
        values = self.random.sample(values, self.random.randint(1, 3))
        for _ in range(order):
            y = sum((total(x.apply("sin")) for x in values[1:]), total(values[0].apply("sin")))
            arrays = [Array(F64, x.shape) for x in self.inputs]
            values = self.builder.make_all(VjpOp, [y, y.like(1), *self.inputs], arrays)
        self.builder.insert(ReturnOp.make([x.ssa for x in (y, *values)]))
        return ModuleOp([self.func])

    def name(self) -> str:
        return f"i{next(self.numbers)}"

    def index(self, state: State) -> Expr:
        if self.random.random() < 0.8:
            return self.random.choice(state.indices[-3:])
        data = self.at.narrow(0, self.index(state), ONE).reshape(())
        if self.random.random() < 0.5:
            return bound(data, self.name(), N - 1)
        return bound(data - 9, self.name()) + 9

    def part(self, state: State) -> Value:
        i, j = self.index(state), self.index(state)
        matrix = self.random.choice([state.a, state.a, self.inputs[3], state.a.mT])
        return self.random.choice(
            [
                lambda: state.s,
                lambda: state.v.narrow(0, i, ONE),
                lambda: state.v.gather({0: self.at.narrow(0, ZERO, i)}),
                lambda: matrix.narrow(0, i, ONE).reshape((N,)).narrow(0, j, ONE),
                lambda: matrix.slice([i, j], [1, -1], (ONE, j + 1)),
                lambda: matrix.narrow(1, ZERO, i).mT.narrow(1, j, ONE),
                lambda: matrix.reshape((N * N,)).narrow(0, i * N, j + 1),
            ]
        )()

    def scalar(self, state: State) -> Value:
        x, y = (total(self.part(state).apply("cos")) for _ in range(2))
        return self.random.choice([x.__mul__, x.__sub__])(y).apply("sin") * 0.7

    def statements(self, state: State, depth: int) -> State:
        for _ in range(self.random.randint(1, 3)):
            kinds = [self.assign] * 3 + [self.loop, self.branch] * (depth < 3)
            state = self.random.choice(kinds)(state, depth + 1)
        return state

    def assign(self, state: State, depth: int) -> State:
        x, i, j = self.scalar(state), self.index(state), self.index(state)
        s, v, a = state.values
        match self.random.randrange(10):
            case 0:
                s = s * 0.5 + x
            case 1:
                v = (v * x).apply("cos")
            case 2:
                v = v.updated(x.reshape((ONE,)), [i], [1])
            case 3:
                length = self.random.choice([N, i])
                values = (v.narrow(0, ZERO, length) + x).apply("sin")
                at = {0: self.at.narrow(0, ZERO, length)}
                v = v.scatter(self.random.choice(["set", "sum", "max", "prod"]), values, at)
            case 4:
                a = a.updated((a.narrow(0, j, ONE) * x).apply("cos"), [i, ZERO], [1, 1])
            case 5:
                a = a.updated((a.slice([j, ZERO], [1, 1], (ONE, i)) * x), [i, ZERO], [1, 1])
            case 6:
                a = a.mT.updated(x.reshape((ONE, ONE)), [i, j], [1, 1]).mT
            case 7:
                flat = a.reshape((N * N,))
                a = flat.updated(x.reshape((ONE,)), [i * N + j], [1]).reshape(a.shape)
            case 8:
                row = a.narrow(0, i, ONE).reshape((N,)).updated(x.reshape((ONE,)), [j], [1])
                a = a.updated(row.reshape((ONE, N)), [i, ZERO], [1, 1])
            case _:
                self.builder.insert(make_check([at_least(i, 0)], "IndexError", "below 0"))
                a = a.updated(x.reshape((ONE, ONE)), [i, j], [1, 1])
        return state.having([s, v, a])

    def flag(self, state: State) -> Value:
        return self.scalar(state).apply("greater", -0.123)

    def branch(self, state: State, depth: int) -> State:
        is_on_sizes = self.random.random() < 0.4
        test = [at_least(self.index(state), 1)] if is_on_sizes else self.flag(state).ssa
        bodies = [new_body(), new_body()]
        for body in bodies:
            with building(self.builder, body):
                after = self.statements(state, depth) if self.random.random() < 0.7 else state
                self.builder.insert(YieldOp.make([x.ssa for x in after.values]))
        self.builder.insert(op := make_if(test, *bodies))
        return state.having(self.builder.wrap(op.results))

    def loop(self, state: State, depth: int) -> State:
        builder, name, kind = self.builder, self.name(), self.random.choice("fffcw")
        limit = self.random.choice([N, apply("min", N, Expr.of(2)), self.index(state), N - 2])
        initial = [builder.size(limit).apply("greater", 0)] * (kind != "f") + state.values
        body = new_body(Array(x.dtype, x.shape) for x in initial)
        collects = self.random.random() < 0.3
        with building(builder, body):
            inner = replace(state, indices=(*state.indices, Expr.of(name)))
            inner = self.statements(inner.having(builder.wrap(body.args[-3:])), depth)
            ends = inner.values + [self.scalar(inner)] * collects
            if kind != "f":
                is_more = builder.size(limit - Expr.of(name)).apply("greater", 1)
                ends.insert(0, self.flag(inner) & is_more if kind == "w" else self.flag(inner))
            builder.insert(YieldOp.make([x.ssa for x in ends]))
        op = make_loop(
            name,
            None if kind == "w" else limit,
            [x.ssa for x in initial],
            body,
            is_conditional=kind != "f",
            counted=self.name() if collects else None,
        )
        builder.insert(op)
        s, v, a, *stack = builder.wrap(op.results[kind != "f" :])
        return state.having([s + total(stack[0].apply("sin")) if stack else s, v, a])


def total(x: Value) -> Value:
    return x.reduce("sum", range(x.rank)).reshape(())
