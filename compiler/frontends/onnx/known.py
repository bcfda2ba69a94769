"""Finds the values that need no data: constants, sizes, and what is computed from those.

ONNX computes shapes as tensors. Operators emit that arithmetic as they would any other, and this
evaluates the IR, with each size as an `Expr` in an array of objects. No operator is defined twice.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Block, BlockArgument, SSAValue

from opc.compiler.frontends.python.bands import as_band
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.scopes import Scope
from opc.dialects.attributes import Array, array_of
from opc.dialects.base import ArrayOp, Op, PureOp
from opc.dialects.builder import Value
from opc.dialects.control import ControlOp
from opc.dialects.custom import needs
from opc.dialects.elementwise import CastOp, ElementwiseOp, WhereOp, working_dtype
from opc.dialects.expr import ONE, Condition, Expr, at_least, equal, product
from opc.dialects.indexed import GatherOp
from opc.dialects.philox import PhiloxOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.sources import ConstantOp, SizeOp
from opc.dialects.views import ConcatOp, ViewOp
from opc.runtime.errors import ShapeError, TraceError
from opc.runtime.types import dtypes, registry

SMALL = 64
"""The most elements in a value that is folded unasked, or in an input that is specialised on."""

Known = NDArray[Any]
Given = Value | Sequence[int] | int
"""What one opset has as an input, an earlier one often has as an attribute."""

Hidden = Block | str
"""The body of a loop or a branch, or a name that a loop or a run-time integer defines."""

_found: weakref.WeakKeyDictionary[Scope, dict[SSAValue, Known | None]] = weakref.WeakKeyDictionary()
"""By scope, since a body may know more of the sizes than what is around it."""

_opaque: weakref.WeakSet[Block] = weakref.WeakSet()


class NeedsInputs(TraceError):
    """A shape depends on the values of these inputs of the function being traced."""

    def __init__(self, positions: Sequence[int]) -> None:
        names = ", ".join(trace().func.parameters.data[k].name for k in positions)
        super().__init__(
            f"a shape or a branch depends on the values of {names}. Only a short vector or a "
            "scalar can decide one, and with specs it must be static: --static NAME=[2,3]"
        )
        self.positions = positions


class _NeedsGuard(Exception):
    pass


def constant(array: NDArray[Any]) -> Value:
    """The program refers to the array itself, which must never change."""
    t, dtype = trace(), dtypes.from_numpy(array.dtype)
    shape = tuple(map(Expr.of, array.shape))
    if array.size <= SMALL and array.tobytes() == array.ravel()[:1].tobytes() * array.size:
        return t.builder.full(array.item(0) if array.size else 0, dtype, shape)
    if band := as_band(t.builder, array):
        return band
    return t.builder.make(ConstantOp, (), Array(dtype, shape), key=t.constants.key(array))


def peek(value: Value) -> Known | None:
    """The elements, if they are few and can be had with no guard."""
    return _Evaluator(may_guard=False).find(value.ssa)


def folded(value: Value) -> Value:
    """The same elements, with no arithmetic left for run time if they need none."""
    if not getattr(value.ssa.owner, "operands", ()) or (found := peek(value)) is None:
        return value
    if found.dtype != object:
        return constant(np.array(found, value.dtype.numpy, order="C"))
    if found.size == 1:
        return value.builder.size(found.item()).promote(value.dtype).broadcast(value.shape)
    return value


def precomputed(value: Value) -> Value:
    """As `folded`, for any number of elements. It is for what is small beside its sources."""
    if not getattr(value.ssa.owner, "operands", ()) or {*_sources([value.ssa])}:
        return value
    found = _Evaluator(may_guard=True).find(value.ssa)
    return value if found is None else constant(np.array(found, value.dtype.numpy, order="C"))


def sizes(given: Given) -> list[Expr]:
    """Integers that may stay unknown until run time."""
    found = _bound(given) if isinstance(given, Value) and is_data(given) else _required(given)
    return [Expr.of(size) for size in found.ravel().tolist()]


def numbers(given: Given) -> list[Any]:
    """Numbers that must be known now. The program is then only for calls that have them."""
    return _Evaluator(may_guard=True).concrete(_required(given)).ravel().tolist()


def number(given: Given) -> Any:
    if len(found := numbers(given)) != 1:
        raise ShapeError(f"it needs one number where it has {len(found)}")
    return found[0]


def fixed(size: Expr) -> int:
    """The size's value. The program is then only for calls in which it has that value."""
    if trace().varies(size):
        _refuse_hidden(trace().builder.size(size))
    if trace().example(size) is None:
        raise TraceError(
            f"it needs the value of {size}; give the inputs specs with that as a number"
        )
    return trace().specialise(size)


def is_settled(value: Value) -> bool:
    """Whether it follows from constants, and from sizes that this call gives."""
    examples = trace().examples
    return all(isinstance(x, str) and x in examples for x in _sources([value.ssa]))


