"""Each call sees the present value of whatever the function reads from outside."""

import collections
import dataclasses
import enum
import functools
import math
import types
from unittest import mock

import numpy as np
import pytest

import opc
from support import assert_same
from support.scenarios import Box, X, like_plain, outcome

pytestmark = pytest.mark.every_target(sampled=True)

RATE = 2.0


@like_plain(programs=1)
def test_a_captured_array_is_data(jit):
    w, layer = np.ones(3), Box(w=np.ones(3))
    f = jit(lambda x: x * w + layer.w)
    yield f(X)
    w *= 2
    layer.w[1] = 7
    yield f(X)
    w, layer.w = np.arange(3.0), -X
    yield f(X)


@like_plain
def test_what_is_computed_from_a_captured_array_is_of_the_same_values(jit):
    w = np.ones(4)
    f = jit(lambda x: x * w / w.sum())
    yield f(np.ones(4))
    w *= 3
    yield f(np.ones((2, 4)))


class Slotted:
    __slots__ = ("lr",)


class Computed:
    lr = property(lambda self: self.half * 2, lambda self, lr: setattr(self, "half", lr / 2))


class Forwarding:
    def __getattr__(self, name):
        return self.table[name]

    def __setattr__(self, name, value):
        vars(self).setdefault("table", {})[name] = value


@pytest.mark.parametrize(
    "make",
    [Box, Slotted, Computed, Forwarding, types.SimpleNamespace],
    ids=lambda make: make.__name__,
)
@like_plain(programs=1)
def test_an_attribute_is_data(jit, make):
    cfg = make()
    f = jit(lambda x: x * cfg.lr)
    for cfg.lr in 0.1, 0.5, -3.0:
        yield f(X)


@like_plain(programs=1)
def test_so_is_that_of_a_module_or_a_class_and_an_item_at_any_depth(jit):
    module, kind = types.ModuleType("settings"), type("Settings", (), {})
    nested, instance = {"optimiser": [Box(betas=(0.0, 0.0))]}, kind()
    f = jit(lambda x: x * module.lr + kind.lr * instance.lr + nested["optimiser"][0].betas[1])
    for k in 0.1, 0.5:
        module.lr, kind.lr, nested["optimiser"][0].betas = k, 2 * k, (0.0, 3 * k)
        yield f(X)
    instance.lr = 7.0
    yield f(X)


def scaled(x):
    return x * RATE


@like_plain
def test_a_helper_reads_its_globals_on_each_call(jit):
    f = jit(lambda x: scaled(x))
    yield f(X)
    with mock.patch.dict(globals(), RATE=3.0):
        yield f(X), f(np.ones(2))
    with mock.patch.dict(globals(), scaled=np.negative):
        yield f(X)
    yield f(X)


@like_plain(programs=2)
def test_a_flag_is_guarded(jit):
    class Model:
        drop = Box(training=True)

        @jit
        def apply(self, x):
            return x * 0.5 if self.drop.training else x + 0

    for Model.drop.training in True, False, True:
        yield Model().apply(X)


@like_plain(programs=1)
def test_a_static_object_is_read_too(jit):
    s, f = Box(k=1.0), jit(lambda x, s: x * s.k, static="s")
    yield f(X, s)
    s.k = 2.0
    yield f(X, s), f(X, Box(k=5.0))


@pytest.mark.parametrize("name", ["by_getattr", "by_helper", "lazily", "by_vars", "by_super"])
@like_plain
def test_a_method_reads_its_object_in_any_way(jit, name):
    def helper(owner):
        return owner.k

    class Base:
        def by_super(self, x):
            return x * self.k

    class Model(Base):
        k = 1.0
        by_getattr = jit(lambda self, x: x * getattr(self, "K".lower()))
        by_helper = jit(lambda self, x: x * helper(self))
        by_vars = jit(lambda self, x: x * vars(self).get("k", 3.0))

        @jit
        def lazily(self, x):
            if getattr(self, "k", None) is None:
                self.k = 1.0
            return x * self.k

        @jit
        def by_super(self, x):
            return -super().by_super(x)

    model = Model()
    if name == "lazily":
        model.k = None
    yield getattr(model, name)(X)
    model.k = 5.0
    yield getattr(model, name)(X), getattr(Model(), name)(X)


@like_plain
def test_defaults_and_code_are_read_too(jit):
    w = np.ones(3)

    def helper(x, w=w, *, k=2.0, seen=[]):  # noqa: B006
        seen.append(k)
        return x * w * k + len(seen)

    f = jit(lambda x: helper(x))
    yield f(X)
    w += 1
    helper.__kwdefaults__["k"] = 3.0
    yield f(X)
    helper.__code__ = (lambda x, w, *, k, seen: x - w).__code__
    yield f(X)


@pytest.mark.parametrize(
    "function",
    ["layer.apply", "layer", "functools.partial(layer.apply)", "Layer.apply.__get__(layer)"],
)
@like_plain
def test_any_callable_is_followed(jit, function):
    class Layer:
        def apply(self, x):
            return x * self.weight

        def __call__(self, x):
            return self.apply(x)

    layer = Layer()
    f = jit(eval(function, {"functools": functools, "layer": layer, "Layer": Layer}))
    for layer.weight in 2.0, 3, np.arange(3.0), np.arange(3.0) + 1, np.float32(2):
        yield f(X)


