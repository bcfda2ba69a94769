"""Whatever the function writes outside happens on each call, and leaves real values behind."""

import collections
import copy
import gc
import heapq
import itertools
import json
import threading
import types

import numpy as np
import pytest

import opc
from support.scenarios import Box, X, described, like_plain, outcome

pytestmark = pytest.mark.every_target(sampled=True)

CALLS = 0


@like_plain(programs=1)
def test_an_attribute_is_written(jit):
    class Momentum(Box):
        @jit
        def step(self, x):
            self.m = 0.9 * self.m + x
            self.t += 1
            self.size = self.m.sum()
            return self.m

    state = Momentum(m=np.zeros(3), t=0)
    for _ in range(3):
        result = state.step(X)
        yield result, state, result is state.m


@like_plain(programs=1)
def test_a_nonlocal_a_global_a_module_and_a_class_are_written(jit):
    count, total, module, kind = 0, np.zeros(3), types.ModuleType("m"), type("K", (), {"n": 0})
    globals()["CALLS"] = module.n = 0

    @jit
    def f(x):
        global CALLS
        nonlocal count, total
        count, total, CALLS = count + 1, total + x, CALLS + 2
        module.n += 3
        kind.n += 4
        return x * count + CALLS + module.n + kind().n + total

    for _ in range(3):
        yield f(X), count, total, CALLS, module.n, kind.n


@like_plain
def test_the_items_of_an_argument_are_written(jit):
    @jit
    def f(s, items):
        s["h"] = s["h"] + 1
        s["n"] = s.get("n", 0) + 1
        s.pop("gone", None)
        return s["h"] * items.pop(), s

    s, items = {"h": np.zeros(3), "gone": 1}, [1.0, 2.0, 3.0, 4.0]
    for _ in range(3):
        result, same = f(s, items)
        yield result, s, items, same is s


@like_plain(programs=1)
def test_a_list_may_grow_with_no_new_program(jit):
    log, by_step = [], {}

    @jit
    def f(x, history):
        log.append(loss := x.sum() * len(log))
        history += [float(loss), (x * 2, f"{loss:.1f}")]
        by_step[len(history)] = loss.item()
        return x + log[-1]

    history = []
    for _ in range(12):
        yield f(X, history), log, history, by_step


@like_plain(programs=1)
def test_a_captured_array_is_updated_in_place(jit):
    w, state = np.ones(3), Box(grid=np.zeros((2, 3)))

    @jit
    def f(x):
        w[1:] -= 0.5 * x[1:]
        state.grid += w
        np.multiply(w, 2, out=w)

    grid = state.grid
    for _ in range(3):
        yield f(X), w, grid, grid is state.grid


@pytest.mark.parametrize(
    "statement",
    [
        "s.items.insert(0, x.sum()); y = s.items[0] + s.items[-1]",
        "s.items[0] = x.sum(); y = sum(s.items)",
        "s.items[s.n % 2] = s.n; s.n += 1; y = s.items[0]",
        "s.items.append(x[0]); s.items.pop(0); y = np.mean(s.items)",
        "s.items.append(s.n); s.items.sort(key=lambda v: -v); y = s.items[0]",
        "s.items.extend(x); del s.items[:3]; y = s.items[1]",
        "s.items = s.items[1:] + [x.max()]; y = np.array(s.items).sum()",
        "s.window.append(x * s.n); s.n += 1; y = sum(s.window) / len(s.window)",
        "s.window.appendleft(s.n); s.n += 1; y = max(s.window)",
        "s.groups['a'].append(x.sum()); s.groups[s.n].append(1); s.n += 1; y = len(s.groups)",
        "s.counts['a'] += 1; s.counts.update('ab'); y = s.counts['a']",
        "s.seen.add(s.n); s.n += 1; y = len(s.seen) + (1 in s.seen)",
        "s.table.setdefault('m', np.zeros(3)); s.table['m'] += x; y = s.table['m']",
        "s.table.update(a=x * 2, b=1); y = sum(s.table.values())",
        "s.table['z'] = s.table.pop('k', 0) + x; s.table['k'] = 1; y = len(list(s.table))",
        "s.table.clear(); s.table['a'] = x + 1; y = s.table['a']",
        "vars(s)['n'] = x.sum(); y = s.n",
        "s.n = x * 2; y = vars(s)['n']; del s.n; s.other = hasattr(s, 'n')",
        "heapq.heappush(s.items, -s.n); s.n += 1; y = s.items[0]",
        "s.a = s.b = []; s.a.append(x + 1); y = len(s.b)",
        "s.a = Box(owner=s.n, v=x * 2); s.a.v += 1; y = s.a.v",
        "s.a = np.zeros(3); s.a[0] = s.n; s.n += 1; y = s.a",
        "s.a = copy.deepcopy(s.table); s.a['k'] = x + 1; y = s.table['k']",
        "s.text = f'{s.n}: {x.shape}'; s.n += 1; y = len(s.text)",
        "s.it = getattr(s, 'it', None) or itertools.cycle(s.items); y = next(s.it)",
    ],
)
@pytest.mark.filterwarnings("ignore:.*has been compiled")
@like_plain
def test_containers_of_every_kind_are_written(jit, statement):
    scope = {"np": np, "heapq": heapq, "copy": copy, "itertools": itertools, "Box": Box}
    exec(f"def f(s, x): {statement}; return x * y", scope)
    f, s = jit(scope["f"]), Box(items=[1.0, 2.0], n=0, seen=set(), table={"k": 2.0})
    s.window, s.groups = collections.deque(maxlen=2), collections.defaultdict(list)
    s.counts = collections.Counter()
    for k in range(4):
        yield f(s, X + k), {name: x for name, x in vars(s).items() if name != "it"}


