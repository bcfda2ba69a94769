"""Turns the bytecode of CPython 3.11 to 3.14 into one small instruction set.

No other file knows an opcode. Each instruction names a method of `Frame`, and its jumps and
handlers are positions in the list. Whatever may run a user's code is an `apply` of a function such
as `operator.add` or `getattr`.
"""

from __future__ import annotations

import dis
import operator
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from opc.runtime.errors import TraceError

VERSIONS = (3, 11), (3, 12), (3, 13), (3, 14)
_VERSION = sys.version_info[:2]


class _Null:
    def __repr__(self) -> str:
        return "NULL"


NULL = _Null()
"""An unbound variable, or the empty one of a call's two places for its function."""


class Handler(NamedTuple):
    target: int
    depth: int
    """Of the stack there, below the exception."""
    pushes_offset: bool


class Instruction(NamedTuple):
    op: str
    args: tuple[Any, ...]
    line: int
    handler: Handler | None
    span: object
    """Its place in the source, which the copies of a `finally` block share."""


@dataclass(frozen=True)
class Code:
    instructions: Sequence[Instruction]
    variables: Sequence[str]
    """The name of each slot: the locals, the cells, and then the closure's cells."""
    cleanups: frozenset[object]
    """The spans of what runs after an exception too: `finally` blocks, and the ends of `with`."""


class _Label(int):
    """An offset in the bytecode, until it becomes a position."""


_Piece = tuple[Any, ...]

_ARITHMETIC = dict(
    zip(
        ("+", "-", "*", "/", "//", "%", "**", "@", "<<", ">>", "&", "|", "^"),
        (
            *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
            *("lshift", "rshift", "and", "or", "xor"),
        ),
        strict=True,
    )
)
_OTHERS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge", "[]": "getitem"}
_IN_PLACE = {f"{symbol}=": f"i{name}" for symbol, name in _ARITHMETIC.items()}
_BINARY = {
    symbol: getattr(operator, f"__{name}__")
    for symbol, name in (_ARITHMETIC | _IN_PLACE | _OTHERS).items()
}
_CONVERSIONS = None, str, repr, ascii
_FUNCTION_PARTS = {16: "annotations", 8: "closure", 4: "annotations", 2: "keywords", 1: "defaults"}

_POP: _Piece = ("pop",)
_NOT: _Piece = ("apply", operator.not_, 1)
_PUSH_NULL: _Piece = ("constant", NULL)
_IS_NONE: list[_Piece] = [("constant", None), ("apply", operator.is_, 2)]

_FIXED: dict[str, list[_Piece]] = {
    **{name: [] for name in ("NOP", "RESUME", "PRECALL", "EXTENDED_ARG", "NOT_TAKEN")},
    # A call, or the making of a function or a frame, takes these in.
    **{name: [] for name in ("KW_NAMES", "SET_FUNCTION_ATTRIBUTE", "COPY_FREE_VARS")},
    "POP_TOP": [_POP],
    "POP_ITER": [_POP],
    "END_FOR": [_POP, _POP] if _VERSION == (3, 12) else [_POP],
    "END_SEND": [("swap", 2), _POP],
    "PUSH_NULL": [_PUSH_NULL],
    "RETURN_GENERATOR": [("constant", None)],
    "RETURN_VALUE": [("return_",)],
    "YIELD_VALUE": [("yield_",)],
    "CLEANUP_THROW": [("reraise", 0)],
    "UNARY_POSITIVE": [("apply", operator.pos, 1)],
    "UNARY_NEGATIVE": [("apply", operator.neg, 1)],
    "UNARY_INVERT": [("apply", operator.invert, 1)],
    "UNARY_NOT": [_NOT],
    "TO_BOOL": [("apply", operator.truth, 1)],
    "GET_ITER": [("apply", iter, 1)],
    "GET_YIELD_FROM_ITER": [("apply", iter, 1)],
    "GET_LEN": [("copy", 1), ("apply", len, 1)],
    "LIST_TO_TUPLE": [("apply", tuple, 1)],
    "BINARY_SUBSCR": [("apply", operator.getitem, 2)],
    "STORE_SUBSCR": [("sink", operator.setitem)],
    "DELETE_SUBSCR": [("apply", operator.delitem, 2), _POP],
    "BINARY_SLICE": [("build", "slice", 2), ("apply", operator.getitem, 2)],
    "STORE_SLICE": [("build", "slice", 2), ("sink", operator.setitem)],
    "FORMAT_SIMPLE": [("apply", format, 1)],
    "FORMAT_WITH_SPEC": [("apply", format, 2)],
    "LOAD_ASSERTION_ERROR": [("constant", AssertionError)],
    "LOAD_BUILD_CLASS": [("load_global", "__build_class__")],
    "LOAD_LOCALS": [("load_namespace",)],
    "SETUP_ANNOTATIONS": [("build", "dict", 0), ("store_name", "__annotations__")],
    "PUSH_EXC_INFO": [("enter_handler",)],
    "POP_EXCEPT": [("leave_handler",)],
    "CHECK_EXC_MATCH": [("match_exception",)],
    "WITH_EXCEPT_START": [("exit_with", 2 if _VERSION >= (3, 14) else 1)],
    "BEFORE_WITH": [
        *(("copy", 1), ("special", "__exit__"), ("swap", 2), ("special", "__enter__")),
        *(_PUSH_NULL, ("call", 0, ())),
    ],
    "MATCH_MAPPING": [("match_kind", 1 << 6)],  # These are the flags that such classes have.
    "MATCH_SEQUENCE": [("match_kind", 1 << 5)],
    "MATCH_KEYS": [("match_keys",)],
}

