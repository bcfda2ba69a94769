"""`If`, `Loop` and `Scan` against ONNX Runtime."""

import numpy as np
import pytest

import opc
from opc.dialects.control import ControlOp
from opc.dialects.evaluate import evaluate
from support import assert_same, normal
from support.models import evaluated, graph_for, on_runtime, parse

WEIGHTS = {
    **{name: np.array(k) for k, name in enumerate(["zero", "one", "two"])},
    "front": np.array([0]),
    "back": np.array([-2]),
    "ten": np.float32(10),
    "most": np.array(2**63 - 1),
    "on": np.array(True),
    "half": np.float32(0.5),
    "small": np.float32(0.01),
    "w": normal(3, 3) / 2,
}
ROWS = "float[n, 3] x"
LENGTH = "shape = Shape(x) n = Gather(shape, zero)"
STEP = "body = b (int64 i, bool c, float[?, ?] v) => (bool d, float[?, ?] u"
IS_LARGE = "a = Abs(u) top = ReduceMax<keepdims = 0>(a) d = Greater(top, small)"
IS_POSITIVE = "total = ReduceSum<keepdims = 0>(x) c = Greater(total, half)"

X = [(abs(normal(300, 3)),), (-abs(normal(7, 3)),), (normal(1, 3),)]
COUNTED = [(normal(n, 3), np.array(steps)) for n, steps in [(2, 300), (5, 1), (4, 0), (3, -2)]]

COMPILED = {
    "a branch on data": (
        f"""({ROWS}) => (y) {{{IS_POSITIVE}
            y = If(c) <then_branch = t () => (z) {{z = MatMul(x, w)}},
                       else_branch = e () => (z) {{z = Neg(x)}}>}}""",
        X,
    ),
    "a bad index on the other side": (
        f"""({ROWS}, int64 k) => (y) {{{LENGTH} c = Less(k, n)
            y = If(c) <then_branch = t () => (z) {{z = Gather(x, k)}},
                       else_branch = e () => (z) {{z = Gather(x, zero)}}>}}""",
        COUNTED,
    ),
    "a count that is an input": (
        f"""({ROWS}, int64 steps) => (y, z) {{
            y, z = Loop(steps, on, x) <{STEP}, float[3] s) {{
                d = Identity(c) u = Sin(v) s = Gather(v, zero)}}>}}""",
        COUNTED,
    ),
    "a loop until it settles": (
        f"""({ROWS}) => (y, z) {{
            y, steps = Loop(most, on, x) <{STEP}, float top) {{u = Mul(v, half) {IS_LARGE}}}>
            z = CumSum(steps, zero)}}""",
        X,
    ),
    "a count and a condition": (
        f"""({ROWS}, int64 steps) => (y, z) {{{IS_POSITIVE.replace("c =", "p =")} go = Not(p)
            y, z = Loop(steps, go, x) <{STEP}, int64 s) {{
                u = Mul(v, half) {IS_LARGE} s = Mul(i, i)}}>}}""",
        [*COUNTED, (-abs(normal(2, 3)), np.array(2**63 - 1))],
    ),
    "slices by the step": (
        f"""({ROWS}) => (y) {{{LENGTH}
            y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[1, 3] s) {{
                d = Identity(c) next = Add(i, one) end = Unsqueeze(next, front)
                head = Slice(x, front, end) most_so_far = ReduceMax(head, front)
                row = Gather(x, i) s = Sub(most_so_far, row)}}>}}""",
        X,
    ),
    "a slice up to a carried counter, as PyTorch exports a loop with a break": (
        f"""({ROWS}) => (y) {{{LENGTH} start = Gather(x, zero)
            y, k = Loop(most, on, start, zero) <body = b (int64 i, bool c, float[3] v, int64 j)
                                                         => (d, u, next) {{
                next = Add(j, one) end = Unsqueeze(next, front) head = Slice(x, front, end)
                mean = ReduceMean<keepdims = 0>(head, front) u = Add(v, mean)
                top = ReduceMax<keepdims = 0>(u) low = Less(top, ten) more = Less(next, n)
                d = And(low, more)}}>}}""",
        X,
    ),
    "a scan output of one row broadcasts": (
        f"""({ROWS}, int64 steps) => (y) {{
            rows = Loop(steps, on) <body = b (int64 i, bool c) => (d, float[3] s) {{
                d = Identity(c) s = Gather(x, i)}}>
            y = Mul(rows, x)}}""",
        [(normal(4, 3), np.array(steps)) for steps in (4, 1)],
    ),
    "a recurrent layer": (
        f"""({ROWS}) => (y, z) {{start = Gather(x, zero)
            y, z = Scan(start, x) <num_scan_inputs = 1, scan_input_directions = [1],
                scan_output_axes = [1], scan_output_directions = [1], body = b (h, e) => (u, s) {{
                    mixed = MatMul(h, w) both = Add(mixed, e) u = Tanh(both) s = Neg(u)}}>}}""",
        X,
    ),
    "a branch in a loop in a scan": (
        f"""({ROWS}) => (y) {{
            y = Scan(x) <num_scan_inputs = 1, body = r (e) => (float[3] f) {{
                three = Size(e)
                f = Loop(three, on, e) <body = b (int64 i, bool c, float[3] v) => (d, u) {{
                    d = Identity(c) at = Gather(v, i) p = Greater(at, half)
                    u = If(p) <then_branch = t () => (z) {{z = Sub(v, at)}},
                               else_branch = o () => (z) {{z = Add(v, e)}}>}}>}}>}}""",
        X,
    ),
}

