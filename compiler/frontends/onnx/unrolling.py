"""Finds which of a model's loops must be unrolled, and which of its branches decided.

Each is first traced as a loop or a branch of the program. Where that fails, the failure is blamed
on the nodes that hid the value or the shape, and the model is traced again without their regions.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from xdsl.ir import Block

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.draws import NeedsKey
from opc.compiler.frontends.python.operands import trace
from opc.dialects.builder import Value
from opc.dialects.expr import Expr
from opc.dialects.function import GuardOp
from opc.runtime.errors import Error, InternalError, LimitError

_T = TypeVar("_T")


class Unrolling:
    def __init__(self) -> None:
        self.reasons: dict[Site, str] = {}
        """Why each of these nodes has no regions."""
        self.owners: dict[known.Hidden, Site] = {}
        self.open: list[Site] = []
        """The nodes whose regions are being traced, or were when tracing failed."""
        self.may_bind, self.has_bound = True, False
        """Whether a bound that a body computes may be a run-time size, and whether one is."""

    def run(self, emit: Callable[[], _T]) -> _T:
        while True:
            undo = _checkpoint()
            try:
                return emit()
            except (InternalError, LimitError, known.NeedsInputs, NeedsKey):
                raise
            except Error as error:
                if self.has_bound:  # Without it, the failure shows which node hides that bound.
                    self.may_bind = self.has_bound = False
                elif blamed := self._blamed(error):
                    self.reasons |= blamed
                else:
                    raise
            self.owners, self.open = {}, []
            undo()

    def _blamed(self, error: Error) -> dict[Site, str]:
        hidden = known.hidden_behind(trace().wanted)
        if sites := [self.owners[each] for each in hidden if each in self.owners]:
            return dict.fromkeys(sites, "a shape depends on what it computes")
        return dict.fromkeys(self.open[-1:], str(error).partition("\n")[0])


@dataclass(frozen=True)
class Site:
    """A node, by the way to it through subgraphs and functions. It is the same in each trace."""

    unrolling: Unrolling
    path: tuple[Hashable, ...] = ()

    def at(self, step: Hashable) -> Site:
        return Site(self.unrolling, (*self.path, step))

    @property
    def reason(self) -> str | None:
        """Why it must be unrolled or decided, if it must."""
        return self.unrolling.reasons.get(self)

    def own(self, *hidden: known.Hidden) -> None:
        self.unrolling.owners.update(dict.fromkeys(hidden, self))

    def bounds(self, given: Value) -> list[Expr]:
        """As `known.sizes`, but in a body they may be what only the running program has."""
        t = trace()
        is_hidden = t.is_in_body and known.peek(given) is None and known.hidden_behind([given.ssa])
        if not (is_hidden and self.unrolling.may_bind):
            return known.sizes(given)
        self.unrolling.has_bound = True
        return known.names_for(given)

    @contextmanager
    def tracing(self, *bodies: Block) -> Iterator[None]:
        self.own(*bodies)
        self.unrolling.open.append(self)
        try:
            yield
        except Error:
            for body in bodies:
                body.drop_all_references()
            raise
        self.unrolling.open.pop()


def _checkpoint() -> Callable[[], None]:
    """Gives a function that takes the trace back to here. Guards stay, since they still hold."""
    t = trace()
    builder, scope, t.wanted = t.builder, t.scope, ()
    last, inserted = builder.last, builder.inserted
    before = scope.facts, scope.learnt, dict(scope.made)

    def undo() -> None:
        for op in builder.inserted_after(last):
            if not isinstance(op, GuardOp):
                builder.block.erase_op(op)
        builder.inserted, (scope.facts, scope.learnt, scope.made) = inserted, before

    return undo
