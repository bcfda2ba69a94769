"""Parts of a line that several families of rules use."""

import numpy as np

MATRIX_SIZES = (1, 1, 2, 3, 5, 6, 7, 13, 16, 17, 24, 33, 48, 65, 100, 130, 257, 400, 530, 1100, 0)
"""On either side of the registers, panels and blocks of a matmul."""

CHANNELS = (1, 2, 3, 8, 16, 17, 20, 32, 70)


def rounded(s, text):
    """For where opc rounds a 16-bit float. The judge cannot tell one from a float32."""
    halves = [name for name in s.graph.recipe.dtypes if "float16" in name]
    return f"cast({text}, {halves[0]!r})" if halves and s.value(text).dtype == np.float32 else text


def some_key(s):
    rng, items = s.rng, []
    for n in s.shape[: rng.randint(0, s.rank)] if s.chance(0.3) else s.shape:
        ends = [s.one("", "", rng.randint(-n - 1, n + 1), rng.randint(-2, 2)) for _ in range(2)]
        part = "{}:{}:{}".format(*ends, s.one("", "", "", -1, 2, -2, 3))
        items += ["None"] * s.chance(0.1) + [s.one(str(rng.randint(-n, n)), ":", *[part] * 4)]
    return ", ".join(items) or "..."


def some_windows(s, x):
    axis = s.axis
    taps = s.one(1, 2, 3, 5, 9, s.rng.randint(0, s.shape[axis]))
    return f"np.lib.stride_tricks.sliding_window_view({x}, {taps}, {axis})"


def some_axes(s):
    some = tuple(s.rng.sample(range(s.rank), s.rng.randint(0, s.rank)))
    return f"axis={s.one(s.axis, s.axis, -1, None, some)}, keepdims={s.chance(0.5)}"


def factors(s, x):
    """`x` and a matrix or a vector that fits it on either side, or `x` and itself."""
    batch = [s.one(n, 1) for n in s.shape[:-2]][s.one(0, 9) :] or [s.one(2, 3)] * s.chance(0.15)
    other, dtype = s.size(MATRIX_SIZES), s.value(x).dtype.name if s.chance(0.9) else None
    rows, columns = s.shape[-2:][0], s.shape[-1]
    return s.one(
        *[lambda: (x, s.input([*batch, columns, other], dtype))] * 4,
        lambda: (x, s.input([other, columns], dtype) + ".T"),
        lambda: (s.input([*batch, other, rows], dtype), x),
        lambda: (x, s.input([columns], dtype)),
        lambda: (x, f"{x}.mT"),
    )


def convolved(s, x, weights):
    """`weights` gives those of a shape."""
    name, channels = s.word("conv conv conv_transpose"), s.shape[1]
    groups = s.one(1, 1, 1, max(channels, 1), 2 - channels % 2)
    each = s.one(1, 1, 2) if groups > 2 else s.size(CHANNELS)
    shape = [groups * each, channels // groups] if name == "conv" else [channels, each]
    w = weights([*shape, *(s.one(1, 2, 3, 3, 4) for _ in s.shape[2:])])
    steps = f"stride={s.one(1, 1, 2, 3)}, padding={s.one(0, 1, 2)}, dilation={s.one(1, 1, 2)}"
    return f"nn.{name}({x}, {w}, {steps}, groups={groups})"
