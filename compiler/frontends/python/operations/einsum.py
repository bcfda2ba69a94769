"""Einstein summation, as diagonals, sums and a matmul for each pair of operands."""

from __future__ import annotations

import re
import string
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.operations import matmuls, selection
from opc.dialects.builder import Value
from opc.dialects.expr import Expr, equal, product
from opc.runtime.errors import ShapeError, TraceError

Labels = tuple[str | int, ...]
"""A letter for each axis. Those that an ellipsis stands for count back from -1 instead."""

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TERM = re.compile(r"([A-Za-z]*)(?:(\.\.\.)([A-Za-z]*))?")
_SEARCHED_IN_FULL = 5
"""For more operands than this the best order takes too long to find."""


class _Term(NamedTuple):
    value: Value
    labels: Labels

    def arranged(self, labels: Sequence[str | int]) -> Value:
        order = [self.labels.index(label) for label in labels]
        return self.value if order == sorted(order) else self.value.transpose(order)

    def likely_size(self, labels: Sequence[str | int]) -> int:
        return trace().likely(product(self.value.shape[self.labels.index(k)] for k in labels))

    def summed_to(self, needed: Collection[str | int]) -> _Term:
        axes = [k for k, label in enumerate(self.labels) if label not in needed]
        kept = tuple(label for label in self.labels if label in needed)
        return _Term(matmuls.total(self.value, axes), kept)


def with_subscripts(args: Sequence[Any]) -> tuple[Any, ...]:
    """The string and then the operands, also from the form `a, [0, 1], b, [1, 2], [0, 2]`."""
    if len(args) < 2:
        raise TraceError("einsum takes subscripts and operands, as in einsum('ij,j', a, b)")
    if isinstance(args[0], str):
        return tuple(args)

    def letter(item: Any) -> str:
        if item is Ellipsis:
            return "..."
        if not 0 <= (number := operands.integer(item, "a subscript of einsum")) < len(_LETTERS):
            raise ShapeError(f"einsum: a subscript is from 0 to {len(_LETTERS) - 1}, not {number}")
        return _LETTERS[number]

    def term(items: Any) -> str:
        return "".join(map(letter, operands.listed(items)))

    output = f"->{term(args[-1])}" if len(args) % 2 else ""
    return ",".join(map(term, args[1::2])) + output, *args[:-1:2]


def _split(term: str) -> tuple[str, bool, str]:
    """The letters before an ellipsis, whether there is one, and those after it."""
    if not (found := _TERM.fullmatch(term)):
        raise ShapeError(f"einsum: {term!r} must be letters, with at most one '...' among them")
    return found[1], bool(found[2]), found[3] or ""


def _input_labels(term: str, value: Value) -> Labels:
    before, has_ellipsis, after = _split(term)
    rest = value.rank - len(before + after)
    if rest < 0 or (rest and not has_ellipsis):
        raise ShapeError(
            f"einsum: {term!r} does not fit the shape {trace().show(value.shape)}; "
            "give each axis one letter, or let '...' stand for some"
        )
    return (*before, *range(-rest, 0), *after)


def _output_labels(term: str | None, terms: Sequence[_Term]) -> Labels:
    counts = Counter(label for x in terms for label in x.labels)
    unnamed = sorted(label for label in counts if isinstance(label, int))
    if term is None:
        return (*unnamed, *sorted(k for k, n in counts.items() if isinstance(k, str) and n == 1))
    before, has_ellipsis, after = _split(term)
    if unnamed and not has_ellipsis:
        raise ShapeError(f"einsum: the output {term!r} needs a '...' for the axes with no letter")
    for letter in before + after:
        if letter not in counts or term.count(letter) > 1:
            raise ShapeError(
                f"einsum: {letter!r} must stand once in the output {term!r}, and in some operand"
            )
    return (*before, *unnamed, *after)


def _without_repeats(term: _Term) -> _Term:
    value, labels = term.value, list(term.labels)
    for j in reversed(range(len(labels))):
        if (i := labels.index(labels[j])) < j:
            problem = (
                f"the axes that {labels[j]!r} names in the shape {trace().show(term.value.shape)} "
                "must be equally long; slice the longer"
            )
            trace().require(equal(value.shape[i], value.shape[j]), "einsum", problem)
            value = selection.along_diagonal(value, i, j)
            del labels[j]
    return _Term(value, tuple(labels))


