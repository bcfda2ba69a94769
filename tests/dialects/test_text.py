from pathlib import Path

import numpy as np
import pytest

import opc
from opc.dialects import text
from opc.dialects.evaluate import evaluate
from support import assert_same, normal

VERSION_1 = Path(__file__).with_name("version1.mlir").read_text()
VERSION_2 = Path(__file__).with_name("version2.mlir").read_text()
VERSION_3 = Path(__file__).with_name("version3.mlir").read_text()
VERSION_4 = Path(__file__).with_name("version4.mlir").read_text()
VERSION_5 = Path(__file__).with_name("version5.mlir").read_text()
VERSION_6 = Path(__file__).with_name("version6.mlir").read_text()


def test_a_version_6_file_runs():
    arrays = (
        np.array([[[1.0, 2, 3, 4]]]),
        np.array([[[1.0, 10]], [[-1, 0]]]),
        np.array([0, 1, 0, 1]),
    )
    expected = [
        *([[[20, 42], [0, -2]]], [[[0, 244, 0, 420]]], [[[84, 208]], [[-4, -8]]], [[[21], [-1]]]),
        *([[[1, 3, 4]]], [[[6, 9]]], [[[20, 0], [42, -2]]], [3, 4], [1, 2], [6, 16]),
    ]
    program = opc.compile(VERSION_6)
    for results in (program(*arrays), evaluate(text.parse(VERSION_6), *arrays)):
        assert [found.tolist() for found in results] == expected
    assert text.show(text.parse(shown := program.ir())) == shown


@pytest.mark.full
def test_a_version_5_file_runs():
    x, a, bits = np.array([4.0, -1, 0.5, 5]), np.array([[2.0, 1], [0, 3]]), np.uint64([12, 7 << 32])
    spectrum, gram, linalg = np.fft.ifft(x * 2j), a.T @ a, np.linalg
    expected = [
        *([0, 2, 3], [4, 5], [1, 2, 0, 3], [0.5], [2], [1, 0, 0, 2], [[4, 0.5], [-1, 5]]),
        *(spectrum.real, spectrum.imag, linalg.solve(a, gram), 6, linalg.cholesky(gram)),
        *(linalg.qr(a).R, linalg.eigvalsh(gram), [2, 3], linalg.svdvals(a), linalg.inv(a)),
        *([2, 1], [12 + (7 << 32)], x.view(np.int64), [12, 0, 0, 7], 0xE169C58D_6627E8D5, [6, 24]),
    ]
    program = opc.compile(VERSION_5)
    for results in (program(x, a, bits, 2j), evaluate(text.parse(VERSION_5), x, a, bits, 2j)):
        for found, wanted in zip(results, expected, strict=True):
            if found.dtype.kind in "iu":
                assert found.tolist() == np.asarray(wanted).tolist()
            else:
                np.testing.assert_allclose(found, wanted, 1e-14, 1e-14)
    assert text.show(text.parse(shown := program.ir())) == shown


@pytest.mark.every_target
def test_a_version_4_file_runs():
    x, table = np.arange(9.0), normal(9, 3, dtype="f8")
    sums, row = np.cumsum(x[:5]), table[2:3]
    expected = [sums, (row**2) ** 2, np.stack([row, row**2]), np.array(10 / 32)]
    updated, program = np.concatenate([sums, x[5:]]), opc.compile(VERSION_4)
    assert_same(evaluate(text.parse(VERSION_4), x, table, 2), [*expected, updated])
    assert_same([*program(x, table, 2), x], [*expected, updated])
    assert text.show(text.parse(shown := program.ir())) == shown

    ones = np.ones(9)
    with pytest.raises(ValueError, match="too long"):
        program(ones, table, 2)
    assert_same(ones, np.array([1.0, 2, 3, 4, 5, 6, 7, 8, 1]))


def test_a_version_1_file_runs():
    x, y = normal(5, 6), normal(10, dtype="f2")[::2]
    value, s = x[:, :3], 1 / (1 + np.exp(-x[:, 3:]))
    back = np.concatenate([value * s * s, value * s * s * value * (1 - s)], 1)
    scaled = y.astype("f4") * np.float32(0.3)
    expected = np.concatenate([(back[2, ::-2, None] + scaled).ravel(), [0.5, 1]])
    expected[:2] = -np.inf
    for results in (
        opc.compile(VERSION_1)(x, y, 0.3, 2),
        evaluate(text.parse(VERSION_1), x, y, 0.3, 2),
    ):
        np.testing.assert_allclose(results[0], expected, 1e-5)
        assert_same(results[1], scaled.astype("f2"))


