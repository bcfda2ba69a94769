"""Times one program on one engine: `python -m benchmarks.programs.engine ENGINE PROGRAM`.

It prints a `Timing` as JSON. The process is new, so opc's first call pays for importing the
compiler, as a user's does.
"""

from __future__ import annotations

import copy
import json
import math
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from importlib import import_module
from types import FunctionType
from typing import Any

from benchmarks.engine import SAMPLES, SECONDS, TARGET, WARM_UP_SECONDS
from benchmarks.programs.table import PROGRAMS, Arguments

Function = Callable[..., Any]


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    median: float = math.inf
    first_call: float = math.inf
    failure: str | None = None
    """Why there are no times: the engine refused the program, or its results are wrong."""


def _opc(function: Function) -> Any:
    return import_module("opc").jit(function, target=os.environ.get(TARGET))


def _numba(function: Function, parallel: bool = False) -> Any:
    """Numba calls no plain function, so those of the program's module are compiled too."""
    warnings.simplefilter("ignore", import_module("numba").NumbaPerformanceWarning)
    njit = import_module("numba").njit(parallel=parallel)
    names = dict(function.__globals__)
    for name, value in names.items():
        if isinstance(value, FunctionType) and value.__module__ == function.__module__:
            names[name] = njit(FunctionType(value.__code__, names, name, value.__defaults__))
    return names[function.__name__]


ENGINES: dict[str, Callable[[Function], Function]] = {
    "opc": _opc,
    "NumPy": lambda function: function,
    "Numba": _numba,
    "Numba parallel": partial(_numba, parallel=True),
}


def _seconds(function: Function, arguments: Arguments) -> float:
    fresh = copy.deepcopy(arguments)
    start = time.perf_counter()
    function(*fresh)
    return time.perf_counter() - start


def _median(function: Function, arguments: Arguments, seconds: float, samples: int) -> float:
    found: list[float] = []
    end = time.perf_counter() + seconds
    while len(found) < samples or time.perf_counter() < end:
        found.append(_seconds(function, arguments))
    return statistics.median(found)


def measure(engine: str, name: str) -> Timing:
    program = PROGRAMS[name]
    arguments, function = program.arguments(), ENGINES[engine](program.function)
    try:
        first_call = _seconds(function, arguments)
        # Numba returns a scalar as a Python number, which must not cost it its place.
        program.check(function, arguments, dtypes=engine == "opc")
    except AssertionError as error:
        return Timing(failure=f"does not match NumPy: {' '.join(str(error).split()[:40])}")
    except Exception as error:  # Numba's refusals have no class in common.
        first_line = str(error).strip().partition("\n")[0]
        return Timing(failure=f"{type(error).__name__}: {first_line}")
    _median(function, arguments, WARM_UP_SECONDS, 1)
    return Timing(_median(function, arguments, SECONDS, SAMPLES), first_call)


if __name__ == "__main__":
    print(json.dumps(asdict(measure(*sys.argv[1:]))))
