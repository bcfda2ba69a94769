"""`opc ops`: the registry, as a table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from opc.compiler.api.extend.lookup import implementation
from opc.runtime import formatting
from opc.runtime.types import dtypes, plugins, registry
from opc.runtime.types.dtypes import DType
from opc.runtime.types.registry import Implementation, Key


def table(dtype: DType | None, devices: tuple[str, ...]) -> str:
    plugins.load()
    rows = [("operator", "devices", "from", "dtypes"), *_rows(dtype, devices)]
    return "\n".join(formatting.table("<<<<", rows))


def _rows(only: DType | None, devices: tuple[str, ...]) -> Iterator[tuple[str, str, str, str]]:
    """Dtypes that are served alike share a row."""
    known = [only] if only else list(dict.fromkeys(dtypes.BY_NAME.values()))
    for name in sorted(registry.operators):
        groups: dict[tuple[str, str], list[str]] = defaultdict(list)
        for what, by_device in _served(name, known, devices):
            kinds: dict[str, list[str]] = defaultdict(list)
            for device, found in zip(devices, by_device, strict=True):
                if found:
                    kinds[_kind(found)].append(device)
            for kind, places in kinds.items():
                is_all = len(places) == len(registry.DEVICES)
                groups["all" if is_all else ", ".join(places), kind].append(what)
        yield from ((name, *group, " ".join(names)) for group, names in groups.items())


def _served(
    name: str, known: list[DType], devices: tuple[str, ...]
) -> Iterator[tuple[str, list[Implementation | None]]]:
    if name != "cast":
        yield from ((d.name, [implementation(name, d, on) for on in devices]) for d in known)
        return
    for source, to in dict.fromkeys((k.dtype, k.to) for k in list(registry.implementations)):
        if to and (source in known or to in known):
            found = [registry.find(Key(name, source, to, on)) for on in devices]
            yield f"{source.name}->{to.name}", found


def _kind(found: Implementation) -> str:
    if found.kernel is not None:
        return "C kernel" if found.address else "Python kernel"
    return "opc" if found.is_built_in else "C body"