@pytest.mark.every_target
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_version_2_file_runs(dtype, host_target):
    source = VERSION_2.replace("f32", dtype)
    kind, tolerance = {"f32": (np.float32, 1e-5), "f16": (np.float16, 4e-3)}[dtype]
    given = [normal(*shape, dtype=kind) for shape in ((5, 6), (6,), (5, 1))]
    x, w, grad = (array.astype(np.float64) for array in given)
    mean, variance = (x * w).mean(1, keepdims=True), (x * w).var(1, keepdims=True)
    back = grad * (1 + 2 * (x * w - mean)) / 6
    expected = mean, variance, back * w, (back * x).sum(0)
    program = opc.compile(source, target=host_target)
    for results in (program(*given), evaluate(text.parse(source), *given)):
        for found, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(found, wanted, tolerance, tolerance)


@pytest.mark.every_target
def test_a_version_3_file_runs(host_target):
    nan = np.nan
    given = np.float32([0, 4]), np.float32([nan, 2]), np.float32([nan, 3, nan, 0]), 7
    program = opc.compile(VERSION_3, target=host_target)
    for results in (program(*given), evaluate(text.parse(VERSION_3), *given)):
        assert [x.tolist() for x in results] == [[0, 8], [0, 2], [0, 2, 0, 3], 1282168116]


def test_a_result_that_is_not_differentiated_puts_no_nan_in_the_gradient():
    program = opc.compile("""graph.func @f(%x: f32[2], %grad: f32[1]) version 2 {
        %mean, %variance = nn.moments %x axes [0] : f32[1], f32[1]
        %dx = graph.vjp %mean, %grad, %x : f32[2]
        graph.return %dx
    }""")
    assert program(np.float32([1, np.inf]), np.float32([1])).tolist() == [0.5, 0.5]


def test_a_gradient_passes_through_another_value_whose_gradient_is_wanted():
    program = opc.compile("""graph.func @f(%x: f32[2], %grad: f32[2]) version 2 {
        %w = graph.multiply %x, %x : f32[2]
        %y = graph.add %w, %x : f32[2]
        %dx, %dw = graph.vjp %y, %grad, %x, %w : f32[2], f32[2]
        graph.return %dx, %dw
    }""")
    dx, dw = program(np.float32([1, 2]), np.float32([1, 10]))
    assert (dx.tolist(), dw.tolist()) == ([3, 50], [1, 10])


def test_text_is_printed_in_the_oldest_version_that_can_hold_it():
    assert " version 1 " in opc.compile(opc.nn.layer_norm, "f32[n,8]").ir()
    assert " version 2 " in text.show(text.parse(VERSION_2))
    assert " version 3 " in opc.compile(lambda x, s: x + s % 2**32, "f32[n]", "int").ir()


@pytest.mark.parametrize("declared", [" ", " version 1 "])
def test_text_must_declare_the_version_that_it_needs(declared):
    with pytest.raises(opc.Error, match="needs `version 2`"):
        text.parse(VERSION_2.replace(" version 2 ", declared))


@pytest.mark.parametrize(
    "line",
    [
        'graph.scan %x kind "sum" axis 0 every 2 : i64[4]',
        'graph.reduce %x kind "sum" axes [0] every 2 partial : i64[2]',
        'graph.scatter %x, %x, %x, %x, %x axes [0] kind "sum" grouped 0 : i64[4]',
    ],
)
def test_the_keys_that_passes_add_are_not_part_of_older_versions(line):
    source = f"graph.func @f(%x: i64[4]) version 1 {{\n%y = {line}\ngraph.return %y\n}}"
    with pytest.raises(opc.Error, match="needs `version 6`"):
        text.parse(source)
    assert " version 6 " in text.show(text.parse(source.replace("version 1", "version 6")))


@pytest.mark.parametrize(("rate", "k", "need"), [(0.3, 5, "for a row"), (-1.0, 2, "rate > 0.0")])
def test_its_guards_are_checked(rate, k, need):
    with pytest.raises(opc.ShapeError, match=need):
        opc.compile(VERSION_1)(normal(5, 6), normal(10, dtype="f2")[::2], rate, k)


@pytest.mark.parametrize("stage", ["graph", "fused", "kernel"])
@pytest.mark.parametrize("source", [VERSION_1, VERSION_2, VERSION_3], ids=["1", "2", "3"])
def test_every_stage_prints_parses_verifies_and_says_which_it_is(source, stage):
    printed = opc.compile(source).ir(stage)
    assert printed.startswith(f'builtin.module attributes {{graph.stage = "{stage}"}}')
    assert text.show(text.parse(printed)) == printed


def test_a_requirement_that_nobody_guarded_is_checked_all_the_same():
    program = opc.compile("""graph.func @f(%x: f32[n], %y: f32[m]) {
        %part = graph.slice %x start [2] step [1] : f32[m]
        graph.return %part
    }""")
    assert_same(program(normal(5), normal(3)), normal(5)[2:])
    with pytest.raises(opc.ShapeError, match=r"for graph\.slice"):
        program(normal(5), normal(4))


