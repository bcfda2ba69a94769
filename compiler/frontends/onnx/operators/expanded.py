"""The operators that are traced through ONNX's own definitions, and what those leave unchecked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opc.compiler.frontends.python import operands
from opc.dialects.builder import Value

EXPANDED = frozenset(
    """
    Attention BlackmanWindow CausalConvWithState CenterCropPad DynamicQuantizeLinear
    Elu GeGLU GroupedMatMul HammingWindow HannWindow HardSigmoid HardSwish LeakyRelu LinearAttention
    LogCumSumExp Mish NegativeLogLikelihoodLoss PRelu Pack RotaryEmbedding Selu
    SoftmaxCrossEntropyLoss Softsign SwiGLU Swish ThresholdedRelu Unpack
    """.split()  # noqa: SIM905
)
"""Their definitions use only what opc has."""

_LOSSES = "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"

CHOICES: Mapping[str, Mapping[str, tuple[Any, ...]]] = {
    "Attention": {"qk_matmul_output_mode": (0, 1, 2, 3)},
    "CausalConvWithState": {"activation": ("none", "silu", "swish")},
    "GeGLU": {"approximate": ("none", "tanh")},
    "LinearAttention": {"update_rule": ("linear", "gated", "delta", "gated_delta")},
    **{name: {"reduction": ("none", "sum", "mean")} for name in _LOSSES},
}
"""The values that an attribute may have. A definition would take any other for one of them."""


def check_shapes(operator: str, inputs: Sequence[Value | None]) -> None:
    """A loss's definition would leave out the scores that have no target."""
    if operator in _LOSSES and (scores := inputs[0]) and (targets := inputs[1]):
        operands.require_shape("the targets", targets, scores.shape[:1] + scores.shape[2:])
