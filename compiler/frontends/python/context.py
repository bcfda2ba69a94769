"""The state of one trace: where operations go, and what has been assumed about the sizes.

Each decision that depends on a run-time size or number leaves a guard, which later calls must pass.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from opc.compiler.frontends.python.captured import Constants, Watch
from opc.compiler.frontends.python.locations import user_location
from opc.dialects.builder import Builder
from opc.dialects.expr import Condition, Expr
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp, GuardOp
from opc.runtime import _native
from opc.runtime.errors import Error, ShapeError, TraceError

_state = threading.local()


class Trace:
    def __init__(
        self,
        func: FuncOp,
        examples: Mapping[str, int],
        constants: Constants,
        apply_ufunc: Callable[..., Any],
    ) -> None:
        self.func = func
        self.apply_ufunc = apply_ufunc
        """Traces a ufunc. Numbers and selections need it too, and `tracer.py` is built on them."""
        self.builder = Builder(func.block, before=func.returns)
        self.constants = constants.for_one_trace()
        self._shared = constants
        self.watches: list[Watch] = []
        self.inlined_passes: list[tuple[str, object]] = []
        """Each pass of a jitted function that was inlined, after that function's name."""
        self.computes_numbers = False
        """Whether a ufunc of run-time numbers, as in `np.sqrt(n)`, guards their values."""
        self.has_traced_numbers = False
        """Whether one was traced instead, and so gave an array with no value."""
        self.examples = dict(examples)
        """The value that each name has in the call being traced. A spec's names have none."""
        self.facts: Facts = func.signs()
        self._likely = func.likely_values() | self.examples

    @contextmanager
    def active(self) -> Iterator[None]:
        outer, _state.trace = current(), self
        # A jitted function that has met these very arguments runs at once, and is not inlined.
        _native.collect_watches(self.watches)
        try:
            yield
        finally:
            _state.trace = outer
            _native.collect_watches(outer.watches if outer else None)

    def watch(self, variables: Iterable[Watch]) -> None:
        """For the variables of a function that is about to be traced as part of this one."""
        self._shared.thaw_rebound(added := tuple(variables))
        self.watches += added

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
        self.builder.insert(GuardOp.make(at=user_location(), that=(condition,), why=why))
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


def owned(trace: Trace) -> Trace:
    """The trace of a value that is being used, which must be the one in progress."""
    if trace is not current():
        raise TraceError(
            f"a value from the trace of {trace.func.title.data} is used outside it; return it from "
            "that function instead of storing it, and pass it to others as an argument"
        )
    return trace
