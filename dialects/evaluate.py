"""Runs a `graph` or `fused` module in NumPy. It is the oracle that passes are tested against."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.backward import VjpOp, expand_vjps
from opc.dialects.base import ArrayOp, PureOp, Sizes
from opc.dialects.custom import needs
from opc.dialects.elementwise import convert, working_dtype
from opc.dialects.expr import Condition, equal
from opc.dialects.function import FusionOp, GuardOp, GuardScalarOp, functions
from opc.dialects.signature import MEASURED, Measurement, Parameter, bindings, measurements
from opc.dialects.sources import ConstantOp, resources
from opc.runtime.errors import DTypeError, ShapeError

Visitor = Callable[[ArrayOp, Sizes, Sequence[NDArray[Any]], NDArray[Any]], None]
Runner = Callable[[ArrayOp, Sizes, Sequence[NDArray[Any]]], NDArray[Any]]


def evaluate(
    module: ModuleOp,
    *arguments: Any,
    visit: Visitor | None = None,
    run_custom: Runner | None = None,
) -> list[NDArray[Any]]:
    """The results, and then the new values of updated arguments, which it leaves as they are.

    `visit` is shown each operation that computes one array, with its operands and its result.
    `run_custom` computes those that are a user's own.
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
    sizes = bind(parameters, arrays)
    stored = resources(module)
    uses = Counter(operand for op in func.walk() for operand in op.operands)
    values: dict[SSAValue, NDArray[Any]] = {}

    def define(value: SSAValue, array: NDArray[Any]) -> None:
        values[value] = np.asarray(array, working_dtype(array_of(value).dtype).numpy)

    def run(block: Block) -> list[NDArray[Any]]:
        for op in block.ops:
            operands = [values[operand] for operand in op.operands]
            uses.subtract(op.operands)
            for finished in {operand for operand in op.operands if not uses[operand]}:
                del values[finished]
            if isinstance(op, GuardOp):
                _require(op.that.data, sizes)
            elif isinstance(op, GuardScalarOp) and not op.holds(float(operands[0])):
                raise ShapeError(f"the guard on {op.scalar.name_hint} does not hold")
            elif isinstance(op, ConstantOp):
                define(op.result, stored[op.key.data].numpy())
            elif run_custom is None and (key := needs(op)):
                raise DTypeError(f"{key} is a user's own, and has no meaning in NumPy")
            elif isinstance(op, PureOp):
                _require(list(op.requirements()), sizes)
                if run_custom and isinstance(op, ArrayOp) and needs(op):
                    define(op.result, run_custom(op, sizes, operands))
                else:
                    for pair in zip(op.results, op.evaluate_all(sizes, *operands), strict=True):
                        define(*pair)
                if visit and isinstance(op, ArrayOp):
                    visit(op, sizes, operands, values[op.result])
            elif isinstance(op, FusionOp):
                values.update(zip(op.results, run(op.block), strict=True))
        return operands

    for argument, array in zip(func.block.args, arrays, strict=True):
        define(argument, array)
    with np.errstate(all="ignore"):
        results = run(func.block)
    return [convert(x, out.array.dtype) for x, out in zip(results, func.outputs(), strict=True)]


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
