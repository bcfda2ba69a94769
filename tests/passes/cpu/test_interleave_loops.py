"""Loops that take several steps together, with any number of steps left over."""

import numpy as np
import pytest

import opc
from support import assert_same, normal
from support.arrays import Fenced

pytestmark = [pytest.mark.every_target(instruction_sets=True), pytest.mark.cpu_only]

LENGTHS = 0, 1, 63, 64, 128, 129, 255, 700, 1061


def chain(x):
    return np.sqrt(x * x + 1) / (x * x + 2) + np.arange(x.shape[-1]).astype(x.dtype)


def test_each_element_has_numpys_bits_and_stays_inside_its_array():
    program = opc.compile(chain, "f32[m,n]")
    assert "interleave" in program.ir("kernel")
    for length in LENGTHS:
        x = normal(3, length)
        given, out = Fenced(x, at_end=True), Fenced(x, at_end=True)
        program(given.array, out=out.array)
        assert_same(out.array, chain(x))
        assert out.is_alone()


def test_a_sum_of_products_takes_each_steps_own_factors():
    def total(x):
        return (np.sqrt(x * x) * x).sum(1)

    program = opc.compile(total, "f32[m,n]")
    assert "interleave" in program.ir("kernel")
    for length in LENGTHS:
        x = np.round(normal(3, length) * 8)
        assert_same(program(x), total(x))


@pytest.mark.full
def test_streamed_rows_start_anywhere_in_a_cache_line():
    x = normal(4099, 1061)
    program = opc.compile(chain, x)
    assert "interleave" in program.ir("kernel")
    assert_same(program(x), chain(x))
