"""Jacobians inside a trace. The function is traced once, and only its derivative is batched."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from opc.compiler.frontends.python import tape
from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.interpreter.control.seals import sealed
from opc.compiler.frontends.python.mapping import moved, new_batcher
from opc.compiler.frontends.python.tape import Recording
from opc.compiler.frontends.python.tracer import record
from opc.dialects.batching.batcher import Batcher
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, product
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
) -> tuple[Any, Any]:
    """It is nested like the result, and each leaf like what `select` makes of the primals.

    The auxiliary data comes second.
    """
    given = tape.Primals.of(operation, primals)
    bases = _bases(operation, given.values) if is_forward else {}
    recording = given.record(function, has_aux=has_aux)
    for path, leaf in tree.leaves(recording.result):
        if leaf is not None and path not in recording.outputs:
            raise DTypeError(
                f"{operation}: only floats have derivatives, but "
                f"{tree.show(('the result', *path))} is not one; use has_aux=True for (result, aux)"
            )
    blocks = _columns(recording, bases) if is_forward else _rows(recording)

    def of_output(output: Path, leaf: Any) -> Any:
        def of_input(path: Path, _: None) -> Any:
            if (block := blocks.get((output, path))) is None:
                return None
            return record(block.reshape, recording.outputs[output].shape + given.values[path].shape)

        return (
            None if leaf is None else select((*tree.map_leaves(of_input, given.nesting).values(),))
        )

    return follow.closed(tree.map_leaves(of_output, recording.result)), recording.aux


def _basis(operation: str, like: Value) -> tuple[Batcher, Value]:
    """A batch of the arrays that are 1 at one element and 0 elsewhere, and its member."""
    if like.dtype.kind != "f":
        raise DTypeError(
            f"{operation} is not defined for {like.dtype} on this side; take the real and the "
            "imaginary part as two arrays"
        )
    size = product(like.shape)
    index = like.builder.iota(size)
    identity = index.reshape((size, ONE)).apply("equal", index).cast(like.dtype)
    batcher = new_batcher(size)
    return batcher, batcher.member(identity.reshape((size, *like.shape)))


def _bases(operation: str, values: Mapping[Path, Value]) -> dict[Path, tuple[Batcher, Value]]:
    return {path: _basis(operation, x) for path, x in values.items()}


def _rows(recording: Recording) -> Blocks:
    blocks: Blocks = {}
    for output, y in recording.outputs.items():
        batcher, cotangent = _basis(recording.primals.operation, y)
        with sealed(f"a backward rule, under {recording.primals.operation},"):
            found = recording.pull_back({output: cotangent})
        batcher.finish()
        blocks |= {(output, path): batcher.of(row.ssa) for path, row in found.items()}
    return blocks


def _columns(recording: Recording, bases: Mapping[Path, tuple[Batcher, Value]]) -> Blocks:
    blocks: Blocks = {}
    # Each batcher starts after the member of the one before, which must outlast it.
    for path, (batcher, tangent) in reversed(bases.items()):
        found = recording.push_forward({path: tangent})
        batcher.notes = tape.notes(recording.tape)
        batcher.finish()
        for output, column in found.items():
            blocks[output, path] = moved(batcher.of(column.ssa), 0, column.rank)
    return blocks
