"""Reverse mode through loops and branches, as IR in the evaluator."""

import numpy as np
import pytest

from opc.dialects import text
from opc.dialects.attributes import array_of
from opc.dialects.backward import expand_vjps
from opc.dialects.control import ControlOp, IfOp, LoopOp, RaiseOp, yielded
from opc.dialects.evaluate import evaluate
from opc.dialects.function import functions
from opc.dialects.indexed import ScatterOp
from opc.dialects.views import UpdateSliceOp, ViewOp
from support import normal
from support.random_loops import Generator


def expanded(module):
    module = text.parse(module) if isinstance(module, str) else module
    expand_vjps(*functions(module))
    return text.parse(text.show(module))


def assert_slope(module, floats, *others):
    """The module gives a scalar, and then its gradient in each of the floats."""
    _, *gradients = evaluate(module, *floats, *others)
    ways = [normal(*x.shape, dtype=np.float64, seed=50 + k) for k, x in enumerate(floats)]
    below, above = (
        evaluate(module, *(x + by * d for x, d in zip(floats, ways, strict=True)), *others)[0]
        for by in (-1e-6, 1e-6)
    )
    along = sum(np.sum(g * d) for g, d in zip(gradients, ways, strict=True))
    assert along == pytest.approx((above - below) / 2e-6, rel=1e-6, abs=1e-7)


def check_random(seed, order):
    random = np.random.default_rng(seed)
    n = random.choice([1, 3])
    floats = [random.normal(size=shape) for shape in [(), n, (n, n), (n, n)]]
    module = Generator(seed).module(order)
    expand_vjps(*functions(module))
    module.verify()
    assert_slope(module, floats, random.integers(0, n, n))


@pytest.mark.parametrize("seed", range(4))
def test_random_loops(seed):
    check_random(seed, 1)


