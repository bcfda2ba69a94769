"""Rules for views, joins, gathers, updates and masks."""

from fuzz.graphs.rules.pieces import rounded, some_key, some_windows
from fuzz.graphs.rules.table import rule


@rule(4, takes_complex=True)
def index(s):
    return f"{s.x}[{some_key(s)}]"


@rule(2, takes_complex=True)
def window(s):
    return some_windows(s, s.x) + s.one("", "", "[..., ::2]", "[::2]") if s.rank else None


@rule(4, takes_complex=True)
def rearrange(s):
    x = s.x
    return s.one(
        f"{x}.transpose({s.rng.sample(range(s.rank), s.rank)})",
        f"{x}.T",
        f"{x} + np.flip({x}, {s.axis})",
        f"np.broadcast_to({x}, (2, *{x}.shape))",
        f"np.{s.word('repeat tile')}({x}, {s.one(2, 3)})",
    )


@rule(3, takes_complex=True)
def reshape(s):
    n = s.one(1, 2, 3, 4)
    return f"{s.x}.reshape({s.one(-1, (n, -1), (-1, n), (2, -1, n), f'{s.x}.shape[::-1]')})"


@rule(5, takes_complex=True)
def join(s):
    x, axis = s.x, s.axis
    widths = [(s.rng.randint(0, 2), s.rng.randint(0, 2)) for _ in s.shape]
    resized = [s.size() if k == axis else n for k, n in enumerate(s.shape)]
    return s.one(
        lambda: f"np.concatenate([{x}, {s.y}, {x}][:{s.one(2, 3)}], {axis})",
        lambda: f"np.concatenate([{s.input(resized)}, {x}], {axis})",
        lambda: f"np.concatenate(np.split({x}, 2, {axis})[::-1], {s.axis})",
        lambda: f"np.stack([{x}, {s.y}], {s.one(axis, -1)})",
        lambda: f"np.roll({x}, {s.rng.randint(-4, 4)}, {s.one(axis, axis, None)})",
        lambda: f"np.pad({x}, {widths}, constant_values=1)",
        lambda: f"np.pad({x}, {widths}, {s.one('edge', 'reflect', 'symmetric', 'wrap')!r})",
    )


@rule(2, takes_complex=True)
def gather(s):
    x, axis = s.x, s.axis
    length, resized = s.shape[axis], [s.size() if k == axis else n for k, n in enumerate(s.shape)]
    return s.one(
        lambda: f"np.take({x}, {s.indices([s.size()], length)}, {axis})",
        lambda: f"np.take_along_axis({x}, {s.indices(resized, length)}, {axis})",
        lambda: f"np.take_along_axis({x}, {x}.argmax({axis}, keepdims=True), {axis})",
        lambda: f"{x}[{s.indices([3, 1], s.shape[0])}, ..., {s.indices([17], s.shape[-1])}]",
    )


@rule(3, takes_complex=True)
def assign(s):
    x, axis = rounded(s, s.x), s.axis
    key = some_key(s) if s.chance(0.5) else ":, " * axis + s.indices([s.size()], s.shape[axis])
    line = s.one(
        f"put({x}, np.s_[{key}], np.flip({x}[{key}]))",
        f"put({x}, {s.one(f'np.s_[{key}]', f'{x} > 1')}, 1)",
        f"add_at({x}, np.s_[{key}], whole({x}[{key}]))" if s.value(x).dtype != bool else None,
    )
    return line and rounded(s, line)


@rule(1)
def select(s):
    x, at = rounded(s, s.x), f"np.flatnonzero({s.x} > 1)"
    rows = f"({x} > 1).any({tuple(range(1, s.rank))})"
    return s.one(
        f"padded({x}[{x} > 1], {x}.ravel())",
        f"padded({x}[{rows}], {x})",
        f"padded(np.bitwise_count({at}), {x}.ravel())",
        f"padded(np.nonzero({x})[-1], {x}.ravel())",
        f"put({x}, {x} > 1, {x}[{x} > 1][::-1])",
        f"whole({x}[{x} != 0]).sum()" if s.value(x).size < 200 else None,
    )
