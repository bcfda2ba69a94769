"""Resolves the `#if`s of a C template that ask about the target or the vector type."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache

_RELATIONS: dict[type[ast.cmpop], Callable[[int, int], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


@cache
def names(condition: str) -> frozenset[str]:
    return frozenset(re.findall(r"[A-Za-z_]\w*", condition))


def holds(condition: str, facts: Mapping[str, int]) -> bool | None:
    """The value of an `#if`, or None if it is for the C compiler to decide."""
    return bool(_value(_parse(condition), facts)) if names(condition) <= facts.keys() else None


@cache
def _parse(condition: str) -> ast.expr:
    """Python's `~` takes the place of C's `!`, since it binds as tightly."""
    python = re.sub(r"!(?!=)", "~", condition).replace("&&", " and ").replace("||", " or ")
    return ast.parse(python.strip(), mode="eval").body


def _value(node: ast.expr, facts: Mapping[str, int]) -> int:
    match node:
        case ast.Name(name):
            return facts[name]
        case ast.Constant(int(number)):
            return number
        case ast.UnaryOp(ast.Invert(), operand):
            return not _value(operand, facts)
        case ast.BoolOp(op, operands):
            return (all if isinstance(op, ast.And) else any)(_value(x, facts) for x in operands)
        case ast.Compare(left, [relation], [right]):
            return _RELATIONS[type(relation)](_value(left, facts), _value(right, facts))
    raise ValueError(f"a template's #if cannot hold {ast.unparse(node)}")


def resolve(text: str, facts: Mapping[str, int]) -> Iterator[str]:
    """The lines that remain."""
    # The state of each open `#if`: "kept" for the C compiler, or "waiting", "active" or "done".
    states: list[str] = []
    for line in text.split("\n"):
        directive, _, condition = line.partition(" ")
        if directive in ("#if", "#ifdef", "#ifndef"):
            value = holds(condition, facts) if directive == "#if" else None
            states.append("kept" if value is None else "active" if value else "waiting")
        elif directive in ("#elif", "#else") and states[-1] != "kept":
            value = directive == "#else" or holds(condition, facts)
            if value is None:
                raise ValueError(f"a template mixes two kinds of condition in one chain: {line}")
            states[-1] = "done" if states[-1] != "waiting" else "active" if value else "waiting"
        is_directive = directive.startswith(("#if", "#el", "#endif"))
        if {"kept", "active"}.issuperset(states) and (not is_directive or states[-1] == "kept"):
            yield line
        if directive == "#endif":
            states.pop()
