"""Convolutions and pools in plain NumPy, for any dtype that the judge computes in."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def _patches(x, taps, stride, padding, dilation, fill):
    """`[batch, channel, *windows, *taps]`. Each setting is one number."""
    rank = len(taps)
    if x.ndim != rank + 2 or 0 in x.shape[2:]:
        raise ValueError("unfit")
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * rank, constant_values=fill)
    x = sliding_window_view(x, [(n - 1) * dilation + 1 for n in taps], tuple(range(2, x.ndim)))
    return x[..., *[np.s_[::stride]] * rank, *[np.s_[::dilation]] * rank]


def conv(x, w, *, stride, padding, dilation, groups):
    rank, seen = w.ndim - 2, _patches(x, w.shape[2:], stride, padding, dilation, 0)
    summed = [1, *range(2 + rank, seen.ndim)], range(1, w.ndim)
    pairs = zip(np.split(seen, groups, 1), np.split(w, groups), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(*pair, summed) for pair in pairs], -1), -1, 1)


def conv_transpose(y, w, *, stride, padding, dilation, groups):
    reaches = [(n - 1) * stride + 1 for n in y.shape[2:]]
    sizes = [n + (taps - 1) * dilation for n, taps in zip(reaches, w.shape[2:], strict=True)]
    if min(sizes) <= 2 * padding or y.shape[1] != len(w):
        raise ValueError("unfit")
    x = np.zeros((len(y), groups * w.shape[1], *sizes), np.result_type(y, w))
    for tap in np.ndindex(w.shape[2:]):
        pairs = zip(np.split(y, groups, 1), np.split(w[..., *tap], groups), strict=True)
        parts = [np.einsum("nf...,fc->nc...", *pair) for pair in pairs]
        places = zip(tap, reaches, strict=True)
        x[..., *(np.s_[k * dilation : k * dilation + n : stride] for k, n in places)] += (
            np.concatenate(parts, 1)
        )
    return x[..., *(np.s_[padding : n - padding] for n in sizes)]


def max_pool(x, size, stride, padding, dilation):
    least = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    seen = _patches(x, [size] * (x.ndim - 2), stride, padding, dilation, least)
    return seen.max(tuple(range(x.ndim, seen.ndim)))


def avg_pool(x, size, stride, padding):
    seen = _patches(x, [size] * (x.ndim - 2), stride, padding, 1, 0)
    return seen.mean(tuple(range(x.ndim, seen.ndim)))
