"""The inputs of the compiled program, and the registers of the script that hold them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from xdsl.ir import BlockArgument, SSAValue

from opc.compiler.frontends.python import inputs
from opc.compiler.frontends.python.context import Input, Trace
from opc.compiler.frontends.python.interpreter.attempts import Attempts
from opc.compiler.frontends.python.interpreter.recorder import Recorder, Register
from opc.compiler.frontends.python.memory import Place
from opc.compiler.frontends.python.scalars import (
    Symbolic,
    SymbolicComplex,
    SymbolicFloat,
    SymbolicInt,
)
from opc.compiler.frontends.python.scopes import Source, tick
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.attributes import Array
from opc.dialects.base import Op
from opc.dialects.builder import Value
from opc.dialects.control import RaiseOp
from opc.dialects.expr import FUNCTIONS, Application, Condition, Expr
from opc.dialects.function import SCALAR_TESTS, GuardOp
from opc.dialects.signature import Parameter, fresh_name
from opc.runtime import _native, foreign
from opc.runtime.calls.script import Check
from opc.runtime.errors import Error
from opc.runtime.types import dtypes
from opc.runtime.types.arrays import descriptor, host_twin, is_on_device
from opc.runtime.types.byte_order import is_swapped

_DIVISIONS = {"floordiv": operator.floordiv, "mod": operator.mod}


@dataclass(eq=False)
class Binding:
    register: Register
    given: Input
    argument: SSAValue
    value: Any
    """The tracer or the symbolic number."""
    source: str
    is_argument: bool = False
    is_copy: bool = False
    """The function's own array is elsewhere, so an update would be lost."""
    is_private: bool = False
    """It is a pullback's saved copy, which must stay as it is."""
    is_fresh: bool = False
    """The script makes it anew each time that it runs."""
    since: int = field(default_factory=tick)

    @property
    def is_updated(self) -> bool:
        if type(self.value) is not Tracer:
            return False
        value, _, behind = self.value._place.contents
        return value.ssa is not self.argument or bool(behind)


