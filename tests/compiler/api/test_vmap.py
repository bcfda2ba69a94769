"""`opc.vmap` gives what a Python loop over the batch does."""

import dataclasses
import functools
import operator
import pickle

import cloudpickle
import numpy as np
import pytest

import opc
from opc.dialects.evaluate import evaluate
from opc.runtime import tree
from support import assert_same, transforms
from support.exported import Library
from support.transforms import (
    FUNCTIONS,
    arguments,
    assert_close,
    evaluated,
    floats,
    graph_of,
    ir_of,
    looped,
    scalar,
)

MIXTURES = [(0, 0, 0), (None, 0, None), (0, None, None), (None, None, 0)]


def batch(in_axes, size=3):
    pairs = zip(arguments(size), arguments(seed=1), in_axes, strict=True)
    return [one if axis is None else np.moveaxis(many, 0, axis) for many, one, axis in pairs]


def specs(in_axes):
    """With a symbolic batch."""
    shapes = ("f64", "4,6"), ("f64", "6"), ("i64", "3")
    return [f"{t}[{'n,' * (k == 0)}{s}]" for (t, s), k in zip(shapes, in_axes, strict=True)]


@functools.cache
def one_by_one(function):
    """The evaluator's, since outside a trace opc's own functions would each be compiled."""
    graph = graph_of(function, *arguments())
    return lambda *args: evaluate(graph, *args)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    "in_axes", [MIXTURES[0], *(pytest.param(x, marks=pytest.mark.full) for x in MIXTURES[1:])]
)
def test_each_kind_of_operation_is_mapped(function, in_axes):
    args = batch(in_axes)
    found = evaluated(opc.vmap(function, in_axes), *args, specs=specs(in_axes))
    assert_close(found, looped(one_by_one(function), in_axes, *args))


@pytest.mark.full
@pytest.mark.parametrize("function", FUNCTIONS)
def test_it_commutes_with_grad_and_with_itself(function):
    loss, in_axes = scalar(function), (None, 0, 0)
    args = batch(in_axes)
    gradient = opc.grad(loss, (0, 1))
    each = looped(one_by_one(gradient), in_axes, *args)
    assert_close(evaluated(opc.vmap(gradient, in_axes), *args), each)
    total = opc.grad(lambda *args: opc.vmap(loss, in_axes)(*args).sum(), (0, 1))
    assert_close(evaluated(total, *args), [each[0].sum(0), each[1]])
    args[0], inner = floats(4, 2, 6), opc.vmap(function, in_axes)
    wanted = looped(lambda *x: looped(one_by_one(function), in_axes, *x), (1, None, None), *args)
    assert_close(evaluated(opc.vmap(inner, (1, None, None)), *args), wanted)


@pytest.mark.every_target
@pytest.mark.parametrize(
    "names",
    [
        "matmuls counts",
        pytest.param("elementwise views reductions gathers updates parts", marks=pytest.mark.full),
        pytest.param("recurrence lookups in_place branches masks", marks=pytest.mark.full),
    ],
)
def test_compiled_programs_take_any_batch(names):
    functions = [getattr(transforms, name) for name in names.split()]

    def function(*args):
        return [each(*args) for each in functions]

    program = opc.compile(opc.vmap(function), *specs((0, 0, 0)))
    for size in (1, 37):
        args = batch((0, 0, 0), size)
        found = [x for _, x in tree.leaves(program(*args))]
        assert_close(found, looped(function, (0, 0, 0), *args))
    assert all(len(x) == 0 for _, x in tree.leaves(program(*batch((0, 0, 0), 0))))


@pytest.mark.full
def test_it_is_saved_exported_and_pickled(tmp_path):
    mapped, args = opc.vmap(transforms.branches), batch((0, 0, 0))
    (wanted,) = looped(transforms.branches, (0, 0, 0), *args)
    opc.compile(mapped, *specs((0, 0, 0))).save(tmp_path / "mapped.opc")
    assert_close(opc.load(tmp_path / "mapped.opc")(*args), wanted)
    assert_close(Library.of(mapped, *specs((0, 0, 0)), out=tmp_path)(*args), wanted)
    assert_close(pickle.loads(cloudpickle.dumps(mapped))(*args), wanted)


