"""A seeded slice of `make fuzz-loops`, and that the fuzzer notices what it should."""

import shlex

import numpy as np
import pytest
from click.testing import CliRunner

import opc
from fuzz import checks
from fuzz.checks import Setup
from fuzz.loops import cases, drawing, shrinking
from fuzz.loops.__main__ import main
from fuzz.loops.cases import Case, Verdict
from opc.runtime import targets
from support import RUNNABLE, seeds

HOST = targets.host().name
BATCH = 5


@pytest.mark.every_target
@pytest.mark.parametrize("seed", seeds(2, 3))
def test_random_loops_agree_with_the_plain_function(seed, host_target):
    passed = []
    for number in range(BATCH * seed, BATCH * (seed + 1)):
        on_cpu = checks.setup_for(number, RUNNABLE, ["numpy"])
        case = drawing.draw(number)
        found = cases.examine(case, on_cpu if host_target == "cpu" else Setup(host_target))
        assert isinstance(found, Verdict) or found.is_refusal, f"{case.source}\n{found.text}"
        passed += [found] * isinstance(found, Verdict)
    assert len(passed) >= BATCH - 1 and any(each.has_loop for each in passed)


@pytest.mark.full
@pytest.mark.parametrize("number", range(3))
def test_random_loops_draw_as_the_plain_function_does(number):
    case = drawing.with_generator(drawing.draw(number))
    found = cases.examine(case, Setup(HOST, is_quick=True))
    assert isinstance(found, Verdict) or found.is_refusal, f"{case.source}\n{found.text}"


def written(*lines, kind="float64"):
    body = "".join(f"    {line}\n" for line in lines)
    return Case(f"def function({', '.join(cases.PARAMETERS)}):\n{body}", kind, ((5, 4),), 0)


@pytest.mark.parametrize(
    ("plain", "wrong", "kind"),
    [
        ("return [x * 2]", "return [np.nextafter(x * 2, 9)]", "a result is wrong"),
        ("return [x[0]]", "return [x[:1]]", "a result has another type"),
        ("x[1] = 0; return []", "x[2] = 0; return []", "an argument is wrong"),
        ("x[1] = 0; assert k < 0", "assert k < 0", "an argument is wrong"),
        ("raise ValueError('stop')", "return []", "it does not raise ValueError"),
    ],
)
def test_each_difference_that_a_caller_can_see_is_noticed(plain, wrong, kind, monkeypatch):
    monkeypatch.setattr(opc, "jit", lambda *_, **__: written(wrong).function())
    monkeypatch.setattr(cases, "_evaluators_view", lambda *_: "")
    assert cases.examine(written(plain), Setup(HOST)).kind == f"Mismatch: {kind}"


def test_a_wrong_gradient_is_noticed(monkeypatch):
    case, grad = written("return [x * y]", kind="smooth"), opc.grad
    setup = Setup(HOST, is_quick=True)
    assert cases.examine(case, setup).has_gradient
    monkeypatch.setattr(opc, "grad", lambda f: grad(lambda *given: f(*given) * 1.01))
    assert cases.examine(case, setup).kind == "Mismatch: the gradient is wrong"


def test_a_wrong_batch_is_noticed(monkeypatch):
    case, vmap = written("x += y", "return [x * y]")._replace(seed=1), opc.vmap
    setup = Setup(HOST, is_quick=True)
    assert cases.examine(case, setup).has_batch
    monkeypatch.setattr(opc, "vmap", lambda f, axes: vmap(lambda *x: [f(*x)[0][::-1]], axes))
    assert cases.examine(case, setup).kind == "Mismatch: a mapped result is wrong"


def test_a_failure_shrinks_to_the_expression_that_causes_it():
    case = next(c for c in map(drawing.draw, range(99)) if c.source.count("np.floor(") > 1)
    smallest = shrinking.shrink(case, lambda c: "np.floor(" in c.source, 1000)
    assert smallest.source.count("\n") <= 4 and smallest.source.count("np.") == 1


def test_nearly_every_drawn_function_runs_and_stays_finite():
    finite = 0
    for case in map(drawing.draw, range(100)):
        arguments = case.arguments(5, 4, 0)
        try:
            results = case.function()(*arguments)
        except cases.EXPECTED:
            continue
        finite += all(np.isfinite(x).all() for x in (*results, *arguments))
    assert finite >= 90


@pytest.mark.full
def test_the_command_counts_what_passes_and_prints_a_way_to_repeat_what_fails():
    words = ["--seed", "0", "--count", "1", "--target", HOST, "--shrink", "2"]
    done = CliRunner().invoke(main, words, catch_exceptions=False)
    assert done.exit_code == 0 and "1 functions passed" in done.stdout
    done = CliRunner().invoke(main, words, env={"CC": "cc -Dint=broken+"})
    assert done.exit_code == 1 and "1 x ToolchainError" in done.stdout
    replay = shlex.split(done.stdout.partition("python -m fuzz.loops")[2].partition("\n")[0])
    assert CliRunner().invoke(main, replay).stdout == "It passes.\n"
