"""Some of the suite again, on 16-bit floats."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.workloads import suite
from benchmarks.workloads.table import WORKLOADS, Draw, Workload


def _narrowed(original: Workload, dtype: Any) -> Workload:
    def make(draw: Draw, rows: int, columns: int) -> Any:
        return tuple(x.astype(dtype) for x in original.make(draw, rows, columns))

    return replace(original, group="16-bit", make=make)


for _name in (f.__name__ for f in (suite.add, suite.glu_backward_add, suite.softmax)):
    WORKLOADS[f"{_name}_bf16"] = _narrowed(WORKLOADS[_name], ml_dtypes.bfloat16)
    WORKLOADS[f"{_name}_f16"] = _narrowed(WORKLOADS[_name], np.float16)
