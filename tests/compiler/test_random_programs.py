"""Random graphs, dtypes and layouts against NumPy, at every stage."""

from itertools import islice

import numpy as np
import pytest

import opc
from opc.dialects import text
from opc.runtime import dtypes
from support import EXACT_DTYPES, RUNNABLE, assert_same, oracle
from support.graphs import RandomProgram


def seeds(quick, full):
    return [pytest.param(s, marks=[pytest.mark.full] * (s >= quick)) for s in range(full)]


def with_symbolic_sizes(function, inputs, **options):
    """Jitted as if every size had been seen to change."""
    jitted = opc.jit(function, **options)
    jitted._will_warn = False
    jitted._sizes = {(("inputs", k), x.ndim): (None,) * x.ndim for k, x in enumerate(inputs)}
    return jitted


def check_every_stage(program, inputs, expected, description):
    for stage in ("graph", "fused"):
        assert_same(oracle(program, *inputs, stage=stage), expected, f"{description} {stage}")
    for stage in ("graph", "fused", "kernel"):
        assert text.show(text.parse(printed := program.ir(stage))) == printed


@pytest.mark.parametrize("seed", seeds(120, 700))
def test_static_sizes_give_numpys_bits(seed):
    graph = RandomProgram(seed, EXACT_DTYPES)
    jitted, expected = (
        opc.jit(graph, target=RUNNABLE[seed % len(RUNNABLE)]),
        graph.expected(graph.inputs),
    )
    assert_same(jitted(*graph.inputs), expected, str(graph))
    check_every_stage(jitted.programs[0], graph.inputs, expected, str(graph))


@pytest.mark.parametrize("seed", seeds(60, 400))
def test_symbolic_sizes_give_numpys_bits(seed):
    graph = RandomProgram(10_000 + seed, EXACT_DTYPES, steps=8)
    jitted = with_symbolic_sizes(graph, graph.inputs)
    assert_same(jitted(*graph.inputs), graph.expected(graph.inputs), str(graph))
    check_every_stage(jitted.programs[0], graph.inputs, graph.expected(graph.inputs), str(graph))
    for inputs in islice(graph.other_inputs(), 2):
        inputs = [np.array(x, order="C") for x in inputs]
        assert_same(jitted(*inputs), graph.expected(inputs), f"{graph} at {inputs[0].shape}")


@pytest.mark.parametrize("seed", seeds(30, 200))
def test_16_bit_floats_give_the_evaluators_bits(seed):
    half = (dtypes.F16, dtypes.BF16)[seed % 2].numpy
    graph = RandomProgram(20_000 + seed, [half, half, half, *map(np.dtype, ("f4", "?", "i1"))])
    jitted = opc.jit(graph, target=RUNNABLE[seed // 2 % len(RUNNABLE)])
    actual = jitted(*graph.inputs)
    check_every_stage(jitted.programs[0], graph.inputs, actual, str(graph))
