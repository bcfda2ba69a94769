"""Checks many expressions against NumPy with one compilation."""

import warnings

import numpy as np

import opc
from support import assert_same, jit_to_kernels


def whole_numbers(*shape, dtype=np.float32, seed=0):
    """So small that their sums are exact in any order."""
    low = 0 if np.dtype(dtype).kind in "bu" else -2
    return np.random.default_rng([seed, *shape]).integers(low, 3, shape).astype(dtype)


class Expressions:
    """One on each line. Keyword arguments give their names values. To NumPy, `xp` is `np`."""

    def __init__(self, lines):
        lines = lines.strip().splitlines() if isinstance(lines, str) else lines
        self.lines = [line.strip() for line in lines]
        self.jitted = jit_to_kernels(lambda arrays: self._evaluate(opc, arrays))

    def _evaluate(self, xp, arrays):
        return [eval(line, {"np": np, "xp": xp, **arrays}) for line in self.lines]

    def check(self, *, rtol=None, **arrays):
        """Without `rtol`, the bits must agree."""
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", RuntimeWarning)
            wanted = self._evaluate(np, arrays)
        for line, actual, expected in zip(self.lines, self.jitted(arrays), wanted, strict=True):
            if rtol is None:
                assert_same(actual, expected, line)
            else:
                np.testing.assert_allclose(actual, expected, rtol, err_msg=line, strict=True)
        return self
