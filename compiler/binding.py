"""Writes into a module, from the registry, the definition of all that it uses and lacks.

This happens before the cache is asked, so that the module's text alone identifies a program.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp

from opc.dialects import custom
from opc.dialects.attributes import Array, array_of
from opc.dialects.base import ArrayOp, source_line, statements
from opc.dialects.builder import Builder, Value
from opc.dialects.custom import BodyOp, CallOp, CustomOp, DTypeOp
from opc.dialects.elementwise import CastOp, ElementwiseOp, PointwiseOp, working_dtype
from opc.dialects.function import FuncOp, functions
from opc.dialects.gufunc import Delegating, GufuncOp
from opc.dialects.indexed import ScatterOp
from opc.dialects.operators import OPERATORS
from opc.dialects.reductions import ReduceOp, ScanOp
from opc.dialects.sources import ResourceOp
from opc.runtime.errors import DTypeError, ToolchainError, TraceError
from opc.runtime.targets import Target
from opc.runtime.types import plugins, registry
from opc.runtime.types.dtypes import DType
from opc.runtime.types.registry import Implementation, Key

_Reducing = ReduceOp | ScanOp | ScatterOp


def bind(module: ModuleOp, target: Target) -> None:
    """From here on the module's text decides the program, except for its external kernels."""
    (func,) = functions(module)
    if target.is_gpu:
        refuse_python(module, f"the target {target.name}")
    device, bodies = target.device, custom.bodies(module)
    for op in statements(func.block):
        if isinstance(op, ArrayOp) and (key := custom.needs(op) or _replaced(op, device)):
            try:
                _bind(op, key._replace(device=device), func, bodies)
            except DTypeError as error:
                where = f"\n  at {line}" if (line := source_line(op)) else ""
                raise DTypeError(f"{error}{where}") from None
    declare_dtypes(module)


def refuse_python(module: ModuleOp, where: str) -> None:
    """For what cannot call back into Python."""
    for op in statements(functions(module)[0].block):
        name = (
            op.NEEDS_NUMPY if isinstance(op, Delegating) else isinstance(op, GufuncOp) and op.title
        )
        if name:
            raise TraceError(
                f"{name} is computed in Python, which {where} cannot call; use opc.jit on the CPU, "
                "or compute it outside and pass in its result"
                + f"\n  at {source_line(op)}"
                * bool(source_line(op))
            )


def _replaced(op: ArrayOp, device: str) -> Key | None:
    """A built-in operator on a built-in dtype, if a user has put their own in its place."""
    if isinstance(op, ElementwiseOp) and op.row.name in OPERATORS:
        found = registry.find(key := Key(op.row.name, op.inputs[0].dtype, None, device))
        return key if found and not found.is_built_in else None
    return None


def _bind(op: ArrayOp, key: Key, func: FuncOp, bodies: dict[Key, BodyOp]) -> None:
    builder, wide = Builder.replacing(op), custom.widened(key)
    operands, body = builder.wrap(op.operands), bodies.get(wide)
    if body is None or isinstance(op, CallOp):
        found = plugins.look_up(lambda: _find(op, key))
        if found is None:
            raise _missing(op, key)
        arity = registry.operators[key.operator].arity
        if found.body is None:
            _check(op, key, arity, found.result is op.array.dtype, found.result)
            if not isinstance(op, CallOp):
                _replace(op, builder.make(CallOp, operands, op.array, named=key.operator))
            return
        body = bodies[wide] = BodyOp.make(
            named=key.operator,
            arity=arity,
            takes=Array(wide.dtype),
            gives=Array(found.result),
            code=found.body,
            identity=found.identity,
            origin=found.origin or None,
        )
        assert func.parent is not None
        func.parent.insert_op_before(body, func)

    gives = body.gives.data.dtype
    _check(op, key, body.arity.data, gives is working_dtype(op.array.dtype), gives)
    if isinstance(op, ReduceOp | ScanOp) and body.identity is None:
        raise DTypeError(
            f"{op.kind.data} is not defined for {key.dtype} on {key.device}, since {key.operator} "
            "has no identity; give opc.register_op an identity="
        )
    if isinstance(op, CastOp) and op.array.dtype.is_half:
        _replace(op, operands[0].cast(gives).cast(op.array.dtype).broadcast(op.array.shape))
    elif not custom.needs(op):
        _replace(op, builder.make(CustomOp, operands, op.array, named=key.operator))


