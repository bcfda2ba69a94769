"""What stands in a list for the items that the program appends, and how long that holds."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opc.compiler.frontends.python.interpreter.control.forms import (
    Key,
    Stack,
)
from opc.compiler.frontends.python.interpreter.control.states import (
    Holder,
    are_same,
    items_of,
)
from opc.compiler.frontends.python.interpreter.values import (
    session,
)
from opc.compiler.frontends.python.memory import Place
from opc.dialects.builder import Value
from opc.dialects.expr import Expr
from opc.runtime.errors import TraceError


@dataclass(eq=False)
class Witness:
    """Rows are copies of what was appended, and so hold only while that is left as it was."""

    place: Place
    """It holds nothing, and goes stale if an array that was appended is updated."""
    site: Hashable
    frozen: Sequence[Holder] = ()
    """The containers that may have been appended, as they were."""
    origins: Sequence[Witness] = ()
    """Those of the rows that its own were joined from."""

    def freeze(self, containers: Sequence[Any]) -> None:
        for each in (self, *self.origins):
            each.frozen = [*each.frozen, *(Holder(x, items_of(x) or {}) for x in containers)]

    def check(self) -> None:
        self.place.read()
        self.check_containers()

    def check_containers(self) -> None:
        if not all(are_same(items_of(value) or {}, items) for value, items in self.frozen):
            reason = "a container is changed after it may have been appended to a list"
            session().control.unroll([self.site], reason)
            raise TraceError(f"{reason}, by a loop or a branch of the program; append a copy")


@dataclass(frozen=True, eq=False)
class Rows:
    """Stands in a list for the items that a loop or a branch has appended."""

    form: Stack
    columns: Mapping[Key, Value]
    """Each has a row for each item."""
    mask: Value | None
    """Which rows are items, unless all are."""
    witness: Witness


@dataclass(eq=False)
class Earlier:
    """Stands in a list, inside a loop, for what the earlier iterations have appended."""

    witness: Witness
    count: Expr | None
    """How many items that is, if each iteration appends as many."""
    summary: dict[Hashable, Any] = field(default_factory=dict)
    """The list's length and last items up to here, if the loop asks for them."""
