"""The size algebra and its prover, against Python's own integers."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st
from xdsl.context import Context
from xdsl.parser import Parser

from opc.dialects.attributes import parse_expr
from opc.dialects.expr import Expr, apply, at_least, equal
from opc.dialects.facts import Facts

n, m, k, i, j = map(Expr.of, "nmkij")
FUNCTIONS = {"//": lambda a, b: a // b if b else 0, "min": min, "max": max}
OPERATORS = {"+": lambda a, b: a + b, "-": lambda a, b: a - b, "*": lambda a, b: a * b}
trees = st.recursive(
    st.sampled_from("nmkij") | st.integers(-3, 6),
    lambda inner: st.tuples(st.sampled_from([*FUNCTIONS, *OPERATORS, "+", "-"]), inner, inner),
    max_leaves=7,
)
repeatable = settings(max_examples=400, derandomize=True, deadline=None, database=None)


def build(tree):
    if not isinstance(tree, tuple):
        return Expr.of(tree)
    name, a, b = tree[0], build(tree[1]), build(tree[2])
    return (
        OPERATORS[name](a, b) if name in OPERATORS else apply(name.replace("//", "floordiv"), a, b)
    )


def value(tree, point):
    if not isinstance(tree, tuple):
        return point.get(tree, tree)
    return (FUNCTIONS | OPERATORS)[tree[0]](value(tree[1], point), value(tree[2], point))


def points(outer, inner):
    """n and m are sizes, k may be negative, and i and j count up to the given extents."""
    for sizes in itertools.product((0, 1, 2, 5), (0, 1, 3), (-4, -1, 0, 2)):
        point = dict(zip("nmk", sizes, strict=True))
        for a, b in itertools.product(range(outer.evaluate(point)), range(inner.evaluate(point))):
            yield point | {"i": a, "j": b}


@repeatable
@given(trees)
def test_an_expression_keeps_its_value_and_its_text_parses_back(tree):
    expr = build(tree)
    assert all(expr.evaluate(point) == value(tree, point) for point in points(n, Expr.of(2)))
    assert parse_expr(Parser(Context(), str(expr))) == expr


@repeatable
@given(
    trees,
    st.sampled_from([n, n * m, apply("max", n - 2, Expr.of(0))]),
    st.sampled_from([m, Expr.of(3), k]),
)
def test_what_is_proved_is_true_and_simplifying_changes_no_value(tree, outer, inner):
    expr, facts = build(tree), Facts(signed="k").inside({"i": outer, "j": inner})
    simpler, at_least_zero, is_zero = (
        facts.simplify(expr),
        facts.decide(at_least(expr, 0)),
        facts.decide(equal(expr, 0)),
    )
    for point in points(outer, inner):
        actual = value(tree, point)
        assert simpler.evaluate(point) == actual
        assert at_least_zero in (None, actual >= 0) and is_zero in (None, actual == 0)


def test_a_quotient_and_its_remainder_cancel():
    assert (i // m) * m * 4 + (i % m) * 4 == 4 * i


def test_ranges_remove_the_divisions_of_a_reshape():
    facts = Facts().inside({"i": n, "j": m})
    assert (facts.floordiv(i * m + j, m), facts.mod(i * m + j, m)) == (i, j)
    assert facts.floordiv(n * m - 1 - i * m - j, m) == n - 1 - i


def test_clamps_collapse():
    facts = Facts()
    assert facts.maximum(facts.maximum(n - 1, 0) - 1, 0) == facts.maximum(n - 2, 0)
    assert facts.minimum(n // 2, n) == n // 2
    assert facts.decide(at_least(n, m)) is None
    assert facts.given(at_least(n, m + 1)).decide(equal(n, m)) is False


def test_only_the_strongest_of_a_sizes_bounds_is_kept():
    facts = Facts(known=[n - 2, n - m, n - 9, 20 - n, n - 5, 30 - n, n])
    assert facts.known == (n - 9, n - m, 20 - n)
    assert facts.decide(at_least(n, 5)) and facts.decide(at_least(25, n))
