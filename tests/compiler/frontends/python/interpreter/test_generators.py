"""Draws that the program makes: in a loop or a branch, or with traced parameters."""

import copy
import threading

import numpy as np
import pytest
from numpy.random import PCG64, Generator, default_rng

import opc
from opc.dialects import text
from opc.dialects.evaluate import evaluate
from opc.runtime.routines import generators
from support import assert_same


def assert_plain(function, *args, kind=PCG64, calls=2, is_compiled=True, **options):
    """The results, their types and the states are the plain function's, call after call."""
    jitted, outcomes = opc.jit(function, **options), []
    for each in (jitted, function):
        rng, given = Generator(kind(5)), copy.deepcopy(args)
        results = [outcome(each, rng, *given) for _ in range(calls)]
        outcomes.append([results, given, rng.bit_generator.state])
    np.testing.assert_equal(*outcomes)
    assert types(outcomes[0][0]) == types(outcomes[1][0])
    if is_compiled is not None:
        explained = jitted.programs[0].explain()
        assert ("generators.in_" in explained and "unrolls" not in explained) == is_compiled, (
            explained
        )
    return jitted


def outcome(function, *args):
    try:
        return function(*args)
    except (ValueError, IndexError) as error:
        if isinstance(error, opc.TraceError):
            raise
        return "IndexError" if isinstance(error, IndexError) else "ValueError"


def types(x):
    if isinstance(x, list | tuple):
        return list(map(types, x))
    return type(x), getattr(x, "dtype", None), np.shape(x)


def test_a_long_loop_of_scalar_draws_is_one_kernel():
    def metropolis(rng, spins, steps):
        flips = 0
        for _ in range(steps):
            i = rng.integers(len(spins))
            if spins[i] == spins[i - 1] or rng.random() < 0.3:
                spins[i] = -spins[i] + rng.poisson(0.5)
                flips += 1
        return flips

    (program,) = assert_plain(metropolis, np.ones(9, int), 5000).programs
    assert "compiled in kernel" in program.explain()


def every_stream(rng, x):
    """Whole draws, halves of one, and normals by the block, some of which fall in the tail."""
    for _ in range(20):
        x += rng.normal(x[0], 2.0, x.shape) * rng.random(x.shape) + rng.random(dtype=np.float32)
        x[1] = rng.integers(1000) + rng.standard_normal() + rng.dirichlet([1.0, 2])[0]


@pytest.mark.parametrize(
    "kind",
    [pytest.param(x, marks=[pytest.mark.full] * (x is not PCG64)) for x in generators.kinds()],
)
def test_each_bit_generator_has_numpys_stream(kind):
    assert_plain(every_stream, np.zeros(3001), kind=kind)


@pytest.mark.parametrize("kind", generators.kinds())
def test_a_state_steps_as_numpys_does(kind):
    own, twin, words = kind(1), Generator(kind(1)), generators.new_state(kind)
    for number, dtype in ((0, "f8"), (1, "f4"), (0, "f8")):
        loan, found = generators.Loan(own, words), np.empty(701, dtype)
        generators.in_python(
            words, words, found, list(generators.kinds()).index(kind), number, True
        )
        loan.give_back()
        assert_same(found, twin.random(701, dtype))
    np.testing.assert_equal(own.state, twin.bit_generator.state)


METHODS = """
    random(3, np.float32); standard_normal((2, 0)); standard_normal(3, np.float32); random(())
    standard_exponential(); standard_exponential(3, np.float32); standard_gamma(v)
    standard_gamma(k, 2, np.float32); normal(v, k); normal(size=(2, 3), loc=v); uniform(-k, v)
    uniform(); exponential(v); gamma(v, k, (2, 3)); beta(v, 2); chisquare(k); f(v, 3); gumbel(v, k)
    laplace(); logistic(v); lognormal(sigma=v); noncentral_chisquare(v, 2); noncentral_f(3, v, k)
    pareto(v); power(k); rayleigh(v); standard_cauchy(2); standard_t(v); vonmises(v, k); wald(v, k)
    weibull(k); triangular(-k, 0, v); binomial(40 * n, 0.3); binomial(9, v / 4); geometric(v / 4)
    logseries(0.5, 2); poisson(30 * v); poisson(); zipf(1 + v); hypergeometric(n, 5, 3)
    negative_binomial(k, 0.5); integers(n); integers(-n, 2**62, 3); integers(2**64, dtype=np.uint64)
    integers(1, n, endpoint=True); integers(n, size=3, dtype=np.uint8); integers(9, dtype=int)
    integers(0, 2**32, 3, np.uint32); integers(-5, 5, dtype=np.int32); integers(0, 0, 0)
    choice(7); choice(v); choice([1, 5, 9], (2, 2)); choice(3, p=v / 4); choice(v, 4, p=v / 4)
    choice(9, 4, replace=False); choice(v, 2, False, v / 4); choice(v[:, None] * v, 2, axis=1)
    permutation(6); permutation(v); permutation(v[:, None] + v, 1); multinomial(9, v / 4, 2)
    dirichlet(v); multivariate_normal(v, np.eye(3), 2)
"""
CALLS = [f"rng.{call.strip()}" for line in METHODS.split("\n") for call in line.split(";") if call]
ARGUMENTS = np.array([0.5, 1.0, 2.5]), 1.5, np.array([4, 7, 9])


