"""Times the workloads on a GPU, beside a copy and PyTorch: `python -m benchmarks.gpu`.

Each result is checked before it is timed. On a simulator it is only checked.
"""

from __future__ import annotations

import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import click
import numpy as np

import opc
from benchmarks import gpu_cases
from benchmarks.engine import Run, array_of, tensor_of
from benchmarks.gpu_cases import Case, Function
from benchmarks.workloads import SIZES
from opc.runtime import targets, tree
from opc.runtime.gpu.devices import Device, find, first_vendor

GOAL = 0.85
"""Of the copy's bandwidth, at size L."""

_BATCH_SECONDS = 0.02
"""Long enough to hide the wait at its end."""

_ROW = f"{{:{max(map(len, gpu_cases.NAMES))}}} {{:4}} {{:>9}} {{:>14}} {{:>11}} {{:>17}} {{:>6}}"


def median_seconds(run: Run, wait: Callable[[], object]) -> float:
    """Of one call among several that are queued back to back."""

    def batch(calls: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        wait()
        return (time.perf_counter() - start) / calls

    calls = math.ceil(_BATCH_SECONDS / min(batch(2), batch(2)))
    return statistics.median(batch(calls) for _ in range(5))


def _complain(who: str, error: Exception) -> None:
    click.echo(f"{who}: {type(error).__name__}: {str(error).strip()[:2000]}")


@dataclass(frozen=True)
class Peer:
    """PyTorch. Its failures are shown, but are not opc's."""

    torch: Any
    device: str

    @classmethod
    def on(cls, torch: Any, device: Device) -> Peer | None:
        vendor = "hip" if torch and torch.version.hip else "cuda"
        if not (torch and device.target.startswith(vendor) and torch.cuda.is_available()):
            return None
        torch.cuda.set_device(device.index)
        torch.set_float32_matmul_precision("highest")  # No TF32, which keeps only 10 bits.
        return cls(torch, f"cuda:{device.index}")

    def measure(self, case: Case) -> list[float | str]:
        """The seconds of its own operator and of `torch.compile`, or why there are none."""
        self.torch.compiler.reset()
        found = [self._measure(case, each) if each else "" for each in (case.native, case.compiled)]
        self.torch.cuda.empty_cache()
        return found

    def _measure(self, case: Case, prepare: Callable[[Any], Function]) -> float | str:
        try:
            tensors = [tensor_of(self.torch, x).to(self.device) for x in case.arrays]
            run = partial(prepare(self.torch), *tensors)
            if not case.is_right(tree.map_leaves(lambda _, x: array_of(x.cpu()), run()), True):
                return "wrong"
            return median_seconds(run, self.torch.get_device_module(self.device).synchronize)
        except Exception as error:
            _complain("PyTorch", error)
            return "failed"


class Table:
    def __init__(self, device: Device, peer: Peer | None, *, is_timed: bool) -> None:
        self.device, self.peer, self.is_timed = device, peer, is_timed
        self.stream, self.bandwidth = opc.Stream(device), math.nan

    def start(self) -> None:
        if not self.is_timed:
            click.echo(f"{self.device} is a simulator, so results are checked and not timed.")
        else:
            data = np.ones(SIZES["L"], np.float32)
            with self.stream:
                copy = opc.to_device(data, self.device).copy
                self.bandwidth = 2 * data.nbytes / median_seconds(copy, self.stream.synchronize)
            click.echo(
                f"{self.device.name}: a copy reads and writes {self.bandwidth / 1e9:.0f} GB/s.\n"
                f"The goal at size L is {GOAL:.0%} of that and no slower than torch.compile, or "
                "for a matmul half of PyTorch's speed."
            )
        if self.peer:
            click.echo(f"The peer is PyTorch {self.peer.torch.__version__}.")
        else:
            click.echo("PyTorch is not run: no build of it for this device is installed.")
        titles = "opc, us", "rate", "PyTorch, us", "torch.compile, us", "goal"
        titles_shown = titles if self.is_timed else ("opc", "", "", "", "")
        click.echo("\n" + _ROW.format("workload", "size", *titles_shown).rstrip())

    def add(self, name: str, size: str) -> bool:
        """Prints a row, and says whether opc's results were right."""
        case = gpu_cases.make(name, size)
        try:
            own, moved = self._measure(case)
        except opc.Error as error:
            _complain("opc", error)
            own, moved = "FAILED", 0
        opc.empty_cache()
        native, compiled = self.peer.measure(case) if self.peer else ("", "")
        rate = verdict = ""
        if isinstance(own, float):
            share = moved / own / self.bandwidth
            if case.is_memory_bound:
                rate = f"{share:.0%} of a copy"
            elif case.flops:
                rate = f"{case.flops / own / 1e12:.1f} TFLOP/s"
            verdict = _verdict(case, own, share, native, compiled) if size == "L" else ""
        cells = [x if isinstance(x, str) else f"{x * 1e6:.1f}" for x in (own, native, compiled)]
        click.echo(_ROW.format(name, size, cells[0], rate, *cells[1:], verdict).rstrip())
        return own not in ("FAILED", "WRONG")

    def _measure(self, case: Case) -> tuple[float | str, int]:
        """The time, and the bytes that any implementation must move."""
        with self.stream:
            run = partial(opc.jit(case.own), *(opc.to_device(x, self.device) for x in case.arrays))
            results = tree.map_leaves(lambda _, x: x.numpy(), run())
            if not case.is_right(results, False):
                return "WRONG", 0
            moved = sum(x.nbytes for _, x in tree.leaves([case.arrays, results]))
            return median_seconds(run, self.stream.synchronize) if self.is_timed else "right", moved


def _verdict(
    case: Case, own: float, share: float, native: float | str, compiled: float | str
) -> str:
    """A question mark if that takes a peer's time which is missing."""
    if case.vendor_share:
        peer, needed = native, case.vendor_share
    elif not case.is_memory_bound:
        return ""
    elif share < GOAL:
        return "missed"
    else:
        peer, needed = compiled, 1
    return "?" if isinstance(peer, str) else "met" if peer / own >= needed else "missed"


def device_of(target: str | None, index: int = 0) -> Device:
    try:
        return find(target or first_vendor(), index)
    except opc.DeviceError as error:
        raise click.ClickException(str(error)) from None


def _torch() -> Any:
    try:
        return import_module("torch")
    except (ImportError, OSError):
        return None


@click.command()
@click.argument("names", nargs=-1)
@click.option("--sizes", default="".join(SIZES), show_default=True)
@click.option("--target", help="By default, the vendor of the first GPU.")
@click.option("--index", default=0, show_default=True)
@click.option("--which", is_flag=True, help="Only print the target of that GPU.")
def main(names: tuple[str, ...], sizes: str, target: str | None, index: int, which: bool) -> None:
    """Times the workloads or groups in NAMES, by default all of them."""
    is_simulated = target in targets.SIMULATED
    # Before opc loads a driver, so that the two share one HIP runtime.
    torch = None if which or is_simulated else _torch()
    device = device_of(target, index)
    if which:
        click.echo(device.target)
        return
    if not (cases := gpu_cases.chosen(names, sizes)):
        raise click.UsageError(f"nothing matches; the workloads are {', '.join(gpu_cases.NAMES)}")
    table = Table(device, Peer.on(torch, device), is_timed=not is_simulated)
    table.start()
    if wrong := [name for name, size in cases if not table.add(name, size)]:
        sys.exit(f"opc failed on {', '.join(dict.fromkeys(wrong))}")


if __name__ == "__main__":
    main()
