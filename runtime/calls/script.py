"""The script of a jitted call: what it does in Python's world, around its compiled program.

The front end writes it, and `native/script.c` runs it. It is a straight line of steps, each of
which gives one value and may guard it. Those before the program read the state, compute its inputs
and have effects. Those after it write the state and build the call's value.

A guard may fail after an effect, as in `if rng.random() > 0.5`. The call then goes on in another
script, or in a new trace, with a `Record` of what has already happened. Only a script that has the
same steps up to that effect may go on: another might read too late, or write again in a kernel.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum, IntFlag
from typing import Any, NamedTuple

import numpy as np

from opc.runtime import _native


class References(IntEnum):
    """Which arguments a script gets as the objects themselves. The others nest, or are compared."""

    NONE = 0
    OBJECTS = 1
    OBJECTS_AND_CONTAINERS = 2


class Action(IntEnum):
    CALL = 0
    """Calls its first operand with the others."""
    COPY_OF = 1
    """Gives its operand, in order to guard it."""
    RESULT = 2
    """Gives the program's result at that position."""
    GIVE = 3
    """Gives an array as one of the library of the call's arguments."""
    GIVE_SCALAR = 4
    """The same, where NumPy would give a scalar."""


class Shortcut(IntEnum):
    """The commonest calls, which C makes with no call at all."""

    NONE = 0
    ITEM = 1
    ATTRIBUTE = 2
    CODE = 3
    GLOBALS = 4
    CELL = 5

    @classmethod
    def of(cls, operands: Sequence[Any]) -> Shortcut:
        function, _, name, *rest = (*operands, None, None)[: max(len(operands), 3)]
        if function is dict.get and len(rest) == 1:
            return cls.ITEM
        if function is not getattr or rest or type(name) is not str:
            return cls.NONE
        direct = {"__code__": cls.CODE, "__globals__": cls.GLOBALS, "cell_contents": cls.CELL}
        return direct.get(name, cls.ATTRIBUTE)


class Check(IntEnum):
    """How a step's value must stand to what is expected."""

    NOTHING = 0
    IS = 1
    TYPE = 2
    EQUAL = 3
    ARRAY = 4
    """It has this `_native.kind_of_array`."""
    RAISES = 5
    """The call raises an exception of this class, which is then the step's value."""
    INT64 = 6
    """It is a Python `int` that 64 bits can hold."""


class Certainty(IntFlag):
    """Which failures a step after the program outlives."""

    NONE = 0
    OF_PROGRAM = 1
    OF_STEP = 2


class Step(NamedTuple):
    """Its operands are numbered as `native/script.h` says."""

    action: Action
    shortcut: Shortcut
    operands: tuple[int, ...]
    names: tuple[str, ...] | None
    """Those of the last operands, which are passed as keywords."""
    check: Check
    expected: int
    key: Hashable
    """Names this moment of the function, alike in all of its scripts. With None, no record keeps
    the step's value."""
    is_effect: bool
    certainty: Certainty


Keys = tuple[Hashable, ...]
"""Those of a script's steps, in order."""


class Progress(NamedTuple):
    """How far a call has come, in which script."""

    keys: Keys = ()
    length: int = 0

    def suits(self, keys: Keys) -> bool:
        return keys is self.keys or keys[: self.length] == self.keys[: self.length]


def assemble(
    roots: int,
    constants: Sequence[Any],
    steps: Sequence[Step],
    before: int,
    inputs: Sequence[int],
    result: int,
    backup: int,
) -> _native.Script:
    keys = tuple(step.key for step in steps if step.key is not None)
    to_record = functools.partial(_record_of, steps := tuple(steps), keys)
    ends = tuple(inputs), result, backup
    return _native.Script(roots, tuple(constants), steps, before, *ends, keys, to_record)


Backup = Sequence[tuple[Any, Any]]
"""The arrays that a program updates, each with a copy from before it."""

MOST_BACKED_UP = 64 << 10
"""Copying more bytes than this would slow down the calls that do not fail."""


def back_up(*arrays: Any) -> Backup | None:
    size = 0
    for array in arrays:
        if not isinstance(array, np.ndarray) or (size := size + array.nbytes) > MOST_BACKED_UP:
            return None
    return [(array, array.copy()) for array in arrays]


class _Outcome(NamedTuple):
    value: Any
    has_raised: bool = False


class Scope(NamedTuple):
    """The value of a step that enters or leaves a context manager, or takes or releases a lock."""

    value: Any
    manager: Any
    method: str

    @classmethod
    def of(cls, method: str, function: Any, manager: Any, /, *args: Any, **kwargs: Any) -> Scope:
        return cls(function(manager, *args, **kwargs), manager, method)


