"""When two kernels do the same work on different memory, as the layers of a model do."""

from __future__ import annotations

from collections.abc import Hashable

from xdsl.ir import BlockArgument, SSAValue

from opc.dialects.function import FuncOp
from opc.dialects.kernel import LaunchOp, RaiseOp


def structural_key(launch: LaunchOp) -> Hashable:
    """Equal for launches that differ at most in their buffers, titles and source lines."""
    numbers: dict[SSAValue, int] = {}
    parts: list[Hashable] = [launch.threads]
    for op in launch.block.walk():
        for value in op.operands:
            if value not in numbers:
                numbers[value] = len(numbers)
                parts.append((value.type, _is_number(value)))
        for value in op.results:
            numbers[value] = len(numbers)
            parts.append(value.type)
        # With the ends of the blocks, the order of a walk gives the nesting.
        shape = op.next_op is None, *(not region.block.ops for region in op.regions)
        operands = tuple(numbers[value] for value in op.operands)
        parts += [op.location] * isinstance(op, RaiseOp)  # Its message names its line.
        parts.append((type(op), shape, operands, *op.properties.items()))
    return tuple(parts)


def _is_number(value: SSAValue) -> bool:
    """A GPU's kernel is passed a Python number itself, and not its address."""
    if not isinstance(value, BlockArgument):
        return False
    func = value.block.parent_op()
    assert isinstance(func, FuncOp)
    return bool(func.parameters.data[value.index].weak)
