"""Each rule writes one line of a graph, as a NumPy expression over the operand `s.x`.

A line that NumPy refuses is dropped. One that may round differently from NumPy is `Near`.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MATRIX_SIZES = (1, 1, 2, 3, 5, 6, 7, 13, 16, 17, 24, 33, 48, 65, 100, 130, 257, 400, 530, 1100, 0)
"""On either side of the registers, panels and blocks of a matmul."""

CHANNELS = (1, 2, 3, 8, 16, 17, 20, 32, 70)


class Near(NamedTuple):
    text: str
    scale: str = "size(exact)"
    """What its rounding error is in proportion to."""


class Gradient(NamedTuple):
    """Of half the sum of the squares of `function(t)`."""

    function: str
    at: str

    @property
    def text(self):
        return f"grad(lambda t: {self.function}, {self.at})"


class Rule(NamedTuple):
    write: Callable
    weight: int
    is_mappable: bool
    """Whether it suits `vmap`: no shape depends on values."""
    takes_complex: bool
    """If not, it sees only real arrays, and `complex_arithmetic` takes its turn at any other."""
    needs_numpy: bool
    """Then it runs only on this machine's CPU, and from no C library."""


RULES = {}


def rule(weight, *, is_mappable=True, takes_complex=False, needs_numpy=False):
    def add(write):
        made = Rule(write, weight, is_mappable, takes_complex, needs_numpy)
        return RULES.setdefault(write.__name__, made)

    return add


def _rounded(s, text):
    """For where opc rounds a 16-bit float. The judge cannot tell one from a float32."""
    halves = [name for name in s.graph.recipe.dtypes if "float16" in name]
    return f"cast({text}, {halves[0]!r})" if halves and s.value(text).dtype == np.float32 else text


@rule(3)
def unary(s):
    names = "negative abs sign square logical_not"
    names += " sqrt floor ceil trunc rint isnan isinf isfinite" * 2 if s.is_float else " invert"
    if s.is_float and s.chance(0.08):
        return f"np.signbit(np.where(np.isnan({s.x}), 0, {s.x}))"
    if s.is_float and s.chance(0.08):
        return f"np.frexp({_rounded(s, s.x)})[0]"
    name = s.word(names)
    return f"np.{name}({_rounded(s, s.x) if name in ('isinf', 'isfinite') else s.x})"


@rule(9)
def binary(s):
    names = "add subtract multiply " * 4 + "divide divide floor_divide remainder fmod maximum "
    names += "minimum less less_equal greater greater_equal equal not_equal logical_or "
    if s.is_float:
        names += "copysign" + " nextafter" * (not s.has_halves)
    else:
        names += "bitwise_and bitwise_or bitwise_xor left_shift right_shift power gcd gcd"
    name, a, b = s.word(names), s.x, s.number() if s.chance(0.25) else s.y
    a, b = (b, a) if s.chance(0.4) else (a, b)
    b = {"power": f"{b} & 3", "copysign": f"np.where(np.isnan({b}), 0, {b})"}.get(name, b)
    if name == "power" and s.value(f"np.power({a}, {b})").dtype.kind == "f":
        return Near(f"np.power({a}, {b})")
    # Which of two zeros NumPy gives depends on the processor.
    return f"np.{name}({a}, {b})" + " + 0" * name.endswith("imum")


@rule(2, takes_complex=True)
def choice(s):
    x = s.x
    return s.one(
        lambda: f"np.where({s.y} > 1, {x}, {s.y})",
        # NumPy would wrap a number that does not fit, where opc raises.
        lambda: f"np.where({x} > 1, abs({s.number()}), {x})",
        lambda: f"np.{s.word('tril triu')}({x}, {s.rng.randint(-2, 2)})",
    )


@rule(3, takes_complex=True)
def cast(s):
    return f"cast({s.x}, {s.dtype()!r})"


@rule(1)
def reinterpret(s):
    """A NaN's bits are unspecified, and the judge holds a 16-bit float in 32."""
    if s.has_halves:
        return None
    x = f"np.where({s.x} == {s.x}, {s.x}, 1)" if s.is_float else s.x
    x = f"np.ascontiguousarray({x})"
    return f"{x}.view({s.word('int8 uint16 int32 uint64 float32 float64')!r})"


@rule(1)
def fold(s):
    name = s.word("subtract divide" if s.is_float else "bitwise_and bitwise_or bitwise_xor")
    return f"np.{name}.{s.word('reduce accumulate')}({s.x}, {s.axis})" if not s.has_halves else None


