"""Labels that are compared in halves."""

import numpy as np
import pytest

import opc
from support import assert_same, normal
from support.arrays import Fenced

pytestmark = [pytest.mark.every_target(instruction_sets=True), pytest.mark.cpu_only]


def test_labels_that_differ_in_either_half_are_unequal():
    def pick(x, rows, columns):
        return np.where(rows == columns, np.sqrt(x * x), x), np.where(columns != -(1 << 32), x, 0)

    labels = np.array([0, 1, -1, 1 << 32, (1 << 32) + 1, -(1 << 32), (1 << 32) - 1, -(1 << 63)])
    program = opc.compile(pick, "f32[m,n]", "i64[m,1]", "i64[n]")
    assert "narrow" in program.ir("kernel")
    for length in (1, 16, 45):
        x, columns = normal(8, length), Fenced(np.resize(labels, length), at_end=True).array
        assert_same(program(x, labels[:, None], columns), pick(x, labels[:, None], columns))