_BY_NUMBER = {
    **dict.fromkeys(["LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_CLOSURE"], "load"),
    "STORE_FAST": "store",
    "DELETE_FAST": "delete",
    "LOAD_FAST_AND_CLEAR": "take",
    "LOAD_DEREF": "load_cell",
    "STORE_DEREF": "store_cell",
    "DELETE_DEREF": "delete_cell",
    "MAKE_CELL": "make_cell",
    "COPY": "copy",
    "SWAP": "swap",
    "MATCH_CLASS": "match_class",
    "RAISE_VARARGS": "raise_",
    "RERAISE": "reraise",
    "UNPACK_SEQUENCE": "unpack",
}
_BY_VALUE = {
    "LOAD_CONST": "constant",
    "LOAD_SMALL_INT": "constant",
    "STORE_GLOBAL": "store_global",
    "DELETE_GLOBAL": "delete_global",
    "LOAD_NAME": "load_name",
    "STORE_NAME": "store_name",
    "DELETE_NAME": "delete_name",
    "IMPORT_NAME": "import_",
    "IMPORT_FROM": "import_from",
}
_ADDITIONS = {
    "LIST_APPEND": (list.append, 1),
    "LIST_EXTEND": (list.extend, 1),
    "SET_ADD": (set.add, 1),
    "SET_UPDATE": (set.update, 1),
    "MAP_ADD": (operator.setitem, 2),
    "DICT_UPDATE": (dict.update, 1),
}


def _pieces(listing: Sequence[dis.Instruction], at: int, code: CodeType) -> list[_Piece]:
    name, value, number = listing[at].opname, listing[at].argval, listing[at].arg or 0
    if name in _FIXED:
        return _FIXED[name]
    if name in _BY_NUMBER or name in _BY_VALUE:
        return [(_BY_NUMBER[name], number) if name in _BY_NUMBER else (_BY_VALUE[name], value)]
    if name in _ADDITIONS:
        return [("add", *_ADDITIONS[name], number)]
    if "JUMP" in name:
        return _jump(name, _Label(value))
    if name.count("_FAST") == 2:
        first, second = ("load" if word == "LOAD" else "store" for word in _verbs(name))
        return [(first, number >> 4), (second, number & 15)]
    attribute: list[_Piece] = [("constant", value), ("apply", getattr, 2)]
    match name:
        case "RETURN_CONST":
            return [("constant", value), ("return_",)]
        case "LOAD_COMMON_CONSTANT":
            return [("constant", (AssertionError, NotImplementedError, tuple, all, any)[number])]
        case "LOAD_GLOBAL":
            pieces = [("load_global", value), *[_PUSH_NULL] * (number & 1)]
            return pieces if _VERSION >= (3, 13) else pieces[::-1]
        case "LOAD_ATTR":
            return [*attribute, *[_PUSH_NULL] * (number & 1 if _VERSION >= (3, 12) else 0)]
        case "LOAD_METHOD":
            return [*attribute, _PUSH_NULL]
        case "LOAD_SUPER_ATTR":
            made = [("apply", super, 2), ("swap", 2), _POP]
            return [*made, *attribute, *[_PUSH_NULL] * (number & 1)]
        case "LOAD_SPECIAL" if number < 2:
            return [("special", ("__enter__", "__exit__")[number]), _PUSH_NULL]
        case "LOAD_CLASSDEREF":
            return [("load_name", value, number)]
        case "LOAD_FROM_DICT_OR_DEREF":
            return [_POP, ("load_name", value, number)]
        case "STORE_ATTR":
            return [("constant", value), ("sink", setattr)]
        case "DELETE_ATTR":
            return [("constant", value), ("apply", delattr, 2), _POP]
        case "BINARY_OP":
            return [("apply", _BINARY[listing[at].argrepr], 2)]
        case "COMPARE_OP":
            is_test = _VERSION >= (3, 13) and number & 16
            return [("apply", _BINARY[value], 2), *(_FIXED["TO_BOOL"] if is_test else ())]
        case "IS_OP":
            return [("apply", operator.is_, 2), *[_NOT] * number]
        case "CONTAINS_OP":
            return [("swap", 2), ("apply", operator.contains, 2), *[_NOT] * number]
        case "BUILD_TUPLE" | "BUILD_LIST" | "BUILD_SET" | "BUILD_SLICE" | "BUILD_STRING":
            return [("build", name.removeprefix("BUILD_").lower(), number)]
        case "BUILD_MAP":
            return [("build", "dict", 2 * number)]
        case "BUILD_CONST_KEY_MAP":
            return [("build", "keyed", number + 1)]
        case "DICT_MERGE":
            return [("merge", number)]
        case "UNPACK_EX":
            return [("unpack", number & 255, number >> 8)]
        case "CONVERT_VALUE":
            return [("apply", _CONVERSIONS[number], 1)]
        case "FORMAT_VALUE":
            converted = [("apply", _CONVERSIONS[number & 3], 1)] if number & 3 else []
            if number & 4:
                return [("swap", 2), *converted, ("swap", 2), ("apply", format, 2)]
            return [*converted, ("apply", format, 1)]
        case "FOR_ITER":
            return [("next_", _Label(value), _VERSION >= (3, 12))]
        case "SEND":
            return [("delegate", _Label(value), _VERSION >= (3, 12))]
        case "CALL":
            return [("call", number, _keywords(listing, at, code))]
        case "CALL_KW":
            return [("call", number, None)]
        case "CALL_FUNCTION_EX":
            return [("call_unpacked", _VERSION >= (3, 14) or bool(number & 1))]
        case "MAKE_FUNCTION":
            return [("make_function", tuple(_function_parts(listing, at)))]
        case "CALL_INTRINSIC_1" if number in (3, 5, 6):
            # The real generator around an interpreted one turns its StopIteration into an error.
            return {3: [], 5: _FIXED["UNARY_POSITIVE"], 6: _FIXED["LIST_TO_TUPLE"]}[number]
    return [("refuse", name)]


