"""Finds the operation that each NaN and infinity in a call comes from, for `check_numerics`.

This runs only after a check has failed. The fused graph is then evaluated in NumPy, and beside each
element goes its blame: a code that is 0 if the element is finite. Codes move with the elements, so
what `where` or a slice discards is never blamed. Where several meet, the greatest goes on. From its
highest bits down, a code holds:

- whether the element is a NaN;
- its cause: made by an operation, given in an input, or a mask that the program spells out;
- the operation, so that earlier ones are greater;
- which of that operation's elements it was.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue

from opc.compiler.reports.kernel_info import buffer_names, inside, line_of
from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp, Sizes, statements
from opc.dialects.builder import Builder
from opc.dialects.control import LoopOp
from opc.dialects.custom import CallOp, CustomOp, bodies
from opc.dialects.elementwise import PointwiseOp, WhereOp
from opc.dialects.evaluate import evaluate
from opc.dialects.expr import Expr
from opc.dialects.function import FuncOp, ReturnOp, functions
from opc.dialects.gufunc import GufuncOp
from opc.dialects.indexed import GatherOp, ScatterOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import ReduceOp, ScanOp
from opc.dialects.signature import Parameter
from opc.dialects.sources import FullOp
from opc.dialects.views import ConcatOp, UpdateSliceOp, ViewOp
from opc.passes.base import map_expressions
from opc.runtime.observe.contents import not_finite
from opc.runtime.observe.numerics import Cause
from opc.runtime.routines import Functions

Codes = NDArray[np.int64]

_NAN, _CAUSE, _OPERATION = 1 << 62, 1 << 60, 1 << 36
_MASK, _GIVEN, _MADE = 1 * _CAUSE, 2 * _CAUSE, 3 * _CAUSE

_LOOP_BUDGET, _ELEMENTS = 50_000, 500
"""The operations to evaluate in loops: about two seconds. That many elements count as one more."""

Compile = Callable[[ModuleOp], Callable[..., Any]]


class _TooLongError(Exception):
    pass


class Blame:
    def __init__(
        self, module: ModuleOp, inputs: Sequence[Any], compile_: Compile, externals: Functions = ()
    ) -> None:
        """The module is at stage `fused`."""
        (func,) = functions(module)
        self._values = {name: inside(value) for value, name in buffer_names(func).items()}
        for output, value in zip(func.outputs(), func.returns.operands, strict=True):
            self._values[output.name] = inside(value)
        loops = (op for op in statements(func.block) if isinstance(op, LoopOp))
        self._in_loops, self._spent = {x for loop in loops for x in loop.walk()}, 0
        self._blame: dict[SSAValue, Codes] = {}
        self._culprits: dict[int, tuple[OpResult, list[NDArray[Any]]]] = {}
        """With the result and any operands of each element that it is blamed for."""
        run_custom = functools.partial(_run_alone, compile_)
        self.is_whole = True
        try:
            evaluate(
                module,
                *inputs,
                visit=self._visit,
                run_custom=run_custom,
                follow=self._follow,
                externals=externals,
            )
        except _TooLongError:
            self.is_whole = False

    def find(self, buffer: str, suspects: NDArray[np.bool_], *, masks: bool) -> Cause | None:
        known = self._blame.get(self._values[buffer], 0)
        if not self.is_whole:
            known = max(self._culprits, default=0) * _OPERATION
        blame = np.where(suspects, known, 0) % _NAN
        blame = np.where((blame >= _MADE) | (masks & (blame < _GIVEN)), blame, 0)
        if not blame.any():
            return None
        index = tuple(map(int, np.unravel_index((blame // _OPERATION).argmax(), blame.shape)))
        key, element = divmod(int(blame[index]), _OPERATION)
        value, examples = self._culprits[key]
        op = value.op
        result, *operands = (str(example[element]) for example in examples)
        name = op.kind.data if isinstance(op, ReduceOp | ScanOp | ScatterOp) else op.name
        name = (
            op.named.data
            if isinstance(op, CustomOp | CallOp | GufuncOp)
            else name.removeprefix("graph.")
        )
        if isinstance(op, FullOp | WhereOp):
            detail = f"the program's own {result} reaches a result through {name}"
        elif operands:
            to = f" to {array_of(value).dtype}" * (name == "cast")
            detail = f"{name}({', '.join(operands)}){to} gave {result}"
        else:
            detail = f"{name} gave {result}"
        return Cause(index, name, line_of(value), detail)

    def explained(self, buffer: str) -> NDArray[np.bool_]:
        return np.asarray(self._blame.get(self._values[buffer], 0), bool)

    def _visit(
        self, value: OpResult, sizes: Sizes, operands: Sequence[NDArray[Any]], result: NDArray[Any]
    ) -> None:
        if (op := value.op) in self._in_loops:
            self._spent += 1 + max(x.size for x in (result, *operands)) // _ELEMENTS
            if self._spent > _LOOP_BUDGET:
                raise _TooLongError
        if not (is_bad := not_finite(result)).any():
            self._blame.pop(value, None)  # That of an earlier iteration.
            return
        given = [self._of(*pair) for pair in zip(op.operands, operands, strict=True)]
        carried = _carried(op, sizes, operands, given)
        blame = np.where(is_bad, carried, 0) % _NAN
        is_nan, is_mask = not_finite(result, only_nan=True), (blame > 0) & (blame < _GIVEN)
        cause, is_new = _MADE, is_bad & (blame == 0)
        if isinstance(op, FullOp | WhereOp):  # A constant may be shared, so `where` says more.
            cause, is_new = _MASK, is_new | is_mask
        else:  # A mask is meant to be infinite, but to make a NaN of it is a fault.
            is_new |= is_mask & is_nan & (carried < _NAN)
        if is_new.any():
            key = (cause + _CAUSE) // _OPERATION - 1 - len(self._culprits)
            shown = operands if isinstance(op, PointwiseOp) else ()
            examples = [np.broadcast_to(x, result.shape)[is_new] for x in (result, *shown)]
            self._culprits[key] = value, examples
            blame = np.array(blame)
            blame[is_new] = key * _OPERATION + np.arange(len(examples[0]))
        self._blame[value] = np.asarray(blame + is_nan * _NAN)

    def _follow(self, targets: Sequence[SSAValue], sources: Sequence[SSAValue]) -> None:
        """A loop's stack has one row of codes, with the greatest of all its rows'."""
        found = [self._blame.get(inside(source)) for source in sources]
        for target, source, blame in zip(targets, sources, found, strict=True):
            if array_of(target).rank == array_of(source).rank:
                self._blame.pop(target, None)
            elif (
                blame is not None and (rows := self._blame.get(target, blame)).shape == blame.shape
            ):
                blame = np.maximum(rows, blame)
            if blame is not None:
                self._blame[target] = blame

    def _of(self, value: SSAValue, array: NDArray[Any]) -> Codes:
        """What no operation is blamed for came in an argument or a constant."""
        if (known := self._blame.get(inside(value))) is not None:
            return known if known.shape == array.shape else np.where(not_finite(array), known, 0)
        return np.asarray(not_finite(array) * _GIVEN + not_finite(array, only_nan=True) * _NAN)


def _run_alone(
    compile_: Compile, op: ArrayOp, sizes: Sizes, operands: Sequence[NDArray[Any]]
) -> Any:
    """NumPy has no meaning for a user's body or kernel, so it runs as a program of its own."""
    arrays = [np.asarray(x, t.dtype.numpy, "C") for x, t in zip(operands, op.inputs, strict=True)]
    func = FuncOp.declare("alone", [Parameter(f"x{k}", t) for k, t in enumerate(op.inputs)])
    builder = Builder(func.block)
    builder.insert(ReturnOp.make([builder.remake(op, builder.wrap(func.block.args), op.array).ssa]))
    map_expressions(func, lambda size: Expr.of(size.evaluate(sizes)))
    module = ModuleOp([*(body.clone() for body in bodies(op).values()), func])
    return compile_(module)(*arrays)


