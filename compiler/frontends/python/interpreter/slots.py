"""What a function returns, as a Program's convention has it: with a slot for each array."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.interpreter import (
    follow,
    heap,
    values,
)
from opc.compiler.frontends.python.interpreter.recorder import Register
from opc.compiler.frontends.python.interpreter.session import Session
from opc.compiler.frontends.python.interpreter.values import PLAIN, has_type
from opc.compiler.frontends.python.scalars import Symbolic
from opc.runtime import _native, foreign, tree
from opc.runtime.calls.convention import Convention, Slot
from opc.runtime.calls.program import outs_by_result, store_out
from opc.runtime.calls.script import Action
from opc.runtime.errors import DTypeError, TraceError
from opc.runtime.tree import Path
from opc.runtime.types.arrays import is_array
from opc.runtime.types.byte_order import is_swapped_dtype, swapped


def as_new_arrays(
    s: Session, returned: Any, *, has_out: bool = False
) -> tuple[Any, list[Register]]:
    """What a Program returns, where each array is a new one; and the steps that give those."""
    steps: list[Register] = []

    def slot(path: Path, leaf: Any) -> Any:
        if (
            has_type(leaf, (operands.TracedArray, Symbolic))
            or is_array(leaf)
            or foreign.is_foreign(leaf)
        ):
            value = operands.array(leaf)
            is_swapped = not isinstance(leaf, Symbolic) and is_swapped_dtype(
                getattr(leaf, "dtype", None)
            )
            if is_swapped and s.is_snapshot:
                raise DTypeError(
                    f"{tree.show(('the result', *path))} has dtype {leaf.dtype.str}, but a Program "
                    "gives only this machine's byte order; convert it outside, or use opc.jit"
                )
            with s.late():
                step = s.results.add(value)
                steps.append(s.recorder.call(swapped, step) if is_swapped and not has_out else step)
            return Slot(len(steps) - 1, as_number=isinstance(leaf, Symbolic))
        if (leaf := heap.pin(leaf)) is None or has_type(leaf, str | int | float | complex):
            return leaf
        raise TraceError(
            f"{tree.show(('the result', *path))} is a {values.type_of(leaf).__name__}; return "
            "arrays, numbers, strings and None, in tuples, lists, dicts and dataclasses"
        )

    return tree.map_leaves(slot, follow.opened(returned)), steps


def rebuilt(s: Session, slots: Any, flat: Sequence[Register], out: Any, *, takes_outs: bool) -> Any:
    recorder = s.recorder
    if takes_outs:
        roots = [recorder.root(x) for _, x in tree.leaves(out) if x is not None]
        pairs = zip(outs_by_result(out, slots), flat, strict=True)
        flat = [recorder.call(store_out, roots[k], x, is_effect=True) for (k, _), x in pairs]
    given = [recorder.act(Action.GIVE, x) if out is not None else s.results.give(x) for x in flat]
    rebuild = Convention(inspect.Signature(), (), {}, slots).rebuilder()
    if rebuild is None:
        return given[0]
    arrays = recorder.call(_native.pack, *given)
    return arrays if rebuild is tuple else recorder.call(rebuild, arrays)


NO_SLOTS = object()
"""For a value that only a script can build."""


def as_they_are(s: Session, returned: Any) -> Any:
    """The same as `as_new_arrays` would give, if the results happen to be just those."""
    found = [x for _, x in tree.leaves(returned) if type(x) not in PLAIN]
    if [s.results.positions.get(id(x)) for x in found] != list(range(len(s.results.values))):
        return NO_SLOTS
    positions = s.results.positions
    return tree.map_leaves(lambda _, x: x if type(x) in PLAIN else Slot(positions[id(x)]), returned)
