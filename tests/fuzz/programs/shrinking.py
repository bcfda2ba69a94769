"""Cuts a function down, one piece of its syntax tree at a time, for as long as it still fails."""

import ast
import itertools


def shrink(case, fails, attempts):
    """The smallest variant that `fails`, of at most that many that are tried."""
    tried, before = {case}, None
    while case != before:
        before = case
        for edits in _sizes, _halves, _statements, _expressions:
            # After a success, the edit with the same number is the next that has not been tried.
            number = 0
            while smaller := next(itertools.islice(edits(case), number, None), None):
                if smaller not in tried and len(tried) <= attempts and _is_valid(smaller.source):
                    tried.add(smaller)
                    if fails(smaller):
                        case = smaller
                        continue
                number += 1
    return case


def _is_valid(source):
    try:
        compile(source, "<shrunk>", "exec")
    except SyntaxError:  # Such as a `break` that has lost its loop.
        return False
    return True


def _sizes(case):
    if len(case.sizes) > 1:
        yield from (case._replace(sizes=(size,)) for size in case.sizes)
    elif max(case.sizes[0]) > 11:
        yield case._replace(sizes=((10, 9, 11),))


def _edited(case, tree, node, field, value):
    old = getattr(node, field)
    setattr(node, field, value)
    source = ast.unparse(tree) + "\n"
    setattr(node, field, old)
    return case._replace(source=_without_unbound_results(source))


def _without_unbound_results(source):
    tree = ast.parse(source)
    names = (x for x in ast.walk(tree) if isinstance(x, ast.Name))
    bound = {x.id for x in names if isinstance(x.ctx, ast.Store)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Dict):
            pairs = [x for x in zip(node.keys, node.values, strict=True) if x[0].value in bound]
            node.keys, node.values = [key for key, _ in pairs], [value for _, value in pairs]
    return ast.unparse(tree) + "\n"


def _halves(case):
    """Long runs of the function's statements are left out, and then shorter ones."""
    tree = ast.parse(case.source)
    *body, last = (function := tree.body[-1]).body
    for length in (8, 4, 2):
        for end in range(len(body), length - 1, -length):
            yield _edited(case, tree, function, "body", [*body[: end - length], *body[end:], last])


def _statements(case):
    """Each is left out, or gives way to one of its bodies. The outermost go first."""
    tree = ast.parse(case.source)
    for node, field in itertools.product(ast.walk(tree), ["body", "orelse"]):
        if not isinstance(node, ast.stmt | ast.Module):
            continue
        block = getattr(node, field, [])
        last = len(block) - isinstance(node, ast.FunctionDef | ast.Module)  # Its end stays.
        for k, statement in reversed(list(enumerate(block[:last]))):
            inner = (getattr(statement, name, None) for name in ("body", "orelse"))
            for instead in [[], *filter(None, inner)]:
                rest = [*block[:k], *instead, *block[k + 1 :]] or [ast.Pass()] * (field == "body")
                yield _edited(case, tree, node, field, rest)


def _simpler(value):
    match value:
        case ast.BinOp(left=left, right=right) | ast.IfExp(body=left, orelse=right):
            return [left, right]
        case ast.Call(func=ast.Name(id="near" | "whole" | "gaussian" | "real")):
            return []
        case ast.BoolOp(values=parts) | ast.Call(args=parts):
            return parts[:2]
        case ast.UnaryOp(operand=operand):
            return [operand]
        case ast.Dict(keys=keys, values=values) if keys:
            return [ast.Dict([], []), *map(_alone, keys, values)][: None if keys[1:] else 1]
    return []


def _alone(key, value):
    return ast.Dict([key], [value])


def _expressions(case):
    """Each gives way to one of its operands."""
    tree = ast.parse(case.source)
    bounded = (x for x in ast.walk(tree) if getattr(getattr(x, "func", 0), "id", 0) == "near")
    fixed = {node for call in bounded for node in ast.walk(call)}
    for node in itertools.filterfalse(fixed.__contains__, ast.walk(tree)):
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                for k, item in enumerate(value):
                    for part in _simpler(item):
                        yield _edited(case, tree, node, field, [*value[:k], part, *value[k + 1 :]])
            else:
                yield from (_edited(case, tree, node, field, part) for part in _simpler(value))
