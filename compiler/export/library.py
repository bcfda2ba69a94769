"""What a library holds, and what it promises its callers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opc.compiler.export import spelling
from opc.compiler.export.constants import Constants
from opc.compiler.export.external_kernels import check_symbols
from opc.compiler.export.lengths import pad_results
from opc.compiler.export.variants import (
    Emitted,
    Variant,
    has_strided_variant,
    takes_any_strides,
    variants_of,
)
from opc.compiler.frontends.python.function import Traced
from opc.dialects.function import FuncOp, functions
from opc.dialects.signature import Parameter, own_strides
from opc.runtime import tree
from opc.runtime.calls.convention import Slot
from opc.runtime.gpu import driver
from opc.runtime.targets import Target

_DTYPE_CODES = {"i": "INT", "u": "UINT", "f": "FLOAT", "c": "COMPLEX", "b": "BOOL"}


@dataclass(frozen=True)
class LibraryPort:
    """An argument or a result of the library's functions."""

    name: str
    parameter: Parameter
    use: str
    """As `opc_use` in `library.h` has it."""
    aliases: tuple[int, ...]
    origin: str
    """Where it is among the Python function's arguments or results."""
    shape: str = ""
    """The port that gives its true shape, if its own is only a bound."""

    @property
    def kind(self) -> str:
        """As `opc_kind` has it."""
        p = self.parameter
        if p.weak or p.layout is None:
            return (p.weak or "contiguous").upper()
        return "STRIDED" if takes_any_strides(p) else "LAID_OUT"

    @property
    def dtype(self) -> str:
        """The initialiser of its `opc_dtype`."""
        dtype = self.parameter.array.dtype
        if dtype.is_custom:
            return f"{{OPC_DTYPE_CUSTOM, 8, {dtype.size}}}"
        code = "BFLOAT" if dtype.name == "bf16" else _DTYPE_CODES[dtype.kind]
        return f"{{OPC_DTYPE_{code}, {8 * dtype.size}, 1}}"


@dataclass(frozen=True)
class Library:
    name: str
    func: FuncOp
    """At stage `graph`."""
    targets: Sequence[Target]
    variants: Sequence[Variant]
    ports: Sequence[LibraryPort]
    constants: Constants

    @classmethod
    def of(cls, name: str, traced: Traced, targets: Sequence[Target]) -> Library:
        traced = replace(traced, module=traced.module.clone())
        (func,) = functions(traced.module)
        padded, variants = pad_results(func), variants_of(traced.module, targets)
        check_symbols(name, (k for v in variants for k in v.graph.external_kernels))
        constants = Constants.of([v.graph.interface for v in variants], traced.constants)
        return cls(name, func, targets, variants, _ports(traced, variants, padded), constants)

    @property
    def folder(self) -> str:
        """Of the sources that its callers need not read."""
        return f"{self.name}_src"

    @property
    def programs(self) -> list[Emitted]:
        return [program for variant in self.variants for program in variant.programs]

    @property
    def linked_files(self) -> list[Path]:
        """The shared libraries that hold its external kernels."""
        return list(dict.fromkeys(k.file for p in self.programs for k in p.external_kernels))

    @property
    def synchronizes(self) -> bool:
        """Whether a call may wait for the GPU."""
        return any(program.interface.synchronizes for program in self.programs)

    @property
    def vendor(self) -> str:
        """`CPU`, `HIP` or `CUDA`."""
        return self.targets[0].vendor.upper()

    @property
    def drivers(self) -> list[str]:
        """The files in which a GPU library looks for its driver."""
        return driver.files_of(self.targets[0])

    def code_file(self, program: Emitted) -> str:
        """Where its code object is left."""
        suffix = {"hip": "hsaco", "cuda": "cubin"}.get(program.target.device, "image")
        return f"{self.name}.{program.label}.{suffix}"

    def symbol(self, name: str) -> str:
        """For what its files share. The prefix lets two libraries link statically."""
        return f"{self.name}_opc_{name.removeprefix('opc_').replace('-', '_')}"


def _ports(traced: Traced, variants: Sequence[Variant], padded: Sequence[int]) -> list[LibraryPort]:
    (func,) = functions(traced.module)
    inputs, updated = func.parameters.data, func.returns.updated
    results = [
        Parameter(p.name, p.array, layout=own_strides(p.name, p.array.rank) or None)
        if has_strided_variant(func)
        else p
        for p in func.outputs()[: len(func.returns.returned)]
    ]
    places = {
        leaf.position: ("result", *path)
        for path, leaf in tree.leaves(traced.convention.results)
        if isinstance(leaf, Slot)
    }
    shapes = dict(enumerate(padded, len(results) - len(padded)))
    places |= dict.fromkeys(shapes, ("result",))  # Python has no such result to point to.
    paths = [*traced.convention.inputs, *(places[k] for k in range(len(results)))]

    # The header's promise must hold whichever target is chosen.
    aliases: dict[int, set[int]] = {}
    for variant in (v for v in variants if not v.is_strided):
        interface = variant.graph.interface
        written = *range(len(inputs), len(paths)), *variant.staged, *interface.updated
        for k, port in zip(written, (*interface.results, *interface.updates), strict=True):
            safe = set(port.may_overwrite) - updated.keys()
            aliases[k] = aliases.get(k, safe) & safe

    uses = dict.fromkeys(range(len(inputs)), "READ") | dict.fromkeys(updated, "UPDATED")
    uses |= {k: "STAGED" for variant in variants for k in variant.staged}
    for k, of in shapes.items():
        results[k] = replace(results[k], name=f"{results[of].name}_shape")
    names = spelling.parameter_names(p.name for p in (*inputs, *results))
    ports = [
        LibraryPort(
            name, p, uses.get(k, "RESULT"), tuple(sorted(aliases.get(k, ()))), tree.show(path)
        )
        for k, (name, p, path) in enumerate(zip(names, (*inputs, *results), paths, strict=True))
    ]
    for k, of in shapes.items():
        ports[len(inputs) + of] = replace(ports[len(inputs) + of], shape=names[len(inputs) + k])
    return ports
