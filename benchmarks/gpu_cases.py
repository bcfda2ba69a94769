"""What `benchmarks/gpu.py` times: formulas, 16-bit matmuls, attention and single functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import opc
from benchmarks import engine, workloads
from benchmarks.engine import Arrays
from benchmarks.workloads import SIZES, WORKLOADS

Function = Callable[..., Any]

_MATMULS = {"S": 80, "M": 1024, "L": 4096}
_ATTENTIONS = {"S": (2, 80, 64), "M": (8, 1024, 64), "L": (32, 4096, 128)}
"""Heads, tokens and features."""


@dataclass(frozen=True)
class Case:
    arrays: Arrays
    own: Function
    is_right: Callable[[Any, bool], bool]
    """Takes the results as host arrays, and whether they are a peer's."""
    native: Callable[[Any], Function] | None
    """Takes `torch`, and gives its own operator."""
    compiled: Callable[[Any], Function] | None
    """Takes `torch`, and gives the formula under `torch.compile`."""
    flops: float | None = None
    is_memory_bound: bool = False
    vendor_share: float | None = None
    """The goal, as a share of the speed of PyTorch's own operator."""


def _compile(torch: Any, function: Function) -> Function:
    return torch.compile(function, fullgraph=True, dynamic=False)  # type: ignore[no-any-return]


def _formula(name: str, size: str) -> Case:
    workload = WORKLOADS[name]
    arrays = workload.inputs(*SIZES[size])
    exact, native = engine.exact_results(workload, arrays), workload.native
    return Case(
        arrays,
        partial(workload.formula, opc),
        lambda results, is_peer: engine.agree(results, exact, arrays[0].dtype, is_peer),
        (lambda torch: partial(native, torch)) if native else None,
        lambda torch: partial(_compile(torch, workload.formula), engine.torch_namespace(torch)),
        is_memory_bound=workload.group not in ("matmul", workloads.BESIDE_BLAS),
    )


def _normal(count: int, shape: tuple[int, ...], dtype: Any) -> list[NDArray[Any]]:
    rng = np.random.default_rng(7)
    return [rng.standard_normal(shape, np.float32).astype(dtype) for _ in range(count)]


def _rows_agree(found: NDArray[Any], exact: NDArray[Any], is_peer: bool) -> bool:
    """Each row is held to its own norm and the mean one, since sums cancel in single elements."""
    if found.shape != exact.shape:
        return False
    norms = np.linalg.norm(exact, axis=-1)
    errors = np.linalg.norm(found.astype(np.float32) - exact, axis=-1)
    tolerance = 2.0**-7 * (4 if is_peer else 1)  # In bfloat16's last place.
    return bool((errors <= tolerance * (norms + norms.mean())).all())


def _matmul(dtype: Any, size: str) -> Case:
    n = _MATMULS[size]
    a, b = _normal(2, (n, n), dtype)
    exact = a.astype(np.float32) @ b.astype(np.float32)
    return Case(
        (a, b),
        lambda a, b: a @ b,
        lambda result, is_peer: engine.agree(result, exact, a.dtype, is_peer),
        lambda torch: torch.matmul,
        None,
        flops=2 * n**3,
        vendor_share=0.5,
    )


def _exact_attention(*heads: NDArray[Any]) -> list[NDArray[Any]]:
    """The result, or with a cotangent the three gradients."""
    q, k, v, *cotangent = (x.astype(np.float32) for x in heads)
    scale = q.shape[-1] ** -0.5
    scores = np.where(np.tri(q.shape[-2], dtype=bool), q @ k.mT * scale, -np.inf)
    p = np.exp(scores - scores.max(-1, keepdims=True))
    p /= p.sum(-1, keepdims=True)
    if not cotangent:
        return [p @ v]
    dp = cotangent[0] @ v.mT
    ds = p * (dp - (p * dp).sum(-1, keepdims=True)) * scale
    return [ds @ k, ds.mT @ q, p.mT @ cotangent[0]]


def _plain_attention(torch: Any, q: Any, k: Any, v: Any) -> Any:
    tokens = torch.arange(q.shape[-2], device=q.device)
    scores = (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(tokens[:, None] < tokens, -math.inf)
    return torch.softmax(scores, -1) @ v


def _fused_attention(torch: Any, q: Any, k: Any, v: Any) -> Any:
    """Its fast kernels need four axes."""
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q[None], k[None], v[None], is_causal=True)[0]


