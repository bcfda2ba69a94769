"""`opc.get_kernel`: an operator as a kernel that writes into `out`."""

from __future__ import annotations

import functools
from typing import Any

from opc.compiler.api.extend.functions import Function
from opc.compiler.api.jit import Jitted
from opc.compiler.frontends.python.operations import arithmetic
from opc.compiler.frontends.python.recording import record
from opc.dialects import custom
from opc.runtime import targets
from opc.runtime.errors import DeviceError, DTypeError
from opc.runtime.targets import Target
from opc.runtime.types import dtypes, plugins, registry
from opc.runtime.types.dtypes import F64, DType
from opc.runtime.types.registry import Implementation, Key


def get_kernel(name: str, dtype: Any, device: str = "cpu") -> Function | None:
    """`kernel(a, b, out)` for arrays of any strides, or None. It is compiled on first use."""
    target = target_of(device)
    try:
        operand = dtypes.dtype_info(dtype)
    except DTypeError:
        return None
    found = plugins.look_up(lambda: implementation(str(name), operand, target.device))
    return _kernel(name, operand, target) if found else None


def implementation(name: str, dtype: DType, device: str) -> Implementation | None:
    """What serves the operator there. NumPy divides integers too, by converting them."""
    if name == "divide" and dtype.is_integer and not registry.find(Key(name, dtype, None, device)):
        return Implementation(F64)
    key = Key(name, dtype, None, device)
    return registry.find(key) or registry.find(custom.widened(key))


@functools.cache
def _kernel(name: str, dtype: DType, target: Target) -> Function:
    def run(*arrays: Any) -> None:
        *inputs, out = arrays
        floors = name == "divide" and dtype.is_integer and out.dtype == dtype.numpy
        result = record(arithmetic.apply_named, "floor_divide" if floors else name, *inputs)
        if any(x.dtype != dtype.numpy for x in inputs) or out.dtype != result.dtype:
            raise DTypeError(
                f"the kernel {name} takes {dtype} and gives {result.value.dtype}, not "
                f"{', '.join(str(x.value.dtype) for x in arrays)}; convert with astype"
            )
        out[...] = result

    run.__name__ = name
    jitted = Jitted(run, target, frozenset(), warns=False)

    def kernel(*arrays: Any) -> Any:
        count = registry.operators[name].arity + 1
        if len(arrays) != count or not all(hasattr(x, "dtype") for x in arrays):
            raise DTypeError(f"the kernel {name} takes {count} arrays: its operands, and then out")
        jitted(*arrays)
        return arrays[-1]

    kernel.__name__ = kernel.__qualname__ = name
    return kernel


def target_of(name: str) -> Target:
    try:
        return targets.parse(name)
    except DeviceError:
        choices = ", ".join(registry.DEVICES)
        raise DeviceError(f"there is no device {name!r}; choose one of {choices}") from None
