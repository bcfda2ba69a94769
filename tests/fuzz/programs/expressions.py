"""Random expressions of a given kind and shape.

Each has NumPy's exact bits in opc, so that both take the same branches: a sum is only ever of small
whole numbers. Each has its kind's one dtype, and floats grow slowly, so that few loops overflow.
"""

import contextlib
from dataclasses import replace
from functools import partial

from fuzz.programs.cast import BOOL, COMPLEX, FLOAT, INTEGER, WHOLE
from fuzz.programs.scope import Span, Unfit, extents_of, full, require


def value(s, kind, shape=(), depth=1):
    s.afford(extents_of(shape))
    if kind == BOOL and not shape:
        return f"({test(s, 0)})"
    if depth <= 0:
        return _leaf(s, kind, shape)
    rules = [_ELEMENTWISE[kind]] * 8 + [_reduction, _matmul, *[_along_an_axis] * 2]
    return s.one(*(partial(rule, s, kind, shape, depth - 1) for rule in rules))


def number(s):
    return s.word("0.5 0.25 -0.75 0.9 0.1 h")


def level(s):
    return s.word("0 0.5 -0.9 -0.25 1.3")


def _leaf(s, kind, shape):
    """A view of a variable, or else the simplest thing that has the kind and the shape."""
    with contextlib.suppress(Unfit):
        if extents_of(shape)[:1] == "n" and s.chance(0.08):
            return f"{s.view(kind, (Span('n'), *shape[1:]))}[at[{s.one(*shape[0].slices)}]]"
        return s.view(kind, shape)
    if kind != FLOAT:
        return _from_floats(s, kind, shape, 0)
    return f"({_leaf(s, kind, shape[:1])}[:, None] - {_leaf(s, kind, shape[1:])})"


def _from_floats(s, kind, shape, depth):
    x = value(s, FLOAT, shape, depth)
    if kind == INTEGER:
        return f"(whole({x}) + 5).astype(integer)"
    return f"({x} > {level(s)})" if kind == BOOL else f"({x} + 1j * {value(s, FLOAT, shape, 0)})"


def operand(s, kind, shape, depth=0):
    """What broadcasts to the shape."""
    if not shape or s.chance(0.65):
        return value(s, kind, shape, depth)
    return s.one(
        lambda: value(s, kind, shape[1:], depth),
        lambda: value(s, kind, shape[:1], depth) + "[:, None]" * (len(shape) - 1),
    )


def _parts(s, kind, shape, depth):
    """Two operands, of which only one is deep."""
    is_first = s.chance(0.5)
    return value(s, kind, shape, depth * is_first), operand(s, kind, shape, depth * (not is_first))


def _choice(s, shape, first, second):
    if not shape:
        return f"({first} if {test(s, 0)} else {second})"
    return f"np.where({value(s, BOOL, shape, 0)}, {first}, {second})"


def _extreme(s, shape, x, y):
    return f"{s.word('np.maximum np.minimum' if shape or s.chance(0.3) else 'max min')}({x}, {y})"


def _floats(s, kind, shape, depth):
    x, y = _parts(s, kind, shape, depth)

    def of_scalars():
        require(not shape)
        return s.one(
            f"({x} + real({s.one('q', *(name for name, _ in s.indices))} % 5))",
            f"real(math.sqrt(abs({x}) + 1))",
            lambda: f"first_above({value(s, FLOAT, full(s.extent()), 0)}, {x})",
            lambda: _aggregate(s),
            *[f"({x} - self.half)"] * s.has_state,
        )

    return s.one(
        f"({x} + {y})",
        f"({y} - {x})",
        *[f"({x} * {number(s)} + {y})"] * 2,
        f"(({x} + {y}) * 0.5)",
        f"({x} * {number(s)} - {y} * {number(s)})",
        f"({x} / (abs({y}) + 1))",
        f"({x} * np.clip({y}, -1, 1))",
        s.one(f"np.floor({x})", f"np.sqrt(abs({x}))", f"(-{x})", f"({x} % 1.5)"),
        _extreme(s, shape, x, y),
        lambda: _choice(s, shape, x, y),
        lambda: f"({x} + ({value(s, INTEGER, shape, depth)} % 4).astype(real))",
        lambda: f"({y} + {value(s, COMPLEX, shape, depth)}.{s.word('real imag')})",
        *[of_scalars] * 2,
    )


def _aggregate(s):
    """One of Python's, which keeps the order."""
    i, extent = s.new_name("j"), s.extent()
    inner = s.inside(s.count(extent), (i, extent))
    require(inner.iterations < 3000)
    return (
        f"{s.word('sum max min')}({value(inner, FLOAT, (), 0)} * 0.125 for {i} in range({extent}))"
    )


