"""`make fuzz-loops`."""

import itertools
import random
import shlex
import sys
import time
from collections import Counter

import click

from fuzz import checks
from fuzz.checks import Setup
from fuzz.loops import cases, drawing, shrinking
from fuzz.loops.cases import Case, Finding, Verdict
from fuzz.workers import CRASH, Worker
from support import RUNNABLE

TARGETS = [name for name in checks.TARGETS if name in RUNNABLE or name.startswith("gpu-sim")]

CPU_SECONDS = 30
"""For one function."""

SHRINKING_SECONDS = 60
"""For one failure. Each attempt at one that hangs takes all of its time."""


def report(run, case, setup, finding, attempts):
    deadline = time.monotonic() + SHRINKING_SECONDS

    def fails(smaller):
        nonlocal finding
        if time.monotonic() > deadline:
            return False
        found = run(smaller, setup)
        if is_alike := isinstance(found, Finding) and found.kind == finding.kind:
            finding = found
        return is_alike

    case = shrinking.shrink(case, fails, attempts)
    click.echo(f"\nFunction {case.seed} ({case.kind}, {case.sizes}) failed with {setup}.")
    click.echo(f"\n{case.source}\n{finding.text}")
    words = shlex.quote(repr((case, setup)))
    click.echo(f"To run it again:\nPYTHONPATH=tests python -m fuzz.loops --replay {words}\n")


@click.command(context_settings={"show_default": True})
@click.option("--seed", type=int, help="By default a fresh one.")
@click.option("--count", default=500, help="Stop after this many functions.")
@click.option("--minutes", default=float("inf"), help="Start no function after this long.")
@click.option("--target", "names", multiple=True, type=click.Choice(TARGETS))
@click.option("--shrink", default=150, help="The most compilations to spend on a failure.")
@click.option("--failures", default=1, help="Stop after this many kinds of failure.")
@click.option("--refusals", is_flag=True, help="Take a refusal for a failure.")
@click.option("--replay", metavar="CASE", help="Run what a failure printed, in this process.")
def main(seed, count, minutes, names, shrink, failures, refusals, replay):
    """Jits random functions with loops and branches, and compares them with the plain ones."""
    if replay:
        case, setup = eval(replay, {"Case": Case, "Setup": Setup})
        with checks.configured(setup):
            cases.check(case, setup.target)
        click.echo("It passes.")
        return
    seed = random.randrange(10**6) if seed is None else seed
    click.echo(f"Seed {seed}.")
    worker, deadline = Worker(), time.monotonic() + 60 * minutes
    passed, refused, failed = Counter(), Counter(), Counter()

    def run(case, setup):
        return worker.call(CPU_SECONDS, cases.examine, case, setup) or Finding(CRASH, CRASH)

    for number in itertools.islice(itertools.count(seed * 10**6), count):
        if len(failed) >= failures or time.monotonic() > deadline:
            break
        case, setup = drawing.draw(number), checks.setup_for(number, names or TARGETS, ["numpy"])
        if number % 8 == 2 and setup.target.startswith("cpu"):  # A GPU would unroll its loops.
            case = drawing.with_generator(case)
        match run(case, setup):
            case Verdict(calls, has_loop, has_gradient, has_batch) if calls:
                passed.update(["functions passed", f"on {setup.target}"])
                passed.update({"with a compiled loop": has_loop, "with a gradient": has_gradient})
                passed.update({"under vmap": has_batch})
            case Finding(kind, is_refusal=True) if not refusals:
                refused[kind] += 1
            case Finding(kind) as finding:
                if kind not in failed:
                    report(run, case, setup, finding, shrink)
                failed[kind] += 1
    worker.close()
    click.echo(", ".join(f"{n} {what}" for what, n in sorted(passed.items())))
    for verb, kinds in ("refused", refused), ("failed", failed):
        click.echo(f"{kinds.total()} {verb}")
        click.echo("".join(f"  {n} x {kind}\n" for kind, n in kinds.most_common()), nl=False)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
