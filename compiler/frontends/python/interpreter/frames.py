"""Runs the instructions of one call of a Python function."""

from __future__ import annotations

import inspect
import itertools
import operator
import types
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

from opc.compiler.frontends.python.computed import ComputedBool
from opc.compiler.frontends.python.interpreter import (
    attributes,
    containers,
    flow,
    heap,
    operators,
    promotion,
    purity,
    subscripts,
)
from opc.compiler.frontends.python.interpreter.bytecode import NULL, Handler, Instruction
from opc.compiler.frontends.python.interpreter.containers import key_of
from opc.compiler.frontends.python.interpreter.flow import Sink
from opc.compiler.frontends.python.interpreter.values import (
    MISSING,
    Choice,
    Late,
    call,
    example,
    has_type,
    is_host_array,
    parts,
    resolved,
    type_of,
)
from opc.compiler.frontends.python.interpreter.variables import Variables
from opc.compiler.frontends.python.locations import is_users_module
from opc.compiler.frontends.python.operands import TracedArray
from opc.runtime.errors import TraceError

if TYPE_CHECKING:
    from opc.compiler.frontends.python.interpreter.control.unrolling import Visit


class Return(NamedTuple):
    value: Any


class Yield(NamedTuple):
    value: Any


class Delegate(NamedTuple):
    """`yield from`."""

    iterator: Any


class Branch(NamedTuple):
    """On a flag that only the program has."""

    flag: ComputedBool
    target: int
    when: bool


_DONE = object()

_ARRIVED = object()
"""At a loop's header, at the frame's end, or where paths may meet or must part."""


def _is_undecided(value: Any) -> TypeGuard[Choice]:
    return type(value) is Choice and value.resolve() is value


def _undecided(values: Iterable[Any]) -> Choice | None:
    return next(filter(_is_undecided, values), None)


