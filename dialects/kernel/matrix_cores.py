"""Matmuls that the lanes of a GPU share."""

from __future__ import annotations

from abc import ABC

from xdsl.irdl import irdl_op_definition, traits_def, var_operand_def
from xdsl.traits import HasAncestor
from xdsl.utils.exceptions import VerifyException

from opc.dialects.attributes import ArrayType
from opc.dialects.base import Op
from opc.dialects.kernel.calls import views_of
from opc.dialects.kernel.memory import ViewOp, is_shared
from opc.dialects.kernel.structure import LaunchOp

TILE = 16
"""The rows, the columns and the terms that a warp multiplies at once."""

PANEL = 64
"""The elements in a line of a factor of `kernel.group_matmul`."""


class MatrixCoreOp(Op, ABC):
    """Has a GPU's lanes add terms to the sums that they hold between them.

    The views are the left factor, the right one and the sums. A factor is `[row or column, term]`
    in shared memory. The sums are in the lane's own scratch, as `[row, column]` of those that it
    holds, and so may the left factor be.
    """

    views = var_operand_def(ArrayType)
    traits = traits_def(HasAncestor(LaunchOp))

    @property
    def matrices(self) -> list[ViewOp]:
        return views_of(self)

    @property
    def owns_left(self) -> bool:
        return not is_shared(self.matrices[0].buffer)

    def verify_(self) -> None:
        if len(self.views) != 3 or [len(view.shape) for view in views_of(self)] != [2, 2, 2]:
            raise VerifyException(f"{self.name} takes three kernel.views of matrices")


@irdl_op_definition
class WarpMatmulOp(MatrixCoreOp):
    """A warp takes one tile of terms. Factors of 16 bits go to matrix cores."""

    name = "kernel.warp_matmul"


@irdl_op_definition
class GroupMatmulOp(MatrixCoreOp):
    """Four warps take any number of tiles of terms, for a tile of rows each and the same columns.

    A factor in shared memory is in swizzled panels, which are `PANEL` elements wide along its
    contiguous axis and lie end to end. The strides of its view are those within a panel.
    """

    name = "kernel.group_matmul"


@irdl_op_definition
class PairSumsOp(Op):
    """Neighbouring lanes trade sums of matrix cores, so that each has runs of 4 columns for 2.

    Of each two runs in the view, the even lane gets both lanes' first, and the odd one the second.
    """

    name = "kernel.pair_sums"
    views = var_operand_def(ArrayType)
    traits = traits_def(HasAncestor(LaunchOp))

    @property
    def sums(self) -> ViewOp:
        return views_of(self)[0]
