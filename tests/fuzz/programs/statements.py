"""Rules that each write a line or two. One that defines a variable gives it too."""

from functools import partial

from fuzz.programs import inexact
from fuzz.programs.cast import BOOL, COMPLEX, FLOAT, INTEGER, SINKS, Variable
from fuzz.programs.expressions import number, of_vectors, operand, python_integer, terms, value
from fuzz.programs.scope import Span, full, require

_ASSIGNMENTS = {FLOAT: "= = += -=", INTEGER: "= += ^= -=", BOOL: "= |= ^=", COMPLEX: "= +="}


def statement(s):
    """The text, and the variables that it defines."""
    made = s.one(*(partial(rule, s) for rule in s.weighted(_RULES)))
    return (made, ()) if isinstance(made, str) else (made[0], made[1:])


def _kind(s):
    return s.one(*[FLOAT] * 12, *[INTEGER] * 4, BOOL, BOOL, COMPLEX)


def _depth(s):
    return s.one(1, 1, 1, 2)


def _array(s, suits=lambda _: True):
    """One that may be written to."""
    kind = _kind(s)
    return s.variable(lambda x: x.kind == kind and x.extents and not x.is_fixed and suits(x))


def _assigned(s, kind, target, text):
    sign = s.word(_ASSIGNMENTS[kind])
    # A bare name would be bound anew, to what may be a view.
    is_bare = not target.endswith("]") or target == "self.layers[1]"
    return f"{target}{'[...]' * ((is_bare and sign == '=') or target.endswith('.T'))} {sign} {text}"


def store(s):
    """In a loop, it is mostly to the part that belongs to the iteration."""
    indexed = {extent for _, extent in s.indices}
    x = _array(s, lambda x: not indexed or indexed & set(x.extents) or s.chance(0.1))
    kept = [extent for extent in x.extents if s.chance(0.15 if extent in indexed else 0.75)]
    shape = tuple(map(s.span, kept[:: s.one(1, 1, 1, -1)]))
    s.afford(kept)
    text = (value if s.chance(0.85) else operand)(s.focused(x), x.kind, shape, _depth(s))
    return _assigned(s, x.kind, s.view_of(x, shape), text)


def recurrence(s):
    """Each element or row comes from a neighbour, which the loop has passed or has yet to reach."""
    require(s.indices)
    i, extent = s.indices[-1]
    x = _array(s, lambda x: extent in x.extents and x.kind != BOOL)
    axis = x.extents.index(extent)
    shape, before = full(x.extents[:axis] + x.extents[axis + 1 :]), ":, " * axis
    scale = "3" if x.kind == INTEGER else "0.5"
    term = value(s, x.kind, shape, s.one(0, 1))
    target, source = s.rng.sample([i, f"{i} - 1"], 2)
    return f"{x.name}[{before}{target}] = {scale} * {x.name}[{before}{source}] + {term}"


def stencil(s):
    x = s.variable(lambda x: x.kind == FLOAT and x.extents and not x.is_fixed)
    s.afford(x.extents, calls=4)
    shape = tuple(Span(extent, ("1:-1", "2:", ":-2")) for extent in x.extents)
    source = s.covering(FLOAT, shape) if s.chance(0.4) else x
    neighbours = " + ".join(s.view_of(source, shape) for _ in range(s.one(2, 3, 4)))
    return f"{x.name}[{', '.join(['1:-1'] * len(shape))}] = 0.25 * ({neighbours})"


def transform(s):
    """Few expressions come to these by themselves."""
    x = s.variable(lambda x: x.kind == FLOAT and x.extents and not x.is_fixed)
    shape = full(s.one(*x.extents))
    return _assigned(s, FLOAT, s.view_of(x, shape), of_vectors(s, shape))


def accumulate(s):
    x = s.variable(lambda x: not x.extents and not x.is_fixed)
    sign = s.word(_ASSIGNMENTS[x.kind])
    return f"{x.name} {sign} {value(s.focused(x), x.kind, (), _depth(s))}"


def count(s):
    name = s.one("p", "q", *["steps", "self.count"] * s.has_state * s.chance(0.5))
    return s.one(f"{name} += 1", lambda: f"{name} = {python_integer(s)}")


def define(s):
    kind, name = _kind(s), s.new_name("e")
    extents = "" if kind != BOOL and s.chance(0.6 if s.indices else 0.15) else s.one(s.extents)
    extents = "mm" if s.chance(0.04) else extents
    return f"{name} = {value(s, kind, full(extents), _depth(s))}", Variable(name, kind, extents)


def copy(s):
    """Later lines update it, and so must leave the original alone."""
    x = _array(s)
    s.afford(x.extents)
    new = Variable(s.new_name("e"), x.kind, x.extents)
    key = ", ".join(map(s.index, x.extents[: s.one(1, 2)]))
    change = f"{new.name}[{key}] {s.word(_ASSIGNMENTS[x.kind])} {value(s, x.kind, (), 0)}"
    return f"{new.name} = {x.name}.copy()\n{change}", new


