"""The language model example beside `transformers`: `make bench-generation`.

Each engine runs in a process of its own, for several rounds, and keeps its best median. A call
reads the prompt and then makes greedy tokens, and all of that is timed.
"""

from __future__ import annotations

import json
import operator
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.engine import in_a_process, times
from benchmarks.report import machine

EXAMPLE = Path(__file__).parents[2] / "examples/language_model"
PEER = "transformers"
COUNT, LONG, SAMPLES = 64, 512, 3
TEXTS = (
    "The best way to learn a new language is",
    "In 1854, a doctor in London noticed that",
    "def fibonacci(n):",
    "She opened the door, and",
    "The recipe calls for two cups of",
    "Scientists have long wondered why",
)

Generate = Callable[[list[int]], tuple[list[int], float]]
"""Gives the new tokens, and the seconds that they took."""


class Record(NamedTuple):
    tokens: list[list[int]]
    """For each of the texts."""
    short: float
    """Tokens a second, after a short prompt."""
    long: float
    bandwidth: float
    """Bytes a second, between the samples of `short`. On a shared host it changes by the second."""


def _example(module: str) -> Any:
    if str(EXAMPLE) not in sys.path:
        sys.path.insert(0, str(EXAMPLE))
    return import_module(module)


def _timed(generate: Callable[[list[int]], Any], prompt: list[int]) -> tuple[list[int], float]:
    start = time.perf_counter()
    return generate(prompt).tolist(), time.perf_counter() - start


