"""Writes the source of a random function: its loops, branches, exits and helpers."""

import re
from dataclasses import replace
from random import Random

from fuzz.programs import cast
from fuzz.programs.cases import Case
from fuzz.programs.cast import BOOL, FLOAT, INTEGER, Variable
from fuzz.programs.expressions import test, value
from fuzz.programs.scope import Scope, full, require
from fuzz.programs.statements import recurrence, statement

SMALL = 1, 2, 3, 5, 9, 9, 10, 11, 12, 13, 16, 17, 19, 24, 33, 40
"""Most are too long for a loop over them to be unrolled."""

LARGE = (
    *[(70, 67, 33), (300, 170, 20), (140, 400, 70), (700, 64, 130), (530, 7, 530)],
    *[(2100, 19, 5), (9000, 4, 2), (70_000, 2, 3), (4, 20_000, 2), (150, 1000, 7), (20, 2100, 24)],
)
"""`n`, `m` and `d`, on both sides of where work takes threads, and matmuls take more blocks."""

_INTEGERS = "int64", "int64", "int32", "int32", "uint8", "uint8", "int8", "int16", "uint32"
_DEEPEST = 3
_LISTS = {"out": "np.array(out)", "rows": "np.stack(rows)"}
_LISTS_IN_SHORT = {"out": "whole(np.array(out)).sum() + len(out)", "rows": "np.stack(rows).max(0)"}
"""For a function with several returns, which must give one shape."""

_MOST_ITERATIONS = 80_000


def draw(seed):
    rng = Random(seed)
    transform = rng.choice([None] * 22 + ["gradient", "vmap"])
    real = "float32" if not transform and rng.random() < 0.3 else "float64"
    sizes = [tuple(rng.choices(SMALL, k=3)) for _ in range(3 if rng.random() < 0.15 else 1)]
    if not transform and rng.random() < 0.5:
        large = tuple(n + rng.randint(-3, 3) * (n > 9) for n in rng.choice(LARGE))
        sizes[rng.randrange(len(sizes))] = large
    has_state = not transform and rng.random() < 0.5
    # With fewer variables, more lines meet in each.
    some = [x for x in (*cast.LOCALS, *cast.STATE * has_state) if rng.random() < 0.6]
    always = [x for x in cast.LOCALS if x.name in "ors" and x not in some]
    scope = Scope(rng, tuple(sizes), (*cast.ARGUMENTS, *cast.WHOLE, *some, *always), has_state)
    source = _Writer(scope).module().replace("ZERO", "0.0" if real == "float64" else "real(0)")
    return Case(source, real, rng.choice(_INTEGERS), tuple(sizes), seed, transform)


def _indented(lines):
    return [f"    {line}" for line in lines]


def _words(lines):
    return re.findall(r"(?<![\w.'])\w+", "\n".join(lines))


def _globals(lines):
    names = [name for name in ("bias", "steps") if name in _words(lines)]
    return [f"global {', '.join(names)}"] * bool(names)