def all_methods(calls):
    scope = {"np": np}
    exec(f"def f(rng, v, k, n):\n rng.normal(v)\n return [{', '.join(calls)}]", scope)
    return scope["f"]


@pytest.mark.full
def test_every_method_gives_numpys_draws():
    assert_plain(all_methods(CALLS), *ARGUMENTS)


def test_some_methods_give_numpys_draws():
    assert_plain(all_methods(CALLS[::12]), *ARGUMENTS, calls=1)


def test_the_graph_of_draws_parses_and_has_a_meaning():
    f = opc.jit(lambda rng, x: rng.laplace(x))
    found, words = f(default_rng(1), x := np.arange(3.0)), generators.new_state(PCG64)
    generators.Loan(PCG64(1), words).cancel()
    assert_same(evaluate(text.parse(f.programs[0].ir()), x, words)[0], found)


@pytest.mark.full
def test_arrays_are_filled_and_shuffled_in_place():
    def f(rng, x, order):
        for _ in range(30):
            rng.standard_normal(out=x[1])
            rng.shuffle(order)
            rng.shuffle(x, axis=1)

    assert_plain(f, np.zeros((2, 5)), np.arange(7))


def test_a_while_loop_may_end_by_a_draw_and_collect_them():
    def f(rng, p):
        found = []
        while rng.random() > p:
            found.append(rng.exponential(2))
        return np.array(found), rng.random()

    assert len(assert_plain(f, 0.05, calls=4).programs) == 1


def test_each_step_draws_once_for_all_the_columns_of_a_recurrence():
    def f(rng, x):
        for _ in range(20):
            x = np.where(rng.random(x.shape) < 0.5, x, x + 1)
        return x

    assert_plain(f, np.ones((30, 20)))


@pytest.mark.full
def test_draws_may_size_other_draws():
    def f(rng):
        total = 0
        for i in range(40):
            total += rng.integers(0, 9, rng.poisson(3)).sum() + rng.integers(5, size=i).sum()
            rng.random()
        return total

    assert_plain(f)


@pytest.mark.parametrize("extra", [0, pytest.param(1, marks=pytest.mark.full)])
def test_an_empty_draw_needs_no_range_and_an_empty_shuffle_draws_nothing(extra):
    def f(rng, x, extra):
        total = 0.0
        for i in range(40):
            group = x[0, : i % 3]
            total += rng.integers(len(group), size=len(group)).sum()
            total += rng.choice(group, len(group) + extra * (i > 20)).sum()
            rng.shuffle(x[:, : i % 2])
        return total

    assert_plain(f, np.arange(15.0).reshape(5, 3), extra)


def test_a_branch_that_is_not_taken_draws_nothing():
    def f(rng, x):
        first = rng.random()
        x[0] = -x[0]
        return x + rng.normal(size=3) if x[0] > 0 else x * first

    assert_plain(f, np.ones(3))


class Walker:
    def __init__(self, rng):
        self.rng, self.place = rng, np.zeros(3)

    def walk(self, steps):
        for _ in range(steps):
            self.place += self.rng.normal(size=3)


@pytest.mark.full
def test_it_may_be_an_attribute_or_be_made_inside():
    def f(rng, seed):
        source = PCG64(7)
        a, b, c = Walker(rng), Walker(Generator(source)), Walker(default_rng(seed))
        a.walk(40), b.walk(50), c.walk(60)
        return a.place, b.place, c.place, source.state

    assert_plain(f, 3)


@pytest.mark.full
def test_two_generators_that_come_to_share_a_state_are_told_apart():
    def f(a, b):
        total = 0.0
        for _ in range(50):
            total = total / 2 + a.random() - b.normal()
        return total

    jitted = opc.jit(f)
    for make in (lambda: (PCG64(1), PCG64(2)), lambda: [PCG64(1)] * 2):
        assert jitted(*map(Generator, make())) == f(*map(Generator, make()))


