"""Random graphs, dtypes and layouts against NumPy, at every stage."""

from itertools import islice

import numpy as np
import pytest

import opc
from opc.compiler import pipeline
from opc.dialects import text
from opc.dialects.evaluate import evaluate
from opc.runtime import dtypes
from support import EXACT_DTYPES, RUNNABLE, assert_same
from support.graphs import RandomProgram, seeds, with_symbolic_sizes

pytestmark = pytest.mark.every_target


def some(target, seed):
    """For the CPU, each seed takes one of the instruction sets."""
    return RUNNABLE[seed % len(RUNNABLE)] if target == "cpu" else target


def check_every_stage(program, inputs, expected, description):
    """Each stage is made from the text of the one before, and so nothing is lowered twice."""
    printed, done = program.ir("graph"), 0
    for stage, following in (("graph", "fused"), ("fused", "kernel")):
        module = text.parse(printed)
        assert text.show(module) == printed
        assert_same(evaluate(module, *inputs), expected, f"{description} {stage}")
        steps = list(pipeline.passes(program._graph.target, following))
        for step in steps[done:]:
            step.apply(text.context(), module)
        printed, done = text.show(module), len(steps)
    assert text.show(text.parse(printed)) == printed


@pytest.mark.parametrize("seed", seeds(80, 200))
def test_static_sizes_give_numpys_bits(seed, host_target):
    graph = RandomProgram(seed, EXACT_DTYPES)
    jitted, expected = (
        opc.jit(graph, target=some(host_target, seed)),
        graph.expected(graph.inputs),
    )
    assert_same(jitted(*graph.inputs), expected, str(graph))
    check_every_stage(jitted.programs[0], graph.inputs, expected, str(graph))


@pytest.mark.parametrize("seed", seeds(40, 100))
def test_symbolic_sizes_give_numpys_bits(seed):
    graph = RandomProgram(10_000 + seed, EXACT_DTYPES, steps=8)
    jitted = with_symbolic_sizes(graph, graph.inputs)
    assert_same(jitted(*graph.inputs), graph.expected(graph.inputs), str(graph))
    check_every_stage(jitted.programs[0], graph.inputs, graph.expected(graph.inputs), str(graph))
    for inputs in islice(graph.other_inputs(), 2):
        inputs = [np.array(x, order="C") for x in inputs]
        assert_same(jitted(*inputs), graph.expected(inputs), f"{graph} at {inputs[0].shape}")


@pytest.mark.parametrize("seed", seeds(20, 50))
def test_16_bit_floats_give_the_evaluators_bits(seed, host_target):
    half = (dtypes.F16, dtypes.BF16)[seed % 2].numpy
    graph = RandomProgram(20_000 + seed, [half, half, half, *map(np.dtype, ("f4", "?", "i1"))])
    jitted = opc.jit(graph, target=some(host_target, seed // 2))
    actual = jitted(*graph.inputs)
    check_every_stage(jitted.programs[0], graph.inputs, actual, str(graph))


@pytest.mark.every_target(sampled=True)
@pytest.mark.parametrize("seed", seeds(6, 13))
def test_programs_with_products_give_numpys_bits(seed, host_target):
    kinds = [*EXACT_DTYPES, *[np.dtype("f4")] * 8]
    sizes = (1, 2, 5, 8, 19, 33, 50, 67, 130)
    graph = RandomProgram(80_000 + seed, kinds, steps=7, sizes=sizes, most=20_000, products=0.4)
    target, expected = some(host_target, seed // 2), graph.expected(graph.inputs)
    if seed % 2:
        jitted = with_symbolic_sizes(graph, graph.inputs, target=target)
    else:
        jitted = opc.jit(graph, target=target)
    assert_same(jitted(*graph.inputs), expected, str(graph))
    check_every_stage(jitted.programs[0], graph.inputs, expected, str(graph))
