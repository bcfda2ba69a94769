"""IR to text and back. A hit in the cache only prints, so the rest is imported when it is used."""

from __future__ import annotations

from io import StringIO
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import Builtin, ModuleOp, UnknownLoc
from xdsl.ir import Operation
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, VerifyException

from opc.dialects.attributes import quoted
from opc.dialects.sources import ConstantOp, resources
from opc.runtime.errors import TraceError
from opc.runtime.system import collector

if TYPE_CHECKING:
    from xdsl.context import Context

_SYNTAX = "docs/ir.md gives the syntax, and `opc emit --stage graph` prints examples"


def context() -> Context:
    from xdsl.context import Context

    from opc.dialects.graph import GRAPH
    from opc.dialects.kernel import KERNEL
    from opc.dialects.nn.dialect import NN

    result = Context()
    for dialect in (Builtin, GRAPH, NN, KERNEL):
        result.load_dialect(dialect)
    return result


def parse(text: str, name: str = "<IR>", *, check: bool = True) -> ModuleOp:
    """Only text that opc has printed itself may go without the `check`."""
    from opc.dialects import parser

    if check:
        parser.check_limits(text, name)
    with collector.less_often():
        module = parser.read(context(), text, name, _SYNTAX)
    if check:
        verify(module, name)
    return module


def verify(module: ModuleOp, name: str = "<IR>") -> None:
    try:
        module.verify()
        _verify_resources(module)
    except DiagnosticException as error:
        raise TraceError(f"invalid IR in {name}: {error}\n{_SYNTAX}") from None


def _verify_resources(module: ModuleOp) -> None:
    """Text must stand alone."""
    stored = resources(module)
    for op in module.walk():
        if isinstance(op, ConstantOp) and op.key.data not in stored:
            raise VerifyException(f"there is no resource {op.key.bare()} of type {op.array}")


class _Printer(Printer):
    def print_bytes_literal(self, bytestring: bytes) -> None:
        self.print_string(quoted(bytestring.decode(errors="replace")))

    def print_op(self, op: Operation) -> None:
        """With the source lines that are known, and without `loc(unknown)` for the others."""
        super().print_op(op)
        if not isinstance(op.location, UnknownLoc):
            self.print_string(" ")
            self.print_attribute(op.location)


def show(op: Operation) -> str:
    stream = StringIO()
    _Printer(stream=stream).print_op(op)
    return stream.getvalue() + "\n"
