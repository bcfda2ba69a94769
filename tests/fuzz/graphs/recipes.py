"""What Hypothesis draws and shrinks: the few choices from which a graph follows."""

import contextlib
from typing import NamedTuple
from unittest import mock

import hypothesis
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers

from fuzz.graphs.rules import RULES
from opc.runtime.types import dtypes
from support.arrays import LAYOUTS, SIZES

LONG = (16, 40, 64, 100, 257, 512, 520, 1031, 2048, 9000, 40_000)

BATCH = 8
"""The graphs in one compilation."""


class Step(NamedTuple):
    rule: str
    back: int = 0
    """How many values ago its operand was made."""
    seed: int = 0


class Recipe(NamedTuple):
    steps: tuple[Step, ...]
    shape: tuple[int, ...]
    dtypes: tuple[str, ...]
    layout: str
    is_symbolic: bool
    updates: bool
    seed: int

    @property
    def needs_numpy(self):
        return any(RULES[step.rule].needs_numpy for step in self.steps)


def _recipes(sizes, names, least=1, most=(3, 4, 4, 4, 5, 5, 12), *, may_need_numpy=True):
    def tuples(items, least, most):
        return st.lists(items, min_size=least, max_size=most).map(tuple)

    seeds = st.integers(0, 9999)
    allowed = {name: rule for name, rule in RULES.items() if may_need_numpy or not rule.needs_numpy}
    rules = st.sampled_from([name for name, rule in allowed.items() for _ in range(rule.weight)])
    steps = st.builds(Step, rules, st.sampled_from([0, 0, 0, 0, 0, 0, 1, 1, 3]), seeds)
    return st.builds(
        Recipe,
        steps=st.sampled_from(most).flatmap(lambda n: tuples(steps, least, n)),
        shape=st.sampled_from([1, 1, 0, 2, 2, 2, 2, 2, 3, 3, 4, 3]).flatmap(
            lambda rank: tuples(st.sampled_from(sizes), rank, rank)
        ),
        dtypes=tuples(st.sampled_from(names), 1, 3),
        layout=st.sampled_from(LAYOUTS),
        is_symbolic=st.sampled_from([False, False, True]),
        updates=st.sampled_from([False] * 5 + [True]),
        seed=seeds,
    )


_EVERY_DTYPE = ("float32",) * 4 + ("float64", *(str(dtype) for dtype in dtypes.ALL))
_WITHOUT_HALVES = tuple(name for name in _EVERY_DTYPE if "float16" not in name)
_SHORT = (*SIZES[1:] * 2, 0)

ANY = _recipes((*_SHORT * 2, *LONG), _EVERY_DTYPE)
MANY_STEPS = _recipes((*_SHORT * 2, *LONG), _EVERY_DTYPE, 12, [30])
SHORT_AND_WIDE = _recipes(_SHORT, _WITHOUT_HALVES, may_need_numpy=False)
"""With no long axes, no 16-bit floats, and nothing that needs NumPy."""


def _explore(seed, strategy, test):
    # Hypothesis starts with the simplest example, and past ten it makes variations of earlier ones.
    settings = hypothesis.settings(
        max_examples=BATCH + 1,
        phases=("generate", "shrink"),
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity="quiet",
    )
    # It would mix in the constants of the modules that happen to be loaded, whatever the seed.
    with mock.patch.object(providers, "_get_local_constants", providers.Constants):
        hypothesis.seed(seed)(settings(hypothesis.given(strategy)(lambda recipe: test(recipe))))()


def draw(seed, strategy=ANY):
    """One batch."""
    found = []
    _explore(seed, strategy, found.append)
    return found[1:]


class _Fails(Exception):
    pass


def shrink(seed, culprit, fails, attempts, strategy=ANY):
    """The simplest recipe that `fails`, starting from one of those that the seed draws."""
    verdicts, smallest = {}, culprit

    def test(recipe):
        nonlocal smallest
        if recipe not in verdicts and (verdicts or recipe == culprit):
            verdicts[recipe] = not verdicts or (len(verdicts) <= attempts and fails(recipe))
        if verdicts.get(recipe):
            smallest = recipe  # Hypothesis ends by running its best example again.
            raise _Fails

    with contextlib.suppress(_Fails):
        _explore(seed, strategy, test)
    return smallest
