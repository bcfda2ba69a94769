"""A Program as Jupyter shows it."""

from __future__ import annotations

from html import escape
from pathlib import PurePath

from opc.runtime.compiled.interface import Interface, Kernel
from opc.runtime.formatting import counted

_LEFT = ' style="text-align: left"'


def html(heading: str, interface: Interface) -> str:
    """Its kernels, and its source folded away. It needs no compiler and no style sheet."""
    count = counted(len(interface.kernels), "kernel")
    rows = [_row("th", "Kernel", "Computes"), *map(_kernel, interface.kernels)]
    return (
        f"<div><p><code>{escape(heading)}</code> for {escape(interface.target.name)}: {count}</p>"
        f"<table>{''.join(rows)}</table><details><summary>Source</summary>"
        f'<pre style="max-height: 40em; overflow: auto">{escape(interface.source)}</pre>'
        "</details></div>"
    )


def _kernel(kernel: Kernel) -> str:
    return _row("td", kernel.name, ", ".join(PurePath(line).name for line in kernel.lines))


def _row(tag: str, *cells: str) -> str:
    return f"<tr>{''.join(f'<{tag}{_LEFT}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
