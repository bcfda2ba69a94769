"""Views, joins and constructors, with static sizes and with symbolic ones."""

import itertools

import numpy as np
import pytest

import opc
from support import assert_like_numpy, assert_same, jit_to_kernels, normal, tiled

pytestmark = pytest.mark.every_target

EXPRESSIONS = """
x[1], x[-1, ::2], x[..., ::-1], x[None, :, None, 1:], x[::-2, ..., -3:-1], x[0, 1, 2], x[()], x[5:2]
x.reshape(-1), x.reshape(x.shape[0], -1), x.reshape(-1, 2), x.T.reshape(-1), x.ravel(), x.flatten()
x.reshape(-1, 2, order="F"), x.reshape(-1)[1:], x.T.reshape(x.shape), x[:, 1:].reshape(-1)[3:]
x.T, x.mT, x.transpose(1, 0, 2), np.moveaxis(x, 0, -1), x.swapaxes(0, 1)
np.permute_dims(x, (2, 0, 1))
np.flip(x), np.flip(x, (0, -1)), np.flipud(x), np.fliplr(x)
*np.split(x, 2, -1), *np.split(x, [1, 3], 2), *np.array_split(x, 3, 2), *np.unstack(x[:2, :, 0])
x[:1].squeeze(0), np.expand_dims(x, (0, 2)), np.atleast_2d(x[0, 0]), np.broadcast_to(x[:1], x.shape)
*np.broadcast_arrays(x[:, :1], x[0]), np.broadcast_to(x[0, 0, 0], (2, 3))
np.concatenate([x, 2 * x, x > 0], 1), np.concatenate([x, x], None)
np.hstack([x, x]), np.vstack([x, x])
np.stack([x, -x]), np.stack([x, -x], -1), np.stack([x, -x], -1).reshape(*x.shape[:2], -1)
np.column_stack([x[0, 0], x[1, 0]]), np.append(x, 1.5), np.concatenate([x, x], 2)[..., 3::2]
np.concatenate([x, x + 1], 1).reshape(-1)[5:], np.concatenate([x, x + 1])[3]
np.concatenate([x, -x], 2)[..., ::-3]
np.pad(x, 1), np.pad(x, (1, 2), constant_values=(5, 7)), np.pad(x, ((0, 1), (2, 0), (1, 3)))
np.roll(x, 1, 0), np.roll(x, (-1, 5), (1, 2)), np.roll(x, 7), np.roll(x, -100, 2), np.roll(x, 0, 1)
np.zeros_like(x), np.ones_like(x, dtype=bool), np.full_like(x, 2.5, dtype=int)
np.full_like(x, x[0])
np.zeros(3, like=x), np.ones((2, x.shape[0]), "i2", like=x), np.full(x.shape[1], 7, like=x)
x * np.arange(x.shape[-1], like=x), np.arange(x.size, 2, -3, like=x), np.arange(0, 1, 0.15, like=x)
np.arange(0.1, 9, 0.7, dtype="f4", like=x), np.arange(x.shape[0], dtype="f4", like=x)
np.arange(3, 3, like=x)
x / x.shape[0], x[: x.shape[0] // 2] * x.size, x.copy(), np.array([x[0, 0, 0], 2], like=x)
"""


@pytest.mark.parametrize("line", EXPRESSIONS.strip().splitlines())
def test_numpy_code_traces_unchanged(line):
    function = eval(f"lambda x: ({line},)", {"np": np})
    jitted = jit_to_kernels(function)
    for shape in ((3, 4, 6), (4, 5, 34), (7, 2, 70)):
        assert_same(jitted(normal(*shape)), function(normal(*shape)), str(shape))
    assert len(jitted.programs) == 2


def test_one_program_slices_every_length_as_numpy_does():
    bounds = (None, -9, -2, -1, 0, 1, 3, 2**70)
    slices = [slice(*s) for s in itertools.product(bounds, bounds, (1, 2, -1, -3))]
    program = opc.compile(lambda x: [x[s] for s in slices], "i32[n]")
    for length in range(12):
        x = np.arange(length, dtype=np.int32)
        assert_same(program(x), [x[s] for s in slices], f"length {length}")