def _integers(s, kind, shape, depth):
    x, y = _parts(s, kind, shape, depth)
    return s.one(
        *[f"({x} {s.word('+ + - * ^ ^ & |')} {y})"] * 3,
        f"({x} {s.word('// %')} {y})",
        *[f"({x} {s.word('// %')} {s.word('2 3 7 8 10 60 127')} + {y})"] * 2,
        f"({x} {s.word('>> << *')} {s.word('1 2 5')} ^ {y})",
        s.one(f"abs({x})", f"(~{x})", f"np.clip({x}, 2, 90)"),
        _extreme(s, shape, x, y),
        lambda: _choice(s, shape, x, y),
        lambda: f"({x} + {value(s, BOOL, shape, depth)})",
        lambda: _from_floats(s, kind, shape, depth),
    )


def _bools(s, kind, shape, depth):
    def compared(kind):
        return "({1} {0} {2})".format(s.word("< > <= >= != =="), *_parts(s, kind, shape, depth))

    return s.one(
        *[lambda: "({1} {0} {2})".format(s.word("& | ^"), *_parts(s, kind, shape, depth))] * 2,
        lambda: f"(~{value(s, kind, shape, depth)})",
        lambda: compared(FLOAT),
        lambda: compared(INTEGER),
        lambda: _from_floats(s, kind, shape, depth),
        lambda: f"np.isin({value(s, INTEGER, shape, 0)}, {value(s, INTEGER, full('n'), 0)}[:20])",
    )


def _complexes(s, kind, shape, depth):
    x, y = _parts(s, kind, shape, depth)
    return s.one(
        f"({x} * 0.5 + {y})",
        f"({x} * 1j - {y} * 0.25)",
        f"np.conj({x})",
        f"(gaussian({x}) * gaussian({y}) * 0.125)",
        lambda: _choice(s, shape, x, y),
        lambda: _from_floats(s, kind, shape, depth),
    )


_ELEMENTWISE = {FLOAT: _floats, INTEGER: _integers, BOOL: _bools, COMPLEX: _complexes}


def terms(s, kind, shape, depth=0):
    """What sums exactly."""
    s.afford(extents_of(shape))
    exact = {FLOAT: "whole", COMPLEX: "gaussian"}.get(kind, "")
    return s.one(
        lambda: replace(s, variables=WHOLE).view(kind, shape),
        lambda: f"{exact}({value(s, kind, shape, depth)})",
    )


def _reduction(s, kind, shape, depth):
    require(len(shape) < 2)
    more = [s.span(extent) for extent in s.one(s.extent(), *["nm"] * (not shape))]
    axis = s.rng.randint(0, len(shape))
    wide = *shape[:axis], *more, *shape[axis:]
    s.afford(extents_of(wide), calls=4)
    over = f"axis={axis}" if shape else ""

    def extreme(kind, prefix=""):
        require(all(span.is_full for span in more) and kind != COMPLEX)
        return f"{value(s, kind, wide, depth)}.{prefix}{s.word('max min')}({over})"

    def masked():
        require(not shape)
        return f"{terms(s, kind, wide)}[{value(s, BOOL, wide, 0)}].sum()"

    def total():
        return s.one(
            *[lambda: f"{terms(s, kind, wide, depth)}.sum({over})"] * 3,
            lambda: f"({terms(s, kind, wide)} * {terms(s, kind, wide)}).sum({over})",
            masked,
        )

    if kind == BOOL:
        return f"{value(s, BOOL, wide, depth)}.{s.word('any all')}({over})"
    if kind == INTEGER:
        found = s.one(
            total,
            lambda: f"{value(s, BOOL, wide, depth)}.sum({over})",
            partial(extreme, kind),
            partial(extreme, FLOAT, "arg"),
        )
        return f"{found}.astype(integer)"
    return s.one(*[lambda: f"({total()} * {_shrinking(s, more)})"] * 2, partial(extreme, kind))


