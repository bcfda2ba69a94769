"""Jacobians inside a trace. The function is traced once, and only its derivative is batched."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.interpreter.control.seals import sealed
from opc.compiler.frontends.python.recording import record
from opc.compiler.frontends.python.transforms import tape
from opc.compiler.frontends.python.transforms.mapping import moved
from opc.compiler.frontends.python.transforms.tape import Recording
from opc.dialects.batching.basis import Basis
from opc.dialects.builder import Value
from opc.runtime import tree
from opc.runtime.errors import DTypeError
from opc.runtime.tree import Path

Blocks = dict[tuple[Path, Path], Value]
"""The derivatives of each leaf of the result in each leaf of the arguments."""


def jacobian(
    operation: str,
    function: Callable[..., Any],
    primals: dict[str, Any],
    select: Callable[[tuple[Any, ...]], Any],
    *,
    has_aux: bool,
    is_forward: bool,
    is_holomorphic: bool,
) -> tuple[Any, Any]:
    """It is nested like the result, and each leaf like what `select` makes of the primals.

    The auxiliary data comes second.
    """
    given = tape.Primals.of(operation, primals)
    for path, x in given.values.items() if is_forward or is_holomorphic else ():
        _require_kind(operation, tree.show(path), x, is_complex=is_holomorphic)
    bases = {path: Basis(x, tape.notes()) for path, x in given.values.items() if is_forward}
    recording = given.record(function, has_aux=has_aux)
    for path, leaf in tree.leaves(recording.result):
        if leaf is not None and path not in recording.outputs:
            raise DTypeError(
                f"{operation}: only floats have derivatives, but "
                f"{tree.show(('the result', *path))} is not one; use has_aux=True for (result, aux)"
            )
    for path, y in recording.outputs.items() if is_holomorphic or not is_forward else ():
        _require_kind(operation, tree.show(("the result", *path)), y, is_complex=is_holomorphic)
    blocks = _columns(recording, bases) if is_forward else _rows(recording)
    if is_holomorphic and not is_forward:  # A gradient is the conjugate of the derivative.
        blocks = {key: block.conj() for key, block in blocks.items()}

    def of_output(output: Path, leaf: Any) -> Any:
        def of_input(path: Path, _: None) -> Any:
            if (block := blocks.get((output, path))) is None:
                return None
            return record(block.reshape, recording.outputs[output].shape + given.values[path].shape)

        return (
            None if leaf is None else select((*tree.map_leaves(of_input, given.nesting).values(),))
        )

    return follow.closed(tree.map_leaves(of_output, recording.result)), recording.aux


def _require_kind(operation: str, what: str, x: Value, *, is_complex: bool) -> None:
    if x.dtype.is_complex and not is_complex:
        raise DTypeError(
            f"{operation} needs {what} to be real, not {x.dtype}; use its real and its imaginary "
            "part as two arrays, or holomorphic=True"
        )
    if is_complex and not x.dtype.is_complex:
        raise DTypeError(
            f"{operation}: with holomorphic=True, {what} must be complex, not {x.dtype}"
        )


def _rows(recording: Recording) -> Blocks:
    operation, blocks = recording.primals.operation, Blocks()
    for output, y in recording.outputs.items():
        basis = Basis(y, tape.notes())
        with sealed(f"a backward rule, under {operation},"):
            found = recording.pull_back({output: basis.member})
        for path, rows in zip(found, basis.finish([*found.values()]), strict=True):
            blocks[output, path] = rows
    return blocks


def _columns(recording: Recording, bases: Mapping[Path, Basis]) -> Blocks:
    blocks = Blocks()
    for path, basis in bases.items():
        found = recording.push_forward({path: basis.member})
        for output, columns in zip(found, basis.finish([*found.values()]), strict=True):
            blocks[output, path] = moved(columns, 0, columns.rank - 1)
    return blocks