def test_a_kernel_cannot_prefetch_an_array_that_it_is_not_given():
    launch = 'kernel.launch title "k" { kernel.prefetch %x offset 0 }'
    with pytest.raises(opc.TraceError, match="prefetch only an array that it reads or writes"):
        text.parse(at_stage("kernel", function(f"%y = kernel.alloc : f32[4] {launch}")))


@pytest.mark.parametrize(
    ("body", "results", "message"),
    [
        ('%a = kernel.accumulate %v kind "sum" : f32[]', "f32[], f32[]", "for each result"),
        ('%a = kernel.accumulate %v kind "argmax" : f32[]', "f32[]", "must be i64"),
        ('%a = kernel.accumulate %v kind "max" flush 8 : f32[]', "f32[]", "only a sum"),
        ('%a = kernel.accumulate %v kind "sum" compensated : f32[]', "f32[]", "that flushes"),
        ('%a = kernel.accumulate %v kind "sum" contract : f32[]', "f32[]", "graph.multiply"),
    ],
)
def test_accumulators_must_fit_their_loop(body, results, message):
    names = ", ".join(f"%r{k}" for k in range(results.count("[")))
    loop = f"{names} = kernel.reduce over [j < 4] : {results}"
    launch = (
        f'kernel.launch title "k" {{ {loop} {{ %v = kernel.load %x offset 0 : f32[] {body} }} }}'
    )
    with pytest.raises(opc.TraceError, match=message):
        text.parse(at_stage("kernel", function(f"%y = kernel.alloc : f32[4] {launch}")))


def at_stage(stage, func):
    return f'builtin.module attributes {{graph.stage = "{stage}"}} {{ {func} }}'


def function(body, parameters="%x: f32[4], %n: i32[4]"):
    return f"graph.func @f({parameters}) version 2 {{\n{body}\n graph.return %y \n}}"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "is empty"),
        ("hello", "not registered"),
        (function("%y = graph.exp %x : f32[4]")[:-1], "malformed"),
        (function("%y = graph.expo %x : f32[4]"), "graph.expo is not registered"),
        (function("%y = graph.exp %z : f32[4]"), "%z is not defined"),
        (function("%y = graph.exp %x"), "type of the result"),
        (function("%y = graph.exp %x : f32[5]"), "needs 4 == 5"),
        (function("%y = graph.exp %x : f32[m]"), "uses m, which no argument defines"),
        (function("%y = graph.exp %n : i32[4]"), "not defined for int32"),
        (function("%y = graph.exp %x, %x : f32[4]"), "takes 1 operand"),
        (function("%y = graph.exp : f32[4]"), "takes 1 operand"),
        (function("%y = graph.add %x, %n : f32[4]"), "one dtype"),
        (function("%y = graph.less %x, %x : f32[4]"), "must be bool"),
        (function("%y = graph.slice %x start [2] step [1] : f32[3]"), "it needs"),
        (function("%y = graph.slice %x step [1] : f32[3]"), "needs 'start'"),
        (function("%y = graph.transpose %x axes [1] : f32[4]"), "each axis once"),
        (function("%y = graph.reshape %x : f32[3]"), "needs 4 == 3"),
        (function("%y = graph.concat %x, %x axis 1 : f32[8]"), "out of range"),
        (function("%y = graph.full value 300 : u8[]"), "not a value of uint8"),
        (function('%y = graph.constant key "w" : f32[2]'), "no resource"),
        (function("%y = nn.glu %x axis 0 : f32[3]"), "needs 4 == 6"),
        (function("%y = kernel.alloc : f32[3]"), "not part of stage graph"),
        (function("%y = graph.exp %x : f32[a*b]", "%x: f32[a*b]"), "no argument reveals"),
        ("graph.func @f() version 7 { whatever }", "up to version 6, not 7"),
        (function("%y = nn.moments %x axes [0] : f32[1]"), "2 result"),
        (function("%y, %v = nn.moments %x axes [0] : f32[1], f32[2]"), "needs 1 == 2"),
        (function("%y, %z = graph.exp %x : f32[4], f32[4]"), "1 result"),
        (function("%y, %z = graph.vjp %x, %x, %x : f32[4], f32[4]"), "one result for each x"),
        (at_stage("late", function("%y = graph.exp %x : f32[4]")), "must be one of graph, fused"),
        (at_stage("fused", function("%y = graph.exp %x : f32[4]")), "not part of stage fused"),
        (at_stage("kernel", function("%y = kernel.alloc : f32[4]")), "is at stage kernel"),
        ("graph.func @f() {}", "empty block|must end with"),
        (function("%y = graph.exp %x : f32[4]") * 2, "exactly one"),
        (VERSION_1.replace("807f", ""), "has 6 bytes"),
    ],
)
def test_malformed_ir_is_refused_with_its_cause(source, message):
    with pytest.raises(opc.TraceError, match=message):
        opc.compile(source)
