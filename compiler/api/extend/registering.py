"""`opc.register_op`, `opc.define_op` and `opc.register_kernel`."""

from __future__ import annotations

import ctypes
import itertools
from typing import Any

import numpy as np

from opc.compiler.api.extend.functions import Function, function_for
from opc.compiler.api.extend.lookup import target_of
from opc.compiler.api.functions.elementwise import astype
from opc.compiler.frontends.python.locations import user_frame
from opc.dialects.operators import OPERATORS
from opc.runtime.errors import DTypeError
from opc.runtime.system import signatures
from opc.runtime.types import c_text, dtypes, plugins, records, registry
from opc.runtime.types.dtypes import F32, DType
from opc.runtime.types.registry import Implementation, Key, Operator


def register_op(
    name: str,
    dtype: Any,
    body: str,
    *,
    identity: Any = None,
    result: Any = None,
    replace: bool = False,
) -> None:
    """Gives an operator a C body for one dtype, which fused kernels inline on every device.

    The body reads `a`, `b` and so on, and assigns to `out`. That has the dtype `result`, which a
    `"cast"` needs. With an identity, add, multiply, maximum and minimum give their reductions.
    """
    c_text.statements(body)
    operand = dtypes.dtype_info(dtype)
    operator = plugins.look_up(lambda: registry.operators.get(str(name)))
    if operator is None:
        raise DTypeError(
            f"there is no operator {name!r}; `opc ops` lists them, and opc.define_op makes one"
        )
    gives = _result(name, operand, result)
    _refuse_indirect(operand, gives)
    if identity is not None and (operator.arity != 2 or gives is not operand):
        raise DTypeError(f"{name} cannot have an identity, since it does not reduce {operand}")
    start = None if identity is None else _element(identity, operand)
    new = Implementation(gives, body, start, origin=_origin())
    registry.implement(Key.of(name, operand, gives), new, replace=replace)


def define_op(
    name: str,
    dtype: Any = (np.float32, np.float64),
    *,
    body: str,
    arity: int | None = None,
    result: Any = None,
    grad: Function | None = None,
    replace: bool = False,
) -> Function:
    """Makes an elementwise operator from a C body, for one dtype or for a tuple of them.

    Its operands are as many of `a`, `b`, `c`... as the body names, unless `arity` is given.
    `grad(g, y, a, b, ...)` gives their gradients, from the result `y` and its gradient `g`.
    """
    c_text.check_name(name, "an operator")
    named = c_text.variables(c_text.statements(body))
    if arity is None:
        arity = max(len(list(itertools.takewhile(named.__contains__, c_text.OPERANDS))), 1)
    if grad is not None and not callable(grad):
        raise DTypeError("grad must be a function of traced arrays, as in lambda g, y, a: g * y")
    given = map(dtypes.dtype_info, dtype if isinstance(dtype, tuple | list) else [dtype])
    results = {operand: _result(name, operand, result) for operand in given}
    _refuse_indirect(*results, *results.values())
    origin = _origin()
    new = Operator(name, _checked_arity(arity), False, (body, results), grad, origin)
    with registry.lock:
        old = registry.operators.get(name)
        if old and old.is_built_in:
            raise DTypeError(f"{name} is built in; give it a body for a dtype with opc.register_op")
        # One that only has external kernels so far may gain a body.
        if old and old != new and (old.definition or old.arity != arity):
            if not replace:
                raise registry.refuse(f"the operator {name}", old.origin)
            earlier = old.definition[1] if old.definition else ()
            registry.discard(
                lambda key, _: (
                    key.operator == name
                    and (old.arity != arity or (key.dtype in earlier and not key.device))
                )
            )
        for operand, gives in results.items():
            implementation = Implementation(gives, body, origin=origin)
            registry.implement(Key(name, operand), implementation, replace=replace)
        if old != new:
            registry.operators[name] = new
            if old:
                registry.supersede()
    return function_for(name)


