"""Random programs and random layouts, each a function of a seed alone."""

import random
import warnings

import numpy as np
import pytest

import opc
from support import interesting

SIZES = (0, 1, 2, 3, 4, 6, 8, 12, 17, 32, 36, 67)

_UNARY = "negative abs sign square sqrt floor ceil trunc rint isnan isfinite logical_not invert"
_BINARY = """add subtract multiply divide floor_divide remainder less greater_equal equal not_equal
    bitwise_and bitwise_xor logical_or left_shift right_shift add subtract multiply"""


def seeds(quick, full):
    return [pytest.param(s, marks=[pytest.mark.full] * (s >= quick)) for s in range(full)]


def with_symbolic_sizes(function, inputs, **options):
    """Jitted as if every size had been seen to change."""
    jitted = opc.jit(function, **options)
    jitted._will_warn = False
    jitted._sizes = {(("inputs", k), x.ndim): (None,) * x.ndim for k, x in enumerate(inputs)}
    return jitted


def array(rng, shape, dtype):
    numbers = np.random.default_rng(rng.getrandbits(32))
    ordinary = (numbers.standard_normal(shape) * 9).astype(np.float64)
    ordinary = np.asarray(np.abs(ordinary) if np.dtype(dtype).kind == "u" else ordinary)
    ordinary = ordinary > 0 if np.dtype(dtype).kind == "b" else ordinary.astype(dtype)
    return np.where(
        numbers.random(shape) < 0.1, numbers.choice(interesting(dtype), shape), ordinary
    )


def relaid(rng, x):
    """The same shape and dtype, somewhere else in memory. A broadcast changes the values."""
    layout = rng.choice(["c", "c", "fortran", "permuted", "strided", "unaligned", "broadcast"])
    if x.ndim == 0 or layout == "c":
        return x
    if layout == "fortran":
        return np.asfortranarray(x)
    if layout == "broadcast":
        return np.broadcast_to(x[(*(slice(rng.choice([1, None])) for _ in x.shape),)], x.shape)
    if layout == "unaligned":
        moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    elif layout == "permuted":
        order = rng.sample(range(x.ndim), x.ndim)
        moved = np.empty([x.shape[k] for k in order], x.dtype).transpose(np.argsort(order))
    else:
        steps = [rng.choice([1, 2, -1, -3]) for _ in x.shape]
        whole = np.empty(
            [abs(step) * n + 1 for step, n in zip(steps, x.shape, strict=True)], x.dtype
        )
        moved = whole[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, x.shape))]
    moved[...] = x
    return moved


def _index(rng, x):
    def bound(n):
        return rng.choice([None, None, rng.randint(-n - 1, n + 1), rng.randint(-2, 2)])

    items = []
    for n in x.shape[: rng.randint(0, x.ndim)] if rng.random() < 0.3 else x.shape:
        step = rng.choice([None, None, None, -1, 2, -2, 3])
        items += [None] * (rng.random() < 0.1)
        items += [
            rng.choice([rng.randint(-n, n), slice(None), *[slice(bound(n), bound(n), step)] * 3])
        ]
    return tuple(items)


def _along_axes(rng, values, i, j, axis):
    """Reductions, scans and gathers whose results do not depend on the order of evaluation."""
    x, at = f"v[{i}]", f"(v[{j}] > 1) * -1"
    rank, is_float = values[i].ndim, values[i].dtype.kind not in "biu"
    some = tuple(rng.sample(range(rank), rng.randint(0, rank)))
    over = f"axis={rng.choice([axis, axis, -1, None, some])}, keepdims={rng.random() < 0.5}"
    whole = f"({x} > 1).astype({x}.dtype)" if is_float else x
    without_negative_zero = f"({x} + 0)" if is_float else x
    total, extreme = rng.choice(["sum", "sum", "prod"]), rng.choice(["max", "min"])
    return [
        f"{whole}.{total}({over})",
        f"{without_negative_zero}.{extreme}({over})",
        f"{x} - {whole}.sum({axis}, keepdims=True)",
        f"{x} == {x}.{extreme}({axis}, keepdims=True)",
        f"{x}.arg{extreme}({rng.choice([axis, axis, None])})",
        f"({x} > 1).{rng.choice(['any', 'all'])}({over})",
        f"{x}.cum{total}({rng.choice([axis, axis, None])})",
        rng.choice(
            [
                f"np.take_along_axis({x}, {at}, {axis})",
                f"np.take_along_axis({x}, {x}.arg{extreme}({axis}, keepdims=True), {axis})",
                f"np.take({x}, {at}, {axis})",
            ]
        ),
    ]


def _product(rng, values):
    """A product whose result does not depend on the order of its sums."""
    i, j = (rng.choice([len(values) - 1, rng.randrange(len(values))]) for _ in range(2))
    is_exact = values[i].dtype == values[j].dtype and values[i].dtype.kind in "biu"
    x, y = (f"v[{k}]" if is_exact else f"(v[{k}] > 1).astype(v[{k}].dtype)" for k in (i, j))
    depth = min((*values[i].shape[-1:], *values[j].shape[-1:]), default=0)
    return rng.choice(
        [
            *[f"{x} @ {y}", f"{x} @ np.matrix_transpose({y})", f"np.matrix_transpose({x}) @ {y}"]
            * 2,
            f"np.inner({x}[..., :{depth}], {y}[..., :{depth}])",
            f"np.einsum('i...j,i...k->k...j', {x}, {y})",
        ]
    )


