"""Python numbers that only the program has: a loop's index, a number that it carries, `float(x)`.

They stay weak, and raise what Python's would. An integer has 64 bits, and raises where it would
need more. One that is an expression over names stays one, so that indices stay affine.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from opc.compiler.frontends.python import integers, overflow, scalars
from opc.compiler.frontends.python.context import Trace
from opc.compiler.frontends.python.integers import ANY, EXACT, GROWING
from opc.compiler.frontends.python.locations import user_location
from opc.compiler.frontends.python.operands import Computed, as_dtype, trace
from opc.compiler.frontends.python.scalars import (
    OPERATORS,
    Symbolic,
    SymbolicFloat,
    SymbolicInt,
    is_number,
)
from opc.compiler.frontends.python.scopes import Test, lowest
from opc.dialects.builder import Value
from opc.dialects.control import make_if
from opc.dialects.expr import ZERO, Condition, Expr, at_least, equal
from opc.dialects.function import YieldOp
from opc.runtime.errors import RangeError, TraceError
from opc.runtime.types.dtypes import BOOL, C128, F64, I64, DType


class ComputedFloat(Computed):
    __class__ = float  # type: ignore[assignment]

    def __neg__(self) -> Any:
        return ComputedFloat(-self.value)

    def __abs__(self) -> Any:
        return ComputedFloat(self.value.apply("abs"))


class ComputedComplex(Computed):
    __class__ = complex  # type: ignore[assignment]

    @property
    def real(self) -> ComputedFloat:
        return ComputedFloat(self.value.real)

    @property
    def imag(self) -> ComputedFloat:
        return ComputedFloat(self.value.imag)

    def conjugate(self) -> ComputedComplex:
        return ComputedComplex(self.value.conj())

    def __neg__(self) -> Any:
        return ComputedComplex(-self.value)

    def __abs__(self) -> Any:
        length = self.value.apply("abs")
        overflows = length.apply("isinf") & self.value.apply("isfinite")
        refuse(overflows, OverflowError, "absolute value too large")
        return ComputedFloat(length)


class ComputedInt(Computed):
    __class__ = int  # type: ignore[assignment]

    def __init__(self, source: Value | Expr, bound: int = ANY) -> None:
        self.formula = source if isinstance(source, Expr) else None
        super().__init__(source if isinstance(source, Value) else None)
        self.bound = bound if self.formula is None else integers.magnitude(trace(), self.formula)
        """On its magnitude. See `integers.py`."""

    def _compute(self) -> Value:
        return self.trace.builder.size(self.expr)

    @property
    def expr(self) -> Expr:
        if self.formula is None:
            self.trace.magnitudes[str(name := self.trace.bind(self.value))] = self.bound
            return name
        self._require_visible(self.formula)
        return self.formula

    def fits(self, dtype: DType) -> bool:
        low, high = dtype.limits
        if dtype is I64 or (low and self.bound <= high):
            return True
        message = f"a Python integer is out of range for {dtype}; clamp it, or use a wider dtype"
        for relation, limit in ((">=", low), ("<=", min(high, I64.limits[1]))):
            require(compare(relation, self, limit), RangeError, message)
        return True

    def __neg__(self) -> Any:
        return arithmetic("subtract", 0, self)

    def __invert__(self) -> Any:
        return arithmetic("subtract", -1, self)

    def __abs__(self) -> Any:
        if self.formula is not None:
            return size(self.trace, self.trace.facts.maximum(self.expr, -self.expr))
        return ComputedInt(self.value.apply("maximum", (-self).value), self.bound)

    __index__ = Computed.specialise


class ComputedBool(Computed):
    __class__ = bool  # type: ignore[assignment]

    def __init__(self, source: Value | Condition) -> None:
        self.condition = source if isinstance(source, Condition) else None
        super().__init__(source if isinstance(source, Value) else None)

    def _compute(self) -> Value:
        assert self.condition is not None
        self._require_visible(self.condition.slack)
        relation = "equal" if self.condition.relation == "==" else "greater_equal"
        return self.trace.builder.size(self.condition.slack).apply(relation, 0)

    @property
    def test(self) -> Test:
        if self.condition is None:
            return self.value.ssa
        self._require_visible(self.condition.slack)
        return [self.condition]

    @property
    def expr(self) -> Expr:
        return self.as_int().expr

    def negated(self) -> ComputedBool:
        if self.condition is None:
            return ComputedBool(self.value.apply("bitwise_invert"))
        return ComputedBool(self.condition.negated())

    def as_int(self) -> ComputedInt:
        return ComputedInt(self.value.cast(I64), 1)

    __pos__ = __abs__ = as_int
    __index__ = Computed.specialise

    def __neg__(self) -> Any:
        return -self.as_int()

    def __invert__(self) -> Any:
        return ~self.as_int()


Flag = bool | ComputedBool


def inexact(value: Value) -> Computed:
    """The Python number that has this `f64[]` or `c128[]`."""
    return (ComputedComplex if value.dtype.is_complex else ComputedFloat)(value)


def size(t: Trace, expr: Expr) -> Any:
    """An expression as Python code sees it."""
    return ComputedInt(expr) if t.varies(expr) else scalars.size(t, expr)


def holds(condition: Condition) -> Flag:
    known = trace().facts.decide(condition)
    return ComputedBool(condition) if known is None else known


def negated(flag: Flag) -> Flag:
    return flag.negated() if type(flag) is ComputedBool else not flag


def flag_value(flag: Flag) -> Value:
    return flag.value if type(flag) is ComputedBool else trace().builder.full(bool(flag), BOOL)


def require(flag: Flag | Value, error: type[Exception], message: str) -> None:
    t = trace()
    if isinstance(flag, Value):
        t.check(flag.ssa, error, message)
    elif type(flag) is not ComputedBool:
        if not flag:
            raise error(message)
    elif flag.condition is None or not t.promise(flag.condition, "for a number to be in range"):
        t.check(flag.test, error, message)


def refuse(flag: Value, error: type[Exception], message: str) -> None:
    require(flag.apply("bitwise_invert"), error, message)


def expr_of(number: Any) -> Expr | None:
    """If it is an integer that needs no new name to be an expression."""
    if type(number) is ComputedInt:
        return None if number.formula is None else number.expr
    if type(number) is SymbolicInt:
        return number.expr
    return Expr.of(int(number)) if type(number) in (bool, int) and abs(number) < ANY else None


def bound_of(number: Any) -> int:
    if type(number) is SymbolicInt:
        return integers.magnitude(trace(), number.expr)
    if isinstance(number, Computed):
        return number.bound if type(number) is ComputedInt else 1
    return abs(int(number))


def _as_value(number: Any, dtype: DType) -> Value:
    return as_dtype(int(number) if type(number) is bool else number, dtype)


_COMPARISONS = {
    "<": "less",
    "<=": "less_equal",
    "==": "equal",
    ">": "greater",
    ">=": "greater_equal",
    "!=": "not_equal",
}
_PYTHON = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    ">": operator.gt,
    ">=": operator.ge,
    "!=": operator.ne,
}


def compare(relation: str, a: Any, b: Any) -> Flag:
    if not isinstance(a, Computed) and not isinstance(b, Computed):
        return bool(_PYTHON[relation](a, b))
    if isinstance(a, complex) or isinstance(b, complex):
        _PYTHON[relation](a.__class__(), b.__class__())  # Python has no order for them.
        return ComputedBool(_as_value(a, C128).apply(_COMPARISONS[relation], _as_value(b, C128)))
    if not (isinstance(a, int) and isinstance(b, int)):
        x, y = _as_value(a, F64), _as_value(b, F64)
        if _may_round(a, b):
            x, y = _excess(_as_value(a, I64), y), x.zeros()
        elif _may_round(b, a):
            x, y = x.zeros(), _excess(_as_value(b, I64), x)
        return ComputedBool(x.apply(_COMPARISONS[relation], y))
    if type(b) is int and not -bound_of(a) <= b <= min(bound_of(a), I64.limits[1]):
        return bool(_PYTHON[relation](0, b))
    left, right = expr_of(a), expr_of(b)
    if left is None or right is None or (type(b) is int and abs(b) > integers.MODERATE):
        return ComputedBool(_as_value(a, I64).apply(_COMPARISONS[relation], _as_value(b, I64)))
    if relation in ("==", "!="):
        return holds(equal(left, right)) if relation == "==" else negated(holds(equal(left, right)))
    left, right = (left, right)[:: -1 if "<" in relation else 1]
    return holds(at_least(left, right + ("=" not in relation)))


def _may_round(whole: Any, real: Any) -> bool:
    """Whether making the integer a float could change how the two compare."""
    if not isinstance(whole, int) or (type(real) is float and not abs(real) >= EXACT):
        return False
    if type(whole) is int:
        return EXACT < abs(whole) < ANY
    return bound_of(whole) > (EXACT if expr_of(whole) is None else integers.MODERATE)


def _excess(whole: Value, real: Value) -> Value:
    """A float with the sign of `whole - real`, since Python compares the two exactly."""
    rough = whole.cast(F64) - real
    fine = (whole - real.cast(I64)).cast(F64).unless(real.apply("greater_equal", float(ANY)), -1)
    return rough.apply("equal", 0).where(fine, rough)


def arithmetic(name: str, a: Any, b: Any) -> Any:
    """One of `scalars.OPERATORS`, on Python numbers of which one at least is computed."""
    trace().builder.location = user_location()
    if isinstance(a, bool) and isinstance(b, bool) and name in ("and", "or", "xor"):
        return ComputedBool(flag_value(a).apply(f"bitwise_{name}", flag_value(b)))
    is_whole = isinstance(a, int) and isinstance(b, int)
    is_complex = isinstance(a, complex) or isinstance(b, complex)
    if is_complex:
        OPERATORS[name](a.__class__(1), b.__class__(1))  # Python refuses most operators.
    if name in ("divide", "floor_divide", "remainder"):
        # Comparing a float that is computed from arguments would pin them.
        divisor = inexact(b.value) if isinstance(b, SymbolicFloat) and not b.can_be_guarded else b
        problem = _error_of(name, a.__class__(1), b.__class__(0))
        require(compare("!=", divisor, 0), ZeroDivisionError, problem)
    if is_complex:
        x, y = _as_value(a, C128), _as_value(b, C128)
        return ComputedComplex(_complex_power(x, y, b) if name == "pow" else x.apply(name, y))
    if is_whole and name != "divide" and not (name == "pow" and _is_negative_power(b)):
        return _on_integers(name, a, b)
    if name in ("and", "or", "xor", "lshift", "rshift"):
        return NotImplemented
    x, y = _as_value(a, F64), _as_value(b, F64)
    return ComputedFloat(_power(x, y, b) if name == "pow" else x.apply(name, y))


def _is_negative_power(exponent: Any) -> bool:
    """Whether it is below 0 in some iteration. An integer's power is then a float in all."""
    t, given = trace(), expr_of(exponent)
    if given is None or t.promise(at_least(given, 0), _POWER):
        return False
    if t.facts.decide(at_least(-given, 0)):
        return True
    least = lowest(given, t.facts, t.inner)
    return least is not None and t.promise(at_least(-least, 1), _POWER)