def _transformers(model: str) -> Generate:
    torch, transformers = import_module("torch"), import_module("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    peer = transformers.GPT2LMHeadModel.from_pretrained(model, dtype=torch.float32)
    for parameter in peer.parameters():  # In its own memory it is faster than in the mapped file.
        parameter.data = parameter.data.clone()
    generate = torch.inference_mode()(partial(peer.generate, max_new_tokens=COUNT, do_sample=False))
    return partial(_timed, lambda prompt: generate(torch.tensor([prompt]))[0, len(prompt) :])


def _opc(model: str, dtype: str) -> Generate:
    function = _example("checkpoint").load(model, dtype).generate
    program = import_module("opc").compile(function, *_example("gpt2").SPECS)
    return partial(_timed, lambda prompt: program(np.array(prompt), COUNT, 1, 1.0, 0))


def _from_c(program: str, prompt: list[int]) -> tuple[list[int], float]:
    """The program times its own call, which is the first of a new process."""
    command = [program, "-k", "1", "-n", str(COUNT), *map(str, prompt)]
    done = subprocess.run(command, capture_output=True, check=True)
    return list(map(int, done.stdout.partition(b"\n")[0].split())), float(done.stderr.split()[-2])


def _bandwidth() -> Callable[[], float]:
    """Measures that of a sum on all cores, over about as many bytes as distilgpt2 has."""
    data = np.ones(80_000_000, np.float32)
    (run := partial(import_module("opc").jit(lambda x: x.sum()), data))()
    return lambda: data.nbytes / statistics.median(times(run, 0.05, 5))


def _measure_here(model: str, engine: str, setting: str) -> Record:
    tokenizer = import_module("tokenizers").Tokenizer.from_file(f"{model}/tokenizer.json")
    prompts = [tokenizer.encode(text).ids for text in TEXTS]
    if engine == PEER:
        generate = _transformers(model)
    else:
        generate = _opc(model, setting) if engine == "Python" else partial(_from_c, setting)

    def rate(prompt: list[int]) -> float:
        made, seconds = generate(prompt)
        return len(made) / seconds

    tokens, bandwidth = [generate(prompt)[0] for prompt in prompts], _bandwidth()
    short, limit = np.median([(rate(prompts[0]), bandwidth()) for _ in range(SAMPLES)], axis=0)
    long = np.resize(np.concatenate(prompts), LONG).tolist()
    return Record(tokens, short, statistics.median(map(rate, [long] * SAMPLES)), limit)


def measure(model: Path, engine: str, setting: str = "") -> Record:
    args = f"--model={model}", "--only", engine, setting
    return Record(*in_a_process(__spec__.name, *args, is_peer=engine == PEER))


def bytes_for_a_token(model: Path, dtype: str) -> int:
    """Those of the matrices, which are nearly all."""
    gpt2 = _example("checkpoint").load(model, dtype)
    layers = (x for block in gpt2.blocks for x in (block.qkv, block.merge, block.up, block.down))
    matrices = gpt2.words, *(layer.weight for layer in layers)
    return sum(x.nbytes for m in matrices for x in (m.stored, m.scales) if x is not None)


def table(runs: dict[tuple[str, str], list[Record]], sizes: dict[str, int]) -> Table:
    def best(records: list[Record]) -> Record:
        return max(records, key=lambda x: x.short)._replace(long=max(x.long for x in records))

    peer = best(runs[PEER, "float32"])
    headings = "tokens/s", "ratio", f"after {LONG}", "ratio", "GB/s", "a sum's", "same tokens"
    made = Table("engine", "weights", *headings, box=box.MARKDOWN)
    for (engine, dtype), records in runs.items():
        _, short, long, bandwidth = best(records)
        same = min(sum(map(operator.eq, x.tokens, peer.tokens)) for x in records)
        made.add_row(
            *(engine if engine == PEER else f"opc from {engine}", dtype),
            *(
                f"{short:.0f}",
                f"{short / peer.short:.2f}",
                f"{long:.0f}",
                f"{long / peer.long:.2f}",
            ),
            *(f"{short * sizes[dtype] / 1e9:.0f}", f"{bandwidth / 1e9:.0f}"),
            f"{same} of {len(TEXTS)}",
        )
    return made


@click.command()
@click.argument("dtypes", nargs=-1)
@click.option("--model", help="A folder, or a name on the Hugging Face Hub.  [default: distilgpt2]")
@click.option("--rounds", default=2, show_default=True, type=click.IntRange(1))
@click.option("--only", nargs=2, hidden=True)
def main(
    dtypes: Sequence[str], model: str | None, rounds: int, only: tuple[str, str] | None
) -> None:
    """Times the example with its weights in each of DTYPES, by default all that it takes."""
    if only and model:
        click.echo(json.dumps(_measure_here(model, *only)))
        return
    checkpoint = _example("checkpoint")
    if unknown := {*dtypes} - {*checkpoint.DTYPES}:
        raise click.BadParameter(f"{min(unknown)} is not one of {', '.join(checkpoint.DTYPES)}")
    folder, dtypes = checkpoint.find(model or checkpoint.MODEL), dtypes or checkpoint.DTYPES
    with tempfile.TemporaryDirectory() as scratch:
        engines = {(PEER, "float32"): ""}
        for dtype in dtypes:
            options = f"{scratch}/{dtype}", f"--model={folder}", f"--dtype={dtype}"
            subprocess.run([sys.executable, EXAMPLE, "build", *options], check=True)
            engines |= {("Python", dtype): dtype, ("C", dtype): f"{scratch}/{dtype}/gpt2"}
        runs: dict[tuple[str, str], list[Record]] = {key: [] for key in engines}
        for key, setting in [*engines.items()] * rounds:
            runs[key].append(measure(folder, key[0], setting))
    sizes = {dtype: bytes_for_a_token(folder, dtype) for dtype in {"float32", *dtypes}}
    title = f"On {machine(('numpy', 'torch', PEER))}"
    Console(width=110, highlight=False).print(title, table(runs, sizes))
    exact = [x.tokens for (_, dtype), each in runs.items() if dtype == "float32" for x in each]
    if any(tokens != exact[0] for tokens in exact):
        raise click.ClickException(f"in float32, the greedy tokens differ from those of {PEER}")


if __name__ == "__main__":
    main()
