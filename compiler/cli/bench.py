"""`opc bench`: a program's kernels, timed beside NumPy and beside a plain copy."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from rich.table import Table

from opc.compiler import driver
from opc.compiler.api.compile import compile_for
from opc.compiler.frontends.python.function import Traced
from opc.compiler.reports.explain import report
from opc.dialects.control import LoopOp
from opc.dialects.custom import needs
from opc.dialects.evaluate import evaluate
from opc.dialects.function import functions
from opc.dialects.signature import Parameter
from opc.runtime import targets
from opc.runtime.calls import placement
from opc.runtime.calls.program import Program
from opc.runtime.formatting import show_time
from opc.runtime.observe.profile import profile
from opc.runtime.observe.recording import grouped
from opc.runtime.targets import Target
from opc.runtime.types.arrays import is_array

_SECONDS, _MOST_ROUNDS = 0.3, 1000


def measure(traced: Traced, target: Target) -> Table:
    target = placement.of_device(target)
    program = driver.build(traced, target)
    module, lowered = driver.module_of(program._graph), driver.module_of(program._graph)
    steps = report(lowered, target).kernels
    (func,) = functions(lowered)  # Its sizes are unified, so any values for them fit together.
    sizes = func.likely_values()
    rng = np.random.default_rng(0)
    inputs = [_example(parameter, sizes, rng, 100) for parameter in func.parameters.data]
    try:
        kernel_times = _kernel_seconds(program, inputs)
    except IndexError:  # Some integers are indices into a short table.
        inputs = [_example(parameter, sizes, rng, 1) for parameter in func.parameters.data]
        kernel_times = _kernel_seconds(program, inputs)
    # NumPy cannot run a user's own operators, and the evaluator would be unfair to it in a loop.
    is_plain = not any(needs(op) or isinstance(op, LoopOp) for op in module.walk())
    numpy_time = _median(lambda: evaluate(module, *inputs)) if is_plain else 0

    named = ", ".join(
        f"{name} = {sizes[name]}" for name, signed in func.names().items() if not signed
    )
    table = Table("kernel", title=func.title.data + (f" at {named}" if named else ""))
    for heading in ("time", "bytes moved", "GB/s", "floor"):
        table.add_column(heading, justify="right")
    for step, (seconds, count) in zip(steps, kernel_times, strict=True):
        if not count:
            table.add_row(step.name, "not run")
            continue
        moved = max(step.traffic.bytes.evaluate(sizes), 0)
        floor = _copy_seconds(moved, target if target.is_gpu else targets.host())
        table.add_row(
            step.name + f" x {count:,}" * (count > 1),
            show_time(seconds),
            f"{moved * count:,}",
            f"{moved * count / seconds / 1e9:.1f}",
            show_time(floor * count),
        )
    total = sum(seconds for seconds, _ in kernel_times)
    table.add_section()
    table.add_row("all kernels", show_time(total))
    if is_plain:
        table.add_row("NumPy", show_time(numpy_time))
    speed_up = (
        f"{numpy_time / total:.1f}x as fast as NumPy, which runs one operation at a time. "
        if total and is_plain
        else ""
    )
    table.caption = f"{speed_up}The floor is the time of a plain copy that moves as many bytes."
    return table


def _example(
    parameter: Parameter, sizes: Mapping[str, int], rng: np.random.Generator, bound: int
) -> Any:
    if parameter.weak:  # A spec's float is traced as 1, so that value passes its guards.
        return sizes.get(parameter.symbol or "", 1) if parameter.weak == "int" else 1.0
    shape = [max(size.evaluate(sizes), 0) for size in parameter.array.shape]
    dtype = parameter.array.dtype
    if dtype.is_custom:
        return np.ones(shape, dtype.numpy)
    values = (
        rng.uniform(0.1, 1, shape)
        if dtype.is_inexact
        else rng.integers(0, 2 if dtype.kind == "b" else bound, shape)
    )
    values = values + 1j * rng.uniform(0.1, 1, shape) if dtype.is_complex else values
    return np.asarray(values).astype(dtype.numpy)


def _kernel_seconds(program: Program, inputs: list[Any]) -> list[tuple[float, int]]:
    """For each kernel, its time and its number of launches in the median call."""
    if (target := program._interface.target).is_gpu:
        from opc.runtime.foreign.transfer import to_device
        from opc.runtime.gpu import devices

        device = devices.for_host_arrays(target)
        program._call_flat(inputs)  # On host arrays, a bad index is reported at once.
        inputs = [to_device(x, device) if is_array(x) else x for x in inputs]
    rounds, end = 0, time.perf_counter() + _SECONDS
    with profile(limit=sys.maxsize) as recorded:
        while rounds < 5 or (rounds < _MOST_ROUNDS and time.perf_counter() < end):
            program._call_flat(inputs)
            rounds += 1
    times = grouped((x for x in recorded.events if x.kind == "kernel"), lambda x: x.name)
    return [
        statistics.median_low([(max(x.duration, 1e-9), x.count) for x in times[k.name]] or [(0, 0)])
        for k in program.kernels
    ]


def _copy_seconds(moved: int, target: Target) -> float:
    data = np.ones(max(moved // 8, 1), np.uint32)
    return _kernel_seconds(compile_for(target, lambda x: x, [data]), [data])[0][0]


def _median(call: Callable[[], object]) -> float:
    times: list[float] = []
    end = time.perf_counter() + _SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
