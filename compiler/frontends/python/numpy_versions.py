"""Where NumPy 2.6 differs from 2.4. The installed one is asked, so that opc does as it does."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np


def _raises(error: type[Exception], attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except error:
        return True
    return False


OUTER_KEEPS_NUMBERS_WEAK = np.add.outer(np.ones(1, np.float32), 1.0).dtype == np.float32
AT_KEEPS_INTEGERS_WEAK = _raises(OverflowError, lambda: np.add.at(np.zeros(1, np.uint8), 0, -1))
DIGITIZE_REFUSES_NAN = _raises(ValueError, lambda: np.digitize(0, [0, np.nan]))
EIG_MAY_BE_REAL = np.linalg.eigvals(np.eye(1)).dtype.kind == "f"

with np.errstate(all="ignore"):
    RECIPROCAL_OF_0_IS_INFINITE = bool(np.isinf(np.reciprocal(np.zeros(1, complex)).real[0]))
