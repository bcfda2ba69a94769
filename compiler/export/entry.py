"""`N.c`: the entry points, and the tables that `launcher/library.h` defines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from opc.compiler.export import bounds, spelling
from opc.compiler.export.constants import packed_bytes
from opc.compiler.export.header import prototypes
from opc.compiler.export.library import Library
from opc.compiler.export.spelling import string, wrapped
from opc.compiler.export.variants import Emitted, Variant
from opc.dialects import kernel
from opc.dialects.base import Op
from opc.runtime.targets import Feature
from opc.runtime.types import dtypes
from opc.runtime.version import VERSION


def entry(library: Library) -> str:
    arguments = [f"{'&' * bool(port.parameter.weak)}{port.name}" for port in library.ports]
    return spelling.filled(
        "entry.c",
        name=library.name,
        version=VERSION,
        folder=library.folder,
        tables="\n\n".join(_tables(library)),
        arguments=wrapped("    const void *const opc_arguments[] = {", arguments or ["NULL"], "};"),
        **prototypes(library),
    )


def _tables(library: Library) -> Iterator[str]:
    ports = library.ports
    yield _array(
        "opc_port opc_ports",
        (
            f"{{{string(p.name)}, {string(p.parameter.weak or str(p.parameter.array))}, "
            f"OPC_{p.kind}, OPC_{p.use}, {p.dtype}, {p.parameter.array.rank},\n"
            f"     {_numbers([*p.aliases, -1])}}}"
            for p in ports
        ),
    )
    needs = {p.interface.checks: p for p in reversed(library.programs)}
    for checks, first in reversed(needs.items()):
        rows = (f"{{OPC_ERROR_{check.about.upper()}, {string(check.need)}}}" for check in checks)
        yield _array(f"opc_need {_local(first)}_needs", rows)
    for variant in library.variants:
        for program, operands in zip(variant.programs, _operands(library, variant), strict=False):
            yield _program(library, program, operands, needs[program.interface.checks])
    yield _array("opc_target opc_targets", _targets(library))
    yield _temporaries(library)

    *offsets, size = library.constants.offsets()
    fields: dict[str, object] = {
        "name": string(library.name),
        "device_type": f"OPC_DEVICE_{library.vendor}",
        "inputs": len(library.func.parameters.data),
        "port_count": len(ports),
        "total_rank": sum(port.parameter.array.rank for port in ports),
        "target_count": len(library.targets),
        "ports": "opc_ports",
        "targets": "opc_targets",
        "temporaries": "opc_temporaries",
    }
    if offsets:
        yield f'OPC_EMBED({library.symbol("constants")}, "{library.folder}/constants.bin");'
        yield wrapped("static const size_t opc_offsets[] = {", list(map(str, offsets)), "};")
        fields |= {
            "constants": library.symbol("constants"),
            "constant_bytes": size,
            "constant_count": len(offsets),
            "offsets": "opc_offsets",
        }
    if count := len(library.constants.packed_on_load):
        yield _array("opc_panels opc_layouts", _panels(library))
        yield f"static void *opc_packed[{count}];"
        fields |= {"panel_count": count, "panels": "opc_layouts", "packed": "opc_packed"}
    if library.targets[0].has(Feature.SIMULATED):
        fields["is_simulated"] = 1
    if library.synchronizes:
        fields["synchronizes"] = 1
    if library.drivers:
        fields["drivers"] = _strings(library.drivers)
    if sources := _index_sources(library):
        fields["bad_index"] = string(
            f"an index from {sources} is out of range; along an axis of length n, "
            "each must be from -n to n - 1"
        )
    yield _struct("const opc_library opc_this", fields)


def _local(program: Emitted) -> str:
    return f"opc_{program.label.replace('-', '_')}"


def _numbers(numbers: Iterable[int], kind: str = "int") -> str:
    return f"(const {kind}[]){{{', '.join(map(str, numbers))}}}"


def _strings(texts: Iterable[str]) -> str:
    return wrapped("(const char *const[]){", [*map(string, texts), "NULL"], "}")


def _array(declared: str, rows: Iterable[str]) -> str:
    """C has no empty arrays."""
    lines = "".join(f"    {row},\n" for row in list(rows) or ["{0}"])
    return f"static const {declared}[] = {{\n{lines}}};"


def _struct(declared: str, fields: dict[str, object]) -> str:
    return f"{declared} = {{\n{''.join(f'    .{k} = {v},{chr(10)}' for k, v in fields.items())}}};"


def _operands(library: Library, variant: Variant) -> tuple[list[int], list[int]]:
    """Of the graph, and of the copy."""
    inputs, ports = len(library.func.parameters.data), len(library.ports)
    interface, keys = variant.graph.interface, library.constants.numbers()
    constants = [2 * ports + keys[key] for key in interface.constants]
    staged = [ports + k for k in variant.staged]
    graph = [*range(inputs), *constants, *range(inputs, ports), *staged, *interface.updated]
    return graph, [*staged, *variant.staged]


def _program(library: Library, program: Emitted, operands: list[int], needs: Emitted) -> str:
    plan, run = (library.symbol(f"{program.label}_{part}") for part in ("plan", "run"))
    lines = [f"opc_plan_fn {plan};", f"opc_run_fn {run};"]
    fields: dict[str, object] = {
        "plan": plan,
        "run": run,
        "needs": f"{_local(needs)}_needs",
        "operands": _numbers(operands or [-1]),
        "operand_count": len(operands),
    }
    if failures := program.interface.failures:
        rows = (f"{{{spelling.error_code(x)}, {string(spelling.error_text(x))}}}" for x in failures)
        lines.append(_array(f"opc_need {_local(program)}_failures", rows))
        fields["failures"] = f"{_local(program)}_failures"
    if kernels := program.external_kernels:
        # Under names of ours, since a symbol may be the same as anything else in this file.
        names = [f"{_local(program)}_external{k}" for k in range(len(kernels))]
        pairs = list(zip(names, kernels, strict=True))
        lines += [f"opc_external_kernel {name} __asm__({string(k.symbol)});" for name, k in pairs]
        rows = (f"{{{name}, {string(k.title)}}}" for name, k in pairs)
        lines.append(_array(f"opc_callee {_local(program)}_callees", rows))
        fields["callees"] = f"{_local(program)}_callees"
    if program.target.is_gpu:
        image = library.symbol(f"{program.label}_image")
        lines.append(f'OPC_EMBED({image}, "{library.code_file(program)}");')
        fields |= {"image": image, "entries": _strings(program.interface.entries)}
    return "\n".join([*lines, _struct(f"static const opc_program {_local(program)}", fields)])


def _targets(library: Library) -> Iterator[str]:
    for target in library.targets:
        variants = (v for v in library.variants if v.graph.target == target)
        rows = (f"{{{', '.join(f'&{_local(p)}' for p in v.programs)}}}" for v in variants)
        features = 0 if target.is_gpu else int(target.features)
        yield f"{{{string(target.name)}, {features:#x}, {target.isa:#x}, {{{', '.join(rows)}}}}}"


def _panels(library: Library) -> Iterator[str]:
    constants = library.constants
    starts = dict(zip(constants.stored, constants.offsets(), strict=False))
    for key, panels in constants.packed_on_load.items():
        readers = {
            library.targets.index(variant.graph.target)
            for variant in library.variants
            if key in variant.graph.interface.constants
        }
        sizes = dtypes.spelled(panels.dtype).size, panels.width, panels.group, len(panels.shape)
        yield (
            f"{{{sum(1 << k for k in readers):#x}, {starts[panels.source] + panels.offset}, "
            f"{packed_bytes(panels)}, {', '.join(map(str, (*sizes, *panels.axes)))},\n"
            f"     {_numbers(panels.shape, 'int64_t')}, {_numbers(panels.strides, 'int64_t')}}}"
        )


def _temporaries(library: Library) -> str:
    sizes = dict.fromkeys(bounds.workspace_bound(v.graph.func) for v in library.variants)
    lines = [
        "static int64_t opc_temporaries(const opc_array *inputs) {",
        "(void)inputs;",
        "int64_t bytes = 0;",
        *(f"bytes = opc_most(bytes, {bounds.in_c(size)});" for size in sizes if size != 0),
        "return bytes;",
    ]
    return "\n    ".join(lines) + "\n}"


def _index_sources(library: Library) -> str:
    """The arguments that a bad index may have come from, or "" if there can be none."""
    funcs = [variant.graph.func for variant in library.variants]
    ops = [op for func in funcs for op in func.walk()]
    stored = defaultdict(list)
    for store in (op for op in ops if isinstance(op, kernel.StoreOp)):
        stored[store.buffer].append(store.value)
    pending = [op.value for op in ops if isinstance(op, kernel.IndexOp)]
    seen = set(pending)
    while pending:
        maker = (value := pending.pop()).owner
        sources = {*stored[value], *(maker.operands if isinstance(maker, Op) else ())}
        pending += sources - seen
        seen |= sources
    positions = {arg.index for func in funcs for arg in func.block.args if arg in seen}
    return " or ".join(library.ports[k].name for k in sorted(positions)) or "the graph" * bool(seen)