def failing(rng, scales, kind):
    total = 0.0
    for i in range(len(scales)):
        total += rng.random()
        total += rng.normal(0, scales[i])
        if total > 9:
            raise IndexError
    return total


@pytest.mark.parametrize("last", [-1.0, 1.0])
def test_an_error_leaves_the_state_where_the_plain_function_does(last):
    assert_plain(failing, np.array([1.0] * 9 + [last] + [0.0] * 40), None)


@pytest.mark.full
def test_a_call_that_is_run_again_for_its_writes_draws_once():
    def f(rng, log, x):
        for i in range(100):
            log.append(rng.random())
            x[i] = 0

    assert_plain(f, [], np.ones(20), is_compiled=None)


@pytest.mark.parametrize(
    "call",
    ["normal(v, -1.0)", "integers(n, 5)", "poisson(-v)", "choice(3, p=v)", "uniform(v, 1)"],
)
@pytest.mark.full
def test_bad_parameters_raise_numpys_class_and_draw_nothing(call):
    assert_plain(all_methods([f"rng.{call}"]), *ARGUMENTS, calls=1, is_compiled=None)


def names(rng, x):
    for _ in range(12):
        x = x + rng.normal(size=3)
    return x, ["a", "b", "c"][rng.integers(3)], str(rng.choice(["d", "e"]))


def rewinding(rng, x):
    saved = rng.bit_generator.state
    for _ in range(12):
        x = x + rng.random()
    rng.bit_generator.state = saved
    return x + rng.random()


def other_methods(rng, x):
    for _ in range(12):
        x = x + rng.random() + rng.bytes(1)[0]
    return x


@pytest.mark.parametrize("function", [names, rewinding, other_methods])
def test_draws_that_python_needs_are_left_to_it(function):
    assert_plain(function, np.zeros(3), calls=1, is_compiled=False)


def test_a_large_normal_draw_is_the_programs_unless_python_needs_it():
    assert_plain(lambda rng, x: x + rng.normal(size=x.shape), np.zeros(5000))
    needs = lambda rng, x: x[: len(rng.normal(size=5000).tolist())] + 1  # noqa: E731
    assert_plain(needs, np.zeros(3), is_compiled=False)


def test_gradients_see_the_forward_draws():
    def loss(x, rng):
        y = x
        for _ in range(20):
            y = y * rng.uniform(0.5, 1.5, 3) + rng.normal(x, 0.1)
        return y.sum()

    x, rng, twin = np.ones(3), default_rng(0), default_rng(0)
    slopes = [loss(x + step, default_rng(0)) - loss(x, default_rng(0)) for step in np.eye(3)]
    value, pullback = opc.vjp(lambda x: loss(x, rng), x)
    assert np.isclose(value, loss(x, twin)) and rng.random() == twin.random()
    np.testing.assert_allclose(pullback(1.0)[0], slopes)
    assert rng.random() == twin.random()
    inside = opc.jit(lambda seed: pullback(seed)[0])
    np.testing.assert_allclose(inside(1.0), slopes)


@pytest.mark.full
def test_a_pullback_compiles_a_loop_whose_first_iteration_is_peeled():
    def loss(x):
        y = x
        for _ in range(100_000):
            y = y * np.float64(rng.uniform(0.999, 1.001))
        return y

    rng = default_rng(0)
    value, pullback = opc.vjp(loss, np.float32(2))
    assert np.isclose(pullback(1.0)[0], value / 2)


@pytest.mark.full
def test_threads_that_share_a_generator_never_repeat_a_draw():
    @opc.jit
    def draw(rng):
        return np.array([rng.random() for _ in range(20_000)])

    rng, found = default_rng(0), [draw(default_rng(0))[:0]]
    threads = [
        threading.Thread(target=lambda: found.extend(draw(rng) for _ in range(20))) for _ in "ab"
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(np.sort(np.concatenate(found)), np.sort(default_rng(0).random(800_000)))


@pytest.mark.full
def test_a_gpu_is_sent_its_draws():
    def f(rng, x):
        for _ in range(10):
            x = rng.normal(x, 0.5) + rng.random()
        return x

    assert_plain(f, np.zeros(3), calls=1, is_compiled=False, target="gpu-sim:32")


def test_a_program_refuses_draws_in_a_loop():
    rng = default_rng(0)
    with pytest.raises(opc.TraceError, match=r"calls rng\.random"):
        opc.compile(lambda x: sum(x * rng.random() for _ in range(20)), "f64[3]")
