"""A Fourier transform on a CPU, which a template computes."""

from __future__ import annotations

from abc import ABC

from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, traits_def, var_operand_def
from xdsl.traits import HasAncestor
from xdsl.utils.exceptions import VerifyException

from opc.dialects.attributes import ArrayType, Exprs, Flag, Int, Number, Size
from opc.dialects.base import Op
from opc.dialects.kernel.memory import ViewOp
from opc.dialects.kernel.structure import LaunchOp


class _OnViews(Op, ABC):
    """It writes the last view, and computes in vectors of `lanes` numbers of type `part`.

    Without `any_length`, the length has no large prime factor.
    """

    args = var_operand_def(ArrayType)
    part = opt_prop_def(ArrayType)
    lanes = opt_prop_def(Int)
    any_length = opt_prop_def(Flag)
    traits = traits_def(HasAncestor(LaunchOp))

    @property
    def views(self) -> list[ViewOp]:
        return [view.owner for view in self.args if isinstance(view.owner, ViewOp)]

    def _expect_views(self, count: int) -> None:
        if not len(self.views) == len(self.args) == count:
            raise VerifyException(f"{self.name} takes {count} kernel.views")


@irdl_op_definition
class FftPlanOp(_OnViews):
    """Fills the tables for a length. Its first view is scratch, if it is for `any_length`.

    A row of at most `short` elements is to take one lane, and a longer one all of them.
    """

    name = "kernel.fft_plan"
    length = prop_def(Size)
    short = prop_def(Int)

    def verify_(self) -> None:
        self._expect_views(2 if self.any_length else 1)


@irdl_op_definition
class FftOp(_OnViews):
    """As `graph.fft`, from one view to another.

    Once it has `lanes`, those are matrices, and two more come first: its tables, and scratch.
    With `half [h, k, n]`, it does share `k` of `n` of one row's half `h`. Scratch joins the two.
    """

    name = "kernel.fft"
    axis = prop_def(Int)
    inverse = opt_prop_def(Flag)
    power = prop_def(Number)
    half = opt_prop_def(Exprs)

    def verify_(self) -> None:
        self._expect_views(4 if self.lanes else 2)


OPERATIONS = (FftPlanOp, FftOp)
