"""Every file that a library is built from, and how each is compiled."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from opc.compiler.emit.source import LINKED_KERNEL
from opc.compiler.export import spelling
from opc.compiler.export.entry import entry
from opc.compiler.export.example import example
from opc.compiler.export.header import header
from opc.compiler.export.library import Library
from opc.compiler.toolchain import SEMANTIC_FLAGS, SPEED_FLAGS
from opc.runtime.targets import Feature

_LAUNCHER, _NATIVE = "compiler/export/launcher", "runtime/native"
_COMMON = (
    f"{_NATIVE}/abi.h",
    *(
        f"{_LAUNCHER}/{file}"
        for file in ("tensor.h", "library.h", "regions.h", "call.c", "errors.c")
    ),
)
_CPU = (
    *(f"{_LAUNCHER}/{file}" for file in ("cpu.c", "panels.c")),
    *(f"{_NATIVE}/{file}.{suffix}" for file in ("machine", "threads") for suffix in "hc"),
)
_GPU = (
    *(f"{_LAUNCHER}/{file}" for file in ("devices.h", "devices.c", "gpu.c")),
    *(f"{_NATIVE}/gpu/{file}" for file in ("entry_points.h", "driver.h", "driver.c", "loader.c")),
)

_EXTERNAL = re.compile(r"^(?!typedef|static)\w[\w *]*?\b(opc_\w+)[(;]", re.MULTILINE)


@dataclass(frozen=True)
class Source:
    path: str
    text: str
    flags: tuple[str, ...] | None = None
    """If it is compiled into the library, what it needs beyond `common_flags`."""


def common_flags(library: Library) -> list[str]:
    flags = ["-std=gnu11", *SPEED_FLAGS, "-fno-fast-math", *SEMANTIC_FLAGS, "-fPIC"]
    flags.append("-fvisibility=hidden")
    # Whatever the compiler's own default, or CC's, the baseline must run anywhere.
    is_x86 = library.targets[0].has(Feature.SSE2)
    return [*flags, "-fno-lto", *(["-march=x86-64", "-mtune=generic"] if is_x86 else [])]


def sources_of(library: Library) -> list[Source]:
    name = library.name
    compiled = [Source(f"{name}.c", entry(library), ()), *_programs(library), *_launcher(library)]
    return [
        *compiled,
        Source(f"{name}.h", header(library)),
        Source(f"{name}_example.c", example(library)),
        Source(f"{name}.cmake", _cmake(library, compiled)),
    ]


def _programs(library: Library) -> Iterator[Source]:
    for program in library.programs:
        renamed = "".join(
            f"#define opc_{part} {library.symbol(f'{program.label}_{part}')}\n"
            for part in ("plan", "run")
        )
        interface, path = program.interface, f"{library.folder}/{program.label}"
        if program.target.is_gpu:
            yield Source(f"{path}.{'hip' if library.vendor == 'HIP' else 'cu'}", interface.source)
            yield Source(f"{path}.c", f"{renamed}\n{interface.host_source}", ())
            continue
        parts = interface.parts or (interface.source,)
        for name in LINKED_KERNEL.findall(parts[0]):
            renamed += f"#define {name} {library.symbol(f'{program.label}_{name}')}\n"
        for number, part in enumerate(parts):
            file = f"{path}.{number}.c" if number else f"{path}.c"
            yield Source(file, f"{renamed}\n{part}", program.target.flags)


def _launcher(library: Library) -> Iterator[Source]:
    paths = *_COMMON, *(_CPU if library.vendor == "CPU" else _GPU)
    texts = {PurePosixPath(path).name: spelling.shipped(path) for path in paths}
    lines = [
        f"#define OPC_{library.vendor}\n",
        "/* What these files share has names that no other library has. */",
    ]
    for file, text in texts.items():
        if file.endswith(".h"):
            lines += [f"#define {name} {library.symbol(name)}" for name in _EXTERNAL.findall(text)]
            yield Source(f"{library.folder}/{file}", text)
        else:
            yield Source(f"{library.folder}/{file}", f'#include "symbols.h"\n\n{text}', ())
    yield Source(f"{library.folder}/symbols.h", "\n".join(lines) + "\n")


def _cmake(library: Library, sources: list[Source]) -> str:
    lines = [
        f"opc_add_source({' '.join([f'opc_{library.name}', source.path, *source.flags])})"
        for source in sources
        if source.flags is not None
    ]
    links = [
        f"target_link_libraries(opc_{library.name} PRIVATE [=[{file}]=])"
        for file in library.linked_files
    ]
    flags = spelling.wrapped("  ", common_flags(library), "").replace(",", "").lstrip()
    return spelling.filled(
        "library.cmake", name=library.name, flags=flags, sources="\n".join(lines + links)
    )