def is_data(value: Value) -> bool:
    """Whether only the running program can have it, whatever is compiled in or unrolled."""
    if peek(value) is not None:
        return False
    t, sources = trace(), set(_sources([value.ssa]))
    blocks = {x for x in hidden_behind([value.ssa]) if isinstance(x, Block)}
    if not all(block in _opaque for block in blocks):
        return False
    is_drawn = any(isinstance(x, PhiloxOp) for x in sources)
    has_input = any(isinstance(x, BlockArgument) and not _is_short(x) for x in sources)
    return bool(blocks) or is_drawn or has_input or not sources.isdisjoint(t.lengths)


def _is_short(argument: BlockArgument) -> bool:
    """Whether an input is one that could be compiled in."""
    array = array_of(argument)
    return array.rank <= 1 and (trace().example(array.size) or 0) <= SMALL


def keep_opaque(body: Block) -> None:
    """For a loop that is part of an operator, and so is never unrolled."""
    _opaque.add(body)


def _bound(value: Value) -> Known:
    """Binds a name to each element that is data. Those that are joined to them stay as they are."""
    evaluator = _Evaluator(may_guard=True)
    pending, seen = [value], set[SSAValue]()
    while pending:
        if (x := pending.pop()).ssa in seen:
            continue
        seen.add(x.ssa)
        if not is_data(x):
            evaluator.found[x.ssa] = _required(x)
        elif isinstance(op := x.ssa.owner, ViewOp | ConcatOp) and all(map(_is_small, op.inputs)):
            pending += x.builder.wrap(op.operands)
        else:
            shape = tuple(map(fixed, x.shape))
            evaluator.found[x.ssa] = np.array(names_for(x), object).reshape(shape)
    found = evaluator.find(value.ssa)
    assert found is not None
    return found


def names_for(value: Value) -> list[Expr]:
    """A size for each element, which is the same each time."""
    t, count = trace(), fixed(product(value.shape))

    def bind() -> list[Expr]:
        flat = value.promote(dtypes.I64).reshape((Expr.of(count),))
        cells = [flat.narrow(0, Expr.of(k), ONE).reshape(()) for k in range(count)]
        names = list(map(t.bind, cells))
        if not t.is_in_body:
            t.lengths.update((str(n), x.ssa) for n, x in zip(names, cells, strict=True))
        return names

    return t.scope.remember((names_for, value.ssa), bind)


def _is_small(array: Array) -> bool:
    return array.size.is_constant and array.size.offset <= SMALL


def hidden_behind(values: Iterable[SSAValue | str]) -> set[Hidden]:
    """What these depend on that has a value only inside the running program."""
    t = trace()
    sources = (x for x in _sources(values) if not isinstance(x, PhiloxOp))
    found = (x.block if isinstance(x, BlockArgument) else x for x in sources)
    return {x for x in found if (x in t.inner if isinstance(x, str) else x is not t.func.block)}


def _required(given: Given) -> Known:
    if not isinstance(given, Value):
        return np.array(given, np.int64)
    if (found := peek(given)) is None:
        sources = set(_sources([given.ssa]))
        if any(isinstance(x, Block | PhiloxOp) for x in (*sources, *hidden_behind([given.ssa]))):
            _refuse_hidden(given)
        if positions := sorted(x.index for x in sources if isinstance(x, BlockArgument)):
            raise NeedsInputs(positions)
        found = _Evaluator(may_guard=True).find(given.ssa)
    if found is None:
        raise TraceError("a shape depends on an operation that cannot be evaluated while tracing")
    return found


def _refuse_hidden(value: Value) -> NoReturn:
    trace().wanted = [value.ssa]
    raise TraceError("a shape depends on what a loop, a branch or the data gives at run time")


def _sources(values: Iterable[SSAValue | str]) -> Iterator[BlockArgument | Hidden | PhiloxOp]:
    """The arguments, the bodies, the draws and the names from which they are computed."""
    pending = list(values)
    seen = set(pending)
    while pending:
        value = pending.pop()
        if isinstance(value, BlockArgument | str):
            yield value
        elif isinstance(op := value.owner, ControlOp):
            yield op.bodies[0]
        elif isinstance(op, PhiloxOp):
            yield op
        elif isinstance(op, Op):
            yield from (name for size in op.expressions() for name in size.names)
            new = set(op.operands) - seen
            pending += new
            seen |= new


