"""How much of a drawn function counts, and what it has in it.

A line counts if it ran and is live: what it assigns may reach a result, an argument or the state.
"""

import ast
import contextlib
import math
import re
import sys

import numpy as np

from fuzz.programs import cast

_FEATURES = {
    "for": r"^ *for ",
    "while": r"^ *while ",
    "branch": r"^ *if ",
    "break or continue": r"^ *(break|continue)",
    "early return": r"^ {8,}return",
    "helper": r"helper\d|first_above|relax|\.record",
    "update in place": r"\] [-+^|*]?= |out=|\.fill|copyto",
    "state": r"self\.|bias|steps",
    "list": r"\.append",
    "generator": r"\.rng\.",
    "sort": r"sort\(|median|unique",
    "search": r"searchsorted|argm..\(|isin",
    "shape from values": r"\bg\b|nonzero|argwhere|unique|\[(ok|mask|seen|\(.*>.*\))\]",
    "scatter": r"\.at\(|\[at[],].* \+?= |bincount|histogram",
    "scan": r"cumsum|accumulate",
    "complex": r"wave|1j",
    "FFT": r"fft|circular",
    "linear algebra": r"linalg\.(?!norm)|round_trip",
    "matmul": r" @ |np\.dot",
    "integers": r"image|codes?\b|tally|integer\b",
    "bools": r"\b(ok|mask|seen)\b",
    "bounded error": r"near\(",
}


class Executed(set):
    """The numbers of a file's lines that have run."""

    def __init__(self, filename):
        super().__init__()
        self._filename = filename

    @contextlib.contextmanager
    def recording(self):
        def on_line(frame, *_):
            self.add(frame.f_lineno)
            return on_line

        before = sys.gettrace()
        sys.settrace(
            lambda frame, *_: on_line if frame.f_code.co_filename == self._filename else None
        )
        try:
            yield
        finally:
            sys.settrace(before)


def _names(*nodes):
    return {x.id for node in nodes for x in ast.walk(node) if isinstance(x, ast.Name)}


_OUTSIDE = frozenset({*cast.PARAMETERS, "bias", "steps"})


def live_lines(source):
    """It errs on the low side: a write through another name for an array counts only if read."""
    lines = set()

    def block(body, after, exits):
        """The names that are live before it. `exits` has those that are after a jump."""
        for node in reversed(body):
            after = statement(node, after, exits)
        return after

    def statement(node, after, exits):
        match node:
            case ast.FunctionDef():
                shared = _names(node) if node.col_offset else {x.arg for x in node.args.args}
                block(node.body, set(), {ast.Return: shared & after if node.col_offset else set()})
                return after | shared
            case ast.If() | ast.For() | ast.While():
                return compound(node, after, exits)
            case ast.Break() | ast.Continue() | ast.Return() | ast.Raise():
                lines.add(node.lineno)
                return exits.get(type(node), set()) | _names(node)
            case ast.Assign(targets=[ast.Name(id=name)]):
                is_live = name in after or name in ("bias", "steps") or "helper" in ast.dump(node)
                after, read = after - {name}, _names(node.value)
            case ast.Assign(targets=[target]) | ast.AugAssign(target=target):
                is_live, read = _bases(target) & (after | _OUTSIDE), _names(node)
            case _:
                is_live, read = _names(node) & (after | _OUTSIDE) - {"np", "n", "m"}, _names(node)
        if not is_live:
            return after
        lines.add(node.lineno)
        return after | read

    def compound(node, after, exits):
        head = _names(node.iter if isinstance(node, ast.For) else node.test)
        before, known = block(node.orelse, after, exits) | head, None
        while before != known:
            known, is_loop = before, not isinstance(node, ast.If)
            jumps = exits | {ast.Break: after, ast.Continue: known} if is_loop else exits
            before = known | block(node.body, known if is_loop else after, jumps)
        if not lines.intersection(range(node.lineno + 1, node.end_lineno + 1)):
            return after
        lines.add(node.lineno)
        return before

    for function in ast.parse(source).body:
        statement(function, set(), {})
    return lines


def _bases(target):
    if isinstance(target, ast.Tuple):
        return {name for item in target.elts for name in _bases(item)}
    while not isinstance(target, ast.Name):
        target = target.func if isinstance(target, ast.Call) else target.value
    return {target.id}


def binds_on_some_paths(source):
    """Whether a loop, a branch or an early return decides which array a variable is."""
    arrays = "|".join(
        re.escape(x.name) for x in (*cast.ARGUMENTS, *cast.LOCALS, *cast.STATE) if x.extents
    )
    return bool(re.search(rf"^ {{8,}}(({arrays}|e\d+)( =|,) |return)", source, re.MULTILINE))


def of_lines(source, numbers):
    text = "\n".join(x for k, x in enumerate(source.splitlines(), 1) if k in numbers)
    return {name for name, pattern in _FEATURES.items() if re.search(pattern, text, re.MULTILINE)}


def of_call(size, arguments, expected):
    arrays = [x for x in arguments.values() if isinstance(x, np.ndarray)]
    has = {
        "large sizes" if math.prod(size[:2]) > 4000 else "small sizes": True,
        "Fortran order": any(x.flags.fnc for x in arrays),
        "strided": not all(x.flags.forc for x in arrays),
        "exception": isinstance(expected, Exception),
    }
    return {name for name in has if has[name]}


def of_programs(programs):
    has_loop = any(re.search(r"graph\.(for|while)", program.ir()) for program in programs)
    return {*["a compiled loop"] * has_loop, *["several compilations"] * (len(programs) > 1)}
