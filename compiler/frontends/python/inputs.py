"""Describes an argument to the tracer, from an example or from a spec."""

from __future__ import annotations

import re
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from xdsl.utils.exceptions import ParseError

from opc.compiler.frontends.python.context import Input
from opc.dialects.attributes import Array
from opc.dialects.expr import ZERO, Expr, Shape
from opc.dialects.function import DEFAULT_HINT
from opc.dialects.signature import Parameter, Weak, fresh_name, own_strides
from opc.runtime import _native, limits, tree
from opc.runtime.errors import DTypeError, LimitError, ShapeError
from opc.runtime.tree import Path
from opc.runtime.types import dtypes
from opc.runtime.types.arrays import checked_descriptor, descriptor

_SPEC = re.compile(r"\s*(\w+)\s*(\[[^\]]*\])?\s*(?::\s*(\w*)\s*)?")
_SPEC_HELP = "write it like f32[n,64], bf16[n,2*h]:strided, i32[], float or int"


def names_for(paths: Iterable[Path]) -> dict[Path, str]:
    """A distinct IR name for each argument."""
    names: dict[Path, str] = {}
    taken: set[str] = set()
    for path in paths:
        names[path] = fresh_name("_".join(map(str, path)), taken)
        taken.add(names[path])
    return names


def from_spec(name: str, spec: str) -> Input:
    from xdsl.context import Context

    from opc.dialects.parser import TextParser, check_limits

    if len(spec) > limits.SPEC_LENGTH:
        raise LimitError(
            f"the spec of {name} is longer than {limits.SPEC_LENGTH} characters; {_SPEC_HELP}"
        )
    parts = _SPEC.fullmatch(spec)
    if parts is None or (parts[3] is not None and parts[3].lower() != "strided"):
        raise ShapeError(f"{spec!r} is not a spec; {_SPEC_HELP}")
    word, sizes, strided = parts[1].lower(), parts[2], parts[3]
    for weak in get_args(Weak):
        if word == weak and not sizes and not strided:
            return Input(Parameter.scalar(name, weak))
    if not dtypes.named(word):
        known = dtypes.names()
        raise DTypeError(f"the spec {spec!r} has no dtype that opc knows ({known}); {_SPEC_HELP}")
    if not sizes:
        raise ShapeError(f"the spec {spec!r} has no shape; {_SPEC_HELP}")
    text = f"{word}{sizes.replace('//', ' floordiv ')} {'strided' if strided else ''}"
    check_limits(text, f"the spec of {name}")
    try:
        return Input(Parameter.parse(name, TextParser(Context(), text)))
    except (ParseError, ValueError) as error:
        problem = error.msg if isinstance(error, ParseError) else error
        raise ShapeError(f"the spec {spec!r} has a bad shape ({problem}); {_SPEC_HELP}") from None
    except RecursionError:
        raise limits.too_deep(f"the spec of {name}") from None


def from_example(path: Path, name: str, value: Any, symbolic: Container[int] = ()) -> Input:
    """The axes in `symbolic` get a name in place of their size."""
    if type(value) is float:
        return Input(Parameter.scalar(name, "float"), number=value)
    if type(value) is complex:
        return Input(Parameter.scalar(name, "complex"), number=value)
    if type(value) is int:
        return Input(Parameter.scalar(name, "int", name), {name: value})
    array = checked_descriptor(value, f"the argument {tree.show(path)}")
    names = {axis: f"{name}_len{axis}" for axis in range(array.ndim) if axis in symbolic}
    shape = tuple(Expr.of(names.get(axis, size)) for axis, size in enumerate(array.shape))
    examples = {symbol: array.shape[axis] for axis, symbol in names.items()}
    hints = {symbol: hint_for(n) for symbol, n in examples.items() if n <= DEFAULT_HINT // 2}
    layout = _layout(name, array, shape)
    for stride, actual in zip(layout or (), array.strides, strict=False):
        if stride.name and stride.name not in examples:
            hints.setdefault(stride.name, rough(actual))
            examples[stride.name] = actual
    parameter = Parameter(name, Array(dtypes.from_numpy(array.dtype), shape), layout=layout)
    return Input(parameter, examples, hints, is_scalar=isinstance(value, np.generic))


@dataclass
class History:
    """The sizes that a function has met. The first is compiled in; one that changes is symbolic."""

    seen: dict[Hashable, tuple[int | None, ...]] = field(default_factory=dict)

    def varying(self, key: Hashable, sizes: Sequence[int]) -> list[int]:
        """The positions of those that have had another value."""
        before = self.seen.get((key, len(sizes)), sizes)
        now = tuple(n if n == m else None for n, m in zip(sizes, before, strict=True))
        self.seen[key, len(sizes)] = now
        return [k for k, size in enumerate(now) if size is None]

    def describe(self, path: Path, name: str, value: Any, key: Hashable) -> Input:
        shape = np.shape(descriptor(value))
        symbolic = [axis for axis in self.varying(key, shape) if shape[axis] != 1]
        return from_example(path, name, value, symbolic)


def hint_for(size: int) -> int:
    """Rounded, so that processes that happen on different sizes share an entry of the cache."""
    return max(rough(size), 64)


def rough(number: int) -> int:
    """The nearest power of two that is no nearer to 0."""
    return number and (1 << (abs(number) - 1).bit_length()) * (1 if number > 0 else -1)


def _layout(name: str, array: NDArray[Any], shape: Shape) -> tuple[Expr, ...] | None:
    axes = _native.describe_layout(array)
    if axes is None:
        return None
    strides, size, span = list(own_strides(name, array.ndim)), Expr.of(array.itemsize), ZERO
    for axis in sorted(range(array.ndim), key=lambda axis: axes[axis][1]):
        known = {"0": ZERO, "+": size, "-": -size, "d": span}
        strides[axis] = known.get(axes[axis][0], strides[axis])
        span = strides[axis] * shape[axis]
    return tuple(strides)


def with_distinct_symbols(inputs: Sequence[Input]) -> list[Input]:
    """Gives each `int` a symbol that is no size's name."""
    arrays = [given.parameter for given in inputs if not given.parameter.weak]
    taken = {name for p in arrays for e in (*p.array.shape, *p.strides) for name in e.names}
    result = []
    for given in inputs:
        if given.parameter.weak == "int":
            taken.add(symbol := fresh_name(given.parameter.name, taken))
            examples = dict(zip([symbol], given.examples.values(), strict=False))
            given = Input(replace(given.parameter, symbol=symbol), examples)
        result.append(given)
    return result