@pytest.mark.full
@pytest.mark.parametrize(("seed", "order"), [(k, 1 + k % 4 // 3) for k in range(4, 20)])
def test_more_random_loops_and_second_derivatives(seed, order):
    check_random(seed, order)


def with_gradient(body):
    """Of a body that makes `%z`, a vector, from `%x`."""
    return expanded(f"""
    graph.func @f(%x: f64[n], %at: i64[4]) version 4 {{
      {body}
      %sines = graph.sin %z : f64[n]
      %y = graph.reduce %sines kind "sum" axes [0] : f64[1]
      %one = graph.full value 1.0 : f64[1]
      %dx = graph.vjp %y, %one, %x : f64[n]
      %scalar = graph.reshape %y : f64[]
      graph.return %scalar, %dx
    }}""")


def step(new, old, at, name="s"):
    """`new[at] = sin(old[at] * old[0])`"""
    return f"""
      %{name}1 = graph.slice {old} start [{at}] step [1] : f64[1]
      %{name}2 = graph.slice {old} start [0] step [1] : f64[1]
      %{name}3 = graph.multiply %{name}1, %{name}2 : f64[1]
      %{name}4 = graph.sin %{name}3 : f64[1]
      {new} = graph.update_slice {old}, %{name}4 start [{at}] step [1] : f64[n]"""


def loop(body):
    return f"%z = graph.for i < n - 3 carries %a = %x : f64[n] {{ {body} \n graph.yield %b }}"


PARTIAL_UPDATES = {
    "two in a row": loop(step("%m", "%a", "i") + step("%b", "%m", "i + 1", "t")),
    "under a branch": loop(f"""
        %m = graph.if that [mod(i, 2) >= 1] : f64[n] {{
          {step("%c", "%a", "i", "u")} {step("%d", "%c", "i + 2", "v")}
          graph.yield %d
        }} else {{ graph.yield %a }}
        {step("%b", "%m", "i + 1")}"""),
    "in an inner loop": loop(f"""
        %m = graph.for j < 3 carries %c = %a : f64[n] {{
          {step("%d", "%c", "i + j", "u")}
          graph.yield %d
        }}
        {step("%b", "%m", "i")}"""),
    "after an inner loop that reads": loop("""
        %one1 = graph.full value 1.0 : f64[1]
        %p = graph.for j < 3 carries %q = %one1 : f64[1] {
          %e = graph.slice %a start [i + j] step [1] : f64[1]
          %r = graph.multiply %q, %e : f64[1]
          %s = graph.cos %r : f64[1]
          graph.yield %s
        }
        %m = graph.update_slice %a, %p start [i] step [1] : f64[n]"""
        + step("%b", "%m", "i + 1")),
    "as many as data says": loop(f"""
        %ats = graph.slice %at start [mod(i, 4)] step [1] : i64[1]
        %count = graph.reshape %ats : i64[]
        graph.bind %count named "k"
        %b = graph.for j < k carries %c = %a : f64[n] {{
          {step("%d", "%c", "i + j")}
          graph.yield %d
        }}"""),
    "scattered, some twice": loop("""
        %i = graph.size value i : i64[]
        %to = graph.add %at, %i : i64[4]
        %e = graph.slice %a start [i] step [1] : f64[4]
        %g = graph.gather %x, %to axes [0] : f64[4]
        %p = graph.multiply %e, %g : f64[4]
        %s = graph.sin %p : f64[4]
        %b = graph.scatter %a, %s, %to axes [0] kind "set" : f64[n]"""),
}  # fmt: skip


def assert_updates_in_place(block):
    """Nothing reads an array of `n` after an operation has updated it."""
    consumed = set()
    for op in block.ops:
        read = {x for inner in op.walk() for x in inner.operands}
        assert not consumed & read, text.show(op)
        if isinstance(op, UpdateSliceOp | ScatterOp):
            consumed.add(op.operands[0])
        elif isinstance(op, ControlOp):
            updates = (x for x in op.walk() if isinstance(x, UpdateSliceOp | ScatterOp))
            consumed.update(x.operands[0] for x in updates)
            consumed.update(op.operands)
            consumed.update(x for body in op.bodies for x in yielded(body) if isinstance(op, IfOp))
            for body in op.bodies:
                assert_updates_in_place(body)
        consumed = {x for x in consumed if str(array_of(x)) == "f64[n]"}


@pytest.mark.parametrize("name", PARTIAL_UPDATES)
def test_an_iteration_keeps_and_costs_only_what_it_touches(name):
    module, at = with_gradient(PARTIAL_UPDATES[name]), np.array([2, -1, 2, 3])
    assert_slope(module, [normal(9, dtype=np.float64)], at)
    loops = [op for op in module.walk() if isinstance(op, LoopOp)]
    for op in loops:
        assert all(array_of(x).size.is_constant for x in op.collected)
        assert_updates_in_place(op.block)

    def visit(value, sizes, operands, result):
        op = value.op
        if any(each.is_ancestor(op) for each in loops) and op.name != "graph.iota":
            assert isinstance(op, UpdateSliceOp | ScatterOp | ViewOp) or result.size <= 4

    evaluate(module, normal(12, dtype=np.float64), at, visit=visit)


@pytest.mark.parametrize("n", [1, 3])
def test_a_loop_of_no_iterations_passes_the_gradient_on(n):
    x = normal(n, dtype=np.float64)
    for body in PARTIAL_UPDATES.values():
        assert np.array_equal(evaluate(with_gradient(body), x, np.arange(4))[1], np.cos(x))


def test_a_loop_keeps_neither_temporaries_nor_what_is_not_read():
    module = with_gradient("""
      %first = graph.slice %x start [0] step [1] : f64[1]
      %z, %sum, %last = graph.for i < n carries %a = %x, %s = %first, %h = %first
          : f64[n], f64[1], f64[1] {
        %e = graph.slice %x start [i] step [1] : f64[1]
        %p = graph.multiply %e, %h : f64[1]
        %t = graph.tanh %p : f64[1]
        %s1 = graph.add %s, %t : f64[1]
        %b = graph.update_slice %a, %s1 start [i] step [1] : f64[n]
        graph.yield %b, %s1, %t
      }""")
    assert_slope(module, [normal(5, dtype=np.float64)], np.arange(4))
    forward, backward = (op for op in module.walk() if isinstance(op, LoopOp))
    assert [x.name_hint for x in forward.collected] == ["h"]
    assert not backward.collected


def test_a_branch_that_is_not_taken_gives_no_nan():
    module = expanded("""
    graph.func @f(%x: f64[1, 1], %flag: bool[]) version 4 {
      %y = graph.if %flag : f64[1, 1] {
        %root = graph.sqrt %x : f64[1, 1]
        %product = graph.matmul %root, %x : f64[1, 1]
        graph.yield %product
      } else { graph.yield %x }
      %dx = graph.vjp %y, %x, %x : f64[1, 1]
      graph.return %dx
    }""")
    assert evaluate(module, np.array([[-4.0]]), np.False_) == [-4]
    assert evaluate(module, np.array([[4.0]]), np.True_) == [12]


def test_sixteen_bit_gradients_are_summed_in_float32():
    module = expanded("""
    graph.func @f(%w: f16[2], %x: f16[]) version 4 {
      %y = graph.for i < 2100 carries %s = %x : f16[] {
        %e = graph.slice %w start [1] step [1] : f16[1]
        %e0 = graph.reshape %e : f16[]
        %t = graph.add %s, %e0 : f16[]
        graph.yield %t
      }
      %dw = graph.vjp %y, %x, %w : f16[2]
      graph.return %dw
    }""")
    assert evaluate(module, np.zeros(2, np.float16), np.float16(1))[0].tolist() == [0, 2100]


def test_a_gradient_in_a_body_reaches_values_from_around_it():
    module = expanded("""
    graph.func @jacobian(%x: f64[n]) version 4 {
      %sums = graph.scan %x kind "sum" axis 0 : f64[n]
      %zeros = graph.full value 0.0 : f64[n]
      %one = graph.full value 1.0 : f64[1]
      %rows = graph.for i < n : f64[n, n] {
        %y = graph.multiply %sums, %sums : f64[n]
        %unit = graph.update_slice %zeros, %one start [i] step [1] : f64[n]
        %row = graph.vjp %y, %unit, %x : f64[n]
        graph.yield %row
      }
      graph.return %rows
    }""")
    x = np.array([1.0, 2, 3])
    assert np.array_equal(evaluate(module, x)[0], np.tri(3) * 2 * np.cumsum(x)[:, None])


def test_an_error_is_raised_by_the_forward_pass_alone():
    check = """graph.if that [i >= 2] {
      graph.raise error "ValueError" message "too long"
      graph.yield
    }"""
    module = with_gradient(loop(check + step("%b", "%a", "i")))
    assert sum(isinstance(op, RaiseOp) for op in module.walk()) == 1
    with pytest.raises(ValueError, match="too long"):
        evaluate(module, np.ones(6), np.arange(4))
