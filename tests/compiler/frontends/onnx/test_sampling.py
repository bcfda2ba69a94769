"""Boxes, grids and Fourier transforms, against ONNX Runtime and NumPy."""

import numpy as np
import pytest

import opc
from support import assert_same, normal
from support.exported import Library
from support.models import (
    assert_gradient,
    assert_like_runtime,
    check_graph,
    check_program,
    evaluated,
    of_node,
)


def suppression(batch=2, classes=3, count=30, most=4, overlap=0.3, threshold=0.1, centred=0):
    boxes = normal(batch, count, 4, seed=1) + np.float32([0, 0, 1, 1])
    inputs = {"boxes": boxes, "scores": normal(batch, classes, count).round(1), "most": [most]}
    inputs["overlap"] = np.float32([overlap])
    inputs["threshold"] = None if threshold is None else np.float32([threshold])
    return of_node("NonMaxSuppression", inputs, center_point_box=centred)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"centred": 1, "overlap": 0.05},
        {"threshold": None, "most": 2**62},
        {"most": 0},
        {"overlap": 0},
    ],
)
def test_suppression(changes):
    check_graph(*suppression(**changes))


@pytest.mark.full
@pytest.mark.every_target(sampled=False)
def test_one_program_suppresses_any_number_of_boxes():
    cases = (
        suppression(),
        suppression(1, 5, 200, 50),
        suppression(threshold=9),
        suppression(1, 1, 1),
    )
    check_program(cases[0][0], *(inputs for _, *inputs in cases))


def regions(count=5, dtype=np.float32, **attributes):
    """Some leave the image, and the last is upside down."""
    corners = np.sort(normal(count, 2, 2) * 9 + 6, 1).reshape(count, 4)
    corners[-1:] = [5, 5, 4.5, 4]
    inputs = {"x": normal(2, 3, 7, 9).astype(dtype), "regions": corners.astype(dtype)}
    inputs["images"] = np.arange(count) % 2
    sizes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    return of_node("RoiAlign", inputs, **sizes | attributes)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_regions(mode, ratio, opset):
    check_graph(*regions(mode=mode, sampling_ratio=ratio, opset=opset))


@pytest.mark.full
@pytest.mark.every_target(sampled=False)
def test_one_program_aligns_any_number_of_regions():
    check_program(regions()[0], *(regions(count)[1:] for count in (5, 1, 40)))


def test_bad_boxes_are_errors():
    with pytest.raises(opc.ShapeError, match="iou_threshold must be from 0 to 1"):
        evaluated(*suppression(overlap=1.5))
    proto, x, corners, images = regions()
    for shift in -1, 1:
        with pytest.raises(IndexError):
            evaluated(proto, x, corners, images + shift)


def sampled(shape=(2, 3, 4, 5), dtype=np.float32, **attributes):
    rank = len(shape) - 2
    grid = normal(shape[0], *(3,) * rank, rank, seed=1) * 1.5
    return of_node(
        "GridSample", {"x": normal(*shape, dtype=dtype), "grid": grid.astype(dtype)}, **attributes
    )


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("is_aligned", [0, 1])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grids(mode, padding, is_aligned):
    for shape in (2, 3, 4, 5), (1, 2, 2, 3, 4)[: 4 if mode == "cubic" else 5]:
        check_graph(*sampled(shape, mode=mode, padding_mode=padding, align_corners=is_aligned))


@pytest.mark.full
@pytest.mark.every_target(sampled=False)
def test_one_program_samples_any_image():
    check_program(sampled()[0], *(sampled(shape)[1:] for shape in [(2, 3, 4, 5), (1, 1, 1, 9)]))


@pytest.mark.full
def test_a_grid_may_point_anywhere():
    grid = np.float32([[np.inf, 0], [0, -1e30], [np.nan, 0]]).reshape(1, 1, 3, 2)
    y = opc.onnx.load(sampled()[0])(normal(1, 1, 4, 4), grid)
    assert_same(y.ravel() + 0, np.float32([0, 0, np.nan]))


@pytest.mark.full
def test_sampling_is_differentiated():
    proto, x, grid = sampled(dtype=np.float64)
    warp = opc.onnx.load(proto)
    assert_gradient(lambda grid: warp(x, grid), grid)
    proto, x, *rest = regions(dtype=np.float64)
    align = opc.onnx.load(proto)
    assert_gradient(lambda x: align(x, *rest), x)


@pytest.mark.full
@pytest.mark.parametrize("make", [suppression, regions])
def test_boxes_run_from_c(make, tmp_path):
    proto, *inputs = make()
    found, *shape = Library.of(opc.onnx.load(proto), *inputs, out=tmp_path)(*inputs)
    assert_like_runtime(found[: shape[0][0] if shape else None], proto, *inputs)


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


@pytest.mark.parametrize("length", [None, 1, 5, 12])
@pytest.mark.parametrize(
    ("parts", "inverse", "onesided", "function"),
    [
        *((parts, 0, 0, np.fft.fft) for parts in (1, 2)),
        *((parts, 1, 0, np.fft.ifft) for parts in (1, 2)),
        (1, 0, 1, np.fft.rfft),
        (2, 1, 1, np.fft.irfft),
    ],
)
def test_a_transform_of_any_length(parts, inverse, onesided, function, length):
    x = normal(2, 7, 3, parts)
    inputs = {"x": x, "length": length, "axis": -3}
    (y,) = evaluated(*of_node("DFT", inputs, inverse=inverse, onesided=onesided))
    np.testing.assert_allclose(as_complex(y), function(as_complex(x), length, 1), 1e-5, 1e-5)


@pytest.mark.full
@pytest.mark.every_target(sampled=False)
@pytest.mark.parametrize("parts", [1, 2])
def test_one_program_transforms_signals_of_any_length(parts):
    inputs = {"x": normal(1, 12, parts), "step": np.array(5), "window": (window := normal(12))}
    proto, _ = of_node("STFT", inputs, weights=["step", "window"], onesided=2 - parts)
    model = opc.onnx.load(proto)
    for x in normal(1, 12, parts), normal(3, 100, parts):
        frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), 12, 1)[:, ::5] * window
        expected = (np.fft.rfft if parts == 1 else np.fft.fft)(frames)
        np.testing.assert_allclose(as_complex(model(x)), expected, 1e-5, 1e-5)
    assert len(model.programs) == 1
    with pytest.raises(opc.ShapeError, match="longer than the signal"):
        model(normal(1, 11, parts))


def test_a_real_signal_may_have_two_axes_as_pytorch_exports_it():
    inputs = {"x": normal(2, 20), "step": np.array(3), "window": normal(8)}
    check_graph(*of_node("STFT", inputs, weights=["step", "window"]))
