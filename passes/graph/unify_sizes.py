"""Gives equal sizes one spelling, which is what lets later passes share and merge loops."""

from collections.abc import Iterator
from dataclasses import dataclass

from opc.dialects.attributes import Conditions
from opc.dialects.expr import Condition, Expr, at_least
from opc.dialects.function import FuncOp, GuardOp
from opc.dialects.signature import Hints, fresh_name, unbound_names
from opc.passes.base import FunctionPass, map_expressions


@dataclass(frozen=True)
class UnifySizes(FunctionPass):
    """Solves guards such as `m == 2*h` for a name, and puts the solution in its place."""

    name = "unify-sizes"

    def run(self, func: FuncOp) -> None:
        _fold_pinned_integers(func)
        while solution := next(_solutions(func), None):
            _substitute(func, *solution)
        _drop_redundant_guards(func)


def _fold_pinned_integers(func: FuncOp) -> None:
    """An `int` parameter that a guard gives one value is that constant, except in the guard."""
    shaping = {name for p in func.parameters.data for size in p.array.shape for name in size.names}
    numbers = {p.symbol for p in func.parameters.data if p.weak} - shaping
    for guard in [op for op in func.block.ops if isinstance(op, GuardOp)]:
        pinned = {
            name: condition.right
            for condition in guard.that.data
            if condition.relation == "==" and condition.right.is_constant
            if (name := condition.left.name) and name in numbers
        }
        for op in [op for op in func.block.ops if op is not guard] if pinned else ():
            map_expressions(op, lambda expr, known=pinned: expr.substitute(known))  # type: ignore[misc]


def _solutions(func: FuncOp) -> Iterator[tuple[str, Expr]]:
    signs = func.signs()
    # Later names go first, so that a size keeps the name that it has on the first argument.
    sizes = [name for name, signed in reversed(func.names().items()) if not signed]
    for guard in func.guards():
        if guard.relation != "==" or guard.slack.names & signs.signed:
            continue
        for name in sizes:
            value = _solve(guard, name, func)
            if value is None or not signs.decide(at_least(value, 0)):
                continue
            # The guard lives on in the signature, so a call must still reveal every name.
            solution = {name: value}
            changed = func.parameters.map(lambda e, s=solution: e.substitute(s))  # type: ignore[misc]
            if not unbound_names(changed.data):
                yield name, value


def _solve(guard: Condition, name: str, func: FuncOp) -> Expr | None:
    if parts := guard.slack.linear_in(name):
        slope, rest = parts
        return -rest * slope if slope in (1, -1) else None
    for call in guard.slack.calls():
        if call.function == "floordiv" and call.args[0].name == name and call.args[1].is_constant:
            remainder = call.args[0] % call.args[1]
            if guard.slack in (remainder, -remainder):
                return call.args[1] * Expr.of(fresh_name(f"{name}_part", func.names()))
    return None


def _substitute(func: FuncOp, name: str, value: Expr) -> None:
    signs, hints = func.signs(), dict(func.hints.data if func.hints else ())
    if (hint := hints.pop(name, None)) is not None:
        for new in value.names - func.names().keys():
            hints[new] = hint // value.evaluate({new: 1})
    func.hints = Hints(tuple(hints.items())) if hints else None
    map_expressions(func, lambda expr: signs.simplify(expr.substitute({name: value})))


def _drop_redundant_guards(func: FuncOp) -> None:
    facts = func.signs()
    for op in list(func.block.ops):
        if isinstance(op, GuardOp):
            op.that = Conditions(tuple(c for c in op.that.data if not facts.decide(c)))
            if op.that.data:
                facts = facts.given(*op.that.data)
            else:
                func.block.erase_op(op)
