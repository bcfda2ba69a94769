"""The benchmark's programs with loops, at small sizes."""

import pytest

import opc
from benchmarks.programs import PROGRAMS
from support.control import count_loops

LOOPS = [name for name, program in PROGRAMS.items() if program.group == "loops"]


@pytest.mark.parametrize("name", LOOPS)
def test_a_program_compiles_unchanged_and_matches_numpy(name):
    program = PROGRAMS[name]
    program.check(jitted := opc.jit(program.function), program.arguments(small=True))
    assert count_loops(*jitted.programs)
