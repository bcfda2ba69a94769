"""Integer division by a number that a whole vector loop shares."""

from __future__ import annotations

from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, result_def, traits_def
from xdsl.traits import HasAncestor
from xdsl.utils.exceptions import VerifyException

from opc.dialects.attributes import Array, ArrayType, Flag, array_of
from opc.dialects.base import Op
from opc.dialects.kernel.structure import LaunchOp
from opc.runtime.types.dtypes import U64


@irdl_op_definition
class ReciprocalOp(Op):
    """What `kernel.divide` multiplies by, for that divisor."""

    name = "kernel.reciprocal"
    divisor = operand_def(ArrayType)
    result = result_def(ArrayType)
    traits = traits_def(HasAncestor(LaunchOp))

    def verify_(self) -> None:
        if not array_of(self.divisor).dtype.is_integer or array_of(self.result) != Array(U64):
            raise VerifyException("kernel.reciprocal takes an integer, and gives u64[]")


@irdl_op_definition
class DivideOp(Op):
    """As `graph.floor_divide`, or `graph.remainder`. Only the dividend differs between lanes."""

    name = "kernel.divide"
    dividend = operand_def(ArrayType)
    divisor = operand_def(ArrayType)
    reciprocal = operand_def(ArrayType)
    result = result_def(ArrayType)
    remainder = opt_prop_def(Flag)
    traits = traits_def(HasAncestor(LaunchOp))

    def verify_(self) -> None:
        source = self.reciprocal.owner
        if not (isinstance(source, ReciprocalOp) and source.divisor is self.divisor):
            raise VerifyException("kernel.divide needs the kernel.reciprocal of its divisor")
        if not self.dividend.type == self.divisor.type == self.result.type:
            raise VerifyException("kernel.divide takes and gives scalars of one dtype")


OPERATIONS = (ReciprocalOp, DivideOp)
