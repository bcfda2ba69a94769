"""Runs frames: it enters calls, unwinds exceptions, and decides which path goes on next."""

from __future__ import annotations

import builtins
import functools
import math
import sys
from collections.abc import Callable, Generator, Sequence
from typing import Any

from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.computed import ComputedBool
from opc.compiler.frontends.python.interpreter import effects
from opc.compiler.frontends.python.interpreter.control import branches, paths, unrolling
from opc.compiler.frontends.python.interpreter.control.decisions import Site, site_at
from opc.compiler.frontends.python.interpreter.control.failures import Interruption
from opc.compiler.frontends.python.interpreter.control.loops import Body, LoopCompiler
from opc.compiler.frontends.python.interpreter.control.paths import Fork, Node, Outcome, Path, Tree
from opc.compiler.frontends.python.interpreter.control.states import State, capture
from opc.compiler.frontends.python.interpreter.control.unrolling import Way
from opc.compiler.frontends.python.interpreter.cursors import Cursor
from opc.compiler.frontends.python.interpreter.flow import Loop
from opc.compiler.frontends.python.interpreter.frames import (
    Branch,
    Delegate,
    Frame,
    Return,
    Yield,
)
from opc.compiler.frontends.python.interpreter.values import (
    Choice,
    Late,
    Proxy,
    Restart,
    session,
)
from opc.compiler.frontends.python.locations import located, user_location
from opc.compiler.frontends.python.scopes import Test, tick
from opc.dialects import faults
from opc.runtime import errors, limits
from opc.runtime.errors import Error, TraceError

_DEEPEST = 4
"""An unrolled loop that any iteration may end nests this many branches, and then starts over."""

_GO_ON = object()