def _torch_gradients(torch: Any, attend: Function, *tensors: Any) -> Any:
    inputs = [x.detach().requires_grad_() for x in tensors[:3]]
    return torch.autograd.grad(attend(*inputs), inputs, tensors[3])


def _attention(size: str, *, backward: bool) -> Case:
    """Causal. The backward case runs the forward pass too, as a step of training does."""
    heads, tokens, features = shape = _ATTENTIONS[size]
    arrays, ends = _normal(3 + backward, shape, ml_dtypes.bfloat16), [0, heads - 1]
    exact = _exact_attention(*(x[ends] for x in arrays))
    attend = partial(opc.nn.attention, causal=True)

    def is_right(results: Any, is_peer: bool) -> bool:
        """NumPy would take minutes for every head, so those between need only be finite."""
        return all(
            found.shape == shape
            and np.isfinite(found).all()
            and _rows_agree(found[ends], wanted, is_peer)
            for found, wanted in zip(results if backward else [results], exact, strict=True)
        )

    def in_torch(torch: Any, forward: Function) -> Function:
        forward = partial(forward, torch)
        return partial(_torch_gradients, torch, forward) if backward else forward

    def gradients(q: Any, k: Any, v: Any, cotangent: Any) -> Any:
        return opc.vjp(attend, q, k, v)[1](cotangent)

    return Case(
        arrays,
        gradients if backward else lambda q, k, v: attend(q, k, v),
        is_right,
        lambda torch: in_torch(torch, _fused_attention),
        lambda torch: in_torch(torch, _compile(torch, _plain_attention)),
        # Two matmuls forward and five backward, of which the mask hides half.
        flops=(7 if backward else 2) * heads * tokens**2 * features,
    )


def _single(dtype: Any, own: Function, native: Function, size: str) -> Case:
    """On whole numbers below 256, whose sums are the same in any order or close to it."""
    x = np.random.default_rng(7).integers(0, 256, SIZES[size]).astype(dtype)
    exact = own(x.astype(np.float64) if x.dtype.kind == "f" else x)

    def is_right(result: Any, is_peer: bool) -> bool:
        if x.dtype.kind == "f":
            return engine.agree(result, exact, x.dtype, is_peer)
        return np.array_equal(result, exact)

    return Case((x,), own, is_right, lambda _: native, None)


def _channel_means(x: Any) -> Any:
    return x.reshape(-1, 64, 8, 8).mean((0, 2, 3))


def _counts(x: Any) -> Any:
    return np.bincount(x.ravel(), minlength=256)


_SINGLES: dict[str, tuple[Any, Function, Function]] = {
    "channel_means": (np.float32, _channel_means, _channel_means),
    "cumsum": (np.int64, lambda x: x.cumsum(), lambda x: x.ravel().cumsum(0)),
    "bincount": (np.int64, _counts, lambda x: x.ravel().bincount(minlength=256)),
    "mask": (np.int32, lambda x: x[x < 128], lambda x: x[x < 128]),
    "sort_rows": (np.int32, lambda x: np.sort(x), lambda x: x.sort().values),
}
"""A dtype, and the function in NumPy and in PyTorch, whose sort also gives the indices."""

_OTHERS: dict[str, Callable[[str], Case]] = {
    "matmul_bf16": partial(_matmul, ml_dtypes.bfloat16),
    "matmul_f16": partial(_matmul, np.float16),
    "causal_attention": partial(_attention, backward=False),
    "causal_attention_backward": partial(_attention, backward=True),
    **{name: partial(_single, *parts) for name, parts in _SINGLES.items()},
}
NAMES = [*WORKLOADS, *_OTHERS]


def chosen(names: Sequence[str], sizes: str) -> list[tuple[str, str]]:
    """A name and a size for each case, in the order of those workloads or groups."""
    found: list[tuple[str, str]] = []
    for name in names or NAMES:
        found += workloads.cases([name], sizes)
        found += [(name, size) for size in _MATMULS if name in _OTHERS and size in sizes]
        if "L" in sizes:  # A GPU needs a larger matmul than the CPU's to reach its full speed.
            others = (each for each, _ in workloads.cases([name], "M"))
            found += [(x, "L") for x in others if WORKLOADS[x].group == workloads.BESIDE_BLAS]
    return list(dict.fromkeys(found))


def make(name: str, size: str) -> Case:
    return _OTHERS[name](size) if name in _OTHERS else _formula(name, size)
