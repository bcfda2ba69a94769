"""The state of one trace: where operations go, and what has been assumed about the sizes.

Each decision that depends on a run-time size or number leaves a guard, which later calls must pass.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from xdsl.ir import SSAValue

from opc.compiler.frontends.python.constants import Constants, TraceConstants
from opc.compiler.frontends.python.locations import user_location
from opc.dialects.attributes import ArrayType
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import Condition, Expr
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp, GuardOp, GuardScalarOp, ReturnOp
from opc.dialects.signature import Hints, Parameter, Parameters
from opc.runtime.errors import Error, ShapeError, TraceError

if TYPE_CHECKING:
    from opc.compiler.frontends.python.interpreter.session import Session

_state = threading.local()


@dataclass(frozen=True)
class Input:
    """One value that is passed at run time."""

    parameter: Parameter
    examples: Mapping[str, int] = field(default_factory=dict)
    """The values of its names in the call being traced."""
    hints: Mapping[str, int] = field(default_factory=dict)
    number: float | None = None
    """The value of a weak float in that call."""
    is_scalar: bool = False
    """It is a NumPy scalar there, which `+=` replaces and does not update."""


class Trace:
    def __init__(
        self,
        title: str,
        inputs: Sequence[Input],
        constants: Constants,
        apply_ufunc: Callable[..., Any],
    ) -> None:
        self.func = FuncOp.declare(title, [given.parameter for given in inputs])
        self.func.block.add_op(ReturnOp.make())
        self.inputs = list(inputs)
        self.apply_ufunc = apply_ufunc
        """Traces a ufunc. Numbers and selections need it too, and `tracer.py` is built on them."""
        self.builder = Builder(self.func.block, before=self.func.returns)
        self.constants = TraceConstants(constants)
        self.session: Session | None = None
        self.inlined_passes: list[tuple[str, object]] = []
        """Each pass of a jitted function that was inlined, after that function's name."""
        self.wanted: Sequence[SSAValue] = ()
        """The values for lack of whose contents the last operation was refused."""
        self.assumptions: list[GuardOp | GuardScalarOp] = []
        self.examples = {name: n for given in inputs for name, n in given.examples.items()}
        """The value that each name has in the call being traced. A spec's names have none."""
        self.declare()
        self.facts: Facts = self.func.signs()
        self._likely = self.func.likely_values() | self.examples

    @property
    def is_snapshot(self) -> bool:
        """Whether it is for a Program, which has no script and cannot be traced again."""
        return self.session is None or self.session.is_snapshot

    def add_input(self, given: Input) -> Value:
        """One that the function has come upon, and of which this call has an example."""
        block, parameter = self.func.block, given.parameter
        argument = block.insert_arg(ArrayType(parameter.array), len(block.args))
        argument.name_hint = parameter.name
        self.inputs.append(given)
        self.examples |= given.examples
        self._likely |= given.examples
        if signed := given.examples.keys() - {size.name for size in parameter.array.shape}:
            self.facts = Facts(self.facts.signed | signed, self.facts.known)
        return Value(self.builder, argument)

    def declare(self) -> None:
        """Brings the function's signature up to date with the inputs."""
        self.func.parameters = Parameters(tuple(given.parameter for given in self.inputs))
        if hints := tuple(hint for given in self.inputs for hint in given.hints.items()):
            self.func.hints = Hints(hints)

    def assume(self, guard: GuardOp | GuardScalarOp) -> None:
        self.builder.insert(guard)
        self.assumptions.append(guard)

    def example(self, expr: Expr) -> int | None:
        return expr.evaluate(self.examples) if expr.names <= self.examples.keys() else None

    def likely(self, expr: Expr) -> int:
        """A value to plan for. Nothing may depend on it but speed."""
        return expr.evaluate(self._likely)

    def show(self, shape: Sequence[Expr]) -> str:
        """A shape as the user knows it."""
        sizes = [str(size if (known := self.example(size)) is None else known) for size in shape]
        return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"

    def _guard(self, condition: Condition, why: str) -> None:
        self.assume(GuardOp.make(at=user_location(), that=(condition,), why=why))
        self.facts = self.facts.given(condition)

    def decide(self, condition: Condition, why: str = "for a branch") -> bool:
        """Whether the condition holds for this call. The program is then only for calls like it."""
        if (known := self.facts.decide(condition)) is not None:
            return known
        outcome = condition.holds(self._likely)
        self._guard(condition if outcome else condition.negated(), why)
        return outcome

    def can_assume(self, condition: Condition, why: str) -> bool:
        """As `decide`, except that what a spec leaves open is taken to hold.

        A failure is guarded too, since the trace may go on: a caller may catch the error.
        """
        if (known := self.facts.decide(condition)) is not None:
            return known
        outcome = self.example(condition.slack) is None or condition.holds(self.examples)
        self._guard(condition if outcome else condition.negated(), why)
        return outcome

    def require(
        self, condition: Condition, operation: str, problem: str, error: type[Error] = ShapeError
    ) -> None:
        if not self.can_assume(condition, f"for {operation}"):
            raise error(f"{operation}: {problem}")

    def specialise(self, expr: Expr) -> int:
        """The expression's value. The program is then only for calls in which it has that value."""
        if expr.is_constant:
            return expr.offset
        value = self.example(expr)
        if value is None:
            raise TraceError(
                f"Python code needs the value of {expr}, which the spec leaves open; "
                "put a number in the spec, pass it as static, or use opc.jit"
            )
        self.can_assume(
            Condition(expr, "==", Expr.of(value)), "for Python code that uses its value"
        )
        return value


def current() -> Trace | None:
    return getattr(_state, "trace", None)


class active:
    """Meanwhile, operations on this thread go to the trace; or with None, they are computed."""

    def __init__(self, trace: Trace | None) -> None:
        self._trace = trace

    def __enter__(self) -> None:
        self._outer, _state.trace = current(), self._trace

    def __exit__(self, *_: object) -> None:
        _state.trace = self._outer


def owned(trace: Trace) -> Trace:
    """The trace of a value that is being used, which must be the one in progress."""
    if trace is not current():
        raise TraceError(
            f"a value from the trace of {trace.func.title.data} is used outside it; return it from "
            "that function instead of storing it, and pass it to others as an argument"
        )
    return trace