@rule(1)
def from_sizes(s):
    x = s.x
    return s.one(
        f"{x} * np.arange({x}.shape[-1], like={x})", f"np.full_like({x}, 3) - {x}.shape[0] + {x}"
    )


def _key(s):
    rng, items = s.rng, []
    for n in s.shape[: rng.randint(0, s.rank)] if s.chance(0.3) else s.shape:
        ends = [s.one("", "", rng.randint(-n - 1, n + 1), rng.randint(-2, 2)) for _ in range(2)]
        part = "{}:{}:{}".format(*ends, s.one("", "", "", -1, 2, -2, 3))
        items += ["None"] * s.chance(0.1) + [s.one(str(rng.randint(-n, n)), ":", *[part] * 4)]
    return ", ".join(items) or "..."


@rule(4, takes_complex=True)
def index(s):
    return f"{s.x}[{_key(s)}]"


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


def _windows(s, x):
    axis = s.axis
    taps = s.one(1, 2, 3, 5, 9, s.rng.randint(0, s.shape[axis]))
    return f"np.lib.stride_tricks.sliding_window_view({x}, {taps}, {axis})"


@rule(2, takes_complex=True)
def window(s):
    return _windows(s, s.x) + s.one("", "", "[..., ::2]", "[::2]") if s.rank else None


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


def _over(s):
    some = tuple(s.rng.sample(range(s.rank), s.rng.randint(0, s.rank)))
    return f"axis={s.one(s.axis, s.axis, -1, None, some)}, keepdims={s.chance(0.5)}"


