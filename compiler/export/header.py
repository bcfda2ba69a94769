"""`N.h`."""

from __future__ import annotations

from collections.abc import Iterator

from opc.compiler.export import spelling
from opc.compiler.export.library import Library, LibraryPort
from opc.compiler.export.spelling import wrapped
from opc.dialects.function import GuardScalarOp
from opc.runtime.types.c_text import comment
from opc.runtime.version import VERSION

_ROLES = {"READ": "in", "RESULT": "out", "UPDATED": "in, out", "STAGED": "in, out"}
_LAYOUTS = {"CONTIGUOUS": "contiguous", "STRIDED": "any strides"}
_NUMBERS = {"FLOAT": "double", "INT": "int64_t", "COMPLEX": "opc_complex"}


def header(library: Library) -> str:
    lines = [comment(line).rstrip() for line in _description(library)]
    return spelling.filled(
        "header.h",
        name=library.name,
        title=comment(library.func.title.data),
        version=VERSION,
        targets=", ".join(target.name for target in library.targets),
        ports="\n".join(f" * {line}".rstrip() for line in lines),
        common=spelling.shipped("compiler/export/launcher/tensor.h").strip(),
        **prototypes(library),
    )


def prototypes(library: Library) -> dict[str, str]:
    def declared(port: LibraryPort, *, is_const: bool = True) -> str:
        if port.kind in _NUMBERS:
            return f"{_NUMBERS[port.kind]} {port.name}"
        return f"{'const ' * is_const}opc_tensor *{port.name}"

    every = list(map(declared, library.ports))
    lists = {
        "output_shapes": [declared(p, is_const=p.use != "RESULT") for p in library.ports],
        "workspace_size": [*every, "size_t *bytes"],
        "run": [*every, "void *workspace", "size_t bytes", "void *stream"],
    }
    return {
        key: wrapped(f"int {library.name}{f'_{key}' * (key != 'run')}(", items or ["void"], ")")
        for key, items in lists.items()
    }


def _description(library: Library) -> Iterator[str]:
    ports, func = library.ports, library.func
    width = max((len(port.name) for port in ports), default=0)
    for port in ports:
        yield f"  {_ROLES[port.use]:8} {port.name:{width}}  {'; '.join(_facts(port))}"
    yield ""
    for dtype in dict.fromkeys(port.parameter.array.dtype for port in ports):
        if dtype.is_custom:
            yield f"{dtype} is {{OPC_DTYPE_CUSTOM, 8, {dtype.size}}}, laid out as {dtype.layout}."
    for k in dict.fromkeys(k for program in library.programs for k in program.external_kernels):
        yield f"It calls {k.symbol} from {k.file.name}, which a static link needs too."
    for op in func.block.ops:
        if isinstance(op, GuardScalarOp):
            name = ports[func.block.args.index(op.scalar)].name + op.attribute
            test = f"{name} {op.test.data} {op.value.data}"
            yield f"It needs `{test}` to be {op.outcome.data}."
    yield from (f"It needs {guard}." for guard in dict.fromkeys(func.guards()))
    for failure in dict.fromkeys(x for p in library.programs for x in p.interface.failures):
        yield f"It may return {spelling.error_code(failure)}, for {spelling.error_text(failure)}."
    if library.synchronizes:
        yield "It synchronises: its loops or branches wait for the stream, so no GPU graph can"
        yield "capture it. The call itself returns any error from its work."
    for port in (port for port in ports if port.aliases):
        others = " or ".join(ports[k].name for k in port.aliases)
        yield f"{port.name} may alias {others} exactly, in a call whose tensors are all contiguous."
    yield f"No {'other ' * any(p.aliases for p in ports)}tensor that is written may alias another."


def _facts(port: LibraryPort) -> Iterator[str]:
    parameter = port.parameter
    if parameter.weak:
        yield f"{_NUMBERS[port.kind]}, by value"
    elif port.kind == "LAID_OUT":
        yield f"{parameter}, counted in bytes"
    else:
        yield f"{parameter.array}, {_LAYOUTS[port.kind]}"
    if port.shape:
        yield f"a bound: {port.shape} gives its shape, and beyond that it is 0"
    if port.use in ("UPDATED", "STAGED"):
        yield "updated in place"
    if port.origin not in (port.name, "result"):
        yield f"{port.origin} in Python"
