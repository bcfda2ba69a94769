"""Times one engine, in a process of its own: `python -m benchmarks.engine ENGINE MODE CASE...`.

It prints one line of JSON for each case, such as `add:S`. MODE is `checked`, or `unchecked` for a
later round: at size L, checking takes longer than timing.
"""

from __future__ import annotations

import ctypes.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from benchmarks.workloads import SIZES, WORKLOADS, Workload

Run = Callable[[], Any]
Arrays = Sequence[NDArray[Any]]

WARM_UP_SECONDS = 0.15
SECONDS = 0.35
SAMPLES = 5
_LONGEST = 1.0
"""Seconds after which a slow engine need not give all of its samples."""

_ROUND_SECONDS = 0.003

TARGET = "BENCHMARK_TARGET"
"""The environment variable that names opc's target, if that is not `cpu`."""


def environment(engine: str) -> dict[str, str]:
    """Peers get tcmalloc: with glibc's allocator, page faults make them several times slower."""
    unset = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "LD_PRELOAD")
    inherited = {name: value for name, value in os.environ.items() if name not in unset}
    if engine == "opc":
        return inherited
    library = ctypes.util.find_library("tcmalloc_minimal")
    if library is None:
        raise click.ClickException("the peers need tcmalloc: apt install libtcmalloc-minimal4")
    return inherited | {
        "LD_PRELOAD": library,
        "TCMALLOC_RELEASE_RATE": "0",
        "THP_MEM_ALLOC_ENABLE": "1",
    }


def in_a_process(module: str, *args: str, is_peer: bool, **variables: str) -> Any:
    """The JSON that `python -m module` prints, with those variables in its environment."""
    settings = environment("peer" if is_peer else "opc") | variables
    done = subprocess.run(
        [sys.executable, "-m", module, *args], env=settings, stdout=subprocess.PIPE
    )
    if done.returncode:
        raise click.ClickException(f"{' '.join(args)} failed with status {done.returncode}")
    return json.loads(done.stdout)


def measure_cold(
    module: str, model: str, engine: str, folder: Path, *, is_peer: bool
) -> dict[str, float]:
    """The figures of one engine, which starts with an empty cache and saves results in `folder`."""
    args = model, "--engine", engine, str(folder)
    with tempfile.TemporaryDirectory() as cache:
        return dict(in_a_process(module, *args, is_peer=is_peer, OPC_CACHE_DIR=cache))


def _opc(workload: Workload, arrays: Arrays) -> Iterator[Run]:
    opc = import_module("opc")
    yield partial(opc.jit(partial(workload.formula, opc), target=os.environ.get(TARGET)), *arrays)


def _numpy(workload: Workload, arrays: Arrays) -> Iterator[Run]:
    yield partial(workload.formula, np, *arrays)


def tensor_of(torch: Any, array: NDArray[Any]) -> Any:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def array_of(result: Any) -> NDArray[Any]:
    """NumPy does not take PyTorch's bfloat16."""
    return np.asarray(result.float() if str(result.dtype) == "torch.bfloat16" else result)


def _tensors(arrays: Arrays) -> tuple[Any, list[Any]]:
    """In PyTorch's own memory, which is aligned as it likes."""
    torch = import_module("torch")
    torch.set_grad_enabled(False)
    return torch, [tensor_of(torch, array).clone() for array in arrays]


def torch_namespace(torch: Any) -> Any:
    """PyTorch under the array API standard's names, where its own differ."""
    same = ("asin", "concat", "cos", "exp", "log", "sin", "sqrt", "tanh", "where")
    renamed = {"max": torch.amax, "take_along_axis": lambda x, at, axis: torch.gather(x, axis, at)}
    reducing = ("argmin", "mean", "sum")
    return SimpleNamespace(**{name: getattr(torch, name) for name in (*same, *reducing)}, **renamed)


def _torch(workload: Workload, arrays: Arrays) -> Iterator[Run]:
    torch, tensors = _tensors(arrays)
    yield partial(workload.formula, torch_namespace(torch), *tensors)
    if workload.native:
        yield partial(workload.native, torch, *tensors)


