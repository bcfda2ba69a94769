"""Random functions over nested state, which changes between calls, against the plain function."""

import contextlib
import io
import random
import threading

import numpy as np
import pytest

import opc
from support import seeds
from support.scenarios import Box, described, outcome

pytestmark = pytest.mark.filterwarnings("ignore:.*has been compiled")

PRELUDE = """
class Slots:
    __slots__ = "a", "n"

class Node(Box):
    shared = 1.0
    doubled = property(lambda self: self.a * 2)

    def mix(self, v):
        self.n = self.n + 1
        return v * self.a - self.shared

def helper(v, into=None):
    global gn
    gn += 1
    if into is not None:
        into.append(v.sum())
    return v + ga

def make():
    ca, cn = np.arange(3.0), 2
    def f(x, k, arg, items):
        nonlocal ca, cn
        global ga, gn
        y = x * 1
        BODY
        return RESULT
    def peek():
        return ca, cn
    return f, peek
"""

ARRAYS = [
    *("ga", "ca", "s.a", "s.child.a", "s.slots.a", "s.table['a']", "s.table['deep'][0]"),
    *("s.pair[1].a", "arg['a']", "items[0]", "other.a"),
]
NUMBERS = ["gn", "cn", "s.n", "s.child.n", "s.slots.n", "s.table['n']", "arg['n']", "other.n"]
LISTS = ["s.log", "s.table['log']", "arg['log']"]


def world(source):
    scope = {"np": np, "Box": Box}
    exec(source, scope)
    node, slots = scope["Node"], scope["Slots"]()

    def new():
        return node(a=np.arange(3.0) - 1, n=1)

    s, slots.a, slots.n = new(), np.ones(3), 0
    s.child, s.slots, s.pair, s.log, s.flag, s.mode = new(), slots, (0, new()), [], True, "p"
    s.table = {"a": np.ones(3), "n": 3, "deep": [np.zeros(3)], "log": [1.0]}
    arguments = {"x": np.arange(3.0), "arg": {"a": np.ones(3), "n": 1, "log": []}}
    scope |= arguments | {"s": s, "other": new(), "ga": np.ones(3), "gn": 0, "items": [np.ones(3)]}
    scope |= {"rng": np.random.default_rng(0), "ticks": iter(range(10**6))}
    scope |= {"weights": np.arange(3.0), "out": io.StringIO(), "lock": threading.Lock()}
    return scope


class Author:
    """Writes a function. Its values are small whole numbers, so no result depends on rounding."""

    def __init__(self, seed):
        self.rng = random.Random(seed)

    def pick(self, *forms):
        names = {
            "A": lambda: self.rng.choice(ARRAYS),
            "N": lambda: self.rng.choice(NUMBERS),
            "L": lambda: self.rng.choice(LISTS),
            "E": self.array,
            "M": self.number,
            "C": self.condition,
        }
        parts = self.rng.choice(forms).split("$")
        return parts[0] + "".join(names[part[0]]() + part[1:] for part in parts[1:])

    def array(self):
        return self.pick(
            *("$A", "$A", "x", "y", "y", "($A + $E)", "($E * $M % 7)", "$A[::-1].copy()"),
            *(
                "s.child.doubled",
                "s.mix($A) % 5",
                "helper($E)",
                "helper(y, $L)",
                "np.full(3, 1.0 * $M)",
            ),
            *("rng.integers(0, 5, 3) * 1.0", "np.array([$M, y[0], 1.0])", "np.sort(s.child.a * 1)"),
        )

    def number(self):
        return self.pick("$N", "$N", "k", "2", "($N + $M) % 5", "len($L)", "next(ticks) % 3")

    def condition(self):
        return self.pick(
            *(
                "s.flag",
                "s.mode == 'p'",
                "$N % 2",
                "k > 1",
                "rng.random() > 0.5",
                "other is s.child",
            ),
            *("$A is $A", "len($L) > 1", "'extra' in s.table", "isinstance($N, int)"),
        )

    def statement(self):
        return self.pick(
            *("y = $E * 1", "y += $E", "$A = $E", "$A = $E", "$A += $E", "$A[1] = $M", "$N = $M"),
            *(
                "$N += 1",
                "$L.append($M)",
                "$L.append($E)",
                "$L and $L.pop()",
                "s.flag = not s.flag",
            ),
            *("Node.shared = 1.0 * $M", "other.a, s.a = s.a, other.a", "s.table['extra'] = $E"),
            *(
                "s.table.pop('extra', None)",
                "print($M, $E)",
                "x[0] = $M",
                "s.child = Node(a=$E, n=$M)",
            ),
            *(
                "y = $E * 1 if $C else y - 1",
                "if $C: $N += 2",
                "if $C: $A = $E",
                "for _ in range(2): y = y + $E",
            ),
            *("if $C and weights.max() > 99: weights[0] = 0", "weights[:] = weights * 2 % 7"),
            *("y = y + weights", "weights[1] = $M", "out.write(f'{x.shape[0]} ' + str($M))"),
            *(
                "with lock: $A = $E",
                "order = np.arange(x.shape[0]); rng.shuffle(order); y = y[order]",
            ),
            "if $C and $N % 3 == 0: raise KeyError($M)",
        )

    def source(self):
        body = "\n        ".join(self.statement() for _ in range(self.rng.randint(3, 9)))
        return PRELUDE.replace("BODY", body).replace(
            "RESULT", self.pick("y, $E, $M", "$A", "{'r': $E}")
        )

    def change(self):
        statement = self.pick(
            *(
                "$A += 1",
                "$A = np.arange(3.0)",
                "$A = $A",
                "$N += 1",
                "$N = 1.0",
                "other = s.child",
            ),
            *(
                "other = Node(a=np.ones(3), n=4)",
                "s.flag = not s.flag",
                "s.mode = s.mode.swapcase()",
            ),
            *(
                "$L.clear()",
                "Node.shared += 1",
                "x = $A",
                "s.table = dict(s.table)",
                "arg['log'] = s.log",
            ),
        )
        return "pass" if "ca" in statement.split() or "cn" in statement.split() else statement


def history(source, changes, jit):
    scope = world(source)
    function, peek = scope["make"]()
    function = jit(function)
    for k, change in enumerate(changes):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            result = outcome(function, scope["x"], k % 3, scope["arg"], scope["items"])
        if isinstance(result, opc.TraceError):
            yield result
            return
        names = "s", "other", "ga", "gn", "x", "arg", "items", "weights"
        state = [result, peek(), scope["Node"].shared, *map(scope.get, names)]
        state += scope["out"].getvalue(), scope["lock"].locked()
        arrays = [eval(name, scope | {"ca": peek()[0]}) for name in ARRAYS]
        sharing = [np.shares_memory(a, b) for a in arrays for b in arrays]
        yield described(state), sharing, output.getvalue(), scope["rng"].random()
        exec(change, scope)


@pytest.mark.parametrize("seed", seeds(12, 150))
def test_results_and_state_are_those_of_the_plain_function(seed):
    author = Author(seed)
    source = author.source()
    changes = ["; ".join(author.change() for _ in range(2)) for _ in range(5)]
    pairs = zip(
        history(source, changes, opc.jit), history(source, changes, lambda f: f), strict=True
    )
    for call, (found, expected) in enumerate(pairs):
        assert found == expected, f"call {call} of{source[source.index('y = x') :]}after {changes}"