_POWER = "for the type of a power"


def _error_of(name: str, a: complex, b: complex) -> str:
    """In this Python's own words."""
    try:
        return str(OPERATORS[name](a, b))
    except ZeroDivisionError as error:
        return str(error)


def _power(x: Value, y: Value, exponent: Any) -> Value:
    is_constant = not isinstance(exponent, Symbolic)
    if not (is_constant and exponent >= 0):
        is_pole = x.apply("equal", 0) & y.apply("less", 0) & y.apply("isfinite")
        refuse(is_pole, ZeroDivisionError, "0.0 cannot be raised to a negative power")
    result = x * x if is_constant and exponent == 2 else x.apply("pow", y)
    are_finite = x.apply("isfinite") & y.apply("isfinite")
    if not (isinstance(exponent, int) or (is_constant and exponent.is_integer())):
        problem = "a negative number to a fractional power is complex; use abs or np.power"
        refuse(result.apply("isnan") & are_finite, RangeError, problem)
    if not (is_constant and 0 <= exponent <= 1):
        refuse(result.apply("isinf") & are_finite, OverflowError, "Numerical result out of range")
    return result


def _complex_power(z: Value, w: Value, exponent: Any) -> Value:
    if not (type(exponent) in (int, float) and exponent >= 0):
        is_pole = z.apply("equal", 0) & (w.real.apply("less", 0) | w.imag.apply("not_equal", 0))
        refuse(is_pole, ZeroDivisionError, _error_of("pow", 0j, -1))
    result = z * z if type(exponent) is int and exponent == 2 else z.apply("pow", w)
    refuse(result.apply("isinf"), OverflowError, "complex exponentiation")
    return result


