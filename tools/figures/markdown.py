"""Reads and replaces the first table under a heading."""

from __future__ import annotations

import re
from collections.abc import Sequence


def _table(page: str, heading: str) -> re.Match[str]:
    pattern = rf"^#+ {re.escape(heading)}\n(?:[^#|\n].*\n|\n)*(\|.*\n)\|.*\n((?:\|.*\n)*)"
    if found := re.search(pattern, page, re.M):
        return found
    raise LookupError(f"no table under {heading!r}")


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip()[1:-1].split("|")]


def rows(page: str, heading: str) -> list[dict[str, str]]:
    names, lines = _table(page, heading).groups()
    return [dict(zip(_cells(names), _cells(line), strict=True)) for line in lines.splitlines()]


def with_rows(page: str, heading: str, new: Sequence[Sequence[str]]) -> str:
    table = _table(page, heading)
    if any(len(row) != len(_cells(table[1])) for row in new):
        raise ValueError(f"the rows do not have the columns of {heading!r}")
    lines = "".join(f"| {' | '.join(row)} |\n" for row in new)
    return page[: table.start(2)] + lines + page[table.end(2) :]