class _Evaluator(Mapping[str, int]):
    """Evaluates operations. As a mapping, it gives them the value of any name they ask for."""

    def __init__(self, *, may_guard: bool) -> None:
        self._trace, self._may_guard = trace(), may_guard
        self.found = {} if may_guard else _found.setdefault(self._trace.scope, {})

    def __getitem__(self, name: str) -> int:
        return self._value(Expr.of(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._trace.examples)

    def __len__(self) -> int:
        return len(self._trace.examples)

    def find(self, wanted: SSAValue) -> Known | None:
        pending, found = [wanted], self.found
        while pending:
            op = (value := pending[-1]).owner
            if value in found:
                pending.pop()
            elif isinstance(op, ConstantOp):
                found[value] = self._trace.constants.by_key[op.key.data]
            elif not isinstance(op, PureOp) or needs(op) or not self._is_wanted(op):
                found[value] = None
            elif missing := [operand for operand in op.operands if operand not in found]:
                pending += missing
            else:
                operands = [x for operand in op.operands if (x := found[operand]) is not None]
                try:
                    is_known = len(operands) == len(op.operands)
                    found[value] = self._evaluate(value, op, operands) if is_known else None
                except _NeedsGuard:
                    found[value] = None
        return found[wanted]

    def _is_wanted(self, op: PureOp) -> bool:
        """A shape needs whatever it is made of. Otherwise only small built-in operations fold."""
        if self._may_guard:
            return True
        if isinstance(op, ElementwiseOp):
            if registry.is_replaced(registry.Key(op.row.name, op.inputs[0].dtype)):
                return False
        return all(map(_is_small, op.arrays))

    def _evaluate(self, value: SSAValue, op: PureOp, operands: list[Known]) -> Known:
        dtype = working_dtype(array_of(value).dtype).numpy
        is_symbolic = isinstance(op, SizeOp) or any(x.dtype == object for x in operands)
        if (
            is_symbolic
            and isinstance(op, ArrayOp)
            and (result := self._symbolic(op, operands)) is not None
        ):
            exprs = np.array(np.frompyfunc(Expr.of, 1, 1)(result), object)
            exprs = np.broadcast_to(exprs, op.concrete_shape(self))
            is_constant = all(each.is_constant for each in exprs.flat)
            return self.concrete(exprs).astype(dtype) if is_constant else exprs
        arrays = [
            self.concrete(x).astype(working_dtype(array.dtype).numpy, copy=False)
            for x, array in zip(operands, op.inputs, strict=True)
        ]
        with np.errstate(all="ignore"):
            return np.asarray(op.evaluate_all(self, *arrays)[op.results.index(value)], dtype)

    def _symbolic(self, op: ArrayOp, operands: list[Known]) -> Any:
        """The result in terms of sizes, for the operations that can give one."""
        match op:
            case SizeOp():
                return op.value.data
            case ViewOp() | ConcatOp() | WhereOp():
                return op.evaluate(self, *operands)
            case GatherOp():
                return op.evaluate(self, operands[0], *map(self.concrete, operands[1:]))
            case ReduceOp() if op.kind.data in ("sum", "prod"):
                return getattr(np, op.kind.data)(operands[0], op.axes.data, keepdims=True)
            case ReduceOp() if op.kind.data in ("max", "min") and operands[0].size > 0:
                extreme = functools.partial(functools.reduce, self._rules()[f"{op.kind.data}imum"])
                return extreme(operands[0].flat) if op.array.size == 1 else None
            case CastOp() if op.array.dtype in (dtypes.I32, dtypes.I64):
                low, high = op.array.dtype.limits
                bounds = (at_least(n, 0) for x in operands[0].flat for n in (x - low, high - x))
                is_kept = op.array.dtype is dtypes.I64 or all(map(self._assume, bounds))
                return operands[0] if is_kept else None
            case ElementwiseOp() if rule := self._rules().get(op.row.name):
                each = np.frompyfunc(lambda *xs: rule(*map(Expr.of, xs)), len(operands), 1)
                return each(*(x.astype(object) for x in operands))
        return None

    def _rules(self) -> dict[str, Callable[..., Expr | int]]:
        facts, holds = self._trace.facts, self._decide

        def remainder(a: Expr, b: Expr) -> Expr | int:
            return facts.mod(a, b) if holds(equal(b, 0).negated()) else 0

        def fmod(a: Expr, b: Expr) -> Expr | int:
            divisor = b if holds(at_least(b, 0)) else -b
            return remainder(a, divisor) if holds(at_least(a, 0)) else -remainder(-a, divisor)

        return {
            "add": operator.add,
            "subtract": operator.sub,
            "multiply": operator.mul,
            "negative": operator.neg,
            "floor_divide": facts.floordiv,
            "remainder": remainder,
            "fmod": fmod,
            "maximum": facts.maximum,
            "minimum": facts.minimum,
            "abs": lambda a: facts.maximum(a, -a),
            "equal": lambda a, b: int(holds(equal(a, b))),
            "less": lambda a, b: int(holds(at_least(b, a + 1))),
            "less_equal": lambda a, b: int(holds(at_least(b, a))),
            "greater": lambda a, b: int(holds(at_least(a, b + 1))),
            "greater_equal": lambda a, b: int(holds(at_least(a, b))),
        }

    def _decide(self, condition: Condition) -> bool:
        if not self._may_guard and self._trace.facts.decide(condition) is None:
            raise _NeedsGuard
        return self._trace.decide(condition, "for shape arithmetic")

    def _assume(self, condition: Condition) -> bool:
        if self._may_guard:
            return self._trace.can_assume(condition, "for shape arithmetic")
        return self._decide(condition)

    def _value(self, size: Expr) -> int:
        if not size.is_constant and not self._may_guard:
            raise _NeedsGuard
        return fixed(size)

    def concrete(self, x: Known) -> Known:
        if x.dtype != object:
            return x
        # Wrapping around, as integer arithmetic in a kernel does.
        values = [self._value(size) % (1 << 64) for size in x.flat]
        return np.array(values, np.uint64).astype(np.int64).reshape(x.shape)
