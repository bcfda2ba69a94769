"""Keeps source locations out of what is cached, so that code that has only moved is still a hit.

Each operation that has a location is compiled with its number in the location's place. Whoever
loads the result puts the present lines back.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, ModuleOp, StringAttr
from xdsl.ir import Operation

from opc.dialects.base import source_line, statements
from opc.dialects.function import functions
from opc.runtime.compiled.interface import Interface, Kernel
from opc.runtime.types.c_text import comment

_FILE, _NO_LINE = "<operation>", "computes"
_NUMBERED = re.compile(rf"{_FILE}:(\d+)")
_COMMENT_LINE = re.compile(rf"^ \*   ({_FILE}:\d+|{_NO_LINE}): (.*)\n", re.MULTILINE)
_COMMENT = re.compile(f"(?:{_COMMENT_LINE.pattern})+", re.MULTILINE)
# A printed string holds no quote and no line break, so nothing inside one can match.
_PRINTED = re.compile(r' (loc)\("[^"]*":\d+:\d+\)$| origin "[^"]*"$', re.MULTILINE)


def without_locations(graph_text: str) -> str:
    """It still shows which operations have one, since the numbers depend on that."""
    return _PRINTED.sub(lambda found: " loc" if found[1] else "", graph_text)


def _located(module: ModuleOp) -> Iterator[Operation]:
    (func,) = functions(module)
    return (op for op in statements(func.block) if isinstance(op.location, FileLineColLoc))


def lines_of(module: ModuleOp) -> list[str]:
    """The `file:line` that each number stands for."""
    return list(map(source_line, _located(module)))


def number_locations(module: ModuleOp) -> None:
    file, column = StringAttr(_FILE), IntAttr(0)
    for number, op in enumerate(_located(module)):
        op.location = FileLineColLoc(file, IntAttr(number), column)


def comment_lines(operations: Iterable[tuple[str, str]]) -> Iterator[str]:
    """For the head of a kernel: the names of its operations, grouped by the user's line."""
    for line, names in by_line(operations).items():
        yield comment(f" *   {PurePath(line).name or _NO_LINE}: {', '.join(names)}")


def by_line(operations: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for line, name in dict.fromkeys(operations):
        found.setdefault(line, []).append(name)
    return found


def restore(interface: Interface, lines: Sequence[str]) -> Interface:
    """With the user's line wherever it has an operation's number."""

    def in_text(text: str) -> str:
        return _NUMBERED.sub(lambda found: lines[int(found[1])], text)

    def regrouped(found: re.Match[str]) -> str:
        operations = (
            ("" if place == _NO_LINE else in_text(place), name)
            for place, names in _COMMENT_LINE.findall(found[0])
            for name in names.split(", ")
        )
        return "".join(f"{line}\n" for line in comment_lines(operations))

    def in_source(source: str) -> str:
        source = _COMMENT.sub(regrouped, source)
        return _NUMBERED.sub(lambda found: comment(in_text(found[0])), source)

    def in_kernel(kernel: Kernel) -> Kernel:
        operands = tuple(replace(x, line=in_text(x.line)) for x in kernel.operands)
        own = tuple(dict.fromkeys(map(in_text, kernel.lines)))
        return replace(kernel, lines=own, operands=operands)

    return replace(
        interface,
        kernels=tuple(map(in_kernel, interface.kernels)),
        checks=tuple(replace(check, need=in_text(check.need)) for check in interface.checks),
        failures=tuple(replace(each, line=in_text(each.line)) for each in interface.failures),
        unbounded=tuple(map(in_text, interface.unbounded)),
        source=in_source(interface.source),
        host_source=in_source(interface.host_source),
        parts=tuple(map(in_source, interface.parts)),
    )
