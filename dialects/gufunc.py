"""Calls of Python between kernels: a routine of NumPy's, or a user's function."""

from __future__ import annotations

import re
from abc import ABC
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, var_operand_def, var_result_def

from opc.dialects.attributes import Array, ArrayType, Ints, Text
from opc.dialects.base import Backward, Gradients, PureOp, Sizes, Stage
from opc.dialects.batch import Batch, Batched
from opc.dialects.elementwise import convert
from opc.dialects.expr import ONE, Expr
from opc.runtime import routines
from opc.runtime.errors import TraceError

if TYPE_CHECKING:
    from opc.dialects.builder import Value


@irdl_op_definition
class GufuncOp(PureOp):
    """An external kernel whose operands and results each have their own dtype and shape.

    With `core`, it works on that many last axes of each operand and result, and broadcasts along
    the others. To fusion it is a statement, which takes and leaves whole arrays in memory.
    """

    name = "graph.gufunc"
    args = var_operand_def(ArrayType)
    found = var_result_def(ArrayType)
    named = prop_def(Text)
    options = opt_prop_def(Ints)
    core = opt_prop_def(Ints)
    STAGES: ClassVar[tuple[Stage, ...]] = ("graph", "fused")

    @property
    def since(self) -> int:
        return 5

    @property
    def title(self) -> str:
        return routines.title(self.named.data)

    def check(self) -> None:
        self.expect(bool(self.operands and self.results), "it needs an operand and a result")
        is_name = re.fullmatch(r"\w+(\.\w+)?", self.named.data, re.ASCII)
        self.expect(bool(is_name), "it needs a name such as linalg.solve")
        if self.core:
            arrays, ranks = [*self.inputs, *self.arrays], self.core.data
            fits = all(0 <= rank <= x.rank for x, rank in zip(arrays, ranks, strict=False))
            self.expect(fits and len(ranks) == len(arrays), "core needs a rank for each array")

    def evaluate_all(
        self, sizes: Sizes, *operands: NDArray[Any], functions: routines.Functions = ()
    ) -> Sequence[NDArray[Any]]:
        given = [convert(x, array.dtype) for x, array in zip(operands, self.inputs, strict=True)]
        routine = routines.find(self.named.data, functions)
        return run_routine(
            routine, sizes, given, self.arrays, self.options.data if self.options else ()
        )

    def batched(self, at: Batch) -> Batched:
        if not self.core:
            return None
        ranks = self.core.data
        leading = self.arrays[-1].rank - ranks[-1]
        operands = [
            x.reshape((at.size, *(ONE,) * (leading + rank + 1 - x.rank), *x.shape[1:]))
            if is_mapped
            else x
            for x, is_mapped, rank in zip(at.operands, at.is_mapped, ranks, strict=False)
        ]
        return at.remake(self, operands)

    def gradients(self, at: Backward) -> Gradients:
        raise TraceError(f"{self.title} has no gradient; use opc.custom_vjp or opc.stop_gradient")


def run_routine(
    routine: routines.Routine,
    sizes: Sizes,
    operands: Sequence[NDArray[Any]],
    results: Iterable[Array],
    options: Iterable[int] = (),
) -> list[NDArray[Any]]:
    """At once, for the evaluator."""
    found = [np.empty([n.evaluate(sizes) for n in x.shape], x.dtype.numpy) for x in results]
    routine(*operands, *found, *options)
    return found


def call_routine(
    routine: routines.Routine,
    operands: Sequence[Value],
    results: Iterable[Array],
    options: Iterable[int] = (),
) -> list[Value]:
    """`routine` is a function in `runtime/routines/`."""
    name, numbers = routines.name_of(routine), tuple(map(int, options)) or None
    return operands[0].builder.make_all(GufuncOp, operands, results, named=name, options=numbers)


class Delegating(PureOp, ABC):
    """An operation that leaves its work to NumPy under `jit` on the CPU, where that is faster."""

    NEEDS_NUMPY: ClassVar[str] = ""
    """If there is no other way to compute it: the name by which other targets refuse it."""

    def delegated(
        self, operands: Sequence[Value], likely: Callable[[Expr], int]
    ) -> Sequence[Value] | None:
        """Its results by way of `call_routine`; or None, where opc's own are the better."""
        raise NotImplementedError


OPERATIONS = (GufuncOp,)
