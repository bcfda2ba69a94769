"""The instructions that read and write a frame's variables: its slots, cells and globals."""

from __future__ import annotations

import builtins
import types
from collections.abc import MutableMapping, Sequence
from typing import Any

from opc.compiler.frontends.python import computed, context
from opc.compiler.frontends.python.interpreter import attributes, containers, effects, flow, heap
from opc.compiler.frontends.python.interpreter.bytecode import NULL, Instruction
from opc.compiler.frontends.python.interpreter.containers import Dict
from opc.compiler.frontends.python.interpreter.values import (
    MISSING,
    Choice,
    Clash,
    cell_value,
    example,
    is_present,
    resolved,
    session,
)

_CONTENTS = "cell_contents"


class Variables:
    def __init__(
        self,
        code: types.CodeType,
        scope: dict[str, Any],
        arguments: Sequence[Any],
        cells: Sequence[Any],
        namespace: MutableMapping[str, Any] | None,
    ) -> None:
        self.session, self.code, self.flow = session(), code, flow.of(code)
        self.scope = scope
        """The real dict of its globals."""
        self.namespace = namespace
        """The variables of a class's body, or those that `eval` was given."""
        unbound = len(self.flow.variables) - len(arguments) - len(cells)
        self.slots = [*arguments, *[NULL] * unbound, *cells]
        self.stack: list[Any] = []
        self.at, self.next = -1, 0
        self.lines: dict[int, int] = {}
        """Where each slot was last bound."""

    @property
    def instruction(self) -> Instruction:
        return self.flow.instructions[self.at]

    @property
    def line(self) -> int:
        return self.instruction.line

    def _popped(self, count: int) -> list[Any]:
        values = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return values

    def _unbound(self, slot: int) -> NameError:
        name, free = self.flow.variables[slot], len(self.slots) - len(self.code.co_freevars)
        kind, word = (NameError, "free") if slot >= free else (UnboundLocalError, "local")
        return kind(
            f"cannot access {word} variable {name!r} where it is not associated with a value"
        )

    def _push(self, slot: int, value: Any) -> Choice | None:
        if type(value) is Choice or type(value) is Clash:
            value = value.resolve()
        if value is NULL or value is MISSING:
            raise self._unbound(slot)
        self.stack.append(value)
        return value if type(value) is Choice else None

    def load(self, slot: int) -> Choice | None:
        return self._push(slot, self.slots[slot])

    def take(self, slot: int) -> None:
        self.stack.append(self.slots[slot])
        self.slots[slot] = NULL

    def store(self, slot: int) -> None:
        self.slots[slot], self.lines[slot] = self.stack.pop(), self.line

    def delete(self, slot: int) -> None:
        error = self._unbound(slot)
        computed.require(is_present(self.slots[slot], NULL), type(error), str(error))
        self.slots[slot] = NULL

    def make_cell(self, slot: int) -> None:
        value = self.slots[slot]
        self.slots[slot] = types.CellType() if value is NULL else types.CellType(value)

    def contents(self, slot: int) -> Any:
        if type(cell := resolved(self.slots[slot])) is types.CellType:
            return heap.adopt(cell_value(cell))
        if _CONTENTS in (written := containers.written_entries(cell.example)):
            return written[_CONTENTS]
        try:
            return heap.read(self.flow.variables[slot], getattr, cell.operand, _CONTENTS)
        except ValueError:
            return MISSING

    def load_cell(self, slot: int) -> Choice | None:
        return self._push(slot, self.contents(slot))

    def store_cell(self, slot: int) -> None:
        self._set_cell(slot, self.stack.pop())

    def delete_cell(self, slot: int) -> None:
        self.load_cell(slot)
        self.stack.pop()
        self._set_cell(slot)

    def _set_cell(self, slot: int, *value: Any) -> None:
        function, name = setattr if value else delattr, _CONTENTS
        if type(cell := resolved(self.slots[slot])) is types.CellType:
            function(cell, name, *value)
            return
        overlay, what = containers.entries(cell.example), self.flow.variables[slot]
        store = overlay.store(name, what, lambda: self.contents(slot), is_deleted=not value)
        overlay.known[name] = value[0] if value else MISSING
        effects.write(cell, cell.example, what, function, cell, name, *value, store=store)

    def variables(self) -> MutableMapping[str, Any]:
        """As `locals()`."""
        if self.namespace is not None:
            return self.namespace
        found = {}
        for slot, name in enumerate(self.flow.variables):
            is_cell = type(example(resolved(self.slots[slot]))) is types.CellType
            found[name] = self.contents(slot) if is_cell else self.slots[slot]
        return {name: x for name, x in found.items() if is_present(x, NULL) and is_present(x)}

    def globals(self) -> Any:
        """As `globals()`."""
        is_own = id(self.scope) in self.session.own_scopes
        return self.scope if is_own else heap.constant(self.scope, "globals()")

    def _globals(self) -> MutableMapping[str, Any]:
        scope = self.globals()
        return scope if scope is self.scope else Dict(scope, "")

    def load_global(self, name: str) -> None:
        if (value := self._globals().get(name, MISSING)) is MISSING:
            others = self.scope.get("__builtins__", builtins)
            others = others if isinstance(others, dict) else vars(others)
            if (value := Dict(heap.constant(others), "").get(name, MISSING)) is MISSING:
                raise NameError(f"name {name!r} is not defined", name=name)
        self.stack.append(value)

    def store_global(self, name: str) -> None:
        self._globals()[name] = self.stack.pop()

    def delete_global(self, name: str) -> None:
        self.load_global(name)
        self.stack.pop()
        del self._globals()[name]

    def load_namespace(self) -> None:
        self.stack.append(self.namespace)

    def load_name(self, name: str, slot: int | None = None) -> None:
        if name in self.variables():
            self.stack.append(self.variables()[name])
        elif slot is None:
            self.load_global(name)
        else:
            self.load_cell(slot)

    def store_name(self, name: str) -> None:
        self.variables()[name] = self.stack.pop()

    def delete_name(self, name: str) -> None:
        del self.variables()[name]

    def import_(self, name: str) -> None:
        level, names = self._popped(2)
        with context.active(None):
            module = __import__(name, self.scope, None, names, level)
        self.stack.append(heap.constant(module))

    def import_from(self, name: str) -> None:
        try:
            self.stack.append(attributes.get(self.stack[-1], name))
        except AttributeError:
            raise ImportError(
                f"cannot import name {name!r} from {self.stack[-1].source!r}"
            ) from None
