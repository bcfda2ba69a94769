"""`scaled_dot_product_attention` on the CPU, and its gradient."""

from __future__ import annotations

from dataclasses import dataclass

from opc.compiler.frontends.torch.lowerings.table import LoweringContext, Operand, lowers, static
from opc.compiler.frontends.torch.tensors import Unsupported
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, Expr, product
from opc.dialects.nn.products import causally_masked
from opc.dialects.nn.softmax import safe_softmax

_MOST_SCORES = 1 << 26
"""PyTorch's kernel never stores the scores, so above this many it is the one to use."""


@dataclass(frozen=True)
class _Heads:
    """Splits the heads into groups, each of which shares one head of keys and values."""

    at: LoweringContext
    groups: Expr

    def split(self, x: Value) -> Value:
        x = x.promote(self.at.operand(0).dtype).with_rank(4)
        batch, heads, *rest = x.shape
        if heads == 1 or heads == self.groups:
            return x.reshape((batch, heads, ONE, *rest))
        return x.reshape((batch, self.groups, heads // self.groups, *rest))

    def scale(self, q: Value, given: Operand | None) -> Value:
        if given is not None:
            return self.at.factor(given)
        return 1 / self.at.factor(q.shape[-1]).apply("sqrt")

    def scores(self, q: Value, k: Value, scale: Value, mask: Value | None, causal: bool) -> Value:
        scores = (q @ k.mT) * scale
        if self.at.example(product(scores.shape)) > _MOST_SCORES:
            raise Unsupported("its scores would take too much memory")
        scores = causally_masked(scores) if causal else scores
        return scores + self.split(mask) if mask else scores


def _heads(at: LoweringContext, k: Value, dropout: Operand) -> _Heads:
    if static(dropout):
        raise Unsupported("it draws random numbers")
    return _Heads(at, k.shape[1])


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    at: LoweringContext,
    q: Value,
    k: Value,
    v: Value,
    dropout: Operand,
    causal: bool,
    attn_mask: Value | None,
    scale: Operand | None,
) -> list[Value]:
    heads = _heads(at, k, dropout)
    q, k, v = map(heads.split, (q, k, v))
    weights, logsumexp = safe_softmax(
        heads.scores(q, k, heads.scale(q, scale), attn_mask, causal), 4
    )
    return [weights @ v, logsumexp]


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    at: LoweringContext,
    grad: Value,
    q: Value,
    k: Value,
    v: Value,
    out: Value,
    logsumexp: Value,
    dropout: Operand,
    causal: bool,
    attn_mask: Value | None,
    scale: Operand | None,
) -> list[Value]:
    heads = _heads(at, k, dropout)
    grad, q, k, v, out, logsumexp = map(
        heads.split, (grad, q, k, v, out, logsumexp.with_rank(4, 0))
    )
    factor = heads.scale(q, scale)
    weights = (heads.scores(q, k, factor, attn_mask, causal) - logsumexp).apply("exp")
    to_scores = weights * (grad @ v.mT - (grad * out).reduce("sum", [4])) * factor
    return [to_scores @ k, (to_scores.mT @ q).sum_to(k.shape), (weights.mT @ grad).sum_to(v.shape)]
