"""`N_example.c`: one call, on zeros."""

from __future__ import annotations

import math
import random
import re
from collections.abc import Iterator

from opc.compiler.export import spelling
from opc.compiler.export.library import Library, LibraryPort
from opc.compiler.export.spelling import wrapped
from opc.dialects.control import IfOp, is_check
from opc.dialects.expr import Condition, at_least
from opc.dialects.function import GuardScalarOp

_NAME = "\1"
"""Holds the place of the library's name while any clash with the example's own is settled."""

_MEMORY_CALLS = {
    "HIP": {"allocate": "hipMalloc", "fill": "hipMemsetD8Async", "release": "hipFree"},
    "CUDA": {"allocate": "cuMemAlloc_v2", "fill": "cuMemsetD8Async", "release": "cuMemFree_v2"},
}

_OWN_NAMES = (
    "allocate",
    "bytes",
    "from_driver",
    "provide",
    "release",
    "require",
    "tensors",
    "workspace",
)


def example(library: Library) -> str:
    sizes = _sizes(library)
    tensors = [port for port in library.ports if not port.parameter.weak]
    arguments = [
        _number(library, k, sizes) if port.parameter.weak else f"&tensors[{tensors.index(port)}]"
        for k, port in enumerate(library.ports)
    ]

    def call(suffix: str, *more: str) -> str:
        return wrapped(f"    require({_NAME}{suffix}(", [*arguments, *more], "));")

    text = spelling.filled(
        "example.c",
        name=_NAME,
        includes="#include <dlfcn.h>\n" * bool(library.drivers),
        allocator=_allocator(library).strip(),
        tensors="\n".join(_tensor(port, library.vendor, sizes) for port in tensors)
        or "        {0}",
        count=len(tensors),
        output_shapes=call("_output_shapes"),
        workspace_size=call("_workspace_size", "&bytes"),
        run=call("", "workspace", "bytes", "NULL"),
    )
    if library.name in _OWN_NAMES:
        text = re.sub(rf"\b{library.name}\b", f"{library.name}_", text)
    return text.replace(_NAME, library.name)


def _allocator(library: Library) -> str:
    if not library.drivers:
        return spelling.template("host_memory.c")
    drivers = ", ".join(map(spelling.string, library.drivers))
    return spelling.filled("device_memory.c", drivers=drivers, **_MEMORY_CALLS[library.vendor])


def _tensor(port: LibraryPort, vendor: str, sizes: dict[str, int]) -> str:
    array = port.parameter.array
    if port.use == "RESULT":
        fields = [f".shape = (int64_t[{max(array.rank, 1)}]){{0}}"]
    else:
        lists = {"shape": [size.evaluate(sizes) for size in array.shape]}
        if port.kind == "LAID_OUT":
            lists["strides"] = [
                s.evaluate(sizes) // array.dtype.size for s in port.parameter.strides
            ]
        fields = [
            f".device = {{OPC_DEVICE_{vendor}, 0}}",
            f".ndim = {array.rank}",
            f".dtype = {port.dtype}",
            *(f".{k} = (int64_t[]){{{', '.join(map(str, v))}}}" for k, v in lists.items() if v),
        ]
    return f"        /* {port.name} */\n" + wrapped("        {", fields, "},")


def _sizes(library: Library) -> dict[str, int]:
    """Small values that meet the guards, and if they can, the checks that bodies make of sizes."""
    func = library.func
    needs: list[Condition] = [
        *func.guards(),
        *(at_least(size, 1) for port in library.ports for size in port.parameter.array.shape),
    ]
    strides = {n for p in func.parameters.data for s in p.layout or () for n in s.names}
    free = [name for name, signed in func.names().items() if not (signed and name in strides)]
    hints = dict(func.hints.data if func.hints else ())
    values = func.likely_values() | {name: 4 for name in free if name not in hints}
    checks = (op.that for op in func.walk() if isinstance(op, IfOp) and op.that and is_check(op))
    values = _nearest(needs, free, values)
    for check in (c for that in checks for c in that.data if c.slack.names <= {*free}):
        found = _nearest(wanted := [*needs, check], free, values)
        if all(c.holds(found) for c in wanted):
            needs, values = wanted, found
    return values


def _nearest(needs: list[Condition], free: list[str], values: dict[str, int]) -> dict[str, int]:
    """Values that meet the conditions, or the nearest that a short search from these finds."""

    def distance(values: dict[str, int]) -> float:
        return sum(math.log1p(abs(c.slack.evaluate(values))) for c in needs if not c.holds(values))

    draw = random.Random(0)
    for _ in range(2000):
        if not free or not (failing := [c for c in needs if not c.holds(values)]):
            break
        name, slack = draw.choice(free), draw.choice(failing).slack.evaluate(values)
        step = draw.choice([-1, 1]) * max(abs(slack) // draw.choice([1, 1, 2, 4]), 1)
        moved = values | {name: values[name] + step}
        values = moved if distance(moved) <= distance(values) else values
    return values


def _number(library: Library, position: int, sizes: dict[str, int]) -> str:
    func = library.func
    if (parameter := func.parameters.data[position]).weak == "int":
        return str(sizes.get(parameter.symbol or "", 1))
    guards = [
        op
        for op in func.block.ops
        if isinstance(op, GuardScalarOp) and op.scalar is func.block.args[position]
    ]
    real, imag = (_double([op for op in guards if bool(op.imag) == part]) for part in (False, True))
    return f"(opc_complex){{{real}, {imag}}}" if parameter.weak == "complex" else real


def _double(guards: list[GuardScalarOp]) -> str:
    """One that meets them all, as whichever part they test."""

    def candidates() -> Iterator[float]:
        yield 1.0
        for value in (float(guard.value.value) for guard in guards):
            yield from (value, math.nextafter(value, math.inf), math.nextafter(value, -math.inf))

    value = next(
        (x for x in candidates() if all(guard.holds(complex(x, x)) for guard in guards)), 1.0
    )
    return repr(value) if math.isfinite(value) else f'strtod("{value}", NULL)'
