"""The length of a `bincount` that has a `minlength`.

Nearly always it is `minlength`, so the trace guesses that, and spares a pass over the values. A
larger value is then a bad index. The call is put back to its start, as `control/failures.py`
describes, and from then on the function measures the length.
"""

from __future__ import annotations

from collections.abc import Container
from enum import Enum, auto

from xdsl.ir import SSAValue

from opc.compiler.frontends.python.interpreter.values import Retry, session


class Bins(Enum):
    GUESSED = auto()
    MEASURED = auto()
    FIXED = auto()
    """The function is refused unless the length is static, so a larger value raises."""


class Guesses:
    def __init__(self) -> None:
        self.counts: list[SSAValue] = []
        """The results whose lengths are guessed."""
        self._has_measured = False

    def must_measure(self) -> bool:
        """For a `bincount` that is being traced."""
        self._has_measured = session().choices.bins is Bins.MEASURED
        return self._has_measured

    def doubt(self) -> None:
        """Starts again, for an error that longer counts might not have."""
        if self.counts:
            _change(Bins.GUESSED, Bins.MEASURED)

    def insist(self) -> None:
        """Starts again, for a refusal that static lengths might not have."""
        if self._has_measured and not session().attempts.is_rerun:  # A plain trace comes next.
            _change(Bins.MEASURED, Bins.FIXED)

    def check(self, results: Container[SSAValue]) -> None:
        """Counts that are never computed would not show that their length is wrong."""
        # A body that was traced again has left those of its first trace behind.
        counts = (x for x in self.counts if session().trace.func.is_ancestor(x.owner))
        if not all(_is_used(x, results) for x in counts):
            self.doubt()


def _change(old: Bins, new: Bins) -> None:
    s = session()
    if s.choices.bins is old and s.refusal is None and not s.is_snapshot:
        s.choices.bins = new
        raise Retry


def _is_used(value: SSAValue, results: Container[SSAValue]) -> bool:
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        users = [use.operation for use in value.uses]
        if value in results or any(op.regions or not op.results for op in users):
            return True
        pending += (found := {x for op in users for x in op.results} - seen)
        seen |= found
    return False
