"""A text-to-speech model beside ONNX Runtime: `python -m benchmarks.models.piper [MODEL.onnx]`.

Its noise is set to 0, so that both give one waveform. Each engine runs in a process of its own.
"""

from __future__ import annotations

import json
import tempfile
import time
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.table import Table

from benchmarks.engine import measure_cold, median_seconds
from benchmarks.models.minilm import PEER, session
from benchmarks.report import machine

MODEL = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
LENGTHS = 31, 151
TOLERANCE = 1e-3
"""Of a sample, which is from -1 to 1."""


def inputs(length: int) -> list[NDArray[Any]]:
    """Phonemes with a blank between each two, their number, and the three scales."""
    phonemes = np.random.default_rng(0).integers(14, 60, (1, length)) * (np.arange(length) % 2 == 0)
    return [phonemes, np.array([length]), np.array([0, 1, 0], np.float32)]


def _run(engine: str, path: str, folder: Path) -> dict[str, float]:
    module = import_module("onnxruntime" if engine == PEER else "opc.onnx")
    start = time.perf_counter()
    speak = session(path) if engine == PEER else module.load(path)
    speak(*inputs(LENGTHS[0]))
    seconds = {"start": time.perf_counter() - start}
    for length in LENGTHS:
        np.save(folder / f"{engine}{length}.npy", speak(*inputs(length)))
        seconds[str(length)] = median_seconds(partial(speak, *inputs(length)))
    return seconds


@click.command()
@click.argument("path", required=False)
@click.option("--engine", nargs=2, hidden=True)
def main(path: str | None, engine: tuple[str, str] | None) -> None:
    """Times the voice at PATH, by default en_US-ljspeech-medium from Hugging Face."""
    path = path or import_module("huggingface_hub").hf_hub_download(*MODEL)
    if engine:
        print(json.dumps(_run(engine[0], path, Path(engine[1]))))
        return
    table, errors = (
        Table("", PEER, "opc", "speed-up", "difference", title=f"Piper on {machine()}"),
        [],
    )
    with tempfile.TemporaryDirectory() as name:
        theirs, ours = (
            measure_cold(__spec__.name, path, each, Path(name), is_peer=each == PEER)
            for each in (PEER, "opc")
        )
        for n in map(str, LENGTHS):
            wanted, found = (np.load(Path(name) / f"{each}{n}.npy") for each in (PEER, "opc"))
            errors.append(np.abs(found - wanted).max() if found.shape == wanted.shape else np.inf)
            cells = (f"{each[n] * 1e3:.1f} ms" for each in (theirs, ours))
            label = f"{n} phonemes, {wanted.size} samples"
            table.add_row(label, *cells, f"{theirs[n] / ours[n]:.2f}x", f"{errors[-1]:.1e}")
    table.add_row("cold, to a first result", *(f"{each['start']:.1f} s" for each in (theirs, ours)))
    Console(width=110, highlight=False).print(table)
    if not all(error <= TOLERANCE for error in errors):
        raise click.ClickException(f"opc differs from {PEER} by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
