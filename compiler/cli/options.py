"""The parameters that several commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import click

from opc.compiler.cli import outputs
from opc.runtime import targets
from opc.runtime.targets import Target

source = click.argument("source")
specs = click.option(
    "--arg",
    "specs",
    multiple=True,
    metavar="SPEC",
    help="One for each argument: 'f32[n,64]', 'float'.",
)
static = click.option(
    "--static", multiple=True, metavar="NAME=VALUE", help="A compile-time argument."
)
passes = click.option(
    "--pass",
    "passes",
    multiple=True,
    metavar="FILE.py:NAME",
    help="An xDSL pass of your own, to run on stage graph.",
)
target = click.option(
    "--target",
    default="cpu",
    show_default=True,
    callback=lambda _context, _option, name: targets.parse(name),
    help="Or hip, cuda:sm_90, cpu:aarch64 and so on.",
)


def traced(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command all of the above, and calls it with the graph, the target and its own."""

    @source
    @specs
    @static
    @passes
    @target
    @functools.wraps(command)
    def tracing(
        source: str,
        specs: Sequence[str],
        static: Sequence[str],
        passes: Sequence[str],
        target: Target,
        **own: Any,
    ) -> None:
        from opc.compiler.api.compile import to_graph
        from opc.compiler.cli import sources

        try:
            function, steps = sources.load(source, passes)
        finally:  # If `>` has emptied it, that is why it failed.
            for named in (source, *passes):
                outputs.protect_from_printing(sources.file_of(named))
        command(to_graph(function, specs, sources.parse_static(static), steps), target, **own)

    return tracing