TOO_LONG = (
    "a Python integer that a loop or an array's values give has grown past 64 bits; "
    "use a float, or one of NumPy's integers, which wrap around"
)


def _on_integers(name: str, a: Any, b: Any) -> Any:
    t, left, right = trace(), expr_of(a), expr_of(b)
    if left is not None and right is not None:
        if (found := integers.in_loop(t, name, left, right)) is not None:
            return size(t, found)
    if any(type(n) is int and not -ANY <= n < ANY for n in (a, b)):
        t.wanted = [n.value.ssa for n in (a, b) if isinstance(n, Computed)]
        raise TraceError(TOO_LONG)
    if name in ("lshift", "rshift"):
        require(compare(">=", b, 0), ValueError, "negative shift count")
    if name == "pow":
        problem = "a Python integer to a negative power is a float; make the base a float"
        require(compare(">=", b, 0), RangeError, problem)
    x, y = _as_value(a, I64), _as_value(b, I64)
    result = x.apply(_ROWS.get(name, name), y)
    is_mask = type(b) is int and b >= 0
    bound = integers.bound_after(name, bound_of(a), bound_of(b), is_mask=is_mask)
    if bound > ANY and name in ("pow", "lshift") and right is not None:
        bound = integers.guarded_bound(t, name, bound_of(a), right) or bound
    if bound > ANY:
        is_data = any(
            type(n) is ComputedInt and n.formula is None and n.bound != integers.COUNTER
            for n in (a, b)
        )
        if name in ("pow", "lshift") or (name == "multiply" and is_data):
            t.may_overflow.append(result.ssa)
        if name == "floor_divide" and type(b) is int and b != -1:
            return ComputedInt(result, bound_of(a))
        if (
            fits := overflow.fits_beside(name, a, b, x, y) or overflow.fits(name, x, y, result)
        ) is not None:
            require(fits, RangeError, TOO_LONG)
        is_linear = name in ("add", "subtract") and min(map(bound_of, (a, b))) <= integers.MODERATE
        bound = max(ANY, bound_of(a), bound_of(b)) if is_linear or fits is None else GROWING
    return ComputedInt(result, bound)