class Machine:
    """For the frames from `base` up: to the end of the first, or of one pass through a `body`."""

    def __init__(self, base: int, body: Body | None = None, start: State | None = None) -> None:
        self.session, self.base, self.body = session(), base, body
        self.scope, self.loops = self.session.trace.scope, len(self.session.control.active)
        self.path = None if start is None else Path(self.scope, start)
        """The one that runs. While nothing has forked there is no need of one."""
        self.tree = self.path and Tree(self.path)
        self.failure: BaseException | None = None
        """What a path raises that only the script can."""

    def run(self, thrown: BaseException | None = None) -> Any:
        is_under_way = self.body is not None or thrown is not None
        while True:
            try:
                if thrown is not None:
                    error, thrown = thrown, None
                    raise error
                if not is_under_way and (outcome := self._steer(self._schedule)) is not _GO_ON:
                    return outcome
                is_under_way = False
                signal = self._run_frame()
                if type(signal) is Frame:
                    self._enter(signal)
                elif type(signal) is Yield or type(signal) is Delegate:
                    return self._suspend(signal)
                elif type(signal) is Branch:
                    self._steer(self._branch, signal)
            except Interruption as check:
                thrown = self._fail_at(check)
            except Restart:
                raise
            except BaseException as error:
                is_under_way = False
                thrown = self._raised(error)

    def _run_frame(self) -> Any:
        failures = self.session.failures
        failures.can_fork = not self.base
        try:
            return self.session.frames[-1].run_until_stopped()
        finally:
            failures.end()

    def _steer(self, action: Callable[..., Any], *args: Any) -> Any:
        """None of the user's code runs here, so any error but a refusal is a fault of opc's."""
        try:
            return action(*args)
        except Error:
            raise
        except Exception as error:
            raise faults.internal_error("the tracer", error) from error

    def _enter(self, frame: Frame) -> None:
        if len(self.session.frames) >= sys.getrecursionlimit():
            raise RecursionError("maximum recursion depth exceeded")
        self.session.frames.append(frame)

    def _suspend(self, signal: Any) -> Any:
        if self.path and (self.path.parent or self.body):
            raise TraceError(
                "a generator yields on a path that depends on an array's values; append to a list"
            )
        return signal

    # Which path goes on

    def _schedule(self) -> Any:
        """Gives `_GO_ON` once the top frame is ready for its next instruction; or the outcome."""
        frames = self.session.frames
        while True:
            if self.path and (self.path.parent or self.body) and not self._choose():
                return self.tree if self.body else self._finish()
            if len(frames) == self.base:
                return self._finish()
            frame = frames[-1]
            if frame.next == frame.flow.end:
                if len(frames) == self.base + 1:
                    return Return(frame.stack.pop())
                value = frames.pop().stack.pop()
                frames[-1].stack.append(value)
            elif (choice := frame.undecided()) is not None:
                self._split(choice)
            elif frame.next not in frame.flow.loops or self._at_header(frame):
                return _GO_ON

    def _rank(self, positions: Sequence[tuple[Frame, int, int]]) -> tuple[float, ...]:
        """What can only raise goes first, so that the rest is not left inside a branch."""
        if not positions:
            return (math.inf,)
        *callers, (frame, at, following) = positions
        flow, loop = frame.flow, frame.flow.loops.get(following)
        rank = loop.last + 0.75 if loop and at in loop.members else flow.ranks[following]
        is_urgent = any(
            x in f.flow.doomed or x in f.flow.handling
            for f, x in (*(c[:2] for c in callers), (frame, following))
        )
        return not is_urgent, *(x.flow.ranks[k] for x, k, _ in callers), rank

    def _is_running(self, positions: Sequence[tuple[Frame, int, int]]) -> bool:
        if self.body:
            return self.body.holds(positions)
        return len(positions) > 1 or any(at != frame.flow.end for frame, _, at in positions)

    def _choose(self) -> bool:
        """Takes up the path that is furthest behind, with those that have met it. False if none."""
        assert self.tree and self.path
        mine = [(x, x.at, x.next) for x in self.session.frames[self.base :]]
        waiting = {
            x: [p[:3] for p in x.state.positions]
            for x in self.tree.root.paths()
            if x is not self.path
        }
        ranks = {x: self._rank(at) for x, at in waiting.items() if self._is_running(at)}
        if self._is_running(mine):
            rank = self._rank(mine)
            if all(rank < other for other in ranks.values()):
                return True
            ranks = {self.path: rank} | ranks
        self.path.state = capture(self.base, self.path.state)
        if not ranks:
            return False
        first = min(ranks, key=ranks.__getitem__)
        group = next(x for x in branches.grouped(self.tree.root.paths()) if first in x)
        if len(group) > 1:
            self._close(branches.common_fork(group), first)
        else:
            self._resume(first)
        return True

    def _close(self, fork: Fork, going_on: Path) -> None:
        wanted = branches.destination(going_on.state)
        groups = branches.grouped(fork.paths())
        groups.sort(key=lambda group: going_on not in group)
        self._replace(fork, node := branches.finish(fork, groups).spread(fork.site))
        self._resume(next(x for x in node.paths() if branches.destination(x.state) == wanted))

    def _replace(self, old: Node, new: Node) -> None:
        assert self.tree
        self.tree.replace(old, new)

    def _resume(self, path: Path) -> None:
        self.path = path
        path.resume()
        if not self.session.trace.is_in_body:
            self.session.control.settle()
            self.path = self.tree = None

    def _finish(self) -> Any:
        """All the paths have returned or raised."""
        s = self.session
        if self.failure and (self.base or s.is_snapshot):
            raise TraceError(
                f"a {type(self.failure).__name__} is raised on a path that depends on an array's "
                "values, and here only Python's own exceptions can be; raise one of those"
            )
        if self.failure and s.failures.is_rerun:
            self._cut_returns()
        if self.tree and isinstance(fork := self.tree.root, Fork):
            group = sorted(fork.paths(), key=lambda path: not path.state.positions)
            self._replace(fork, node := branches.finish(fork, [group]).spread(fork.site))
            self._resume(next(node.paths()))
        return Return(s.frames[-1].stack.pop() if len(s.frames) > self.base else None)

    def _cut_returns(self) -> None:
        """A rerun is known to raise, so what it would return or go on to store need not merge.

        Should it come to such an end, the call's record raises the first run's error instead.
        """
        self.session.failures.never_returns = True
        for path in [x for x in self.tree.root.paths() if x.state.positions] if self.tree else ():
            self._resume(path)
            self._cut(path, RuntimeError, None)

    def _cut(self, path: Path, kind: type[Exception], message: str | None, at: Any = None) -> None:
        """Ends the present path with an error of the program's."""
        assert path.parent and self.tree
        self.session.trace.fail(path.parent.test, kind, message, at)
        sibling = next(x for x in path.parent.paths() if x is not path)
        self.tree.cut(path)
        self._resume(sibling)

    # Forks

    def _present(self) -> Path:
        """With its state up to date."""
        state = capture(self.base, self.path.state if self.path else None)
        self.session.control.iterators.hold(state.iterators)
        if self.path is None:
            self.path = Path(self.session.trace.scope, state)
            self.tree = Tree(self.path)
        self.path.state = state
        return self.path

    def _is_too_deep(self) -> bool:
        return sum(1 for _ in self.session.trace.scope.chain()) > limits.NESTED_BODIES

    def _fork(self, test: Test, *actions: Callable[[], object]) -> None:
        s, path = self.session, self._present()
        if self._is_too_deep():
            raise TraceError(
                f"loops and branches on an array's values are nested over {limits.NESTED_BODIES} "
                "deep here, where what follows an early return is inside its branch; write a long "
                "run of such tests, or a recursion that ends on one, as a while loop"
            )
        site = site_at(s.frames[-1].at, user_location(), is_loop=False)
        s.bind_data()
        s.control.tests[site] = test
        s.control.statements += 1
        self._replace(path, fork := paths.split(test, path.state, site))
        for arm, action in zip(list(fork.paths()), actions, strict=True):
            self.path = arm
            arm.resume()
            action()
            arm.state = capture(self.base, arm.state)

    def _branch(self, signal: Branch) -> None:
        frame = self.session.frames[-1]
        targets = (signal.target, frame.next)[:: 1 if signal.when else -1]
        self._fork(signal.flag.test, *(functools.partial(frame.jump, x) for x in targets))

    def _fail_at(self, check: Interruption) -> Exception:
        """The path that fails the check goes on first. Gives what it raises."""
        try:
            self._steer(self._fork, check.test, check.repeat, lambda: None)
        except Error as refusal:
            return refusal
        self.session.genuine.append(check.error)
        return check.error

    def _split(self, choice: Choice) -> None:
        def take(numbers: Sequence[int]) -> None:
            choice.narrow(numbers)
            self.session.frames[-1].split = tick()

        if self._is_too_deep():
            raise TraceError(
                "a value that is no number or array, such as a string, depends on the path here, "
                "and has too many possibilities to trace each; collect numbers, and convert them "
                "outside the jitted function"
            )
        first, *others = choice.possible()
        test = choice.selector.apply("equal", first).ssa
        self._fork(test, lambda: take([first]), lambda: take(others))

    # Loops

    def _at_header(self, frame: Frame) -> bool:
        """Gives whether the iteration is simply to be run."""
        loop = frame.flow.loops[frame.next]
        top = frame.stack[-1] if frame.flow.instructions[loop.header].op == "next_" else None
        cursor = top if isinstance(top, Cursor) else None
        visit = unrolling.arrive(frame, loop)
        way = unrolling.choose(frame, loop, visit, cursor)
        if way is Way.UNROLL:
            forks = [x for x in self.path.ancestors() if x.since > visit.since] if self.path else []
            if len(forks) >= _DEEPEST:
                self._close(forks[-1], self._present())
            return True
        frame.at = loop.header
        if way is Way.COMPILE:
            self._compile(loop, visit, cursor)
            return False
        assert cursor is not None
        return self._peel(frame, cursor, visit.site)

    def _compile(self, loop: Loop, visit: unrolling.Visit, cursor: Cursor | None) -> None:
        def run(body: Body, start: State) -> Tree:
            machine = Machine(self.base, body, start)
            tree: Tree = machine.run()
            self.failure = self.failure or machine.failure
            return tree

        s, path = self.session, self._present()
        old: Node = path
        counts = [cursor.remaining()] if cursor else []
        forks = list(path.ancestors()) if visit.site in s.choices.loops.hoisted else []
        if forks and s.trace.sees(*counts, scope=forks[-1].scope):
            # What it collects has no bound, so no branch could yield it.
            old = forks[-1]
            others = branches.grouped(x for x in old.paths() if x is not path)
            before = branches.finish(old, [*others, [path]])
            *states, entry = before.states
            entry.restore()
            is_entered = branches.is_taken(before.flags, len(states))
            after = LoopCompiler(entry, loop, visit, cursor, run).compile(is_entered)
            outcome = Outcome(
                [*states, *after.states], [*before.flags, *after.flags], before.deferred
            )
        else:
            outcome = LoopCompiler(path.state, loop, visit, cursor, run).compile()
        self._replace(old, node := outcome.spread(visit.site))
        self._resume(next(node.paths()))

    def _peel(self, frame: Frame, cursor: Cursor, site: Site) -> bool:
        def enter() -> None:
            frame.stack.append(cursor.take())
            frame.next = frame.at + 1

        def leave() -> None:
            if has_item is False:
                cursor.spend(site)
            frame.leave_loop(*frame.instruction.args)

        if type(has_item := unrolling.has_item(cursor)) is ComputedBool:
            self._fork(has_item.test, enter, leave)
        else:
            (enter if has_item else leave)()
        return False

    # Exceptions

    def _raised(self, error: BaseException) -> BaseException | None:
        """Goes to its handler, or ends the path. Gives any error that comes of that."""
        s, frames = self.session, self.session.frames
        s.note_raised(error)
        if (
            s.refusal is not None
            or not isinstance(error, Exception)
            or isinstance(error, errors.InternalError)
        ):
            if self.body:
                raise error
            self.path = self.tree = None
            s.trace.enter(self.scope)
            del s.control.active[self.loops :]
        at = user_location()
        while len(frames) > self.base:
            if frames[-1].unwind(error):
                return None
            if len(frames) == self.base + 1 and not (self.path and (self.path.parent or self.body)):
                break
            frames.pop()
        if not (self.path and (self.path.parent or self.body)):
            raise error
        try:
            self._steer(self._end_path, error, at)
        except Error as refusal:
            return refusal
        return None

    def _end_path(self, error: Exception, at: Any) -> None:
        """The program raises it if it can. Or else the path leaves the function, for the script."""
        s, path, kind = self.session, self.path, type(error)
        assert path
        if isinstance(error, Error):
            located(s.with_users_traceback(error))
        value = s.value_of(error)
        has_script = not (self.base or s.is_snapshot)
        is_constant = type(value) is not Late and (
            type(value) is not Proxy or value.is_local or id(error) in s.recorder.raised
        )
        is_known = kind is (
            getattr(errors, kind.__name__, None) or getattr(builtins, kind.__name__, None)
        )
        is_plain = (
            is_constant and [type(x) for x in error.args] in ([], [str]) and not error.__cause__
        )
        has_effects = (
            s.failures.is_rerun
            or any(
                x.is_effect and (x.must_wait or x.follows_failure or x.is_conditional)
                for x in s.heap.deferred
            )
            or (path.parent is not None and len(s.heap.deferred) > len(path.parent.base.deferred))
        )
        if path.parent and is_known and (not has_script or (is_plain and not has_effects)):
            message = (
                error.args[0]
                if is_plain and error.args
                else None
                if is_plain
                else f"raised at line {at.line.data if at else '?'}"
            )
            self._cut(path, kind, message and message.partition("\n  at ")[0], at)
            return
        self.failure = error
        effects.raise_later(value)


def execute(frame: Frame, thrown: BaseException | None = None) -> Any:
    """Runs a frame until it stops. The functions that it calls take no room on Python's stack."""
    frames, base = frame.session.frames, len(frame.session.frames)
    failures, could_fork = frame.session.failures, frame.session.failures.can_fork
    frames.append(frame)
    try:
        return Machine(base).run(thrown)
    finally:
        failures.can_fork = could_fork
        del frames[base:]


def generator(frame: Frame) -> Generator[Any, Any, Any]:
    """A real generator, so that `send`, `throw` and `close` need no imitation."""
    s, thrown, handling = frame.session, None, None
    while s.is_open and context.current() is s.trace:  # The garbage collector may close it later.
        s.handling.append(handling)
        try:
            signal, thrown = execute(frame, thrown), None
        finally:
            handling = s.handling.pop()
        if type(signal) is Return:
            return signal.value
        try:
            if type(signal) is Yield:
                frame.stack.append((yield signal.value))
            else:
                frame.stack.append((yield from signal.iterator))
        except (Exception, GeneratorExit) as error:
            thrown = error
    return None
