"""Random operators. `key` gives a node its key for this run, from its seed if it has one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.graph import DTYPES
from opc.compiler.frontends.onnx.operators.common import require
from opc.compiler.frontends.onnx.operators.table import operator
from opc.dialects import distributions
from opc.dialects.builder import Value
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, Expr, Shape, at_least
from opc.runtime.errors import DTypeError
from opc.runtime.types.dtypes import BOOL, F64, DType

_Key = Callable[[float | None], Value]


def _given(shape: Sequence[int]) -> Shape:
    require(min(shape, default=0) >= 0, f"the shape {tuple(shape)} has a negative size")
    return tuple(map(Expr.of, shape))


def _float(dtype: DType | None) -> DType:
    if dtype is None or dtype.kind != "f":
        raise DTypeError("it draws floats, so its attribute dtype must name one")
    return dtype


def _normal(key: Value, shape: Shape, dtype: DType, mean: float, scale: float) -> Value:
    return (distributions.normal(key, shape, dtype) * scale + mean).promote(dtype)


def _uniform(key: Value, shape: Shape, dtype: DType, low: float, high: float) -> Value:
    return (distributions.uniform(key, shape, dtype) * (high - low) + low).promote(dtype)


@operator("RandomNormal")
def _random_normal(
    *,
    dtype: int,
    mean: float,
    scale: float,
    shape: Sequence[int],
    key: _Key,
    seed: float | None = None,
) -> Value:
    return _normal(key(seed), _given(shape), _float(DTYPES.get(dtype)), mean, scale)


@operator("RandomNormalLike")
def _random_normal_like(
    x: Value, *, mean: float, scale: float, key: _Key, dtype: int = 0, seed: float | None = None
) -> Value:
    return _normal(key(seed), x.shape, _float(DTYPES.get(dtype, x.dtype)), mean, scale)


@operator("RandomUniform")
def _random_uniform(
    *,
    dtype: int,
    high: float,
    low: float,
    shape: Sequence[int],
    key: _Key,
    seed: float | None = None,
) -> Value:
    return _uniform(key(seed), _given(shape), _float(DTYPES.get(dtype)), low, high)


@operator("RandomUniformLike")
def _random_uniform_like(
    x: Value, *, high: float, low: float, key: _Key, dtype: int = 0, seed: float | None = None
) -> Value:
    return _uniform(key(seed), x.shape, _float(DTYPES.get(dtype, x.dtype)), low, high)


@operator("Bernoulli")
def _bernoulli(p: Value, *, key: _Key, dtype: int = 0, seed: float | None = None) -> Value:
    """ONNX's own definition gives 1 with the probability `1 - p`, against its text."""
    return distributions.bernoulli(key(seed), p.shape, p).promote(DTYPES.get(dtype, p.dtype))


@operator("Multinomial")
def _multinomial(
    logits: Value, *, dtype: Literal[6, 7], sample_size: int, key: _Key, seed: float | None = None
) -> Value:
    """A search in each row's running sum costs far less than noise for every class and sample."""
    require(logits.rank == 2 and sample_size >= 0, "it needs a matrix, and a sample_size from 0")
    (batch, classes), logits = logits.shape, logits.promote(F64)
    require(at_least(classes, 1), "it needs at least one class")
    sums = (logits - logits.reduce("max", [1])).apply("exp").scan("sum", 1)
    shares = distributions.uniform(key(seed), (batch, Expr.of(sample_size)), F64)
    # Each is above 0 and at most the total, so a class of no weight is never found.
    found = sums.searchsorted((1 - shares) * sums.narrow(1, classes - 1, ONE))
    return found.promote(DTYPES[dtype])


@operator("Dropout")
def _dropout(
    x: Value,
    ratio: Value | None = None,
    training_mode: Value | None = None,
    *,
    key: _Key,
    seed: int | None = None,
) -> list[Value]:
    is_training = training_mode and known.number(training_mode)
    if not (share := is_training and float(known.number(ratio) if ratio else 0.5)):
        return [x, x.builder.full(True, BOOL, x.shape)]
    require(0 < share < 1, "its ratio must be at least 0, and below 1")
    kept = distributions.bernoulli(key(seed), x.shape, x.builder.full(1 - share, F64))
    scaled = x.promote(working := working_dtype(x.dtype)) * (1 / (1 - share))
    return [(scaled * kept.cast(working)).promote(x.dtype), kept]
