"""Builds the script of a call, and runs each of its steps for the call being traced."""

from __future__ import annotations

import contextlib
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.interpreter import purity
from opc.runtime import _native, limits
from opc.runtime.calls import script
from opc.runtime.calls.script import Action, Certainty, Check, Record, Shortcut, Step


@dataclass(eq=False, slots=True)
class Register:
    """A step, or an argument, and so its value. Any other operand is a constant."""

    example: Any = None
    action: Action = Action.CALL
    operands: Sequence[Any] = ()
    names: tuple[str, ...] | None = None
    key: Hashable = None
    check: Check = Check.NOTHING
    expected: Any = None
    guards: str = ""
    """What must stay as it is for its check to pass, in words."""
    is_effect: bool = False
    certainty: Certainty = Certainty.NONE
    is_kept: bool = False
    """It fills in an object that the script has made, so it runs though nothing uses its value."""
    is_frozen: bool = False
    """It was run once and for all, so its value is a constant."""


def example_of(operand: Any) -> Any:
    return operand.example if type(operand) is Register else operand


class Assembled(NamedTuple):
    script: _native.Script
    guards: Sequence[str]
    """For each step before the program."""
    referents: Sequence[weakref.ref[Any]]
    """Once one of these has died, no call can pass the guards."""


@dataclass
class Recorder:
    record: Record
    moment: Callable[[], Hashable]
    """Gives a name for the present execution of the present instruction."""
    is_frozen: bool = False
    is_late: bool = False
    """New steps come after the program, and are not run now."""
    roots: list[Register] = field(default_factory=list)
    before: list[Register] = field(default_factory=list)
    after: list[Register] = field(default_factory=list)
    referents: list[weakref.ref[Any]] = field(default_factory=list)
    keys: Counter[Hashable] = field(default_factory=Counter)
    raised: dict[int, Register] = field(default_factory=dict)
    """The step of each exception that one has raised, by the exception's id."""
    effects: int = 0
    """How many steps before the program are effects."""

    def root(self, example: Any) -> Register:
        self.roots.append(root := Register(example, is_frozen=self.is_frozen))
        return root

    @contextlib.contextmanager
    def adding(self, *, is_late: bool) -> Iterator[None]:
        was_late, self.is_late = self.is_late, is_late
        try:
            yield
        finally:
            self.is_late = was_late

    def new_key(self, function: Any, *names: str) -> Hashable:
        """For a call at this moment. `names` tell attributes and items apart."""
        self.keys[label := (self.moment(), purity.name_of(function), *names)] += 1
        return label, self.keys[label]

    def call(
        self,
        *operands: Any,
        keywords: Mapping[str, Any] = MappingProxyType({}),
        is_effect: bool = False,
        is_recorded: bool = True,
        key: Hashable = None,
    ) -> Register:
        """A step that calls its first operand. It raises what that call raises."""
        names, given = tuple(keywords) or None, (*operands, *keywords.values())
        step = self._add(Register(operands=given, names=names, is_effect=is_effect))
        if self.is_late:
            return step
        self.effects += is_effect
        examples = [x.example if type(x) is Register else x for x in given]
        try:
            with context.active(None):
                if is_recorded:
                    strings = (x for x in operands[1:3] if type(x) is str)
                    step.key = key or self.new_key(examples[0], *strings)
                    step.example = self.record.perform(step.key, is_effect, examples, names)
                else:
                    step.example = script.invoke(examples, names)
        except BaseException as error:
            step.example, self.raised[id(error)] = error, step
            self.guard(
                step, Check.RAISES, type(error), f"the {type(error).__name__} that is raised"
            )
            raise
        return step

    def derive(self, *operands: Any) -> Register:
        """A step whose value no effect can change, such as an array's shape."""
        return self.call(*operands, is_recorded=False)

    def act(self, action: Action, operand: Any) -> Register:
        return self._add(Register(example_of(operand), action, (operand,)))

    def guard(self, operand: Any, check: Check, expected: Any, what: str) -> None:
        if type(operand) is not Register or operand.is_frozen or self.is_late:
            return
        is_implied = check is Check.TYPE and operand.check
        if is_implied or (operand.check is check and operand.expected is expected):
            return
        # Any other check implies the class, so one step serves for both.
        is_free = operand.operands and operand.check in (Check.NOTHING, Check.TYPE)
        if not is_free or (type(expected) is Register and operand is not self.before[-1]):
            operand = self.act(Action.COPY_OF, operand)
        operand.check, operand.expected, operand.guards = check, expected, what

    def guard_value(self, operand: Any, what: str) -> Any:
        self.guard(operand, Check.EQUAL, value := example_of(operand), what)
        return value

    def weakly(self, value: Any) -> Any:
        """An operand for an object that the script must not keep alive, if it can help it."""
        try:
            reference = weakref.ref(value)
        except TypeError:
            return value
        self.referents.append(reference)
        return self.derive(reference)

    def _add(self, step: Register) -> Register:
        step.is_frozen = self.is_frozen and not self.is_late
        if not step.is_frozen:
            (self.after if self.is_late else self.before).append(step)
            limits.check_steps(len(self.before) + len(self.after))
        return step

    def assemble(self, inputs: Sequence[Any], result: Any, backup: Any) -> Assembled:
        # A record needs each step up to the last effect, for a branch that this trace did not take.
        last = max((k for k, step in enumerate(self.before) if step.is_effect), default=-1)
        wanted = [*self.before[: last + 1], *inputs, result, backup]
        live = _needed([*self.before, *self.after], wanted)
        before, after = ([x for x in steps if x in live] for steps in (self.before, self.after))
        numbers = {register: k for k, register in enumerate((*self.roots, *before, *after))}
        constants: list[Any] = []

        def number(operand: Any) -> int:
            if type(operand) is Register and not operand.is_frozen:
                return numbers[operand]
            constants.append(example_of(operand))
            return -len(constants)

        def numbered(x: Register) -> Step:
            call = x.action, Shortcut.of(x.operands), tuple(map(number, x.operands)), x.names
            return Step(*call, x.check, number(x.expected), x.key, x.is_effect, x.certainty)

        steps = list(map(numbered, (*before, *after)))
        ends = list(map(number, inputs)), number(result), number(backup)
        assembled = script.assemble(len(self.roots), constants, steps, len(before), *ends)
        return Assembled(assembled, [step.guards for step in before], self.referents)


def _needed(steps: Sequence[Register], wanted: Iterable[Any]) -> set[Register]:
    live = {x for x in wanted if type(x) is Register}
    for step in reversed(steps):
        if step in live or step.check or step.is_effect or step.is_kept or step.key:
            live.update(x for x in (step, *step.operands, step.expected) if type(x) is Register)
    return live
