"""Finds the maximum in a softmax that is written out, through which no gradient need pass.

`exp(x - peak)` over its own sum is the same for any `peak`. The peak's gradient is then rounding
error alone, and would cost a search for the elements that equal it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Iterator

from xdsl.ir import SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.elementwise import CastOp, operation
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.reverse.activity import Flow, reachable
from opc.dialects.views import ReshapeOp


def cancelled_peaks(
    flow: Flow, outputs: Collection[SSAValue], rules: Container[SSAValue]
) -> Iterator[SSAValue]:
    peaks = [x for x in flow if isinstance(op := x.owner, ReduceOp) and op.kind.data == "max"]
    if peaks:
        uses = _Uses(flow, outputs, rules)
        yield from filter(uses.cancel, peaks)


class _Uses:
    """Those on the way to an output."""

    def __init__(
        self, flow: Flow, outputs: Collection[SSAValue], rules: Container[SSAValue]
    ) -> None:
        self.flow, self.outputs, self.rules = flow, outputs, rules
        self.users: dict[SSAValue, set[SSAValue]] = defaultdict(set)
        for value in reachable(outputs, lambda value: flow.get(value, ())):
            for source in flow.get(value, ()):
                self.users[source].add(value)

    def of(self, value: SSAValue) -> set[SSAValue]:
        """None for an output, or if a user has a rule of its own."""
        users = self.users[value]
        is_plain = all(x not in self.rules for x in users)
        return users if is_plain and value not in self.outputs else set()

    def only(self, value: SSAValue, kind: type) -> SSAValue | None:
        users = list(self.of(value))
        return users[0] if len(users) == 1 and isinstance(users[0].owner, kind) else None

    def restored(self, value: SSAValue) -> SSAValue:
        """After any reshapes that take its reduced axes away and put them back."""
        last = found = value
        while following := self.only(last, ReshapeOp):
            last = following
            found = last if array_of(last) == array_of(value) else found
        return found

    def cancel(self, peak: SSAValue) -> bool:
        op = peak.owner
        assert isinstance(op, ReduceOp)
        shifted = self.only(peak := self.restored(peak), operation("subtract"))
        if shifted is None or tuple(self.flow[shifted]) != (op.source, peak):
            return False
        if (powers := self.only(shifted, operation("exp"))) is None:
            return False
        sums = [x for x in self.of(powers) if _is_sum_like(x, op)]
        if len(sums) != 1:
            return False
        total, numerators = self.restored(sums[0]), {powers}
        ends = self.of(powers) - {sums[0]}
        if op.axes.data == (op.array.rank - 1,):
            ends = {self._after_matmul(powers, end, numerators) for end in ends}
        return ends == self.of(total) != set() and all(
            isinstance(x.owner, operation("divide"))
            and self.flow[x][0] in numerators
            and self.flow[x][1] is total
            for x in ends
        )

    def _after_matmul(self, left: SSAValue, user: SSAValue, numerators: set[SSAValue]) -> SSAValue:
        """The division of `left @ v`, if the user begins that; or else the user."""
        last: SSAValue | None = user
        if isinstance(user.owner, CastOp) and array_of(user).dtype.kind == "f":
            left, last = user, self.only(user, MatmulOp)
        if last is None or not isinstance(op := last.owner, MatmulOp) or op.right is left:
            return user
        numerators.add(last)
        return self.only(last, operation("divide")) or user


def _is_sum_like(value: SSAValue, peak: ReduceOp) -> bool:
    op = value.owner
    return isinstance(op, ReduceOp) and (op.kind.data, op.axes) == ("sum", peak.axes)
