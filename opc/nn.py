"""Named operators. They trace like any other function, and also work on plain arrays."""

from opc.runtime.system import forks as _forks

with _forks.importing(__name__):
    from opc.compiler.api.nn.activations import gelu, leaky_relu, relu, sigmoid, silu, softplus
    from opc.compiler.api.nn.dropout import dropout
    from opc.compiler.api.nn.gated import (
        geglu,
        geglu_backward,
        glu,
        glu_backward,
        reglu,
        reglu_backward,
        swiglu,
        swiglu_backward,
    )
    from opc.compiler.api.nn.matmuls import attention, linear
    from opc.compiler.api.nn.norms import add_rms_norm, batch_norm, group_norm, layer_norm, rms_norm
    from opc.compiler.api.nn.positions import embedding, rope
    from opc.compiler.api.nn.softmax import cross_entropy, log_softmax, logsumexp, softmax
    from opc.compiler.api.nn.windows import (
        adaptive_avg_pool,
        avg_pool,
        conv,
        conv_transpose,
        max_pool,
    )

__all__ = [
    "adaptive_avg_pool",
    "add_rms_norm",
    "attention",
    "avg_pool",
    "batch_norm",
    "conv",
    "conv_transpose",
    "cross_entropy",
    "dropout",
    "embedding",
    "geglu",
    "geglu_backward",
    "gelu",
    "glu",
    "glu_backward",
    "group_norm",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsumexp",
    "max_pool",
    "reglu",
    "reglu_backward",
    "relu",
    "rms_norm",
    "rope",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "swiglu",
    "swiglu_backward",
]
