"""The commands and their options. Each imports what it needs, so that `--help` is quick."""

from __future__ import annotations

import io
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opc.compiler.cli import mistakes, options, outputs
from opc.runtime import targets
from opc.runtime.errors import Error, TraceError
from opc.runtime.targets import Target

if TYPE_CHECKING:
    from opc.compiler.frontends.python.function import Traced


@click.group(cls=mistakes.Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="opc", prog_name="opc", message="%(prog)s %(version)s")
def main() -> None:
    """Compiles NumPy-style Python into fused native kernels.

    A SOURCE is file.py:function, module:function, file.mlir or file.onnx.

    \b
    Example:
      opc run opc:add x.npy y.npy -o sum.npy
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # A path may be in a script that it lacks.
        sys.stdout.reconfigure(errors="backslashreplace")


@main.command(context_settings={"ignore_unknown_options": True})  # So that -1 can be an input.
@options.source
@click.argument("inputs", nargs=-1)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .npy file, or .npz or .safetensors for several results.",
)
@options.static
@options.passes
@options.target
def run(
    source: str,
    inputs: tuple[str, ...],
    output: Path,
    static: tuple[str, ...],
    passes: tuple[str, ...],
    target: Target,
) -> None:
    """Compiles SOURCE and runs it on INPUTS.

    Each is a number, a .npy, .npz or .safetensors file, or FILE:NAME for one array of those two.

    \b
    Example:
      opc run opc.nn:glu_backward g.npy x.npy --static axis=0 -o dx.npy
    """
    from opc.compiler.cli import sources
    from opc.compiler.cli.run import run_on_files

    for option in (text for text in inputs if text.startswith("--") and not os.path.exists(text)):
        raise click.NoSuchOption(option)
    run_on_files(source, inputs, output, sources.parse_static(static), passes, target)


@main.command()
@options.traced
@click.option("--stage", type=click.Choice(["graph", "fused", "kernel"]), help="Print IR, not C.")
def emit(traced: Traced, target: Target, stage: str | None) -> None:
    """Prints the C for SOURCE, or its IR at a stage. Needs no C compiler.

    \b
    Example:
      opc emit opc.nn:glu --arg 'f32[n,2*h]' --stage graph > glu.mlir
    """
    from opc.compiler import driver

    if stage:
        click.echo(driver.ir(driver.graph_of(traced, target), stage).encode(), nl=False)
    else:
        click.echo(driver.generate(traced.module, target).source, nl=False)


class _ListsPasses(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from opc.compiler import pipeline

        cpu = targets.host()
        helps = {name: step.__doc__ or "" for name, step in pipeline.every_pass(cpu).items()}
        in_order = [step.name for step in pipeline.passes(cpu)]
        with formatter.section("Passes, in the order of a CPU's pipeline"):
            formatter.write_dl([(name, helps[name]) for name in in_order])
        with formatter.section("Passes for GPUs"):
            formatter.write_dl([pair for pair in helps.items() if pair[0] not in in_order])


@main.command(cls=_ListsPasses)
@click.argument("file")
@click.option(
    "-p", "--passes", default="", metavar="PASS,PASS", help="The passes to run, in order."
)
@options.target
def opt(file: str, passes: str, target: Target) -> None:
    """Runs passes over the IR in FILE, or in standard input for -, and prints the result.

    \b
    Example:
      opc opt glu.mlir -p decompose,simplify,fuse
    """
    from xdsl.utils.exceptions import PassFailedException

    from opc.compiler import pipeline
    from opc.compiler.cli import sources
    from opc.dialects import faults, text

    known = pipeline.every_pass(target)
    names = [name.strip() for name in passes.split(",") if name.strip()]
    for name in (name for name in names if name not in known):
        raise Error(f"there is no pass {name!r}; choose from {', '.join(known)}")
    outputs.protect_from_printing("/dev/stdin" if file == "-" else file)
    module = sources.read_ir(file)
    for name in names:
        with faults.own_work(f"the pass {name}"):
            try:
                known[name].apply(text.context(), module)
            except PassFailedException as error:  # Here it is the user who chose the order.
                raise TraceError(f"{error}; `opc opt --help` lists the passes in order") from None
            module.verify()
    click.echo(text.show(module).encode(), nl=False)


@main.command()
@options.traced
@click.option(
    "--dot", is_flag=True, help="Print the graph for Graphviz, a cluster for each kernel."
)
def explain(traced: Traced, target: Target, dot: bool) -> None:
    """Says what was fused, what was not and why, the bytes moved and the workspace.

    \b
    Example:
      opc explain opc.nn:glu_backward --arg 'f32[64,256]' --arg 'f32[64,512]'
    """
    from opc.compiler import driver
    from opc.compiler.cli.dot import draw
    from opc.dialects.function import functions

    graph = driver.graph_of(traced, target)
    if dot:
        click.echo(draw(functions(driver.lowered(graph, "fused"))[0]).encode())
    else:
        click.echo(driver.explain(graph, traced.convention.state))


@main.command()
@options.source
@options.specs
@options.static
@options.passes
@click.option("--name", required=True, help="A C identifier, which names the functions and files.")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write into.",
)
@click.option(
    "--target",
    multiple=True,
    default=["cpu"],
    show_default=True,
    help="Or cpu:aarch64, hip:gfx942, cuda:sm_90 and the like. Repeat it for several.",
)
def build(
    source: str,
    specs: tuple[str, ...],
    static: tuple[str, ...],
    passes: tuple[str, ...],
    name: str,
    output: Path,
    target: tuple[str, ...],
) -> None:
    """Writes SOURCE as a C library that needs no Python, with its header and an example.

    \b
    Example:
      opc build opc.nn:glu --arg 'f32[n,2*h]:strided' --name glu -o glu
    """
    from opc.compiler.cli import sources
    from opc.compiler.export.build import build

    outputs.check_folder(output)
    (function, steps), values = sources.load(source, passes), sources.parse_static(static)
    build(function, *specs, name=name, out=output, target=target, static=values, passes=steps)


@main.command()
@options.traced
def bench(traced: Traced, target: Target) -> None:
    """Times each kernel on random data, beside NumPy and the memory-bandwidth floor.

    A size that is a name is taken to be 1024, or its hint.

    \b
    Example:
      opc bench opc.nn:glu --arg 'f32[1024,2048]'
    """
    from rich.console import Console

    from opc.compiler.cli.bench import measure

    Console(markup=False).print(measure(traced, target))


@main.command()
@click.option("--dtype", help="Only those for this dtype.")
@click.option("--device", help="Only those for this device.")
def ops(dtype: str | None, device: str | None) -> None:
    """Lists the operators by dtype and device, those of plug-ins too.

    \b
    Example:
      opc ops --dtype int32 --device cpu
    """
    from opc.compiler.cli.ops import table
    from opc.runtime.types import dtypes, registry

    devices = (targets.parse(device).device,) if device else registry.DEVICES
    click.echo(table(dtypes.dtype_info(dtype) if dtype else None, devices))


@main.command(context_settings={"ignore_unknown_options": True})  # They are the script's.
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="SCRIPT [ARGUMENTS]...")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The .json trace to write.",
)
@click.option("--checksums", is_flag=True, help="Record one for each kernel's outputs. Slow.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="The most events to keep.")
@click.option(
    "--compare",
    nargs=2,
    type=click.Path(path_type=Path),
    metavar="A B",
    help="Run nothing, and show what changed between two traces.",
)
def profile(
    words: tuple[str, ...],
    output: Path | None,
    checksums: bool,
    limit: int | None,
    compare: tuple[Path, Path] | None,
) -> None:
    """Runs an unchanged Python script, and reports its kernels and memory on standard error.

    Put -- before any arguments of the script's that this command would take for its own.

    \b
    Example:
      opc profile train.py -o trace.json
      opc profile --compare before.json trace.json
    """
    if bool(words) == bool(compare) or (compare and (output or checksums or limit)):
        raise click.UsageError("give a SCRIPT to run, or else only --compare and two traces")
    if compare:
        from opc.runtime.observe.compare import compare as describe_changes

        click.echo(describe_changes(*compare).encode(errors="backslashreplace"))
        return
    from opc.compiler.cli.profile import run_script
    from opc.runtime.observe.profile import LIMIT, profile

    recorder = profile(limit=limit or LIMIT, checksums=checksums)
    raise SystemExit(run_script(Path(words[0]), words[1:], recorder, output))


@main.command()
@click.option("--clear", is_flag=True, help="Delete opc's own files in it, and nothing else.")
def cache(clear: bool) -> None:
    """Shows where compiled programs are kept, how many there are, and the limit on their size.

    \b
    Example:
      opc cache --clear
    """
    from opc.compiler.cli.cache import clear_cache, describe_cache

    click.echo(os.fsencode(clear_cache() if clear else describe_cache()))


@main.command()
def doctor() -> None:
    """Shows the compilers, devices and cache that were found, and how to get what is missing.

    \b
    Example:
      CC=clang opc doctor
    """
    from opc.compiler.cli.doctor import examine, show

    show(findings := examine())
    if any(finding.passed is False for finding in findings):
        sys.exit(1)
