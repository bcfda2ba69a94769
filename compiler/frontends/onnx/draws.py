"""Where random operators get their keys. A program is pure, so each call passes it a new one."""

from __future__ import annotations

import hashlib
import itertools
import secrets
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opc.compiler.frontends.onnx.graph import Document, Node
from opc.compiler.frontends.python.operands import trace
from opc.dialects import distributions
from opc.dialects.builder import Value
from opc.dialects.expr import Expr
from opc.dialects.signature import fresh_name
from opc.runtime.errors import TraceError
from opc.runtime.types.dtypes import U64

_RANDOM = frozenset(
    """
    Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike
    """.split()  # noqa: SIM905
)


class NeedsKey(TraceError):
    """A node draws, and the model was traced without a key."""


def key_name(document: Document) -> str:
    """That of the input which a model has besides its own."""
    return fresh_name(
        "random_key", {*(x.name for x in document.graph.inputs), *document.graph.weights}
    )


class Keys:
    """One for each call. If every random node has a seed, they are the same after each `load`."""

    def __init__(self, document: Document) -> None:
        nodes = [node for node in document.all_nodes() if _may_draw(node)]
        self.are_needed = any(node.operator in _RANDOM for node in nodes)
        """Whether a `Dropout` draws shows only when it is traced."""
        is_seeded = all("seed" in node.attributes for node in nodes)
        self._numbers: Iterator[int] | None = itertools.count() if is_seeded else None

    def take(self) -> NDArray[Any]:
        return np.array(next(self._numbers) if self._numbers else secrets.randbits(64), np.uint64)


def _may_draw(node: Node) -> bool:
    return node.operator in _RANDOM or (node.operator == "Dropout" and any(node.inputs[2:]))


class Draws:
    """For one trace of a node. It gives each run of it, and of each node within, its own key."""

    def __init__(self, name: str, key: Value | None) -> None:
        self._name, self._key, self._outside = name, key, trace().scope
        self._runs: Counter[Hashable] = Counter()
        """An unrolled loop traces one node many times."""

    def key_for(self, path: Hashable, seed: float | None) -> Value:
        if self._key is None:
            raise NeedsKey(
                "in a traced function, a model that draws random numbers needs a key; pass it "
                f"{self._name}=opc.random.key(...), with a new one for each call"
            )
        t = trace()
        self._runs[path] += 1
        digest = hashlib.sha256(repr((path, self._runs[path], seed)).encode()).digest()
        key = distributions.fold_in(self._key, t.builder.full(int.from_bytes(digest[:8]), U64))
        for scope in itertools.takewhile(lambda x: x is not self._outside, t.scope.chain()):
            if scope.index:
                key = distributions.fold_in(key, t.builder.size(Expr.of(scope.index)).cast(U64))
        return key