def _find(op: ArrayOp, key: Key) -> Implementation | None:
    """An external kernel serves only elementwise uses: a reduction needs a body."""
    if isinstance(op, PointwiseOp | CallOp) and (kernel := registry.implementations.get(key)):
        return kernel
    found = None if isinstance(op, CallOp) else registry.implementations.get(custom.widened(key))
    return None if found is None or found.is_built_in else found


def _check(op: ArrayOp, key: Key, arity: int, has_result: bool, gives: DType) -> None:
    given = len(op.operands) if isinstance(op, PointwiseOp | CallOp) else 2
    if given != arity or not has_result:
        raise DTypeError(
            f"{key} takes {arity} operand(s) and gives {gives}, but {op.name} needs it to take "
            f"{given} and give {op.array.dtype}"
        )


def _missing(op: ArrayOp, key: Key) -> DTypeError:
    if isinstance(op, CallOp):
        return DTypeError(f"there is no external kernel {key}; call opc.register_kernel first")
    more = f", result='{key.to}'" if key.to else ""
    if isinstance(op, ReduceOp | ScanOp):
        more = ", identity=..."
    needed = f", which {op.kind.data} needs as a body" if isinstance(op, _Reducing) else ""
    return DTypeError(
        f"there is no {key}{needed}; add it with "
        f"opc.register_op({key.operator!r}, '{key.dtype}', body=...{more})"
        + ", or with opc.register_kernel"
        * isinstance(op, PointwiseOp)
    )


def _replace(op: ArrayOp, new: Value) -> None:
    op.result.replace_all_uses_with(new.ssa)
    new.builder.block.erase_op(op)


def declare_dtypes(module: ModuleOp) -> None:
    used: list[DType] = []
    for op in list(module.ops):
        if isinstance(op, DTypeOp):
            module.body.block.erase_op(op)
        elif isinstance(op, BodyOp):
            used += op.takes.data.dtype, op.gives.data.dtype
        elif isinstance(op, ResourceOp):
            used.append(op.type.data.dtype)
        elif isinstance(op, FuncOp):
            used += (p.array.dtype for p in op.parameters.data if not p.weak)
            used += (array_of(x).dtype for inner in statements(op.block) for x in inner.results)
    by_name: dict[str, DType] = {}
    for dtype in (dtype for dtype in used if dtype.is_custom):
        if by_name.setdefault(dtype.name.lower(), dtype) is not dtype:
            raise DTypeError(
                f"two definitions of the dtype {dtype} meet in one function; use only the one that "
                "was registered last"
            )
    for dtype in (dtype for dtype in used if dtype.is_complex and dtype.name in by_name):
        raise DTypeError(  # The text would have one name for both.
            f"{dtype} and the custom dtype {dtype.name} meet in one function; rename the custom one"
        )
    declarations = [DTypeOp.make(named=d.name, layout=d.layout) for d in by_name.values()]
    assert module.body.block.first_op is not None
    module.body.block.insert_ops_before(declarations, module.body.block.first_op)


def label(op: BodyOp) -> str:
    """What a C compiler calls a body, in place of a file."""
    return re.sub(r"[^\w (),.:-]", "_", f"body of {op.key}", flags=re.ASCII)


@contextmanager
def blaming_bodies(module: ModuleOp) -> Iterator[None]:
    """A compiler's failure in a body is the user's to mend, and not a fault of the toolchain."""
    try:
        yield
    except ToolchainError as error:
        said = str(error).partition("\n")[2]
        for op in custom.bodies(module).values():
            if re.search(rf"{re.escape(label(op))}[:(].*error", said):
                where = f", registered at {op.origin.data}," if op.origin else ""
                code = textwrap.dedent(op.code.data).rstrip().split("\n")
                listing = "".join(f"{n:5} | {line}\n" for n, line in enumerate(code, 1))
                raise ToolchainError(
                    f"the body of {op.key}{where} does not compile; docs/extending.md says what a "
                    f"body may use\n{listing}{said}"
                ) from None
        raise
