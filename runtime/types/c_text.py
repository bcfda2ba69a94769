"""Keeps a user's names, bodies and comment text from affecting the generated C around them."""

import re
from itertools import accumulate

from opc.runtime.errors import DTypeError, TraceError

_KEYWORDS = """
    alignas alignof asm auto bool break case char const constexpr continue default do double else
    enum extern false float for goto if inline int long nullptr register restrict return short
    signed sizeof static static_assert struct switch thread_local true typedef typeof typeof_unqual
    union unsigned void volatile while
    and and_eq bitand bitor catch char16_t char32_t char8_t class compl concept const_cast consteval
    constinit decltype delete dynamic_cast explicit export friend mutable namespace new noexcept not
    not_eq operator or or_eq private protected public reinterpret_cast requires static_cast template
    this throw try typeid typename using virtual wchar_t xor xor_eq
    co_await co_return co_yield
    blockDim blockIdx gridDim threadIdx warpSize i386 linux unix
"""

KEYWORDS = frozenset(_KEYWORDS.split())
"""C's and C++'s words, and the names that compilers predefine."""

OPERANDS = "abcdef"

_OURS = r"(?i:opc_)\w*|(?:[iuf]|bf|bytes)\d+x\d+"
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_FORBIDDEN = re.compile(
    rf"""[^ -~\n\t]|["'#\\]|/\*|<%|%>|%:|\?\?|\b(?:return|static|_Pragma|{_OURS})\b"""
)


def check_name(name: object, what: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise DTypeError(
            f"{name!r} cannot name {what}; use a letter and then up to 63 ASCII letters, digits "
            "and underscores"
        )


def is_reserved(name: str) -> bool:
    """Whether a field, or a type inside a body, cannot have this name."""
    types = r"[iu](?:8|16|32|64)|f16|bf16|f32|f64|bytes\d+|\w+_t"
    return name in KEYWORDS or bool(re.fullmatch(rf"{_OURS}|{types}", name))


def statements(body: object) -> str:
    """A body without its comments, and on the same lines."""
    if not isinstance(body, str):
        raise DTypeError(
            f"a body is a string of C, not a {type(body).__name__}; "
            "opc.register_kernel takes a function"
        )
    code = _COMMENT.sub(lambda found: "\n" * found[0].count("\n") or " ", body.replace("\r", ""))
    if found := _FORBIDDEN.search(code):
        raise TraceError(
            f"a body cannot hold {found[0]!r}; write plain C statements that assign to out, with "
            "no directives, strings, statics, returns or names that start with opc_"
        )
    depths = [0, *accumulate((char == "{") - (char == "}") for char in code)]
    if min(depths) < 0 or depths[-1]:
        raise TraceError("the braces of a body must match")
    if "out" not in variables(code):
        raise TraceError("a body must assign to out, as in `out = a + b;`")
    return code


def variables(code: str) -> set[str]:
    """The identifiers that are not fields."""
    return {name for dot, name in re.findall(r"(\.\s*)?\b([A-Za-z_]\w*)", code) if not dot}


def comment(text: str) -> str:
    """Text that is safe inside `/* */`, whatever a user put in it."""
    return re.sub(r"[^ -~]|(?<=\*)/|(?<=/)\*|\\|(?<=\?)\?", "_", text)
