"""Rules for matmuls and what is made of them, and for factorisations."""

import numpy as np

from fuzz.graphs.rules.pieces import CHANNELS, MATRIX_SIZES, convolved, factors
from fuzz.graphs.rules.table import Near, rule


def _matrix(s):
    """Often one of its own, since earlier values rarely have the sizes that matter."""
    if s.rank < 2 or s.chance(0.3):
        shape = [s.one(2, 3)] * s.chance(0.25) + [s.size(MATRIX_SIZES), s.size(MATRIX_SIZES)]
        s.x = s.input(shape, may_be_constant=False)


def _image(s):
    """Often one of its own, with enough channels for vectors."""
    if not 3 <= s.rank <= 5 or s.chance(0.3):
        sides = [s.size((1, 2, 5, 8, 9, 14, 23)) for _ in range(s.one(1, 2, 2, 3))]
        s.x = s.input([s.one(1, 2, 3), s.size(CHANNELS), *sides], may_be_constant=False)


@rule(3)
def matmul(s):
    _matrix(s)
    a, b = factors(s, s.x)
    if np.result_type(s.value(a), s.value(b)).kind != "f":  # It is, for int64 with uint64.
        return f"{a} @ {b}"
    if s.chance(0.5):
        return Near(f"{a} @ {b}", f"size({a}) @ size({b}) * (1 + {a}.shape[-1] / 64)")
    text = f"whole({a}) @ whole({b})"
    return s.one(text, f"{text} * 2 - {s.input(s.value(text).shape[-1:])}")


@rule(1)
def narrow_matmul(s):
    _matrix(s)
    a, b = (f"cast({x}, {s.word('int8 uint8')!r})" for x in factors(s, s.x))
    if s.chance(0.3):
        return f"whole(cast({a}, 'float32')) @ (cast({b}, 'float32') * 0.5)"
    a, b = (f"(cast({x}, 'int32'){s.one('', '', ' - 3')})" for x in (a, b))
    return f"{a} @ {b}"


@rule(3)
def convolution(s):
    _image(s)
    x = s.floats()
    dtype = s.value(x).dtype.name
    return convolved(s, f"whole({x})", lambda shape: f"whole({s.input(shape, dtype)})") + " + 0"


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
