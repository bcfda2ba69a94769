"""Runs a `graph` or `fused` module in NumPy. It is the oracle that passes are tested against."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.backward import VjpOp, expand_vjps
from opc.dialects.base import ArrayOp, Op, PureOp, Sizes
from opc.dialects.control import BindOp, IfOp, LoopOp, RaiseOp, yielded
from opc.dialects.custom import needs
from opc.dialects.elementwise import convert, working_dtype
from opc.dialects.expr import Condition, at_least, equal
from opc.dialects.function import FusionOp, GuardOp, GuardScalarOp, functions
from opc.dialects.gufunc import GufuncOp
from opc.dialects.signature import MEASURED, Measurement, Parameter, bindings, measurements
from opc.dialects.sources import ConstantOp, resources
from opc.runtime.errors import DTypeError, ShapeError, by_name
from opc.runtime.routines import Functions

Visitor = Callable[[OpResult, Sizes, Sequence[NDArray[Any]], NDArray[Any]], None]
Runner = Callable[[ArrayOp, Sizes, Sequence[NDArray[Any]]], NDArray[Any]]
Follower = Callable[[Sequence[SSAValue], Sequence[SSAValue]], None]


def evaluate(
    module: ModuleOp,
    *arguments: Any,
    visit: Visitor | None = None,
    run_custom: Runner | None = None,
    follow: Follower = lambda *_: None,
    externals: Functions = (),
) -> list[NDArray[Any]]:
    """The results, and then the new values of updated arguments, which it leaves as they are.

    `visit` is shown each value that is computed, with the operands' elements and its own.
    `run_custom` computes those that are a user's own. `follow` is told whenever a loop or a branch
    gives some values the contents of others, or adds those to them as rows.
    """
    if any(isinstance(op, VjpOp) for op in module.walk()):
        module = module.clone()
        expand_vjps(*functions(module))
    (func,) = functions(module)
    parameters = func.parameters.data
    arrays = [
        np.asarray(argument, parameter.array.dtype.numpy if parameter.weak else None)
        for argument, parameter in zip(arguments, parameters, strict=True)
    ]
    machine = _Evaluator(module, dict(bind(parameters, arrays)), visit, run_custom, follow)
    machine.externals = externals
    machine.define(func.block.args, arrays)
    with np.errstate(all="ignore"):
        return machine.run(func.block)


class _Evaluator:
    def __init__(
        self,
        module: ModuleOp,
        sizes: dict[str, int],
        visit: Visitor | None,
        run_custom: Runner | None,
        follow: Follower,
    ) -> None:
        (func,) = functions(module)
        self.sizes, self.visit, self.run_custom, self.follow = sizes, visit, run_custom, follow
        self.stored = resources(module)
        self.externals: Functions = ()
        self.values: dict[SSAValue, NDArray[Any]] = {}
        last = {x: op for op in func.block.ops for inner in op.walk() for x in inner.operands}
        self.finished: dict[Operation, list[SSAValue]] = defaultdict(list)
        """The values that nothing uses after each of the function's own operations."""
        for value, op in last.items():
            self.finished[op].append(value)

    def define(self, values: Sequence[SSAValue], arrays: Sequence[NDArray[Any]]) -> None:
        for value, array in zip(values, arrays, strict=True):
            self.values[value] = np.asarray(array, working_dtype(array_of(value).dtype).numpy)

    def run(self, block: Block) -> list[NDArray[Any]]:
        """What it ends by yielding or returning, as memory would hold that."""
        *ops, last = block.ops
        for op in ops:
            assert isinstance(op, Op)
            _require(list(op.requirements()), self.sizes)
            self.define(op.results, self._results(op, [self.values[x] for x in op.operands]))
            if self.visit and isinstance(op, ArrayOp | GufuncOp) and not isinstance(op, ConstantOp):
                operands = [self.values[x] for x in op.operands]
                for result in op.results:
                    self.visit(result, self.sizes, operands, self.values[result])
            for value in self.finished.get(op, ()):
                self.values.pop(value, None)
        return self._rounded(last.operands)

    def _rounded(self, values: Sequence[SSAValue]) -> list[NDArray[Any]]:
        return [convert(self.values[x], array_of(x).dtype) for x in values]

    def _results(self, op: Op, operands: list[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        sizes = self.sizes
        match op:
            case GuardOp():
                _require(op.that.data, sizes)
            case GuardScalarOp() if not op.holds(operands[0].item()):
                raise ShapeError(f"the guard on {op.scalar.name_hint} does not hold")
            case ConstantOp():
                return [self.stored[op.key.data].numpy()]
            case ArrayOp() if key := needs(op):
                if self.run_custom is None:
                    raise DTypeError(f"{key} is a user's own, and has no meaning in NumPy")
                return [self.run_custom(op, sizes, operands)]
            case GufuncOp():
                return op.evaluate_all(sizes, *operands, functions=self.externals)
            case PureOp():
                return op.evaluate_all(sizes, *operands)
            case FusionOp():
                return self.run(op.block)
            case LoopOp():
                return self._loop(op)
            case IfOp():
                is_taken = all(c.holds(sizes) for c in op.that.data) if op.that else operands[0]
                chosen = self.run(body := op.yes.block if is_taken else op.no.block)
                self.follow(op.chosen, yielded(body))
                return chosen
            case BindOp():
                value = int(operands[0])
                most = op.clamp.data.evaluate(sizes) if op.clamp else None
                sizes[op.named.data] = value if most is None else min(max(value, 0), most)
            case RaiseOp():
                raise by_name(op.error.data, op.message.data if op.message else "")
        return []

    def _loop(self, op: LoopOp) -> list[NDArray[Any]]:
        state, rows = self._rounded(op.initial), list[list[NDArray[Any]]]()
        limit = math.inf if op.limit is None else op.limit.evaluate(self.sizes)
        self.follow(op.carried, op.initial)
        while len(rows) < limit and (not op.is_conditional or state[0]):
            self.sizes[op.index.data] = len(rows)
            self.define(op.carried, state)
            found = self.run(op.block)
            state = found[: len(state)]
            rows.append(found[len(state) :])
            self.follow([*op.carried, *op.final[len(state) :]], yielded(op.block))
        self.follow(op.final[: len(state)], op.carried)
        if op.counted:
            self.sizes[op.counted.data] = len(rows)
        for k, array in enumerate(map(array_of, op.final[len(state) :])):
            _require([at_least(size, 0) for size in array.shape], self.sizes)
            shape = [size.evaluate(self.sizes) for size in array.shape]
            state.append(np.array([row[k] for row in rows], array.dtype.numpy).reshape(shape))
        return state


def bind(parameters: Sequence[Parameter], arrays: Sequence[NDArray[Any]]) -> Sizes:
    """The value that these arguments give to each name."""

    def measure(source: Measurement) -> int:
        array = arrays[source.position]
        return int(array if source.of == "value" else getattr(array, source.of)[source.axis])

    for parameter, array in zip(parameters, arrays, strict=True):
        if (array.dtype, array.ndim) != (parameter.array.dtype.numpy, parameter.array.rank):
            raise DTypeError(f"{parameter.name} must be {parameter.array}")
    sizes: dict[str, int] = {}
    for binding in bindings(parameters):
        sizes[binding.name] = binding.value.evaluate(sizes | {MEASURED: measure(binding.source)})
    shapes = [source for source in measurements(parameters) if source.of == "shape"]
    _require([equal(measure(source), source.expected) for source in shapes], sizes)
    return sizes


def _require(conditions: Sequence[Condition], sizes: Sizes) -> None:
    for condition in conditions:
        if not condition.holds(sizes):
            raise ShapeError(f"{condition} does not hold for {dict(sizes)}")
