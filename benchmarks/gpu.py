"""Times the workloads on a GPU, beside a copy and `torch.compile`: `python -m benchmarks.gpu`.

Both libraries work on the null stream of one process, so the same events time both.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import pairwise
from typing import Any

import click
import numpy as np

import opc
from benchmarks import workloads
from benchmarks.engine import Arrays, check, tensor_of, torch_namespace
from benchmarks.workloads import SIZES, WORKLOADS, Workload
from opc.runtime import tree
from opc.runtime.gpu import timing
from opc.runtime.gpu.devices import Device, find, first_vendor

GOAL = 0.85
"""Of the copy's bandwidth, at size L."""

_MATMUL_GROUPS = "matmul", workloads.BESIDE_BLAS
"""The groups that arithmetic limits, and not memory."""


def median_seconds(device: Device, run: Callable[[], object], calls: int) -> float:
    """Of one call among several that are queued back to back. The first such batch warms up."""
    with device._context as driver:
        events = [driver.get("create_event", 0) for _ in range(7)]
        driver.call("record", events[0], 0)
        for event in events[1:]:
            for _ in range(calls):
                run()
            driver.call("record", event, 0)
        driver.call("finish_event", events[-1])
        batches = [timing.seconds(driver, *pair) for pair in pairwise(events)]
        for event in events:
            driver.call("destroy_event", event)
    return statistics.median(batches[1:]) / calls


def _opc(device: Device, workload: Workload, arrays: Arrays, calls: int) -> tuple[float, int]:
    """The time, and the bytes that any implementation must move."""
    inputs = [opc.to_device(array, device) for array in arrays]
    run = partial(opc.jit(partial(workload.formula, opc)), *inputs)
    results = tree.map_leaves(lambda _, x: x.numpy(), run())
    check(results, workload, arrays)
    moved = sum(x.nbytes for _, x in tree.leaves([arrays, results]))
    return median_seconds(device, run, calls), moved


def _torch(torch: Any, device: Device, workload: Workload, arrays: Arrays, calls: int) -> float:
    tensors = [tensor_of(torch, array).to(f"cuda:{device.index}") for array in arrays]
    torch.compiler.reset()
    torch.set_float32_matmul_precision("highest")  # No TF32, which keeps only 10 bits.
    compiled = torch.compile(workload.formula, fullgraph=True, dynamic=False)
    run = partial(compiled, torch_namespace(torch), *tensors)
    check(tree.map_leaves(lambda _, x: x.cpu(), run()), workload, arrays, is_peer=True)
    return median_seconds(device, run, calls)


def _torch_for_gpus() -> Any:
    """It is imported before opc loads a driver, so that the two share one HIP runtime."""
    try:
        torch = import_module("torch")
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None


def _device(target: str | None, index: int) -> Device:
    try:
        return find(target or first_vendor(), index)
    except opc.DeviceError as error:
        raise click.ClickException(str(error)) from None


@click.command()
@click.argument("names", nargs=-1)
@click.option("--sizes", default="".join(SIZES), show_default=True)
@click.option("--target", help="By default, the vendor of the first GPU.")
@click.option("--index", default=0, show_default=True)
@click.option("--calls", default=20, show_default=True, type=click.IntRange(1), help="In a batch.")
@click.option("--which", is_flag=True, help="Only print the target of that GPU.")
def main(
    names: tuple[str, ...], sizes: str, target: str | None, index: int, calls: int, which: bool
) -> None:
    """Times the workloads or groups in NAMES, by default all of them."""
    torch = None if which or (target or "").startswith("gpu-sim") else _torch_for_gpus()
    device = _device(target, index)
    if which:
        click.echo(device.target)
        return
    cases = workloads.cases(names, sizes)
    if "L" in sizes:  # A GPU needs a larger matmul than the CPU's to reach its full speed.
        chosen = (name for name, _ in workloads.cases(names, "M"))
        cases += [(name, "L") for name in chosen if WORKLOADS[name].group == workloads.BESIDE_BLAS]
    if not cases:
        raise click.UsageError(f"nothing matches; the workloads are {', '.join(WORKLOADS)}")

    data = np.ones(SIZES["L"], np.float32)
    bandwidth = 2 * data.nbytes / median_seconds(device, opc.to_device(data, device).copy, calls)
    click.echo(f"{device.name}, {device}. A copy reads and writes {bandwidth / 1e9:.0f} GB/s.")
    click.echo(f"The goal at size L is {GOAL:.0%} of that, and no slower than torch.compile.")
    if not torch:
        click.echo("torch.compile is not run: that takes a build of PyTorch for this device.")
    row = f"{{:{max(map(len, WORKLOADS))}}} {{:4}} {{:>10}} {{:>10}} {{:>18}} {{:>7}}".format
    click.echo("\n" + row("workload", "size", "opc, us", "of a copy", "torch.compile, us", "goal"))
    for name, size in cases:
        workload = WORKLOADS[name]
        arrays = workload.inputs(*SIZES[size])
        own, moved = _opc(device, workload, arrays, calls)
        share, peer = moved / own / bandwidth, None
        if torch:
            peer = _torch(torch, device, workload, arrays, calls)
        is_missed = share < GOAL or (peer is not None and own > peer)
        verdict = "" if size != "L" else "MISSED" if is_missed else "met" if peer else "?"
        shown = [f"{share:.0%}", f"{peer * 1e6:.1f}" if peer else "not run", verdict]
        if workload.group in _MATMUL_GROUPS:
            shown[0] = shown[2] = ""
        click.echo(row(name, size, f"{own * 1e6:.1f}", *shown))


if __name__ == "__main__":
    main()
