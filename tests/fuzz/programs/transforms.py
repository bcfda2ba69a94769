"""Checks a drawn function that has no state under `grad` and `jvp`, or under `vmap`."""

import math
import random
import re

import numpy as np

import opc
from fuzz.programs import inexact
from fuzz.programs.oracle import Mismatch, compare, plainly

_STEP = 1e-7


def check(case, target):
    """False if the function does not suit its transform."""
    return (_gradient if case.transform == "gradient" else _batch)(case, target)


def _gradient(case, target):
    """Against differences along one direction, if the function has a slope there."""
    function, arguments = case.function(whole=np.tanh), case.arguments(case.sizes[0], 0)
    point = {name: x for name, x in arguments.items() if name in "abxyw"}
    others = {name: x for name, x in arguments.items() if name not in point}
    numbers = np.random.default_rng(case.seed)
    direction = {name: numbers.standard_normal(x.shape) for name, x in point.items()}

    def loss(point, others):
        own = {k: x.copy() if np.ndim(x) else x for k, x in (point | others).items()}
        total = 0.0
        for k, y in enumerate([*function(**own).values(), *(own[name] for name in point)]):
            if np.asarray(y).dtype.kind in "fc":
                total = total + np.sum(np.sin(np.real(y) + k))
        return total

    def moved(by):
        return {name: x + by * direction[name] for name, x in point.items()}

    values = [plainly(loss, [moved(by), others]) for by in (-_STEP, 0, _STEP)]
    if not all(isinstance(value, float) and math.isfinite(value) for value in values):
        return False
    left, right = np.diff(values) / _STEP
    if abs(left) > 1e5 or not math.isclose(left, right, rel_tol=1e-4, abs_tol=1e-4):
        return False

    def both_modes(point, others, direction):
        _, tangent = opc.jvp(lambda point: loss(point, others), (point,), (direction,))
        return opc.grad(loss)(point, others), tangent

    gradients, tangent = opc.jit(both_modes, target=target)(moved(0), others, direction)
    slope = sum(np.sum(gradients[name] * direction[name]) for name in point)
    if not math.isclose(slope, (left + right) / 2, rel_tol=1e-4, abs_tol=1e-4):
        raise Mismatch(f"the gradient is wrong\nIts slope is {slope}, not {(left + right) / 2}")
    if not math.isclose(tangent, slope, rel_tol=1e-7, abs_tol=1e-7):
        raise Mismatch(f"the tangent is wrong\nIt is {tangent}, and the gradient gives {slope}")
    return True


def _batch(case, target):
    """Against a call for each member, unless one raises or their shapes may differ."""
    rng, calls = random.Random(case.seed), [case.arguments(case.sizes[0], k) for k in range(3)]
    axes = {k: rng.choice([0, 0, -1, None]) if np.ndim(x) else None for k, x in calls[0].items()}
    axes[next(iter(axes))] = 0

    def member(function):
        def call(*given):
            pairs = zip(given, axes.values(), strict=True)
            return function(*(x.copy() if np.ndim(x) and axis is None else x for x, axis in pairs))

        return call

    def stacked():
        return {
            name: calls[0][name] if axis is None else np.stack([x[name] for x in calls], axis)
            for name, axis in axes.items()
        }

    given, expected, bounds = stacked(), [], [inexact.Bounds() for _ in calls]
    for arguments, near in zip(calls, bounds, strict=True):
        arguments.update({k: (calls[0] if axes[k] is None else arguments)[k] for k in axes})
        arguments.update({k: x.copy() for k, x in arguments.items() if np.ndim(x)})
        plain = member(case.function(with_bounds=True, near=near))
        expected.append(plainly(plain, arguments.values()))
    if not all(isinstance(x, dict) for x in expected):
        return False
    try:
        mapped = opc.vmap(member(case.function()), list(axes.values()))
        found = opc.jit(mapped, target=target)(*given.values())
    except (opc.ShapeError, opc.TraceError) as error:
        if re.search("shape of a result depends on values|one path gives", str(error)):
            return False
        raise
    for k, (wanted, near) in enumerate(zip(expected, bounds, strict=True)):
        compare("a mapped result", {name: x[k] for name, x in found.items()}, wanted, near)
    compare("a mapped argument", given, stacked())
    return True
