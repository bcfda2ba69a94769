"""The indices at which a mask is true. `x[mask]` is a gather at those."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.irdl import irdl_op_definition, operand_def

from opc.dialects.attributes import ArrayType
from opc.dialects.base import ArrayOp, Sizes
from opc.runtime.types.dtypes import BOOL, I64


@irdl_op_definition
class NonzeroOp(ArrayOp):
    """As many of the indices as the result has room for, and then zeros.

    To get them all, bind their count, and give the result that length.
    """

    name = "graph.nonzero"

    mask = operand_def(ArrayType)

    @property
    def since(self) -> int:
        return 5

    def check(self) -> None:
        (mask,), indices = self.inputs, self.array
        self.expect(mask.dtype is BOOL and mask.rank == 1, "it takes a vector of bool")
        self.expect(indices.dtype is I64 and indices.rank == 1, "it gives a vector of i64")

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        indices = np.zeros(self.concrete_shape(sizes), np.int64)
        found = np.flatnonzero(operands[0])[: len(indices)]
        indices[: len(found)] = found
        return indices


OPERATIONS = (NonzeroOp,)