@rule(6)
def reduce(s):
    x, axis, extreme = s.x, s.axis, s.word("max min")
    # A sum of these is exact, and they have no negative zero to be an extreme.
    terms, signed = (f"whole({x})", f"({x} + 0)") if s.is_float else (x, x)
    return s.one(
        f"{terms}.{s.word('sum sum prod')}({_over(s)})",
        f"{signed}.{extreme}({_over(s)})",
        f"{x} - {terms}.sum({axis}, keepdims=True)",
        f"{x} == {x}.{extreme}({axis}, keepdims=True)",
        f"{x}.arg{extreme}({s.one(axis, axis, None)})",
        f"({x} > 1).{s.word('any all')}({_over(s)})",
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
    k, key = s.rng.randint(-s.shape[axis], s.shape[axis]), s.one("...", _key(s))
    at = f"{':, ' * axis}{k}:{k + 1 or ''}"
    return s.one(
        f"np.sort({x}, {s.one(axis, axis, None)})",
        f"np.sort({x}, {axis})[{key}]",
        f"np.argsort({s.x}, {axis}, stable=True)[{key}]",
        f"np.partition({x}, {k}, {axis}).take({k}, {axis})",
        f"np.take_along_axis({x}, np.argpartition({x}, {k}, {axis})[{at}], {axis})",
        f"np.median({x}, {_over(s)}) + 0",
        lambda: f"np.sort({s.input([s.size()])}).searchsorted({x}, {s.word('left right')!r})",
        lambda: f"np.isin({x}, {s.input([s.size()])})",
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
    x, axis = _rounded(s, s.x), s.axis
    key = _key(s) if s.chance(0.5) else ":, " * axis + s.indices([s.size()], s.shape[axis])
    line = s.one(
        f"put({x}, np.s_[{key}], np.flip({x}[{key}]))",
        f"put({x}, {s.one(f'np.s_[{key}]', f'{x} > 1')}, 1)",
        f"add_at({x}, np.s_[{key}], whole({x}[{key}]))" if s.value(x).dtype != bool else None,
    )
    return line and _rounded(s, line)


@rule(1)
def select(s):
    x, at = _rounded(s, s.x), f"np.flatnonzero({s.x} > 1)"
    rows = f"({x} > 1).any({tuple(range(1, s.rank))})"
    return s.one(
        f"padded({x}[{x} > 1], {x}.ravel())",
        f"padded({x}[{rows}], {x})",
        f"padded(np.bitwise_count({at}), {x}.ravel())",
        f"padded(np.nonzero({x})[-1], {x}.ravel())",
        f"put({x}, {x} > 1, {x}[{x} > 1][::-1])",
        f"whole({x}[{x} != 0]).sum()" if s.value(x).size < 200 else None,
    )


def _factors(s, x):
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


def _matrix(s):
    """Often one of its own, since earlier values rarely have the sizes that matter."""
    if s.rank < 2 or s.chance(0.3):
        shape = [s.one(2, 3)] * s.chance(0.25) + [s.size(MATRIX_SIZES), s.size(MATRIX_SIZES)]
        s.x = s.input(shape, may_be_constant=False)


@rule(3)
def matmul(s):
    _matrix(s)
    a, b = _factors(s, s.x)
    if np.result_type(s.value(a), s.value(b)).kind != "f":  # It is, for int64 with uint64.
        return f"{a} @ {b}"
    if s.chance(0.5):
        return Near(f"{a} @ {b}", f"size({a}) @ size({b}) * (1 + {a}.shape[-1] / 64)")
    text = f"whole({a}) @ whole({b})"
    return s.one(text, f"{text} * 2 - {s.input(s.value(text).shape[-1:])}")


@rule(1)
def narrow_matmul(s):
    _matrix(s)
    a, b = (f"cast({x}, {s.word('int8 uint8')!r})" for x in _factors(s, s.x))
    if s.chance(0.3):
        return f"whole(cast({a}, 'float32')) @ (cast({b}, 'float32') * 0.5)"
    a, b = (f"(cast({x}, 'int32'){s.one('', '', ' - 3')})" for x in (a, b))
    return f"{a} @ {b}"


def _image(s):
    """Often one of its own, with enough channels for vectors."""
    if not 3 <= s.rank <= 5 or s.chance(0.3):
        sides = [s.size((1, 2, 5, 8, 9, 14, 23)) for _ in range(s.one(1, 2, 2, 3))]
        s.x = s.input([s.one(1, 2, 3), s.size(CHANNELS), *sides], may_be_constant=False)


def _convolved(s, x, weights):
    """`weights` gives those of a shape."""
    name, channels = s.word("conv conv conv_transpose"), s.shape[1]
    groups = s.one(1, 1, 1, max(channels, 1), 2 - channels % 2)
    each = s.one(1, 1, 2) if groups > 2 else s.size(CHANNELS)
    shape = [groups * each, channels // groups] if name == "conv" else [channels, each]
    w = weights([*shape, *(s.one(1, 2, 3, 3, 4) for _ in s.shape[2:])])
    steps = f"stride={s.one(1, 1, 2, 3)}, padding={s.one(0, 1, 2)}, dilation={s.one(1, 1, 2)}"
    return f"nn.{name}({x}, {w}, {steps}, groups={groups})"


@rule(3)
def convolution(s):
    _image(s)
    x = s.floats()
    dtype = s.value(x).dtype.name
    return _convolved(s, f"whole({x})", lambda shape: f"whole({s.input(shape, dtype)})") + " + 0"


@rule(2)
def pool(s):
    _image(s)
    size = s.one(1, 2, 3, 3, 5)
    steps = f"{size}, {s.one(1, 2, 3)}, {s.rng.randint(0, size // 2)}"
    if s.value(s.x).dtype.kind != "b" and s.chance(0.6):
        return f"nn.max_pool({s.x}, {steps}, {s.one(1, 1, 2)}) + 0"
    return Near(f"nn.avg_pool(tame({s.floats()}), {steps})", "size(exact) + 4")


@rule(1)
def factorization(s):
    _matrix(s)
    if not (n := min(*s.shape[-2:], s.one(2, 3, 4, 7, 18))):
        return None
    a = f"regular({s.x}, {n})"
    text = s.one(
        f"solve({a}[..., ::-1, :], {a}[..., :2])",
        f"inv({a}[..., ::-1])",
        f"det({a}[..., ::-1, :])",
        f"cholesky({a}, upper={s.chance(0.5)})",
        f"qr({a}[..., : {s.one(n, 2)}], {s.word('reduced complete')!r})[{s.one(0, 1)}]",
    )
    return Near(f"np.linalg.{text}", str(4 * n))


@rule(1, is_mappable=False, needs_numpy=True)
def routine(s):
    _matrix(s)
    if not (n := min(*s.shape[-2:], s.one(2, 3, 7, 18))):
        return None
    a = f"regular({s.x}, {n})"
    first = f"{a}[{', '.join('0' * (s.rank - 2))}]" if s.rank > 2 else a
    text = s.one(
        f"np.linalg.svdvals({a}[..., ::-1, :2])",
        f"np.linalg.eigvalsh({a}, {s.word('L U')!r})",
        f"np.sort(np.linalg.eigvals(np.triu({a})).real)",
        f"np.linalg.pinv({a}[..., :2])",
        f"np.linalg.lstsq({first}, {first}[::-1, :2])[0]",
        f"running_sums({a})",
    )
    return Near(text, str(4 * n))


@rule(2)
def attention(s):
    _matrix(s)
    q, keys = s.floats(), s.size(MATRIX_SIZES[:-4])
    dtype, batch = s.value(q).dtype.name, s.one(s.shape[:-2], ())
    k, v = (s.input([*batch, keys, n], dtype) for n in (s.shape[-1], s.size(MATRIX_SIZES[:-6])))
    scores, scale = f"whole({q}) @ whole({k}).mT", 2.0 ** -s.shape[-1].bit_length()
    q, k, tamed = (f"tame({x})" for x in (q, k, v))
    return s.one(
        lambda: f"(lambda s: s.max(-1, keepdims=True) - s)({scores}) @ whole({v})",
        lambda: (
            f"(lambda s: whole(np.tril(s)) * s.sum(-1)[..., None])({scores}) @ whole({v})"
            if keys * keys * s.shape[-1] < 2**24
            else None
        ),
        lambda: Near(f"nn.softmax({q} @ {k}.mT * {scale}) @ {tamed}", "32"),
        lambda: Near(
            f"nn.attention({q}, {k}, {tamed}, "
            + s.one("", lambda: f"tame({s.input([s.shape[-2], keys], dtype)}), ")
            + f"causal={s.chance(0.5)}, scale={scale})",
            "32",
        ),
    )


@rule(3)
def elementary(s):
    x = s.floats()
    name = s.word("""exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan arcsin arccos arctan sinh
        cosh tanh arcsinh arccosh arctanh erf erfc hypot arctan2 logaddexp power""")
    if name.startswith("erf"):
        return Near(f"{name}({x})", f"size(exact) * (1 + size({x} * {x}))")
    if getattr(np, name).nin == 1:
        return Near(f"np.{name}({x})")
    y = s.y
    if name == "power":  # NumPy takes a lone 0.5 for a square root, which differs at -inf.
        return Near(s.one(f"np.power(abs({x}), {y})", f"np.power({x}, np.floor({y} + 0 * {x}))"))
    return Near(f"np.{name}({x}, {y})", "size(exact)" + " + 1" * (name == "logaddexp"))


@rule(1)
def special(s):
    name = s.word("gamma gammaln digamma erfinv ndtri")
    # The judge is SciPy, whose gamma is off by several ULP, and whose digamma by far more below 0.
    x = f"abs({s.floats()})" if name == "digamma" else s.floats()
    scale = {"gamma": "4 * size(exact)", "gammaln": "size(exact) + 8", "digamma": "size(exact) + 1"}
    return Near(f"special({name!r}, {x})", scale.get(name, "size(exact)"))


@rule(1)
def draw(s):
    return f"uniform({s.one(0, 7, 2**64 - 1)}, {s.x}.shape) < {s.x}"


@rule(2)
def total(s):
    x, over = s.floats(), _over(s)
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
            f"{x}.{s.word('mean var')}({_over(s)})",
            f"np.exp({x}) / np.exp({x}).sum({axis}, keepdims=True) + {x}.mean({s.axis}).max()",
        ),
        "size(exact) + 4",
    )


@rule(2, takes_complex=True)
def complex_arithmetic(s):
    if s.value(s.x).dtype.kind != "c":
        x = f"cast({s.x}, {(dtype := s.word('float32 float64'))!r})"
        return s.one(f"pair({x}, cast({s.y}, {dtype!r}))", f"{x} + 2j")
    x, y, axis = s.x, s.y, s.axis
    other = s.one(y, y, s.number(), "(1 - 2j)")
    exact = "add subtract less less_equal greater greater_equal equal not_equal maximum minimum"
    # Gaussian integers, whose sums and products are exact in any order.
    units = "pair(whole({0}.real), whole({0}.imag))".format
    smooth = """sqrt exp expm1 log log2 sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh
        arccosh arctanh abs angle square"""
    return s.one(
        f"{x}.{s.word('real imag')}",
        f"np.{s.word('negative conj rint isnan isinf isfinite')}({x})",
        f"np.{s.word(exact)}({x}, {other})",
        f"{x}.{s.word('max min argmax argmin')}({s.one(axis, None)})",
        f"np.{s.word('maximum minimum')}.accumulate({x}, {axis})",
        f"{units(x)}.{s.one(f'sum({_over(s)})', f'cumsum({axis})')}",
        f"np.where({x} > 1, 1j, 1).{s.one(f'prod({_over(s)})', f'cumprod({axis})')} + 0",
        lambda: "{} @ {} + 0".format(*map(units, _factors(s, x))),
        Near(f"np.{s.word(smooth)}(tame({x}))", "size(exact) + 1"),
        Near(f"tame({x}) {s.word('* /')} (tame({x}.conj()) + 5)", "size(exact) + 1"),
    )


def _smooth(s, dtype):
    """An analytic function of `t`, which has the shape of `s.x`, with results of the order of 1."""
    axis, mean = s.axis, f"t.mean({s.axis}, keepdims=True)"
    length, root = s.shape[axis], f"{s.shape[-1] or 1}**0.5"
    # Near a tie, float32 may choose another side than the check does.
    kinks = ["np.where(t > 0.1, t, t * t)", "np.maximum(t, 0.3)", f"t.max({_over(s)})"]
    return s.one(
        f"np.{s.word('sin cos tanh arctan arcsinh')}(t)",
        s.one("t / (1 + t * t)", "np.sqrt(1 + t * t)", "np.exp(-t * t)", "np.log(2 + t * t) ** 2"),
        s.one(f"t * np.flip(t, {axis})", f"t * {mean} + t", f"t.mean({_over(s)})"),
        s.one(f"t[{_key(s)}]", "t.T", "t.reshape(2, -1)", f"np.roll(t, 3, {axis})"),
        s.one(f"np.concatenate([t, np.sin(t)], {axis})", "np.pad(t, 1)", "np.stack([t, -t], -1)"),
        s.one(f"np.tanh(t.cumsum({axis}) / 8)", f"(1 + np.sin(t) / {length}).cumprod({axis})"),
        s.one(f"(1 + np.sin(t) / {length}).prod({axis})", "checkpoint(np.sin)(t * t)"),
        s.one(f"nn.softmax(np.sin(t), {axis}) + t", "nn.layer_norm(t, eps=0.5)"),
        s.one("nn.silu(np.sin(t))", f"nn.glu(np.sin(t), {axis})", "nn.rms_norm(t, eps=0.5)"),
        lambda: _windows(s, "t"),
        f"linear(lambda t: np.fft.{s.word('fft rfft')}(t, None, {axis}, 'ortho')"
        f".{s.word('real imag')}, t)",
        lambda: f"np.take(t, {s.indices([s.size()], length)}, {axis})",
        lambda: f"put(t, np.s_[{(key := _key(s))}], np.flip(t[{key}]) * 2)",
        lambda: f"t @ {s.smooth([s.shape[-1], s.size(MATRIX_SIZES)], dtype)} / {root}",
        f"t @ t.mT / {s.shape[-1] or 1}",
        lambda: (
            _convolved(s, "t", lambda shape: s.smooth(shape, dtype)) + " / 16"
            if s.rank > 2
            else "t"
        ),
        s.one(*kinks) if dtype == "float64" else "t",
    )


def _differentiable(s):
    """A function of `t`, and where to differentiate it."""
    dtype = s.one("float32", "float64") if np.prod(s.shape) < 2000 else "float64"
    s.x = at = s.smooth(s.shape, dtype)
    function = "t"
    for _ in range(s.rng.randint(1, 3)):
        outer = _smooth(s, dtype)
        function = outer if function == "t" else f"(lambda t: {outer})({function})"
        s.x = f"(lambda t: {function})({at})"
        if np.prod(s.shape) > 2**22:  # The judge computes it in complex numbers.
            return None
        if not s.rank or not 0 < np.prod(s.shape) <= 100_000:
            break
    return function, at


@rule(3)
def gradient(s):
    return (found := _differentiable(s)) and Gradient(*found)


@rule(2)
def tangent(s):
    if not (found := _differentiable(s)):
        return None
    (function, at), point = found, s.value(found[1])
    text = f"jvp(lambda t: {function}, {at}, {s.smooth(point.shape, point.dtype.name)})"
    return Near(text, "256 * (1 + size(exact).max(initial=0))")


@rule(4, is_mappable=False)
def mapped(s):
    """Another rule's line, for a batch of some of its operands."""
    others = [x for x in RULES.values() if x.is_mappable]
    line = s.rng.choices(others, [x.weight for x in others])[0].write(s)
    if not isinstance(line, str | Near):
        return None
    text = getattr(line, "text", line)
    names = sorted(set(re.findall(r"\b[xv]\d+", text)))
    names, count = s.rng.sample(names, s.rng.randint(1, len(names))), s.one(1, 2, 3, 3, 17)
    axes = [s.rng.randint(0, s.value(name).ndim) for name in names]
    out = s.rng.randint(0, s.value(text).ndim)
    given = ", ".join(f"batch({x}, {count}, {axis})" for x, axis in zip(names, axes, strict=True))
    text = f"vmap(lambda {', '.join(names)}: {text}, {axes}, {out})({given})"
    if isinstance(line, str):
        return text
    scale = f"lambda exact, {', '.join(names)}: {line.scale} + np.zeros(exact.shape)"
    return Near(text, f"vmap({scale}, {[out, *axes]}, {out})(exact, {given})")