def _step(rng, values, dtypes):
    """A function from the values so far to one more, and its description."""
    i, j, k = (rng.choice([len(values) - 1, rng.randrange(len(values))]) for _ in range(3))
    x = values[i]
    axis, other = (rng.randrange(max(x.ndim, 1)) for _ in range(2))
    scalar = rng.choice([0, 1, 2, 3, -1, 0.5, -0.0, 0.1, 4.0, True])
    unary, binary = rng.choice(_UNARY.split()), rng.choice(_BINARY.split())
    dtype, by = np.dtype(rng.choice(dtypes)).name, rng.randint(-4, 4)
    if x.dtype.kind not in "biu" and np.dtype(dtype).kind in "iu":
        dtype = "float32"  # NumPy leaves a float that is out of range undefined.
    widths = [(rng.randint(0, 2), rng.randint(0, 2)) for _ in x.shape]
    return rng.choice(
        [
            *_along_axes(rng, values, i, j, axis),
            f"np.{unary}(v[{i}])",
            *[f"np.{binary}(v[{i}], v[{j}])"] * 6,
            f"np.{binary}(v[{i}], {scalar})",
            f"np.{binary}({scalar}, v[{i}])",
            f"np.where(v[{k}] > 1, v[{i}], v[{j}])",
            f"v[{i}].astype({dtype!r})",
            *[f"v[{i}][{_index(rng, x)}]"] * 3,
            f"v[{i}] + np.flip(v[{i}], {axis})",
            f"np.swapaxes(v[{i}], {axis}, {other})",
            f"v[{i}].reshape(-1)",
            f"v[{i}].reshape({rng.choice([1, 2, 3, 4])}, -1)",
            f"v[{i}].reshape(-1, {rng.choice([2, 3, 4])})",
            f"v[{i}].reshape(v[{j}].shape)",
            f"v[{i}].reshape(v[{i}].shape[::-1])",
            f"np.concatenate([v[{i}], v[{j}], v[{k}]][:{rng.randint(2, 3)}], {axis})",
            f"np.concatenate(np.split(v[{i}], 2, {axis})[::-1], {other})",
            f"np.stack([v[{i}], v[{j}]], {rng.choice([axis, -1])})",
            f"np.roll(v[{i}], {by}, {rng.choice([axis, axis, None])})",
            f"np.pad(v[{i}], {widths}, constant_values=1)",
            f"np.broadcast_to(v[{i}], (2, *v[{i}].shape))",
            f"v[{i}] * np.arange(v[{i}].shape[-1], like=v[{i}])",
            f"np.full_like(v[{i}], 3) - v[{i}].shape[0]",
        ]
    )


class RandomProgram:
    """Steps that NumPy accepts on its first inputs, and whose results every target has exactly."""

    def __init__(self, seed, dtypes, steps=12, sizes=SIZES, most=50_000, products=0):
        """`products` is the share of the tries at a step that are matrix products."""
        self.rng = rng = random.Random(seed)
        self.dtypes = rng.sample(dtypes, rng.randint(1, 3))
        self.shape = [rng.choice(sizes[rng.random() < 0.9 :]) for _ in range(rng.randint(1, 3))]
        while np.prod(self.shape) > most and sizes != SIZES:
            self.shape[rng.randrange(len(self.shape))] = rng.choice(SIZES[1:6])
        self.kinds = [
            (rng.choice(self.dtypes), rng.choice([0, 0, rng.randint(0, len(self.shape))]))
            for _ in range(rng.randint(1, 3))
        ]
        self.inputs = self.make_inputs(self.shape)
        self.lines, values = [], list(self.inputs)
        while len(self.lines) < steps:
            is_product = products and rng.random() < products
            line = _product(rng, values) if is_product else _step(rng, values, self.dtypes)
            value = _try(lambda line=line: np.asarray(eval(line, {"np": np, "v": values})))
            keeps_going = value is not None and (value.size or rng.random() < 0.2)
            if keeps_going and value.size < most and value.ndim < 6 and value.dtype in dtypes:
                self.lines.append(line)
                values.append(value)
        self.results = [-1, *rng.sample(range(len(values)), rng.randint(0, 3))]

    def make_inputs(self, shape):
        with np.errstate(all="ignore"):
            return [relaid(self.rng, array(self.rng, shape[drop:], t)) for t, drop in self.kinds]

    def other_inputs(self):
        """Inputs of other sizes that NumPy accepts too, if a few tries find any."""
        for _ in range(6):
            inputs = self.make_inputs(
                [n and self.rng.choice([n, 2 * n, n + 2, 2, 0]) for n in self.shape]
            )
            if self.expected(inputs) is not None:
                yield inputs

    def __call__(self, *inputs):
        values = list(inputs)
        for line in self.lines:
            value = eval(line, {"np": np, "v": values})
            values.append(np.asarray(value) if isinstance(value, np.generic) else value)
        return tuple(values[k] for k in self.results)

    def expected(self, inputs):
        return _try(lambda: self(*inputs))

    def __str__(self):
        inputs = [f"{x.dtype}{x.shape} strides {x.strides}" for x in self.inputs]
        lines = (f"v[{k}] = {line}" for k, line in enumerate([*inputs, *self.lines]))
        return "\n".join(["", *lines, f"return {self.results}"])


def _try(function):
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error")
            return function()
    except (ValueError, TypeError, IndexError, OverflowError, Warning):
        return None