UNROLLED = {
    "a carried value grows": (
        f"""({ROWS}, int64 steps) => (y) {{
            y = Loop(steps, on, x) <{STEP}) {{d = Identity(c) u = Concat<axis = 0>(v, x)}}>}}""",
        COUNTED,
    ),
    "the branches differ in shape": (
        f"""({ROWS}, int64 k) => (y) {{c = Greater(k, one)
            y = If(c) <then_branch = t () => (z) {{z = Transpose(x)}},
                       else_branch = e () => (z) {{z = Gather(x, zero)}}>}}""",
        COUNTED,
    ),
    "a shape is what a loop computes": (
        f"""({ROWS}, int64 steps) => (y) {{
            k = Loop(steps, on, one) <body = b (int64 i, bool c, int64 v) => (d, u) {{
                d = Identity(c) u = Add(v, two)}}>
            sizes = Unsqueeze(k, front) y = ConstantOfShape(sizes)}}""",
        COUNTED[1:],
    ),
    "a scan output is a slice up to a carried bound": (
        f"""({ROWS}) => (y) {{
            k, y = Loop(two, on, zero) <body = b (int64 i, bool c, int64 j) => (d, next, s) {{
                d = Identity(c) next = Mul(j, two) end = Unsqueeze(j, front)
                s = Slice(x, end, back)}}>}}""",
        X,
    ),
    "a selection is traced again with the loop before it": (
        f"""({ROWS}, bool[n] mask) => (y, z) {{
            k = Loop(two, on, zero) <body = b (int64 i, bool c, int64 v) => (d, u) {{
                d = Identity(c) u = Add(v, one)}}>
            y = Compress<axis = 0>(x, mask) at = NonZero(mask)
            axis = Sub(k, two) z = CumSum(at, axis)}}""",
        [(normal(4, 3), np.array([True, False, True, True]))],
    ),
    "the step is an axis": (
        f"""({ROWS}) => (y) {{
            y = Loop(two, on, x) <{STEP}) {{d = Identity(c) u = CumSum(v, i)}}>}}""",
        X,
    ),
}


def check_against_runtime(results, proto, inputs):
    for found, wanted in zip(results, on_runtime(proto, *inputs), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-5, strict=True)


def control_of(module):
    return [op.name for op in module.walk() if isinstance(op, ControlOp)]


@pytest.mark.parametrize("name", COMPILED)
def test_one_graph_serves_every_count_and_condition(name):
    text, calls = COMPILED[name]
    proto = parse(f"g {text}", **WEIGHTS)
    module = graph_for(proto, *calls[0])
    assert control_of(module) and len(list(module.walk())) < 40
    for inputs in calls:
        check_against_runtime(evaluate(module, *inputs), proto, inputs)


@pytest.mark.every_target
@pytest.mark.parametrize("name", COMPILED)
def test_compiled_loops_and_branches_agree_with_onnx_runtime(name):
    text, calls = COMPILED[name]
    model = opc.onnx.load(proto := parse(f"g {text}", **WEIGHTS))
    for inputs in calls:
        results = model(*inputs)
        check_against_runtime(results if isinstance(results, tuple) else [results], proto, inputs)
    assert len(model.programs) == 1


