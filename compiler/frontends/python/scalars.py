"""Tracers for Python numbers that are known only at run time: sizes, and weak arguments.

Arithmetic on them is recorded. Whatever needs an actual value takes this call's, and guards it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.ir import BlockArgument

from opc.compiler.frontends.python import integers
from opc.compiler.frontends.python.context import Trace, owned
from opc.compiler.frontends.python.locations import user_location
from opc.dialects.attributes import Number
from opc.dialects.builder import Value
from opc.dialects.expr import Expr, at_least, equal
from opc.dialects.function import SCALAR_TESTS, GuardScalarOp
from opc.dialects.operators import ROWS
from opc.runtime import tree
from opc.runtime.errors import TraceError
from opc.runtime.types.dtypes import C128, F64, is_complex_taken


class Symbolic:
    """What the kinds share. They pass `isinstance` for `int`, `float` or `complex`."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @property
    def trace(self) -> Trace:
        return owned(self._trace)

    def specialise(self) -> Any:
        raise NotImplementedError

    def as_float(self) -> SymbolicFloat:
        raise NotImplementedError

    def _arithmetic(self, name: str, left: Any, right: Any) -> Any:
        raise NotImplementedError

    def _compare(self, relation: str, other: Any) -> bool:
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return self._trace.apply_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any
    ) -> Any:
        """With no traced array beside it, NumPy gets the value, which stays weak."""
        if not all(issubclass(kind, Symbolic | np.ndarray) for kind in types):
            return NotImplemented
        args, kwargs = tree.map_leaves(lambda _, leaf: plain(leaf), (args, kwargs))
        return function(*args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.specialise(), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        return getattr(self.specialise(), name)

    def __bool__(self) -> bool:
        return not self._compare("==", 0)

    def __pos__(self) -> Symbolic:
        return self

    def __ne__(self, other: object) -> Any:
        return not self._compare("==", other) if is_number(other) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.specialise())

    def __deepcopy__(self, memo: object) -> Symbolic:
        return self

    def __copy__(self) -> Symbolic:
        return self


def is_number(value: object) -> bool:
    return type(value) in (bool, int, float, complex, SymbolicInt, SymbolicFloat, SymbolicComplex)


def plain(value: Any) -> Any:
    return value.specialise() if isinstance(value, Symbolic) else value


def is_known_to_be(number: Any, value: float) -> bool:
    """Compares with a guard, unless that would pin the value or a spec leaves it open."""
    if isinstance(number, SymbolicFloat):
        return number.can_be_guarded and number._compare("==", value)
    if isinstance(number, SymbolicInt) and number.trace.example(number.expr) is None:
        return False
    return (is_number(number) or not isinstance(number, Symbolic)) and bool(number == value)


def size(trace: Trace, expr: Expr) -> Any:
    """An expression as Python code sees it: an ordinary `int` if it is one."""
    return expr.offset if expr.is_constant else SymbolicInt(trace, expr)


class SymbolicInt(Symbolic):
    __class__ = int  # type: ignore[assignment]

    def __init__(self, trace: Trace, expr: Expr) -> None:
        super().__init__(trace)
        self._expr = expr

    @property
    def expr(self) -> Expr:
        owned(self._trace)
        return self._expr

    def specialise(self) -> int:
        return self.trace.specialise(self.expr)

    __index__ = specialise

    def as_float(self) -> SymbolicFloat:
        value = self.trace.builder.size(self.expr).cast(F64)
        example = self.trace.example(self.expr)
        number = None if example is None else float(example)
        return SymbolicFloat(self.trace, value, number, (self,), (float, self))

    def _arithmetic(self, name: str, left: Any, right: Any) -> Any:
        if name == "divide" or not all(isinstance(n, int) for n in (left, right)):
            return _float_arithmetic(self.trace, name, left, right)
        if (found := _recorded(self.trace, name, left, right)) is None:
            return OPERATORS[name](plain(left), plain(right))
        return size(self.trace, found)

    def _compare(self, relation: str, other: Any) -> bool:
        exprs = _exprs(self, other)
        if exprs is None:
            if type(other) is not float or not math.isfinite(other) or abs(other) >= 1 << 62:
                return SCALAR_TESTS[relation](self.specialise(), plain(other))
            if relation == "==" and not other.is_integer():
                return False
            return self._compare(
                relation, (math.ceil if relation in ("<", ">=") else math.floor)(other)
            )
        a, b = exprs[:: -1 if "<" in relation else 1]
        # A guard may be any of these, and the host plan has only 64 bits for it.
        if not integers.fits(self.trace, a + 1, b + 1, *[a - b, b - a] * (relation == "==")):
            return SCALAR_TESTS[relation](self.specialise(), plain(other))
        return self.trace.decide(
            equal(a, b) if relation == "==" else at_least(a, b + ("=" not in relation))
        )

    def __neg__(self) -> Any:
        return self._arithmetic("subtract", 0, self)

    def __invert__(self) -> Any:
        return self._arithmetic("subtract", -1, self)

    def __abs__(self) -> Any:
        if not integers.fits(self.trace, -self.expr):
            return abs(self.specialise())
        return size(self.trace, self.trace.facts.maximum(self.expr, -self.expr))

    def __repr__(self) -> str:
        return str(self._expr)