@like_plain
def test_objects_may_turn_out_to_be_one(jit):
    @jit
    def f(a, b, x):
        a.k = x * 2
        return x + b.k

    a, b = Box(k=1.0), Box(k=5.0)
    yield f(a, b, X), f(a, a, X), f(b, a, X), f(Box(k=0.0), Box(k=1.0), X)

    @jit
    def g(first, second):
        first["v"] = first["v"] + 1
        return second["v"] * 1

    d = {"v": X}
    yield g({"v": X}, {"v": X}), g(d, d), g({"v": X}, {"v": X})


@like_plain
def test_properties_and_hooks_see_a_write(jit):
    class Clipped(Box):
        @property
        def value(self):
            return self._value

        @value.setter
        def value(self, new):
            self._value = np.minimum(new, 2)

        def __setattr__(self, name, new):
            super().__setattr__("writes", getattr(self, "writes", 0) + 1)
            super().__setattr__(name, new)

    s = Clipped()

    @jit
    def f(x):
        s.value = x
        return s.value * s.writes

    yield f(X), s, f(-X), s


@like_plain
def test_what_the_function_makes_and_stores_is_its_own_on_each_call(jit):
    s = Box(made=[])

    @jit
    def f(x):
        scale, table = x * 2, np.arange(3.0)
        s.made.append((lambda v: v * scale, table, table[1:], {"a": []}))

    f(X), f(-X)
    (first, table, view, items), second = s.made
    table += 5
    items["a"].append(1)
    yield first(2), second[0](2), view, second[1:]


@like_plain
def test_writes_before_an_exception_stay(jit):
    s = Box(n=0)

    @jit
    def f(x, limit):
        s.n += 1
        s.last = x * s.n
        x += 1
        if s.n > limit:
            raise ValueError(f"{s.n} is past {limit}")
        s.after = s.n

    x = X.copy()
    for _ in range(3):
        error = outcome(f, x, 1)
        yield error, str(error), s, x


def test_an_update_before_a_cast_that_numpy_refuses_stays():
    def gain(image):
        image += 1
        image *= 1.5

    with pytest.raises(TypeError):
        opc.jit(gain)(image := np.zeros(3, np.uint8))
    assert image.tolist() == [1, 1, 1]


@like_plain
def test_after_a_bad_index_what_came_before_it_and_finally_have_run(jit):
    s = Box(before=0, after=0, finished=0)

    @jit
    def f(x, at):
        s.before += 1
        try:
            y = x[at]
            s.after += 1
        finally:
            s.finished += 1
        return y

    for at in 1, 7, 2:
        yield isinstance(outcome(f, X, np.array([at])), IndexError), s


def test_a_call_that_is_refused_has_had_no_effect(capsys):
    s = Box(t=0, m=np.zeros(3), log=[], queue=[1.0, 2.0], seen=set(), order=np.arange(3))
    rng, before = np.random.default_rng(0), described(s)

    @opc.jit
    def f(x):
        s.t += 1
        s.m = s.m + x * s.queue.pop()
        s.log.append(x.sum())
        s.seen.add(s.t)
        s.fresh = len(s.seen)
        rng.shuffle(s.order)
        print("step", s.t)
        x += 1
        return np.poly(x)

    x = X.copy()
    with pytest.raises(opc.TraceError, match=r"test_writes\.py:\d+: return np\.poly"):
        f(x)
    assert (described(s), described(x), capsys.readouterr().out) == (before, described(X), "")


