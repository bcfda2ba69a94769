"""Users' bodies as C functions, and the wrappers that run one on each lane of a vector.

Kernels move a custom value as plain bits, and only a wrapper gives it its fields. The bodies come
last in the file, where their macros and line numbers can affect nothing else.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from opc.compiler.binding import label
from opc.compiler.emit.structs import Fields, Structs, new_writer
from opc.compiler.emit.vectors import Vector
from opc.dialects import custom
from opc.dialects.function import FuncOp
from opc.dialects.operators import ROWS
from opc.runtime.errors import DTypeError
from opc.runtime.targets import Target
from opc.runtime.types import c_text, dtypes
from opc.runtime.types.c_text import comment
from opc.runtime.types.dtypes import BOOL, DType
from opc.runtime.types.registry import Key

_SAME_IN_C = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 floor
    fmod hypot log log10 log1p log2 nextafter pow sin sinh tan tanh trunc
"""

FUNCTIONS = {name: (name, ROWS[name].ufunc.nin) for name in _SAME_IN_C.split()} | {
    "fabs": ("abs", 1),
    "fmax": ("fmax", 2),
    "fmin": ("fmin", 2),
    "rint": ("round", 1),
    "round": ("round_away", 1),
}
"""Those of `math.h` that a body may call: the routine in `clib/`, and its operands."""

_PREAMBLE = """\
#ifndef __cplusplus
#pragma GCC diagnostic error "-Wimplicit-function-declaration"
#endif"""


@cache
def _macros(*, has_scalars: bool = False) -> dict[str, str]:
    def call(routine: str, element: str, operands: str) -> str:
        if has_scalars:
            return f"opc_{routine}_{element}({', '.join(operands)})"
        spread = ", ".join(f"opc_splat_{element}x1({x})" for x in operands)
        return f"opc_{routine}_{element}x1({spread})[0]"

    header = Path(__file__).with_name("body_names.h").read_text(encoding="ascii")
    found = {m[1]: m[0] for m in re.finditer(r"^#define (\w+).*", header, re.MULTILINE)}
    for name, (routine, arity) in FUNCTIONS.items():
        for suffix, element in (("f", "f32"), ("", "f64")):
            head = f"{name}{suffix}({', '.join('xy'[:arity])})"
            found[name + suffix] = f"#define {head} ({call(routine, element, 'xy'[:arity])})"
    for name in ("isnan", "isinf", "isfinite", "signbit"):
        found[name] = f"#define {name}(x) ({call(name, 'f64', 'x')} != 0)"
    return found


