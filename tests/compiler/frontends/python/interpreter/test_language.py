"""Python's statements and protocols mean what they mean, on each version of its bytecode."""

import abc
import collections
import contextlib
import dataclasses
import fractions
import functools
import importlib
import itertools
import operator
import pickle
import sys
import traceback
import typing

import numpy as np
import pytest

import opc
from opc.compiler.frontends.python.interpreter import bytecode
from support import assert_same, python
from support.scenarios import Box, X, like_plain, outcome

STATE = Box(k=2.0, names=["a", "b"], table={"a": 1, "b": 2}, pair=(1, 2))


@dataclasses.dataclass(frozen=True, slots=True)
class Vector:
    u: object
    v: object = 0.0

    def __add__(self, other):
        return Vector(self.u + other.u, self.v + other.v * STATE.k)

    def __radd__(self, other):
        return self if other == 0 else NotImplemented

    def __iter__(self):
        yield from (self.u, self.v)

    def __len__(self):
        return 2

    @classmethod
    def of(cls, x):
        return cls(*x[:2])

    @staticmethod
    def half(x):
        return x / 2


class Pair(typing.NamedTuple):
    first: object
    second: object = 1.0

    def total(self):
        return self.first + self.second


class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...


class Attributes(dict):
    __getattr__ = dict.__getitem__


class Failure(Exception):
    def __init__(self, code):
        super().__init__(f"failed with {code}")
        self.code = code


def comprehensions(x):
    squares = [v * v for v in x if STATE.k]
    x = {name: x * k for name, k in STATE.table.items()}
    return squares, x, {n % 2 for n in range(4)}, [(i, x) for i in range(2) for x in "ab"]


def unpacking(x):
    first, *middle, last = [*x, *STATE.pair]
    (a, b), c = STATE.pair, x
    return first, middle, last, a - b, c * 1, {**STATE.table, "c": 3}, dict(STATE.table, d=4)


def calling(x):
    def f(a, /, b=2, *rest, c, d=STATE.k, **more):
        return a * b + sum(rest) + c + d + sum(more.values())

    g = functools.partial(f, x, c=1)
    return (
        f(x, c=1),
        f(x, 1, *STATE.pair, c=0, **dict.fromkeys("eg", 5)),
        g(3),
        outcome(f),
        outcome(g, a=1, c=2),
    )


def closures(x):
    def counter():
        total = 0

        def add(v):
            nonlocal total
            total = total + v
            return total

        return add

    add, late = counter(), [lambda: i for i in range(3)]  # noqa: B023
    return add(x), add(STATE.k), [f() for f in late]


def recursion(x, depth=400):
    return (
        x if depth == 0 else recursion(x, depth - 1) if depth % 100 else recursion(x + 1, depth - 1)
    )


def loops(x):
    for i, (name, v) in enumerate(zip(STATE.names, reversed(x), strict=False)):
        if name == "a":
            continue
        x = x + v * i
    else:
        x = x * 2
    n = 0
    while True:
        if (n := n + 1) > STATE.k:
            break
    return x, 0 < n < 5, n and not STATE.pair, STATE.names or None, n if n in STATE.pair else -n


def generators(x):
    def inner():
        try:
            got = yield x * 1
            yield got
        except KeyError:
            yield -1
        finally:
            closed.append(True)
        return 7

    def outer():
        yield (yield from inner())

    closed, a, b, c = [], outer(), outer(), inner()
    found = [
        next(a),
        a.send(STATE.k),
        next(a),
        next(a, None),
        next(b),
        b.throw(KeyError()),
        next(c),
    ]
    c.close()
    return found, closed, list(itertools.islice(itertools.accumulate(x), 2))


def matching(x):
    found = []
    for value in Vector(x, 1), [x, 2, 3], STATE.table, STATE.pair, x, STATE.k, "s", None:
        match value:
            case Vector(u, v=1):
                found.append(u * 2)
            case [_, int(), *rest]:
                found.append(rest)
            case {"a": a, **others}:
                found.append((a, others))
            case np.ndarray(ndim=1):
                found.append("vector")
            case float(k) | str(k):
                found.append(k)
            case _:
                found.append(0)
    return found


