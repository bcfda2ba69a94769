"""A sentence encoder beside ONNX Runtime: `python -m benchmarks.models.minilm [MODEL.onnx]`.

Each engine runs in a process of its own, for several rounds, and keeps its best median.
"""

from __future__ import annotations

import gc
import json
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.table import Table

from benchmarks import exported
from benchmarks.engine import measure_cold, median_seconds
from benchmarks.report import machine

MODEL = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
SHAPES = (1, 16), (1, 128), (8, 128)
TOLERANCE = 1e-4
PEER = "ONNX Runtime"

Encoder = Callable[..., NDArray[Any]]


def inputs(batch: int, length: int) -> list[NDArray[Any]]:
    """Tokens, their mask and their types. Each sentence is shorter than the last."""
    tokens = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    mask = np.arange(length) < length - np.arange(batch)[:, None] * length // (2 * batch)
    return [tokens, mask.astype(np.int64), np.zeros_like(tokens)]


def session(path: str, *, optimises: bool = True) -> Encoder:
    """With all of its graph optimisations or none, and a thread for each core that may be used."""
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    levels = runtime.GraphOptimizationLevel
    options.graph_optimization_level = (
        levels.ORT_ENABLE_ALL if optimises else levels.ORT_DISABLE_ALL
    )
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))[0]


def _resident() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _from_python(engine: str, path: str, folder: Path) -> Iterator[tuple[str, float]]:
    load = session if engine == PEER else import_module("opc.onnx").load
    if engine == PEER:
        import_module("onnxruntime")
    before, start = _resident(), time.perf_counter()
    encode = load(path)
    encode(*inputs(*SHAPES[0]))
    yield "start", time.perf_counter() - start
    yield "memory", _resident() - before
    for shape in SHAPES:
        np.save(folder / f"{engine}{shape}.npy", encode(*inputs(*shape)))
        yield str(shape), median_seconds(partial(encode, *inputs(*shape)))


def _from_c(engine: str, path: str, folder: Path) -> Iterator[tuple[str, float]]:
    """One library, for any batch and length."""
    with exported.library_of(import_module("opc.onnx").load(path), (), tensors=4) as library:
        for shape in SHAPES:
            hidden = np.zeros_like(np.load(folder / f"{PEER}{shape}.npy"))
            run = exported.calls(library, [*inputs(*shape), hidden])
            yield str(shape), median_seconds(run) / exported.CALLS
            np.save(folder / f"{engine}{shape}.npy", hidden)


ENGINES = {PEER: _from_python, "opc": _from_python, "opc from C": _from_c}


def _error(engine: str, folder: Path) -> float:
    results = ([np.load(folder / f"{e}{shape}.npy") for e in (engine, PEER)] for shape in SHAPES)
    return float(np.max([np.abs(found - wanted).max() for found, wanted in results]))


@click.command()
@click.argument("path", required=False)
@click.option("--rounds", default=2, show_default=True, type=click.IntRange(1))
@click.option("--engine", nargs=2, hidden=True)
def main(path: str | None, rounds: int, engine: tuple[str, str] | None) -> None:
    """Times the model at PATH, by default all-MiniLM-L6-v2 from Hugging Face."""
    path = path or import_module("huggingface_hub").hf_hub_download(*MODEL)
    if engine:
        print(json.dumps(list(ENGINES[engine[0]](engine[0], path, Path(engine[1])))))
        return
    best: dict[str, dict[str, float]] = {name: {} for name in ENGINES}
    with tempfile.TemporaryDirectory() as folder:
        for name in [*ENGINES] * rounds:
            figures = measure_cold(__spec__.name, path, name, Path(folder), is_peer=name == PEER)
            for key, value in figures.items():
                best[name][key] = min(best[name].get(key, math.inf), value)
        errors = {name: _error(name, Path(folder)) for name in ENGINES}

    table = Table("", *ENGINES, "speed-up", title=f"MiniLM on {machine()}")
    for shape in SHAPES:
        times = [best[name][str(shape)] for name in ENGINES]
        cells = (f"{seconds * 1e3:.2f} ms" for seconds in times)
        table.add_row("x".join(map(str, shape)), *cells, f"{times[0] / times[1]:.2f}x")
    table.add_row("largest difference", "", *(f"{errors[name]:.1e}" for name in [*ENGINES][1:]))
    table.add_row("cold, to a first result", *(f"{best[e]['start']:.1f} s" for e in (PEER, "opc")))
    table.add_row("memory / file size", "", f"{best['opc']['memory'] / os.path.getsize(path):.2f}")
    Console(width=110, highlight=False).print(table)
    if not all(error <= TOLERANCE for error in errors.values()):
        raise click.ClickException(f"opc differs from {PEER} by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
