"""`make fuzz-programs`."""

import itertools
import random
import shlex
import sys
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, wait

import click

from fuzz import setups, workers
from fuzz.programs import checks, drawing, shrinking
from fuzz.programs.cases import Case
from fuzz.programs.checks import Finding, Verdict
from fuzz.setups import Setup
from fuzz.workers import CRASH, Worker
from support import RUNNABLE

TARGETS = [name for name in setups.TARGETS if name in RUNNABLE or name.startswith("gpu-sim")]

CPU_SECONDS = 60
"""For one program."""

SHRINKING_SECONDS = 180
"""For one failure. Each attempt at one that hangs takes all of its time."""


def draw(number, names):
    case = drawing.draw(number)
    # A GPU would unroll a loop that draws.
    names = [x for x in names if x.startswith("cpu") or ".rng." not in case.source] or names
    return case, setups.setup_for(number, names, ["numpy"])._replace(verifies=number % 8 == 0)


class Tally:
    def __init__(self):
        self.passed = self.lines = self.left_out = self.cpu_seconds = 0
        self.features, self.refused, self.failed = Counter(), Counter(), Counter()

    def add(self, verdict, setup):
        self.passed, self.lines = self.passed + 1, self.lines + verdict.lines
        self.features.update([*verdict.features, setup.target, *["-O2"] * (not setup.is_quick)])

    def __str__(self):
        total = self.passed + self.left_out + self.refused.total() + self.failed.total()
        lines, seconds = self.lines / max(self.passed, 1), self.cpu_seconds / max(total, 1)
        return (
            f"{self.passed} programs passed, with {lines:.1f} live lines on average; "
            f"{self.failed.total()} failed, {self.refused.total()} were refused and "
            f"{self.left_out} had no oracle; {seconds:.2f} CPU-seconds each"
        )

    def details(self):
        yield f"Passed with: {', '.join(f'{x} {n}' for x, n in sorted(self.features.items()))}"
        for verb, kinds in ("refused", self.refused), ("failed", self.failed):
            yield from (f"{n} {verb}: {kind}" for kind, n in kinds.most_common())


def _outcome(worker, future):
    return worker.result(future) or (Finding(CRASH, CRASH), 0)


def report(worker, case, setup, finding, attempts):
    deadline = time.monotonic() + SHRINKING_SECONDS

    def fails(smaller):
        nonlocal finding
        if time.monotonic() > deadline:
            return False
        found, _ = _outcome(worker, worker.submit(CPU_SECONDS, checks.timed, smaller, setup))
        if is_alike := isinstance(found, Finding) and found.kind == finding.kind:
            finding = found
        return is_alike

    case = shrinking.shrink(case, fails, attempts)
    click.echo(f"\nProgram {case.seed} {case[1:4]} failed with {setup}.")
    click.echo(f"\n{case.source}\n{finding.text}")
    words = shlex.quote(repr((case, setup)))
    click.echo(f"To run it again:\nPYTHONPATH=tests python -m fuzz.programs --replay {words}\n")


@click.command(context_settings={"show_default": True})
@click.option("--seed", type=int, help="The first program's number. By default a fresh one.")
@click.option("--count", default=500, help="Stop when this many programs have passed.")
@click.option("--jobs", default=2, type=click.IntRange(1), help="Processes that check at once.")
@click.option("--minutes", default=float("inf"), help="Start no program after this long.")
@click.option("--target", "names", multiple=True, type=click.Choice(TARGETS))
@click.option("--sanitize", is_flag=True, help="Check kernels' addresses and undefined behaviour.")
@click.option("--shrink", default=150, help="The most variants to try for a failure.")
@click.option("--failures", default=1, help="Stop after this many kinds of failure.")
@click.option("--refusals", is_flag=True, help="Take a refusal for a failure.")
@click.option("--replay", metavar="CASE", help="Run what a failure printed, in this process.")
def main(seed, count, jobs, minutes, names, sanitize, shrink, failures, refusals, replay):
    """Jits random programs, and compares them with the plain ones."""
    if replay:
        case, setup = eval(replay, {"Case": Case, "Setup": Setup})
        with setups.configured(setup):
            checks.check(case, setup.target)
        click.echo("It passes.")
        return
    seed = random.randrange(10**6) * 10**6 if seed is None else seed
    click.echo(f"Seed {seed}.")
    tally, deadline, numbers = Tally(), time.monotonic() + 60 * minutes, itertools.count(seed)
    idle, busy = [Worker(sanitize and workers.sanitized()) for _ in range(jobs)], {}

    def wants_more():
        is_short = tally.passed + len(busy) < count and tally.failed.total() < count
        return is_short and len(tally.failed) < failures and time.monotonic() < deadline

    def record(worker, case, setup, found):
        match found:
            case Verdict(calls=0):
                tally.left_out += 1
            case Verdict():
                tally.add(found, setup)
                if tally.passed % 100 == 0:
                    click.echo(tally)
            case Finding(kind, is_refusal=True) if not refusals:
                tally.refused[kind] += 1
                click.echo(f"Program {case.seed} was refused: {kind}")
            case Finding(kind):
                tally.failed[kind] += 1
                if tally.failed[kind] == 1:
                    report(worker, case, setup, found, shrink)
                else:
                    click.echo(f"Program {case.seed} failed too: {kind}")

    try:
        while busy or wants_more():
            while idle and wants_more():
                worker, drawn = idle.pop(), draw(next(numbers), names or TARGETS)
                busy[worker.submit(CPU_SECONDS, checks.timed, *drawn)] = worker, *drawn
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                worker, case, setup = busy.pop(future)
                found, seconds = _outcome(worker, future)
                tally.cpu_seconds += seconds
                record(worker, case, setup, found)
                idle.append(worker)
    finally:
        click.echo("\n".join([str(tally), *tally.details()]))
    for worker in idle:
        worker.close()
    sys.exit(bool(tally.failed))


if __name__ == "__main__":
    main()