@dataclasses.dataclass
class Layer:
    w: object
    b: object


def test_axes_nest_like_arguments_and_results():
    def function(layer, pair, mode, *, shift):
        y = layer.w @ pair["x"] + layer.b + shift
        return {"y": y if mode == "plain" else -y, "norm": layer.b @ layer.b}, None, pair["k"], 7

    w, b, x, shift = floats(2, 3, 5), floats(2), floats(3, 5, seed=1), floats(5)
    in_axes, out_axes = (
        [Layer(-1, None), {"k": None, "x": 1}, None],
        ({"y": 1, "norm": None}, 0, 0, 0),
    )
    mapped = opc.vmap(function, in_axes, out_axes)
    found, nothing, k, seven = mapped(Layer(w, b), {"x": x, "k": 2.0}, "plain", shift=shift)
    assert_close(found, {"y": np.einsum("ijn,jn->in", w, x) + b[:, None] + shift, "norm": b @ b})
    assert_same([k, seven], [np.full(5, 2.0), np.full(5, 7)])
    assert nothing is None and opc.vmap(function, in_axes, out_axes) is mapped


def test_axis_size_gives_a_batch_that_no_argument_has():
    def function(x):
        return opc.vmap(lambda: x * 2, axis_size=x.shape[0])()

    assert_close(evaluated(function, x := floats(3), specs=["f64[n]"]), [np.tile(x * 2, (3, 1))])


def test_options_are_in_jaxs_order():
    x = floats(3)
    assert_close(evaluated(opc.vmap(np.sin, None, 1, "batch", np.array(2)), x), [np.sin([x, x]).T])


def test_a_matmul_stays_one_matmul_and_shared_work_is_done_once():
    def layer(w, x):
        return np.exp(w) @ x

    pairs = opc.vmap(opc.vmap(np.dot, (None, 0)), (0, None))
    assert ": f64[1, 1, m, n]" in ir_of(pairs, "f64[m,8]", "f64[n,8]").partition("matmul")[2][:40]
    text = ir_of(opc.vmap(layer, (None, 0)), "f64[5,8]", "f64[n,8]")
    assert ": f64[1, n, 5]" in text.partition("matmul")[2][:40]
    assert ": f64[5, 8]" in text.partition("exp")[2][:30]


def test_a_shared_matrix_is_factorised_once():
    mapped, a, b = opc.vmap(np.linalg.solve, (None, 0)), floats(2, 3, 3), floats(5, 3, 4)
    assert ": f64[2, 3, 20]" in ir_of(mapped, a, b).partition("graph.solve")[2][:40]
    assert_close(evaluated(mapped, a, b), looped(np.linalg.solve, (None, 0), a, b))


def test_a_loop_holds_the_batch_unless_its_members_take_different_paths():
    def loops(function):
        text = ir_of(opc.vmap(function, (None, 0, 0)), *specs((None, 0, 0)))
        return ["member" in line[:12] for line in text.split("graph.for")[1:]]

    assert loops(transforms.recurrence) == [False]
    assert loops(transforms.lookups) == [False, True]
    assert loops(transforms.in_place) == [True, False]
    assert loops(transforms.named) == []


def test_it_works_inside_a_compiled_loop_and_a_branch():
    def function(a, v, vmap):
        for i in range(len(v) + 9):
            if v[0] > -1:
                a = vmap(lambda row, i=i: row * 0.5 + i if row[0] > 0 else row[::-1] + v)(a)
        return a

    def plain(f):
        return lambda a: np.stack(list(map(f, a)))

    a, v, _ = arguments()
    found = evaluated(lambda a, v: function(a, v, opc.vmap), a, v := abs(v))
    assert_close(found, [function(a, v, plain)])


def test_an_update_of_a_member_reaches_the_argument():
    def centre(column, out):
        column -= column.mean()
        out[1:] = column[:2]

    def function(a, apply):
        apply(a[1:], out := np.zeros((6, 3)))
        return out

    a, b = floats(4, 6), floats(4, 6)
    found = opc.jit(lambda a: function(a, opc.vmap(centre, (1, 0))))(a)
    wanted = function(b, lambda a, out: list(map(centre, a.T, out)))
    assert_close([found, a], [wanted, b])


