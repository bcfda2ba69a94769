"""ONNX files with an open batch axis, beside ONNX Runtime: `make bench-onnx`.

Each engine runs each model in a process of its own, for several rounds, and keeps its best median.
Each process starts with an empty cache, and one program serves both batches.
"""

from __future__ import annotations

import json
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.engine import measure_cold, median_seconds
from benchmarks.models import minilm
from benchmarks.models.minilm import PEER
from benchmarks.report import machine

BATCHES = 1, 4
TOLERANCE = 1e-4
"""Of the largest result."""

Arrays = list[NDArray[Any]]
Times = dict[str, dict[str, float]]
"""In seconds: by engine, and then by batch or "cold"."""


@dataclass(frozen=True)
class Model:
    write: Callable[[Path], object]
    inputs: Callable[[int], Arrays]
    is_quantised: bool = False


def _normal(*shape: int) -> Callable[[int], Arrays]:
    return lambda batch: [np.random.default_rng(0).standard_normal((batch, *shape), np.float32)]


def _vision(name: str, side: int) -> Model:
    def write(path: Path) -> None:
        import_module("torch").manual_seed(0)
        vision = import_module("benchmarks.models.vision")
        vision.export(getattr(vision, name)(), side, path)

    return Model(write, _normal(3, side, side))


def _lstm(path: Path) -> None:
    path.write_bytes(import_module("benchmarks.models.recurrent").lstm().SerializeToString())


def _minilm(file: str, *, is_quantised: bool = False) -> Model:
    def write(path: Path) -> None:
        found = import_module("huggingface_hub").hf_hub_download(minilm.MODEL[0], file)
        path.write_bytes(Path(found).read_bytes())

    return Model(write, partial(minilm.inputs, length=128), is_quantised)


MODELS = {
    "resnet50": _vision("resnet50", 224),
    "mobilenet": _vision("mobilenet", 224),
    "unet": _vision("UNet", 128),
    "lstm": Model(_lstm, _normal(300, 128)),
    "minilm": _minilm("onnx/model.onnx"),
    "minilm-int8": _minilm("onnx/model_quantized.onnx", is_quantised=True),
}


def _run(engine: str, name: str, folder: Path) -> dict[str, float]:
    module = import_module("onnxruntime" if engine == PEER else "opc.onnx")
    inputs, start = MODELS[name].inputs, time.perf_counter()
    run = (minilm.session if engine == PEER else module.load)(str(folder / "model.onnx"))
    run(*inputs(BATCHES[0]))
    seconds = {"cold": time.perf_counter() - start}
    for batch in BATCHES:
        np.save(folder / f"{engine}{batch}.npy", run(*inputs(batch)))
        seconds[str(batch)] = median_seconds(partial(run, *inputs(batch)))
    return seconds


def _difference(name: str, batch: int, folder: Path) -> tuple[float, float]:
    """From the peer, and the most that it may be.

    A model that quantises as it runs turns a last bit into a whole step, so that the peer's own
    results change with its optimisations. opc must be nearer to one than they are to each other.
    """
    found, *wanted = (np.load(folder / f"{engine}{batch}.npy") for engine in ("opc", PEER))
    if (model := MODELS[name]).is_quantised:
        plain = minilm.session(str(folder / "model.onnx"), optimises=False)
        wanted.append(plain(*model.inputs(batch)))

    def distance(a: NDArray[Any], b: NDArray[Any]) -> float:
        return float(np.abs(a - b).max() / np.abs(b).max())

    limit = max(distance(wanted[-1], wanted[0]), TOLERANCE)
    return min(distance(found, each) for each in wanted), limit


def row(name: str, batch: int, seconds: Times) -> list[str]:
    own, peer = (seconds[engine][str(batch)] for engine in ("opc", PEER))
    times = f"{1e3 * own:.2f}", f"{1e3 * peer:.2f}", f"{peer / own:.2f}"
    return [name, str(batch), *times, f"{seconds['opc']['cold']:.1f}" * (batch == BATCHES[0])]


def _measure(name: str, rounds: int, folder: Path) -> Times:
    """The best time for each batch, and the worst for a cold start."""
    measure = partial(measure_cold, __spec__.name, name, folder=folder)
    runs = [{e: measure(e, is_peer=e == PEER) for e in (PEER, "opc")} for _ in range(rounds)]
    return {
        engine: {key: (max if key == "cold" else min)(x[engine][key] for x in runs) for key in keys}
        for engine, keys in runs[0].items()
    }


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(MODELS)))
@click.option("--rounds", default=3, show_default=True, type=click.IntRange(1))
@click.option("--out", default="build/bench", show_default=True, type=click.Path(path_type=Path))
@click.option("--engine", nargs=2, hidden=True)
def main(names: tuple[str, ...], rounds: int, out: Path, engine: tuple[str, str] | None) -> None:
    """Times the models in NAMES, by default all of them, and checks each against the peer."""
    if engine:
        click.echo(json.dumps(_run(engine[0], names[0], Path(engine[1]))))
        return
    headings = "model", "batch", "opc, ms", f"{PEER}, ms", "ratio", "cold opc, s", "difference"
    table, seconds, ratios, wrong = Table(*headings, box=box.MARKDOWN), {}, [], []
    for name in names or MODELS:
        with tempfile.TemporaryDirectory() as temporary:
            MODELS[name].write((folder := Path(temporary)) / "model.onnx")
            seconds[name] = times = _measure(name, rounds, folder)
            differences = [_difference(name, batch, folder) for batch in BATCHES]
        for batch, (difference, limit) in zip(BATCHES, differences, strict=True):
            ratios.append(times[PEER][str(batch)] / times["opc"][str(batch)])
            wrong += [name] * (math.isnan(difference) or difference > limit)
            table.add_row(*row(name, batch, times), f"{difference:.0e}")
    summary = f"Geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}"
    Console(width=110, highlight=False).print(f"On {machine()}", table, summary)
    if wrong:
        raise click.ClickException(f"opc differs from {PEER} on {', '.join(dict.fromkeys(wrong))}")
    out.mkdir(parents=True, exist_ok=True)
    (out / "onnx.json").write_text(json.dumps({"machine": machine(), "seconds": seconds}, indent=1))


if __name__ == "__main__":
    main()