def exceptions(x):
    found = []
    for k in range(5):
        try:
            try:
                with contextlib.suppress(ZeroDivisionError):
                    found.append(1 / k)
                if k == 1:
                    raise Failure(STATE.k)
                assert k != 2, "two"
                found.append(STATE.table["a" * (k - 2) or "b"])
            except KeyError as error:
                raise ValueError("wrapped") from error
            finally:
                found.append("finally")
        except Failure as error:
            found.append((error.code, str(error)))
        except (AssertionError, ValueError) as error:
            found.append((type(error).__name__, repr(error.__cause__), sys.exception() is error))
        else:
            found.append(x * k)
    return found


def unbound(x):
    y = x
    del y
    return outcome(lambda: y), outcome(lambda: missing), outcome(lambda: [1, 2].pop(5))  # noqa: F821


def objects(x):
    total = sum([Vector.of(x), Vector(x, 1.0)])
    u, v = total
    frozen = outcome(setattr, total, "u", 0)
    pair = Pair(x)._replace(second=2.0)
    found = (
        Attributes(a=x).a * 1,
        pair.total(),
        pair._asdict(),
        dataclasses.asdict(Vector(1, x * 2)),
    )
    return (
        total,
        u,
        v,
        len(total),
        Vector.half(x),
        frozen,
        found,
        Vector(1) == Vector(1),
        outcome(Shape),
    )


def classes(x):
    class Square(Shape):
        sides = STATE.k * 2

        def __init__(self, side):
            super().__init__()
            self.side = side

        @property
        def size(self):
            return self.side * self.sides

        def area(self):
            return self.side**2

    @dataclasses.dataclass
    class Local:
        a: float
        b: float = 1.0

    Named = collections.namedtuple("Named", "p q")
    return Square(x).area(), Square(x).size, Local(x).a * Local(2).b, Named(x, 1).p * 2


def functional(x):
    @functools.wraps(np.exp)
    def wrapped(v):
        return v + 1

    rows = sorted([(2, x), (1, -x)], key=operator.itemgetter(0))
    total = functools.reduce(operator.add, map(np.square, (row for _, row in rows)))
    best = max([Box(k=1), STATE], key=operator.attrgetter("k")).k
    return (
        total,
        best,
        wrapped(x),
        wrapped.__name__,
        any(n == "b" for n in STATE.names),
        min(STATE.pair),
    )


def exact_numbers(x):
    total = fractions.Fraction(0)
    for k in range(1, 12):
        total += fractions.Fraction(1, k)
    return x * float(total), total > 3, [total] == total


def text(x):
    from math import tau

    name = "-".join(n.upper() for n in STATE.names)
    return (
        f"{name!r:>8} {STATE.k:.{len(x)}f} {tau:.1f}",
        "{k}".format(**vars(STATE)),
        eval("x * 2"),
        sorted(locals()),
    )


@pytest.mark.parametrize(
    "function",
    [
        *(comprehensions, unpacking, calling, closures, recursion, loops, generators, matching),
        *(exceptions, unbound, objects, classes, functional, exact_numbers, text),
    ],
)
@like_plain
def test_python_means_what_it_means(jit, function):
    f = jit(function)
    for STATE.k in 2.0, 3.0:
        yield f(X)


def catching(attempt, kind):
    def function(x, k):
        try:
            return attempt(x, k)
        except kind:
            return np.zeros(3)

    return function


