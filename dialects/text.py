"""IR to text and back, with xDSL's complaints turned into opc's errors."""

from __future__ import annotations

from io import StringIO

from xdsl.context import Context
from xdsl.dialects.builtin import UNKNOWN_LOC, Builtin, ModuleOp
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, ParseError

from opc.dialects.attributes import quoted
from opc.dialects.graph import GRAPH
from opc.dialects.kernel import KERNEL
from opc.dialects.nn import NN
from opc.runtime.errors import LimitError, TraceError

_SYNTAX = "docs/ir.md gives the syntax, and `opc emit --stage graph` prints examples"


def context() -> Context:
    result = Context()
    for dialect in (Builtin, GRAPH, NN, KERNEL):
        result.load_dialect(dialect)
    return result


class _Parser(Parser):
    def parse_optional_str_literal(self) -> str | None:
        # xDSL takes a string that has both an escape and a non-ASCII letter for bytes.
        if (raw := self.parse_optional_bytes_literal()) is not None:
            return raw.decode(errors="replace")
        return super().parse_optional_str_literal()


def parse(text: str, name: str = "<IR>", *, check: bool = True) -> ModuleOp:
    try:
        module = _Parser(context(), text.removeprefix("\ufeff"), name).parse_module()
    except ParseError as error:
        raise TraceError(f"malformed IR at {str(error).rstrip()}\n{_SYNTAX}") from None
    except RecursionError:
        raise LimitError(f"{name} is nested too deeply to parse") from None
    except (DiagnosticException, ValueError, TypeError, AssertionError) as error:
        # xDSL's builtin attributes check themselves as they are parsed, each in its own way.
        raise TraceError(f"malformed IR in {name}: {error}\n{_SYNTAX}") from None
    if check:
        verify(module, name)
    return module


def verify(module: ModuleOp, name: str = "<IR>") -> None:
    try:
        module.verify()
    except DiagnosticException as error:
        raise TraceError(f"invalid IR in {name}: {error}\n{_SYNTAX}") from None


class _Printer(Printer):
    def print_bytes_literal(self, bytestring: bytes) -> None:
        self.print_string(quoted(bytestring.decode(errors="replace")))

    def print_op(self, op: Operation) -> None:
        """With the source lines that are known, and without `loc(unknown)` for the others."""
        super().print_op(op)
        if op.location != UNKNOWN_LOC:
            self.print_string(" ")
            self.print_attribute(op.location)


def show(op: Operation) -> str:
    stream = StringIO()
    _Printer(stream=stream).print_op(op)
    return stream.getvalue() + "\n"
