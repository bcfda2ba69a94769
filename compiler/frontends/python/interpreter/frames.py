"""Runs the instructions of one call of a Python function."""

from __future__ import annotations

import itertools
import operator
import sys
import types
from collections.abc import Generator, Iterator, MutableMapping, Sequence
from typing import Any, NamedTuple

from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.interpreter import (
    attributes,
    containers,
    heap,
    operators,
)
from opc.compiler.frontends.python.interpreter.bytecode import NULL, Handler, Instruction
from opc.compiler.frontends.python.interpreter.containers import key_of
from opc.compiler.frontends.python.interpreter.values import (
    MISSING,
    Late,
    Restart,
    call,
    example,
    resolved,
    type_of,
)
from opc.compiler.frontends.python.interpreter.variables import Variables
from opc.compiler.frontends.python.locations import is_users_module
from opc.runtime.errors import TraceError


class _Return(NamedTuple):
    value: Any


class _Yield(NamedTuple):
    value: Any


class _Delegate(NamedTuple):
    """`yield from`."""

    iterator: Any


_DONE = object()


class Frame(Variables):
    """Each instruction is a method. It gives None, a frame to enter, or a reason to stop."""

    def __init__(
        self,
        code: types.CodeType,
        scope: dict[str, Any],
        arguments: Sequence[Any] = (),
        cells: Sequence[Any] = (),
        namespace: MutableMapping[str, Any] | None = None,
    ) -> None:
        super().__init__(code, scope, arguments, cells, namespace)
        self.is_users = is_users_module(str(scope.get("__name__")))
        self.at = self.next = self.visit = 0
        self.visits = self.session.visits_of(code, len(self.decoded.instructions))

    @property
    def instruction(self) -> Instruction:
        return self.decoded.instructions[self.at]

    @property
    def line(self) -> int:
        return self.instruction.line

    def run_until_stopped(self) -> Any:
        instructions, visits = self.decoded.instructions, self.visits
        while True:
            self.at = at = self.next
            self.next, self.visit = at + 1, visits[at]
            visits[at] += 1
            instruction = instructions[at]
            if (signal := getattr(self, instruction.op)(*instruction.args)) is not None:
                return signal

    def refuse(self, opcode: str) -> None:
        raise TraceError(
            f"opc cannot follow this statement ({opcode}); move it out of the jitted function"
        )

    # The stack

    def constant(self, value: Any) -> None:
        self.stack.append(value)

    def pop(self) -> None:
        self.stack.pop()

    def copy(self, depth: int) -> None:
        self.stack.append(self.stack[-depth])

    def swap(self, depth: int) -> None:
        self.stack[-1], self.stack[-depth] = self.stack[-depth], self.stack[-1]

    # Operations

    def apply(self, function: Any, count: int) -> None:
        self.stack.append(self.session.call(function, self._popped(count), {}))

    def sink(self, function: Any) -> None:
        value, owner, key = self._popped(3)
        self.session.call(function, (owner, key, value), {})

    def special(self, name: str) -> None:
        owner = resolved(self.stack.pop())
        if not hasattr(kind := type_of(owner), name):
            raise TypeError(
                f"{kind.__name__!r} object does not support the context manager protocol"
            )
        self.stack.append(attributes.special(owner, name) or attributes.get(owner, name))

    def build(self, kind: str, count: int) -> None:
        items = self._popped(count)
        made: Any
        match kind:
            case "tuple" | "list":
                made = tuple(items) if kind == "tuple" else items
            case "slice":
                made = slice(*items)
            case "set":
                made = set(map(key_of, items))
            case "dict":
                made = dict(zip(map(key_of, items[::2]), items[1::2], strict=True))
            case "keyed":
                made = dict(zip(items[-1], items, strict=False))
            case "string":
                made = call(str.join, "", items)
        self.stack.append(made)

    def add(self, function: Any, count: int, depth: int) -> None:
        values = self._popped(count)
        call(function, self.stack[-depth], *values)

    def merge(self, depth: int) -> None:
        given = containers.as_mapping(resolved(self.stack.pop()))
        keywords = self.stack[-depth]
        for name in given.keys():  # noqa: SIM118 - that is all that `**` asks of it.
            if (name := key_of(name)) in keywords:
                raise TypeError(f"got multiple values for keyword argument {name!r}")
            keywords[name] = given[name]

    def unpack(self, before: int, after: int | None = None) -> None:
        iterator = self._iterator(self.stack.pop())
        items = list(iterator if after is not None else itertools.islice(iterator, before + 1))
        if len(items) < (needed := before + (after or 0)):
            raise ValueError(f"not enough values to unpack (expected {needed}, got {len(items)})")
        if after is None and len(items) > before:
            raise ValueError(f"too many values to unpack (expected {before})")
        if after is not None:
            items[before : len(items) - after] = [items[before : len(items) - after]]
        self.stack += reversed(items)

    def _iterator(self, value: Any) -> Iterator[Any]:
        return operators.iterate(resolved(value))  # type: ignore[no-any-return]

    # Calls

    def call(self, count: int, names: Sequence[str] | None) -> Frame | None:
        names = self.stack.pop() if names is None else names
        function, *values = (x for x in self._popped(count + 2) if x is not NULL)
        end = len(values) - len(names)
        return self._enter(function, values[:end], dict(zip(names, values[end:], strict=True)))

    def call_unpacked(self, has_keywords: bool) -> Frame | None:
        keywords: Any = self.stack.pop() if has_keywords else NULL
        function, args = (x for x in self._popped(3) if x is not NULL)
        return self._enter(
            function, list(self._iterator(args)), {} if keywords is NULL else keywords
        )

    def _enter(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Frame | None:
        result = self.session.begin_call(function, args, kwargs)
        if type(result) is Frame:
            return result
        self.stack.append(result)
        return None

    def make_function(self, given: Sequence[str]) -> None:
        code = self.stack.pop()
        found = {part: self.stack.pop() for part in given}
        cells = tuple(example(resolved(cell)) for cell in found.get("closure", ()))
        function = types.FunctionType(code, self.scope, None, found.get("defaults"), cells)
        function.__kwdefaults__, function.__qualname__ = found.get("keywords"), code.co_qualname
        self.stack.append(heap.adopt(function))

    def return_(self) -> _Return:
        if len(self.session.frames) == 1:
            self.session.last_stack = self.session.stack()
        value = self.stack.pop()
        self.slots = []  # A generator that it leaves unfinished is closed now.
        return _Return(value)

    def yield_(self) -> _Yield:
        return _Yield(self.stack.pop())

    def delegate(self, target: int, keeps_iterator: bool) -> _Delegate:
        self.stack.pop()
        self.next = target
        return _Delegate(self.stack[-1] if keeps_iterator else self.stack.pop())

    # Control flow

    def jump(self, target: int) -> None:
        self.next = target

    def branch(self, target: int, when: bool) -> None:
        if operators.truth(resolved(self.stack.pop())) is when:
            self.next = target

    def next_(self, end: int, keeps_iterator: bool) -> None:
        if (value := operators.advance(resolved(self.stack[-1]), _DONE)) is not _DONE:
            self.stack.append(value)
            return
        self.next = end
        self.stack[-1:] = [self.stack[-1], None] if keeps_iterator else []

    def match_kind(self, flag: int) -> None:
        self.stack.append(bool(type_of(resolved(self.stack[-1])).__flags__ & flag))

    def match_keys(self) -> None:
        subject, keys = self.stack[-2:]
        has_all = all(call(operator.contains, subject, key) for key in keys)
        self.stack.append(
            tuple(call(operator.getitem, subject, k) for k in keys) if has_all else None
        )

    def match_class(self, count: int) -> None:
        subject, kind, names = self._popped(3)
        found = None
        if call(isinstance, subject, kind):
            positional = call(getattr, kind, "__match_args__", None)
            own = [subject] * count if positional is None else []
            names = [*itertools.islice(self._iterator(positional or ()), count), *names]
            found = (*own, *(call(getattr, subject, name, MISSING) for name in names))
        self.stack.append(None if any(x is MISSING for x in found or ()) else found)

    # Exceptions

    def raise_(self, count: int) -> None:
        s = self.session
        if not count:
            raise s.handled() or RuntimeError("No active exception to reraise")
        error, *cause = map(self._exception, self._popped(count))
        if error is None:
            raise TypeError("exceptions must derive from BaseException")
        if cause:
            error.__cause__ = cause[0]
        s.genuine.append(error)
        raise error

    def _exception(self, value: Any) -> BaseException | None:
        """The real one, which `Session.stand_ins` leads back from."""
        if isinstance(example(value := resolved(value)), type):
            value = call(value)
        error = (
            value.kind.__new__(value.kind) if type(value) is Late and value.kind else example(value)
        )
        if not isinstance(error, BaseException):
            return None
        self.session.thrown[id(error)] = error, value
        return error

    def reraise(self, _: int) -> None:
        error = self._exception(self.stack.pop())
        assert error is not None
        raise error

    def enter_handler(self) -> None:
        handling = self.session.handling
        self.stack.insert(-1, handling[-1])
        handling[-1] = self._exception(self.stack[-1])

    def leave_handler(self) -> None:
        self.session.handling[-1] = self.stack.pop()

    def match_exception(self) -> None:
        kinds = _classes(self.stack.pop())
        self.stack.append(isinstance(self._exception(self.stack[-1]), kinds))

    def exit_with(self, places: int) -> None:
        function, *first = (x for x in self.stack[-3 - places : -3] if x is not NULL)
        error = self._exception(self.stack[-1])
        swallows = call(function, *first, heap.adopt(type(error)), self.stack[-1], None)
        self.stack.append(False if self.session.refusal else swallows)

    def handlers(self) -> Iterator[Handler]:
        """Those around the present instruction, from the inside out, with no clean-up code's."""
        instructions, handler = self.decoded.instructions, self.instruction.handler
        while handler:
            if instructions[handler.target].op == "enter_handler":
                yield handler
            handler = instructions[handler.target].handler

    def _clauses(self, handler: Handler) -> Iterator[Sequence[Instruction]]:
        """For each `except` clause there, the instructions that give its classes."""
        instructions, at = self.decoded.instructions, handler.target + 1
        while instructions[at].op != "pop":
            start = at
            while instructions[at].op in _EXPRESSIONS:
                at += 1
            if instructions[at].op != "match_exception":
                return
            yield instructions[start:at]
            at = instructions[at + 1].args[0]
        yield [instructions[at]._replace(op="constant", args=(BaseException,))]

    def caught(self) -> Iterator[type]:
        """The classes of the exceptions that an `except` clause would catch here."""
        for clause in (x for handler in self.handlers() for x in self._clauses(handler)):
            for instruction in clause:
                getattr(self, instruction.op)(*instruction.args)
            yield from _classes(self.stack.pop())

    def unwind(self, error: BaseException) -> bool:
        """Goes to the handler, if there is one. After a refusal, no `except` clause is one."""
        s, handler = self.session, self.instruction.handler
        instructions = self.decoded.instructions
        while handler and s.refusal and instructions[handler.target].op == "enter_handler":
            if next(self._clauses(handler), None) is None:
                break
            cleanup = instructions[handler.target].handler
            handler = cleanup and instructions[cleanup.target].handler
        if handler is None:
            return False
        del self.stack[handler.depth :]
        self.stack += [self.at] * handler.pushes_offset + [s.value_of(error)]
        self.next = handler.target
        return True


_EXPRESSIONS = "load_global", "load", "load_cell", "load_name", "constant", "apply", "build"


def _classes(kinds: Any) -> tuple[type, ...]:
    kinds = containers.opened(resolved(kinds))
    return (
        tuple(x for kind in kinds for x in _classes(kind))
        if type(kinds) is tuple
        else (example(kinds),)
    )


def execute(frame: Frame, thrown: BaseException | None = None) -> Any:
    """Runs a frame until it stops. The functions that it calls take no room on Python's stack."""
    s = frame.session
    frames, base = s.frames, len(s.frames)
    frames.append(frame)
    try:
        while True:
            try:
                if thrown is not None:
                    error, thrown = thrown, None
                    raise error
                signal = frames[-1].run_until_stopped()
                if type(signal) is Frame and len(frames) >= sys.getrecursionlimit():
                    raise RecursionError("maximum recursion depth exceeded")
            except Restart:
                raise
            except BaseException as error:
                s.note_raised(error)
                while not frames[-1].unwind(error):
                    if len(frames) == base + 1:
                        raise
                    frames.pop()
                continue
            if type(signal) is Frame:
                frames.append(signal)
            elif len(frames) == base + 1:
                return signal
            else:
                frames.pop()
                frames[-1].stack.append(signal.value)
    finally:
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
        if type(signal) is _Return:
            return signal.value
        try:
            if type(signal) is _Yield:
                frame.stack.append((yield signal.value))
            else:
                frame.stack.append((yield from signal.iterator))
        except (Exception, GeneratorExit) as error:
            thrown = error
    return None