class Parameters:
    def __init__(self, trace: Trace, recorder: Recorder, attempts: Attempts) -> None:
        self._trace, self._recorder, self.history = trace, recorder, attempts.history
        self._is_jitted_on_cpu = not (attempts.is_snapshot or attempts.is_for_gpu)
        self.bindings: list[Binding] = []
        self._names = {name for x in trace.inputs for name in (x.parameter.name, *x.examples)}
        self._numbers: dict[Hashable, Any] = {}
        """The operand of each symbolic number that the script has computed."""
        self._checked = self._assumed = 0
        self.sites: dict[Source, Hashable] = {}
        """Where a value entered the program that NumPy could have had instead."""

    def bind_argument(self, register: Register, source: str) -> Any:
        position = len(self.bindings)
        value = Value(self._trace.builder, self._trace.func.block.args[position])
        binding = self._bind(register, self._trace.inputs[position], value, source)
        binding.is_argument = True
        return binding.value

    def add(self, register: Register, source: str, key: Hashable, **flags: bool) -> Binding:
        """A new input, for a number or an array that the script has."""
        value, name = register.example, self._name(source)
        if type(value) in (int, float, complex):
            given = inputs.from_example((source,), name, value)
        else:
            self._guard_kind(register, source)
            given = self.history.describe((source,), name, value, key)
        given = replace(given, is_scalar=flags.get("is_scalar", False))
        self._names |= given.examples.keys()
        binding = self._bind(register, given, self._trace.add_input(given), source)
        binding.is_copy = flags.get("is_copy", False)
        return binding

    def add_fresh(self, register: Register, source: str, array: Array) -> Binding:
        """A new input, for an array that the script makes, in C order and of just that type."""
        given = Input(Parameter(self._name(source), array))
        binding = self._bind(register, given, self._trace.add_input(given), source)
        binding.is_fresh = True
        return binding

    def _name(self, source: str) -> str:
        name = fresh_name(source[-40:], self._names)
        while any(taken.startswith(f"{name}_") for taken in self._names):  # As its sizes' would.
            self._names.add(name)
            name = fresh_name(source[-40:], self._names)
        self._names.add(name)
        return name

    def _guard_kind(self, register: Register, source: str) -> None:
        recorder, what = self._recorder, f"the dtype, rank or layout of {source}"
        if is_on_device(register.example):
            device = recorder.derive(getattr, register, "device")
            recorder.guard(device, Check.IS, device.example, f"the device of {source}")
            register = recorder.derive(descriptor, register)
        recorder.guard(register, Check.ARRAY, _native.kind_of_array(register.example), what)
        if register.example.dtype.kind == "V":
            recorder.guard_value(recorder.derive(getattr, register, "dtype"), what)

    def _bind(self, register: Register, given: Input, value: Value, source: str) -> Binding:
        parameter, trace = given.parameter, self._trace
        found: Any
        if parameter.weak == "float":
            found = SymbolicFloat(trace, value, given.number)
        elif parameter.weak == "complex":
            found = SymbolicComplex(trace, value, given.number)
            if given.number is not None and dtypes.is_complex_taken():
                found = found.specialise()  # No program converts it to a custom dtype.
        elif parameter.symbol:
            found = SymbolicInt(trace, Expr.of(parameter.symbol))
        else:
            layout, is_scalar = parameter.layout, given.is_scalar
            place = Place(value, in_order=layout is None, layout=layout, is_scalar=is_scalar)
            place.is_swapped = not register.is_frozen and is_swapped(register.example)
            place.is_callers = self._is_jitted_on_cpu
            found = Tracer(trace, place)
        self.bindings.append(binding := Binding(register, given, value.ssa, found, source))
        return binding

    def number(self, number: Symbolic) -> Any:
        """An operand with which the script has a symbolic number's value."""
        if self._recorder.is_frozen:
            return number.specialise()
        if isinstance(number, SymbolicInt):
            return self.size(number.expr)
        assert isinstance(number, SymbolicFloat)
        if not number.formula:
            return self._register_of(number.value.ssa)
        if (key := number.value.ssa) not in self._numbers:
            operands = [self.number(x) if isinstance(x, Symbolic) else x for x in number.formula]
            self._numbers[key] = self._recorder.derive(*operands)
        return self._numbers[key]

    def _register_of(self, argument: SSAValue) -> Register:
        assert isinstance(argument, BlockArgument)
        return self.bindings[argument.index].register

    def size(self, size: Expr) -> Any:
        if size.is_constant:
            return size.offset
        if size not in self._numbers:
            self._numbers[size] = self._measure(size.name) if size.name else self._compute(size)
        return self._numbers[size]

    def _compute(self, size: Expr) -> Any:
        """In steps that each call a built-in function, since no Python should run on a call."""
        derive = self._recorder.derive
        if isinstance(call := size.factor, Application):
            is_plain = call.args[-1].is_constant and call.args[-1] != 0
            function = _DIVISIONS.get(call.function) if is_plain else None
            return derive(function or FUNCTIONS[call.function], *map(self.size, call.args))
        terms = []
        for monomial, scale in size.terms:
            factors = [self.size(Expr.of(factor)) for factor in monomial]
            factors += [scale] * (scale != 1 or not monomial)
            terms.append(functools.reduce(functools.partial(derive, operator.mul), factors))
        return functools.reduce(functools.partial(derive, operator.add), terms)

    def _measure(self, name: str) -> Register:
        binding = next(x for x in self.bindings if name in x.given.examples)
        parameter, derive = binding.given.parameter, self._recorder.derive
        if parameter.symbol:
            return binding.register
        of = "shape" if Expr.of(name) in parameter.array.shape else "strides"
        axis = (parameter.array.shape if of == "shape" else parameter.strides).index(Expr.of(name))
        return derive(operator.getitem, derive(getattr, binding.register, of), axis)

    def guard_assumptions(self) -> None:
        """The program checks its own sizes and guards, but that is too late for an effect."""
        recorder = self._recorder
        if recorder.is_frozen:
            return
        for binding in self.bindings[self._checked :]:
            shape, what = binding.given.parameter.array.shape, f"the shape of {binding.source}"
            fixed = [axis for axis, size in enumerate(shape) if size.is_constant and size != 1]
            if fixed and not binding.register.is_frozen:
                found = recorder.derive(getattr, binding.register, "shape")
                if all(size.is_constant for size in shape):
                    recorder.guard_value(found, what)
                    continue
                for axis in fixed:
                    recorder.guard_value(recorder.derive(operator.getitem, found, axis), what)
        for guard in self._trace.assumptions[self._assumed :]:
            if isinstance(guard, GuardOp):
                for condition in guard.that.data:
                    self._guard_condition(condition)
            else:
                test, value = SCALAR_TESTS[guard.test.data], float(guard.value.value)
                number = self._register_of(guard.scalar)
                if guard.attribute:
                    number = recorder.derive(getattr, number, guard.attribute[1:])
                outcome = recorder.derive(test, number, value)
                recorder.guard_value(outcome, "a number that Python needs")
        self._checked, self._assumed = len(self.bindings), len(self._trace.assumptions)

    def _guard_condition(self, condition: Condition) -> None:
        test = operator.eq if condition.relation == "==" else operator.ge
        outcome = self._recorder.derive(test, self.size(condition.slack), 0)
        self._recorder.guard_value(outcome, f"whether {condition}")

    def updated(self) -> dict[int, SSAValue]:
        """The present value of each input that has been updated, by its position."""
        return {k: x.value.place.current().ssa for k, x in enumerate(self.bindings) if x.is_updated}

    def finish(self) -> None:
        """An input that is updated only on a path that raises is an updated one all the same."""
        raises = (op for op in self._trace.func.walk() if isinstance(op, RaiseOp))
        positions = {position for op in raises for position in op.updated}
        for position, binding in enumerate(self.bindings):
            if type(binding.value) is Tracer:
                (place := binding.value.place).catch_up()
                if position in positions and not binding.is_updated:
                    place.latest = place.latest.alias()

    def holding(self, arrays: Iterable[Any]) -> list[Binding]:
        """The inputs that may share memory with one of these."""
        given = [
            view for x in (arrays if self.bindings else ()) if (view := _memory(x)) is not None
        ]
        return [
            binding
            for binding in (self.bindings if given else ())
            if binding.value is not None and isinstance(own := binding.register.example, np.ndarray)
            if any(np.may_share_memory(own, x) for x in given)
        ]

    def protect(self, binding: Binding) -> bool:
        """Before Python may write an input: what has been read of it so far is read from a copy.

        Gives whether there was any such thing.
        """
        place = binding.value._place
        if place.family.last_read < binding.since:
            return False
        live = binding.register
        parameter = replace(binding.given.parameter, name=self._name(binding.source))
        given = Input(parameter, is_scalar=binding.given.is_scalar)
        place.reload(value := self._trace.add_input(given))
        self.bindings.append(replace(binding, given=given, argument=value.ssa, since=tick()))
        if binding.argument in self.sites:
            self.sites[value.ssa] = self.sites[binding.argument]
        binding.register, binding.value = self._recorder.call(_copy, live), None
        return True

    def sites_behind(self, *values: Source) -> set[Hashable]:
        """Where NumPy must take over, or a loop be unrolled, for these to be real.

        That cannot be, after an argument.
        """
        sites, pending, seen = set[Hashable](), list(values), set[Source]()
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            if value in self.sites:
                sites.add(self.sites[value])
            pending += self._trace.sources.get(value, ())
            if isinstance(value, str):
                pending += self._trace.inner.get(value, ())
            elif isinstance(op := value.owner, Op) and not op.HAS_BODIES:
                pending += op.operands
                pending += (
                    (x for e in op.expressions() for x in e.names) if self._trace.inner else ()
                )
            elif isinstance(value, BlockArgument) and value.owner is self._trace.func.block:
                binding = self.bindings[value.index]
                if binding.is_argument and not binding.given.parameter.weak:
                    return set()
        return sites


def _memory(value: Any) -> Any:
    """A NumPy array over what it holds on the host, if it is an array or a buffer."""
    if isinstance(value, np.ndarray):
        return value
    if type(value) is bytes or not foreign.is_foreign(value):
        return None
    try:
        view = foreign.examples(value)
    except Error:
        return None
    return view if isinstance(view, np.ndarray) else None


def _copy(array: Any) -> Any:
    twin = host_twin(array)
    twin[...] = array
    return twin
