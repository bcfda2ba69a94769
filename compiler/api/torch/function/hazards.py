"""Keeps a call in Dynamo's graph sound, though Dynamo cannot see what the function reads.

A change between calls that alters the results' types fails a guard. A change inside the compiled
code, which Dynamo puts off until its graph has run, is a graph break.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch._dynamo import exc, symbolic_convert, variables
from torch._dynamo.guards import install_guard
from torch._dynamo.side_effects import SideEffects
from torch._dynamo.source import GlobalStateSource
from torch._dynamo.variables.base import AttributeMutationExisting
from torch.fx import GraphModule
from xdsl.ir import SSAValue

from opc.compiler.api.torch.function import examples
from opc.compiler.api.torch.function.operators import Operator
from opc.compiler.frontends.python.function import Scripted
from opc.dialects.function import FuncOp, GuardScalarOp
from opc.runtime import tree
from opc.runtime.calls.script import Record
from opc.runtime.errors import Error, TraceError

_kept: dict[int, Callable[[], Any]] = {}


def keep(value: Any) -> int:
    """A key for an object that Dynamo guards. Its graph goes when such an object has died."""
    if (key := id(value)) not in _kept:
        _kept[key] = lambda: value
        if (tree.is_record(value) or type(value) is Operator) and type(value).__weakrefoffset__:
            _kept[key] = weakref.ref(value, lambda _: _kept.pop(key))
    return key


def kept(key: int) -> Any:
    return _kept[key]()


def held(value: Any) -> Callable[[], Any]:
    """Weakly, if that is how it is kept."""
    return _kept.get(id(value), lambda: value)


def is_in_dynamo() -> bool:
    """As opposed to a backend, which Dynamo calls once it has traced a frame."""
    translator = getattr(symbolic_convert.tls, "current_tx", None)
    return translator is not None and not translator.output.should_exit


def break_graph(name: str, reason: str) -> NoReturn:
    exc.unimplemented(
        gb_type="opc.torch.function", context=name, explanation=reason, hints=[], from_exc=None
    )


class Effect(BaseException):
    """Ends a trace that would otherwise have one."""


class Reads(Record):
    """Notes what a trace reads from outside."""

    def __init__(self) -> None:
        super().__init__()
        self.touched: list[Any] = []
        """The operands and the value of each step."""
        self.has_effects = False

    def perform(
        self, key: Hashable, is_effect: bool, call: Sequence[Any], names: Sequence[str] | None
    ) -> Any:
        if is_effect:
            self.has_effects = True
            raise Effect
        self.touched += call
        self.touched.append(value := super().perform(key, is_effect, call, names))
        return value


class State:
    """Whether what a function reads still gives its results the types that were traced."""

    def __init__(self, scripted: Scripted, roots: Sequence[Any], func: FuncOp, given: int) -> None:
        """`given` is how many of the program's inputs are arguments."""
        self._script, self._roots = scripted.assembled.script, list(map(held, roots))
        self._func, self._given = func, given
        self._has_gradients = torch.is_grad_enabled()
        if (inputs := self._read()) is None:
            raise TraceError(f"what {func.title.data} reads has changed while it was traced")
        own = func.parameters.data[given:]
        self.sizes = examples.sizes_of(own, inputs[given:])
        """The integers that it has captured."""
        self._guards = [op for op in func.block.ops if isinstance(op, GuardScalarOp)]
        conditions = func.guards()
        self._conditions = [x for x in conditions if x.slack.names <= self.sizes.keys()]
        mixed = [x.slack for x in conditions if not x.slack.names <= self.sizes.keys()]
        mixed += [size for result in func.outputs() for size in result.array.shape]
        self._pinned = {name for size in mixed for name in size.names} & self.sizes.keys()
        self._types = self._types_of(inputs)

    def _read(self) -> Sequence[Any] | None:
        """The program's inputs, if its script's guards pass."""
        with torch.set_grad_enabled(self._has_gradients):
            found = self._script.begin(tuple(root() for root in self._roots), Record())
        return None if isinstance(found, int) else found[: len(self._func.block.args)]

    def _types_of(self, inputs: Sequence[Any]) -> list[object]:
        own = inputs[self._given :]
        return [(x.dtype, x.shape) if hasattr(x, "shape") else type(x) for x in own]

    def holds(self, _: object) -> bool:
        try:
            inputs = self._read()
        except Error:
            return False
        if inputs is None or self._types_of(inputs) != self._types:
            return False
        sizes = examples.sizes_of(self._func.parameters.data[self._given :], inputs[self._given :])
        values: dict[SSAValue, Any] = dict(zip(self._func.block.args, inputs, strict=True))
        return (
            all(sizes[name] == self.sizes[name] for name in self._pinned)
            and all(condition.holds(sizes) for condition in self._conditions)
            and all(guard.holds(values[guard.scalar]) for guard in self._guards)
        )


def watch(name: str, touched: Sequence[Any], state: State) -> None:
    """For the graph that Dynamo is tracing."""
    output = symbolic_convert.InstructionTranslator.current_tx().output
    if _is_pending(output.side_effects, touched):
        raise TraceError(f"{name} reads what the compiled code has changed; pass it as an argument")
    if spans := [_span(x) for x in touched if isinstance(x, torch.Tensor | np.ndarray)]:
        output.add_graph_finalizer(functools.partial(_refuse_updates, name, spans))

    def opc_state(builder: Any, guard: Any) -> None:
        what = [f"what {name} reads from outside has changed"]
        builder.guard_manager.root.add_lambda_guard(state.holds, what, guard.user_stack)

    install_guard(GlobalStateSource().make_guard(opc_state))


def _is_pending(effects: SideEffects, touched: Sequence[Any]) -> bool:
    """Whether Dynamo has put off a write to any of these. Attributes and globals go by name."""
    names, ids = {x for x in touched if type(x) is str}, set(map(id, touched))
    for value in effects.keepalive:
        variable = effects.id_to_variable.get(id(value))
        if variable is None or not effects.is_modified(variable):
            continue
        if isinstance(variable, variables.ConstDictVariable) and variable.source:
            # It may hold attributes, as a module's does for its buffers.
            keys = (key.vt for key in variable.items)
            now = (key.as_python_constant() for key in keys if key.is_python_constant())
            if names.intersection(now) or names.intersection(value):
                return True
        written = effects.store_attr_mutations.get(variable, {})
        is_old = isinstance(variable.mutation_type, AttributeMutationExisting)
        if is_old and written and not isinstance(variable, variables.CellVariable):
            if names.intersection(written):
                return True
        elif id(value) in ids:
            return True
    return False


def _span(x: torch.Tensor | np.ndarray[Any, Any]) -> tuple[int, int]:
    if isinstance(x, np.ndarray):
        return np.lib.array_utils.byte_bounds(x)
    storage = x.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _refuse_updates(name: str, spans: Sequence[tuple[int, int]], module: GraphModule) -> None:
    """A backend may move an update of one of its inputs past a call that does not take it."""
    for node in module.graph.find_nodes(op="placeholder"):
        fake, real = node.meta["example_value"], node.meta["grapharg"].example
        if isinstance(fake, torch.Tensor) and fake._version:
            start, end = _span(real)
            if any(start < last and first < end for first, last in spans):
                reason = f"the compiled code updates a tensor that {name} has captured"
                break_graph(name, f"{reason}; pass it as an argument")
