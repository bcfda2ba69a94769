"""Rules for what works along an axis: reductions, scans, sorts and transforms."""

from fuzz.graphs.rules.pieces import MATRIX_SIZES, some_axes, some_key
from fuzz.graphs.rules.table import Near, rule


@rule(1)
def fold(s):
    name = s.word("subtract divide" if s.is_float else "bitwise_and bitwise_or bitwise_xor")
    return f"np.{name}.{s.word('reduce accumulate')}({s.x}, {s.axis})" if not s.has_halves else None


@rule(6)
def reduce(s):
    x, axis, extreme = s.x, s.axis, s.word("max min")
    # A sum of these is exact, and they have no negative zero to be an extreme.
    terms, signed = (f"whole({x})", f"({x} + 0)") if s.is_float else (x, x)
    return s.one(
        f"{terms}.{s.word('sum sum prod')}({some_axes(s)})",
        f"{signed}.{extreme}({some_axes(s)})",
        f"{x} - {terms}.sum({axis}, keepdims=True)",
        f"{x} == {x}.{extreme}({axis}, keepdims=True)",
        f"{x}.arg{extreme}({s.one(axis, axis, None)})",
        f"({x} > 1).{s.word('any all')}({some_axes(s)})",
    )


@rule(2)
def scan(s):
    # A GPU cuts a long running sum into runs, and so rounds it in another order.
    terms, axis = f"whole({s.x})" if s.is_float else s.x, s.one(s.axis, s.axis, None)
    return s.one(
        s.one(f"{terms}.cumsum({axis})", f"{terms}.cumsum({axis})", f"{s.x}.cumprod({axis})"),
        f"np.{s.word('maximum minimum')}.accumulate({s.x} + 0, {s.axis})",
    )


@rule(3)
def order(s):
    if not s.rank:
        return None
    # Without a negative zero, which may stand on either side of a positive one.
    x, axis = f"({s.x} + 0)" if s.is_float else s.x, s.axis
    k, key = s.rng.randint(-s.shape[axis], s.shape[axis]), s.one("...", some_key(s))
    at = f"{':, ' * axis}{k}:{k + 1 or ''}"
    return s.one(
        f"np.sort({x}, {s.one(axis, axis, None)})",
        f"np.sort({x}, {axis})[{key}]",
        f"np.argsort({s.x}, {axis}, stable=True)[{key}]",
        f"np.partition({x}, {k}, {axis}).take({k}, {axis})",
        f"np.take_along_axis({x}, np.argpartition({x}, {k}, {axis})[{at}], {axis})",
        f"np.median({x}, {some_axes(s)}) + 0",
        lambda: f"np.sort({s.input([s.size()])}).searchsorted({x}, {s.word('left right')!r})",
        lambda: f"np.isin({x}, {s.input([s.size()])})",
    )


@rule(2)
def total(s):
    x, over = s.floats(), some_axes(s)
    terms = s.one(x, x, lambda: f"({x} * {s.y})")
    if terms != x and s.value(terms).dtype != s.value(x).dtype:
        terms = x
    return Near(f"{terms}.sum({over})", f"size({terms}).sum({over})")


@rule(1)
def fourier(s):
    if not s.rank:
        return None
    x, n = f"tame({s.floats()})", s.one(None, None, s.size(), s.size(MATRIX_SIZES))
    options = f"{n}, {(axis := s.axis)}, {s.one(None, 'ortho', 'forward')!r}"
    return Near(
        s.one(
            f"np.fft.{s.word('fft ifft rfft ihfft')}({x}, {options}).{s.word('real imag')}",
            f"np.fft.{s.word('irfft hfft')}(np.fft.rfft({x}, None, {axis}, 'ortho'), {options})",
        ),
        f"4 * ({x}.shape[{axis}] + {n or 0})",
    )


@rule(2)
def row_operator(s):
    if not s.rank:
        return None
    x, axis = f"tame({s.floats()})", s.axis
    return Near(
        s.one(
            f"nn.{s.word('softmax log_softmax logsumexp glu')}({x}, {axis})",
            f"nn.{s.word('layer_norm rms_norm')}({x}, eps=0.25)",
            f"nn.{s.word('sigmoid silu gelu softplus')}({x})",
            f"{x}.{s.word('mean var')}({some_axes(s)})",
            f"np.exp({x}) / np.exp({x}).sum({axis}, keepdims=True) + {x}.mean({s.axis}).max()",
        ),
        "size(exact) + 4",
    )