def test_one_program_rolls_and_pads_every_length():
    def function(x, k):
        return np.roll(x, k, 0), np.roll(x, 1, 1) + np.roll(x, -1, 1), np.pad(x, 1)[1:-1, 2:] + x

    program = opc.compile(function, "f32[n,m]", "int")
    for n, m, k in itertools.product((0, 1, 2, 19), (0, 1, 2, 35), (-20, 0, 3)):
        assert_same(program(normal(n, m), k), function(normal(n, m), k), str((n, m, k)))


def test_a_run_time_index_does_not_recompile():
    row = jit_to_kernels(lambda x, k: x[k] + x[k : k + 1])
    for k in range(9):
        assert_same(row(normal(9, 5), k), 2 * normal(9, 5)[k : k + 1])
    assert len(row.programs) == 1
    with pytest.raises(IndexError, match="index 9 is out of range for an axis of length 9"):
        row(normal(9, 5), 9)


def test_the_standards_spellings_trace_and_work_on_plain_arrays():
    def function(xp, x):
        return (
            xp.concat([x, x], axis=1),
            xp.stack([x, x], axis=-1),
            xp.reshape(x, (-1,)),
            xp.permute_dims(x, (1, 0)),
            xp.transpose(x),
            xp.matrix_transpose(x),
            xp.moveaxis(x, 0, 1),
            xp.flip(x, axis=0),
            xp.roll(x, 1, axis=1),
            xp.pad(x, 1, constant_values=2),
            xp.squeeze(xp.expand_dims(x, axis=0), 0),
            xp.broadcast_to(x, (2, 3, 4)),
            *xp.broadcast_arrays(x, x[0]),
            *xp.split(x, 2, axis=1),
            *xp.unstack(x),
            xp.arange(1, 9, 2, dtype=xp.int8),
            xp.zeros((2, 3)),
            xp.ones(2, dtype=xp.bool),
            xp.full((2,), 3),
            xp.zeros_like(x),
            xp.ones_like(x),
            xp.full_like(x, 4),
            xp.asarray([[1, 2], [3, 4]], dtype=xp.float32),
        )

    x = normal(3, 4)
    assert_same(jit_to_kernels(lambda x: function(x.__array_namespace__(), x))(x), function(np, x))
    assert_same(function(opc, x), function(np, x))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "?"])
@pytest.mark.parametrize("shape", [(16, 16), (67, 130), (300, 9)])
def test_transposed_operands_are_tiled(dtype, shape):
    a, b = ((normal(*s) * 9).astype("i4").astype(dtype) for s in (shape, shape[::-1]))
    program = assert_like_numpy(lambda a, b: (a + b.T, b.T * b.T), a, b).programs[0]
    assert "kernel.scratch" in program.ir("kernel") or min(shape) < 16


@pytest.mark.cpu_only
def test_a_short_last_axis_is_not_the_one_vectorised():
    program = assert_like_numpy(
        lambda x, w: np.sqrt(x * x + w) / w, normal(1000, 3), tiled([2])[:3]
    ).programs[0]
    assert program.ir("kernel").count("over [column < 3, i0 <") == 2


def test_a_stack_of_many_arrays_is_one_kernel():
    jitted = assert_like_numpy(lambda x: np.stack([x + k for k in range(200)]), normal(21))
    assert len(jitted.programs[0].kernels) == 1


def test_an_update_in_place_is_seen_through_every_name():
    def function(x):
        y = z = x * 2
        y += 1
        np.multiply(y, x, out=y)
        return z

    assert_like_numpy(function, normal(67))


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_pad_continues_an_array_with_its_own_elements(mode):
    def padded(x):
        return opc.pad(x, 1, mode=mode), np.pad(x, [(0, 7), (9, 2)], mode), np.pad(x[:0], 0, mode)

    jitted = assert_like_numpy(padded, normal(3, 4))
    for shape in ((1, 2), (2, 5), (9, 3)):
        assert_same(jitted(x := normal(*shape)), padded(x))
    counts = np.bincount(np.pad(np.arange(3), 4, mode)).astype(float)
    assert_same(opc.grad(lambda x: np.pad(x, 4, mode).sum())(np.ones(3)), counts)
    with pytest.raises(opc.ShapeError, match="axis 0 is empty"):
        opc.jit(lambda x: np.pad(x, 1, mode))(np.ones(0))


def test_what_only_numpys_namesake_takes_works_inside_a_trace_as_outside():
    assert_like_numpy(lambda x: opc.reshape(x, (3, 2), order="F"), normal(2, 3))
    assert_like_numpy(lambda x: opc.pad(x, 1, "reflect", reflect_type="odd"), normal(3))