@like_plain
def test_a_function_may_keep_state_on_itself(jit):
    @jit
    def f(x):
        f.total = getattr(f, "total", X * 0) + x
        return f.total * 1

    yield [f(X) for _ in range(3)], f.total


@like_plain
def test_a_class_may_send_attributes_elsewhere(jit):
    class Fields(dict):
        __getattr__, __setattr__, __delattr__ = dict.__getitem__, dict.__setitem__, dict.__delitem__

    s, local = Fields(n=0, w=np.ones(3)), threading.local()

    @jit
    def f(x):
        s.n += 1
        s.w, s.spare = s.w - x, 1
        del s.spare
        local.n, local.y = s.n, x * 2
        return s.w

    for _ in range(3):
        yield f(X), dict(s), vars(s), vars(local)


@like_plain
def test_a_key_that_comes_back_is_last(jit):
    d = {"a": 1, "c": 0}

    @jit
    def f(x):
        del d["a"]
        d["b"], d["a"] = 2, 3
        return x, list(d)

    yield f(X), f(X)


@like_plain
def test_a_written_object_may_come_in_reach_later(jit):
    log, o, s = [], Box(a=1.0), Box(box={"k": []}, fields={"a": 1.0})

    @jit
    def f(x):
        log.append(1)
        o.a += 1
        return x * s.fields["a"], json.dumps(s.box)

    @jit
    def g(x):
        log.append(x.sum())
        return repr(s.box)

    yield f(X), g(X)
    s.box, s.fields = {"k": log}, vars(o)
    yield f(X), g(X), f(X)


@like_plain
def test_a_class_may_gain_an_attribute(jit):
    class Late:
        pass

    c = Late()

    @jit
    def f(x):
        c.a = 1.0
        return x * c.a if c else -x

    yield f(X)
    Late.a = property(lambda _: 5.0, lambda *_: None)
    yield f(X)
    del Late.a
    Late.__bool__ = lambda _: False
    yield f(X)


def test_a_call_too_large_to_rerun_stores_no_result_and_no_part_of_an_object():
    s = Box(rows=[], large=np.zeros(10_000))

    @opc.jit
    def f(x, i):
        s.plain = Box(n=len(s.rows))
        s.last = row = {"h": x * 2}
        s.rows.append(row)
        s.large[0] = x[0]
        return x[i]

    f(X, np.array([0]))
    with pytest.raises(IndexError):
        f(X, np.array([9]))
    assert s.plain.n == 1 and len(s.rows) == 1 and s.last is s.rows[0]


@like_plain(programs=1)
def test_the_end_of_a_history_is_shown_with_no_new_program(jit):
    history, flat = [], []

    @jit
    def f(x):
        history.append(x.sum())
        flat.extend(x.tolist())
        print(f"{np.mean(history[-5:]):.3f}")

    for k in range(8):
        yield f(X * k), flat


@like_plain
def test_and_it_may_be_computed_with(jit):
    history = []

    @jit
    def f(x):
        history.append(x * 2)
        return x + np.stack(history[-2:]).sum(0)

    for k in range(3):
        yield f(X * k)


@like_plain
def test_a_deep_copy_of_an_object_has_its_own_jitted_method(jit):
    class Model:
        def __init__(self):
            self.w, self.run = np.ones(3), jit(self.forward)

        def forward(self, x):
            return x * self.w

    model = Model()
    yield model.run(X)
    twin = copy.deepcopy(model)
    twin.w *= 2
    yield twin.run(X), model.run(X)


@like_plain
def test_a_stored_exception_is_new_on_each_call(jit):
    errors = []

    @jit
    def f(x):
        try:
            raise ValueError("late")
        except ValueError as error:
            errors.append(error)

    f(X), f(X), f(X)
    yield errors, len(set(map(id, errors)))


@like_plain
def test_a_method_gives_a_view_of_an_array_that_numpy_has_read(jit):
    w = np.ones((1, 3))

    @jit
    def f(x):
        if w.sum() > 0:
            flat = w.ravel()
            flat += x

    yield f(X), f(X), w


@like_plain
def test_a_librarys_dict_shows_its_new_items_as_attributes(jit):
    s = pytest.importorskip("scipy.optimize").OptimizeResult(n=0, w=np.ones(3))

    @jit
    def f(x):
        s.n += 1
        s.w = s.w + x
        return s.w * s.n

    yield f(X), f(X), dict(s)


@like_plain
def test_an_object_is_finalised_on_each_call(jit):
    ended = []

    class Scope:
        def __del__(self):
            ended.append(1)

    f = jit(lambda x: Scope() and x * 2)
    f(X), f(X), f(X)
    gc.collect()
    yield ended