@pytest.mark.parametrize("name", UNROLLED)
def test_what_needs_a_value_while_tracing_is_unrolled_or_decided(name):
    text, calls = UNROLLED[name]
    proto = parse(f"g {text}", **WEIGHTS)
    assert control_of(graph_for(proto, *calls[0])) == []
    for inputs in calls:
        check_against_runtime(evaluated(proto, *inputs), proto, inputs)


def test_only_the_loop_that_hides_a_shape_is_unrolled():
    proto = parse(
        f"""g ({ROWS}) => (y) {{{IS_POSITIVE.replace("c =", "p =")}
            y = Loop(two, on, x) <{STEP}) {{d = Identity(c)
                u = If(p) <then_branch = t () => (z) {{z = CumSum(v, i)}},
                           else_branch = e () => (z) {{z = Neg(v)}}>}}>}}""",
        **WEIGHTS,
    )
    module = graph_for(proto, *X[0])
    assert control_of(module) == ["graph.if"] * 2
    for inputs in X:
        check_against_runtime(evaluate(module, *inputs), proto, inputs)


def test_a_size_in_a_body_may_be_one_in_a_later_call():
    proto = parse(
        f"""g ({ROWS}, float[m, 3] other) => (y) {{
            y = Loop(two, on, x) <{STEP}) {{d = Identity(c) u = Add(v, other)}}>}}""",
        **WEIGHTS,
    )
    model = opc.onnx.load(proto)
    for inputs in (normal(4, 3), normal(4, 3, seed=1)), (normal(4, 3), normal(1, 3)):
        check_against_runtime([model(*inputs)], proto, inputs)


def test_a_branch_on_a_size_that_a_spec_leaves_open_waits_for_run_time():
    proto = parse(
        f"""g ({ROWS}) => (y) {{{LENGTH} c = Greater(n, two)
            y = If(c) <then_branch = t () => (z) {{z = Abs(x)}},
                       else_branch = e () => (z) {{z = Neg(x)}}>}}""",
        **WEIGHTS,
    )
    program = opc.compile(opc.onnx.load(proto))
    for inputs in X:
        check_against_runtime([program(*inputs)], proto, inputs)


def test_a_loop_that_is_unrolled_since_a_size_changes_takes_sizes_for_which_it_does_not():
    proto = parse(
        f"""g ({ROWS}) => (y) {{
            y = Loop(two, on, x) <{STEP}) {{d = Identity(c) u = Slice(v, front, back)}}>}}""",
        **WEIGHTS,
    )
    program = opc.compile(opc.onnx.load(proto))
    for x in normal(7, 3), normal(0, 3):
        assert_same(program(x), x[:-4])


def test_a_body_slices_both_ways_between_bounds_from_a_table():
    proto = parse(
        f"""g ({ROWS}, int64[m, 2, 1] spans) => (y) {{
            y = Scan(spans) <num_scan_inputs = 1, body = b (span) => (s) {{
                a = Gather(span, zero) z = Gather(span, one)
                up = Slice(x, a, z) down = Slice(x, a, z, front, back)
                both = Concat<axis = 0>(up, down) s = ReduceSum<keepdims = 0>(both, front)}}>}}""",
        **WEIGHTS,
    )
    model, bounds = opc.onnx.load(proto), [-(2**63), -400, -3, -1, 0, 1, 5, 400]
    spans = np.array([[[a], [z]] for a in [*bounds, 2**63 - 1] for z in bounds])
    for (x,) in X:
        check_against_runtime([model(x, spans)], proto, (x, spans))
    assert len(model.programs) == 1


def test_a_scan_output_of_another_length_does_not_broadcast():
    proto = parse(f"g {COMPILED['a scan output of one row broadcasts'][0]}", **WEIGHTS)
    with pytest.raises(opc.ShapeError, match="do not fit to broadcast"):
        evaluated(proto, normal(4, 3), np.array(2))


