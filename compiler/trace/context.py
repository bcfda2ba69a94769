"""The state of one trace: where operations go, and what has been assumed about the sizes."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from types import FrameType

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr

from opc.compiler.trace.captured import Constants, Watch
from opc.dialects.builder import Builder
from opc.dialects.expr import Condition, Expr
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp, GuardOp
from opc.runtime.errors import Error, ShapeError, TraceError

_state = threading.local()


class Trace:
    def __init__(self, func: FuncOp, examples: Mapping[str, int], constants: Constants) -> None:
        self.func = func
        self.builder = Builder(func.block, before=func.returns)
        self.constants = constants.for_one_trace()
        self.watches: list[Watch] = []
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
        try:
            yield
        finally:
            _state.trace = outer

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
        """Guards the condition, unless it is false for this call or for every call."""
        if (known := self.facts.decide(condition)) is not None:
            return known
        if self.example(condition.slack) is not None and not condition.holds(self.examples):
            return False
        self._guard(condition, why)
        return True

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


def user_frame(*, within_trace: bool) -> FrameType | None:
    """The innermost caller that is neither opc nor NumPy."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = frame.f_globals.get("__name__") or ""
        if within_trace and module == "opc.compiler.trace.function":
            return None
        if module.startswith("opc.compiler.cli"):
            return None
        if module.partition(".")[0] not in ("opc", "numpy", "contextlib"):
            return frame
        frame = frame.f_back
    return None


def user_location() -> FileLineColLoc | None:
    frame = user_frame(within_trace=True)
    return frame and location(frame.f_code.co_filename, frame.f_lineno)


@lru_cache(4096)
def location(file: str, line: int) -> FileLineColLoc:
    return FileLineColLoc(
        StringAttr(file.encode(errors="replace").decode()), IntAttr(line), IntAttr(0)
    )
