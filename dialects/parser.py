"""Reads IR text, with xDSL's complaints turned into opc's errors. `text.parse` is the way in."""

from __future__ import annotations

import re
import string
import unicodedata

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.parser import Parser, ParserState
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer

from opc.dialects.attributes import declared_dtypes
from opc.dialects.function import COMPLEX_SINCE
from opc.runtime import limits
from opc.runtime.errors import TraceError
from opc.runtime.types import dtypes

_COUNTED = re.compile(
    r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?|//.*|%[\w$.-]++\s*+=|graph\.guard|\(|\[|\{|\)|\]|\}'
)
"""A string or a comment, to pass over; the start of an operation; or a bracket."""

_VERSION = re.compile(r"\)\s*+version\s++(\d{1,9})")
"""It follows the arguments, whose types depend on it."""


class _Lexer(MLIRLexer):
    # xDSL's own backtracks for ever on a string with no end, or with a bad escape as in "C:\Users".
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')


class TextParser(Parser):
    """xDSL's parser, made safe for any text."""

    def __init__(self, context: Context, text: str, name: str = "<IR>") -> None:
        super().__init__(context, "", name)
        self._parser_state = ParserState(_Lexer(Input(text, name)))

    def parse_optional_str_literal(self) -> str | None:
        # xDSL takes a string that has both an escape and a non-ASCII letter for bytes.
        if (raw := self.parse_optional_bytes_literal()) is not None:
            return raw.decode(errors="replace")
        return super().parse_optional_str_literal()


def read(context: Context, text: str, name: str, advice: str) -> ModuleOp:
    text = text.removeprefix("\ufeff")
    if not text or text.isspace():
        raise TraceError(f"{name} is empty, and should hold a graph.func\n{advice}")
    try:
        parser = TextParser(context, text, name)
        if (version := _VERSION.search(text)) and int(version[1]) >= COMPLEX_SINCE:
            # A registered dtype may have taken these names, but not from text that knows them.
            declared_dtypes(parser).update({dtype.name: dtype for dtype in dtypes.COMPLEX})
        return parser.parse_module()
    except ParseError as error:
        advice = _about_invisible(text[error.span.start : error.span.start + 1]) or advice
        raise TraceError(f"malformed IR at {str(error).rstrip()}\n{advice}") from None
    except RecursionError:
        raise limits.too_deep(name) from None
    except (DiagnosticException, ValueError, TypeError, AssertionError) as error:
        # xDSL's builtin attributes check themselves as they are parsed, each in its own way.
        raise TraceError(f"malformed IR in {name}: {error}\n{advice}") from None


def _about_invisible(character: str) -> str:
    """Text that is pasted from a web page or a terminal can look right and not be."""
    if character.isprintable() or character in string.whitespace:
        return ""
    name = unicodedata.name(character, "a control character").lower()
    return f"the text has U+{ord(character):04X} ({name}) there; delete it, or type a plain space"


def check_limits(text: str, name: str) -> None:
    """Parsing would take a hundred times as long to find the same."""
    limits.check_text(len(text), name)
    operations = depth = 0
    for token in _COUNTED.finditer(text):
        first = text[token.start()]
        if first in "([{":
            if (depth := depth + 1) > limits.NESTING:
                raise limits.too_deep(name)
        elif first in ")]}":
            depth -= 1
        elif first in "%g":
            limits.check_operations(operations := operations + 1)