class Record:
    """What one call has read and done so far. Another attempt at the call gets the same answers.

    A step is final once an effect follows it, since every guard up to there has passed. A later one
    may be on a path that the call does not take, and is forgotten.
    """

    def __init__(self) -> None:
        self._final: dict[Hashable, _Outcome] = {}
        self._tentative: dict[Hashable, _Outcome] = {}
        self._keys: Keys = ()
        self._position = 0
        self.progress = Progress()
        """Up to the last step that is final."""
        self.effects: set[Hashable] = set()
        self.error: Exception | None = None
        """What its program has raised. The call is then back at its start."""
        self._needs_trace = False

    @property
    def has_failed(self) -> bool:
        return self.error is not None

    def __contains__(self, key: Hashable) -> bool:
        return key in self._final

    def rewind(self, keys: Keys = ()) -> bool:
        """Before a trace, or a script with these keys. Gives whether that may go on from here."""
        self._tentative.clear()
        self._keys, self._position = keys, 0
        return not self._needs_trace and self.progress.suits(keys)

    def commit(self) -> None:
        self._final.update(self._tentative)
        self._tentative.clear()
        self.progress = Progress(self._keys, self._position)

    def hand_to(self, keys: Keys) -> None:
        """The trace has ended, in the script that has these."""
        self._keys, self._position, self._needs_trace = keys, len(keys), False
        self.commit()

    def perform(
        self, key: Hashable, is_effect: bool, call: Sequence[Any], names: Sequence[str] | None
    ) -> Any:
        """The value of a step. `call` is its function and then its arguments."""
        self._position += 1
        if (outcome := self._final.get(key)) is None:
            try:
                outcome = _Outcome(invoke(call, names))
            except BaseException as error:
                if not (is_effect or isinstance(error, Exception)):
                    raise
                outcome = _Outcome(error, has_raised=True)
            self._keep(key, is_effect, outcome)
        if outcome.has_raised:
            raise outcome.value
        return outcome.value

    def _keep(self, key: Hashable, is_effect: bool, outcome: _Outcome) -> None:
        self._tentative[key] = outcome
        if is_effect:
            self.effects.add(key)
            self.commit()

    def abandon(self) -> None:
        """Leaves each scope that the call is still in, since no script will finish it."""
        entered: list[Scope] = []
        for key, (scope, _) in self._final.items():
            if key not in self.effects or type(scope) is not Scope:
                continue
            if scope.method in ("__exit__", "release"):
                same = [k for k, x in enumerate(entered) if x.manager is scope.manager]
                entered = [x for k, x in enumerate(entered) if k not in same[-1:]]
            elif scope.method == "__enter__" or scope.value:
                entered.append(scope)
        self.effects.clear()
        for _, manager, method in reversed(entered):
            manager.release() if method == "acquire" else manager.__exit__(None, None, None)

    def start_again(self, backup: Backup, error: Exception) -> None:
        """Once the program has raised. Only a new trace can say what the call had done by then."""
        if self.error is not None:  # The rerun could not stop at the cause.
            raise self.error
        self.error, self._needs_trace = error, True
        for array, elements in backup:
            array[...] = elements

    def before_program(self) -> None:
        """The script has passed, and the program may now update the arrays that it read."""

    def copy(self) -> Record:
        record = Record()
        record._final = dict(self._final)
        return record


class SavingRecord(Record):
    """The record of a forward pass, which keeps what a pullback needs to see the same values."""

    def __init__(self, copy: Callable[[Any], Any], begun: Record | None = None) -> None:
        super().__init__()
        if begun is not None:
            self._final.update(begun._final)
            self.progress, self.effects = begun.progress, set(begun.effects)
        self._copy, self.saved = copy, Record()

    def before_program(self) -> None:
        self.saved._final = {
            key: _Outcome(self._copy(value), has_raised)
            for key, (value, has_raised) in (self._final | self._tentative).items()
        }


def invoke(call: Sequence[Any], names: Sequence[str] | None) -> Any:
    end = len(call) - len(names or ())
    return call[0](*call[1:end], **dict(zip(names or (), call[end:], strict=True)))


def _record_of(
    steps: Sequence[Step], keys: Keys, values: Sequence[Any], last_has_raised: bool
) -> Record:
    """For a run that had none. `values` are those of its steps, up to its last effect."""
    record = Record()
    for k, (step, value) in enumerate(zip(steps, values, strict=False), 1):
        if step.key is not None:
            has_raised = last_has_raised if k == len(values) else step.check is Check.RAISES
            record._final[step.key] = _Outcome(value, has_raised)
            record.effects.update([step.key] * step.is_effect)
    record.progress = Progress(keys, len(record._final))
    return record
