"""The state of one trace: where operations go, and what has been assumed about the sizes.

Each decision that depends on a run-time size or number leaves a guard, which later calls must pass.
Names that loops and data define are **inner**: no guard can use them, so they are checked in place.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, SSAValue

from opc.compiler.frontends.python.constants import Constants, TraceConstants
from opc.compiler.frontends.python.locations import user_location
from opc.compiler.frontends.python.scopes import Scope, Seal, Source, Test, lowest
from opc.dialects import control
from opc.dialects.attributes import Array, ArrayType
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import ZERO, Condition, Expr, apply, at_least
from opc.dialects.facts import Facts
from opc.dialects.function import DEFAULT_HINT, FuncOp, GuardOp, GuardScalarOp, ReturnOp, YieldOp
from opc.dialects.signature import Hints, Parameter, Parameters, fresh_name
from opc.runtime.errors import Error, ShapeError, TraceError

if TYPE_CHECKING:
    from opc.compiler.frontends.python.interpreter.session import Session
    from opc.compiler.frontends.python.memory import Contents, Place, Stored
    from opc.compiler.frontends.python.operations.masks import Masked

_state = threading.local()


@dataclass(frozen=True)
class Input:
    """One value that is passed at run time."""

    parameter: Parameter
    examples: Mapping[str, int] = field(default_factory=dict)
    """The values of its names in the call being traced."""
    hints: Mapping[str, int] = field(default_factory=dict)
    number: Any = None
    """The value of a weak float or complex in that call."""
    is_scalar: bool = False
    """It is a NumPy scalar there, which `+=` replaces and does not update."""


class Guess(NamedTuple):
    """What to take for a comparison that a spec leaves open."""

    outcome: bool
    why: str


class Trace:
    def __init__(
        self,
        title: str,
        inputs: Sequence[Input],
        constants: Constants,
        tracer: type[Stored],
        apply_ufunc: Callable[..., Any],
    ) -> None:
        self.func = FuncOp.declare(title, [given.parameter for given in inputs])
        self.func.block.add_op(ReturnOp.make())
        self.inputs = list(inputs)
        self._tracer = tracer
        self.apply_ufunc = apply_ufunc
        """Traces a ufunc. Numbers need it too, and `dispatch/` is built on them."""
        self.builder = Builder(self.func.block, before=self.func.returns)
        self.constants = TraceConstants(constants)
        self.functions: dict[str, Callable[..., object]] = {}
        """Those from `opc.external`, by their names in the graph."""
        self.session: Session | None = None
        self.inlined_passes: list[tuple[str, object]] = []
        """Each pass of a jitted function that was inlined, after that function's name."""
        self.wanted: Sequence[Source] = ()
        """The values and names for lack of whose contents the last operation was refused."""
        self.assumptions: list[GuardOp | GuardScalarOp] = []
        self.examples = {name: n for given in inputs for name, n in given.examples.items()}
        """The value that each name has in the call being traced. A spec's names have none."""
        self.declare()
        self._likely = self.func.likely_values() | self.examples
        self._learnt: list[Condition | frozenset[str]] = []
        """Each guard, and the signed names of each later input. They hold in every scope."""
        self.top = self.scope = Scope(self.func.block, self.func.signs())
        self._scopes: dict[Block, Scope] = {}
        self.inner: dict[str, Sequence[Source]] = {}
        """Each inner name, with the values and names that it depends on."""
        self.sources: dict[Source, Sequence[Source]] = {}
        """What a value depends on, where its operands do not show it: `zeros_like`, or a loop."""
        self.lengths: dict[str, SSAValue] = {}
        """The inner names that are lengths of results, such as of `x[mask]`, with their values."""
        self.magnitudes: dict[str, int] = {}
        """A bound on each inner name that is a Python integer, which the facts do not know."""
        self.selections: dict[SSAValue, Masked] = {}
        """What each `x[mask]` was read from."""
        self.binds_data = False
        """Whether an array's element may be a size outside a body too."""
        self.may_overflow: list[SSAValue] = []
        """The Python integers in loops that could well need more than 64 bits."""
        self.blamed: Hashable = None
        """The loop or branch that left the alias for which the last operation was refused."""
        self.overwritten: dict[Place, Contents] = {}
        """What each array that a body has written held before."""
        self.seal: Seal | None = None
        self.guess: Guess | None = None
        """For the comparison that is being made, if the function needs one of its outcomes."""

    def tracer(self, value: Value | Place) -> Stored:
        """A new `Tracer`, for the modules that its own methods are built on."""
        return self._tracer(self, value)

    @property
    def facts(self) -> Facts:
        return self.facts_in(self.scope)

    def facts_in(self, scope: Scope) -> Facts:
        for item in self._learnt[scope.learnt :]:
            facts = scope.facts
            if isinstance(item, Condition):
                scope.facts = facts.given(item)
            else:
                scope.facts = Facts(facts.signed | item, facts.known, facts.extents)
        scope.learnt = len(self._learnt)
        return scope.facts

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
            self._learnt.append(frozenset(signed))
        return Value(self.builder, argument)

    def declare(self) -> None:
        """Brings the function's signature up to date with the inputs."""
        self.func.parameters = Parameters(tuple(given.parameter for given in self.inputs))
        if hints := tuple(hint for given in self.inputs for hint in given.hints.items()):
            self.func.hints = Hints(hints)

    # Bodies

    @property
    def is_in_body(self) -> bool:
        return self.scope is not self.top

    def enter(self, scope: Scope) -> None:
        """Operations go there from now on."""
        self.scope, self.builder.block = scope, scope.block
        self.builder.before = self.func.returns if scope is self.top else None

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        outer = self.scope, self.builder.block, self.builder.before
        self.enter(scope)
        try:
            yield scope
        finally:
            self.scope, self.builder.block, self.builder.before = outer

    def _new_scope(self, block: Block, facts: Facts) -> Scope:
        self._scopes[block] = scope = Scope(block, facts, self.scope, len(self._learnt))
        return scope

    def loop_body(self, index: str, limit: Expr | None, carried: Iterable[Array] = ()) -> Scope:
        """For `control.make_loop`. `index` is a new name."""
        facts = self.facts if limit is None else self.facts.inside({index: limit})
        scope = self._new_scope(control.new_body(carried), facts)
        scope.index, scope.names = index, {index}
        return scope

    def branch_bodies(self, test: Test) -> tuple[Scope, Scope]:
        """For `control.make_if`."""
        holds = () if isinstance(test, SSAValue) else test
        fails = [holds[0].negated()] if len(holds) == 1 else []
        yes, no = (self._new_scope(Block(), self.facts.given(*x)) for x in (holds, fails))
        yes.test = no.test = test
        return yes, no

    def either(self, test: Test, yes: Callable[[], Value], no: Callable[[], Value]) -> Value:
        """A branch, each of whose arms makes one value."""
        arms = self.branch_bodies(test)
        for arm, make in zip(arms, (yes, no), strict=True):
            with self.inside(arm):
                self.builder.insert(YieldOp.make([make().ssa]))
        op = control.make_if(test, arms[0].block, arms[1].block, at=self._location())
        self.builder.insert(op)
        return Value(self.builder, op.chosen[0])

    def continuation(self, finished: Scope) -> Scope:
        """The builder's block, as one that sees all that a finished scope did."""
        scope = Scope(self.builder.block, self.facts_in(finished), finished, len(self._learnt))
        self._scopes[scope.block] = scope
        return scope

    def drop_unused_bodies(self) -> None:
        """One that was traced again would still count among the users of the values around it."""
        for block in [block for block in self._scopes if block.parent is None]:
            block.drop_all_references()

    def new_name(
        self, hint: str, extent: Expr | None = None, sources: Iterable[SSAValue] = ()
    ) -> str:
        """An inner name, for a number that is below `extent`."""
        number, base = len(self.inner), fresh_name(hint, ())
        while (name := f"{base}_{number}") in self._likely:
            number += 1
        self.inner[name] = [*sources, *(extent or ZERO).names]
        is_open = extent is None or extent.offset >= control.UNBOUNDED
        self._likely[name] = DEFAULT_HINT if is_open else max(self.likely(extent or ZERO) // 2, 0)
        return name

    def define_count(self, name: str, limit: Expr | None) -> Expr:
        """For the `counted` of the loop that has just been inserted."""
        facts = self.facts
        extents = {} if limit is None else {name: apply("max", limit, ZERO) + 1}
        self.scope.facts = Facts(facts.signed, facts.known, facts.extents | extents)
        self.scope.names.add(name)
        return Expr.of(name)

    def bind(self, value: Value, clamp: Expr | None = None) -> Expr:
        """An `i64[]` as a size: as it is, or the nearest number from 0 to `clamp`."""
        return self.scope.remember((value.ssa, clamp), lambda: self._bind(value, clamp))

    def _bind(self, value: Value, clamp: Expr | None) -> Expr:
        name = self.new_name("k", clamp and clamp + 1, [value.ssa])
        op = control.BindOp.make([value.ssa], at=self._location(), named=name, clamp=clamp)
        self.builder.insert(op)
        self.scope.facts = op.facts_after(self.facts)
        self.scope.names.add(name)
        return Expr.of(name)

    def length_from(self, count: Value, most: Expr | None) -> Expr:
        """An `i64[]` as the length of a result. One below 0 counts as 0."""
        if self.session:
            self.session.keep_shapes_static(count.ssa)
        length = self.bind(count, Expr.of(control.UNBOUNDED) if most is None else most)
        self.lengths[str(length)] = count.ssa
        return length

    def _location(self) -> LocationAttr | None:
        """An imported model has no line, but has its node."""
        return user_location() or self.builder.location

    def varies(self, *exprs: Expr) -> bool:
        """Whether any of them has an inner name."""
        return any(not self.inner.keys().isdisjoint(expr.names) for expr in exprs)

    def depends_on_values(self, size: Expr) -> bool:
        return not self.lengths.keys().isdisjoint(size.names)

    def sees(self, *things: SSAValue | Expr, scope: Scope | None = None) -> bool:
        """Whether a scope, by default the present one, may use these."""
        if scope is None and (not self._scopes or self.builder.block is not self.scope.block):
            return True
        chain = list((scope or self.scope).chain())
        for thing in things:
            if isinstance(thing, Expr):
                inner = (name for name in thing.names if name in self.inner)
                if not all(any(name in x.names for x in chain) for name in inner):
                    return False
            else:
                block = thing.owner if isinstance(thing.owner, Block) else thing.owner.parent
                if block in self._scopes and self._scopes[block] not in chain:
                    return False
        return True

    def clamped(self, size: Expr, scope: Scope | None = None) -> Expr:
        """A size that holds on the present path, as one that is not negative on the others.

        Those are the paths through `scope`, or by default through all that can name the size.
        """
        seeing = (x for x in reversed(list(self.scope.chain())) if self.sees(size, scope=x))
        return self.facts_in(scope or next(seeing, self.scope)).maximum(size, 0)

    def absorb(self, arm: Scope) -> None:
        """For the arm of the branch that has just been inserted, if its other arm raises."""
        outer, before = self.scope, self.builder.before
        ops = list(arm.block.ops)
        for op in ops:
            arm.block.detach_op(op)
        outer.block.insert_ops_before(ops, before) if before else outer.block.add_ops(ops)
        outer.facts, outer.learnt = arm.facts, arm.learnt
        outer.names |= arm.names
        outer.made |= arm.made
        outer.masks += arm.masks
        del self._scopes[arm.block]
        for scope in self._scopes.values():
            scope.parent = outer if scope.parent is arm else scope.parent

    def fail(
        self, test: Test, error: type[Exception], message: str | None, at: LocationAttr | None
    ) -> None:
        """The program raises here, where the test has led it."""
        updated = self.session.may_fail(error, test) if self.session else {}
        values, positions = list(updated.values()), tuple(updated) or None
        self.builder.insert(
            control.RaiseOp.make(
                values, at=at, updates=positions, error=error.__name__, message=message
            )
        )

    def check(self, test: Test, error: type[Exception], message: str) -> None:
        """The program raises here unless the test holds."""
        if self.session:
            self.session.failures.interrupt(test, error, message)
        at = self._location()
        with self.inside(self._new_scope(Block(), self.facts)) as failing:
            self.fail(test, error, message, at)
            self.builder.insert(YieldOp.make())
        op = control.make_if(test, Block([YieldOp.make()]), failing.block, at=at)
        self.builder.insert(op)
        self.scope.facts = op.facts_after(self.facts)

    # Decisions

    def assume(self, guard: GuardOp | GuardScalarOp) -> None:
        with self.inside(self.top):
            self.builder.insert(guard)
        self.assumptions.append(guard)

    def example(self, expr: Expr) -> int | None:
        return expr.evaluate(self.examples) if expr.names <= self.examples.keys() else None

    def likely(self, expr: Expr) -> int:
        """A value to plan for. Nothing may depend on it but speed."""
        return expr.evaluate(self._likely)

    def show(self, shape: Sequence[Expr]) -> str:
        """A shape as the user knows it, with `?` for a size that only the program has."""
        known = (size if (n := self.example(size)) is None else Expr.of(n) for size in shape)
        sizes = ["?" if self.varies(size) else str(size) for size in known]
        return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"

    def _guard(self, condition: Condition, why: str) -> None:
        if self.varies(condition.left, condition.right):  # They cancel.
            condition = Condition(condition.slack, condition.relation, ZERO)
        self.assume(GuardOp.make(at=user_location(), that=(condition,), why=why))
        self._learnt.append(condition)

    def promise(self, condition: Condition, why: str) -> bool:
        """Whether it is sure to hold, by the facts or by a guard that covers every iteration."""
        if (known := self.facts.decide(condition)) is not None or self.is_snapshot:
            return bool(known)
        sides = [condition.slack, *[-condition.slack] * (condition.relation == "==")]
        bounds = [lowest(side, self.facts, self.inner) for side in sides]
        wanted = [at_least(x, 0) for x in bounds if x is not None and self.example(x) is not None]
        if len(wanted) < len(bounds) or not all(x.holds(self.examples) for x in wanted):
            return False
        for each in wanted if self.varies(condition.slack) else [condition]:
            if not self.facts_in(self.top).decide(each):
                self._guard(each, why)
        self.scope.facts = self.facts.given(condition)
        return True

    def settle(self, condition: Condition, why: str) -> bool | None:
        """As `decide`, or None if it may differ from one iteration or one datum to the next."""
        if not self.varies(condition.slack):
            return self.decide(condition, why)
        if self.promise(condition, why):
            return True
        return False if self.promise(condition.negated(), why) else None

    def foresee(self, condition: Condition, why: str) -> bool | None:
        """As `settle`, for code that can do without: a Program is then left to take both cases."""
        return self.facts.decide(condition) if self.is_snapshot else self.settle(condition, why)

    def decide(self, condition: Condition, why: str = "for a branch") -> bool:
        """Whether the condition holds for this call. The program is then only for calls like it."""
        if (known := self.facts.decide(condition)) is not None:
            return known
        if self.varies(condition.slack):
            known = self.settle(condition, why)
            return self.needs(*condition.slack.names) if known is None else known
        outcome = condition.holds(self._likely)
        if self.guess and self.example(condition.slack) is None:
            outcome, why = self.guess
        self._guard(condition if outcome else condition.negated(), why)
        return outcome

    def can_assume(
        self, condition: Condition, why: str, error: type[Error] = ShapeError, problem: str = ""
    ) -> bool:
        """As `decide`, except that what is left open is taken to hold, and else is the `error`.

        A failure is guarded too, since the trace may go on: a caller may catch the error.
        """
        if (known := self.facts.decide(condition)) is not None:
            return known
        if self.varies(condition.slack) or (self.is_in_body and self.is_snapshot):
            if not self.promise(condition, why):
                self.check([condition], error, problem or f"the sizes do not fit {why}")
            return True
        outcome = self.example(condition.slack) is None or condition.holds(self.examples)
        self._guard(condition if outcome else condition.negated(), why)
        return outcome

    def require(
        self, condition: Condition, operation: str, problem: str, error: type[Error] = ShapeError
    ) -> None:
        if not self.can_assume(condition, f"for {operation}", error, f"{operation}: {problem}"):
            raise error(f"{operation}: {problem}")

    def needs(self, *sources: Source) -> NoReturn:
        self.wanted = [x for x in sources if not isinstance(x, str) or x in self.inner]
        raise TraceError(
            "Python needs the value of a number that depends on a loop or on an array's values, "
            "and so is known only when the program runs; use it in arithmetic, as a bound, or as "
            "an index of an array"
        )

    def prefer_constant(self, expr: Expr) -> None:
        """Guards the integer arguments in a size, as sizes are: until they have changed."""
        numbers = {name for name, is_signed in self.func.names().items() if is_signed}
        if self.session is None or self.is_snapshot or not expr.names <= numbers:
            return
        for name in sorted(expr.names & self.examples.keys()):
            if not self.session.parameters.history.varying(("int", name), [self.examples[name]]):
                self.specialise(Expr.of(name))

    def specialise(self, expr: Expr) -> int:
        """The expression's value. The program is then only for calls in which it has that value."""
        if expr.is_constant:
            return expr.offset
        if self.varies(expr):
            self.needs(*expr.names)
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
