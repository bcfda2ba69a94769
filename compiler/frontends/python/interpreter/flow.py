"""The control flow of a function: its loops, where its paths join, and which variables are live."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from types import CodeType
from typing import Any, NamedTuple

from opc.compiler.frontends.python.interpreter import bytecode
from opc.compiler.frontends.python.interpreter.bytecode import Instruction
from opc.runtime.system import forks

_JUMPS = "jump", "branch", "next_", "delegate"
_EXPRESSIONS = frozenset(
    [
        "load",
        "load_global",
        "load_cell",
        "load_name",
        "constant",
        "apply",
        "build",
        "call",
        "copy",
        "swap",
        "jump",
        "branch",
    ]
)
_INSPECTING = frozenset(["locals", "vars", "eval", "exec", "super"])
"""These read variables that no instruction names."""


class Loop(NamedTuple):
    header: int
    members: frozenset[int]
    """The positions from which it goes round again. What leads only to a `break` is outside."""
    last: int
    """The last position that the source has inside it."""
    line: int
    stored: frozenset[int]
    """The slots that it binds."""


Sink = tuple[str, Callable[..., Any] | None]
"""What consumes a generator expression: "fold" with a function, "any", "all" or "next"."""


def _with_sink(instructions: Sequence[Instruction], sink: Sink, slot: int) -> list[Instruction]:
    """Each `yield` goes to the sink, whose state is in `slot` and is what the frame returns."""
    kind, function = sink
    taken: list[tuple[Any, ...]] = [
        ("load", slot),
        ("swap", 2),
        ("apply", function, 2),
        ("store", slot),
    ]
    if kind == "next":
        taken = [("build", "tuple", 1), ("return_",)]
    elif kind != "fold":
        taken = [("branch", None, kind == "all"), ("constant", kind == "any"), ("return_",)]
    replacements = {
        "yield_": [*taken, ("constant", None)],
        "return_": [("load", slot), ("return_",)],
    }
    lengths = (len(replacements.get(x.op, [x])) for x in instructions)
    starts, found = list(itertools.accumulate(lengths, initial=0)), list[Instruction]()
    for at, x in enumerate(instructions):
        x = x._replace(handler=x.handler and x.handler._replace(target=starts[x.handler.target]))
        if x.op in _JUMPS:
            x = x._replace(args=(starts[x.args[0]], *x.args[1:]))
        for op, *args in replacements.get(x.op, [(x.op, *x.args)]):
            is_new_branch = op == "branch" and x.op == "yield_"
            found.append(
                x._replace(
                    op=op, args=(starts[at + 1] - 1, args[1]) if is_new_branch else tuple(args)
                )
            )
    return found


class Flow:
    """A `while` tests at the end of its body here, and once before it, as Python 3.11 has it."""

    def __init__(self, code: CodeType, sink: Sink | None) -> None:
        decoded = bytecode.decode(code)
        self.variables, self.cleanups = decoded.variables, decoded.cleanups
        self.instructions = list(decoded.instructions)
        if sink:
            self.instructions = _with_sink(self.instructions, sink, len(self.variables))
            self.variables = (*self.variables, "the total")
        self.ranks: list[float] = list(range(len(self.instructions)))
        """Paths run in this order, so that those which will meet wait for one another."""
        self._is_inspected = not _INSPECTING.isdisjoint(code.co_names)
        loops = self._find_loops()
        bodies = set[int | None]()  # Python 3.11's has its own copy, and needs one for `continue`.
        for header in sorted(loops):
            bodies.add(None if header in bodies else self._rotate(loops[header], loops))
        self.loops = self._find_loops() if any(bodies) else loops
        whiles = (x for x in self.loops.values() if self.instructions[x.header].op != "next_")
        self.while_lines = {x.line for x in whiles}
        self.end = len(self.instructions)
        """The position of a frame that has returned."""
        self.ranks.append(2 * self.end)

    def _successors(self, at: int) -> list[int]:
        found, handler = bytecode.successors(self.instructions, at), self.instructions[at].handler
        return [*found, handler.target] if handler else found

    def _predecessors(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.instructions]
        for at in self._reached(0):
            for successor in self._successors(at):
                found[successor].append(at)
        return found

    def _reached(self, start: int) -> set[int]:
        found, pending = set[int](), [start]
        while pending:
            if (at := pending.pop()) not in found:
                found.add(at)
                pending += self._successors(at)
        return found

    def _back_edges(self) -> dict[int, list[int]]:
        """The sources of those to each header. A handler jumps back too, but closes no loop."""
        found: dict[int, list[int]] = {}
        seen, active, stack = {0}, {0}, [(0, iter(self._successors(0)))]
        while stack:
            at, successors = stack[-1]
            if (successor := next(successors, None)) is None:
                active.remove(stack.pop()[0])
            elif successor in active:
                found.setdefault(successor, []).append(at)
            elif successor not in seen:
                seen.add(successor)
                active.add(successor)
                stack.append((successor, iter(self._successors(successor))))
        return found

    def _find_loops(self) -> dict[int, Loop]:
        jumps = [(at, x) for at, x in enumerate(self.instructions) if x.op in _JUMPS]
        if not any(x.args[0] <= at or x.op == "next_" for at, x in jumps):
            return {}
        edges = {at: list[int]() for at, x in jumps if x.op == "next_"} | self._back_edges()
        predecessors, ordinary, loops = (
            self._predecessors(),
            bytecode.ordinary(self.instructions),
            {},
        )
        for header, pending in edges.items():
            members = {header}
            while pending:
                if (at := pending.pop()) not in members:
                    members.add(at)
                    pending += predecessors[at]
            loops[header] = self._loop(header, members, ordinary)
        return loops

    def _loop(self, header: int, members: set[int], ordinary: set[int]) -> Loop:
        first, body = self.instructions[header], [self.instructions[at] for at in members]
        last = int(max(self.ranks[at] for at in members if at in ordinary or at == header))
        last = max(last, first.args[0] - 1) if first.op == "next_" else last
        stored = frozenset(x.args[0] for x in body if x.op == "store")
        return Loop(header, frozenset(members), last, min(x.line for x in body), stored)

    def _rotate(self, loop: Loop, loops: dict[int, Loop]) -> int | None:
        """Sends back edges to a copy of the test that a loop starts with. Gives where that ends."""
        instructions, start, stop = self.instructions, loop.header, loop.header
        for at in range(start, loop.last):
            op, args = instructions[at][:2]
            is_walrus = op == "store" and instructions[at - 1].op == "copy"
            if (op not in _EXPRESSIONS and not is_walrus) or (at in loops and at != start):
                break
            if op in _JUMPS and args[0] < at and args[0] != start:
                break
            if op == "branch" and args[0] not in loop.members and at + 1 in loop.members:
                stop = at + 1
        sources = [at for at in loop.members if start in self._successors(at)]
        if stop == start or any(
            at < stop or instructions[at].args[:1] != (start,) for at in sources
        ):
            return None
        shift = len(instructions) - start
        for x in instructions[start:stop]:
            is_inside = x.op in _JUMPS and start <= x.args[0] < stop
            instructions.append(
                x._replace(args=(x.args[0] + shift, *x.args[1:])) if is_inside else x
            )
        instructions.append(instructions[stop - 1]._replace(op="jump", args=(stop,)))
        self.ranks += (
            loop.last + (k + 1) / (2 * (stop - start + 2)) for k in range(stop - start + 1)
        )
        for at in sources:
            instructions[at] = instructions[at]._replace(
                args=(start + shift, *instructions[at].args[1:])
            )
        return stop

    @forks.cached_property
    def joins(self) -> frozenset[int]:
        """Where paths may meet, and where one leaves a loop.

        Those that a `Choice` has split meet before a loop's line too, and so share its iterator.
        """
        found = {loop.last + 1 for loop in self.loops.values()}
        for loop in self.loops.values():
            start = loop.header
            while start and self.instructions[start - 1].line >= loop.line:
                start -= 1
            found.add(start)
        for at, instruction in enumerate(self.instructions):
            if instruction.op in _JUMPS:
                found.update((instruction.args[0], at + 1))
            elif instruction.op == "yield_":
                found.add(at)
        return frozenset(found)

    @forks.cached_property
    def doomed(self) -> frozenset[int]:
        """The positions that lead only to a `raise`, with no loop on the way."""
        ends = [at for at, x in enumerate(self.instructions) if x.op in ("return_", "yield_")]
        predecessors, pending, saved = self._predecessors(), [*ends, *self.loops], set[int]()
        while pending:
            if (at := pending.pop()) not in saved:
                saved.add(at)
                pending += predecessors[at]
        return frozenset(range(self.end)) - saved

    @forks.cached_property
    def handling(self) -> frozenset[int]:
        """The positions that only an exception leads to."""
        return frozenset(range(self.end)) - bytecode.ordinary(self.instructions)

    @forks.cached_property
    def _live(self) -> list[int]:
        """For each position, a bit for each slot that may be read before it is bound again."""
        live, predecessors = [0] * (self.end + 1), self._predecessors()
        pending = sorted(self._reached(0))
        while pending:
            op, args = self.instructions[at := pending.pop()][:2]
            found = _union(live[x] for x in self._successors(at))
            if op == "store":
                found &= ~(1 << args[0])
            elif op in ("load", "take", "delete") or op.endswith("_cell"):
                found |= 1 << args[0]
            if found != live[at]:
                live[at] = found
                pending += predecessors[at]
        return live

    def is_live(self, slot: int, at: int) -> bool:
        return self._is_inspected or bool(self._live[at] >> slot & 1)


def _union(sets: Iterable[int]) -> int:
    return functools.reduce(int.__or__, sets, 0)


def of(code: CodeType, sink: Sink | None = None) -> Flow:
    return _of(code, sink, id(code))  # Code objects are equal though their lines or files differ.


@functools.lru_cache(1024)
def _of(code: CodeType, sink: Sink | None, _: int) -> Flow:
    return Flow(code, sink)