class _Writer:
    def __init__(self, top):
        self.top, self.helpers = top, []
        self.budget = top.rng.randint(10, 20)
        """How many more lines there are to be, besides those that start the locals."""
        self.logs_paths = top.has_state and top.chance(0.4)
        """Then the log shows which arms of its branches a call has taken."""

    def module(self):
        s, lines = self.top, []
        while self.budget > 0:
            more, s = self.step(s, ["return RESULTS"])
            lines += more
        used = _words(lines)
        starts = {name: s.one(*ways) for name, ways in cast.STARTS.items() if name in used}
        # What is not returned is dead after its last use, which lets the passes do more.
        share = s.one(0.3, 0.8, 0.9)
        early = [name for name in starts if name.startswith("near") or s.chance(share)]
        defined = re.findall(r"^((?:e|result)\d+) =", "\n".join(lines), re.MULTILINE)
        late = [name for name in defined if used.count(name) == 1 or s.chance(share / 2)]
        lines = [*(f"{name} = {start}" for name, start in starts.items()), *lines]
        lines = ["n, m = a.shape", *["d = weights.shape[1]"] * ("d" in _words(lines)), *lines]
        spelled = _LISTS_IN_SHORT if "RESULTS" in used else _LISTS
        lines = [*_globals(lines), *lines, f"return {_results([*early, *late], spelled)}"]
        parameters = ", ".join(name for name in cast.PARAMETERS if name in _words(lines))
        text = "\n".join([*self.helpers, f"def function({parameters}):", *_indented(lines), ""])
        return text.replace("RESULTS", _results(early, spelled))

    def step(self, s, exits):
        """The lines of one statement, and the scope after it. `exits` may leave its block."""
        self.budget -= 1

        def simple():
            line, defined = statement(s)
            return line.splitlines(), s.having(*defined)

        def compound(write):
            require(self.budget > 0 and s.depth < _DEEPEST and s.iterations < 12_000)
            return write(s, exits), s

        return s.one(
            *[simple] * (9 if s.depth else 8),
            *[lambda: compound(self.loop)] * (2 if s.depth else 3),
            *[lambda: compound(self.nearly_parallel)] * (s.depth < 2),
            *[lambda: compound(self.branch)] * (3 if s.depth else 1),
            *[lambda: self.helper(s)] * (not s.depth),
        )

    def body(self, s, exits):
        lines = []
        for _ in range(s.one(1, 1, 2, 2, 3, 4) if s.iterations < 12_000 else 1):
            more, after = self.step(s, exits)
            lines, is_open, s = [*lines, *more], after.variables != s.variables, after
        if is_open:
            lines.append(self.use_of(s, s.variables[-1]))
        return _indented(lines)

    def use_of(self, s, x):
        """A line that keeps the last definition of a block from being dead."""
        shape = full(x.extents)

        def update():
            target = s.covering(x.kind, shape, writable=True)
            require(target != x)
            view = s.view_of(target, shape)
            sign = "^=" if x.kind in (BOOL, INTEGER) else "+="
            return f"{view}{'[...]' * view.endswith('.T')} {sign} {x.name}"

        element = f"t += real({s.view_of(x, ())}{'.real' * (x.kind != BOOL)} > 0)"
        return s.one(*[update] * 9, element)

    def loop(self, s, exits):
        heads = s.weighted({self.over_range: 6, self.steps: 3, self.over_array: 1, self.until: 1})
        head, inner = s.one(*(lambda write=write: self.affordable(write(s)) for write in heads))
        lines = [*head, *self.body(inner, [*exits[:1], "break", "continue"])]
        if s.chance(0.05):
            lines += ["else:", *self.body(s.inside(), exits)]
        return lines

    def nearly_parallel(self, s, _):
        """One dependence is all that keeps it from threads and lanes. Most loops have many."""
        i, n = s.new_name("i"), s.word("n n m")
        items = s.one(f"1, {n}", f"1, {n}", f"{n} - 1, 0, -1", f"1, {n}, 2")
        head, inner = self.affordable((f"for {i} in range({items}):", s.inside(s.count(n), (i, n))))
        self.budget -= 1
        return [head, *_indented([recurrence(inner)])]

    def affordable(self, loop):
        require(loop[1].iterations <= _MOST_ITERATIONS)
        return loop

    def steps(self, s):
        """A count that comes from data is often 0."""
        times = s.one("k", "k - 2", "2", "4", "10", "13", "q % 3", "at[0] % 3", "at[-1] % 4 - 1")
        return [f"for _ in range({times}):"], s.inside(int(times) if times.isdigit() else 6)

    def over_range(self, s):
        i, n = s.new_name("i"), s.extent()
        ranges = [n] * 6 + [f"1, {n}", f"1, {n}", f"1, {n} - 1", f"{n} - 1, -1, -1", f"0, {n}, 2"]
        for outer in (name for name, extent in s.indices if extent == n):
            ranges += [outer, f"{outer} + 1", f"{outer} + 1, {n}", f"{outer}, -1, -1"]
            ranges += [f"at[{outer}]", f"at[{outer} - 1], at[{outer}]"] * (n == "n")
        items = f"range({s.one(*ranges)})"
        items = f"reversed({items})" if s.chance(0.06) else items
        return [f"for {i} in {items}:"], s.inside(s.count(n), (i, n))

    def over_array(self, s):
        i, one, other, n = *map(s.new_name, "iee"), s.extent()
        first, second = (s.view(FLOAT, full(n)) for _ in range(2))
        plain, counted = s.inside(s.count(n)), s.inside(s.count(n), (i, n))
        item, partner = (Variable(name, FLOAT, "", is_fixed=True) for name in (one, other))
        each_row, row = s.inside(s.count("n"), (i, "n")), Variable(one, FLOAT, "m")
        head, inner = s.one(
            (f"{one} in {s.one(first, f'reversed({first})')}", plain.having(item)),
            (f"{i}, {one} in enumerate({first})", counted.having(item)),
            (f"{one}, {other} in zip({first}, {second}[1:])", plain.having(item, partner)),
            (f"{i}, {one} in enumerate({s.word('a b')})", each_row.having(row)),
            (f"{i} in at", each_row),
        )
        return [f"for {head}:"], inner

    def until(self, s):
        """Each has a counter that ends it."""
        i, n = s.new_name("i"), s.extent()
        inner = s.inside(s.count(n), (i, n))
        each_time = replace(s, iterations=inner.iterations)
        head = s.one(
            lambda: [f"while {i} + 1 < {n} and {test(each_time)}:", f"    {i} += 1"],
            lambda: [f"while {i} + 2 < {n}:", f"    {i} += 2 if {test(each_time, 0)} else 1"],
            [f"while {i} + 1 < {n}:", f"    {i} += 1"],
            ["while True:", f"    {i} += 1", f"    if {i} >= {n}:", "        break"],
        )
        self.budget -= 1
        return [f"{i} = -1", *head], inner

    def branch(self, s, exits):
        inner = s.inside()
        if s.chance(0.5 if exits[1:] else 0.25):
            return self.exit(inner, exits)
        lines = [f"if {test(s)}:", *self.arm(inner, exits)]
        if s.chance(0.15):
            lines += [f"elif {test(s)}:", *self.arm(inner, exits)]
        if s.chance(0.4):
            lines += ["else:", *self.arm(inner, exits)]
        return lines

    def arm(self, s, exits):
        is_logged = self.logs_paths and s.iterations < 3000
        mark = [f"self.log.append({s.new_name('')})"] * is_logged
        return [*self.body(s, exits), *_indented(mark)]

    def exit(self, s, exits):
        """One that leaves the function is seldom taken, so that the lines after it run too."""
        failure = s.one("raise ValueError('stop')", "assert h > 2", "y[n + q % 2] = 1")
        how = s.one(*exits[1:] * 4, *exits[:1] * 3, failure)
        is_seldom = how == "return RESULTS" or how not in exits
        condition = f"{test(s, 0)} and h > 0.5" if is_seldom else test(s)
        before = self.body(replace(s, depth=_DEEPEST), exits) if s.chance(0.3) else []
        return [f"if {condition}:", *before, f"    {how}"]

    def helper(self, s):
        """A closure, or a function that is passed all that it uses. It gives a float."""
        require(self.budget > 2)
        name, result = s.new_name("helper"), Variable(s.new_name("e"), FLOAT, "")
        inner = s.inside()
        early = f"return {value(inner, FLOAT, (), 0)}"
        write = s.rng.choice([self.loop, self.loop, self.branch])
        lines = [*write(inner, [early]), f"return {value(inner, FLOAT)}"]
        outer = [*cast.PARAMETERS, *cast.STARTS, *"nmd", *(x.name for x in s.variables)]
        used = [x for x in dict.fromkeys(outer) if x in _words(lines) and x != "bias"]
        if s.chance(0.5):
            head = [f"def {name}():", *_indented([f"nonlocal {', '.join(used)}"] * bool(used))]
            lines = [*head, *_indented([*_globals(lines), *lines]), f"{result.name} = {name}()"]
            return lines, s.having(result)
        call = f"{name}({', '.join(used)})"
        self.helpers += [f"def {call}:", *_indented([*_globals(lines), *lines]), ""]
        return [f"{result.name} = {call}"], s.having(result)


def _results(names, spelled):
    return f"{{{', '.join(f'{name!r}: {spelled.get(name, name)}' for name in names)}}}"