_ROWS = {
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}


_NOT_A_NUMBER = "cannot convert float NaN to integer"


def as_integer(x: Value) -> ComputedInt:
    """Of a scalar. A float is a whole number already, or is truncated."""
    if x.dtype.kind == "f":
        x = x.rounded().promote(F64)
        t, fits = trace(), x.apply("abs").apply("less", float(ANY))
        if t.session and t.session.failures.is_rerun:  # It can fork only at a plain check.
            refuse(x.apply("isnan"), ValueError, _NOT_A_NUMBER)
            require(fits, RangeError, TOO_LONG)
        yes, no = t.branch_bodies(fits.ssa)
        with t.inside(no):
            refuse(x.apply("isnan"), ValueError, _NOT_A_NUMBER)
            t.fail(fits.ssa, RangeError, TOO_LONG, user_location())
        for arm in (yes, no):
            arm.block.add_op(YieldOp.make())
        t.builder.insert(make_if(fits.ssa, yes.block, no.block, at=user_location()))
        return ComputedInt(x.cast(I64))
    low, high = (0, 1) if x.dtype is BOOL else x.dtype.limits
    if high >= ANY:
        require(x.apply("less", ANY), RangeError, TOO_LONG)
    return ComputedInt(x.promote(I64), min(max(-low, high), ANY))


def range_length(start: Expr, stop: Expr, step: Expr) -> Expr:
    """It may be below 0. The step is not 0."""
    t = trace()
    is_rising = t.settle(at_least(step, ZERO), "for the direction of a range")
    if is_rising is None:
        return -((start - stop) // step)
    sign = 1 if is_rising else -1
    return t.facts.floordiv((stop - start + step) * sign - 1, step * sign)


def _install_operators() -> None:
    def install(dunder: str, apply: Callable[[Any, Any], Any], *, is_reflected: bool) -> None:
        def method(self: Computed, other: Any) -> Any:
            if not (is_number(other) or isinstance(other, Computed)):
                return NotImplemented
            return apply(other, self) if is_reflected else apply(self, other)

        setattr(Computed, f"__{'r' * is_reflected}{dunder}__", method)

    def bound(function: Callable[[str, Any, Any], Any], name: str) -> Callable[[Any, Any], Any]:
        return lambda a, b: function(name, a, b)

    for is_reflected in (False, True):
        for name, function in OPERATORS.items():
            dunder = function.__name__.rstrip("_")
            install(dunder, bound(arithmetic, name), is_reflected=is_reflected)
        install("divmod", lambda a, b: (a // b, a % b), is_reflected=is_reflected)
    for relation, test in _PYTHON.items():
        install(test.__name__, bound(compare, relation), is_reflected=False)


_install_operators()