def _shrinking(s, summed):
    """A power of two that takes a sum of so many terms back to about 1."""
    return 2.0 ** -(s.count(extents_of(summed)).bit_length() // 2)


def _matmul(s, kind, shape, depth):
    require(kind != BOOL)
    inner = s.span(s.extent())
    work = s.count(extents_of((*shape, inner))) * s.iterations
    require(work < (5e7 if kind == FLOAT else 3e6))
    s.afford(inner.extent, calls=4)
    left = s.rng.randint(0, 1) if len(shape) == 1 else len(shape) // 2
    x = terms(s, kind, (*shape[:left], inner), depth)
    y = terms(s, kind, (inner, *shape[left:]))
    text = s.one(*[f"({x} @ {y})"] * 3, f"np.dot({x}, {y})")
    if shape[1:] and shape[0] == shape[1] and s.chance(0.7):
        text = f"({x} @ {x}.T)"
    return text if kind == INTEGER else f"({text} * {_shrinking(s, [inner])})"


def _along_an_axis(s, kind, shape, depth):
    require(shape)
    s.afford(extents_of(shape), calls=10)
    axis, x = s.rng.randrange(len(shape)), value(s, kind, shape, depth)
    before, is_full = ":, " * axis, shape[axis].is_full

    def scan():
        if kind in (FLOAT, COMPLEX):
            total = f"np.cumsum({terms(s, kind, shape, depth)}, {axis})"
            return f"({total} * {_shrinking(s, [shape[axis]])})"
        name = s.word("add add multiply bitwise_xor" if kind == INTEGER else "logical_or")
        return f"np.{name}.accumulate({x}, {axis}, {'integer' if kind == INTEGER else 'bool'})"

    def ordered():
        require(kind != COMPLEX)
        keys = value(s, s.one(FLOAT, INTEGER), shape, 0)
        order = f"np.argsort({keys}, {axis}, stable=True)"
        table = f"np.sort({value(s, FLOAT, full(s.extent()), 0)})"
        places = f"np.searchsorted({table}, {value(s, FLOAT, shape, 0)}, {s.word('left right')!r})"
        return s.one(
            *[f"np.sort({x}, {axis})"] * 2,
            f"np.take_along_axis({x}, {order}, {axis})",
            f"np.{s.word('maximum minimum')}.accumulate({x}, {axis})",
            *[f"{s.one(order, places)}.astype(integer)"] * 4 * (kind == INTEGER),
        )

    def padded():
        require(is_full and kind != COMPLEX)
        widths = [(0, 0)] * axis + [(2, 0)] + [(0, 0)] * (len(shape) - 1 - axis)
        return f"np.pad({x}, {widths}, {s.word('constant edge wrap')!r})[{before}:-2]"

    return s.one(
        scan,
        scan,
        ordered,
        ordered,
        *[partial(of_vectors, s, shape)] * (kind == FLOAT),
        padded,
        f"np.roll({x}, {s.word('1 -2 k')}, {axis})",
        lambda: (
            f"np.concatenate([{x}[{before}2:], {value(s, kind, shape, 0)}[{before}:2]], {axis})"
        ),
    )


def of_vectors(s, shape):
    require(len(shape) == 1 and shape[0].is_full)
    s.afford(extent := shape[0].extent, calls=20)
    x, u, v = value(s, FLOAT, shape, 0), terms(s, FLOAT, shape), terms(s, FLOAT, shape)

    def solved():
        require(s.count(extent) <= 40)
        return f"round_trip(regular({x}, {u}), {v})"

    def binned():
        require(extent == "n")
        return f"np.bincount(at, {u}, n).astype(real)"

    table = f"np.sort({value(s, FLOAT, full(s.extent()), 0)})"
    return s.one(
        *[f"(circular({u}, {v}) * {_shrinking(s, shape)})"] * 2,
        f"np.convolve({u}, {terms(s, FLOAT, full('3'))})[1:-1]",
        *[f"{table}[np.searchsorted({table}, {x}, {s.word('left right')!r}) - 1]"] * 3,
        *[solved] * 2,
        binned,
    )


def python_integer(s, depth=1):
    if depth == 0:
        own = [name for name, _ in s.indices]
        state = ["self.count", "steps"] * s.has_state * s.chance(0.3)
        return s.one("p", "q", "k", f"int(at[{s.index('n')}])", *own * 2, *state)
    first, second = python_integer(s, 0), python_integer(s, 0)
    return s.one(
        f"({first} + 1)",
        f"({first} * 3 + {second}) % 101",
        f"({first} - {second}) // {s.word('2 3 -4')}",
        f"{s.word('min max')}({first}, {second})",
        lambda: f"int({test(s, 0)})",
        lambda: f"int({value(s, INTEGER)}) % 64",
        lambda: f"int(np.argmax({value(s, FLOAT, full(s.extent()), 0)}))",
        lambda: f"int(np.count_nonzero({value(s, BOOL, (s.span(s.extent()),), 0)}))",
    )


def test(s, depth=1):
    if depth and s.chance(0.25):
        first, second = test(s, 0), test(s, 0)
        return s.one(f"({first} and {second})", f"({first} or {second})", f"not {first}")
    relation, count = s.word("< > <= >="), partial(python_integer, s, 0)
    return s.one(
        *[lambda: f"{value(s, FLOAT, (), depth * s.chance(0.3))} {relation} {level(s)}"] * 2,
        lambda: f"{value(s, FLOAT, (), 0)} {relation} {value(s, FLOAT, (), 0)}",
        lambda: f"{value(s, INTEGER, (), 0)} % 3 {s.word('== !=')} 1",
        lambda: f"{count()} {s.one(relation, '==', '!=')} {s.one(count, 1, 2, 4)}",
        lambda: f"{count()} % {s.one(2, 3)} == {s.one(0, 1)}",
        lambda: s.view(BOOL, ()),
        lambda: f"{value(s, BOOL, (s.span(s.extent()),), 0)}.{s.word('any all')}()",
    )
