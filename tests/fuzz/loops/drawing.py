"""Writes the source of a random function with loops and branches."""

import re
from random import Random

from fuzz.loops.cases import PARAMETERS, Case
from fuzz.loops.expressions import MATRICES, VECTORS, Expressions, Span

SMALL = 1, 2, 3, 5, 9, 9, 10, 11, 12, 13, 16, 17, 19, 33
"""Most are too long for a loop over them to be unrolled."""

LARGE = (70, 67), (300, 170), (700, 64), (2100, 19), (45_000, 2), (3, 20_000), (150, 1000)
"""Rows and columns, on both sides of the sizes at which loops and kernels take threads."""

_LOCALS = {
    "c": ("np.zeros((n, m), a.dtype)", "a.copy()", "a - b"),
    "z": ("np.zeros(n, a.dtype)", "x.copy()", "np.ones_like(y)"),
    "v": ("np.zeros(m, a.dtype)", "w * 2", "b[0].copy()"),
    "r": ("np.array([x[0], y[0], w[0]])",),
    "u": ("np.ones(3, a.dtype)",),
    "g": ("x * 2", "y[y > 0]", "w.copy()"),
    "s": ("x[0]", "0.0", "0.0"),
    "t": ("y[-1]", "1.0", "h"),
    "p": ("0", "1", "k"),
    "q": ("0", "at[0]"),
}
"""How each may start. The first way always has the arrays' dtype."""

_DEEPEST = 3


def draw(seed):
    rng = Random(seed)
    kind = rng.choice(["float64"] * 5 + ["float32", "smooth", "smooth"])
    writer = _Writer(Expressions(rng, kind == "float32", kind == "smooth"))
    sizes = [(rng.choice(SMALL), rng.choice(SMALL)) for _ in range(rng.choice([1, 1, 2]))]
    if kind != "smooth" and rng.random() < 0.5:
        sizes.insert(rng.randrange(2), rng.choice(LARGE))
    return Case(writer.function(), kind, tuple(sizes[:2]), seed)


def with_generator(case):
    """Some of its constants become draws, and the next draw is a result."""
    rng = Random(case.seed)
    draws = "rng.random()", "rng.normal(h, 0.1)", "rng.uniform(0, 1, 3)[1]", "rng.random(m)[-1]"
    head, body = case.source.split("\n", 1)
    body = re.sub(r"\b0\.\d+", lambda x: rng.choice([x[0], f"float({rng.choice(draws)})"]), body)
    body = re.sub(r"\b[pk] %", lambda x: rng.choice([x[0], "int(rng.integers(99)) %"]), body)
    body = body.replace("return [", "return [np.float64(rng.random()), ")
    return case._replace(source=f"{head}\n    rng = np.random.default_rng(0)\n{body}")


def _indented(lines):
    return [f"    {line}" for line in lines]


