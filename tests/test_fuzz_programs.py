"""A seeded slice of `make fuzz-programs`, and that the fuzzer notices what it should."""

import itertools
import shlex
import statistics

import pytest
from click.testing import CliRunner

import opc
from fuzz import setups
from fuzz.programs import checks, coverage, drawing, shrinking
from fuzz.programs.__main__ import main
from fuzz.programs.cases import Case, World
from fuzz.programs.checks import Verdict
from fuzz.programs.oracle import plainly
from fuzz.setups import Setup
from opc.runtime import targets
from support import RUNNABLE, seeds

HOST = targets.host().name
QUICK = Setup(HOST, is_quick=True)


@pytest.mark.every_target
@pytest.mark.parametrize("seed", seeds(4, 8))
def test_random_programs_agree_with_the_plain_function(seed, host_target):
    on_cpu = setups.setup_for(seed, RUNNABLE, ["numpy"])
    cases = map(drawing.draw, itertools.count(seed, 8))
    # A GPU refuses a draw in a loop that it cannot unroll.
    case = next(x for x in cases if host_target == "cpu" or ".rng." not in x.source)
    found = checks.examine(case, on_cpu if host_target == "cpu" else Setup(host_target))
    assert isinstance(found, Verdict), f"{case.source}\n{found.text}"
    assert found.calls


def written(*lines, **fields):
    body = "".join(f"    {line}\n" for line in lines)
    return Case(f"def function(x, y, k, self):\n{body}", **fields)


@pytest.mark.parametrize(
    ("plain", "wrong", "kind"),
    [
        ("return {0: x * 2}", "return {0: np.nextafter(x * 2, 9)}", "a result is slightly wrong"),
        ("return {0: near(0, x * 2, 4)}", "return {0: x * (2 + 1e-14)}", "a result is slightly"),
        ("return {0: x[0]}", "return {0: x[:1]}", "a result has another type"),
        ("return {0: x[1:]}", "return {0: x[1:].copy()}", "an alias is lost"),
        ("return {0: x.copy()}", "return {0: x}", "an alias is new"),
        ("x[1] = 9; return {}", "x[2] = 9; return {}", "an argument is wrong"),
        ("self.count += 1; return {}", "self.count = 1; return {}", "the state is wrong"),
        ("self.rng.random(); return {}", "return {}", "the state is wrong"),
        ("self.velocity += 1; return {}", "self.velocity = self.velocity + 1; return {}", "the st"),
        ("x[1] = 9; assert k < 0", "assert k < 0", "an argument after an error is wrong"),
        ("raise ValueError('stop')", "return {}", "it does not raise ValueError"),
    ],
)
def test_each_difference_that_a_caller_can_see_is_noticed(plain, wrong, kind, monkeypatch):
    monkeypatch.setattr(opc, "jit", lambda *_, **__: written(wrong).function())
    assert checks.examine(written(plain), QUICK).kind.startswith(f"Mismatch: {kind}")


def stateless(*lines, transform):
    case = written(*lines, transform=transform)
    return case._replace(source=case.source.replace(", self", ""))


def test_a_wrong_gradient_is_noticed(monkeypatch):
    case, grad = stateless("return {0: x * y}", transform="gradient"), opc.grad
    assert "gradient" in checks.examine(case, QUICK).features
    monkeypatch.setattr(opc, "grad", lambda f: grad(lambda *given: f(*given) * 1.01))
    assert checks.examine(case, QUICK).kind == "Mismatch: the gradient is wrong"


def test_a_wrong_batch_is_noticed(monkeypatch):
    case, vmap = stateless("x += y", "return {0: x * y}", transform="vmap"), opc.vmap
    assert "vmap" in checks.examine(case, QUICK).features
    monkeypatch.setattr(opc, "vmap", lambda f, axes: vmap(lambda *x: {0: f(*x)[0][::-1]}, axes))
    assert checks.examine(case, QUICK).kind == "Mismatch: a mapped result is wrong"


def test_a_line_is_live_only_if_a_caller_can_see_what_it_does():
    lines = [
        ("s = x[0]", False),
        ("s = x[1]", True),
        ("z = y * 2", False),
        ("for i in range(k):", True),
        ("    y[i] = s", True),
        ("    s = s + 1", True),
        ("    if k > 2:", False),
        ("        z[i] = 0", False),
        ("return {}", True),
    ]
    found = coverage.live_lines(written(*(line for line, _ in lines)).source)
    assert found == {k for k, (_, is_live) in enumerate(lines, 2) if is_live}


def test_drawn_programs_have_an_oracle_and_average_twenty_live_lines():
    lengths = []
    for case in map(drawing.draw, range(40)):
        world, executed = World(case, is_plain=True), coverage.Executed(case.filename)
        world.start(size := (5, 4, 3))
        with executed.recording():
            if plainly(world.function, world.prepare(size, 0)) is not None:
                lengths.append(len(coverage.live_lines(case.source) & executed))
    assert len(lengths) >= 38 and statistics.mean(lengths) >= 20


def test_a_failure_shrinks_to_the_expression_that_causes_it():
    case = next(c for c in map(drawing.draw, range(99)) if "np.floor(" in c.source)
    smallest = shrinking.shrink(case, lambda c: "np.floor(" in c.source, 1000)
    assert smallest.source.count("\n") <= 4 and smallest.source.count("np.") == 1


@pytest.mark.full
def test_the_command_counts_what_passes_and_prints_a_way_to_repeat_what_fails():
    words = ["--seed", "0", "--count", "1", "--jobs", "1", "--target", HOST, "--shrink", "0"]
    done = CliRunner().invoke(main, words, catch_exceptions=False)
    assert done.exit_code == 0 and "1 programs passed" in done.stdout
    done = CliRunner().invoke(main, words, env={"CC": "cc -Dint=broken+"})
    assert done.exit_code == 1 and "1 failed: ToolchainError" in done.stdout
    replay = shlex.split(done.stdout.partition("python -m fuzz.programs")[2].partition("\n")[0])
    assert CliRunner().invoke(main, replay).stdout == "It passes.\n"