@like_plain(programs=1)
def test_arithmetic_on_numbers_from_outside_is_pythons_own(jit):
    s = Box(t=0, seed=1)

    @jit
    def step(x):
        s.t += 1
        s.seed = (s.seed * 6364136223846793005 + 1442695040888963407) % 2**64
        rate = max(0.1 * math.cos(s.t / 7) / math.sqrt(1 - 0.9**s.t), 1e-3)
        return x * rate + s.seed % 10 + x[s.t % 3]

    for _ in range(20):
        yield step(X), s


@like_plain
def test_an_integer_may_outgrow_64_bits(jit):
    s = Box()
    f = jit(lambda x: x * s.n)
    for s.n in 3, 2**70, 5:
        yield f(X)


@like_plain(programs=2)
def test_an_integer_that_is_a_size_is_compiled_in_until_it_changes(jit):
    s = Box()
    f = jit(lambda x: x[: s.n] * 2 + np.ones(s.n))
    for s.n in range(2, 12):
        yield f(np.arange(20.0))


@like_plain(programs=2)
def test_a_captured_array_may_change_its_size(jit):
    s = Box()
    f = jit(lambda x: x.sum() * s.w)
    for n in range(2, 12):
        s.w = np.arange(float(n))
        yield f(X)


class Mode(enum.Enum):
    UP, DOWN = 1, -1


Point = collections.namedtuple("Point", "x y")


@like_plain
def test_anything_else_is_guarded(jit):
    s = Box(name="exp", mode=Mode.UP, dtype=np.float32, axes=(0,), act=np.tanh, at=Point(1.0, 2))

    @jit
    def f(x):
        y = getattr(np, s.name)(x) * s.mode.value + (s.mode is Mode.UP) + (s.mode == Mode.DOWN)
        return s.act(y).astype(s.dtype).sum(s.axes) > s.at.x + s.at[1], {Mode.UP: 1}.get(s.mode)

    yield f(X)
    for name, value in vars(Box(name="log", mode=Mode.DOWN, dtype="f8", axes=(), act=abs)).items():
        setattr(s, name, value)
        yield f(X)


@like_plain
def test_a_list_of_layers_may_change(jit):
    class Scale(Box):
        def __call__(self, x):
            return x * self.w

    layers, table = [Scale(w=X), Scale(w=2.0)], {"a": X}

    @jit
    def f(x):
        for layer in layers:
            x = layer(x)
        return x + sum(table.values()) + np.stack([x, *table.values()]).sum(0)

    yield f(X)
    layers.append(lambda x: x - 1)
    yield f(X)
    layers.reverse()
    table["b"] = np.ones(3)
    yield f(X)


@like_plain
def test_what_is_missing_may_appear(jit):
    s, table = Box(), {}
    f = jit(lambda x: x * getattr(s, "k", 1.0) + table.get("b", 0.0) + ("c" in table) + s.last)
    yield outcome(f, X)
    s.last = 1.0
    yield f(X)
    s.k, table["b"], table["c"] = 2.0, 3.0, None
    yield f(X)
    del s.last
    yield outcome(f, X)


@dataclasses.dataclass
class Weights:
    w: np.ndarray
    b: float = 0.5


@like_plain(programs=1)
def test_a_dataclass_or_a_plain_object_is_an_argument_and_a_result(jit):
    @jit
    def f(p, other):
        return dataclasses.replace(p, w=p.w * other.k + p.b), Box(k=[other.k * p.w])

    yield f(Weights(X), Box(k=2.0))
    yield f(Weights(-X, 3.0), Box(k=4.0))


@like_plain
def test_an_object_with_only_the_array_protocol_is_taken(jit):
    class Wrapped(Box):
        def __array__(self, dtype=None, copy=None):
            return self.data

    f = jit(lambda a, x: np.sum(a) * np.asarray(a) + x * a * a.gain)
    yield f(Wrapped(data=X, gain=2.0), X), f(Wrapped(data=X + 1, gain=3.0), X)


@like_plain
def test_a_cached_property_and_a_cached_function(jit):
    @functools.cache
    def table(n):
        return np.arange(n) * 2.0

    class Model(Box):
        @functools.cached_property  # noqa: TID251
        def doubled(self):
            return self.w * 2

    model = Model(w=X.copy())
    f = jit(lambda x: x + model.doubled + table(3))
    yield f(X), model
    model.w[:], table(3)[0] = 0, 9
    yield f(X), model


@like_plain
def test_a_library_function_may_be_patched(jit):
    f = jit(lambda x: x + math.floor(2.5) + np.random.rand() * 0)
    yield f(X)
    with mock.patch("math.floor", math.ceil):
        yield f(X)


def test_a_function_that_is_inlined_reads_on_each_call():
    inner = opc.jit(lambda x: x * RATE)
    outer = opc.jit(lambda x: inner(x) + inner(X))
    assert_same(outer(X), X * 4)
    with mock.patch.dict(globals(), RATE=5.0):
        assert_same(outer(X), X * 10)
    assert (len(outer.programs), len(outer.programs[0].kernels), inner.programs) == (1, 1, [])


def test_explain_lists_what_is_read_and_what_would_compile_it_again():
    cfg, w = Box(lr=0.1, mode="up", steps=0), np.ones(3)

    @opc.jit
    def f(x):
        cfg.steps += 1
        return x * w * cfg.lr if cfg.mode == "up" else x

    f(X)
    text = f.programs[0].explain()
    assert "reads cfg.steps, w, cfg.lr on each call, as data" in text
    assert "writes cfg.steps on each call" in text
    guards = text.partition("compiles again")[2].partition("\n\n")[0]
    assert "cfg.mode" in guards and "the dtype, rank or layout of w" in guards