class _Writer:
    def __init__(self, top):
        self.top = top
        self.collects = top.one(None, None, None, None, "scalars", "n", "m")
        self.assigned = []
        self.budget = top.one(2, 3, 4, 4, 5, 6, 8, 14)
        """How many more statements may be loops or branches, or follow another in a block."""

    def function(self):
        e = self.top
        lines = []
        for _ in range(e.one(1, 1, 1, 2)):
            lines += self.block(e, 0, e.one(0, 0, 1), in_loop=False)
            lines += self.loop(e, 1)
        lines += self.block(e, 1, e.one(0, 0, 1), in_loop=False)
        used = set(re.findall(r"\w+", "\n".join(lines)))
        # What is not returned is dead after the loops, which lets the passes do more.
        results = [name for name in _LOCALS if name in used and e.chance(0.6)]
        results += [name for name in self.assigned if e.chance(0.03)]
        start = ["n, m = a.shape"]
        for name in filter(used.__contains__, _LOCALS):
            ways = _LOCALS[name][:1] if e.is_single and name in "st" else _LOCALS[name]
            start.append(f"{name} = {e.one(*ways)}")
        if "out" in used:
            first = {"scalars": "x[0]", "n": "x * 2", "m": "w * 2"}[self.collects]
            may_be_empty = self.collects == "scalars" and not e.is_single
            start.append(f"out = [{'' if may_be_empty and e.chance(0.6) else first}]")
            results.append("np.array(out)")
        body = "\n".join(_indented([*start, *lines, "return RESULTS"]))
        returned = f"[{', '.join(results)}]"
        return f"def function({', '.join(PARAMETERS)}):\n{body.replace('RESULTS', returned)}\n"

    def block(self, e, depth, length, *, in_loop):
        lines = []
        for _ in range(length):
            if lines and self.budget <= 0:
                break
            self.budget -= 1
            if depth and e.chance(0.2):
                line, e = self.definition(e)
                lines.append(line)
            if self.budget > 0 and depth < _DEEPEST and in_loop and e.chance(0.3):
                lines += self.loop(e, depth + 1)
            elif self.budget > 0 and depth <= _DEEPEST and e.chance(0.3):
                lines += self.branch(e, depth + 1, in_loop=in_loop)
            else:
                lines.append(self.simple(e))
        return lines

    def body(self, e, depth, *, in_loop):
        return _indented(self.block(e, depth, e.one(1, 1, 1, 2, 2, 3), in_loop=in_loop))

    def definition(self, e):
        """A new variable, which only the rest of its block uses."""
        name = e.new_name("e")
        if e.chance(0.6):
            self.assigned.append(name)
            return f"{name} = {e.scalar()}", e.having(floats=name)
        span = Span(e.extent())
        value = e.one(e.vector(span), f"{e.view(span)}.copy()")
        return f"{name} = {value}", e.having(rows=(name, span.extent))

    def loop(self, e, depth):
        head, inner = e.rng.choice([*[self.over_range] * 5, self.over_array, self.until])(e)
        lines = [*head, *self.body(inner, depth, in_loop=True)]
        if e.chance(0.05):
            lines += ["else:", *self.body(e, _DEEPEST, in_loop=False)]
        return lines

    def over_range(self, e):
        i, n = e.new_name("i"), e.extent()
        if e.chance(0.15):
            return [f"for {i} in range({e.one('k', 'k', '4', 'k - 2', 'q % 5')}):"], e
        ranges = [n] * 6 + [f"1, {n}", f"1, {n} - 1", f"{n} - 1, -1, -1", f"0, {n}, 2"]
        for outer in (name for name, extent in e.indices if extent == n):
            ranges += [outer, f"{outer} + 1", f"{outer} + 1, {n}", f"{outer}, -1, -1"]
            ranges += [f"at[{outer}]", f"at[{outer} - 1], at[{outer}]"] * (n == "n")
        items = f"range({e.one(*ranges)})"
        items = f"reversed({items})" if e.chance(0.06) else items
        return [f"for {i} in {items}:"], e.having(indices=(i, n))

    def over_array(self, e):
        i, one, other, n = *(e.new_name(letter) for letter in "iee"), e.extent()
        first, second, matrix = e.name(n), e.view(Span(n)), e.one(*MATRICES)
        with_one, row = e.having(floats=one), (one, "m")
        head, inner = e.one(
            (f"{one} in {second}", with_one),
            (f"{one} in reversed({first})", with_one),
            (f"{i}, {one} in enumerate({first})", with_one.having(indices=(i, n))),
            (f"{one}, {other} in zip({first}, {second}[1:])", with_one.having(floats=other)),
            (f"{one} in {matrix}", e.having(rows=row)),
            (f"{i}, {one} in enumerate({matrix})", e.having(rows=row, indices=(i, "n"))),
            (f"{i} in at", e.having(indices=(i, "n"))),
        )
        return [f"for {head}:"], inner

    def until(self, e):
        """Each has a counter that ends it."""
        i, n = e.new_name("i"), e.extent()
        head = e.one(
            [f"while {i} + 1 < {n} and {e.test()}:", f"    {i} += 1"],
            [f"while {i} + 1 < {n}:", f"    {i} += 1"],
            [f"while {i} + 2 < {n}:", f"    {i} += 2 if {e.test(0)} else 1"],
            ["while True:", f"    {i} += 1", f"    if {i} >= {n}:", "        break"],
        )
        return [f"{i} = -1", *head], e.having(indices=(i, n))

    def branch(self, e, depth, *, in_loop):
        if e.chance(0.4):
            failures = "raise ValueError('stop')", f"assert {e.test(0)}", "y[n + q % 2] = 1"
            exits = ["break", "continue"] * 4 * in_loop + ["return RESULTS"] * 3
            before = self.block(e, _DEEPEST + 1, e.one(0, 0, 1), in_loop=False)
            return [f"if {e.test()}:", *_indented([*before, e.one(*exits, e.one(*failures))])]
        lines = [f"if {e.test()}:", *self.body(e, depth, in_loop=in_loop)]
        if e.chance(0.15):
            lines += [f"elif {e.test()}:", *self.body(e, _DEEPEST, in_loop=in_loop)]
        if e.chance(0.5):
            lines += ["else:", *self.body(e, depth, in_loop=in_loop)]
        return lines

    def simple(self, e):
        assign, n = e.one("=", "=", "+=", "-="), e.extent()
        span, rows, columns = e.span(n), e.span("n"), e.span("m")

        def store(target, value):
            # A bare name would be bound anew, to what may be a view.
            return f"{target}{'[...]' * (target.isalnum() and assign == '=')} {assign} {value}"

        def append():
            is_scalar = self.collects == "scalars"
            value = e.scalar() if is_scalar else f"{e.vector(Span(self.collects))} * 1"
            return f"out.append({value})"

        return e.one(
            *[lambda: store(e.element(), e.scalar())] * 7,
            *[lambda: store(e.view(span), e.vector(span))] * 4,
            lambda: store(e.view(span), e.scalar(1)),
            lambda: store(e.block(rows, columns), e.matrix(rows, columns)),
            *[lambda: f"{e.one('s', 't')} {assign} {e.scalar()}"] * 4,
            lambda: f"{e.one('p', 'q')} = {e.integer()}",
            lambda: f"{e.one('p', 'q')} += 1",
            lambda: self.rebinding(e, n),
            lambda: self.swap(e, n),
            lambda: self.call(e, n),
            lambda: self.selection(e, n),
            *[append] * 5 * bool(self.collects),
        )

    def rebinding(self, e, n):
        name, whole = e.one(*VECTORS[n]), (Span("n"), Span("m"))
        return e.one(
            f"{name} = {e.vector(Span(n))} * {e.number()}",
            f"{name} = {e.view(Span(n))}.copy()",
            f"{e.one(*MATRICES)} = {e.matrix(*whole)} * {e.number()}",
            f"c = {e.one('a', 'b')}.copy()",
            f"{name} = {e.view(Span(n))}",
        )

    def swap(self, e, n):
        first, second = e.one(
            e.rng.sample(VECTORS[n], 2),
            e.rng.sample(MATRICES, 2),
            ("s", "t"),
            (e.element(), e.element()),
        )
        return f"{first}, {second} = {second}, {first}"

    def selection(self, e, n):
        """`g` is a vector whose length depends on values."""
        name, mask = e.name(n), f"{e.view(Span(n))} > {e.scalar(0)}"
        return e.one(
            f"g = {e.vector(Span(n), 1)}[{mask}]",
            f"g = g[g {e.one('<', '>')} {e.scalar(0)}] * {e.number()}",
            f"{e.one('s', 't')} = g[-1] if len(g) else {e.element()}",
            f"{name}[{mask}] = {e.view(Span(n))}[{mask}][::-1]",
            f"p = int(np.flatnonzero({mask}).sum()) % 101 + len(g)",
        )

    def call(self, e, n):
        name = e.name(n)
        return e.one(
            f"relax({e.view(Span(n))}, {e.number()})",
            f"{name}[{name} > {e.scalar(0)}] *= {e.number()}",
            f"np.add.at({e.name('n')}, at, {e.number()})",
            f"{e.name('n')}[at] = {e.vector(Span('n'), 1)} * {e.number()}",
        )