def _verbs(name: str) -> list[str]:
    return [word for word in name.split("_") if word in ("LOAD", "STORE")]


def _jump(name: str, target: _Label) -> list[_Piece]:
    if name.endswith("_OR_POP"):
        return [("copy", 1), ("branch", target, "TRUE" in name), _POP]
    if name.endswith("_NONE"):
        return [*_IS_NONE, ("branch", target, "NOT" not in name)]
    return [("branch", target, "TRUE" in name) if "_IF_" in name else ("jump", target)]


def _keywords(listing: Sequence[dis.Instruction], at: int, code: CodeType) -> tuple[str, ...]:
    while listing[at := at - 1].opname in ("PRECALL", "EXTENDED_ARG"):
        pass
    return code.co_consts[listing[at].arg or 0] if listing[at].opname == "KW_NAMES" else ()


def _function_parts(listing: Sequence[dis.Instruction], at: int) -> Iterator[str]:
    """What lies under a function's code on the stack, from the top down."""
    flags = listing[at].arg or 0
    yield from (part for flag, part in _FUNCTION_PARTS.items() if flags & flag)
    while listing[at := at + 1].opname == "SET_FUNCTION_ATTRIBUTE":
        yield _FUNCTION_PARTS[listing[at].arg or 0]


def decode(code: CodeType) -> Code:
    if _VERSION not in VERSIONS:
        known = " to ".join("{}.{}".format(*version) for version in (VERSIONS[0], VERSIONS[-1]))
        raise TraceError(
            f"opc follows the bytecode of Python {known}, and this is Python "
            f"{_VERSION[0]}.{_VERSION[1]}; use one of those, or a later opc"
        )
    bytecode = dis.Bytecode(code)
    listing, positions = list(bytecode), dict[int, int]()
    pieces: list[tuple[dis.Instruction, _Piece]] = []
    for at, original in enumerate(listing):
        positions[original.offset] = len(pieces)
        pieces += ((original, piece) for piece in _pieces(listing, at, code))
    handlers = {
        offset: Handler(positions[entry.target], entry.depth, entry.lasti)
        for entry in vars(bytecode)["exception_entries"]
        for offset in range(entry.start, entry.end, 2)
    }
    instructions, line = [], code.co_firstlineno
    for original, (op, *args) in pieces:
        line = (original.positions and original.positions.lineno) or line
        given = tuple(positions[x] if type(x) is _Label else x for x in args)
        handler = handlers.get(original.offset)
        instructions.append(Instruction(op, given, line, handler, original.positions))
    cells = [name for name in code.co_cellvars if name not in code.co_varnames]
    variables = (*code.co_varnames, *cells, *code.co_freevars)
    return Code(instructions, variables, _cleanups(instructions) if handlers else frozenset())


def successors(instructions: Sequence[Instruction], at: int) -> list[int]:
    """Where control may go from a position, if nothing is raised."""
    op, args = instructions[at][:2]
    jumps = [args[0]] if op in ("jump", "branch", "next_", "delegate") else []
    return jumps + [at + 1] * (op not in ("jump", "delegate", "return_", "raise_", "reraise"))


def ordinary(instructions: Sequence[Instruction]) -> set[int]:
    """The positions that are reached if nothing is raised."""
    found, pending = set[int](), [0]
    while pending:
        if (at := pending.pop()) not in found and at < len(instructions):
            found.add(at)
            pending += successors(instructions, at)
    return found


def _cleanups(instructions: Sequence[Instruction]) -> frozenset[object]:
    usual = ordinary(instructions)
    return frozenset(x.span for at, x in enumerate(instructions) if at not in usual)