class Bodies:
    """Collects what one file's kernels use."""

    def __init__(self, func: FuncOp, target: Target) -> None:
        self.declarations: list[str] = []
        """What must come before the kernels."""
        self._defined, self._target = custom.bodies(func), target
        self._structs = Structs(target, self.declarations)
        self._functions: dict[Key, str] = {}
        self._wrappers: dict[tuple[Key, int], str] = {}

    def call(self, key: Key, operands: Sequence[Vector], count: object) -> tuple[Fields, str]:
        """The result's type, and the call. `count` lanes hold elements; of one lane, maybe none."""
        if key not in self._defined:
            raise DTypeError(f"the IR has no graph.body of {key}")
        op, lanes = self._defined[key], operands[0].lanes
        takes, gives = (self._structs.fields(x.data.dtype, lanes) for x in (op.takes, op.gives))
        if (key, lanes) not in self._wrappers:
            self._wrappers[key, lanes] = self._wrap(key, takes, gives)
        arguments = ", ".join([*map(takes.of, operands), str(count)])
        return gives, f"{self._wrappers[key, lanes]}({arguments})"

    def apply(self, key: Key, operands: Sequence[Vector], count: object) -> Vector:
        fields, call = self.call(key, operands, count)
        return fields.joined(call)

    def definitions(self) -> list[str]:
        functions = [self._define(key) for key in self._functions]
        code = "\n".join(c_text.statements(self._defined[key].code.data) for key in self._functions)
        known = _macros(has_scalars=self._target.is_gpu)
        used = sorted(c_text.variables(code) & known.keys())
        macros = [f"#undef {name}\n{known[name]}" for name in used]
        return ["\n".join([_PREAMBLE, *macros]), *functions] if functions else []

    def _prototype(self, key: Key) -> str:
        op = self._defined[key]
        takes, gives = (self._structs.element(x.data.dtype) for x in (op.takes, op.gives))
        operands = (f"OPC_UNUSED {takes} {x}" for x in c_text.OPERANDS[: op.arity.data])
        return f"OPC_INLINE {gives} {self._functions[key]}({', '.join(operands)})"

    def _wrap(self, key: Key, takes: Fields, gives: Fields) -> str:
        if key not in self._functions:
            self._functions[key] = f"opc_{key.operator}_body{len(self._functions)}"
            self.declarations.append(f"{self._prototype(key)};")
        op, out, lanes = self._defined[key], new_writer(), takes.whole.lanes
        function, letters = self._functions[key], c_text.OPERANDS[: op.arity.data]
        operand, result = op.takes.data.dtype, op.gives.data.dtype
        inputs = [(x, *member) for x in letters for member in takes.members(x)]
        outputs = [("out", *member) for member in gives.members("out")]

        def copy(to: str, source: str, size: object) -> None:
            out.line(f"__builtin_memcpy({to}, {source}, {size});")

        name, parameters = f"{function}_by{lanes}", (f"{takes.name} {x}" for x in letters)
        with out.block(f"OPC_INLINE {gives.name} {name}({', '.join(parameters)}, int count)"):
            if lanes > 1:
                with out.block(f"if (count < {lanes})"):
                    out.lines(f"{vector} = {_filled(vector)};" for _, _, vector, _ in inputs)
            for _, _, vector, array in (*inputs, *outputs):
                out.line(f"{vector.element.name} {array}[{lanes}] = {{}};")
            for _, _, vector, array in inputs:
                copy(array, f"&{vector}", f"sizeof {array}")
            if self._target.is_gpu:
                out.line(f"OPC_UNROLL({lanes})")
            elif lanes > 1:  # GCC vectorises the loop only if it has not unrolled it first.
                out.lines(["#ifndef __clang__", "#pragma GCC unroll 1", "#endif"])
            with out.block(f"for (int k = 0; k < {lanes if lanes > 1 else '1 && count'}; k++)"):
                zeros = ", ".join(f"one_{x} = {self._zero(operand)}" for x in letters)
                out.line(f"{self._structs.element(operand)} {zeros};")
                for x, at, vector, array in inputs:
                    copy(f"(char *)&one_{x} + {at}", f"&{array}[k]", vector.element.size)
                call = f"{function}({', '.join(f'one_{x}' for x in letters)})"
                out.line(f"const {self._structs.element(result)} one = {call};")
                for _, at, vector, array in outputs:
                    copy(f"&{array}[k]", f"(const char *)&one + {at}", vector.element.size)
            out.line(f"{gives.name} out;")
            for _, _, vector, array in outputs:
                copy(f"&{vector}", array, f"sizeof {array}")
            out.line("return out;")
        self.declarations.append(out.text())
        return name

    def _zero(self, dtype: DType) -> str:
        return "{}" if self._structs.element(dtype).startswith("opc_") else "0"

    def _define(self, key: Key) -> str:
        op, out = self._defined[key], new_writer()
        code, gives = c_text.statements(op.code.data), op.gives.data.dtype
        with out.block(self._prototype(key)):
            for name, dtype in _type_names(op):
                if name in c_text.variables(code):
                    out.line(f"OPC_UNUSED typedef {self._structs.element(dtype)} {name};")
            out.line(f"{self._structs.element(gives)} out = {self._zero(gives)};")
            if "bool" in c_text.variables(code):
                self._structs.element(BOOL)
            with out.block(""):
                out.line(f'#line 1 "{comment(label(op))}"')
                out.line(textwrap.dedent(code).rstrip() + ";" * (code.rstrip()[-1] not in ";}"))
            out.line("return out;")
        return out.text()


def _filled(x: Vector) -> Vector:
    """Idle lanes repeat the first, since their zeros could make a body divide by 0."""
    index = Vector("", dtypes.integer(x.element.lane_size), x.lanes)
    is_busy = index.call("lanes").compared("<", index.call("splat", "count"))
    return x.call("select", is_busy, x, x.call("splat", x.lane(0)))


def _type_names(op: custom.BodyOp) -> Iterator[tuple[str, DType]]:
    """What a body may call the types of its operands and its result."""
    taken = {"T", "out", *c_text.OPERANDS, *_macros()}
    yield "T", op.takes.data.dtype
    for dtype in dict.fromkeys(x.data.dtype for x in (op.takes, op.gives)):
        if dtype.is_custom and dtype.name not in taken and not c_text.is_reserved(dtype.name):
            yield dtype.name, dtype
