"""Reads the fake tensors and symbolic sizes that PyTorch has put on a graph's nodes."""

from __future__ import annotations

import functools
import operator
import re
from typing import Any

import sympy
import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx import GraphModule, Node
from torch.utils._sympy import functions as symbolic

import opc.compiler
from opc.dialects.attributes import Array
from opc.dialects.expr import (
    ONE,
    ZERO,
    Condition,
    Expr,
    Shape,
    apply,
    at_least,
    dense_strides,
    equal,
    product,
)
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import DType

DTYPES: dict[torch.dtype, DType] = {getattr(torch, d.long_name): d for d in dtypes.REAL}

_LIBRARIES = tuple(f"{folder}/" for folder in (*torch.__path__, *opc.compiler.__path__))
_FRAME = re.compile(r'File "(.*)", line (\d+)')


class Unsupported(Exception):
    """Says why an operator is left to PyTorch."""


def fake(node: Node) -> Any:
    """A tensor with no data, a size, a tuple of such, or None."""
    return node.meta.get("val")


def source_of(node: Node) -> tuple[str, int] | None:
    """The innermost file and line outside PyTorch and opc that made a node, or its forward node."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    outside = [frame for frame in frames if not frame[0].startswith(_LIBRARIES)]
    return next(((file, int(line)) for file, line in reversed(outside or frames)), None)


def attribute(node: Node) -> Any:
    """What a `get_attr` node reads: a constant tensor, or the body of a loop or a branch."""
    if node.op != "get_attr":
        return None
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def is_body(node: Node) -> bool:
    return isinstance(attribute(node), GraphModule)


def tensors_of(node: Node) -> list[torch.Tensor]:
    values = value if isinstance(value := fake(node), tuple | list) else [value]
    return [x for x in values if isinstance(x, torch.Tensor)]


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in DTYPES:
        raise Unsupported(f"the backend takes no {dtype}")
    return DTYPES[dtype]


def array_of(tensor: object) -> Array:
    if not isinstance(tensor, torch.Tensor):
        raise Unsupported("it gives a number, and not a tensor")
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_neg():
        raise Unsupported("it has a tensor that is not plain strided memory")
    if tensor.device.type not in ("cpu", "cuda"):
        raise Unsupported(f"opc does not run on {tensor.device.type}")
    # PyTorch may have let such a size broadcast, which a symbolic size never does in opc.
    if any(hint(size) == 1 and expression(size) != 1 for size in tensor.shape):
        raise Unsupported("a size that varies is 1 in this call")
    return Array(dtype_of(tensor.dtype), tuple(map(expression, tensor.shape)))


def is_hinted(size: int | torch.SymInt | torch.SymBool) -> bool:
    """Whether it follows from the inputs' sizes, and not from data."""
    return isinstance(size, int) or size.node.has_hint()


def hint(size: int | torch.SymInt) -> int:
    """Its value in the call that is being compiled."""
    value = size if isinstance(size, int) else size.node.hint
    if value is None:
        raise Unsupported("a size depends on data")
    return int(value)


def expression(size: int | torch.SymInt) -> Expr:
    hint(size)
    return Expr.of(size) if isinstance(size, int) else _from_sympy(size.node.expr)


@functools.lru_cache(4096)
def _from_sympy(size: sympy.Expr) -> Expr:
    if size.is_Integer:
        return Expr.of(int(size))
    if size.is_Symbol and size.is_integer:
        return Expr.of(size.name)
    match size, [_from_sympy(arg) for arg in size.args]:
        case sympy.Add(), terms:
            return sum(terms, ZERO)
        case sympy.Mul(), factors:
            return product(factors)
        case sympy.Pow(), [base, power] if power.is_constant and power.offset > 0:
            return product([base] * power.offset)
        case symbolic.FloorDiv(), [a, b]:
            return a // b
        case symbolic.Mod() | symbolic.PythonMod() | sympy.Mod(), [a, b]:
            return a % b
        case symbolic.Max() | sympy.Max(), args:
            return apply("max", *args)
        case symbolic.Min() | sympy.Min(), args:
            return apply("min", *args)
    raise Unsupported(f"opc has no size like {size}")


def condition(test: torch.SymBool) -> Condition:
    if not is_hinted(test):
        raise Unsupported("a size depends on data")
    if not isinstance(relation := test.node.expr, sympy.Rel):
        raise Unsupported(f"opc has no condition like {relation}")
    left, right = map(_from_sympy, relation.args)
    return {
        "==": equal(left, right),
        "!=": equal(left, right).negated(),
        ">=": at_least(left, right),
        ">": at_least(left, right + 1),
        "<=": at_least(right, left),
        "<": at_least(right, left + 1),
    }[relation.rel_op]


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it is all of its storage, in some order of its axes."""
    return is_non_overlapping_and_dense_or_false(tensor) and hint(tensor.storage_offset()) == 0


def memory_order(tensor: torch.Tensor) -> tuple[int, ...]:
    """Its axes, outermost first. Those of size 1 go where they get the stride that they have."""
    keys = [
        (-hint(stride), hint(size) == 1, axis)
        for axis, (size, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True))
    ]
    return tuple(axis for *_, axis in sorted(keys))


def inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))


def layout_of(tensor: torch.Tensor, *, packed: bool = False) -> Shape | None:
    """Its strides in bytes, or None for C order. With `packed`, any gaps and repeats are gone."""
    array = array_of(tensor)
    if packed:
        order = memory_order(tensor)
        outermost_first = dense_strides(tuple(array.shape[k] for k in order), array.dtype.size)
        strides = [outermost_first[k] for k in inverse(order)]
    else:
        strides = [expression(stride) * array.dtype.size for stride in tensor.stride()]
    found, usual = (
        tuple(ZERO if size == ONE else step for size, step in zip(array.shape, steps, strict=True))
        for steps in (strides, dense_strides(array.shape, array.dtype.size))
    )
    return None if found == usual or array.size == 0 else found