def alias(s):
    """A second name for an array's memory."""
    x, name = _array(s), s.new_name("e")
    extents = s.one(x.extents, x.extents[::-1], x.extents[0], x.extents[-1])
    if x.kind == COMPLEX:
        return f"{name} = {x.name}.{s.word('real imag')}", Variable(name, FLOAT, x.extents)
    return f"{name} = {s.view_of(x, full(extents))}", Variable(name, x.kind, extents)


def _may_be_rebound(x):
    """A loop or a branch cannot replace an item of a list from outside."""
    return not x.is_fixed and "layers" not in x.name


def rebind(s):
    x = _array(s, _may_be_rebound)
    shape, scale = full(x.extents), {FLOAT: "* 0.5", COMPLEX: "* 0.5", INTEGER: "+ 1"}
    s.afford(x.extents)
    return s.one(
        *[lambda: f"{x.name} = {value(s.focused(x), x.kind, shape)} {scale.get(x.kind, '| False')}"]
        * 4,
        lambda: f"{x.name} = {s.view(x.kind, shape)}.copy()",
        lambda: f"{x.name} = {s.view(x.kind, shape, writable=True)}",
    )


def swap(s):
    def names():
        x = s.variable(_may_be_rebound)
        return x.name, s.variable(lambda y: y != x and y[1:3] == x[1:3] and _may_be_rebound(y)).name

    first, second = s.one(names, lambda: [s.view(FLOAT, (), writable=True) for _ in range(2)])
    return f"{first}, {second} = {second}, {first}"


def mask(s):
    x = _array(s, lambda x: x.kind != BOOL)
    s.afford(x.extents, calls=5)
    shape = full(x.extents)
    chosen, rows = value(s, BOOL, shape, s.one(0, 1)), value(s, BOOL, shape[:1], 0)
    other = value(s, x.kind, shape, 0)
    return s.one(
        f"{x.name}[{s.one(chosen, rows)}] {s.word('= *= +=')} {s.word('0 2 1')}",
        f"{x.name}[{chosen}] = {other}[{chosen}]{s.one('', '[::-1]')}",
        f"np.copyto({x.name}, {other}, where={chosen})",
        f"np.add({x.name}, {other}, out={x.name}, where={chosen})",
    )


def scatter(s):
    x = _array(s, lambda x: x.extents[0] == "n" and x.kind != BOOL)
    s.afford(x.extents, calls=10)
    values = operand(s, x.kind, full(x.extents), s.one(0, 1))
    ufunc = s.word("add add subtract maximum minimum" if x.kind != COMPLEX else "add")

    def elements():
        require(len(x.extents) == 2)
        return f"{x.name}[at, at[::-1] % {x.extents[1]}] = {value(s, x.kind, full('n'), 0)}"

    # Unlike an assignment, `at` reads its values as it goes.
    return s.one(
        *[f"np.{ufunc}.at({x.name}, at, {values} * 1)"] * 2,
        f"{x.name}[at] {s.word('= +=')} {values} * 1",
        elements,
    )


def in_place(s):
    """NumPy's other ways to update an array, and helpers that do."""
    x = _array(s, lambda x: x.kind in (FLOAT, INTEGER))
    s.afford(x.extents, calls=5)
    shape = tuple(map(s.span, x.extents))
    view = s.view_of(x, shape)

    def relaxed():
        extent = s.extent()
        require(s.count(extent) * s.iterations < 10_000)
        return f"relax({s.view(FLOAT, (Span(extent),), writable=True)}, {number(s)})"

    def reshaped():
        require(x.name in ("c", "z", "tally", "x", "w"))
        return f"{x.name}.reshape(-1)[{s.word('1::2 ::3 -4: :k')}] += 1"

    return s.one(
        f"{view}.sort(axis={s.rng.randrange(len(shape))})",
        f"{view}.fill({value(s, x.kind, (), 0)})",
        f"np.{s.word('add subtract maximum')}({value(s.focused(x), x.kind, shape, 0)}, "
        f"{operand(s, x.kind, shape)}, out={view})",
        relaxed,
        reshaped,
    )


def select(s):
    """`g` is a vector whose length depends on values."""
    extents = s.extents()
    s.afford(extents, calls=10)
    s.afford("nm", calls=10)
    shape, scalar = full(extents), partial(value, s, FLOAT, (), 0)
    chosen = value(s, BOOL, shape, s.one(0, 1))
    return s.one(
        *[lambda: f"g = {value(s, FLOAT, shape, s.one(0, 1))}[{chosen}]"] * 2,
        lambda: f"g = g[g {s.word('< >')} {scalar()}] * {number(s)}",
        s.one("g = np.sort(g)[::-1] + h", "g = np.unique(whole(g))", "g[1:] -= g[:-1] * 0.5"),
        lambda: f"{s.word('s t')} += g[-1] if len(g) else {scalar()}",
        "t = whole(g).sum() / (len(g) + 1)",
        f"p = int(np.flatnonzero({chosen}).sum()) % 101 + len(g)",
    )