def _exprs(*numbers: Any) -> list[Expr] | None:
    """The numbers as expressions, if all are integers that C can hold."""
    if all(
        type(n) is SymbolicInt or (type(n) in (bool, int) and abs(n) < 1 << 63) for n in numbers
    ):
        return [n.expr if type(n) is SymbolicInt else Expr.of(n) for n in numbers]
    return None


def _recorded(trace: Trace, name: str, left: Any, right: Any) -> Expr | None:
    exprs = _exprs(left, right)
    return None if exprs is None else integers.arithmetic(trace, name, *exprs)


def is_left_to_python(function: Callable[..., Any], left: Any, right: Any) -> bool:
    """Whether an operator on a run-time integer is one that the program cannot do for this call."""
    symbolic = [n for n in (left, right) if type(n) is SymbolicInt]
    if not symbolic or not all(isinstance(n, int) for n in (left, right)):
        return False
    trace = symbolic[0].trace
    if name := _NAMES.get(function.__name__.rstrip("_").removeprefix("i")):
        return name != "divide" and _recorded(trace, name, left, right) is None
    exprs = _exprs(left, right)
    return exprs is None or not all(integers.is_moderate(trace, n.expr) for n in symbolic)


class SymbolicFloat(Symbolic):
    __class__ = float  # type: ignore[assignment]

    def __init__(
        self,
        trace: Trace,
        value: Value,
        example: Any,
        sources: tuple[Symbolic, ...] = (),
        formula: tuple[Any, ...] = (),
    ) -> None:
        super().__init__(trace)
        self._value = value
        self.example = example
        self.sources = sources or (self,)
        """The arguments and sizes that it was computed from."""
        self.formula = formula
        """The function and the operands with which Python computes it, unless it is an input."""

    @property
    def value(self) -> Value:
        owned(self._trace)
        return self._value

    @property
    def can_be_guarded(self) -> bool:
        """Whether comparing it leaves its value open, as it does for an argument."""
        return self.example is not None and isinstance(self.value.ssa, BlockArgument)

    def as_float(self) -> SymbolicFloat:
        return self

    def specialise(self) -> Any:
        if self.example is None:
            raise TraceError(
                f"Python code needs the value of a {self.__class__.__name__} that the spec leaves "
                "open until run time; use opc or NumPy functions on it, pass it as static, or use "
                "opc.jit"
            )
        for source in self.sources:
            if source is self:
                self._pin()
            else:
                source.specialise()
        return self.example

    def _pin(self) -> None:
        self._guard("is", self.example, outcome=True)

    def _guard(self, test: str, value: float, *, outcome: bool, imag: bool = False) -> None:
        number, truth, at = Number.spell(value), Number.spell(outcome), user_location()
        guard = GuardScalarOp.make(
            [self.value.ssa], at=at, test=test, value=number, outcome=truth, imag=imag or None
        )
        self.trace.assume(guard)

    def _arithmetic(self, name: str, left: Any, right: Any) -> Any:
        return _float_arithmetic(self.trace, name, left, right)

    def _compare(self, relation: str, other: Any) -> bool:
        other = plain(other)
        is_inexact = type(other) is int and abs(other) > integers.EXACT
        is_complex = isinstance(self, complex) or isinstance(other, complex)
        if is_inexact or is_complex or not isinstance(self.value.ssa, BlockArgument):
            return SCALAR_TESTS[relation](self.specialise(), other)
        outcome = SCALAR_TESTS[relation](1.0 if self.example is None else self.example, other)
        if self.example is None and self.trace.guess:
            outcome = self.trace.guess.outcome
        self._guard(relation, float(other), outcome=outcome)
        return outcome

    def _unary(self, traced: Callable[[Value], Value], python: Callable[[Any], Any]) -> Any:
        example = None if self.example is None else python(self.example)
        with self.trace.inside(self.trace.top):
            value = traced(self.value)
        return _kind_of(value)(self.trace, value, example, self.sources, (python, self))

    def __neg__(self) -> Any:
        return self._unary(operator.neg, operator.neg)

    def __abs__(self) -> Any:
        return self._unary(lambda x: x.apply("abs"), abs)

    def __repr__(self) -> str:
        return f"<run-time {self.__class__.__name__}>"


