"""Which constants a library's file holds, and which it makes from those when it is loaded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import Any

from numpy.typing import NDArray

from opc.runtime.compiled.interface import Interface, Panels
from opc.runtime.compiled.panels import pack
from opc.runtime.types import dtypes

_ALIGNMENT = 256

_PADDING = 9 / 8
"""Panels may be this much larger than their source, and still count as one copy of it."""


@dataclass(frozen=True)
class Constants:
    """Only those that a kernel reads. A program's operands number the stored ones first."""

    stored: Mapping[str, NDArray[Any]]
    packed_on_load: Mapping[str, Panels]

    @classmethod
    def of(cls, interfaces: Sequence[Interface], given: Mapping[str, NDArray[Any]]) -> Constants:
        """A tied embedding is read both whole and in panels, and each instruction set has panels
        of its own width. Storing each such layout would multiply the size of the file."""
        panels = {each.key: each for interface in interfaces for each in interface.panels}
        sizes: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for key in (key for interface in interfaces for key in interface.constants):
            if key in panels:
                sizes[panels[key].source][key] = packed_bytes(panels[key])
            else:
                sizes[key][key] = given[key].nbytes
        stored: dict[str, NDArray[Any]] = {}
        on_load: dict[str, Panels] = {}
        for source, layouts in sizes.items():
            if sum(layouts.values()) > given[source].nbytes * _PADDING:
                stored[source] = given[source]
                on_load |= {key: panels[key] for key in layouts if key in panels}
            else:
                for key in layouts:
                    stored[key] = pack(panels[key], given[source]) if key in panels else given[key]
        return cls(stored, on_load)

    def numbers(self) -> dict[str, int]:
        return {key: k for k, key in enumerate([*self.stored, *self.packed_on_load])}

    def offsets(self) -> list[int]:
        """Where each stored one starts in `constants.bin`, and then where the last one ends."""
        sizes = (-(-data.nbytes // _ALIGNMENT) * _ALIGNMENT for data in self.stored.values())
        return list(accumulate(sizes, initial=0))


def packed_bytes(panels: Panels) -> int:
    return prod(panels.packed) * dtypes.spelled(panels.dtype).size
