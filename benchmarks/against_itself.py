"""Two ways to write one computation in opc, timed side by side."""

from __future__ import annotations

import os
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

import opc
from benchmarks import exported
from benchmarks.engine import Run, side_by_side
from benchmarks.workloads import SIZES, WORKLOADS

STEPS = 100


def derived_gradient() -> None:
    def of_layer_norm(grad: Any, x: Any, weight: Any) -> Any:
        return opc.vjp(opc.nn.layer_norm, x, weight, weight)[1](grad)

    def of_glu(grad: Any, x: Any) -> Any:
        return opc.vjp(opc.nn.glu, x)[1](grad)[0]

    for name, by_vjp in (("layer_norm", of_layer_norm), ("glu", of_glu)):
        workload = WORKLOADS[f"{name}_backward"]
        for size in workload.sizes:
            arrays = workload.inputs(*SIZES[size])
            runs = [partial(opc.jit(f), *arrays) for f in (by_vjp, partial(workload.formula, opc))]
            for derived, by_hand in zip(runs[0](), runs[1](), strict=True):
                np.testing.assert_allclose(derived, by_hand, 1e-3, 1e-3)
            vjp, hand = side_by_side(*runs)
            print(f"vjp of {name}, {size}: {vjp / hand:.2f}x the time of the hand-derived formula")


def heat_step(u: Any) -> Any:
    new = u.copy()
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    new[1:-1, 1:-1] += 0.2 * (around - 4 * u[1:-1, 1:-1])
    return new


def _stepped(step: Any, u: Any) -> Any:
    for _ in range(STEPS):
        u = step(u)
    return u


def steps_in_a_loop() -> None:
    for size in "SM":
        u = np.random.default_rng(7).random(SIZES[size], np.float32)
        looped, start = opc.jit(partial(_stepped, heat_step)), time.perf_counter()
        result = looped(u)
        compiling = time.perf_counter() - start
        np.testing.assert_array_equal(result, _stepped(heat_step, u))
        whole, one_by_one = side_by_side(
            partial(looped, u), partial(_stepped, opc.jit(heat_step), u)
        )
        print(
            f"{STEPS} heat steps in a loop, {size}: compiled in {compiling:.1f} s, "
            f"{whole / one_by_one:.2f}x the time of {STEPS} calls of one step"
        )


def _repeated(run: Run) -> None:
    for _ in range(exported.CALLS):
        run()


def exported_library() -> None:
    for name in ("add", "glu_backward", "softmax", "layer_norm_backward"):
        formula = partial(WORKLOADS[name].formula, opc)
        for size in WORKLOADS[name].sizes:
            arrays, jitted = WORKLOADS[name].inputs(*SIZES[size]), opc.jit(formula)
            out = jitted(*arrays)
            results = out if isinstance(out, tuple) else (out,)
            expected = [result.copy() for result in results]
            with exported.loop(formula, arrays, results) as from_c:
                for result in results:
                    result.fill(np.nan)
                from_c()
                for found, wanted in zip(results, expected, strict=True):
                    np.testing.assert_array_equal(found, wanted)
                library, jit = side_by_side(
                    from_c, partial(_repeated, partial(jitted, *arrays, out=out))
                )
            print(f"exported {name}, {size}: {library / jit:.2f}x the time of jit")


def observed_calls() -> None:
    """Tiny kernels, so that little but the runtime is timed."""
    x, calls = np.ones((4, 4), np.float32), 20_000
    one, several = opc.jit(lambda x: x + 1), opc.jit(lambda x: x.cumsum(0).cumsum(1).cumsum(0))

    def seconds(run: Run, tool: Callable[[], Any]) -> float:
        with tool():
            return timeit.timeit(run, number=calls) / calls

    tools: list[Callable[[], Any]] = [nullcontext, opc.profile, partial(opc.on_launch, after=id)]
    for f in (one, several):
        (run := partial(f, x))()
        launches = len(f.programs[0].kernels)
        rounds = [[seconds(run, tool) for tool in tools] for _ in range(5)]
        plain, profiled, hooked = (1e6 * min(times) for times in zip(*rounds, strict=True))
        print(
            f"a call of {launches} kernel(s): {plain:.2f} us with nothing attached; a profile adds "
            f"{(profiled - plain) / launches:.2f} us a launch, "
            f"and a hook {(hooked - plain) / launches:.0f} us"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["OPC_CACHE_DIR"] = empty_cache
        derived_gradient()
        steps_in_a_loop()
        exported_library()
        observed_calls()
