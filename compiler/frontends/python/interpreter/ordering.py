"""The order in which the script makes deferred calls.

It builds a container once, with all that the function has put in it. So a write of one, as in
`self.log = []`, is postponed until the calls have been made whose results are appended later.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping

from opc.compiler.frontends.python.interpreter.effects import Deferred
from opc.compiler.frontends.python.interpreter.values import session
from opc.runtime.errors import TraceError


def scheduled(times: Mapping[Deferred, int]) -> tuple[list[Deferred], set[Deferred]]:
    """Takes each entry with its `lists.newest`. Gives their order, and those that are postponed."""
    made = (math.inf if x.only_stores else x.time for x in reversed(list(times)))
    _, *horizons = reversed(list(itertools.accumulate(made, min, initial=math.inf)))
    order, waiting, postponed = list[Deferred](), list[Deferred](), set[Deferred]()
    touched, needed = set[int](), 0
    for (entry, time), horizon in zip(times.items(), horizons, strict=True):
        if time < horizon and touched.isdisjoint(entry.touches):
            order.append(entry)
        elif entry.only_stores:
            waiting.append(entry)
            postponed.add(entry)
            touched, needed = touched | entry.touches, max(needed, time)
        else:
            session().last_stack = entry.stack
            raise TraceError(
                "this call has to wait for the compiled program, and reads an object that the "
                "function goes on to change; give it a copy, or move it after that change"
            )
        if needed < horizon:
            order += waiting
            waiting, touched, needed = [], set(), 0
    return order, postponed