def append(s):
    def row():
        s.afford("m", calls=10)
        return f"rows.append({value(s, FLOAT, full('m'), s.one(0, 1))} * 1)"

    require(s.iterations < 20_000)
    return s.one(
        *[lambda: f"out.append({value(s, FLOAT)})"] * 2,
        lambda: f"out.append(out[-1] * 0.5 + {value(s, FLOAT, (), 0)})",
        row,
    )


def effect(s):
    require(s.has_state and s.iterations < 3000 and (s.depth or s.chance(0.3)))
    return s.one(
        lambda: f"self.log.append({value(s, FLOAT, (), s.one(0, 1))})",
        lambda: f"self.log.append({python_integer(s, 0)})",
        lambda: f"self.record({value(s, FLOAT, (), 0)})",
        *[partial(note, s)] * 5,
    )


def note(s):
    """What only Python can make, once the program has run. `abs` hides the sign of a zero."""
    require(s.iterations < 1000)

    def made(x):
        x = f"abs({x})"
        forms = "round(float({}), 2)", "'%.2f' % {}", "format({}, '.1f')", "str({})"
        return s.one(*forms, "{}.reshape(1).tolist()").format(x)

    def scalar():
        return made(value(s, FLOAT, (), 0))

    def vector():
        extent = s.extent()
        require(s.count(extent) * s.iterations < 1000)
        return f"[{made('item')} for item in {s.view(FLOAT, full(extent))}]"

    def renewed():
        require(not s.depth)
        return f"self.notes = {s.one('[]', vector)}\nself.notes.append({scalar()})"

    return s.one(
        *[lambda: f"self.notes.append({scalar()})"] * 2,
        lambda: f"self.notes.append({vector()})",
        lambda: f"self.note = {scalar()}",
        renewed,
    )


def draw(s):
    require(s.has_state and s.iterations < 3000)
    name, extent = s.new_name("e"), s.extent()

    def vector():
        s.afford(extent, calls=5)
        how = s.one(
            "random({}, real)", "standard_normal({}, real)", "normal(h, 2, {}).astype(real)"
        )
        return f"{name} = self.rng.{how.format(extent)}", Variable(name, FLOAT, extent)

    scalar = s.one("random()", "normal(float(t), 0.5)", "uniform(-1, 1)", "exponential()")
    return s.one(
        vector,
        (f"{name} = real(self.rng.{scalar})", Variable(name, FLOAT, "")),
        f"{s.word('p q')} = int(self.rng.integers(50))",
    )


def add_to_sink(s):
    extents = s.one(*SINKS)
    return f"{SINKS[extents]} += {inexact.value(s, SINKS[extents], full(extents))}"


def observe(s):
    """A result of any shape and dtype, which nothing else reads."""
    require(not s.depth)
    name, kind, extents = s.new_name("result"), s.one(FLOAT, FLOAT, INTEGER), s.extents()
    shape, axis = full(extents), s.rng.randrange(len(extents))
    x, chosen = value(s, kind, shape, s.one(0, 1)), value(s, BOOL, shape, 0)
    exact = s.one(
        f"{x} {s.word('+ * <')} {operand(s, s.one(FLOAT, INTEGER), shape)}",
        f"{x}.{s.one('ravel()', 'T.reshape(-1)', 'reshape(-1, 1)[::2]', 'T.copy()')}",
        f"{x}[{chosen}]",
        f"np.{s.word('argwhere flatnonzero')}({chosen})",
        f"np.unique({terms(s, kind, shape)}, return_counts=True)[{s.one(0, 1)}]",
        f"np.histogram({terms(s, FLOAT, shape)}, 4, (-4, 4))[0]",
        f"np.sort({x}, {axis})[{':, ' * axis}{s.word(':3 -2: 0 -1')}]",
        f"np.median({x}, {axis})",
        f"np.{s.word('stack concatenate')}([{x}, {value(s, kind, shape, 0)}], {axis})",
        f"np.{s.word('diff repeat')}({x}, 2, {axis})",
        f"np.{s.word('tril triu')}({value(s, kind, full('nm'), 0)}, {s.word('0 1 -2')})",
        lambda: s.view(kind, tuple(map(s.span, extents))),
    )
    return f"{name} = {s.one(exact, exact, partial(inexact.anything, s, name))}"


_RULES = {
    store: 22,
    recurrence: 4,
    transform: 5,
    stencil: 2,
    accumulate: 9,
    count: 4,
    define: 14,
    copy: 4,
    alias: 4,
    rebind: 4,
    swap: 2,
    mask: 3,
    scatter: 2,
    in_place: 2,
    select: 3,
    append: 3,
    effect: 7,
    draw: 3,
    add_to_sink: 3,
    observe: 10,
}
