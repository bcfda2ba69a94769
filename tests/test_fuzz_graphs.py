"""A seeded slice of `make fuzz`, and that the fuzzer notices what it should."""

import numpy as np
import pytest
from click.testing import CliRunner

import opc
from fuzz import setups
from fuzz.graphs import checks, recipes
from fuzz.graphs.__main__ import main
from fuzz.graphs.graph import Graph
from fuzz.graphs.recipes import Recipe, Step
from fuzz.graphs.rules import RULES
from fuzz.setups import Setup
from opc.compiler.api.compile import to_graph
from opc.dialects.base import PureOp
from opc.dialects.graph import GRAPH
from opc.runtime import targets
from support import RUNNABLE, seeds

HOST = targets.host().name


def check(seed, setup):
    graphs = list(map(Graph, recipes.draw(seed)))
    print(setup, *graphs, sep="\n\n")
    checks.check(graphs, setup)


@pytest.mark.every_target
@pytest.mark.parametrize("seed", seeds(8, 16))
def test_random_graphs_agree_with_numpy(seed, host_target):
    on_cpu = setups.setup_for(seed, RUNNABLE, ["numpy"])
    check(seed, on_cpu if host_target == "cpu" else Setup(host_target))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("comparison", ["passes", "unfused", "unsimplified"])
def test_no_pass_changes_a_result(comparison, seed):
    check(100 + seed, Setup(HOST, comparison, is_quick=True))


@pytest.mark.parametrize("target", [HOST, pytest.param("gpu-sim:32", marks=pytest.mark.full)])
@pytest.mark.parametrize("comparison", ["kernels", "bodies"])
def test_a_users_own_operators_change_no_result(comparison, target):
    check(150, Setup(target, comparison, is_quick=True))


@pytest.mark.full
@pytest.mark.parametrize("target", RUNNABLE)
def test_gcc_and_clang_give_the_same_bits(target):
    check(200 + 10 * RUNNABLE.index(target), Setup(target, "clang", target == HOST))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(4))
def test_neon_agrees_with_numpy_under_qemu(seed):
    check(300 + seed, Setup("cpu:aarch64", "numpy" if seed else "clang", bool(seed % 2)))


def one_step(rule, seed, dtype="float32"):
    return Graph(Recipe((Step(rule, 0, seed),), (4, 6), (dtype,), "c", seed % 2 == 0, False, 0))


@pytest.mark.full
def test_the_rules_reach_every_primitive():
    found = set()
    for rule in RULES:
        for seed in range(
            20 * RULES[rule].weight + 150 * (rule in ("unary", "binary", "elementary"))
        ):
            graph = one_step(rule, seed, ("float32", "int16", "float16")[seed % 3])
            specs = [
                f"{x.dtype}[n,6]" if np.shape(x) == (4, 6) and rule == "from_sizes" else x
                for x in graph.arguments()
            ]
            found |= {op.name for op in to_graph(graph, specs, {}).module.walk()}
    primitives = {op.name for op in GRAPH.operations if issubclass(op, PureOp)}
    users_own = {"graph.bits", "graph.custom", "graph.call"}
    assert primitives - found == users_own | {"graph.vjp"}  # Tracing expands that.


@pytest.mark.parametrize("rule", ["binary", "elementary", "total", "gradient", "tangent"])
def test_the_judge_notices_one_wrong_element(rule):
    graph = next(
        graph
        for graph in (one_step(rule, seed, "float64") for seed in range(99))
        if graph.values[graph.results[0]].dtype == np.float64
    )
    (found,) = opc.jit(graph)(*(arguments := graph.arguments()))
    graph.judge(arguments, [found := np.array(found)])
    found.flat[np.argmin(np.nan_to_num(abs(found), nan=np.inf))] += 0.01
    with pytest.raises(AssertionError):
        graph.judge(arguments, [found])


def test_a_failure_shrinks_to_the_step_that_causes_it():
    culprit = max(recipes.draw(0), key=lambda recipe: len(recipe.steps))
    rule = culprit.steps[-1].rule
    smallest = recipes.shrink(0, culprit, lambda r: rule in [s.rule for s in r.steps], 1000)
    assert len(culprit.steps) > 1 and [step.rule for step in smallest.steps] == [rule]


@pytest.mark.full
def test_the_command_counts_what_passes_and_prints_a_way_to_repeat_what_fails():
    words = ["--seed", "0", "--count", "1", "--target", HOST, "--compare", "numpy", "--shrink", "2"]
    done = CliRunner().invoke(main, words, catch_exceptions=False)
    assert done.exit_code == 0 and "8 distinct graphs passed" in done.stdout
    done = CliRunner().invoke(main, words, env={"CC": "cc -Dchunks=broken+"})
    assert done.exit_code == 1 and "0 distinct graphs passed and 1 batches failed" in done.stdout
    case = done.stdout.partition("--replay '")[2].partition("'")[0]
    assert CliRunner().invoke(main, ["--replay", case]).stdout == "It passes.\n"