def _items(value: Any) -> list[Any]:
    """Of an index or a sequence of arrays, at any depth."""
    if type(value) not in (tuple, list, slice):
        return []
    return [x for item in parts(value) or () for x in (item, *_items(item))]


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
        self.can_compile_loops = not code.co_flags & inspect.CO_GENERATOR
        self.visit = 0
        self.visits = self.session.visits_of(self.flow)
        self.visits_to_loops: dict[int, Visit] = {}
        self.split = 0
        """Sets it apart from the other paths that a `Choice` has just split off, until it moves."""

    def run_until_stopped(self) -> Any:
        instructions, loops, visits = self.flow.instructions, self.flow.loops, self.visits
        trace, failures = self.session.trace, self.session.failures
        if self.split:
            self.split = 0
            self._take_option()
        while True:
            self.at = at = self.next
            self.next, self.visit = at + 1, visits[at]
            visits[at] += 1
            instruction = instructions[at]
            if failures.is_rerun:
                failures.begin(self)
            if (signal := getattr(self, instruction.op)(*instruction.args)) is not None:
                return signal
            if self.next in loops or (trace.is_in_body and self.next in self.flow.joins):
                return _ARRIVED
            if self._undecided_operand() is not None:
                return _ARRIVED

    def undecided(self) -> Choice | None:
        """A value on the stack, if the next instruction must know which option that is."""
        if not self.stack or not _is_undecided(top := self.stack[-1]):
            return self._undecided_operand()
        is_moved = self.flow.instructions[self.next].op in ("store", "return_", "yield_", "pop")
        is_bound = all(x is not NULL and x is not MISSING for x in top.options)
        return None if is_moved and is_bound else top

    def _undecided_operand(self) -> Choice | None:
        """The paths that one split may have met again, while a later operand was computed.

        What is only handed on, to a container or a Python function, stays as it is. Each split
        doubles the paths.
        """
        op, args = self.flow.instructions[self.next][:2]
        if op == "apply":
            given = self.stack[-args[1] :]
            return _undecided(given + _items(given[1:] if args[0] is operator.getitem else []))
        if op == "sink":
            value, owner, key = self.stack[-3:]
            if _is_undecided(value) and (
                has_type(owner := resolved(owner), TracedArray) or is_host_array(owner)
            ):
                return value
            return _undecided([owner, *_items([key])])
        if op == "call":
            given = self.stack[-args[0] - 2 - (args[1] is None) :]
            function, *values = (x for x in given if x is not NULL)
            if type(function) is not Choice and purity.package(example(function)) == "numpy":
                return _undecided([*values, *promotion.few(_items(values))])
            return _undecided([function])
        return None

    def _take_option(self) -> None:
        op, args = self.instruction[:2]
        if op in ("load", "load_cell"):
            self._push(args[0], self.stack.pop())
        elif resolved(self.stack[-1]) is MISSING:
            raise TraceError(
                f"{self._last_read()} is set on only some paths; set it before the loop or the "
                "branch"
            )

    def _last_read(self) -> str:
        """The attribute or the key, by its name if the code spells that out."""
        kind = "key" if any(x is operator.getitem for x in self.instruction.args) else "attribute"
        before = self.flow.instructions[self.at - 1]
        is_spelled = before.op == "constant" and self.instruction.op == "apply"
        return f"the {kind} {before.args[0]!r}" if is_spelled else "an attribute or a key here"

    def collect(self, sink: Sink, start: Any) -> None:
        """Before it starts, a generator expression becomes a loop that consumes its own items."""
        self.flow, self.can_compile_loops = flow.of(self.code, sink), True
        self.visits = self.session.visits_of(self.flow)
        self.slots.append(start)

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

    def apply(self, function: Any, count: int) -> Choice | None:
        self.stack.append(value := self.session.call(function, self._popped(count), {}))
        return value if type(value) is Choice else None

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
        value = self.stack.pop()
        iterator = self._iterator(subscripts.of_length(value, before) if after is None else value)
        items = list(iterator if after is not None else itertools.islice(iterator, before + 1))
        if len(items) < (needed := before + (after or 0)):
            raise ValueError(f"not enough values to unpack (expected {needed}, got {len(items)})")
        if after is None and len(items) > before:
            raise ValueError(f"too many values to unpack (expected {before})")
        if after is not None:
            items[before : len(items) - after] = [items[before : len(items) - after]]
        self.stack += reversed(items)

    def _iterator(self, value: Any) -> Iterator[Any]:
        self.session.control.iterators.use(value := resolved(value))
        return subscripts.iterate(value)  # type: ignore[no-any-return]

    # Calls

    def call(self, count: int, names: Sequence[str] | None) -> Any:
        names = self.stack.pop() if names is None else names
        function, *values = (x for x in self._popped(count + 2) if x is not NULL)
        end = len(values) - len(names)
        return self._enter(function, values[:end], dict(zip(names, values[end:], strict=True)))

    def call_unpacked(self, has_keywords: bool) -> Any:
        keywords: Any = self.stack.pop() if has_keywords else NULL
        function, args = (x for x in self._popped(3) if x is not NULL)
        return self._enter(
            function, list(self._iterator(args)), {} if keywords is NULL else keywords
        )

    def _enter(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = self.session.begin_call(function, args, kwargs)
        if type(result) is Frame:
            return result
        self.stack.append(result)
        return result if type(result) is Choice else None

    def make_function(self, given: Sequence[str]) -> None:
        code = self.stack.pop()
        found = {part: self.stack.pop() for part in given}
        cells = tuple(example(resolved(cell)) for cell in found.get("closure", ()))
        function = types.FunctionType(code, self.scope, None, found.get("defaults"), cells)
        function.__kwdefaults__, function.__qualname__ = found.get("keywords"), code.co_qualname
        self.stack.append(heap.adopt(function))

    def return_(self) -> object:
        if len(self.session.frames) == 1:
            self.session.last_stack = self.session.stack()
        self.stack, self.next = self.stack[-1:], self.flow.end
        self.slots = []  # A generator that it leaves unfinished is closed now.
        return _ARRIVED

    def yield_(self) -> Yield:
        return Yield(self.stack.pop())

    def delegate(self, target: int, keeps_iterator: bool) -> Delegate:
        self.stack.pop()
        self.next = target
        return Delegate(self.stack[-1] if keeps_iterator else self.stack.pop())

    # Control flow

    def jump(self, target: int) -> None:
        self.next = target

    def branch(self, target: int, when: bool) -> Branch | None:
        if type(flag := operators.condition(resolved(self.stack.pop()))) is ComputedBool:
            return Branch(flag, target, when)
        if flag is when:
            self.next = target
        return None

    def next_(self, end: int, keeps_iterator: bool) -> None:
        self.session.control.iterators.use(iterator := resolved(self.stack[-1]))
        if (value := subscripts.advance(iterator, _DONE)) is _DONE:
            self.leave_loop(end, keeps_iterator)
        else:
            self.stack.append(value)

    def leave_loop(self, end: int, keeps_iterator: bool) -> None:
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
        instructions, handler = self.flow.instructions, self.instruction.handler
        while handler:
            if instructions[handler.target].op == "enter_handler":
                yield handler
            handler = instructions[handler.target].handler

    def _clauses(self, handler: Handler) -> Iterator[Sequence[Instruction]]:
        """For each `except` clause there, the instructions that give its classes."""
        instructions, at = self.flow.instructions, handler.target + 1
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
        instructions = self.flow.instructions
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