def swaps(a, b, k):
    for _ in range(k):
        a, b = b, a
    a[0] += b[1]


def test_an_update_reaches_a_member_that_a_loop_has_swapped():
    (a, b), (c, d), k = floats(2, 3, 2), floats(2, 3, 2), np.array([0, 1, 2])
    opc.vmap(swaps)(a, b, k)
    list(map(swaps, c, d, k))
    assert_same([a, b], [c, d])


def test_a_result_may_be_a_view_for_only_some_members():
    def latest(a, k):
        a = a.copy()
        p, q = a[0], np.zeros(2)
        for _ in range(k):
            p, q = q, p
        p[0] += q[1] + 1
        return a, np.stack([p, q]), p

    a, k = floats(3, 2, 2), np.arange(3)
    assert_close(evaluated(opc.vmap(latest), a, k), looped(latest, (0, 0), a, k))


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[::-1]])
def test_no_member_misses_an_update_through_an_argument_that_overlaps(view):
    with pytest.raises(opc.TraceError, match=r"another name|overlap in memory"):
        opc.vmap(operator.iadd, (0, 1))(a := floats(3, 3), view(a))


def test_a_member_that_fails_raises():
    def function(row, k):
        if row[0] > 100:
            raise ValueError("too large")
        return row[k]

    mapped, a = opc.vmap(function), floats(3, 2)
    assert_same(mapped(a, np.array([0, 1, -1])), a[[0, 1, 2], [0, 1, 1]])
    with pytest.raises(IndexError):
        mapped(a, np.array([0, 2, 1]))
    with pytest.raises(ValueError, match="too large"):
        mapped(a + np.array([[0], [200], [0]]), np.array([0, 1, 1]))


def test_a_check_of_values_is_made_for_the_whole_batch():
    graph = graph_of(opc.vmap(lambda w: np.average(w, weights=w)), "f64[n,2]")
    assert "graph.for" not in [op.name for op in graph.walk()]
    assert_close(evaluate(graph, np.ones((3, 2))), [np.ones(3)])
    assert_close(evaluate(graph, np.ones((0, 2))), [np.ones(0)])
    with pytest.raises(ZeroDivisionError):
        evaluate(graph, np.array([[1.0, 1], [1, -1]]))


@opc.custom_vjp
def clipped(x, w):
    return x * w


clipped.defvjp(
    lambda x, w: (x * w, (x, w)),
    lambda saved, g: (np.clip(g * saved[1], -0.5, 0.5), np.clip(g * saved[0], -0.5, 0.5)),
)


def straight(x, w, k):
    return np.sin(clipped(x, w)).sum()


def ragged(x, w, k):
    total = clipped(x[0], w[0])
    for i in range(k):
        total += clipped(x[: i + 1], w[: i + 1]).sum() ** 2
    return total + clipped(x[:k].sum(), w[1]) ** 2


def repeated(x, w, k):
    for _ in range(10):
        x = opc.checkpoint(clipped)(np.tanh(x), w) * 3
    return x.sum()


@pytest.mark.parametrize("loss", [straight, ragged, pytest.param(repeated, marks=pytest.mark.full)])
def test_a_custom_rule_applies_to_each_member(loss):
    x, w, k, in_axes = floats(3, 4), floats(4), np.array([2, 0, 3]), (0, None, 0)
    graph = graph_of(opc.grad(loss, (0, 1)), x[0], w, k[0])
    to_x, to_w = looped(lambda *args: evaluate(graph, *args), in_axes, x, w, k)
    total = opc.grad(lambda *args: opc.vmap(loss, in_axes)(*args).sum(), (0, 1))
    assert_close(evaluated(total, x, w, k), [to_x, to_w.sum(0)])


def test_a_rule_may_read_a_mapped_value_that_its_function_does_not():
    limited = opc.custom_vjp(lambda most, x: x, (0,))
    limited.defvjp(lambda most, x: (x, None), lambda most, _, g: (np.minimum(g, most),))
    gradient = opc.grad(lambda x, most: opc.vmap(limited, (0, None))(most, x).sum())
    assert_close(evaluated(gradient, np.array(1.0), np.array([0.25, 3.0])), [1.25])


