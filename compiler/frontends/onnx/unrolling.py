"""Finds which of a model's loops must be unrolled, and which of its branches decided.

Each is first traced as a loop or a branch of the program. Where that fails, the failure is blamed
on the nodes that hid the value or the shape, which are traced again without their regions. Tracing
goes back only as far as the first of them.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.ir import Block

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.onnx.dependence import Hidden, hidden_behind
from opc.compiler.frontends.onnx.draws import NeedsKey
from opc.compiler.frontends.python.operands import trace
from opc.dialects.builder import Value
from opc.dialects.expr import Expr
from opc.dialects.function import GuardOp
from opc.runtime.errors import Error, InternalError, LimitError


class Unrolling:
    def __init__(self) -> None:
        self.reasons: dict[Site, str] = {}
        """Why each of these nodes has no regions."""
        self.owners: list[tuple[Hidden, Site]] = []
        self.open: list[Site] = []
        """The nodes whose regions are being traced, or were when tracing failed."""
        self.may_bind, self.has_bound = True, False
        """Whether a bound that a body computes may be a run-time size, and whether one is."""

    def run(self, steps: Sequence[Callable[[Site], None]]) -> None:
        """Each step traces one node of the model's own graph."""
        undos: list[Callable[[], None]] = []
        while (number := len(undos)) < len(steps):
            undos.append(self._checkpoint())
            try:
                steps[number](Site(self, number))
            except (InternalError, LimitError, known.NeedsInputs, NeedsKey):
                raise
            except Error as error:
                if self.has_bound:  # Without it, the failure shows which node hides that bound.
                    self.may_bind, self.has_bound, first = False, False, 0
                elif blamed := self._blamed(error):
                    self.reasons |= blamed
                    first = min(site.step for site in blamed)
                else:
                    raise
                undos[first]()
                del undos[first:]

    def _blamed(self, error: Error) -> dict[Site, str]:
        hidden, owners = hidden_behind(trace().wanted), dict(self.owners)
        if sites := [owners[each] for each in hidden if each in owners]:
            return dict.fromkeys(sites, "a shape depends on what it computes")
        return dict.fromkeys(self.open[-1:], str(error).partition("\n")[0])

    def _checkpoint(self) -> Callable[[], None]:
        """Gives a function that takes the trace back to here. Guards stay, as they still hold."""
        t = trace()
        builder, scope, t.wanted = t.builder, t.scope, ()
        last, before = builder.last, (builder.inserted, scope.facts, scope.learnt)
        made, masks, owners = map(len, (scope.made, scope.masks, self.owners))

        def undo() -> None:
            for op in builder.inserted_after(last):
                if not isinstance(op, GuardOp):
                    builder.block.erase_op(op)
            builder.inserted, scope.facts, scope.learnt = before
            while len(scope.made) > made:
                scope.made.popitem()
            del scope.masks[masks:], self.owners[owners:], self.open[:]

        return undo


@dataclass(frozen=True)
class Site:
    """A node, by the way to it through subgraphs and functions. It is the same in each trace."""

    unrolling: Unrolling
    step: int
    """That of `Unrolling.run` in which it is traced."""
    path: tuple[Hashable, ...] = ()

    def at(self, name: Hashable) -> Site:
        return Site(self.unrolling, self.step, (*self.path, name))

    @property
    def reason(self) -> str | None:
        """Why it must be unrolled or decided, if it must."""
        return self.unrolling.reasons.get(self)

    def own(self, *hidden: Hidden) -> None:
        self.unrolling.owners += [(each, self) for each in hidden]

    def bounds(self, given: Value) -> list[Expr]:
        """As `known.sizes`, but in a body they may be what only the running program has."""
        t = trace()
        is_hidden = t.is_in_body and known.peek(given) is None and hidden_behind([given.ssa])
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
