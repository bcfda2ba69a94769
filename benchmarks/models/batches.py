"""An open batch axis of 1, beside a static one: `python -m benchmarks.models.batches`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import click
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

import opc
from benchmarks.engine import side_by_side
from benchmarks.report import machine
from opc import nn

Shape = tuple[int, ...]

CASES: dict[str, tuple[Callable[..., Any], Shape, list[Shape]]] = {
    # The function, the shape of one member of the batch, and those of the weights.
    "3x3 convolution": (partial(nn.conv, padding=1), (64, 56, 56), [(64, 64, 3, 3)]),
    "the same on 7x7": (partial(nn.conv, padding=1), (512, 7, 7), [(512, 512, 3, 3)]),
    "7x7 on colours": (partial(nn.conv, stride=2, padding=3), (3, 224, 224), [(64, 3, 7, 7)]),
    "depthwise": (
        partial(nn.conv, stride=2, padding=1, groups=96),
        (96, 112, 112),
        [(96, 1, 3, 3)],
    ),
    "transposed": (partial(nn.conv_transpose, stride=2, padding=1), (64, 28, 28), [(64, 32, 4, 4)]),
    "max pool": (partial(nn.max_pool, kernel_size=3, stride=2, padding=1), (64, 112, 112), []),
    "global mean": (partial(nn.adaptive_avg_pool, output_size=1), (2048, 7, 7), []),
    "x @ w, small": (np.matmul, (256,), [(256, 256)]),
    "x @ w": (np.matmul, (1024,), [(1024, 1000)]),
    "x @ w, large": (np.matmul, (4096,), [(4096, 4096)]),
    "linear, small": (nn.linear, (256,), [(256, 256)]),
    "linear": (nn.linear, (1024,), [(1000, 1024)]),
    "linear, large": (nn.linear, (4096,), [(4096, 4096)]),
}


def _spec(*shape: int | str) -> str:
    return f"f32[{','.join(map(str, shape))}]"


def measure(name: str, *, is_constant: bool) -> list[float]:
    """The seconds with a static batch, and with an open one."""
    function, member, shapes = CASES[name]
    rng = np.random.default_rng(0)
    x, *weights = (rng.standard_normal(shape, np.float32) for shape in ((1, *member), *shapes))
    constants, given = (list(map(opc.constant, weights)), []) if is_constant else ([], weights)
    runs = []
    for batch in (1, "n"):
        specs = _spec(batch, *member), *(_spec(*w.shape) for w in given)
        program = opc.compile(lambda *xs: function(*xs, *constants), *specs)
        runs.append(partial(program, x, *given))
    np.testing.assert_allclose(runs[0](), runs[1](), 1e-3, 1e-3)
    return side_by_side(*runs)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
def main(names: tuple[str, ...]) -> None:
    """Times the cases in NAMES, by default all of them."""
    table = Table("case", "weights", "static, us", "open, us", "ratio", box=box.MARKDOWN)
    for name in names or CASES:
        for kind in ("arguments", "constants") if CASES[name][2] else ("",):
            static, open_ = measure(name, is_constant=kind == "constants")
            table.add_row(
                name, kind, f"{1e6 * static:.1f}", f"{1e6 * open_:.1f}", f"{open_ / static:.2f}"
            )
    Console(width=110, highlight=False).print(f"On {machine()}", table)


if __name__ == "__main__":
    main()