class SymbolicComplex(SymbolicFloat):
    """It is recorded as a float is, but any comparison takes its value."""

    __class__ = complex  # type: ignore[assignment]

    @property
    def can_be_guarded(self) -> bool:
        return False

    def _pin(self) -> None:
        self._guard("is", self.example.real, outcome=True)
        self._guard("is", self.example.imag, outcome=True, imag=True)

    @property
    def real(self) -> Any:
        return self._unary(part := operator.attrgetter("real"), part)

    @property
    def imag(self) -> Any:
        return self._unary(part := operator.attrgetter("imag"), part)

    def conjugate(self) -> Any:
        return self._unary(Value.conj, complex.conjugate)


def _kind_of(value: Value) -> type[SymbolicFloat]:
    return SymbolicComplex if value.dtype.is_complex else SymbolicFloat


def symbolic_complex(real: Any, imag: Any) -> Any:
    """As `complex(real, imag)`, for real numbers of which one at least is symbolic."""
    trace = (real if isinstance(real, Symbolic) else imag).trace
    with trace.inside(trace.top):
        return _on_floats(trace, complex, Value.complex, real, imag)


def _float_arithmetic(trace: Trace, name: str, left: Any, right: Any) -> Any:
    is_complex = isinstance(left, complex) or isinstance(right, complex)
    if is_complex and (name not in ROWS or "c" not in ROWS[name].kinds):
        return OPERATORS[name](left.__class__(1), right.__class__(1))  # Python refuses it.
    if name not in ROWS:
        return OPERATORS[name](plain(left), plain(right))
    trace.builder.location = user_location()
    with trace.inside(trace.top):  # So that it outlives the body that it may be computed in.
        return _on_floats(trace, OPERATORS[name], lambda a, b: a.apply(name, b), left, right)


def _on_floats(
    trace: Trace,
    python: Callable[..., Any],
    traced: Callable[[Value, Value], Value],
    left: Any,
    right: Any,
) -> Any:
    dtype = C128 if isinstance(left, complex) or isinstance(right, complex) else F64
    numbers = [
        n.as_float() if isinstance(n, Symbolic) else n if isinstance(n, complex) else float(n)
        for n in (left, right)
    ]
    symbolic = [n for n in numbers if isinstance(n, SymbolicFloat)]
    examples = [n.example if isinstance(n, SymbolicFloat) else n for n in numbers]
    try:
        example = None if None in examples else python(*examples)
    except ArithmeticError:
        for number in symbolic:  # Whoever catches it has branched on their values.
            number.specialise()
        python(plain(left), plain(right))  # Integers have a message of their own.
        raise
    is_root = python is operator.pow and dtype is F64  # Of a negative number.
    if isinstance(example, complex) and (is_root or is_complex_taken()):
        return python(plain(left), plain(right))
    a, b = (
        n.value.promote(dtype) if isinstance(n, SymbolicFloat) else trace.builder.full(n, dtype)
        for n in numbers
    )
    sources = {id(source): source for n in symbolic for source in n.sources}
    value = traced(a, b)
    return _kind_of(value)(trace, value, example, tuple(sources.values()), (python, left, right))


OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "pow": operator.pow,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "lshift": operator.lshift,
    "rshift": operator.rshift,
}

_NAMES = {function.__name__.rstrip("_"): name for name, function in OPERATORS.items()}


def _install_operators() -> None:
    def binary(dunder: str, apply: Callable[[Symbolic, Any, Any], Any]) -> None:
        def forward(self: Symbolic, other: Any) -> Any:
            return apply(self, self, other) if is_number(other) else NotImplemented

        def reflected(self: Symbolic, other: Any) -> Any:
            return apply(self, other, self) if is_number(other) else NotImplemented

        setattr(Symbolic, f"__{dunder}__", forward)
        setattr(Symbolic, f"__r{dunder}__", reflected)

    def recorded(name: str) -> Callable[[Symbolic, Any, Any], Any]:
        return lambda self, a, b: self._arithmetic(name, a, b)

    def on_values(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: function(*map(plain, args))

    def comparison(relation: str) -> Callable[[Symbolic, Any], Any]:
        return lambda self, x: self._compare(relation, x) if is_number(x) else NotImplemented

    for dunder, name in _NAMES.items():
        binary(dunder, recorded(name))
    binary("divmod", lambda _, a, b: (a // b, a % b))
    for relation, test in SCALAR_TESTS.items():
        if relation != "is":
            setattr(Symbolic, f"__{test.__name__}__", comparison(relation))
    for function in (int, float, complex, str, format, round, math.floor, math.ceil, math.trunc):
        setattr(Symbolic, f"__{function.__name__}__", on_values(function))


_install_operators()
