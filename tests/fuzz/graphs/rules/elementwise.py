"""Rules for what goes element by element."""

import numpy as np

from fuzz.graphs.rules.pieces import factors, rounded, some_axes
from fuzz.graphs.rules.table import Near, rule


@rule(3)
def unary(s):
    names = "negative abs sign square logical_not"
    names += " sqrt floor ceil trunc rint isnan isinf isfinite" * 2 if s.is_float else " invert"
    if s.is_float and s.chance(0.08):
        return f"np.signbit(np.where(np.isnan({s.x}), 0, {s.x}))"
    if s.is_float and s.chance(0.08):
        return f"np.frexp({rounded(s, s.x)})[0]"
    name = s.word(names)
    return f"np.{name}({rounded(s, s.x) if name in ('isinf', 'isfinite') else s.x})"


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
def from_sizes(s):
    x = s.x
    return s.one(
        f"{x} * np.arange({x}.shape[-1], like={x})", f"np.full_like({x}, 3) - {x}.shape[0] + {x}"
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
        f"{units(x)}.{s.one(f'sum({some_axes(s)})', f'cumsum({axis})')}",
        f"np.where({x} > 1, 1j, 1).{s.one(f'prod({some_axes(s)})', f'cumprod({axis})')} + 0",
        lambda: "{} @ {} + 0".format(*map(units, factors(s, x))),
        Near(f"np.{s.word(smooth)}(tame({x}))", "size(exact) + 1"),
        Near(f"tame({x}) {s.word('* /')} (tame({x}.conj()) + 5)", "size(exact) + 1"),
    )
