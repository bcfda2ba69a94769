"""The names that a graph's lines may use besides `np`, as opc and as plain NumPy mean them."""

import math
from types import SimpleNamespace

import numpy as np
import scipy.special

import opc
from fuzz.graphs import windows
from opc.dialects.philox import PhiloxOp


def put(x, key, values):
    x = np.array(x, like=x)
    x[key] = values
    return x


def add_at(x, key, values):
    np.add.at(x := np.array(x, like=x), key, values)
    return x


def padded(part, like):
    """One whose length depends on values, at the start of zeros."""
    zeros = np.zeros_like(like, part.dtype)
    zeros[: len(part)] = part
    return zeros


def whole(x):
    """Ones and zeros, whose sums and products are exact in any order."""
    return (x > 1).astype(x.dtype)


def tame(x):
    return np.where(abs(x) < 16, x, 1) / 4


def regular(x, n):
    """A corner of each matrix, made so near to the identity that no error grows."""
    return tame(x[..., :n, :n].astype(np.float64)) / (16 * n) + np.eye(n)


def size(x):
    """For a bound on an error. Infinities and NaNs have none."""
    return np.where(np.isfinite(x), abs(x + 0.0), 0)  # The least integer has no positive.


def batch(x, count, axis):
    """Members that differ, and have only the elements of `x`."""
    kinds = [x, np.flip(x), np.roll(x, 1)] if x.ndim else [x] * 3
    return np.take(np.stack(kinds, axis), np.arange(count) % 3, axis)


def _looped(function, in_axes, out_axis):
    def mapped(*args):
        members = zip(
            *(np.moveaxis(x, k, 0) for x, k in zip(args, in_axes, strict=True)), strict=True
        )
        return np.stack([function(*member) for member in members], out_axis)

    return mapped


def _linear(function, x):
    """For a function that takes only real numbers, so that an imaginary step passes through it."""
    return function(x.real) + 1j * function(x.imag) if np.iscomplexobj(x) else function(x)


def _tangent(function, x, direction):
    """By a step along the imaginary axis, in which nothing cancels."""
    moved = x.astype(np.float64) + 1e-30j * direction.astype(np.float64)
    return (np.imag(function(moved)) / 1e-30).astype(x.dtype)


def widened(x):
    """opc holds a 16-bit float as a float32, which a cast, a store or a result rounds."""
    return x.astype(np.float32) if "float16" in x.dtype.name else x


def pair(real, imag):
    """The complex numbers with exactly these parts."""
    z = np.array(real * 1j + imag, like=real)
    z.real, z.imag = real, imag
    return z


def _cast(x, name):
    if x.dtype.kind == "c" and np.dtype(name).kind not in "bc":  # NumPy would warn.
        x = x.real
    if x.dtype.kind == "f" and np.dtype(name).kind in "iu":  # NumPy leaves the range undefined.
        low, high = (np.array(limit, name) for limit in (np.iinfo(name).min, np.iinfo(name).max))
        x = np.nan_to_num(x.astype(np.float64))
        return np.where(x >= high, high, np.where(x <= low, low, x.astype(name)))
    return widened(x.astype(name))


def _in_float64(function):
    return lambda x: function(x.astype(np.float64)).astype(x.dtype)


def _softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def _rms_norm(x, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def _attention(q, k, v, mask=0, *, causal, scale):
    scores = q @ k.mT * scale + mask
    return _softmax(np.where(np.tri(*scores.shape[-2:]) >= causal, scores, -np.inf)) @ v


def _glu(x, axis):
    value, gate = np.split(x, 2, axis)
    return value / (1 + np.exp(-gate))


def _special(name, x):
    """SciPy takes a 16-bit float to float64, and the judge has only its float32."""
    return getattr(scipy.special, name)(x.astype(np.float32) if x.itemsize == 2 else x)


def _uniform(seed, shape):
    counters = np.arange(math.prod(shape), dtype=np.uint64).reshape(shape)
    with np.errstate(over="ignore"):
        bits = PhiloxOp.compute(None, np.uint64(seed), counters, np.uint64(0))
    return (bits >> 40).astype(np.float32) / 2**24


_erf = _in_float64(scipy.special.erf)
_NN = SimpleNamespace(
    sigmoid=lambda x: 1 / (1 + np.exp(-x)),
    silu=lambda x: x / (1 + np.exp(-x)),
    gelu=lambda x: x * (1 + _erf(x * 0.5**0.5)) / 2,
    softplus=lambda x: np.log(1 + np.exp(x)),
    glu=_glu,
    softmax=_softmax,
    log_softmax=lambda x, axis: np.log(_softmax(x, axis)),
    logsumexp=lambda x, axis: np.log(np.exp(x).sum(axis)),
    rms_norm=_rms_norm,
    layer_norm=lambda x, eps: _rms_norm(x - x.mean(-1, keepdims=True), eps),
    attention=_attention,
    conv=windows.conv,
    conv_transpose=windows.conv_transpose,
    max_pool=windows.max_pool,
    avg_pool=windows.avg_pool,
)
_SHARED = {
    "np": np,
    "put": put,
    "padded": padded,
    "pair": pair,
    "add_at": add_at,
    "whole": whole,
    "tame": tame,
    "size": size,
    "batch": batch,
    "regular": regular,
}

TRACED = _SHARED | {
    "linear": lambda function, x: function(x),
    "vmap": opc.vmap,
    "jvp": lambda function, x, direction: opc.jvp(function, (x,), (direction,))[1],
    "cast": opc.astype,
    "checkpoint": opc.checkpoint,
    "erf": opc.erf,
    "erfc": lambda x: _special("erfc", x),
    "special": _special,
    "uniform": lambda seed, shape: opc.random.uniform(opc.random.key(seed), shape),
    "grad": lambda function, x: opc.grad(lambda t: np.square(function(t)).sum() / 2)(x),
    "nn": opc.nn,
    "running_sums": opc.external(np.cumsum, "(n)->(n)"),
}
NUMPY = _SHARED | {
    "linear": _linear,
    "vmap": _looped,
    "jvp": _tangent,
    "cast": _cast,
    "checkpoint": lambda function: function,
    "erf": _erf,
    "erfc": _in_float64(scipy.special.erfc),
    "special": lambda name, x: _in_float64(getattr(scipy.special, name))(x),
    "uniform": _uniform,
    # NumPy can check a gradient but not find one, so this has only the right shape and dtype.
    "grad": lambda function, x: (function(x), x)[1],
    "nn": _NN,
    "running_sums": lambda x: np.cumsum(x, -1),
}
