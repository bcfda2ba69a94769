"""`make fuzz`."""

import itertools
import random
import shlex
import sys
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, wait

import click

from fuzz import setups
from fuzz.graphs import checks, recipes
from fuzz.graphs.graph import Graph
from fuzz.graphs.recipes import Recipe, Step
from fuzz.setups import Setup
from fuzz.workers import CRASH, Worker

CPU_SECONDS = 120
"""For one batch."""


class Tally:
    def __init__(self):
        self.passed, self.shares = set(), Counter()
        self.lines = self.checked = self.failures = self.cpu_seconds = 0
        self.shown = time.monotonic()

    def add(self, outcome, setup):
        self.cpu_seconds += outcome.cpu_seconds
        if outcome.failure:
            self.failures += 1
            return
        self.lines, self.checked = self.lines + outcome.lines, self.checked + len(outcome.graphs)
        new = set(outcome.graphs) - self.passed
        self.passed |= new
        level = "-O0" if setup.is_quick else "-O2"
        for part in (setup.target, setup.comparison, level, *["small caches"] * setup.small_caches):
            self.shares[part] += len(new)
        if time.monotonic() > self.shown + 30:
            self.shown = time.monotonic()
            click.echo(self)

    def __str__(self):
        minutes = (self.cpu_seconds + time.process_time()) / 60
        return (
            f"{len(self.passed)} distinct graphs passed and {self.failures} batches failed; "
            f"{self.lines / max(self.checked, 1):.1f} lines a graph, "
            f"{len(self.passed) / minutes:.0f} graphs a CPU-minute"
        )


def _submit(worker, batch, setup):
    return worker.submit(CPU_SECONDS, checks.examine, batch, setup)


def _outcome(worker, future):
    return worker.result(future) or checks.Outcome(CRASH)


def report(worker, seed, batch, setup, failure, attempts, strategy):
    """Finds which graph of a batch fails alone, and shrinks it."""
    click.echo(f"\nBatch {seed} failed with {setup}.")

    def fails(recipe):
        return _outcome(worker, _submit(worker, [recipe], setup)).failure

    for recipe in batch if attempts else ():
        if fails(recipe):
            batch = [recipes.shrink(seed, recipe, fails, attempts, strategy)]
            failure = fails(*batch)
            break
    click.echo("\n\n".join([*(str(Graph(recipe)) for recipe in batch), str(failure)]))
    case = shlex.quote(repr((batch, setup)).replace("'", '"'))
    click.echo(f"To run it again:\nPYTHONPATH=tests python -m fuzz.graphs --replay {case}\n")


@click.command(context_settings={"show_default": True})
@click.option("--seed", type=int, help="By default a fresh one.")
@click.option("--count", default=2000, help="Stop when this many distinct graphs have passed.")
@click.option("--jobs", default=2, type=click.IntRange(1), help="Processes that check at once.")
@click.option("--minutes", default=float("inf"), help="Start no batch after this long.")
@click.option("--target", "names", multiple=True, type=click.Choice(setups.TARGETS))
@click.option("--compare", multiple=True, type=click.Choice(setups.COMPARISONS))
@click.option("--long", is_flag=True, help="Draw graphs of 12 to 30 steps.")
@click.option("--shrink", default=100, help="The most compilations to spend on a failure.")
@click.option("--failures", default=1, help="Stop after this many.")
@click.option("--replay", metavar="CASE", help="Run what a failure printed, in this process.")
def main(seed, count, jobs, minutes, names, compare, long, shrink, failures, replay):
    """Compiles random graphs, and compares their results with NumPy's."""
    if replay:
        batch, setup = eval(replay, {"Recipe": Recipe, "Step": Step, "Setup": Setup})
        checks.check(list(map(Graph, batch)), setup)
        click.echo("It passes.")
        return
    seed = random.randrange(10**6) if seed is None else seed
    click.echo(f"Seed {seed}.")
    names, compare = names or setups.TARGETS, compare or setups.COMPARISONS
    for name in filter(setups.missing, (*names, *compare)):
        click.echo(f"Not {name}: {setups.missing(name)}.")
    names, compare = ([x for x in each if not setups.missing(x)] for each in (names, compare))
    if not (names and compare):
        raise click.UsageError("nothing that was asked for can run here")

    strategy = recipes.MANY_STEPS if long else recipes.ANY
    tally, deadline = Tally(), time.monotonic() + 60 * minutes
    seeds, idle, busy = itertools.count(seed * 10**6), [Worker() for _ in range(jobs)], {}

    def wants_more():
        is_short = len(tally.passed) + recipes.BATCH * len(busy) < count
        return is_short and tally.failures < failures and time.monotonic() < deadline

    try:
        while busy or wants_more():
            while idle and wants_more():
                batch = recipes.draw(number := next(seeds), strategy)
                worker, setup = idle.pop(), setups.setup_for(number, names, compare)
                busy[_submit(worker, batch, setup)] = worker, number, batch, setup
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                worker, number, batch, setup = busy.pop(future)
                idle.append(worker)
                tally.add(outcome := _outcome(worker, future), setup)
                if outcome.failure:
                    report(worker, number, batch, setup, outcome.failure, shrink, strategy)
    finally:
        click.echo(f"{tally}\n{', '.join(f'{k} {n}' for k, n in sorted(tally.shares.items()))}")
    for worker in idle:
        worker.close()
    sys.exit(bool(tally.failures))


if __name__ == "__main__":
    main()