@pytest.mark.parametrize(
    ("attempt", "kind"),
    [
        (lambda x, k: x * (1 / k), ZeroDivisionError),
        (lambda x, k: x * (2 // STATE.k), ArithmeticError),
        (lambda x, k: x.reshape(int(k) + 1), ValueError),
        (lambda x, k: x + np.ones(int(k) + 1), Exception),
        (lambda x, k: x.sum(int(k)), np.exceptions.AxisError),
        (lambda x, k: x & 1 if k else x * 2, TypeError),
        (lambda x, k: x.missing if k else len(x[0]), (AttributeError, TypeError)),
        (lambda x, k: x * np.linalg.inv(np.eye(3) * STATE.k)[0], np.linalg.LinAlgError),
    ],
)
@like_plain
def test_an_error_that_numpy_would_raise_too_is_caught(jit, attempt, kind):
    f = jit(catching(attempt, kind))
    for STATE.k in 2.0, 0.0, 2.0, 1.0:
        yield f(X, STATE.k)


def bare(x, k):
    try:
        return np.poly(x)
    except KeyError:
        return None
    except:  # noqa: E722
        return None


def suppressing(x, k):
    with contextlib.suppress(Exception):
        return np.poly(x)


@pytest.mark.parametrize(
    "function",
    [
        catching(lambda x, k: np.roots(x), Exception),
        catching(lambda x, k: x.astype(np.longdouble), BaseException),
        catching(lambda x, k: x.astype(object), TypeError),
        catching(lambda x, k: x.ctypes, AttributeError),
        catching(lambda x, k: [1, 2][int(x[0])], Exception),
        catching(lambda x, k: x[x.astype(int)], IndexError),
        catching(lambda x, k: np.take(x, x.astype(int)), Exception),
        lambda x, k: getattr(x, "strides", None),
        bare,
        suppressing,
    ],
)
def test_a_refusal_is_never_caught(function):
    with pytest.raises(opc.Error, match=r"test_language\.py:\d+"):
        opc.jit(function)(X, 1.0)


def test_a_clause_for_other_errors_allows_an_index_array():
    assert_same(opc.jit(catching(lambda x, k: x[k], KeyError))(X, np.array([2, 0])), X[[2, 0]])


def test_a_traceback_has_the_users_frames():
    def inner(x):
        raise Failure(3)

    with pytest.raises(Failure) as caught:
        opc.jit(lambda x: inner(x))(X)
    frames = traceback.extract_tb(caught.value.__traceback__)[-2:]
    assert [frame.line for frame in frames] == [
        "opc.jit(lambda x: inner(x))(X)",
        "raise Failure(3)",
    ]


def test_no_source_text_is_needed(tmp_path, monkeypatch):
    source = "w = [2.0]\ndef f(x):\n    return x * w[0]\n"
    (file := tmp_path / "edited.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "edited", raising=False)
    module = importlib.import_module("edited")
    file.write_text(source.replace("*", "-"))
    exec(source, scope := {})
    for names in vars(module), scope:
        f = opc.jit(names["f"])
        for names["w"][0] in 2.0, 3.0:
            assert_same(f(X), X * names["w"][0])
    code = "import opc; k = 1.; f = opc.jit(lambda x: x * k); f(2.); k = 3.; print(f(2.))"
    assert python(code).stdout == "6.0\n"


def test_each_unpickling_has_its_own_state_and_they_share_programs():
    state = {"total": np.zeros(3)}

    @opc.jit
    def accumulate(x):
        state["total"] = state["total"] + x
        return state["total"]

    first, second = (pickle.loads(pickle.dumps(accumulate)) for _ in range(2))
    assert_same([first(X), first(X), second(X)], [X, X * 2, X])
    assert first.programs[0]._executable is second.programs[0]._executable


def test_an_unknown_python_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(bytecode, "_VERSION", (3, 99))
    with pytest.raises(opc.TraceError, match=r"3\.11 to 3\.14, and this is Python 3\.99"):
        opc.jit(lambda x: x - 99)(X)


def test_a_deque_takes_its_length_from_an_argument():
    jitted = opc.jit(lambda x, length: sum(collections.deque([x, 2 * x, 4 * x], maxlen=length)))
    assert_same([jitted(X, 1), jitted(X, 2)], [4 * X, 6 * X])
