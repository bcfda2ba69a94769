"""Builds a library in a scratch folder, and moves it to its place once all of it is there."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from opc.compiler import binding, progress
from opc.compiler.api.compile import Source as Function
from opc.compiler.api.compile import to_graph
from opc.compiler.api.user_passes import Passes
from opc.compiler.export import spelling
from opc.compiler.export.library import Library
from opc.compiler.export.publishing import publish
from opc.compiler.export.sources import common_flags, sources_of
from opc.compiler.toolchain import Toolchain, device_toolchains, processes
from opc.runtime import targets
from opc.runtime.calls import placement
from opc.runtime.errors import DeviceError, Error, ToolchainError
from opc.runtime.system import forks
from opc.runtime.targets import Target

_PORTABLE = {"x86_64": ("x86-64-v4", "x86-64-v3", "x86-64"), "aarch64": ("aarch64",)}
"""What the target `cpu` stands for, by the machine that the C compiler is for."""


@forks.importing("opc.compiler")
def build(
    fn: Function,
    *args: Any,
    name: str,
    out: str | os.PathLike[str],
    target: str | Iterable[str] = "cpu",
    static: Mapping[str, Any] = MappingProxyType({}),
    passes: Passes = (),
) -> Path:
    """Writes a C library into the folder `out`, and gives the path of `lib<name>.so`.

    `fn`, `args`, `static` and `passes` are as for `opc.compile`. `target` may be several
    architectures of one kind of device, among which the library chooses when it runs.
    """
    spelling.check_name(name)
    names = (
        list(target) if isinstance(target, Iterable) and not isinstance(target, str) else [target]
    )
    toolchain = Toolchain.find()
    chosen = _choose(names, _run([*toolchain.command, "-dumpmachine"]).partition("-")[0])
    traced = to_graph(fn, args, static, passes)
    binding.refuse_python(traced.module, "a C library")
    binding.bind(traced.module, chosen[0])
    try:
        with (
            progress.showing(name),
            tempfile.TemporaryDirectory(prefix="opc-") as scratch,
            binding.blaming_bodies(traced.module),
        ):
            made = _make(Library.of(name, traced, chosen), toolchain, Path(scratch))
            publish(made, Path(out), name)
    except OSError as error:
        raise Error(f"cannot write the library to {out}: {error.strerror or error}") from None
    return Path(out, f"lib{name}.so")


def _choose(names: Sequence[str], machine: str) -> list[Target]:
    """In the order in which the library prefers them."""
    portable = [targets.NAMED[f"cpu:{each}"] for each in _PORTABLE.get(machine, ("generic",))]
    chosen = {
        target.name: target
        for given in map(targets.parse, names)
        for target in (portable if given is targets.host() else [_in_full(given)])
    }
    # This machine's own instruction set is scheduled for its caches, as under `jit`.
    if "cpu" in names and targets.host().name in chosen:
        chosen[targets.host().name] = targets.host()
    if len({target.device for target in chosen.values()}) != 1:
        raise DeviceError(
            f"a library is for one kind of device, not for {' and '.join(chosen) or 'none'}; "
            "build one for each, under different names"
        )
    for target in chosen.values():
        if not target.is_gpu and not portable[0].has(target.features):
            raise ToolchainError(
                f"the C compiler makes code for {machine}, and so cannot build {target.name}; "
                "set CC to a cross compiler, such as aarch64-linux-gnu-gcc"
            )
    return sorted(chosen.values(), key=lambda t: (t.isa, t.features.bit_count()), reverse=True)


def _in_full(target: Target) -> Target:
    """A vendor's name stands for the GPU that is here, if one is."""
    return placement.nearest(target) if target.is_local else target


def _make(library: Library, toolchain: Toolchain, scratch: Path) -> Path:
    """Gives the folder, within `scratch`, that holds what is to be kept."""
    folder, name, sources = scratch / "library", library.name, sources_of(library)
    (folder / library.folder).mkdir(parents=True)
    for source in sources:
        (folder / source.path).write_text(source.text, encoding="utf-8")
    (folder / "CMakeLists.txt").write_text(spelling.template("CMakeLists.txt"))
    _write_embedded(library, folder)

    compiler, *arguments = toolchain.command
    common = [os.path.abspath(compiler), *arguments, *common_flags(library), "-pthread"]

    objects = {
        scratch / f"{Path(source.path).stem}.{'/' in source.path:d}.o": source
        for source in sources
        if source.flags is not None
    }
    commands: list[list[str | Path]] = [
        [*common, *(source.flags or ()), "-pipe", "-c", source.path, "-o", made]
        for made, source in objects.items()
    ]
    # The assembler looks for an embedded file in the current folder first.
    _run(*commands, folder=folder)
    linking = ["-shared", f"-Wl,-soname,lib{name}.so", *["-ldl"] * bool(library.drivers)]
    for file in library.linked_files:
        linking += [str(file), "-Xlinker", f"-rpath={file.parent}"]
    _run([*common, *objects, *linking, "-o", folder / f"lib{name}.so"])
    archiver = _run([*toolchain.command, "-print-prog-name=ar"]).strip()
    _run([archiver, "rcsD", folder / f"lib{name}.a", *objects])
    return folder


def _write_embedded(library: Library, folder: Path) -> None:
    if stored := library.constants.stored:
        with open(folder / library.folder / "constants.bin", "wb") as file:
            *offsets, end = library.constants.offsets()
            for offset, data in zip(offsets, stored.values(), strict=True):
                file.seek(offset)
                file.write(data.tobytes())
            file.truncate(end)
    for program in (program for program in library.programs if program.target.is_gpu):
        binary = device_toolchains.find(program.target).build(
            program.interface.source, program.target
        )
        (folder / library.code_file(program)).write_bytes(binary.code)


def _run(*commands: processes.Command, folder: Path | None = None) -> str:
    """All of them run one tool."""
    tool = commands[0][0]
    try:
        done = processes.run_all(commands, folder)[-1]
    except OSError as error:
        raise ToolchainError(f"{tool} cannot be run: {error.strerror}") from None
    if done.returncode:
        raise ToolchainError(f"{tool} {processes.ending(done)}\n{done.stderr[:4000]}".rstrip())
    return done.stdout
