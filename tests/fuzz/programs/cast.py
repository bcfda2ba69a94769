"""The variables that every drawn function may use, each of a known kind and shape."""

from typing import NamedTuple

FLOAT, INTEGER, BOOL, COMPLEX = "fibc"


class Variable(NamedTuple):
    name: str
    kind: str
    extents: str
    """A character for each axis: `n`, `m`, `d` or `3`."""
    is_fixed: bool = False
    """Nothing writes to it."""
    starts: tuple[str, ...] = ()
    """What a local may start as."""


def _local(name, kind, extents, *starts):
    return Variable(name, kind, extents, starts=starts)


ARGUMENTS = (
    *(Variable(name, FLOAT, "nm") for name in "ab"),
    *(Variable(name, FLOAT, "n") for name in "xy"),
    Variable("w", FLOAT, "m"),
    Variable("image", INTEGER, "nm"),
    Variable("codes", INTEGER, "n"),
    Variable("ok", BOOL, "n"),
)

WHOLE = Variable("grid", FLOAT, "nm", True), Variable("weights", FLOAT, "md", True)
"""Arguments that hold small whole numbers, which sums and matmuls take as they are."""

PARAMETERS = *(x.name for x in (*ARGUMENTS, *WHOLE)), "at", "k", "h", "self"
"""`at` holds `n` indices below `n`, `k` is a small integer, and `h` a float."""

LOCALS = (
    _local("c", FLOAT, "nm", "np.zeros((n, m), real)", "a.copy()", "a - b", "np.ones_like(b)"),
    _local("z", FLOAT, "n", "np.zeros(n, real)", "x.copy()", "np.ones_like(y)"),
    _local("v", FLOAT, "m", "np.zeros(m, real)", "w * 2", "b[0].copy()"),
    _local("o", FLOAT, "d", "np.zeros(d, real)", "weights[-1] + h"),
    _local("r", FLOAT, "3", "np.array([x[0], y[0], w[0]])", "np.ones(3, real)"),
    _local("s", FLOAT, "", "x[0]", "real(0)", "ZERO"),
    _local("t", FLOAT, "", "y[-1]", "h"),
    _local("tally", INTEGER, "m", "np.zeros(m, integer)", "np.arange(m).astype(integer)"),
    _local("code", INTEGER, "", "integer(1)", "codes[0]"),
    _local("mask", BOOL, "nm", "a > b", "np.zeros((n, m), bool)"),
    _local("seen", BOOL, "m", "w > 0", "np.zeros(m, bool)"),
    _local("wave", COMPLEX, "n", "x + 1j * y", "y * 1j"),
)

STATE = (
    Variable("self.velocity", FLOAT, "n"),
    Variable("self.total", FLOAT, ""),
    Variable("self.table['low']", FLOAT, ""),
    Variable("self.layers[1]", FLOAT, "m"),
    Variable("bias", FLOAT, "m"),
)
"""`bias` is a global, as is the integer `steps`."""

SINKS = {"": "near_s", "n": "near_n", "m": "near_m", "nm": "near_nm"}
"""By their extents. They add up what may round differently, and nothing reads them."""

STARTS = {
    **{x.name: x.starts for x in LOCALS},
    "g": ("x * 2", "y[y > 0]", "w.copy()"),
    "p": ("0", "1", "k"),
    "q": ("0", "int(at[0])"),
    "out": ("[x[0]]", "[h]"),
    "rows": ("[w * 2]",),
    "near_s": ("np.float64(0)",),
    **{name: (f"np.zeros(({', '.join(axes)},))",) for axes, name in SINKS.items() if axes},
}
"""The length of `g` depends on values. `p` and `q` are Python's integers."""