def _sizes(terms: Sequence[_Term]) -> dict[str | int, Expr]:
    seen: dict[str | int, list[tuple[Expr]]] = {}
    for term in terms:
        for label, size in zip(term.labels, term.value.shape, strict=True):
            seen.setdefault(label, []).append((size,))
    return {label: operands.common_shape(sizes)[0] for label, sizes in seen.items()}


def _conformed(term: _Term, sizes: dict[str | int, Expr], problem: str) -> _Term:
    """The term without the axes along which it is broadcast."""
    value = operands.conform(term.value, tuple(sizes[label] for label in term.labels), "einsum")
    if value is None:
        raise ShapeError(f"einsum: {problem}; axes with one letter must be equally long, or 1")
    kept = {k: n for k, n in zip(term.labels, value.shape, strict=True) if n != 1 or sizes[k] == 1}
    return _Term(value.reshape(tuple(kept.values())), tuple(kept))


def _order(terms: Sequence[_Term], output: Labels, sizes: dict[str | int, Expr]) -> list[Any]:
    """The indices of the terms to contract at each step. The result goes to the end of the list."""
    # A custom dtype's product need not commute.
    if len(terms) < 3 or len(sizes) > len(_LETTERS) or terms[0].value.dtype.is_custom:
        return [range(len(terms))]
    letters = dict(zip(sizes, _LETTERS, strict=False))
    *inputs, result = ("".join(letters[k] for k in x) for x in (*(t.labels for t in terms), output))
    likely = {label: max(trace().likely(size), 1) for label, size in sizes.items()}
    examples = [np.broadcast_to(False, [likely[k] for k in term.labels]) for term in terms]
    search = "optimal" if len(terms) <= _SEARCHED_IN_FULL else "greedy"
    path, _ = np.einsum_path(
        f"{','.join(inputs)}->{result}", *examples, optimize=(search, sys.maxsize)
    )
    return path[1:]


def _contract(a: _Term, b: _Term, needed: Collection[str | int], output: Labels) -> _Term:
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    # The matmul's last axis comes from its right operand, and is best the output's last too.
    if set(output[-1:]) & set(a.labels) - set(b.labels) and not a.value.dtype.is_custom:
        a, b = b, a
    batch = [k for k in a.labels if k in b.labels and k in needed]
    summed = [k for k in a.labels if k in b.labels and k not in needed]
    rows = [k for k in a.labels if k not in b.labels]
    columns = [k for k in b.labels if k not in a.labels]
    # Several rows become one axis, in the order of the larger of the left operand and the result.
    if set(rows) <= set(output) and b.likely_size(columns) > b.likely_size(summed):
        rows.sort(key=output.index)
    left, right = a.arranged(batch + rows + summed), b.arranged(batch + summed + columns)
    return _Term(matmuls.contract(left, right, len(batch), len(summed)), (*batch, *rows, *columns))


def einsum(*args: Any, dtype: Any = None) -> Value:
    subscripts, *given = with_subscripts(args)
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    if len(inputs := left.split(",")) != len(given):
        raise ShapeError(
            f"einsum: {subscripts!r} is for {len(inputs)} operands, and there are {len(given)}"
        )
    values = matmuls.alike("einsum", given, dtype)
    terms = [_Term(x, _input_labels(term, x)) for term, x in zip(inputs, values, strict=True)]
    output = _output_labels(right if arrow else None, terms)
    sizes = _sizes(terms := [_without_repeats(term) for term in terms])
    problem = f"{matmuls.shapes_of(*values)} do not fit {subscripts!r}"
    terms = [_conformed(term, sizes, problem) for term in terms]
    for indices in _order(terms, output, sizes):
        found, *factors = (terms[k] for k in sorted(indices))
        terms = [term for k, term in enumerate(terms) if k not in indices]
        while factors:
            factor = factors.pop(0)
            needed = {*output, *(label for term in terms + factors for label in term.labels)}
            found = _contract(found, factor, needed, output)
        terms.append(found)
    return terms[0].summed_to(output).arranged(output)
