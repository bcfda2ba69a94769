"""Whole models through `torch.compile`: `make bench-torch`.

Each engine runs in a process of its own. The first round starts with empty caches, and so gives the
cold compile time: from `torch.compile` to the first result, imports included.
"""

from __future__ import annotations

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import click
import torch
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.engine import in_a_process, times
from benchmarks.models.networks import ResNet18, Transformer
from benchmarks.report import machine

Compile = Callable[[Any], Any]
Run = Callable[[], list[torch.Tensor]]

ENGINES = "opc", "eager", "inductor"
SECONDS = 2.0


def _step(model: torch.nn.Module, loss_of: Callable[[], torch.Tensor]) -> Run:
    def step() -> list[torch.Tensor]:
        model.zero_grad()
        (loss := loss_of()).backward()  # type: ignore[no-untyped-call]
        return [loss, *(p.grad for p in model.parameters() if p.grad is not None)]

    return step


def training(compile_: Compile) -> Run:
    """The loss and every gradient, for 8 sequences of 128 tokens."""
    model = Transformer(words=1000, length=128, width=256, heads=4, layers=2, dropout=0)
    tokens, labels = torch.randint(1000, (2, 8, 128))
    return _step(model, partial(compile_(model), tokens, labels))


def distilgpt2(compile_: Compile) -> Run:
    """The logits of one sequence of 128 tokens."""
    model = import_module("transformers").GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    tokens, compiled = torch.randint(model.config.vocab_size, (1, 128)), compile_(model.eval())
    return torch.no_grad()(lambda: [compiled(tokens, use_cache=False).logits])


def resnet18(compile_: Compile) -> Run:
    """The logits of 8 images of 224 by 224."""
    download = import_module("huggingface_hub").hf_hub_download
    file, model = download("timm/resnet18.a1_in1k", "model.safetensors"), ResNet18()
    model.load_state_dict(import_module("safetensors.torch").load_file(file))
    images, compiled = torch.randn(8, 3, 224, 224), compile_(model.eval())
    return torch.no_grad()(lambda: [compiled(images)])


def resnet18_training(compile_: Compile) -> Run:
    """The loss for as many, after finding every gradient.

    Only the loss is compared, since a last bit decides whether a ReLU passes a gradient on.
    """
    model, images, labels = ResNet18(), torch.randn(8, 3, 224, 224), torch.randint(1000, (8,))
    compiled = compile_(model)
    step = _step(model, lambda: torch.nn.functional.cross_entropy(compiled(images), labels))
    return lambda: step()[:1]


def mixed(compile_: Compile) -> Run:
    """Twenty activations between operators that PyTorch keeps: the threads change hands often."""

    def layers(x: torch.Tensor) -> torch.Tensor:
        for _ in range(20):
            x = torch.nn.functional.mish(torch.special.i0e(x))
        return x

    x, compiled = torch.randn(4, 32, 1024), compile_(layers)
    return torch.no_grad()(lambda: [compiled(x)])


MODELS = {
    model.__name__: model for model in (training, distilgpt2, resnet18, resnet18_training, mixed)
}


def measure(name: str, engine: str) -> dict[str, float]:
    compiling = 0.0

    def compile_(model: Any) -> Any:
        nonlocal compiling
        start = time.perf_counter()
        compiled = model if engine == "eager" else torch.compile(model, backend=engine)
        compiling = time.perf_counter() - start
        return compiled

    torch.manual_seed(0)
    run, start = MODELS[name](compile_), time.perf_counter()
    found = run()
    first = compiling + time.perf_counter() - start
    torch.manual_seed(0)
    for actual, expected in zip(found, MODELS[name](lambda model: model)(), strict=True):
        # A sum's rounding error grows with its terms, which the largest result stands for.
        limit = 1e-5 * expected.abs().max().item()
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=limit)
    times(run, SECONDS / 4, 3)
    return {"first": first, "seconds": statistics.median(times(run, SECONDS, 9))}


def _in_a_process(name: str, engine: str, caches: str, flags: list[str]) -> dict[str, float]:
    folders = {"OPC_CACHE_DIR": f"{caches}/opc", "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor"}
    args = name, "--only", engine, *flags
    return dict(in_a_process(__spec__.name, *args, is_peer=engine != "opc", **folders))


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(MODELS)))
@click.option("--rounds", default=2, show_default=True, type=click.IntRange(1))
@click.option("--only", type=click.Choice(ENGINES), help="Run this engine here, and print JSON.")
@click.option("--own-threads", is_flag=True, help="Keep opc on its own pool, beside PyTorch's.")
def main(names: tuple[str, ...], rounds: int, only: str | None, own_threads: bool) -> None:
    """Times the models in NAMES, by default all of them, and checks each against eager mode."""
    if only == "opc" and own_threads:
        vars(import_module("opc.compiler.api.torch.threads"))["borrow"] = lambda: 0
    if only:
        click.echo("\n".join(json.dumps(measure(name, only)) for name in names or MODELS))
        return
    headings = "model", *(f"{engine}, ms" for engine in ENGINES), "cold opc, s", "cold inductor, s"
    table, flags = Table(*headings, box=box.MARKDOWN), ["--own-threads"] * own_threads
    for name in names or MODELS:
        with tempfile.TemporaryDirectory() as caches:
            runs = [
                {e: _in_a_process(name, e, caches, flags) for e in ENGINES} for _ in range(rounds)
            ]
        best = (min(run[engine]["seconds"] for run in runs) for engine in ENGINES)
        cold = (runs[0][engine]["first"] for engine in ("opc", "inductor"))
        table.add_row(name, *(f"{1e3 * x:.1f}" for x in best), *(f"{x:.1f}" for x in cold))
    Console(width=110, highlight=False).print(f"On {machine()}", table)


if __name__ == "__main__":
    main()
