"""GPT-2 in plain NumPy. `GPT2.generate` is the whole of inference, and opc compiles it once."""

from dataclasses import dataclass

import numpy as np

import opc
from opc import nn

SPECS = "i64[n]", "int", "int", "float", "int"
"""Of the arguments of `generate`. No size and no setting is compiled in."""


@dataclass
class Matrix:
    """Weights with a row for each output, in a narrow dtype or in float32."""

    stored: np.ndarray
    scales: np.ndarray | None = None
    """Integers have one for each row, or for each group of weights in it."""

    @property
    def values(self):
        """Kernels compute these as they go, so only what is stored is read from memory."""
        if self.stored.dtype == np.uint8:  # Two weights of 4 bits in each.
            pairs = self.stored.astype(np.int32)[..., None] >> np.array([0, 4], np.int32)
            wide = ((pairs & 15) - 8).astype(np.float32) * self.scales[..., None]
            return wide.reshape(len(wide), -1)
        wide = self.stored.astype(np.float32, copy=False)
        return wide if self.scales is None else wide * self.scales


@dataclass
class Linear:
    weight: Matrix
    bias: np.ndarray

    def __call__(self, x):
        return x @ self.weight.values.T + self.bias


@dataclass
class Norm:
    weight: np.ndarray
    bias: np.ndarray
    eps: float

    def __call__(self, x):
        return nn.layer_norm(x, self.weight, self.bias, self.eps)


@dataclass
class Block:
    attention_norm: Norm
    qkv: Linear
    merge: Linear
    mlp_norm: Norm
    up: Linear
    down: Linear

    def __call__(self, x, start, keys, values):
        """`x` has a row for each position from `start`. Their keys and values join the cache."""
        heads, stop = len(keys), start + len(x)
        qkv = self.qkv(self.attention_norm(x)).reshape(len(x), 3, heads, -1)
        queries, keys[:, start:stop], values[:, start:stop] = qkv.transpose(1, 2, 0, 3)
        is_visible = np.arange(stop) <= np.arange(start, stop)[:, None]
        mixed = nn.attention(queries, keys[:, :stop], values[:, :stop], is_visible)
        x = x + self.merge(mixed.transpose(1, 0, 2).reshape(x.shape))
        return x + self.down(nn.gelu(self.up(self.mlp_norm(x)), "tanh"))


@dataclass
class GPT2:
    words: Matrix
    positions: np.ndarray
    blocks: list[Block]
    norm: Norm
    heads: int
    end_of_text: int

    def generate(self, prompt, count, top_k, temperature, seed):
        """Up to `count` tokens that follow `prompt`. Each is drawn from the `top_k` likeliest."""
        (context, width), vocabulary = self.positions.shape, len(self.words.stored)
        if len(prompt) < 1:
            raise ValueError("the prompt must not be empty")
        if count < 1:
            raise ValueError("the count of new tokens must be at least 1")
        if len(prompt) + count > context:
            raise ValueError("the prompt and the new tokens must fit the context")
        if prompt.min() < 0 or prompt.max() >= vocabulary:
            raise ValueError(f"each token must be from 0 to {vocabulary - 1}")
        if not 1 <= top_k <= vocabulary:
            raise ValueError("top_k must be from 1 to the size of the vocabulary")
        if not temperature > 0:
            raise ValueError("the temperature must be above 0; for greedy tokens, set top_k to 1")

        shape = self.heads, len(prompt) + count, width // self.heads
        cache = [(np.empty(shape, np.float32), np.empty(shape, np.float32)) for _ in self.blocks]
        tokens, key = [], opc.random.key(seed)
        state = self.forward(prompt, 0, cache)
        for i in range(count):
            logits, likeliest = opc.top_k(state @ self.words.values.T, top_k)
            drawn = opc.random.categorical(opc.random.fold_in(key, i), logits / temperature)
            tokens.append(token := likeliest[drawn])
            if token == self.end_of_text or i == count - 1:
                break
            state = self.forward(np.array([token]), len(prompt) + i, cache)
        return np.array(tokens)

    def forward(self, tokens, start, cache):
        """The state after the last of `tokens`, which follow `start` others in the cache."""
        x = self.words.values[tokens] + self.positions[start : start + len(tokens)]
        for block, (keys, values) in zip(self.blocks, cache, strict=True):
            x = block(x, start, keys, values)
        return self.norm(x[-1])
