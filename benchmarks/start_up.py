"""From starting a process to its first result, and the least call: `python -m benchmarks.start_up`.

Each process runs a script as a user would write it, which holds the formula's own source.
"""

from __future__ import annotations

import ast
import inspect
import os
import subprocess
import sys
import tempfile
import time
import timeit
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import opc
from benchmarks.workloads import SIZES, WORKLOADS

NAMES = ("glu_backward_add", "softmax", "layer_norm_backward")
ROUNDS = 7

_SCRIPT = """\
from __future__ import annotations
import numpy as np
import {library}

{definitions}

inputs = [np.load(f"{{k}}.npy") for k in range({count})]
result = {library}.jit(lambda *arrays: {name}({namespace}, *arrays))(*inputs)
print(np.asarray(result[0] if isinstance(result, tuple) else result).max(), flush=True)
"""


@dataclass(frozen=True)
class StartUp:
    """The least seconds of any round, since a busy machine only ever adds to them."""

    cold: float
    warm: float
    jax: float
    numpy: float
    """To import it, and no more."""

    def __str__(self) -> str:
        return (
            f"cold cache {self.cold:.2f} s, JAX {self.jax:.2f} s; warm cache {self.warm:.2f} s, "
            f"{self.warm - self.numpy:.3f} s more than importing NumPy ({self.numpy:.2f} s)"
        )


def _definitions(name: str) -> str:
    """The source of a formula, and of those that it calls."""
    body = ast.parse(Path(inspect.getfile(WORKLOADS[name].formula)).read_text()).body
    known = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
    needed = [known.pop(name)]
    for function in needed:
        function.decorator_list = []
        names = (node.id for node in ast.walk(function) if isinstance(node, ast.Name))
        needed += [known.pop(called) for called in names if called in known]
    return "\n\n".join(map(ast.unparse, needed))


def _first_line(script: Path, cache: str) -> tuple[float, float]:
    """The seconds until the script prints a number, and that number."""
    # An installed package has its bytecode, and most users leave the cache in its usual place.
    unset = ("PYTHONDONTWRITEBYTECODE", "OPC_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    place = "XDG_CACHE_HOME" if sys.platform == "linux" else "OPC_CACHE_DIR"
    environment |= {place: str(script.parent / cache), "JAX_PLATFORMS": "cpu"}
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, script], cwd=script.parent, env=environment, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout is not None
        line = process.stdout.readline()
        seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{script.name} failed with status {process.returncode}")
    return seconds, float(line)


def measure(name: str, rounds: int = ROUNDS) -> StartUp:
    """At size S. Each round runs all four, so that a busy spell slows them alike."""
    inputs = WORKLOADS[name].inputs(*SIZES["S"])
    result = WORKLOADS[name].formula(np, *inputs)
    wanted = (result[0] if isinstance(result, tuple) else result).max()
    shared = {"definitions": _definitions(name), "count": len(inputs), "name": name}
    with tempfile.TemporaryDirectory() as folder:
        for k, array in enumerate(inputs):
            np.save(Path(folder, f"{k}.npy"), array)
        own, jax, numpy = (Path(folder, f"with_{each}.py") for each in ("opc", "jax", "numpy"))
        own.write_text(_SCRIPT.format(library="opc", namespace="opc", **shared))
        jax.write_text(_SCRIPT.format(library="jax", namespace="jax.numpy", **shared))
        numpy.write_text(f"import numpy\nprint({wanted}, flush=True)\n")
        timed = []
        for k in range(1 + rounds):
            # A round's first script fills a new cache, and its second finds that.
            runs = [_first_line(script, f"cache{k}") for script in (own, own, jax, numpy)]
            seconds, found = zip(*runs, strict=True)
            np.testing.assert_allclose(found, wanted, 1e-4)
            timed.append(seconds)
    # The first round writes the bytecode, and brings the files into memory.
    return StartUp(*map(min, zip(*timed[1:], strict=True)))


class TinyCall(NamedTuple):
    """In microseconds."""

    jitted: float
    numpy: float
    with_state: float
    """Of one that also reads three attributes and a captured array."""


def tiny_call() -> TinyCall:
    """Each time is the least of many rounds, in which the three take turns."""
    a, b, w, calls = *(np.ones(8, np.float32) for _ in range(3)), 20_000
    cfg = SimpleNamespace(gain=1.5, rate=0.5, shift=2.0)
    names = {"a": a, "b": b, "f": opc.jit(lambda a, b: a * b + a)}
    names["g"] = opc.jit(lambda a, b: (a * b + a) * w * cfg.gain * cfg.rate + cfg.shift)
    timers = [timeit.Timer(code, globals=names) for code in ("f(a, b)", "a * b + a", "g(a, b)")]
    rounds = [[1e6 * timer.timeit(calls) / calls for timer in timers] for _ in range(25)]
    found = TinyCall(*map(min, zip(*rounds, strict=True)))
    print(
        f"a * b + a on 8 elements: {found.jitted:.2f} us, and {found.numpy:.2f} us in NumPy; "
        f"{found.with_state:.2f} us with three attributes and a captured array"
    )
    return found


def main() -> list[StartUp]:
    found = []
    for name in NAMES:
        found.append(measure(name))
        print(f"{name}: {found[-1]}", flush=True)
    return found


if __name__ == "__main__":
    main()
    tiny_call()
