"""ResNet-18 through `torch.compile`, on 8 images of 224 by 224: `python -m benchmarks.resnet`.

The engines take turns in one process, since all three run on PyTorch's threads.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import click
import torch
from torch.nn import functional as F

from benchmarks.engine import times
from benchmarks.networks import ResNet18

ENGINES = "opc", "eager", "inductor"


def prepared(mode: str, engine: str) -> Callable[[], torch.Tensor]:
    """A call gives the logits; or the loss, after finding every gradient."""
    torch.manual_seed(0)
    model = ResNet18().train(mode == "training")
    images, labels = torch.randn(8, 3, 224, 224), torch.randint(1000, (8,))
    compiled = model if engine == "eager" else torch.compile(model, backend=engine)

    def step() -> torch.Tensor:
        model.zero_grad()
        (loss := F.cross_entropy(compiled(images), labels)).backward()  # type: ignore[no-untyped-call]
        return loss

    return step if model.training else torch.no_grad()(lambda: compiled(images))


@click.command()
@click.argument("modes", nargs=-1, type=click.Choice(["inference", "training"]))
@click.option("--engine", "engines", multiple=True, type=click.Choice(ENGINES), default=ENGINES)
@click.option("--rounds", default=3, show_default=True, type=click.IntRange(1))
def main(modes: tuple[str, ...], engines: tuple[str, ...], rounds: int) -> None:
    """Prints each engine's best median, and its time to the first result."""
    for mode in modes or ("inference", "training"):
        expected, runs, firsts = prepared(mode, "eager")(), {}, {}
        for engine in engines:
            runs[engine], start = prepared(mode, engine), time.perf_counter()
            found, firsts[engine] = runs[engine](), time.perf_counter() - start
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
        medians = [
            {engine: statistics.median(times(run, 0.5, 3)) for engine, run in runs.items()}
            for _ in range(rounds)
        ]
        for engine in engines:
            best = min(each[engine] for each in medians)
            click.echo(f"{mode:9} {engine:8} {1e3 * best:7.1f} ms, first in {firsts[engine]:.1f} s")


if __name__ == "__main__":
    main()