def _carried(
    op: Operation, sizes: Sizes, operands: Sequence[NDArray[Any]], blames: Sequence[Codes]
) -> Any:
    """For each element of the result, the greatest blame among those that it is computed from."""
    match op:
        case WhereOp():
            return np.where(operands[0], blames[1], blames[2])
        case PointwiseOp():
            return functools.reduce(np.maximum, blames)
        case ViewOp() | ConcatOp() | UpdateSliceOp():
            return op.evaluate(sizes, *blames)
        case GatherOp():
            return op.evaluate(sizes, blames[0], *operands[1:])
        case ScatterOp() if op.kind.data == "set":
            return op.evaluate(sizes, *blames[:2], *operands[2:])
        case ScatterOp():
            np.maximum.at(table := blames[0].copy(), op.numpy_index(sizes, operands), blames[1])
            return table
        case MatmulOp():
            rows, columns = (blames[k].max(-1 - k, keepdims=True, initial=0) for k in (0, 1))
            return np.maximum(rows, columns)
        case ScanOp():
            return np.maximum.accumulate(blames[0], op.axis.data)
        case ReduceOp() if op.run:
            axis = op.axes.data[0]
            return np.maximum.reduceat(blames[0], range(0, blames[0].shape[axis], op.run), axis)
        case ReduceOp():
            return blames[0].max(op.axes.data, keepdims=True, initial=0)
    return max((blame.max(initial=0) for blame in blames), default=0)