def _torch_compile(workload: Workload, arrays: Arrays) -> Iterator[Run]:
    torch, tensors = _tensors(arrays)
    torch.compiler.reset()
    compiled = torch.compile(workload.formula, fullgraph=True, dynamic=False)
    yield partial(compiled, torch_namespace(torch), *tensors)


def _jax(workload: Workload, arrays: Arrays) -> Iterator[Run]:
    jax = import_module("jax")
    jax.config.update("jax_enable_x64", True)
    compiled = jax.jit(partial(workload.formula, jax.numpy))
    inputs = [jax.numpy.array(array) for array in arrays]
    if isinstance(compiled(*inputs), tuple):
        yield lambda: [result.block_until_ready() for result in compiled(*inputs)]
    else:
        yield lambda: compiled(*inputs).block_until_ready()


ENGINES = {
    "opc": _opc,
    "NumPy": _numpy,
    "PyTorch": _torch,
    "torch.compile": _torch_compile,
    "JAX": _jax,
}


def times(run: Run, seconds: float, samples: int) -> list[float]:
    found: list[float] = []
    first, longest = time.perf_counter(), max(seconds, _LONGEST)
    while time.perf_counter() - first < (longest if len(found) < samples else seconds):
        start = time.perf_counter()
        run()
        found.append(time.perf_counter() - start)
    return found


def median_seconds(run: Run) -> float:
    times(run, WARM_UP_SECONDS, 2)
    return statistics.median(times(run, SECONDS, SAMPLES))


def side_by_side(*runs: Run, seconds: float = SECONDS, least_rounds: int = 11) -> list[float]:
    """The median of each. Many short rounds let even a brief busy spell slow them all alike."""
    rounds: list[list[float]] = [[] for _ in runs]
    end = time.perf_counter() + seconds * len(runs)
    while len(rounds[0]) < least_rounds or time.perf_counter() < end:
        for run, found in zip(runs, rounds, strict=True):
            run()  # Its data comes back into the cache.
            found.append(statistics.median(times(run, _ROUND_SECONDS, 1)))
    return list(map(statistics.median, rounds))


def check(results: Any, workload: Workload, arrays: Arrays, is_peer: bool = False) -> None:
    if not agree(results, exact_results(workload, arrays), arrays[0].dtype, is_peer):
        sys.exit(f"{workload.formula.__name__} does not match NumPy in float64")


def exact_results(workload: Workload, arrays: Arrays) -> Any:
    wide = (x if x.dtype.kind in "biu" else x.astype(np.float64) for x in arrays)
    return workload.formula(np, *wide)


def agree(results: Any, exact: Any, computed_in: np.dtype[Any], is_peer: bool = False) -> bool:
    tolerance = _tolerance(computed_in, is_peer)
    pairs = zip(results, exact, strict=True) if isinstance(exact, tuple) else [(results, exact)]
    return all(_matches(array_of(found), wanted, tolerance) for found, wanted in pairs)


def _tolerance(computed_in: np.dtype[Any], is_peer: bool) -> float:
    if epsilon := {"float16": 2.0**-10, "bfloat16": 2.0**-7}.get(computed_in.name):
        # opc rounds to 16 bits once. A peer may do so at every step, even those of a sum.
        return epsilon * (64 if is_peer else 1)
    return 1e-9 if computed_in == np.float64 else 1e-4


def _matches(found: NDArray[Any], wanted: NDArray[Any], tolerance: float) -> bool:
    if found.shape != wanted.shape:
        return False
    if wanted.dtype.kind == "i":  # Indices of minima, of which rounding may swap a near tie.
        return bool(np.mean(found != wanted) < 1e-4)
    # A sum's rounding error grows with its terms, which the largest result stands for.
    floor = tolerance / 10 * max(np.abs(wanted).max(), 10)
    return np.allclose(found.astype(np.float64), wanted, tolerance, floor)


def main(engine: str, mode: str, *cases: str) -> None:
    for case in cases:
        name, size = case.split(":")
        workload = WORKLOADS[name]
        arrays, medians = workload.inputs(*SIZES[size]), []
        for run in ENGINES[engine](workload, arrays):
            results = run()
            if mode != "unchecked":
                check(results, workload, arrays, is_peer=engine != "opc")
            del results
            medians.append(median_seconds(run))
        print(json.dumps({"case": case, "seconds": min(medians)}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
