"""Convolutional networks as ONNX files, exported from PyTorch with an open batch axis."""

from __future__ import annotations

import warnings
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor, nn


def _layer(
    channels: int, filters: int, taps: int, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    convolution = nn.Conv2d(channels, filters, taps, stride, taps // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    nn.init.normal_((norm := nn.BatchNorm2d(filters)).bias, std=0.1)
    return [convolution, norm]


class _InvertedResidual(nn.Sequential):
    def __init__(self, channels: int, filters: int, stride: int, expansion: int) -> None:
        wide = channels * expansion
        expand = [*_layer(channels, wide, 1), nn.ReLU6()] if expansion > 1 else []
        super().__init__(
            *expand, *_layer(wide, wide, 3, stride, wide), nn.ReLU6(), *_layer(wide, filters, 1)
        )
        self.is_residual = stride == 1 and channels == filters

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = super().forward(x)  # type: ignore[no-untyped-call]
        return x + y if self.is_residual else y


def mobilenet() -> nn.Module:
    """The layers of MobileNetV2, with random weights."""
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    layers, channels = [*_layer(3, 32, 3, 2), nn.ReLU6()], 32
    for stage, (filters, blocks, stride) in enumerate(stages):
        for block in range(blocks):
            step, expansion = 1 if block else stride, 6 if stage else 1
            layers.append(_InvertedResidual(channels, filters, step, expansion))
            channels = filters
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)
    return nn.Sequential(*layers, *_layer(channels, 1280, 1), nn.ReLU6(), *head)


def _twice(channels: int, filters: int) -> nn.Module:
    first, second = _layer(channels, filters, 3), _layer(filters, filters, 3)
    return nn.Sequential(*first, nn.ReLU(), *second, nn.ReLU())


class UNet(nn.Module):
    """Four levels of 16 to 128 channels, with random weights."""

    def __init__(self) -> None:
        super().__init__()
        widths = 16, 32, 64, 128
        self.down = nn.ModuleList(map(_twice, (3, *widths), widths))
        self.rise = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[-2::-1])
        self.up = nn.ModuleList(_twice(2 * n, n) for n in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for level in self.down:
            skips.append(level(nn.functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for rise, level in zip(self.rise, self.up, strict=True):
            x = level(torch.cat([skips.pop(), rise(x)], 1))
        logits: Tensor = self.head(x)
        return logits


def resnet50() -> nn.Module:
    """`microsoft/resnet-50`, with its trained weights."""
    kind = import_module("transformers").ResNetForImageClassification
    model: nn.Module = kind.from_pretrained("microsoft/resnet-50", return_dict=False)
    return model


def export(model: nn.Module, side: int, path: Path) -> None:
    """For square images in colour."""
    with warnings.catch_warnings(action="ignore"):  # Of its age, and of a check on the channels.
        torch.onnx.export(
            model.eval(),
            (torch.zeros(1, 3, side, side),),
            path,
            input_names=["images"],
            output_names=["y"],
            dynamic_axes={"images": {0: "batch"}, "y": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
