"""Names, strings and lists as C and C++ can take them, and the templates that they go into."""

from __future__ import annotations

import ctypes
import re
import textwrap
from collections.abc import Iterable, Sequence
from importlib import resources

from opc.runtime import errors
from opc.runtime.compiled.interface import Failure
from opc.runtime.errors import Error
from opc.runtime.types.c_text import KEYWORDS

_PREDEFINED = """
    NULL EOF FILE I alloca assert atexit complex errno imaginary isfinite main noreturn offsetof
    signbit std stderr stdin stdout
"""
"""By the common headers that a caller may include beside the library's."""

_WORDS = "|".join([*KEYWORDS, *_PREDEFINED.split()])
_RESERVED = re.compile(rf"{_WORDS}|(opc_|OPC_|_[_A-Z])\w*|\w+_(t|MAX|MIN)")
_SYSTEM_LIBRARIES = ("c", "dl", "gcc", "m", "pthread", "rt")


def check_name(name: object) -> None:
    """It names functions, files and a CMake target."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", name):
        raise Error(
            f"the name {name!r} is not a C identifier; use up to 100 ASCII letters, digits and "
            "underscores, with no digit first"
        )
    if name.lower() == "opc" or _RESERVED.fullmatch(name):
        raise Error(f"the name {name!r} is reserved by C, C++ or opc; try 'my_{name}_graph'")
    # The handle also finds what the math library depends on, which is the C library.
    if name in _SYSTEM_LIBRARIES or _has_symbol("libm.so.6", name):
        raise Error(f"the name {name!r} would replace part of the C library; try '{name}_graph'")


def _has_symbol(library: str, name: str) -> bool:
    try:
        return bool(ctypes.CDLL(library)[name])
    except (AttributeError, OSError):
        return False


def parameter_names(wanted: Iterable[str]) -> list[str]:
    """As close to the IR's names, which are identifiers already, as a prototype allows."""
    taken = ["workspace", "bytes", "stream"]
    for name in wanted:
        name = f"the_{name}" if name.lower().startswith("opc_") else name
        while name in taken or _RESERVED.fullmatch(name):
            name += "_"
        taken.append(name)
    return taken[3:]


def string(text: str) -> str:
    """A C string literal. `?` is escaped since it could start a trigraph."""
    raw = text.encode(errors="replace").decode("latin-1")
    return '"' + re.sub(r'[^ -~]|["\\?]', lambda match: f"\\{ord(match[0]):03o}", raw) + '"'


def wrapped(opening: str, items: Sequence[str], closing: str) -> str:
    """A list that breaks between its items, under the first."""
    text = ", ".join(item.replace(" ", "\0") for item in items) + closing
    lines = textwrap.wrap(
        text, max(98 - len(opening), 40), break_long_words=False, break_on_hyphens=False
    )
    return opening + f"\n{' ' * len(opening)}".join(lines).replace("\0", " ")


def shipped(path: str) -> str:
    return (resources.files("opc") / path).read_text(encoding="ascii")


def template(file: str) -> str:
    return shipped(f"compiler/export/templates/{file}")


def filled(file: str, /, **values: object) -> str:
    """A template with each `@key@` replaced. What is put in is not searched again."""
    return re.sub(r"@(\w+)@", lambda key: str(values[key[1]]), template(file))


def error_code(failure: Failure) -> str:
    is_index = isinstance(errors.by_name(failure.error, ""), IndexError)
    return "OPC_ERROR_INDEX" if is_index else "OPC_ERROR_RAISED"


def error_text(failure: Failure) -> str:
    message = f": {failure.message}" * bool(failure.message)
    return failure.error + message + f", at {failure.line}" * bool(failure.line)