def test_a_model_with_a_loop_is_inlined_and_differentiated():
    model = opc.onnx.load(parse(f"g {COMPILED['a recurrent layer'][0]}", **WEIGHTS))

    def unrolled(x):
        h, total = x[0], 0
        for k in range(4, -1, -1):
            h = np.tanh(h @ WEIGHTS["w"] + x[k])
            total = total - h.sum()
        return total

    found, wanted = opc.jit(
        lambda x: [opc.grad(f)(x) for f in (lambda x: model(x)[1].sum(), unrolled)]
    )(normal(5, 3))
    np.testing.assert_allclose(found, wanted, 1e-4, 1e-6)


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        (
            f"""{IS_POSITIVE} y = If(c) <then_branch = t () => (z) {{z = Gather(x, zero)}},
                                         else_branch = e () => (z) {{z = Neg(x)}}>""",
            opc.TraceError,
            r"values of x(.|\n)*float32\(3,\) in one place and float32\(5, 3\) in another",
        ),
        (
            f"y = Loop(most, on, x) <{STEP}) {{d = Identity(c) u = Neg(v)}}>",
            opc.LimitError,
            "no condition that can end it",
        ),
    ],
)
def test_what_can_be_neither_compiled_nor_unrolled_is_refused_with_the_reason(
    nodes, error, message
):
    with pytest.raises(error, match=message):
        evaluated(parse(f"g ({ROWS}) => (y) {{{nodes}}}", **WEIGHTS), normal(5, 3))


@pytest.mark.parametrize("size", ["3", "n"])
@pytest.mark.parametrize("source", ["v", "x", "w"])
@pytest.mark.parametrize(
    ("carried", "scanned"),
    [("float[3]", "float[3]"), ("float[3]", ""), ("float[k]", "float[k]"), ("", "")],
)
def test_a_loop_of_no_steps_has_onnx_runtimes_shapes(size, source, carried, scanned):
    proto = parse(
        f"""
        g (float[{size}] x, int64 steps) => (y, z) {{
            y, z = Loop(steps, , x) <body = b (int64 i, bool c, {carried} v)
                                            => (d, u, {scanned} s) {{
                d = Identity(c) u = Neg(v) s = Abs({source})
            }}>
        }}
        """,
        w=normal(200 if source == "w" and not scanned else 3),
    )
    inputs = normal(3), np.array(0)
    expected = on_runtime(proto, *inputs)
    if (carried, source) == ("", "v"):  # It knows no rank, and a program's result has only one.
        expected[1] = expected[1].reshape(0, 3)
    assert_same(evaluated(proto, *inputs), expected)


def test_a_loop_over_the_rows_of_an_empty_batch_does_not_run_its_body():
    proto = parse(
        """
        g (float[n, m] x, float[1, m] last) => (y) <int64 first = {0}> {
            shape = Shape(x)
            n = Gather(shape, first)
            rows = Loop(n, "") <body = b (int64 i, bool c) => (d, row) {
                d = Identity(c) row = Gather(x, i)
            }>
            y = Concat<axis = 0>(rows, last)
        }
        """
    )
    model, last = opc.onnx.load(proto), normal(1, 3)
    for x in normal(0, 3), normal(2, 3), normal(0, 3):
        assert_same(model(x, last), np.concatenate([x, last]))


def test_a_loop_of_no_steps_with_no_known_types_takes_them_from_its_body():
    proto = parse(
        """
        g (float[n] x, int64 steps) => (y) {y = own.Repeat(steps, x)}
        <domain: "own", opset_import: ["": 20]>
        Repeat (steps, x) => (y) {y = Loop(steps, "") <body = b (i, c) => (c, s) {s = IsNaN(x)}>}
        """
    )
    assert_same(opc.onnx.load(proto)(normal(3), 0), np.zeros((0, 3), bool))


def test_a_scan_of_no_steps_gives_its_state_and_empty_outputs():
    proto = parse(
        """
        g (float[3] start, float[n, 3] x) => (y, z) {
            y, z = Scan(start, x) <num_scan_inputs = 1, scan_output_axes = [-1],
                                   body = b (v, e) => (w, s) {w = Add(v, e) s = Neg(w)}>
        }
        """
    )
    assert_same(opc.onnx.load(proto)(normal(3), normal(0, 3)), (normal(3), normal(3, 0)))


def test_a_body_may_declare_its_step_as_a_vector():
    proto = parse(
        """
        g (int64 steps) => (y) {
            y = Loop(steps, "") <body = b (int64[1] i, bool[1] c) => (d, s) {
                d = Identity(c) s = Concat<axis = 0>(i, i)
            }>
        }
        """
    )
    assert_same(evaluated(proto, np.array(3)), on_runtime(proto, np.array(3)))


def test_a_body_may_list_its_weights_as_inputs():
    proto = parse(
        """
        g (float[2] x, bool c) => (y) {
            y = If(c) <then_branch = t (float[2] w = {1, 2}) => (r) {r = Mul(x, w)},
                       else_branch = e () => (r) {r = Neg(x)}>
        }
        """
    )
    assert_same(evaluated(proto, x := normal(2), np.array(True)), [x * np.float32([1, 2])])