def register_kernel(
    name: str,
    dtype: Any,
    device: str,
    kernel: Any,
    *,
    arity: int | None = None,
    result: Any = None,
    replace: bool = False,
) -> Function:
    """Gives an operator, old or new, an external kernel for one dtype and device, and returns it.

    `kernel` is a Python `kernel(a, ..., out)`, or a C function from `ctypes` or by its address.
    A new operator whose kernel is C needs `arity`, the number of its operands.
    """
    c_text.check_name(name, "an operator")
    operand, address = dtypes.dtype_info(dtype), _address(kernel)
    gives, origin = _result(name, operand, result), _origin()
    key = Key.of(name, operand, gives, target_of(device).device)
    with registry.lock:
        old = registry.operators.get(name)
        if arity is None:
            arity = old.arity if old else None if address else _count_operands(kernel)
        new = Operator(name, _checked_arity(arity), origin=origin)
        if not address:
            _check_signature(kernel, name, new.arity)
        if old and old.arity != arity:
            if old.is_built_in or not replace:
                raise DTypeError(
                    f"{name} takes {old.arity} operand(s), not {arity}; choose another name"
                    + ", or pass replace=True" * (not old.is_built_in)
                )
            registry.discard(lambda other, _: other.operator == name)
        if not old or old.arity != arity:
            registry.operators[name] = new
        found = Implementation(gives, kernel=kernel, same_as=address or kernel, origin=origin)
        registry.implement(key, found, replace=replace)
        if old and old.arity != arity:
            registry.supersede()
    return function_for(name) if name != "cast" else lambda x: astype(x, gives)


def _origin() -> str:
    frame = user_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


def _result(name: str, operand: DType, result: Any) -> DType:
    gives = None if result is None else dtypes.dtype_info(result)
    if name == "cast" and not (
        gives and gives is not operand and (operand.is_custom or gives.is_custom)
    ):
        raise DTypeError("a cast needs another dtype as result=, and one of the two must be custom")
    if name in ("conj", "real", "imag") and not operand.is_custom:
        raise DTypeError(f"{name} for {operand} is built in, and cannot be replaced")
    row = OPERATORS.get(name)
    if row and not operand.is_custom and operand.kind not in row.kinds:
        raise DTypeError(
            f"{name} never runs on {operand}, which NumPy converts or refuses; use another name"
        )
    return gives or (row.result(operand) if row else operand)


def _refuse_indirect(*given: DType) -> None:
    """Kernels compute these in another dtype, so no body ever sees one."""
    for dtype in (dtype for dtype in given if dtype.is_complex):
        raise DTypeError(
            f"a body cannot take or give {dtype}; pass it .real and .imag, or give that layout a "
            "dtype of your own with opc.register_dtype"
        )
    for dtype in (dtype for dtype in given if dtype.is_half):
        raise DTypeError(f"{dtype} is computed in {F32}, whose body serves it too; register that")


def _element(value: Any, dtype: DType) -> bytes:
    layout = records.read(dtype.layout) if dtype.is_custom else dtype.numpy
    element = np.zeros((), layout)
    try:
        # NumPy would put a lone 1 in every field, and would parse a string.
        is_lone = layout.names and len(layout.names) > 1 and not isinstance(value, tuple | np.void)
        if isinstance(value, str) or (is_lone and value != 0):
            raise TypeError("it needs a tuple of numbers, one for each field")
        element[()] = value
    except (OverflowError, TypeError, ValueError) as error:
        raise DTypeError(f"the identity {value!r} is not a value of {dtype}: {error}") from None
    return element.tobytes()


def _checked_arity(arity: Any) -> int:
    if type(arity) is not int or not 1 <= arity <= len(c_text.OPERANDS):
        raise DTypeError(
            f"an operator takes 1 to {len(c_text.OPERANDS)} operands, not counting its result; "
            "say how many with arity="
        )
    return arity


def _address(kernel: Any) -> int:
    """Of a C function; or 0 for a Python callable."""
    if isinstance(kernel, ctypes._CFuncPtr | ctypes.c_void_p):  # type: ignore[attr-defined]
        kernel = ctypes.cast(kernel, ctypes.c_void_p).value
    elif callable(kernel):
        return 0
    if type(kernel) is not int or not 0 < kernel < 1 << 64:
        raise DTypeError(
            f"a kernel is a Python callable, a ctypes function or its address, not {kernel!r}; "
            "opc.register_op takes a body"
        )
    return kernel


def _count_operands(kernel: Function) -> int | None:
    if isinstance(kernel, np.ufunc):
        return kernel.nin
    try:
        parameters = signatures.signature(kernel).parameters.values()
    except ValueError:
        return None
    return sum(p.kind < p.VAR_POSITIONAL and p.default is p.empty for p in parameters) - 1


def _check_signature(kernel: Function, name: str, arity: int) -> None:
    try:
        signatures.signature(kernel).bind(*range(arity + 1))
    except ValueError:
        pass  # It has none to check.
    except TypeError:
        wanted = ", ".join([*c_text.OPERANDS[:arity], "out"])
        raise DTypeError(f"a kernel for {name} must take ({wanted})") from None
