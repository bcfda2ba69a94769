"""The template plans as it runs, within the memory that the schedule has set aside for it."""

import ctypes

import numpy as np
import pytest

from opc.compiler.emit import library
from opc.compiler.toolchain import Toolchain
from opc.dialects.expr import Expr
from opc.passes.cpu.fourier import Recipe
from opc.runtime import targets
from opc.runtime.types.dtypes import C64, C128
from support import RUNNABLE, normal
from support.arrays import Fenced

SOURCE = """
void run(char *to, char *from, i64 step, i64 apart, i64 count, i64 n, i64 short_enough,
         char *tables, char *work) {
    opc_fft_plan_any_VECTOR(tables, n, short_enough, work);
    const opc_fft_rows source = {from, step, apart, 0}, target = {to, step, apart, 0};
    opc_fft_any_VECTOR(target, source, count, tables, 1, 1, work);
}
"""
LENGTHS = (*range(1, 200), 385, 769, 2 * 61 * 61, 61**3, 4096, 6151, 3 << 15, 100_003)
"""With those whose sides are the least even, and those that a convolution pads the most."""


def fenced(size):
    return Fenced(np.zeros(-(-size // 64) * 64, np.uint8), at_end=True).array


@pytest.mark.full
@pytest.mark.parametrize("dtype", [C64, C128], ids=str)
@pytest.mark.parametrize("name", dict.fromkeys([*RUNNABLE[:1], *RUNNABLE[-3:-1]]))
def test_no_length_outgrows_its_tables_or_its_scratch(name, dtype, tmp_path):
    target = targets.parse(name)
    lanes = target.vector_bytes // dtype.real.size
    source = SOURCE.replace("VECTOR", f"{dtype.real.name}x{lanes}")
    built = Toolchain.find().build(f"{library.helpers_for(source, target)}\n{source}", target)
    (tmp_path / "fft.so").write_bytes(built)
    run = ctypes.CDLL(str(tmp_path / "fft.so")).run
    run.argtypes = [ctypes.c_int64] * 9
    for n in LENGTHS:
        count = 4 * lanes + 1 if n <= 4096 else 1
        x = np.asfortranarray(normal(count, n, dtype=dtype.numpy))
        for length, short in [(Expr.of(n), 32), (Expr.of(n), 1 << 16), (Expr.of("n"), 4096)]:
            recipe, y = Recipe(dtype, lanes, length, short), np.empty_like(x)
            room = [fenced(k.evaluate({"n": n})) for k in (recipe.tables, recipe.scratch())]
            sizes = count * dtype.size, dtype.size, count, n, short
            run(y.ctypes.data, x.ctypes.data, *sizes, *(k.ctypes.data for k in room))
            expected = np.fft.fft(x[-1])
            error = np.linalg.norm(y[-1] - expected) / np.linalg.norm(expected)
            assert error <= 6 * np.finfo(dtype.numpy).eps, n