@pytest.mark.cpu_only
def test_an_external_kernel_gets_one_member_at_a_time():
    def kernel(x, out):
        out[...] = x - x.max()

    below_peak = opc.register_kernel("below_peak", np.float64, "cpu", kernel)
    a = floats(3, 4)
    assert_same(opc.vmap(below_peak)(a), a - a.max(1, keepdims=True))


RNG, SEEN = np.random.default_rng(0), []


def appends(x):
    items = []
    opc.vmap(lambda row: items.append(row))(x)


def counts(x):
    count = 0

    def member(row):
        nonlocal count
        count += 1

    opc.vmap(member)(x)


def adds(x, total):
    def member(row):
        total[0] += 1

    opc.vmap(member)(x)


def steps(x):
    numbers = iter([1, 2, 3])
    return opc.vmap(lambda row: row * next(numbers))(x)


def draws(x):
    rng = np.random.default_rng(0)
    return opc.vmap(lambda row: row + rng.normal())(x)


def draws_after_a_loop(x):
    for _ in range(50):
        x = x + RNG.normal()
    return opc.vmap(lambda row: row + RNG.normal())(x)


def overlaps(x):
    def member(row):
        row += x[0]

    opc.vmap(member)(x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (opc.vmap(lambda row: row + RNG.normal()), r"under vmap, calls RNG.normal\(\)"),
        (opc.vmap(lambda row: print(row)), "under vmap, calls print"),
        (opc.vmap(lambda row: SEEN.append(1)), "under vmap, .*SEEN"),
        (appends, "changes a variable, a container or an object"),
        (counts, "changes a variable, a container or an object"),
        (lambda x: adds(x, x[0] * 2), "not its own"),
        (lambda x: adds(x, np.zeros(2)), "not its own"),
        (lambda x: opc.vmap(swaps, (0, None, 0))(x * 2, x[0] * 2, x.argmax(1)), "not its own"),
        (steps, "takes an item from an iterator"),
        (draws, "under vmap, calls .*normal"),
        (draws_after_a_loop, "under vmap, "),
        (overlaps, "updates row, which it also reads by another name"),
    ],
)
def test_an_effect_is_refused_by_name(function, message):
    state = RNG.bit_generator.state
    with pytest.raises(opc.TraceError, match=message):
        opc.jit(function)(floats(3, 2))
    assert not SEEN and RNG.bit_generator.state == state


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: opc.vmap(np.add)(x, x.T), ValueError, "x1 has 3 and x2 2"),
        (lambda x: opc.vmap(np.add, (0,))(x, x), ValueError, "in_axes has 1 item"),
        (lambda x: opc.vmap(np.add)(x, 1.0), ValueError, "x2 has no axis to map"),
        (lambda x: opc.vmap(np.add, (0, 2))(x, x), ValueError, "axis 2 is out of range"),
        (lambda x: opc.vmap(np.sin, None)(x), ValueError, "no array is mapped"),
        (lambda x: opc.vmap(np.sin, axis_size=4)(x), ValueError, "must have one size"),
        (lambda x: opc.vmap(np.sin, ((0, 0),))(x), ValueError, "in_axes for x1 is"),
        (lambda x: opc.vmap(np.sin, 0.5)(x), TypeError, "in_axes must be an integer"),
        (lambda x: opc.vmap(np.sin, 0, None)(x), ValueError, "out_axes cannot be None"),
        (lambda x: opc.vmap(np.sin, 0, 2)(x), ValueError, "axis 2 is out of range"),
        (lambda x: opc.vmap(lambda a, b: a)(x, "b"), TypeError, "b is a str"),
        (lambda x: opc.vmap(lambda a: lambda: a)(x), TypeError, "return only arrays"),
        (opc.vmap(lambda a: a[a > 0]), ValueError, "shape of a result depends on values"),
    ],
)
def test_a_mistake_is_named(function, error, message):
    with pytest.raises(error, match=message) as caught:
        opc.jit(function)(floats(3, 2))
    assert isinstance(caught.value, opc.Error)
